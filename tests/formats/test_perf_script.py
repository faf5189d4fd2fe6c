"""The text of `perf script`, with the fields that people choose."""

import unittest

from harness import run
from profiles import ReportCase

FRAMES = """\tffffffff814799bb clear_page+0x3db ([kernel.kallsyms])
\t    7f5c574f2ad7 memcpy@@GLIBC_2.14+0x7 (/usr/lib/libc.so.6)
\t            1139 Pool::take(int (*)(char), long) const+0x10 (inlined)
\t            1139 work+0x10 (/my apps/café (deleted))
\t            2000 [unknown] (/lib/libz.so.1)
\t    7f0000001000 JS:*run a.js:1+0x20 (/tmp/perf-12.map)
"""
STACK = ("JS:*run a.js:1_[j]", "[libz.so.1]", "work", "Pool::take(int (*)(char), long) const_[i]", "memcpy",
         "clear_page_[k]")


class PerfScript(ReportCase):
    def test_any_field_of_the_heading_may_be_left_out(self):
        for heading, thread, weight in (
            ("Web Content 2 12/13 [003] 1234.567890:       7 cycles:u: ", "Web Content 2-12/13", 7),
            ("dd    13  1234.567890123:  7 cycles: ", "dd-0/13", 7),
            ("dd 12/13 [001] K     1234.567890: sched:sched_switch: prev_comm=dd prev_pid=13", "dd-12/13", 1),
            ("dd 13 1234.567890: cycles: ", "dd-0/13", 1),
            ("dd 13   7 cycles: ", "dd-0/13", 7),
            ("dd 13 cycles: ", "dd-0/13", 1),
            ("dd 12/13 ", "dd-12/13", 1),
            (":-1    -1 [000] 1234.567890: 7 cycles: ", ":-1", 7),
            ("", "thread", 1),
        ):
            with self.subTest(heading):
                profile = self.file(f"{heading}\n{FRAMES}\n" * 2)
                self.assertEqual(self.stacks(profile, "--marks", "--threads"), {(thread, *STACK): 2 * weight})

    def test_an_inlined_frame_is_in_the_module_of_the_frame_at_its_address(self):
        frames = "\t1 add (inlined)\n\t1 add (/app)\n\t2 sum (inlined)\n\t2 start_impl (inlined)\n\t3 _start (/app)\n"
        profile = self.file("dd 13 1234.567890: 7 cycles:\n" + frames)
        self.assertEqual(self.stacks(profile, "--marks"), {("_start", "start_impl", "sum_[i]", "add", "add_[i]"): 7})
        modules = [(function["name"], function["module"]) for function in self.json(profile)["functions"]]
        self.assertCountEqual(modules, [("_start", "app"), ("start_impl", ""), ("sum", ""), ("add", "app")])

    def test_untidy_text_reads_like_clean_text(self):
        clean = f"dd 13 1234.567890: 7 cycles:\n{FRAMES}\n" * 2
        for untidy in (
            clean.replace("\n", "\r\n"),
            clean.replace("\t", "    "),
            clean.replace("\n", "\n\n"),
            clean.replace("\n\n", "\n"),
            clean.replace("(inlined)\n", "(inlined)\n  pool.h:12\n"),
            "# ========\n# captured on    : Sat\n#\nperf 13 1234.000000: PERF_RECORD_COMM exec: dd:13/13\n" + clean,
        ):
            self.assertEqual(self.stacks(self.file(untidy), "--marks"), {STACK: 14})

    def test_totals_are_those_of_perf_report_with_and_without_call_graphs(self):
        data = self.folder / "perf.data"
        run("perf", "record", "-g", "-e", "page-faults:u", "-o", data, "--", "ls", "-R", "/usr/include/linux")
        total = int(run("perf", "report", "-i", data, "--stdio").stdout.split("(approx.): ")[1].split()[0])
        for options in ([], ["-G"], ["--header", "--show-task-events", "--show-mmap-events"]):
            report = self.json(self.file(run("perf", "script", "-i", data, *options).stdout))
            self.assertEqual((report["unit"], report["total"]), ("page-faults", total))
            self.assertIn("ld-linux", " ".join(function["module"] for function in report["functions"]))


if __name__ == "__main__":
    unittest.main()
