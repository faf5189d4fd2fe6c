"""`trace` under QEMU. Every expected count follows from the program's source."""

import json
import os
import re
import shutil
import signal
import subprocess
import unittest
from collections import Counter
from itertools import groupby
from pathlib import Path
from subprocess import PIPE
from typing import Any, Iterable

from harness import NATIVE, SOURCE, TARGETS, TRUESTACK, Case, Target, folded, run, truestack
from tracing import PROGRAMS as TRACE_PROGRAMS, SIMULATE, SPELT_OUT, Events

PROGRAMS = Path(__file__).parent / "programs"
TRICKS = PROGRAMS / "tricks.c", PROGRAMS / "tricks.S"
DEMO = SOURCE / "examples" / "demo"
ARM, AARCH64 = TARGETS["arm"], TARGETS["aarch64"]

# Enough blocks that the plugin has stopped watching the stack.
LONG_WARM_UP = 6_000_000

Arcs = dict[tuple[str, str], int]


def arcs_of(text: str) -> Arcs:
    """From words such as "main>work:3"."""
    return {(a, b): int(calls) for a, b, calls in re.findall(r"(\S+)>(\S+):(\d+)", text)}


def names_in(*sources: str) -> set[str]:
    text = "".join((PROGRAMS / source).read_text() for source in sources)
    return {"main", "in_library", "ackermann", *re.findall(r"^(?:KEEP [a-z]+ \*?|function )(\w+)", text, re.MULTILINE)}


class Trace:
    """One run, seen only through the functions that `names` lists."""

    def __init__(self, folder: Path, names: Iterable[str], *command: object, status: int = 0):
        self.names = {*names, "[coroutine]"}
        self.result = truestack("trace", "--stacks", *command, status=status, cwd=folder)
        self.report = json.loads(truestack("report", "-f", "json", folder / "truestack.callgrind").stdout)
        self.folded = folded(truestack("report", "-f", "folded", folder / "truestack.pb.gz").stdout)

    @property
    def arcs(self) -> Arcs:
        found: Counter[tuple[str, str]] = Counter()
        for arc in self.report["arcs"]:
            if {arc["caller"], arc["callee"]} <= self.names - {"[coroutine]"}:
                found[arc["caller"], arc["callee"]] += arc["calls"]
        return dict(found)

    def function(self, name: str) -> Any:
        return next(function for function in self.report["functions"] if function["name"] == name)

    def stacks_of(self, leaf: str) -> set[str]:
        return {
            " ".join(name for name in stack if name in self.names) for stack in self.folded if stack[-1] == leaf
        }


class QemuCase(Case):
    def assert_arcs(self, found: Arcs, expected: Arcs) -> None:
        self.assertEqual(set(found.items()), set(expected.items()))

    @classmethod
    def trace(cls, target: Target, names: Iterable[str], *command: object, status: int = 0) -> Trace:
        emulator = ["--qemu", "qemu-x86_64"] if target == NATIVE else []
        return Trace(cls.folder, names, *emulator, *command, status=status)

    @classmethod
    def build_control(cls, target: Target, *flags: str) -> Path:
        library = cls.compile(f"lib{target.name}.so", "-O2", "-shared", "-fPIC", PROGRAMS / "library.c", target=target)
        name = "-".join(["control", target.name, *flags])
        return cls.compile(name, "-O2", *flags, PROGRAMS / "control.c", library, target=target)


CONTROL = names_in("control.c")
CONTROL_ARCS = arcs_of(
    """
    main>warm_up:1 main>plain:1 main>jumps:1 main>coroutines:1 main>signals:1 main>threads:1 main>forks:1
    plain>ackermann:1 ackermann>ackermann:43 plain>is_even:1 is_even>is_odd:50000 is_odd>is_even:50000
    plain>dispatch:12 dispatch>leaf:6 plain>in_library:3 in_library>leaf:3
    jumps>descend:4 descend>descend:20 descend>mark:4 descend>leaf:8
    producer>pause_in:6 producer>leaf:5 consumer>pause_in:5 consumer>mark:5 coroutines>mark:1
    signals>on_user:3 on_user>leaf:6 signals>mark:3 signals>touch:3 touch>on_fault:3
    worker>leaf:400000 forks>split:3 forks>mark:3 forks>leaf:1
    """
)
QEMU_10 = "qemu-aarch64-10"
EVERYTHING = "plain,jumps,coroutines,signals,threads,forks"


