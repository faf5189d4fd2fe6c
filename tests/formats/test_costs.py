"""What the reports say of costs, against sums made here from the same stacks."""

import random
import unittest

from harness import truestack
from profiles import FORMATS, ReportCase, Stacks, callgrind_of, pprof, random_stacks

SEEDS = range(4)
SIMPLE = {("main", "parse", "read"): 30, ("main", "parse"): 10, ("main", "print", "write"): 59, ("main", "exit"): 1}


def true_costs(stacks: Stacks) -> dict[str, tuple[int, int]]:
    return {
        name: (sum(w for s, w in stacks.items() if s[-1] == name), sum(w for s, w in stacks.items() if name in s))
        for name in {name for stack in stacks for name in stack}
    }


def selves(costs: dict[str, tuple[int, int]]) -> dict[str, int]:
    return {name: cost[0] for name, cost in costs.items() if cost[0]}


class Costs(ReportCase):
    def test_recursion_counts_once_in_functions_and_arcs(self):
        for seed in SEEDS:
            stacks = random_stacks(random.Random(seed))
            self.assertEqual(self.costs(self.file(stacks)), true_costs(stacks))
            for arc in self.json(self.file(stacks))["arcs"]:
                pair = arc["caller"], arc["callee"]
                self.assertEqual(arc["inclusive"], sum(w for s, w in stacks.items() if pair in zip(s, s[1:])))
                self.assertIsNone(arc["calls"])

    def test_costs_survive_a_trip_through_each_saved_format(self):
        for seed in SEEDS:
            stacks = random_stacks(random.Random(seed))
            self.assertEqual(self.stacks(self.convert(self.file(stacks), "saved.pb.gz")), stacks)
            saved = self.convert(self.file(stacks), "saved.callgrind")
            self.assertEqual(self.costs(saved), true_costs(stacks))
            self.assertIsNone(self.json(saved)["functions"][0]["calls"])

    def test_a_call_graph_with_cycles_gives_the_true_inclusive_costs(self):
        for seed in SEEDS:
            stacks = random_stacks(random.Random(seed))
            graph = self.file(callgrind_of(stacks))
            self.assertEqual(self.costs(graph), true_costs(stacks))
            again = self.json(self.convert(graph, "again.callgrind"))
            for key in ("functions", "arcs"):
                self.assertCountEqual(again[key], self.json(graph)[key])

    def test_no_share_exceeds_the_total_when_a_file_counts_every_activation(self):
        graph = "events: Ir\nfn=main\n1 10\ncfn=odd\ncalls=1 1\n1 90\n"
        graph += "fn=odd\n1 45\ncfn=even\ncalls=500 1\n1 22000\nfn=even\n1 45\ncfn=odd\ncalls=499 1\n1 21000\n"
        self.assertEqual(self.costs(self.file(graph)), {"main": (10, 100), "odd": (45, 90), "even": (45, 90)})

    def test_stacks_estimated_from_arcs_keep_the_total_and_say_that_they_are_estimated(self):
        self.assertEqual(self.stacks(self.file(callgrind_of(SIMPLE))), SIMPLE)
        for seed in SEEDS:
            stacks = random_stacks(random.Random(seed))
            graph = self.file(callgrind_of(stacks))
            estimate = self.stacks(graph)
            self.assertEqual(sum(estimate.values()), sum(stacks.values()))
            for name, cost in selves(true_costs(stacks)).items():
                self.assertAlmostEqual(true_costs(estimate)[name][0], cost, delta=sum(stacks.values()) / 200)
        self.assertIn("estimated", truestack("report", graph, "-f", "folded").stderr)
        self.assertIn("estimated", truestack("report", graph, "-f", "svg").stdout)
        self.assertIn("estimated", truestack("report", self.convert(graph, "estimate.pb.gz")).stdout)

    def test_a_stack_of_a_million_frames_goes_through_every_format(self):
        deep = {("main", *["down"] * 1_000_000, "leaf"): 3}
        saved = self.convert(self.file(deep), "deep.pb.gz")
        self.assertEqual(self.stacks(saved), deep)
        for name in set(FORMATS) - {"tree", "folded", "pprof"}:
            self.assertLess(self.convert(saved, "deep", "-f", name).stat().st_size, 2_000_000)


