"""The recordings from ARM and PowerPC machines, and other people's perf.data files."""

import json
import os
import re
import tarfile
import unittest
from collections import Counter
from pathlib import Path

from harness import Case, folded, run, truestack

SHARED = Path(os.environ["TRUESTACK_SHARED"])
LIBC = r"(libc\.so\.6\+0x\w+|\w+@plt|malloc|free|cfree|memcpy|sysconf|__sysconf|sysinfo)"
TRUE_STACK = re.compile(
    r"(_start;)?__libc_start_main;libc\.so\.6\+0x\w+;main("
    r"|;process_image(;smooth(;blur_row|;sum_row)?)?"
    r"|;run_nest(;nest_outer(;nest_middle(;nest_inner)?)?)?"
    r"|;run_ackermann(;ackermann){0,28}"
    rf"|;sort_keys(;qsort(@plt|;qsort_r(;{LIBC})*(;compare_keys)?)?)?"
    r"|;printf;.*)"
)
CALLS = {
    "smooth": "process_image", "blur_row": "smooth", "sum_row": "smooth", "nest_outer": "run_nest",
    "nest_middle": "nest_outer", "nest_inner": "nest_middle", "run_ackermann": "main", "ackermann": "run_ackermann",
    "process_image": "main", "run_nest": "main", "sort_keys": "main",
}


class Recordings(Case):
    def stacks(self, architecture: str, name: str) -> dict[tuple[str, ...], int]:
        """Without their kernel frames, all of which must have names."""
        folder = self.folder / architecture
        if not folder.exists():
            with tarfile.open(SHARED / f"recordings/{architecture}.tar.xz") as archive:
                archive.extractall(self.folder)
        text = truestack("report", folder / f"{name}.data", "--sysroot", folder / "sysroot", "--kallsyms",
                         folder / "kallsyms", "-f", "folded", "--marks").stdout
        self.assertIn("_[k]", text)
        self.assertNotIn("[kernel]", text)
        stacks = folded(re.sub(r";[^; ]*_\[k\]|_\[t\]", "", text))
        self.assertEqual(sum(stacks.values()), (folder / f"{name}.script").read_text().count("cpu-clock"))
        return stacks

    def assert_no_false_frame(self, stacks: dict[tuple[str, ...], int]) -> None:
        for stack in stacks:
            for caller, callee in zip(stack, stack[1:]):
                if callee in CALLS and not caller.startswith("[cut") and not caller == callee == "ackermann":
                    self.assertEqual(caller, CALLS[callee], stack)

    def test_stack_copies_give_the_true_stacks(self) -> None:
        for architecture, name in (("armhf", "dwarf"), ("armhf", "dwarf-z"), ("arm64", "dwarf"), ("ppc64el", "dwarf")):
            with self.subTest(f"{architecture} {name}"):
                stacks = self.stacks(architecture, name)
                self.assert_no_false_frame(stacks)
                own = {";".join(stack): n for stack, n in stacks.items() if not stack[-1].startswith("ld")}
                others = {line: n for line, n in own.items() if not TRUE_STACK.fullmatch(line)}
                self.assertEqual([line for line in others if not line.startswith("[cut")], [])
                share = 1 - sum(others.values()) / sum(own.values())
                print(f"{architecture} {name}: {share:.2%} of {sum(own.values())} samples have the true stack")
                self.assertGreaterEqual(share, 0.995, others)

    def test_frame_pointer_chains_keep_no_false_frame(self) -> None:
        stacks = self.stacks("armhf", "fp")
        self.assert_no_false_frame(stacks)
        self.assertFalse([stack for stack in stacks if "frame_dummy" in stack])

    def test_public_files_give_each_module_what_perf_report_does(self) -> None:
        paths = sorted((SHARED / "public/perf-data").iterdir())
        self.assertTrue(paths)
        for path in paths:
            listing = run("perf", "report", "-f", "-i", path, "--stdio", "--no-children", "--no-group", "-g", "none",
                          "-F", "period,dso").stdout
            parts = re.split(r"^# Samples: .* of events? '(.*)'$", listing, flags=re.M)
            self.assertGreater(len(parts), 1)
            # A recording that was not allowed to see the kernel leaves perf with no name for it.
            maps_kernel = "[kernel.kallsyms]" in listing
            names = {"[kernel.kallsyms]": "[kernel]", "[unknown]": "" if maps_kernel else "[kernel]"}
            for event, table in zip(parts[1::2], parts[2::2]):
                expected = {names.get(name, name): int(n) for n, name in re.findall(r"^ *(\d+) +(.*\S)", table, re.M)}
                ours: Counter[str] = Counter()
                report = json.loads(truestack("report", path, "-f", "json", "--event", event).stdout)
                for function in report["functions"]:
                    ours[function["module"]] += function["self"]
                self.assertEqual(dict(+ours), expected, f"{path.name} {event}")


if __name__ == "__main__":
    unittest.main()
