"""`truestack check` and `truestack rules`."""

import json
import os
import random
import re
import unittest
from pathlib import Path

import mistakes
from harness import NATIVE, TARGETS, TRUESTACK, Case, run, truestack

PROGRAMS = Path(__file__).parent / "programs"
FRAMES = PROGRAMS / "frames.c"
TABLES = "-fasynchronous-unwind-tables"
RIGHT = """\
    .globl f
    .type f, @function
f:  .cfi_startproc
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbx, -16
    mov %rdi, %rbx
    call g
    pop %rbx
    .cfi_adjust_cfa_offset -8
    ret
    .cfi_endproc
    .size f, .-f
    .type g, @function
g:  .cfi_startproc
    ret
    .cfi_endproc
    .size g, .-g
"""


class Check(Case):
    def assemble(self, text, *flags, target=NATIVE):
        (self.folder / "code.s").write_text(text)
        return self.compile("code.o", "-c", *flags, self.folder / "code.s", target=target)

    def findings(self, text, target=NATIVE):
        result = truestack("check", "--json", self.assemble(text, target=target), status=None)
        findings = json.loads(result.stdout)
        self.assertEqual(result.returncode, 1 if findings else 0)
        return findings

    def test_compilers_are_not_accused(self):
        for target in TARGETS.values():
            for level in "-O0", "-O2":
                with self.subTest(f"{target.name} {level}"):
                    program = self.compile("frames", level, TABLES, FRAMES, PROGRAMS / "frames_main.c", target=target)
                    summary = truestack("check", program).stderr
                    self.assertGreaterEqual(int(re.findall(r"0 findings in (\d+) functions", summary)[0]), 11)
                    run(target.tool("strip"), program)
                    truestack("check", program)

    def test_one_mistake_gives_one_finding(self):
        self.assertEqual(self.findings(RIGHT), [])
        without_cfi = re.sub(r"\.cfi_.*", "", RIGHT, count=5)
        late_start = RIGHT.replace("f:  .cfi_startproc\n    push %rbx", "f:  push %rbx\n    .cfi_startproc")
        cases = [
            (RIGHT.replace(".cfi_adjust_cfa_offset 8", ""), "wrong", 1, r"after `push %rbx`.*CFA is rsp\+8.*rsp\+16"),
            (RIGHT.replace(".cfi_adjust_cfa_offset -8", ""), "wrong", 10, r"after `pop %rbx`.*rsp\+16.*rsp\+8"),
            (RIGHT.replace(".cfi_offset %rbx, -16", ""), "wrong", 4, r"caller's rbx is rbx.*\[cfa-16\]"),
            (RIGHT.replace("-16", "-24"), "wrong", 1, r"caller's rbx is \[cfa-24\]"),
            (without_cfi, "missing", 0, "no unwind table covers this function"),
            (late_start, "missing", 0, "covers 1 instruction"),
            (RIGHT.replace(".type f, @function", ""), "symbol", 0, "f has no .type$"),
            (RIGHT.replace(".size f, .-f", ""), "symbol", 0, "f has no .size; its code is 11 bytes"),
            (RIGHT.replace(".-f", "4"), "symbol", 0, "4 bytes, which leaves out.*11 bytes"),
            (RIGHT.replace(".-f", "10"), "symbol", 0, "10 bytes, which leaves out.*11 bytes"),
            (RIGHT.replace(".-f", "12"), "symbol", 0, "12 bytes, which takes in g; its code is 11 bytes"),
        ]
        for text, kind, address, message in cases:
            with self.subTest(message):
                [finding] = self.findings(text)
                self.assertEqual((finding["function"], finding["kind"], finding["address"]), ("f", kind, address))
                self.assertRegex(finding["message"], message)

    def test_a_function_typed_as_an_object(self):
        [finding] = self.findings(RIGHT.replace("g, @function", "g, @object"))
        self.assertRegex(finding["message"], "g is an object")

    def test_a_finding_starts_with_its_source_line(self):
        unlinked = self.assemble(RIGHT.replace(".cfi_adjust_cfa_offset 8", ""), "-g")
        self.assertRegex(truestack("check", unlinked, status=1).stdout, r"\A\S+/code.s:4: wrong: in f .*\n\Z")

    def test_exidx_is_judged_at_calls_and_not_in_prologues(self):
        text = (
            ".type f, %function\nf: .fnstart\n push {r4, lr}\n .save {r4, lr}\n sub sp, #8\n .pad #8\n"
            " bl g\n add sp, #8\n pop {r4, pc}\n .fnend\n.size f, .-f\n"
        )
        self.assertEqual(self.findings(text, TARGETS["arm"]), [])
        [finding] = self.findings(text.replace(".pad #8", ""), TARGETS["arm"])
        self.assertRegex(finding["message"], r"\.ARM\.exidx says that the CFA is sp\+8, but the code has it in sp\+16")

    def test_exidx_sections_need_not_be_in_the_order_of_their_code(self):
        def function(name, section, saved):
            return (
                f'.section {section},"ax"\n.type {name}, %function\n{name}: .fnstart\n push {{{saved}, lr}}\n'
                f" .save {{{saved}, lr}}\n bl g\n pop {{{saved}, pc}}\n .fnend\n.size {name}, .-{name}\n"
            )

        text = function("early", ".init.text", "r4") + function("usual", ".text", "r4, r5, r6")
        self.assertEqual(self.findings(text, TARGETS["arm"]), [])

    def test_code_that_proves_nothing_is_counted_and_not_accused(self):
        text = RIGHT.replace("call g", "mov (%rdi), %rsp").replace("pop %rbx", "add %rsi, %rsp\n push %rax")
        result = truestack("check", self.assemble(text))
        self.assertIn("Not proved", result.stderr)

    def test_what_a_callee_in_another_file_may_do_is_not_held_against_its_caller(self):
        source = self.folder / "caller.c"
        source.write_text(
            "struct big { long a[9]; } make(long);\n"
            "long f(long a, long b, long c, long d) { long e = make(a).a[1]; return make(b).a[e] + a * b + c * d; }\n"
        )
        for name, compiler, flags in (
            ("i386", "clang", ["-O2"]),
            ("ppc64le", "gcc", ["-Os"]),
            ("riscv64", "gcc", ["-Os", "-msave-restore"]),
        ):
            unlinked = self.compile("f.o", "-c", TABLES, *flags, source, target=TARGETS[name], compiler=compiler)
            truestack("check", unlinked)

    def test_a_table_among_the_code_is_not_taken_for_functions(self):
        table = ", ".join(map(str, random.Random(2).randbytes(8192)))
        self.assertEqual(self.findings(f"{RIGHT}\n.byte {table}\n"), [])

    def test_saved_vector_registers(self):
        text = (
            ".type f, %function\nf: .cfi_startproc\n str d8, [sp, #-16]!\n .cfi_def_cfa_offset 16\n"
            " .cfi_offset d8, -16\n fmov d8, d0\n ldr d8, [sp], #16\n .cfi_def_cfa_offset 0\n .cfi_restore d8\n"
            " ret\n .cfi_endproc\n.size f, .-f\n"
        )
        self.assertEqual(self.findings(text, TARGETS["aarch64"]), [])
        for right, wrong in ("d8, -16", "d8, -8"), (".cfi_offset d8, -16", ""), (".cfi_restore d8", ""):
            [finding] = self.findings(text.replace(right, wrong), TARGETS["aarch64"])
            self.assertIn("the caller's d8", finding["message"])

    def test_seeded_mistakes_are_found_once_each(self):
        for name in "x86-64", "aarch64", "riscv64":
            target, generator = TARGETS[name], random.Random(4)
            assembly = self.compile("seeded.s", "-O2", "-S", TABLES, FRAMES, target=target)
            seeded = [mistake for _ in range(3) for mistake in mistakes.seed(assembly, target, generator)]
            harmful = [mistake for mistake in seeded if not mistake.harmless]
            self.assertGreater(len(harmful), 8)
            self.assertEqual([mistake for mistake in harmful if mistake.findings != 1], [], name)

    def test_the_number_of_processors_changes_nothing(self):
        library = "/usr/arm-linux-gnueabihf/lib/libm.so.6"
        for command in "check", "rules":
            alone = run("taskset", "-c", min(os.sched_getaffinity(0)), TRUESTACK, command, library, status=None)
            self.assertGreater(len(alone.stdout), 10000)
            self.assertEqual(truestack(command, library, status=None).stdout, alone.stdout)

    def test_other_files_are_still_checked_after_a_bad_one(self):
        unlinked = self.assemble(RIGHT.replace(".size f, .-f", ""))
        result = truestack("check", FRAMES, unlinked, status=2)
        self.assertIn("frames.c: is not an ELF file", result.stderr)
        self.assertIn("f has no .size", result.stdout)

    def test_rules_lists_each_range_with_its_source(self):
        unlinked = self.assemble(RIGHT)
        expected = [
            "0x0-0x1  entry    cfa=rsp+8 ra=[cfa-8]",
            "0x1-0x4  entry    cfa=rsp+16 ra=[cfa-8]",
            "0x4-0xa  entry    cfa=rsp+16 ra=[cfa-8] rbx=[cfa-16]",
            "0xa-0xb  entry    cfa=rsp+8 ra=[cfa-8]",
        ]
        self.assertEqual([line[2:] for line in truestack("rules", unlinked, "f").stdout.splitlines()[1:]], expected)
        self.assertIn("> " + expected[2], truestack("rules", unlinked, "0x9").stdout)
        self.assertIn(expected[0] + "  (known-entry)", truestack("rules", "--cases", unlinked, "f").stdout)
        self.assertEqual(re.findall(r"(?m)^(\w) in", truestack("rules", unlinked).stdout), ["f", "g"])
        self.assertIn('no function has the name or address "h"', truestack("rules", unlinked, "h", status=2).stderr)


if __name__ == "__main__":
    unittest.main()