class ControlCase(QemuCase):
    def check_control(self, trace: Trace) -> None:
        self.assert_arcs(trace.arcs, CONTROL_ARCS)
        self.assertEqual(
            trace.stacks_of("mark"),
            {
                "main jumps descend descend descend mark",
                "[coroutine] consumer mark",
                "main coroutines mark",
                "main signals mark",
                "main forks mark",
            },
        )
        self.assertEqual(trace.stacks_of("on_escape"), {"main signals on_escape"})
        self.assertEqual(trace.stacks_of("on_user"), {"main signals on_user"})
        self.assertEqual(trace.stacks_of("worker"), {"worker"})
        self.assertEqual(trace.function("on_user")["calls"], 6)
        self.assertNotRegex(trace.result.stderr, "may be (wrong|counted)")


class EveryTarget(ControlCase):
    def test_calls_and_arcs_are_the_same(self) -> None:
        for target in TARGETS.values():
            with self.subTest(target.name):
                self.check_control(self.trace(target, CONTROL, self.build_control(target), EVERYTHING))

    def test_save_routines_and_frame_pointers_change_nothing(self) -> None:
        for name, *flags in (
            ("ppc", "-Os"),
            ("ppc64", "-Os"),
            ("ppc64le", "-Os"),
            ("riscv64", "-Os", "-msave-restore"),
            ("arm", "-O0", "-marm", "-mapcs-frame"),
            ("aarch64", "-O0", "-mbranch-protection=standard"),
        ):
            with self.subTest(name):
                program = self.build_control(TARGETS[name], *flags)
                self.check_control(self.trace(TARGETS[name], CONTROL, program, EVERYTHING, LONG_WARM_UP))

    def test_the_total_is_what_qemu_logs_one_instruction_at_a_time(self) -> None:
        log = self.folder / "log"
        for target in TARGETS.values():
            with self.subTest(target.name):
                program = self.compile("steps", "-O2", "-static", *TRICKS, target=target)
                run(f"qemu-{target.qemu}", "-singlestep", "-d", "exec,nochain", "-D", log, program)
                addresses = re.findall(r"^Trace .*?/(\w+)/", log.read_text(), re.MULTILINE)
                # Each iteration of a rep instruction is logged, but not the last test of its count.
                logged = len(addresses) + sum(len(list(same)) > 1 for _, same in groupby(addresses))
                self.assertEqual(self.trace(target, (), program).report["total"], logged)

    def test_caches_and_branches_are_simulated(self) -> None:
        caches = ("--I1=4096,4,64", "--D1=8192,4,64", "--LL=1048576,8,64")
        for target in (ARM, AARCH64, TARGETS["ppc"]):
            with self.subTest(target.name):
                program = self.compile("memory", "-O2", "-static", TRACE_PROGRAMS / "memory.c", target=target)
                truestack("trace", "-o", self.folder / "events", *SIMULATE, *SPELT_OUT, *caches, program)
                events = Events(self.folder / "events")
                # 256 rows of 256 ints. A line holds 16 of them, and the cache less than one column.
                for name, misses in (("by_rows", 4096), ("by_columns", 65536)):
                    self.assertAlmostEqual(events.own[name]["D1mr"], misses, delta=4)
                    self.assertAlmostEqual(events.own[name]["Dr"], 65536, delta=4)
                    self.assertEqual(events.arcs["main", name], events.own[name])
                self.assertAlmostEqual(events.own["by_rows"]["DLmr"], 4096, delta=4)
                self.assertAlmostEqual(events.own["by_columns"]["DLmr"], 0, delta=4)
                self.assertEqual(events.own["dispatch"]["Bi"], 1024)
                self.assertAlmostEqual(events.own["dispatch"]["Bim"], 512, delta=1)
                self.assertGreaterEqual(events.own["guess"]["Bc"], 20000)

    def test_a_throw_closes_the_frames_that_it_passes(self) -> None:
        expected = arcs_of("main>descend:3 main>mark:1 descend>descend:15 descend>cleanup:18")
        expected |= arcs_of("descend>mark:3 descend>leaf:9")
        for target in TARGETS.values():
            with self.subTest(target.name):
                program = self.compile("throws", "-O2", PROGRAMS / "throws.cc", target=target, compiler="g++")
                trace = self.trace(target, names_in("throws.cc"), program)
                self.assert_arcs(trace.arcs, expected)
                self.assertEqual(trace.stacks_of("mark"), {"main mark", "main descend descend descend mark"})
                self.assertEqual(len(trace.stacks_of("cleanup")), 6)

    def test_hand_written_code_has_its_true_graph(self) -> None:
        common = arcs_of(
            """
            main>outer:5 outer>middle:10 middle>inner:10 main>links:5 links>links_back:5 links>inner:5
            main>calls_if:5 calls_if>chosen:2 main>leaves_if:5 leaves_if>stayed:3 main>falls:5
            falls>fallen_into:5 main>ping:5 ping>pong:15 main>mark:1 main>switch_stacks:5
            first>switch_stacks:5 second>switch_stacks:5 second>mark:5
            """
        )
        ways = {("arm_ways", f"way_{n}"): 1 for n in range(1, 13)}
        ways |= arcs_of("main>arm_ways:1 arm_ways>inner:1 way_10>way_13:1")
        names = names_in("tricks.c", "tricks.S")
        for target in TARGETS.values():
            with self.subTest(target.name):
                program = self.compile("tricks", "-O2", *TRICKS, target=target)
                trace = self.trace(target, names, program)
                self.assert_arcs(trace.arcs, common | (ways if target == ARM else {}))
                self.assertEqual(trace.stacks_of("mark"), {"main mark", "[coroutine] second mark"})
                self.assertEqual(trace.stacks_of("pong"), {"main ping pong"})
                callers = {"outer middle", "links", *(["arm_ways"] if target == ARM else [])}
                self.assertEqual(trace.stacks_of("inner"), {f"main {caller} inner" for caller in callers})

    def test_the_demo_has_its_true_graph(self) -> None:
        expected = arcs_of(
            """
            main>process_image:1 process_image>smooth:8 smooth>blur_row:392 smooth>sum_row:512
            main>run_nest:1 run_nest>nest_outer:1 nest_outer>nest_middle:3000 nest_middle>nest_inner:3000
            main>run_ackermann:1 run_ackermann>ackermann:150 ackermann>ackermann:56400 main>sort_keys:1
            """
        )
        names = {name for arc in expected for name in arc}
        for name, debian in (("arm", "armhf"), ("aarch64", "arm64"), ("ppc64le", "ppc64el")):
            with self.subTest(name):
                target = TARGETS[name]
                program = self.compile("demo", "-O2", DEMO / "demo.c", DEMO / f"demo-{debian}.S", target=target)
                trace = self.trace(target, names, program, 1)
                self.assert_arcs(trace.arcs, expected)
                # Its loop has three instructions and runs 80 times, or two with a count register.
                self.assertEqual(trace.function("nest_inner")["self"], 3000 * (243 if name == "ppc64le" else 242))


