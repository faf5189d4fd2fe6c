"""The stacks that `truestack record` gives, and their weights."""

import json
import os
import re
import unittest

from harness import SOURCE, folded, truestack
from recording import WAYS, RecordCase, all_stacks, build, share_errors, weight_under, whole_share


class Stacks(RecordCase):
    def test_a_shallow_program_is_never_traced_and_gets_the_rate_asked_for(self) -> None:
        result = self.record("-F", 2000, self.subject, "shallow", 0.2)
        self.assertNotIn("stops for", result.stderr)
        self.assert_mostly("_start", "main", "shallow", "burn", share=0.9)
        self.assertAlmostEqual(weight_under(self.stacks(), "burn"), 400, delta=120)

    def test_a_deep_stack_is_cut_by_copies_and_whole_by_stops(self) -> None:
        copied = self.record("--capture", "copy", self.subject, "deep", 0.1)
        self.assertLess(whole_share(self.stacks()), 0.2)
        self.assertIn("leave out --capture copy", copied.stderr)
        self.assertIn("stops for 1 thread", self.record(self.subject, "deep", 0.3, denied="bpf").stderr)
        self.assert_mostly("_start", "main", "deep", "burn")
        self.assertEqual({stack.count("descend") for stack in self.stacks() if {"main", "burn"} <= {*stack}}, {101})

    def test_an_untouched_array_does_not_cost_the_copies(self) -> None:
        for denied in ("", "bpf"):
            with self.subTest(denied=denied):
                self.assertNotIn("stops for", self.record(self.subject, "holed", 0.1, denied=denied).stderr)
                self.assert_mostly("main", "holed", "burn")

    def test_control_gives_its_six_stacks_and_no_other(self) -> None:
        source = (SOURCE / "bench/programs/control.c").read_text().replace("ROUNDS = 20", "ROUNDS = 4")
        (self.folder / "control.c").write_text(source)
        control = self.compile("control", "-O2", self.folder / "control.c")
        for way in ("stop", "auto" if os.geteuid() else "bpf"):
            with self.subTest(way=way):
                self.record("--capture", way, control)
                self.assert_control_s_stacks()

    def assert_control_s_stacks(self) -> None:
        true = [
            r"_start;.*;main;via_tail;burn",
            r"_start;.*;main;untouched_array;burn",
            r"_start;.*;main;(recurse;){20001}burn",
            r"_start;.*;main;interrupted;.*;on_alternate_stack;burn",
            r"\[coroutine\];coroutine_body;burn",
            r"_start;.*;main;wrong_cfi",
        ]
        seen = set()
        for stack in self.stacks():
            if stack[-1] in ("burn", "wrong_cfi"):
                matches = [pattern for pattern in true if re.fullmatch(pattern, ";".join(stack))]
                self.assertTrue(matches, stack[:8] + stack[-8:])
                seen.update(matches)
        self.assertEqual(seen, set(true))

    def test_a_million_frames_are_whole_and_weighted(self) -> None:
        self.record(self.subject, "very_deep")
        deepest = {stack: weight for stack, weight in self.stacks().items() if "burn" in stack and "million" in stack}
        self.assertEqual({stack.count("recurse") for stack in deepest}, {1000001})
        self.assertAlmostEqual(sum(deepest.values()), 300, delta=120)

    def test_known_shares_are_measured_in_each_way_of_sampling(self) -> None:
        shares = build("shares", self.folder)
        for way, denied in WAYS:
            with self.subTest(way=way, denied=denied):
                printed = self.record("--capture", way, shares, 16, 0.05, denied=denied).stdout
                errors = share_errors(printed, self.stacks())
                self.assertLess(max(map(abs, errors.values())), 0.07, errors)

    def test_children_and_programs_that_replace_a_deep_one_are_followed(self) -> None:
        for scene in ("deep_then_exec", "deep_then_fork"):
            for way, denied in WAYS:
                with self.subTest(scene=scene, way=way, denied=denied):
                    self.record("--capture", way, self.subject, scene, self.subject, "deep", 0.1, denied=denied)
                    self.assertAlmostEqual(weight_under(self.stacks(), "burn"), 200, delta=70)
                    self.assert_mostly("main", "deep", "burn", share=0.3)

    def test_a_library_in_the_place_of_another_has_its_own_names(self) -> None:
        words: list[object] = []
        for name in ("first", "other"):
            words += [build("plugin", self.folder, "-shared", "-fPIC", f"-DNAME={name}", output=f"{name}.so"), name]
        for denied in ("", "bpf", "perf"):
            with self.subTest(denied=denied):
                addresses = self.record(self.subject, "plugins", *words, denied=denied).stdout.split()
                self.assertEqual(addresses[0], addresses[1])
                self.assert_mostly("plugins", "first", "burn", share=0.35)
                self.assert_mostly("plugins", "other", "burn", share=0.35)

    def test_programs_that_are_deleted_as_they_end_have_their_names(self) -> None:
        one = f"cp {self.subject} once$i; ./once$i shallow 0.008; rm once$i"
        self.record("sh", "-c", f"cd {self.folder}; for i in $(seq 120); do {one}; done")
        stacks = all_stacks(self.profile)
        self.assertGreater(weight_under(stacks, "burn"), 4 * weight_under(stacks, "[cut: code not available]"))

    def test_only_some_of_many_missing_files_are_named(self) -> None:
        one = f"cp {self.subject} gone$i; ./gone$i shallow 0.01; rm gone$i"
        script = f"cd {self.folder}; kill -STOP $PPID; for i in $(seq 30); do {one}; done; kill -CONT $PPID"
        self.need_root()
        summary = self.record("sh", "-c", script).stderr
        self.assertEqual(summary.count("cannot open the file"), 12)
        self.assertIn("Other files could not be read", summary)

    def test_a_static_program_is_whole(self) -> None:
        self.record(build("subject", self.folder, "-static", output="static"), "deep", 0.2)
        self.assert_mostly("_start", "main", "deep", "burn")

    def test_kernel_frames_stand_on_user_frames(self) -> None:
        if os.geteuid():
            self.skip("kernel frames need privilege")
        self.record(self.subject, "in_kernel", 0.2)
        stacks = folded(truestack("report", self.profile, "-f", "folded", "--marks").stdout)
        in_kernel = sum(weight for stack, weight in stacks.items() if "main" in stack and stack[-1].endswith("_[k]"))
        self.assertGreater(in_kernel, 120)

    def test_an_unprivileged_user_with_little_lockable_memory_gets_stops_and_is_told_of_bpf(self) -> None:
        self.assertIn("BPF needs root", self.record_as_nobody(self.subject, "deep", 0.3, lockable=65536).stderr)
        self.assert_mostly("main", "deep", "burn", share=0.7)

    def test_wall_samples_a_sleeper_without_waking_it(self) -> None:
        for denied in ("", "perf"):
            with self.subTest(denied=denied):
                seconds, sleeps = self.record("--wall", self.subject, "nap_and_work", denied=denied).stdout.split()
                self.assertEqual(sleeps, "1")
                stacks = self.stacks()
                self.assertAlmostEqual(weight_under(stacks, "nap", "[waiting]"), float(seconds) * 999, delta=100)
                running = weight_under(stacks, "burn") - weight_under(stacks, "burn", "[runnable]")
                self.assertAlmostEqual(running, 100, delta=40)

    def test_page_faults_are_counted_where_they_happen(self) -> None:
        for denied in ("", "bpf"):
            with self.subTest(denied=denied):
                self.record("-e", "page-faults", "-c", 10, self.subject, "touch_pages", 3000, denied=denied)
                self.assertAlmostEqual(weight_under(self.stacks(), "main", "touch_pages"), 3000, delta=300)

    def test_each_event_is_counted_in_its_own_unit_where_it_happens(self) -> None:
        self.need_root()
        for denied in ("", "bpf"):
            with self.subTest(denied=denied):
                events = ("-e", "cpu,page-faults", "-e", "syscalls:sys_enter_clock_nanosleep")
                self.record("-g", *events, "-c", 4, self.subject, "touch_pages", 3200, denied=denied)
                report = json.loads(truestack("report", self.profile, "-f", "json").stdout)
                self.assertEqual([metric["name"] for metric in report["metrics"]], ["cpu", "page-faults", events[-1]])
                for event, count in (("page-faults", 3200), (events[-1], 200)):
                    stacks = all_stacks(self.profile, "--event", event)
                    found = weight_under(stacks, "main", "touch_pages") + weight_under(stacks, "[not sampled]")
                    self.assertAlmostEqual(found, count, delta=count / 10)
                    self.assertGreater(weight_under(stacks, "main", "touch_pages"), count / 2)


if __name__ == "__main__":
    unittest.main()