class Filters(ReportCase):
    def test_focus_and_ignore_keep_and_drop_whole_stacks(self):
        stacks = random_stacks(random.Random(1))
        expected = {s: w for s, w in stacks.items() if {"f1", "f2"} & set(s) and "f3" not in s}
        self.assertEqual(self.stacks(self.file(stacks), "--focus", "^f[12]$", "--ignore", "f3"), expected)
        self.assertEqual(self.stacks(self.file(stacks), "--focus", "f1", "--focus", "f2", "--ignore", "f3"), expected)

    def test_a_name_is_taken_as_it_is_before_it_is_taken_as_a_pattern(self):
        profile = self.file({("main", "a.so+0x10"): 1, ("__libc_start_main", "operator("): 2})
        self.assertEqual(self.json(profile, "--focus", "main")["total"], 1)
        self.assertEqual(self.json(profile, "--focus", "a.so+0x10")["total"], 1)
        self.assertEqual(self.json(profile, "--focus", "operator(")["total"], 2)
        self.assert_refused("no regular expression", "report", profile, "--focus", "other(")
        self.assert_refused('no function matches "absent"', "report", profile, "--focus", "absent")

    def test_filters_on_a_call_graph_are_exact_where_each_function_has_one_caller(self):
        graph, stacks = self.file(callgrind_of(SIMPLE), "graph"), self.file(SIMPLE)
        for options in (["--focus", "parse"], ["--focus", "read"], ["--ignore", "write"], ["--ignore", "parse"]):
            self.assertEqual(self.costs(graph, *options), self.costs(stacks, *options))
        self.assert_refused("does not tell threads apart", "report", graph, "--thread", 1)

    def test_a_filter_that_splits_a_function_of_a_call_graph_says_that_it_estimates(self):
        graph = self.file(callgrind_of({("main", "a", "copy"): 30, ("main", "b", "copy"): 70}))
        report = self.json(graph, "--focus", "a")
        self.assertEqual(report["total"], 30)
        self.assertIn("estimate", report["notes"][0])

    def test_threads_and_processes_are_chosen_by_id_or_name(self):
        profile = self.file(pprof([([b"a"], 1, 10, b"ui"), ([b"b"], 2, 11, b"io"), ([b"b"], 4, 20, b"io")]))
        self.assertEqual(self.stacks(profile, "--thread", 11), {("b",): 2})
        self.assertEqual(self.stacks(profile, "--thread", "io"), {("b",): 6})
        saved = self.convert(profile, "saved.pb.gz")
        self.assertEqual(self.stacks(saved, "--process", 10, "--threads"), {("ui-10/10", "a"): 1, ("io-10/11", "b"): 2})

    def test_collapsing_recursion_shows_each_function_once_and_keeps_self_costs(self):
        stacks = {("m", "a", "a", "a", "x"): 1, ("m", "a", "b", "a", "b", "x"): 2, ("m", "a", "b", "a"): 4}
        expected = {("m", "a", "x"): 1, ("m", "a", "b", "x"): 2, ("m", "a"): 4}
        self.assertEqual(self.stacks(self.file(stacks), "--collapse-recursion"), expected)
        stacks = random_stacks(random.Random(2))
        collapsed = self.stacks(self.file(stacks), "--collapse-recursion")
        self.assertTrue(all(len(set(stack)) == len(stack) for stack in collapsed))
        self.assertEqual(selves(true_costs(collapsed)), selves(true_costs(stacks)))

    def test_min_percent_hides_small_functions_in_every_format_and_changes_no_other_cost(self):
        stacks = {("main", "large"): 96, ("main", "tiny_one", "tiny_two"): 1, ("main", "tiny_one", "large"): 3}
        for profile in (self.file(stacks), self.file(callgrind_of(stacks), "graph")):
            for name in FORMATS:
                output = self.convert(profile, "small", "-f", name, "--min-percent", "5")
                text = truestack("report", output).stdout if name == "pprof" else output.read_text()
                self.assertIn("large", text)
                self.assertNotIn("tiny_", text)
            costs = self.costs(self.convert(profile, "small.callgrind", "--min-percent", "5"))
            self.assertEqual(costs, {"main": (0, 100), "large": (99, 99), "[other]": (1, 4)})


class Merging(ReportCase):
    def test_inputs_of_different_formats_add_up(self):
        first, second = self.file(SIMPLE), self.file(pprof([([b"main", b"exit"], 5, 1, b"t")]), "second")
        self.assertEqual(self.stacks(first, second), SIMPLE | {("main", "exit"): 6})
        graph = self.file(callgrind_of(SIMPLE), "graph")
        self.assertEqual(self.costs(graph, graph)["parse"], (20, 80))

    def test_samples_at_a_lower_rate_weigh_more(self):
        fast = self.file(pprof([([b"fast"], 100, 1, b"t")], period=1_000_000), "fast")
        slow = self.file(pprof([([b"slow"], 10, 2, b"t")], period=10_000_000), "slow")
        self.assertEqual(self.stacks(slow, fast), {("fast",): 100, ("slow",): 100})

    def test_samples_and_instructions_do_not_add_up(self):
        graph = self.file(callgrind_of(SIMPLE), "graph")
        self.assert_refused("cannot merge", "report", self.file(SIMPLE), graph)


if __name__ == "__main__":
    unittest.main()
