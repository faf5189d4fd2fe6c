"""The unwound stack is the true one before every instruction, with and without symbols and tables."""

import unittest
from pathlib import Path

from harness import NATIVE, SANITIZED, TARGETS, Case, Target
from lockstep import BOOST, CXX_RUNTIME, PROGRAMS, SPLIT, STEPPED, Outcome, lockstep, native_lockstep

ASSEMBLY = {"x86-64": "x86", "i386": "x86", "ppc64": "ppc", "ppc64le": "ppc"}


class LockstepCase(Case):
    def check(self, outcome: Outcome, least_right: float) -> None:
        self.assertGreater(outcome.total, 2000)
        self.assertFalse(outcome.wrongs, outcome.worst())
        self.assertGreaterEqual((outcome.right + outcome.switches) / outcome.total, least_right, outcome.worst())


class Native(LockstepCase):
    def test_the_library_and_the_live_walker_are_right_at_every_instruction(self):
        program = self.compile("stepped", "-w", "-O2", PROGRAMS / "hard.c", PROGRAMS / "hard-x86.S", "-no-pie",
                               *STEPPED)
        for subject in ("library", "walker", "hidden"):
            with self.subTest(subject):
                self.check(native_lockstep(subject, program), 0.99)

    def test_a_lying_rule_is_noticed_in_the_library(self):
        self.assertTrue(native_lockstep("library", self.compile("liar", "-O2", PROGRAMS / "liar.c", *STEPPED)).wrongs)


class Emulated(LockstepCase):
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
            self.check_program(target, "-O2", "-no-pie", PROGRAMS / "edges.c", right=0.99)

    def test_clang_with_lld_layout_and_stack_probes(self):
        flags = ["-Os", "-fuse-ld=lld", "-fstack-clash-protection"]
        self.check_program(NATIVE, *flags, PROGRAMS / "compiled.c", "-lm", right=0.999, compiler="clang")

    def test_musl_signal_trampoline_has_no_tables(self):
        specs = "-specs=/usr/lib/x86_64-linux-musl/musl-gcc.specs"
        self.check_program(NATIVE, specs, "-O2", "-static", PROGRAMS / "edges.c", right=0.99)

    def test_a_throw_never_gives_a_false_frame(self):
        self.check_program(NATIVE, "-O2", PROGRAMS / "throws.cc", *CXX_RUNTIME, right=0.99, compiler="g++")

    def test_boost_fibers_are_whole(self):
        self.check_program(NATIVE, "-O2", PROGRAMS / "fibers.cc", *BOOST, right=0.999, compiler="g++")

    def test_clang_with_each_block_in_a_part_of_its_own(self):
        self.check_program(NATIVE, "-O2", *SPLIT, PROGRAMS / "compiled.c", "-lm", right=0.999, compiler="clang")

    def test_luajit_and_its_traces(self):
        self.check(lockstep(NATIVE, Path("/usr/bin/luajit"), PROGRAMS / "traces.lua", 5, hide=False), 0.98)

    def test_a_lying_rule_is_noticed(self):
        """The shadow stack is a real oracle: it objects where only a wrong table can speak."""
        program = self.compile("liar", "-O2", "-static", PROGRAMS / "liar.c")
        self.assertTrue(lockstep(NATIVE, program, hide=False).wrongs)


if SANITIZED:
    print("QEMU cannot load sanitized code, so only the native lockstep runs in this build.")
    del Emulated

if __name__ == "__main__":
    unittest.main()
