"""perf.data files that are made up here, so that each stack is known, and some that perf records."""

import json
import os
import random
import re
import shutil
import subprocess
import unittest
from pathlib import Path

import perf_file
from harness import NATIVE, SOURCE, TARGETS, Case, Target, folded, run, truestack
from perf_file import CONTEXT_DEFERRED, CONTEXT_KERNEL, CONTEXT_USER, IP, TID, TIME, PerfFile

PROGRAMS = SOURCE / "tests/samples/programs"
BUILD_ID = bytes(range(20))
BASE, TEXT = 0x7F0000000000, 0x1000
WHOLE = ("_start", "outer", "middle")
Stacks = dict[tuple[str, ...], int]


class MadeUp(Case):
    tiny: Path
    at: dict[str, int]

    @classmethod
    def build(cls, name: str, base: int, *flags: str, target: Target = NATIVE) -> tuple[Path, dict[str, int]]:
        path = cls.compile(name, PROGRAMS / "tiny.S", "-nostdlib", f"-Wl,--build-id=0x{BUILD_ID.hex()}", *flags,
                           target=target)
        symbols = map(str.split, run(target.tool("nm"), "--defined-only", path).stdout.splitlines())
        return path, {name: base + int(address, 16) for address, _, name in symbols}

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.tiny, cls.at = cls.build("tiny é", BASE, "-static-pie")

    def started(self, recording: PerfFile | None = None) -> PerfFile:
        recording = recording or PerfFile()
        recording.map(self.tiny, BASE + TEXT, time=1, offset=TEXT)
        return recording

    def chain(self, *labels: str) -> list[int]:
        return [CONTEXT_USER, *(self.at[label] for label in labels or ("in_middle", "in_outer", "in_start"))]

    def report(self, data: bytes, *options: object, status: int = 0) -> "subprocess.CompletedProcess[str]":
        path = self.folder / "perf.data"
        path.write_bytes(data)
        return truestack("report", path, *(options if "-f" in options else ("-f", "folded", *options)), status=status)

    def stacks(self, data: bytes, *options: object) -> Stacks:
        return folded(self.report(data, *options).stdout)

    def test_every_container_gives_the_same_stacks(self) -> None:
        recording = self.started()
        for time in range(2, 12000):  # Several blocks of the reader's, with records across their ends.
            recording.sample(self.chain(), time)
        forms = [recording.as_file(), recording.as_pipe()]
        recording.compress(piece=997)
        for form in [*forms, recording.as_file(), recording.as_pipe()]:
            self.assertEqual(self.stacks(form), {WHOLE: 11998})
            with subprocess.Popen(["cat", self.folder / "perf.data"], stdout=subprocess.PIPE) as cat:
                self.assertEqual(folded(truestack("report", "-", "-f", "folded", stdin=cat.stdout).stdout),
                                 {WHOLE: 11998})

    def test_big_endian_32_bit_copies_are_unwound_as_far_as_they_were_filled(self) -> None:
        path, at = self.build("tiny-ppc", 0, "-static", target=TARGETS["ppc"])
        recording = PerfFile("ppc", ">", 4, IP | TID | TIME | perf_file.REGS_USER | perf_file.STACK_USER,
                             register_mask=1 << 1 | 1 << 32 | 1 << 36, build_ids={str(path): BUILD_ID})
        recording.map(path, 0x10000000, time=1)
        stack = recording.pack("6I", 0x7010, 0, 0, 0, 0, at["in_start"])
        for time, filled in enumerate([stack, stack, stack[:20]], 2):
            recording.sample([at["leaf"]], time, registers=(0x7000, at["leaf"], at["in_outer"]), stack=filled)
        expected = {("_start", "outer", "leaf"): 2, ("[cut: stack not readable]", "outer", "leaf"): 1}
        self.assertEqual(self.stacks(recording.as_file()), expected)
        self.assertEqual(self.stacks(recording.as_pipe()), expected)
        self.assertIn("--call-graph dwarf,65528", self.report(recording.as_file(), "-f", "text").stdout)

    def test_a_sample_meets_the_mappings_of_its_own_time(self) -> None:
        recording = PerfFile()
        recording.sample(self.chain(), time=5)
        recording.map("/nowhere/other", BASE + TEXT, time=6)
        recording.end_round()
        self.started(recording)  # From another CPU's ring, a round later.
        recording.sample(self.chain("in_middle"), time=7)
        recording.end_round()
        offset = self.at["in_middle"] - BASE - TEXT
        self.assertEqual(self.stacks(recording.as_file()),
                         {WHOLE: 1, ("[cut: call chain ends]", f"other+{offset:#x}"): 1})

    def test_a_fork_inherits_mappings_and_an_exec_drops_them(self) -> None:
        recording = self.started()
        recording.name("parent", time=1)
        recording.fork(1, 2, time=2)
        recording.sample(self.chain(), time=3, pid=2)
        recording.name("child", time=4, pid=2, misc=perf_file.EXEC)
        recording.sample(self.chain(), time=5, pid=2)
        recording.sample(self.chain(), time=6, pid=1)
        stacks = self.stacks(recording.as_file(), "--threads")
        self.assertEqual(sum(n for stack, n in stacks.items() if "parent" in stack[0] and stack[1:] == WHOLE), 2)
        self.assertEqual([stack[-1] for stack in stacks if "child" in stack[0]], ["[unknown]"])

    def test_a_chain_is_cut_at_the_first_link_that_the_code_disproves(self) -> None:
        cases = {
            ("leaf", "in_outer", "in_start"): ("leaf",),  # A leaf makes no frame record.
            ("leaf", "in_indirect", "in_start"): ("leaf",),  # So even this one is its caller's caller.
            ("in_middle", "in_start"): ("middle",),
            ("in_middle", "in_outer", "leaf"): ("outer", "middle"),
        }
        for labels, kept in cases.items():
            recording = self.started()
            recording.sample(self.chain(*labels), time=2)
            self.assertEqual(self.stacks(recording.as_file()), {("[cut: broken call chain]", *kept): 1}, labels)
        self.assertIn("--call-graph dwarf", self.report(recording.as_file(), "-f", "text").stdout)

    def test_a_bare_pc_is_not_passed_off_as_a_whole_stack(self) -> None:
        recording = self.started(PerfFile(fields=IP | TID | TIME))
        recording.sample(self.chain(), time=2)
        self.assertEqual(self.stacks(recording.as_file()), {("[cut: no call stack]", "middle"): 1})

    def test_a_kernel_chain_is_whole_only_if_no_user_frames_were_left_out(self) -> None:
        recording = self.started(PerfFile(flags=(*PerfFile.flags, 22)))  # exclude_callchain_user
        for pid in 1, 2, 2:
            recording.sample([CONTEXT_KERNEL, 0xFFFFFFFF81000000], time=2, pid=pid)
        self.assertEqual(self.stacks(recording.as_file()), {("[cut: no call stack]", "[kernel]"): 1, ("[kernel]",): 2})

    def test_events_are_told_apart_by_either_kind_of_id(self) -> None:
        for ids in (perf_file.ID | perf_file.CPU, perf_file.IDENTIFIER):
            recording = self.started(PerfFile(fields=PerfFile.fields | ids, events=("cycles:u", "faults")))
            for time, event in enumerate([0, 1, 0], 2):
                recording.sample(self.chain(), time, event=event)
            data = recording.as_file()
            self.assertEqual(self.stacks(data), {WHOLE: 2})
            self.assertEqual(self.stacks(data, "--event", "faults"), {WHOLE: 1})
            self.assertEqual(self.stacks(data, "--event", "cycles"), {WHOLE: 2})
            self.assertRegex(self.report(data, "--event", "cycle", status=2).stderr, "cycles:u.* faults")

    def test_samples_weigh_their_periods_and_events_are_never_added_up(self) -> None:
        fields = PerfFile.fields | perf_file.ID | perf_file.PERIOD
        recording = self.started(PerfFile(fields=fields, events=("dummy", "faults", "cycles", "cycles")))
        for time, (event, period) in enumerate([(1, 1), (1, 400), (2, 7000), (3, 50)], 2):
            recording.sample(self.chain(), time, event=event, period=period)
        report = json.loads(self.report(recording.as_file(), "-f", "json").stdout)
        self.assertEqual([(metric["name"], metric["total"]) for metric in report["metrics"]],
                         [("faults", 401), ("cycles", 7000), ("cycles#2", 50)])
        self.assertEqual(report["total"], 401)

    def test_a_groups_sample_stands_for_what_each_count_has_gained(self) -> None:
        fields = PerfFile.fields | perf_file.ID | perf_file.READ
        recording = self.started(PerfFile(fields=fields, events=("cycles", "faults")))
        recording.sample(self.chain("in_outer", "in_start"), time=3, counts=(250, 9))
        recording.sample(self.chain(), time=2, counts=(100, 2))
        recording.sample(self.chain(), time=4, counts=(300, 9))
        self.assertEqual(self.stacks(recording.as_file()), {WHOLE: 150, WHOLE[:2]: 150})
        self.assertEqual(self.stacks(recording.as_file(), "--event", "faults"), {WHOLE: 2, WHOLE[:2]: 7})

    def test_a_deferred_user_chain_goes_to_the_samples_with_its_cookie(self) -> None:
        recording = self.started()
        recording.fork(1, 2, time=1)

        def in_kernel(cookie: int, time: int, pid: int = 1) -> None:
            recording.sample([CONTEXT_KERNEL, 0xFFFFFFFF81000000, CONTEXT_DEFERRED, cookie], time, pid)

        in_kernel(7, time=2)
        in_kernel(8, time=3, pid=2)
        in_kernel(7, time=4)
        recording.user_chain(8, self.chain("in_outer", "in_start")[1:], time=5, pid=2)
        recording.user_chain(7, self.chain()[1:], time=6)
        in_kernel(7, time=7)
        in_kernel(9, time=8)  # Its chain is lost.
        recording.user_chain(10, self.chain()[1:], time=9)
        expected = {(*WHOLE, "[kernel]"): 3, (*WHOLE[:2], "[kernel]"): 1, ("[cut: no call stack]", "[kernel]"): 1}
        self.assertEqual(self.stacks(recording.as_file()), expected)
        self.assertEqual(self.stacks(recording.as_pipe()), expected)

    def test_waits_are_read_in_both_of_perfs_forms_long_after_their_threads_ended(self) -> None:
        at_the_end = 2**64 - 2**32
        for in_raw_data in False, True:
            fields = PerfFile.fields | perf_file.ID | perf_file.PERIOD | perf_file.RAW * in_raw_data
            recording = self.started(PerfFile(fields=fields, events=("cpu-clock", "offcpu-time")))
            for child in range(2, 2000):
                recording.fork(1, child, time=child)
                recording.exit(child, time=child)
            if in_raw_data:
                raw = recording.pack("ii7Q", 2, 2, 5_000_000, 4, *self.chain(), 0)
                recording.sample([CONTEXT_KERNEL, 1], at_the_end, pid=0, event=1, raw=raw)
            else:
                recording.sample(self.chain(), at_the_end, pid=2, event=1, period=5_000_000)
            self.assertEqual(self.stacks(recording.as_file()), {(*WHOLE, "[waiting]"): 5_000_000})

    def test_the_files_of_perfs_threads_are_merged_by_time(self) -> None:
        folder = self.folder / "threads.data"
        folder.mkdir()
        header, first, second = PerfFile(is_split=True), PerfFile(), self.started()
        header.name("tiny", time=0)
        (folder / "data").write_bytes(header.as_file())
        first.sample(self.chain(), time=2)
        first.data *= 50000  # More than the reader takes of one file at once.
        second.map("/nowhere/other", BASE + TEXT, time=3)
        second.compress()
        (folder / "data.0").write_bytes(first.data)
        (folder / "data.1").write_bytes(second.data)
        self.assertEqual(folded(truestack("report", folder, "-f", "folded").stdout), {WHOLE: 50000})
        self.assertIn("whole folder", self.report((folder / "data").read_bytes(), status=2).stderr)

    def test_precise_samples_have_the_registers_from_after_their_instruction(self) -> None:
        def stacks(pc: int, *words: int) -> Stacks:
            fields = IP | TID | TIME | perf_file.REGS_USER | perf_file.STACK_USER
            recording = self.started(PerfFile(fields=fields, register_mask=0b111 << 6))  # rbp, rsp, rip
            recording.sample([pc], time=2, registers=(0x7000 + 8 * (len(words) - 2), 0x7000, pc),
                             stack=recording.pack(f"{len(words)}Q", *words), misc=perf_file.EXACT)
            return self.stacks(recording.as_file())

        at = self.at
        self.assertEqual(stacks(at["in_outer"] - 5, at["in_outer"], 0, at["in_start"]), {WHOLE[:2]: 1})  # call
        self.assertEqual(stacks(at["outer"], 0, at["in_start"]), {WHOLE[:2]: 1})  # push
        self.assertEqual(stacks(at["leaf"], at["in_indirect"], 0), {("[cut: sampled after a return]", "leaf"): 1})

    def test_a_kernel_module_has_its_share_without_kallsyms(self) -> None:
        recording = self.started()
        recording.map("/lib/modules/6.1/snd-hda.ko.xz", 0xFFFFFFFFC0000000, time=0, pid=-1, misc=perf_file.KERNEL)
        for pc in 0xFFFFFFFFC0000010, 0xFFFFFFFF81000000:
            recording.sample([CONTEXT_KERNEL, pc, *self.chain()], time=2)
        self.assertEqual(self.stacks(recording.as_file()), {(*WHOLE, "[snd_hda]"): 1, (*WHOLE, "[kernel]"): 1})

    def test_lost_samples_are_counted(self) -> None:
        recording = self.started()
        recording.sample(self.chain(), time=2)
        recording.lose(300, time=3)
        recording.lose(21, time=4)
        self.assertRegex(self.report(recording.as_file(), "-f", "text").stdout, r"321.*lost|[Ll]ost.*321")

    def test_kernel_frames_are_named_from_the_symbols_of_another_boot(self) -> None:
        kernel, other = 0xFFFFFFFF81000000, 0xFFFFFFFFA5000000
        names = self.folder / "kallsyms"
        symbols = ["_text", "entry", "work", "next", "_etext"]
        names.write_text("".join(f"{other + 0x100 * i:x} T {name}\n" for i, name in enumerate(symbols)))
        recording = self.started()
        recording.map("[kernel.kallsyms]_text", kernel, time=0, pid=-1, offset=kernel, misc=perf_file.KERNEL)
        recording.sample([CONTEXT_KERNEL, kernel + 0x200, 0, kernel + 0x200, *self.chain()], time=2)
        self.assertEqual(self.stacks(recording.as_file(), "--kallsyms", names, "--marks"),
                         {(*WHOLE, "entry_[k]", "work_[k]"): 1})
        self.assertEqual(self.stacks(recording.as_file()), {(*WHOLE, "[kernel]"): 1})

    def test_a_binary_is_found_by_sysroot_or_cache_and_never_with_another_build_id(self) -> None:
        cached = self.folder / f".debug/.build-id/00/{BUILD_ID.hex()[2:]}/elf"
        for copy in (self.folder / "root/opt/tiny", cached):
            copy.parent.mkdir(parents=True)
            shutil.copy(self.tiny, copy)
        recording = PerfFile(build_ids={"/opt/tiny": BUILD_ID})
        recording.map("/opt/tiny", BASE + TEXT, time=1, offset=TEXT)
        recording.sample(self.chain(), time=2)
        self.assertEqual(self.stacks(recording.as_file(), "--sysroot", self.folder / "root"), {WHOLE: 1})
        at_home = truestack("report", self.folder / "perf.data", "-f", "folded", env=os.environ | {"HOME": self.folder})
        self.assertEqual(folded(at_home.stdout), {WHOLE: 1})

        recording.build_ids["/opt/tiny"] = bytes(reversed(BUILD_ID))
        refused = self.report(recording.as_file(), "--sysroot", self.folder / "root")
        self.assertNotIn("middle", refused.stdout)
        self.assertIn(str(self.folder / "root/opt/tiny"), refused.stderr)

    def test_this_machines_file_does_not_stand_in_for_another_architectures(self) -> None:
        recording = PerfFile("aarch64")
        recording.map(self.tiny, 0x400000 + TEXT, time=1, offset=TEXT)
        recording.sample([CONTEXT_USER, self.at["leaf"] - BASE + 0x400000], time=2)
        result = self.report(recording.as_file())
        self.assertNotIn("leaf", result.stdout)
        self.assertIn("--sysroot", result.stderr)

    def test_jit_code_is_named_from_its_map_and_keeps_its_native_callers(self) -> None:
        (self.folder / "tmp").mkdir()
        (self.folder / "tmp/perf-1.map").write_text("50000 20 compiled\n")
        recording = self.started()
        recording.map("//anon", 0x50000, time=1)
        recording.sample([CONTEXT_USER, 0x50100, 0x50010, self.at["in_indirect"]], time=2)
        self.assertEqual(self.stacks(recording.as_file(), "--sysroot", self.folder, "--marks"),
                         {("[cut: call chain ends]", "indirect", "compiled_[j]", "[jit]_[j]"): 1})

    def test_a_file_cut_anywhere_gives_its_whole_samples_and_a_warning(self) -> None:
        recording = self.started()
        ends = []
        for time in range(2, 12):
            recording.sample(self.chain(), time)
            ends.append(len(recording.data))
        for data in (recording.as_file(), recording.as_pipe()):
            start = data.index(recording.data)
            for size in [8, 20, *random.Random(3).sample(range(start + ends[0], len(data), 7), 4)]:
                count = sum(start + end <= size for end in ends)
                result = self.report(data[:size], status=0 if count else 2)
                self.assertEqual(folded(result.stdout), {WHOLE: count} if count else {})
                if size - start not in ends:
                    self.assertRegex(result.stderr, "perf.data.*(truncated|cut short|ends before)")

    def test_forks_that_multiply_mappings_meet_a_limit(self) -> None:
        recording = PerfFile()
        for page in range(5000):
            recording.map("//anon", page << 20, time=0)
        for child in range(2, 20000):
            recording.fork(1, child, time=0)
            recording.map("//anon", 1 << 40, time=0, pid=child)
        self.assertIn("executable mappings", self.report(recording.as_file(), status=2).stderr)

    def test_a_decompression_bomb_is_stopped(self) -> None:
        recording = PerfFile()
        recording.data = recording.frame(68, b"") * 4_000_000
        recording.compress()
        self.assertIn("more records than a recording can", self.report(recording.as_file(), status=2).stderr)


