"""`truestack diff`."""

import json
import re
import unittest

from harness import truestack
from profiles import ReportCase, callgrind_of, pprof

OLD = {("main", "parse"): 600, ("main", "print"): 300, ("main", "dropped"): 100}
NEW = {("main", "parse"): 800, ("main", "print"): 200, ("main", "added"): 50}


class Diff(ReportCase):
    def diff(self, old, new, *options, **settings):
        return truestack("diff", self.file(old, "old"), self.file(new, "new"), *options, **settings)

    def changes(self, old, new):
        functions = json.loads(self.diff(old, new, "-f", "json").stdout)["functions"]
        return {f["name"]: (f["old"]["self"], f["new"]["self"]) for f in functions}

    def test_text_lists_the_greatest_change_first(self):
        lines = self.diff(OLD, NEW).stdout.splitlines()
        self.assertEqual(lines[0], "Total: 1,000 -> 1,050 samples (+50, +5.00%)")
        self.assertEqual(lines[3].split(), ["600", "800", "+200", "+33.3%", "+200", "parse"])
        self.assertEqual([line.split()[-1] for line in lines[4:]], ["dropped", "print", "added", "main"])
        self.assertIn("No function changed", self.diff(OLD, OLD).stdout)

    def test_the_gate_fails_only_above_its_limit(self):
        for old, new in ((OLD, NEW), (callgrind_of(OLD), callgrind_of(NEW))):
            self.diff(old, new)
            self.diff(old, new, "--fail-above", "5")
            self.diff(new, old, "--fail-above", "0")
            self.assertIn("grew by 5%", self.diff(old, new, "--fail-above", "4.99%", status=1).stderr)
            self.diff(old, new, "--fail-above", "30", "--focus", "parse", status=1)

    def test_the_gate_sees_one_instruction_in_a_trillion(self):
        old, new = (callgrind_of({("main",): 10**12 + more}) for more in (0, 1))
        self.diff(old, new, "--fail-above", "0", status=1)

    def test_the_gate_does_not_pass_what_it_cannot_judge(self):
        self.diff(OLD, callgrind_of(OLD), "--fail-above", "5", status=2)
        self.diff(OLD, "main 0\n", "--fail-above", "5", status=2)
        self.diff(OLD, NEW, "--fail-above", "lots", status=2)

    def test_a_focus_means_the_same_functions_in_both_profiles(self):
        old = callgrind_of({("main", "parse"): 100, ("main", "parse_options"): 10})
        inlined = callgrind_of({("main",): 900, ("main", "parse_options"): 10})
        for pair in ((old, inlined), (inlined, old)):
            for option, pattern in (("--focus", "parse"), ("--focus", "^pars"), ("--ignore", "parse")):
                self.assertIn('"parse"', self.diff(*pair, option, pattern, "--fail-above", 2, status=2).stderr)
        self.assertIn("no function matches", self.diff(old, old, "--ignore", "absent", status=2).stderr)
        split = {("main", "parse"): 60, ("main", "parse", "parse_word"): 40, ("main", "parse_options"): 10}
        self.diff(old, callgrind_of(split), "--focus", "^pars", "--fail-above", 0)

    def test_cut_stacks_cannot_hide_a_rise_from_a_gate_with_a_focus(self):
        old = {("main", "parse", "read"): 100, ("main",): 100}
        new = {("main", "parse", "read"): 60, ("[cut: no rule]", "read"): 60, ("main",): 100}
        self.assertIn("up to 20%", self.diff(old, new, "--focus", "parse", "--fail-above", 5, status=2).stderr)
        self.diff(old, new, "--focus", "parse", "--fail-above", 25)
        self.diff(old, new, "--focus", "read", "--fail-above", 5, status=1)

    def test_a_bare_name_means_all_overloads_and_a_full_one_means_one(self):
        old = callgrind_of({("main", "score(int)"): 100, ("main", "score(char*)"): 100})
        new = callgrind_of({("main", "score(int)"): 100, ("main", "score(char*)"): 200})
        for name, status in (("score", 1), ("score(int)", 0), ("score(char*)", 1)):
            self.diff(old, new, "--focus", name, "--fail-above", 2, status=status)
        one_inlined = callgrind_of({("main", "score"): 100, ("main",): 900})
        self.diff(old, one_inlined, "--focus", "score", "--fail-above", 2, status=2)

    def test_the_first_versions_trace_compares_with_a_new_one_and_says_how_it_differs(self):
        def saved(version, more, stacks):
            facts = f"version: {version}", "architecture: x86-64", more
            return "".join(f"# truestack {fact}\n" for fact in facts) + callgrind_of(stacks)

        old = saved(1, "unit: instructions", {("main", "score"): 30})
        new = saved(2, "repeats-counted: 1", {("main", "score(int)"): 10, ("main", "score(double)"): 25})
        self.assertEqual(self.changes(old, new), {"main": (0, 0), "score": (30, 35)})
        self.assertIn("The old profile counts a rep instruction once", self.diff(old, new).stdout)
        self.assertNotIn(" rep ", self.diff(new, new).stdout + self.diff(old, old).stdout)

    def test_a_partial_profile_is_compared_but_never_judged(self):
        partial = "# truestack partial: It was killed.\n" + callgrind_of(NEW)
        self.assertIn("It was killed.", self.diff(callgrind_of(OLD), partial).stdout)
        self.diff(callgrind_of(OLD), partial, "--fail-above", 50, status=2)

    def test_only_absent_functions_are_new_or_gone_and_cuts_are_flagged(self):
        old = {("main", "a"): 50, ("main", "b", "c"): 50}
        new = {("main", "a", "c"): 50, ("[cut: no rule]", "c"): 50}
        text = self.diff(old, new).stdout
        self.assertEqual([line.split()[-1] for line in text.splitlines() if " gone " in line], ["b"])
        self.assertIn("0.0% of the old stacks and 50.0% of the new are cut", text)

    def test_a_file_with_two_counts_is_a_comparison(self):
        both = self.file(self.diff(OLD, NEW, "-f", "folded").stdout, "both")
        self.assertEqual(truestack("diff", both).stdout, self.diff(OLD, NEW).stdout)
        self.assert_refused("it is a comparison", "report", both)
        self.assert_refused("two profiles", "diff", self.file(OLD))
        self.assertEqual(self.stacks(self.file("GC Thread 0 5\nmain 1\n")), {("GC Thread 0",): 5, ("main",): 1})

    def test_runs_sampled_at_different_rates_are_compared_by_time(self):
        old, new = (pprof([([b"main"], weight, 1, b"t")], period=10**9 // weight) for weight in (100, 1000))
        self.diff(old, new, "--fail-above", "0")

    def test_functions_match_whatever_suffix_a_rebuild_gave_them(self):
        old = {("main", "f.isra.0"): 1, ("main", "f.isra.0", "f.part.1"): 2, ("main", "g::h0123456789abcdef"): 4}
        new = {("main", "f.constprop.3"): 5, ("main", "g::hfedcba9876543210"): 6}
        self.assertEqual(self.changes(old, new), {"main": (0, 0), "f": (3, 5), "g": (4, 6)})

    def test_code_that_one_linker_folded_matches_all_its_functions_in_the_other_build(self):
        old, new = {("main", "f"): 1, ("main", "g"): 2}, {("main", "f | g"): 4}
        self.assertEqual(self.changes(old, new), {"main": (0, 0), "f | g": (3, 4)})

    def test_functions_with_no_symbol_match_by_their_place_in_the_call_graph(self):
        old = {("main", "a+0xf0"): 1, ("main", "a+0x200"): 2, ("main", "a+0x200", "a+0x80"): 3}
        new = {("main", "a+0x110"): 9, ("main", "a+0x220"): 2, ("main", "a+0x220", "a+0x90"): 3}
        expected = {"main": (0, 0), "a+0x110": (1, 9), "a+0x220": (2, 2), "a+0x90": (3, 3)}
        self.assertEqual(self.changes(old, new), expected)

    def test_in_one_build_functions_with_no_symbol_match_only_by_address(self):
        old, new = ({("main", "a+0x10"): 90, ("main", rare): 1} for rare in ("a+0x20", "a+0x30"))
        expected = {"main": (0, 0), "a+0x10": (90, 90), "a+0x20": (1, 0), "a+0x30": (0, 1)}
        self.assertEqual(self.changes(old, new), expected)

    def test_the_flame_graph_is_red_for_growth_and_blue_for_savings(self):
        picture = self.diff(OLD, NEW, "-f", "svg").stdout
        colours = {name: bytes.fromhex(fill) for name, fill in re.findall(r'<title>(\w+).*?fill="#(\w+)"', picture)}
        for name, grew in (("parse", True), ("added", True), ("print", False), ("dropped", False)):
            red, _, blue = colours[name]
            self.assertEqual(red > blue, grew, name)

    def test_folded_has_both_counts(self):
        expected = "main;added 0 50\nmain;dropped 100 0\nmain;parse 600 800\nmain;print 300 200\n"
        self.assertEqual(self.diff(OLD, NEW, "-f", "folded").stdout, expected)


if __name__ == "__main__":
    unittest.main()
