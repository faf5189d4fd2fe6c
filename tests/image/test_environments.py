"""Firmware's and kernels' code, against the symbols and tables that were taken out of it."""

import json
import re
import unittest
from pathlib import Path
from typing import Any

from firmware_targets import ARM, CORES
from harness import NATIVE, SOURCE, Case, run, truestack
from true_extents import score, strip, true_sizes

PROGRAMS = Path(__file__).parent / "programs"


def listing(*arguments: object) -> list[dict[str, Any]]:
    return json.loads(truestack("functions", "--json", *arguments).stdout)


def rules(*arguments: object) -> list[tuple[int, int, str]]:
    found = re.findall(r"^  0x(\w+)-0x(\w+)  (.*)", truestack("rules", *arguments).stdout, re.MULTILINE)
    return [(int(start, 16), int(end, 16), rule) for start, end, rule in found]


class Firmware(Case):
    def test_thumb1_functions_are_whole_with_their_far_jumps_and_switches(self) -> None:
        for level, sign in ("-Os", r"bl\s.*<__gnu_thumb1_case"), ("-O2", r"mov\s+pc"):
            with self.subTest(level):
                program = self.compile("thumb1", PROGRAMS / "thumb1.c", level, "-mcpu=cortex-m0", "-nostdlib", "-lgcc",
                                       target=ARM)
                code = run(ARM.tool("objdump"), "-d", program).stdout
                self.assertRegex(code, sign)
                self.assertRegex(code, r"bl\s.*<far_jumps\+")
                sizes = true_sizes(ARM, program)
                found = listing(strip(ARM, program))
                self.assertEqual({function["address"] for function in found}, set(sizes))
                for name, callees in ("far_jumps", ["helper"]), ("switches", ["helper"]):
                    [function] = listing(program, name)
                    self.assertEqual(function["callees"], callees)
                    self.assertIn((function["address"], function["size"]), [(f["address"], f["size"]) for f in found])
                    calls = re.findall(r"^ *(\w+):.*\tbl\s.*<helper>", code, re.MULTILINE)
                    for start, end, rule in rules(program, name):
                        if any(start <= int(call, 16) < end for call in calls):
                            self.assertRegex(rule, rf"^entry .* ?cfa=sp\+{function['frame']} ra=\[cfa-4\]")

    def test_stripped_firmware_and_its_raw_image_are_taken_apart(self) -> None:
        for core in "cortex-m0", "cortex-m33", "rv32imac", "rv32e":
            with self.subTest(core):
                target, flags = CORES[core]
                program = self.compile("firmware", SOURCE / "bench/programs/newlib-user.c", "-Os", "-w", *flags, "-lm",
                                       "--specs=picolibc.specs", "--oslib=semihost",
                                       "-Wl,--defsym=__flash_size=0x80000", target=target)
                sizes = true_sizes(target, program)
                self.assertGreaterEqual(score(sizes, listing(strip(target, program))).f1, 0.98)
                run(target.tool("objcopy"), "-O", "binary", program, self.folder / "flash.bin")
                raw = listing("--arch", target.name, "--base", "0x10000000", self.folder / "flash.bin")
                self.assertGreaterEqual(score(sizes, raw).f1, 0.98)

    def test_a_target_that_is_refused_is_named_in_full(self) -> None:
        file = self.compile("big.o", "-c", "-mbig-endian", PROGRAMS / "thumb1.c", target=ARM)
        self.assertIn("32-bit big-endian ARM", truestack("rules", file, status=2).stderr)


class Kernel(Case):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.kernel = cls.compile("vmlinux", PROGRAMS / "kernel.S", "-static", "-nostdlib",
                                 "-Wl,-Ttext-segment=0xffffffff81000000")
        cls.labels = {row[2]: int(row[0], 16) for row in map(str.split, run("nm", cls.kernel).stdout.splitlines())}

    def test_thunks_warnings_fixups_and_static_keys_are_followed(self) -> None:
        found = rules(self.kernel)
        for label, depth in ("tail_jump", 8), ("after_warning", 48), ("fixup", 16), ("enabled", 8):
            [rule] = [rule for start, end, rule in found if start <= self.labels[label] < end]
            self.assertRegex(rule, rf"^entry .* ?cfa=rsp\+{depth} ra=\[cfa-8\]", label)

    def test_a_static_call_is_not_taken_to_reach_its_first_target(self) -> None:
        self.assertEqual(listing(self.kernel, "warns")[0]["callees"], ["__fentry__"])

    def test_stripped_functions_start_at_their_call_of_ftrace(self) -> None:
        found = {function["address"]: function["size"] for function in listing(strip(NATIVE, self.kernel))}
        sizes = true_sizes(NATIVE, self.kernel)
        self.assertLessEqual(set(sizes), set(found))
        for name in "tail_call", "warns", "faults", "static_key":
            self.assertEqual(found[self.labels[name]], sizes[self.labels[name]], name)


class Parts(Case):
    def test_clangs_block_sections_belong_to_their_function(self) -> None:
        program = self.compile("parts", "-O2", "-fbasic-block-sections=all", "-w", SOURCE / "examples/demo/demo.c",
                               SOURCE / "examples/demo/demo-amd64.S", compiler="clang")
        rows = [line.split() for line in run("nm", program).stdout.splitlines()]
        parts = {int(row[0], 16): row[2].split(".__part.")[0] for row in rows if ".__part." in row[-1]}
        owners = {part[0]: function["name"] for function in listing(program) for part in function["ranges"]}
        self.assertGreater(len(parts), 10)
        self.assertEqual({start: owners.get(start) for start in parts}, parts)


if __name__ == "__main__":
    unittest.main()
