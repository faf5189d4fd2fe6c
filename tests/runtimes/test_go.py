"""Go programs, stripped, so that all that is known of them comes from their own table."""

import json
import os
import re
import struct
import unittest
from pathlib import Path

from frame_oracles import LOOKUP, our_frames, symbols
from harness import SOURCE, Case, run, truestack
from recording import Stacks, user_stacks, whole_share

BUSY = SOURCE / "bench/programs/busy.go"
LOADED_AT = 0x400000


class Go(Case):
    def build(self, name: str, source: Path, *flags: str) -> Path:
        environment = os.environ | {"GOCACHE": str(self.folder / "cache"), "GOPATH": str(self.folder / "path")}
        run("go", "build", "-buildvcs=false", "-o", self.folder / name, *flags, source, env=environment,
            cwd=source if source.is_dir() else self.folder)
        return self.folder / name

    def record(self, *command: object) -> Stacks:
        truestack("record", "--capture", "stop", "-F", 3000, "-o", self.folder / "go.pb.gz", *command)
        return user_stacks(self.folder / "go.pb.gz")

    def assert_has(self, stacks: Stacks, pattern: str) -> None:
        lines = [";".join(stack) for stack in stacks]
        self.assertTrue(any(re.search(pattern, line) for line in lines), "\n".join([pattern, *lines])[:3000])

    def test_goroutines_keep_their_frames_across_the_runtimes_switches(self) -> None:
        stacks = self.record(self.build("busy", BUSY, "-ldflags=-s -w"), 8)
        self.assertGreater(whole_share(stacks), 0.98)
        work = r"^runtime.goexit;main.main.func\d;main.work;"
        self.assert_has(stacks, work + "main.spin;main.mix$")
        self.assert_has(stacks, work + "main.readClock;time.Now;time.now;.*clock_gettime")
        self.assert_has(stacks, work + ".*runtime.morestack;runtime.newstack;runtime.copystack")
        self.assert_has(stacks, "^runtime.goexit;.*;runtime.systemstack;")
        for stack in stacks:
            if "main.mix" in stack:
                self.assertEqual(stack[2:5], ("main.work", "main.spin", "main.mix"))

    def test_c_callbacks_and_injected_calls_in_a_program_that_a_c_linker_made(self) -> None:
        program = self.build("with_c", SOURCE / "tests/runtimes/programs/with_c", "-ldflags=-w -linkmode=external")
        stacks = self.record(program)
        self.assert_has(stacks, "^runtime.goexit;runtime.main;main.main;.*;runtime.asmcgocall;(.*;)?in_c$")
        self.assert_has(stacks, r"^\[coroutine\];runtime.cgocallback;.*main.calledBack;main.spin$")
        self.assert_has(stacks, "^runtime.goexit;runtime.main;main.main;main.fault;runtime.sigpanic;.*main.spin$")

    def test_names_and_extents_are_those_of_the_symbols_that_were_stripped(self) -> None:
        program = self.build("named", BUSY)
        symbols = re.findall(r"^ *(\w+) +(\d+) T (main\.\S+)$", run("go", "tool", "nm", "-size", program).stdout, re.M)
        run("strip", program)
        listed = {item["name"]: item for item in json.loads(truestack("functions", program, "--json").stdout)}
        self.assertGreater(len(symbols), 5)
        for address, size, name in symbols:
            self.assertEqual((listed[name]["address"], listed[name]["size"]), (int(address, 16), int(size)), name)

    def test_inlined_frames_are_found_wherever_moduledata_has_them_and_missed_aloud(self) -> None:
        program = self.build("moved", SOURCE / "tests/runtimes/programs/cold.go", "-ldflags=-w")
        at = symbols(program)
        addresses = list(range(at["main.cold"], at["main.cold"] + 32))
        expected = our_frames(program, addresses)
        self.assertIn(("main.twice", "main.cold"), {tuple(name for name, _ in stack) for stack in expected})

        data = program.read_bytes()
        member = struct.pack("<Q", at.get("go:func.*") or at["go.func.*"])
        where = data.index(member, at["runtime.firstmoduledata"] - LOADED_AT)
        program.write_bytes(data[:where] + bytes(16) + member + data[where + 24:])
        self.assertEqual(our_frames(program, addresses), expected)
        program.write_bytes(data[:where] + bytes(8) + data[where + 8:])
        self.assertIn("inlined Go functions", run(LOOKUP, program, input="").stderr)


if __name__ == "__main__":
    unittest.main()