class OneTarget(ControlCase):
    program: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.program = cls.build_control(ARM)

    def control(self, *arguments: object, status: int = 0) -> Trace:
        return self.trace(ARM, CONTROL, self.program, *arguments, status=status)

    def test_the_two_engines_agree_exactly(self) -> None:
        program = self.compile("bare", "-O2", "-nostdlib", "-static", PROGRAMS / "bare.c")
        native, emulated = Trace(self.folder, (), program), self.trace(NATIVE, (), program)
        self.assertGreater(native.report["total"], 40000)
        self.assertEqual(emulated.folded, native.folded)
        for part in "functions", "arcs":
            self.assertCountEqual(emulated.report[part], native.report[part])

    def test_signals_at_any_instruction_change_no_count(self) -> None:
        trace = self.control("timers")
        rounds, ticks = map(int, trace.result.stdout.split())
        quiet = {arc: calls for arc, calls in trace.arcs.items() if arc[1] != "on_tick"}
        expected = f"timers>ackermann:{rounds} ackermann>ackermann:{3 * rounds} timers>leaf:{rounds}"
        self.assertEqual(quiet, arcs_of(f"main>warm_up:1 main>timers:1 {expected}"))
        self.assertEqual(trace.function("on_tick")["calls"], ticks)

    def test_a_coroutine_keeps_its_stack_from_thread_to_thread(self) -> None:
        trace = self.control("migrates")
        self.assertEqual(trace.stacks_of("mark"), {"[coroutine] migrant mark"})
        self.assertEqual(trace.arcs["migrant", "mark"], 399)
        self.assertEqual(trace.function("migrant")["calls"], 1)

    def test_the_program_runs_on_if_the_tracer_is_killed(self) -> None:
        command = [TRUESTACK, "trace", self.program, "outlives"]
        with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True, cwd=self.folder) as tracer:
            assert tracer.stdout
            self.assertEqual(tracer.stdout.readline(), "ready\n")
            tracer.kill()
            tracer.wait()
            self.assertEqual(tracer.communicate("\n", timeout=120)[0], "done\n")

    def qemu_10(self) -> str:
        if not shutil.which(QEMU_10):
            self.skip(f"{QEMU_10} is not in PATH; scripts/build-qemu-10 makes it")
        return QEMU_10

    def test_the_same_plugin_works_in_qemu_10(self) -> None:
        emulator = self.qemu_10()
        program = self.build_control(AARCH64)
        self.check_control(self.trace(AARCH64, CONTROL, "--qemu", emulator, program, EVERYTHING, LONG_WARM_UP))

    def test_in_qemu_10_a_block_counts_only_as_far_as_its_fault(self) -> None:
        emulator = self.qemu_10()
        program = self.compile("faults", "-O2", "-static", PROGRAMS / "faults.c", target=AARCH64)
        trace = self.trace(AARCH64, (), "--qemu", emulator, program, status=-signal.SIGSEGV)
        self.assertEqual((trace.function("crash")["calls"], trace.function("crash")["self"]), (4, 4 * 2))
        self.assertNotIn("may be counted", trace.result.stderr)

    def test_a_fault_whose_place_is_not_known_is_mentioned(self) -> None:
        program = self.compile("faults", "-O2", "-static", PROGRAMS / "faults.c", target=AARCH64)
        trace = self.trace(AARCH64, (), program, status=-signal.SIGSEGV)
        is_exact = trace.function("crash")["self"] == 4 * 2
        self.assertNotEqual("may be counted although they did not run" in trace.result.stderr, is_exact)

    def test_a_longjmp_that_is_matched_by_address_is_mentioned(self) -> None:
        self.assertIn("while sp was not known", self.control("late_escape").result.stderr)

    def test_a_faulting_instruction_counts_once(self) -> None:
        faulting, clean = self.control("signals"), self.control("no_fault")
        self.assertEqual(faulting.function("touch")["self"], clean.function("touch")["self"])

    def test_a_forked_child_resumes_its_parents_coroutine(self) -> None:
        trace = self.control("forks_with_coroutine")
        self.assertEqual(trace.function("consumer")["calls"], 1)
        self.assertEqual(trace.function("pause_in")["calls"], 2)

    def test_counts_survive_a_kill(self) -> None:
        self.assertEqual(self.control("crashes", status=-signal.SIGKILL).arcs["crashes", "leaf"], 1000)

    def test_an_exec_that_works_is_reported(self) -> None:
        trace = self.control("execs", status=7)
        self.assertIn("An exec of /bin/sh left tracing", trace.result.stderr)
        self.assertEqual(trace.arcs["execs", "leaf"], 1)

    def test_toggle_collect_counts_only_inside(self) -> None:
        whole = self.control("plain")
        part = self.trace(ARM, CONTROL, "--toggle-collect", "dispatch", self.program, "plain")
        self.assertEqual(part.report["total"], whole.function("dispatch")["inclusive"])

    def refusal(self, *command: object, status: int = 125, **options: Any) -> str:
        return truestack("trace", *command, status=status, cwd=self.folder, **options).stderr

    def test_a_missing_qemu_is_named_with_its_package(self) -> None:
        message = self.refusal(self.program, env=os.environ | {"PATH": "/nowhere"})
        self.assertRegex(message, "needs qemu-arm.*install qemu-user")

    def test_a_qemu_without_plugins_is_told(self) -> None:
        emulator = self.folder / "qemu-static"
        emulator.write_text("#!/bin/sh\necho \"qemu: unknown option 'plugin'\" >&2\nexit 1\n")
        emulator.chmod(0o755)
        self.assertRegex(self.refusal("--qemu", emulator, self.program), "no plugin support.*qemu-user")

    def test_a_missing_loader_is_named_with_its_package(self) -> None:
        message = self.refusal("--sysroot", self.folder, self.program)
        self.assertRegex(message, "/lib/ld-linux-armhf.so.3.*install libc6-armhf-cross")

    def test_a_missing_library_is_named_with_its_package(self) -> None:
        library = self.compile("libgone.so", "-shared", "-Wl,-soname,libgone.so.3", PROGRAMS / "library.c", target=ARM)
        program = self.compile("needy", PROGRAMS / "control.c", library, target=ARM)
        self.assertRegex(self.refusal(program, status=127), "needs libgone.so.3.*libgone3-armhf-cross")

    def test_an_installed_command_finds_its_plugin_under_any_name(self) -> None:
        root = self.folder / "a, b"
        (root / "bin").mkdir(parents=True)
        command = shutil.copy(TRUESTACK, root / "bin")
        message = run(command, "trace", self.program, status=125, cwd=self.folder).stderr
        installed = Path(re.findall(r" nor (.*); run", message)[0])
        self.assertTrue(installed.is_relative_to(root))
        installed.mkdir(parents=True)
        shutil.copy(TRUESTACK.parent / "truestack-qemu.so", installed)
        self.assertIn("is_even", run(command, "trace", self.program, "plain", cwd=self.folder).stderr)


if __name__ == "__main__":
    unittest.main()