class Recorded(Case):
    def record(self, *options: object, flags: tuple[str, ...] = ()) -> Path:
        program = self.compile("busy", PROGRAMS / "busy.c", "-O2", "-fno-asynchronous-unwind-tables", *flags)
        data = self.folder / "perf.data"
        command = ["perf", "record", "-q", "-N", "--no-bpf-event", "--user-callchains", "-e", "cpu-clock:u", "-F", 2000,
                   *options, program]
        with data.open("wb") as pipe:
            if subprocess.run([str(word) for word in command], stdout=pipe, cwd=self.folder).returncode:
                self.skip("perf cannot record here")
        return data

    def check(self, data: Path) -> None:
        stacks = folded(truestack("report", data, "-f", "folded").stdout)
        total = sum(stacks.values())
        self.assertEqual(total, len(run("perf", "script", "-i", data, "-G", "-F", "tid").stdout.split()))
        whole = {stack[stack.index("main"):]: n for stack, n in stacks.items() if "main" in stack}
        self.assertGreater(sum(n for stack, n in stacks.items() if stack[0] == "_start"), 0.9 * total, stacks)
        self.assertIn(("main", "outer", "inner"), whole)
        self.assertTrue(any(stack[:3] == ("main", "outer", "read_clock") and len(stack) > 4 for stack in whole))

    def test_stack_copies(self) -> None:
        self.check(self.record("--call-graph", "dwarf", "-o", "perf.data"))

    def test_compressed_pipe_with_no_build_ids(self) -> None:
        data = self.record("--call-graph", "dwarf", "-z", "-o", "-")
        self.check(data)
        os.utime(self.folder / "busy", (0, data.stat().st_mtime + 2))
        refused = truestack("report", data, "-f", "folded")
        self.assertNotIn("inner", refused.stdout)
        self.assertIn("busy: is newer than the recording", refused.stderr)
        self.assertIn("inner", truestack("report", data, "-f", "folded", "--sysroot", "/").stdout)

    def test_each_events_total_is_that_of_perf_report(self) -> None:
        data = self.record("-e", "{page-faults:u,task-clock:u}:S", "-g", "-o", "perf.data")
        listing = run("perf", "report", "-i", data, "--stdio", "--no-group", "-g", "none").stdout
        counts = dict(re.findall(r"of events? '(\S+)'\n# Event count \(approx.\): (\d+)", listing))
        metrics = json.loads(truestack("report", data, "-f", "json").stdout)["metrics"]
        self.assertEqual(len(metrics), 3)
        for metric in metrics:
            unit = metric["period_ns"] or 1
            self.assertLess(abs(metric["total"] * unit - int(counts[metric["name"]])), unit, metric)

    def test_frame_pointers(self) -> None:
        data = self.record("-g", "-o", "perf.data", flags=("-O0",))
        report = json.loads(truestack("report", data, "-f", "json").stdout)
        self.assertEqual({arc["caller"] for arc in report["arcs"] if arc["callee"] == "inner"}
                         - {"[cut: broken call chain]"}, {"outer"})


if __name__ == "__main__":
    unittest.main()
