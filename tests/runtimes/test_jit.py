"""Code that programs write as they run."""

import os
import unittest
from pathlib import Path

from harness import SOURCE, Case, truestack
from recording import Stacks, user_stacks, weight_under, whole_share

PROGRAMS = SOURCE / "bench/programs"


class Jit(Case):
    printed = ""

    def record(self, *command: object) -> Stacks:
        self.printed = truestack("record", "-o", "jit.pb.gz", *command, cwd=self.folder).stdout
        return user_stacks(self.folder / "jit.pb.gz")

    def assert_always_under(self, stacks: Stacks, leaf: str, *callers: str) -> None:
        """Some whole stacks have a frame that holds `leaf`, and all of those have the callers."""
        found = [stack for stack in stacks if not stack[0].startswith("[cut") and any(leaf in f for f in stack)]
        self.assertTrue(found, str(stacks)[:2000])
        for stack in found:
            self.assertLessEqual(set(callers), set(stack), stack)

    def test_code_with_no_frame_records_is_unwound_from_its_bytes_and_named_afterwards(self) -> None:
        program = self.compile("generator", SOURCE / "tests/runtimes/programs/generator.c", "-O1",
                               "-fno-omit-frame-pointer")
        stacks = self.record(program)
        os.unlink(self.printed.strip())
        right = sum(n for stack, n in stacks.items() if stack[-4:] == ("main", "enter", "outer", "inner"))
        self.assertGreater(right, 0.9 * weight_under(stacks, "inner"))
        self.assertGreater(right, 0.8 * sum(stacks.values()))

    def test_a_recursion_follows_code_that_has_replaced_other_code(self) -> None:
        stacks = self.record(self.compile("recursion", SOURCE / "tests/runtimes/programs/recursion.c", "-O1"))
        right = sum(n for stack, n in stacks.items() if stack[-11:] == ("main", "enter", *["[jit]"] * 9))
        self.assertGreater(right, 0.9 * weight_under(stacks, "[jit]"), stacks)

    def test_a_forked_child_has_its_parents_names_and_its_own(self) -> None:
        stacks = self.record(self.compile("forks", SOURCE / "tests/runtimes/programs/forks.c", "-O1"))
        for path in self.printed.split():
            os.unlink(path)
        for name in "inherited", "own":
            self.assertGreater(weight_under(stacks, "main", name), 0.3 * sum(stacks.values()), stacks)

    def test_node_is_named_from_its_jitdump(self) -> None:
        stacks = self.record("node", "--perf-prof", PROGRAMS / "busy.js", 3)
        self.assertGreater(whole_share(stacks), 0.97)
        self.assert_always_under(stacks, "fib ", "_start", "v8::Function::Call")

    def test_luajit_traces_stand_on_the_interpreters_callers(self) -> None:
        stacks = self.record("--capture", "stop", "luajit", PROGRAMS / "busy.lua", 8)
        self.assertGreater(whole_share(stacks), 0.95)
        self.assert_always_under(stacks, "[jit]", "_start", "lua_cpcall", "lua_pcall")

    def test_hotspot_needs_no_frame_pointers(self) -> None:
        before = set(Path("/tmp").glob("perf-*.map"))
        stacks = self.record("java", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit", "-XX:-UsePerfData",
                             PROGRAMS / "Busy.java", 3)
        for path in set(Path("/tmp").glob("perf-*.map")) - before:
            if "Busy.fib" in path.read_text():
                path.unlink()
        self.assertGreater(whole_share(stacks), 0.9)
        self.assert_always_under(stacks, "Busy.fib", "JavaCalls::call_helper", "Interpreter")


if __name__ == "__main__":
    unittest.main()
