"""The unwound stack is the true one before every instruction, with and without symbols and tables."""

import unittest

from harness import NATIVE, TARGETS, Case, Target
from lockstep import PROGRAMS, Outcome, lockstep

ASSEMBLY = {"x86-64": "x86", "i386": "x86", "ppc64": "ppc", "ppc64le": "ppc"}


class Lockstep(Case):
    def check(self, outcome: Outcome, least_right: float) -> None:
        self.assertGreater(outcome.total, 2000)
        self.assertFalse(outcome.wrongs, outcome.worst())
        self.assertGreaterEqual(outcome.right / outcome.total, least_right, outcome.worst())

    def check_program(self, target: Target, *arguments: object, right: float, hides=(False, True), compiler="gcc"):
        program = self.compile("program", "-w", *arguments, target=target, compiler=compiler)
        for hide in hides:
            with self.subTest(target=target.name, hide=hide):
                self.check(lockstep(target, program, hide=hide), right)

    def test_hand_written_frames_and_tail_calls(self):
        # What is cut is a retpoline's two instructions, and on ppc _exit, which overwrites lr unsaved.
        for target in TARGETS.values():
            cases = PROGRAMS / f"hard-{ASSEMBLY.get(target.name, target.name)}.S"
            self.check_program(target, "-O2", "-static", PROGRAMS / "hard.c", cases, right=0.998)

    def test_compiled_code_and_libc(self):
        for target in TARGETS.values():
            self.check_program(target, "-O2", PROGRAMS / "compiled.c", "-lm", right=0.999, hides=[True])

    def test_signals_longjmp_coroutines_and_threads(self):
        for target in TARGETS.values():
            self.check_program(target, "-O2", "-no-pie", PROGRAMS / "edges.c", right=0.99, hides=[False])

    def test_clang_with_lld_layout_and_stack_probes(self):
        flags = ["-Os", "-fuse-ld=lld", "-fstack-clash-protection"]
        self.check_program(NATIVE, *flags, PROGRAMS / "compiled.c", "-lm", right=0.999, compiler="clang")

    def test_musl_signal_trampoline_has_no_tables(self):
        specs = "-specs=/usr/lib/x86_64-linux-musl/musl-gcc.specs"
        self.check_program(NATIVE, specs, "-O2", "-static", PROGRAMS / "edges.c", right=0.99, hides=[False])

    def test_a_throw_never_gives_a_false_frame(self):
        self.check_program(NATIVE, "-O2", "-static", PROGRAMS / "throws.cc", right=0.98, hides=[False], compiler="g++")

    def test_a_lying_rule_is_noticed(self):
        """The shadow stack is a real oracle: it objects where only a wrong table can speak."""
        program = self.compile("liar", "-O2", "-static", PROGRAMS / "liar.c")
        self.assertTrue(lockstep(NATIVE, program, hide=False).wrongs)


if __name__ == "__main__":
    unittest.main()
