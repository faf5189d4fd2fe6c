"""Each part's share of a profile is its share of the time, by the program's own clocks."""

import re
import unittest
from pathlib import Path

from harness import folded, truestack
from recording import RecordCase, all_stacks, build, clock_readings, weight_under, whole_share

PERIOD = 1 / 999


class CpuTime(RecordCase):
    halves: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.halves = build("halves", cls.folder)

    def assert_halves(self, printed: str, points: float) -> None:
        stacks, clocks = all_stacks(self.profile), clock_readings(printed)
        first, second = (weight_under(stacks, part) for part in ("first", "second"))
        true_share = clocks["second"] / sum(clocks.values())
        self.assertAlmostEqual(second / (first + second), true_share, delta=points / 100, msg=str(stacks)[:1500])

    def test_bpf_is_fair_to_threads_and_processes_shorter_than_a_period(self) -> None:
        self.need_root()
        for how in ("threads", "processes"):
            with self.subTest(how=how):
                result = self.record("-F", 4999, self.halves, how, 1000, 0.00015)
                self.assertIn("Capture: BPF", result.stderr)
                self.assert_halves(result.stdout, 5)

    def test_bpf_has_time_in_the_kernel_whole_under_a_deep_stack(self) -> None:
        self.need_root()
        self.assert_halves(self.record(self.halves, "calls", 20, 0.01, 200).stdout, 4)
        self.assertGreater(whole_share(all_stacks(self.profile)), 0.995)

    def test_a_crowd_loses_no_share(self) -> None:
        for record in (self.record, self.record_as_nobody):
            with self.subTest(record=record.__name__):
                self.assert_halves(record(self.halves, "crowd", 50, 0.008).stdout, 4)

    def test_without_privilege_a_parent_keeps_its_samples_and_short_threads_their_time(self) -> None:
        clocks = clock_readings(self.record_as_nobody("--capture", "copy", self.halves, "threads", 600, 0.0004).stdout)
        stacks = all_stacks(self.profile)
        self.assertAlmostEqual(weight_under(stacks, "first") * PERIOD / clocks["first"], 1, delta=0.2)
        unsampled = weight_under(stacks, "[not sampled]") + weight_under(stacks, "second")
        self.assertGreater(unsampled * PERIOD, 0.9 * clocks["second"])

    def test_without_privilege_time_in_the_kernel_goes_to_the_code_that_entered_it(self) -> None:
        for how, levels in (("calls", 0), ("calls", 200), ("faults", 0)):
            with self.subTest(how=how, levels=levels):
                self.assert_halves(self.record_as_nobody(self.halves, how, 30, 0.01, levels).stdout, 7)

    def test_lost_samples_are_shown_in_their_own_process(self) -> None:
        script = f"kill -STOP $PPID; {self.subject} deep 0.2; kill -CONT $PPID"
        for way in ("copy", "auto"):
            with self.subTest(way=way):
                summary = self.record("-F", 4000, "--capture", way, "sh", "-c", script).stderr
                lost = re.search(r"([\d,]+) samples were lost", summary)
                assert lost, summary
                stacks = folded(truestack("report", self.profile, "-f", "folded", "--threads").stdout)
                own = {stack: weight for stack, weight in stacks.items() if "subject" in stack[0]}
                self.assertGreater(weight_under(own, "[not sampled]"), 400)
                self.assertAlmostEqual(sum(own.values()), 800, delta=100)
                kept = sum(stacks.values()) - weight_under(stacks, "[not sampled]")
                self.assertAlmostEqual(int(lost[1].replace(",", "")) + kept, 800, delta=200)


class WallTime(RecordCase):
    waiter: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.waiter = build("waiter", cls.folder)

    def assert_clocks(self, printed: str, error: float) -> None:
        stacks = all_stacks(self.profile)
        for part, seconds in clock_readings(printed).items():
            self.assertAlmostEqual(weight_under(stacks, part) * PERIOD / seconds, 1, delta=error, msg=(part, stacks))

    def test_each_function_has_its_elapsed_time_and_a_whole_stack(self) -> None:
        for denied, error in (("", 0.05), ("bpf", 0.1), ("perf", 0.3)):
            with self.subTest(denied=denied):
                printed = self.record("--wall", self.waiter, "parts", denied=denied).stdout
                self.assert_clocks(printed, error)
                self.assertLess(clock_readings(printed)["under_array"], 0.55, "its timeout started again")
                stacks = all_stacks(self.profile)
                self.assertGreater(weight_under(stacks, "_start", "under_array", "[waiting]"), 250)
                self.assertGreater(weight_under(stacks, "compete", "[runnable]"), weight_under(stacks, "compete") / 2)

    def test_a_crowd_of_sleepers_adds_up(self) -> None:
        self.need_root()
        self.assert_clocks(self.record("--wall", self.waiter, "crowd", 2000).stdout, 0.03)


if __name__ == "__main__":
    unittest.main()
