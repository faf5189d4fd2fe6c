"""Code that is built to make the analysis explode ends with a message, under a cap on memory."""

import unittest

from harness import SANITIZED, TRUESTACK, Case, run

ENTRIES = 5000
SHARED_TAIL = (
    "".join(f"call f{i}\n" for i in range(ENTRIES))
    + "ret\n"
    + "".join(f"f{i}: push %rbx; jmp tail\n" for i in range(ENTRIES))
    + "tail: .rept 20000\n inc %eax\n .endr\n pop %rbx; ret"
)
LONG_TABLE = (
    "call f; ret\n f: .cfi_startproc\n .rept 30000\n"
    "push %rbx\n .cfi_adjust_cfa_offset 8\n pop %rbx\n .cfi_adjust_cfa_offset -8\n .endr\n ret\n .cfi_endproc"
)
MOVING_LOOPS = "".join(f"l{i}: push %rax\n" for i in range(8000)) + "".join(f"jnz l{i}\n" for i in range(8000)) + "ret"


class Tangles(Case):
    def check_refusal(self, text: str, *command: object) -> None:
        source = self.folder / "tangle.s"
        source.write_text(f".globl _start\n_start:\n{text}\n")
        program = self.compile("tangle", "-nostdlib", "-static", "-s", source)
        cap = [] if SANITIZED else ["prlimit", f"--as={2 << 30}"]
        self.assertIn("too tangled", run(*cap, TRUESTACK, *command, program, status=2).stderr)

    def test_thousands_of_functions_with_one_long_tail(self) -> None:
        self.check_refusal(SHARED_TAIL, "fix", "-o", self.folder / "debug")
        self.assertFalse((self.folder / "debug").exists())

    def test_a_table_with_a_row_for_each_instruction(self) -> None:
        self.check_refusal(LONG_TABLE, "check")

    def test_loops_that_all_move_sp(self) -> None:
        self.check_refusal(MOVING_LOOPS, "rules")


if __name__ == "__main__":
    unittest.main()
