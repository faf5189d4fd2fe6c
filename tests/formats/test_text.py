"""The tables for a terminal: their rows, order and width, and the advice above them."""

import random
import unittest

from harness import truestack
from profiles import ReportCase, Sample, callgrind_of, perf_script, random_stacks

TWO_PROCESSES = """creator: truestack-0
events: Ir
# truestack task: 10\t10\tcc1\tcc1\tcc1 -O2 a.c
ob=/bin/cc1
fl=main.c
fn=main
5 10
cfl=parse.c
cfn=parse
calls=9990 1
6 30
cfl=parse.c
cfn=parse
# truestack tail
calls=10 1
7 0
fl=parse.c
fn=parse
1 30
# truestack task: 11\t11\tcc1\tcc1\tcc1 -O2 b.c
fl=main.c
fn=main
5 60
totals: 100
"""


class Rows(ReportCase):
    def rows(self, *arguments):
        """The words of each line after the heading."""
        table = truestack("report", *arguments).stdout.split("\n\n")[1]
        return [line.split() for line in table.splitlines()[1:]]

    def groups(self, profile, by):
        return {g["name"]: (g["self"], g["inclusive"]) for g in self.json(profile, "--by", by)["groups"]}

    def test_sort_and_top_choose_the_rows(self):
        stacks = random_stacks(random.Random(1))
        costs = self.costs(self.file(stacks))
        for column, key in enumerate(("self", "inclusive")):
            shown = [row[-1] for row in self.rows(self.file(stacks), "--sort", key, "--top", 4)]
            expected = sorted((cost[column] for cost in costs.values()), reverse=True)[:4]
            self.assertEqual([costs[name][column] for name in shown], expected)
        self.assertEqual(len(self.rows(self.file(stacks), "-f", "tree", "--top", 7)), 7)
        self.assertEqual(self.rows(self.file(TWO_PROCESSES), "--sort", "calls", "--top", 1)[0][-2], "parse")
        self.assert_refused("do not count calls", "report", self.file(stacks), "--sort", "calls")
        self.assert_refused("does not apply to svg", "report", self.file(stacks), "-f", "svg", "--top", 1)
        self.assert_refused("takes one of function, line", "report", self.file(stacks), "--by", "colour")

    def test_stacks_are_grouped_by_module_and_task(self):
        samples = [
            Sample(("main (/bin/app)", "qsort (/lib/libc.so)", "compare (/bin/app)"), "faults", 5, tid=10),
            Sample(("main (/bin/app)", "qsort (/lib/libc.so)"), "faults", 3, tid=11),
            Sample(("main (/bin/app)",), "faults", 2, tid=20),
        ]
        profile = self.file(perf_script(samples))
        self.assertEqual(self.groups(profile, "module"), {"app": (7, 10), "libc.so": (3, 8)})
        self.assertEqual(self.groups(profile, "process"), {"job 10-10": (8, None), "job 20-20": (2, None)})
        self.assertEqual([row[1] for row in self.rows(profile, "--by", "thread")], ["5", "3", "2"])
        self.assertEqual(self.json(profile, "--thread", "^job 1[01]$")["total"], 8)
        self.assert_refused("no thread matches", "report", profile, "--thread", 1)

    def test_a_call_graph_is_grouped_by_line_file_and_process(self):
        profile = self.convert(self.file(TWO_PROCESSES), "saved.callgrind")
        lines = {"main.c:5": (70, 70), "parse.c:1": (30, 30), "main.c:6": (0, 30)}
        self.assertEqual(self.groups(profile, "line"), lines)
        self.assertEqual(self.groups(profile, "file"), {"main.c": (70, None), "parse.c": (30, None)})
        self.assertEqual(self.rows(profile, "--by", "process")[0], "60.00% 60 cc1-11 cc1 -O2 b.c".split())
        self.assertEqual(self.rows(profile, "--by", "program"), ["100.00% 100 cc1 (2 processes)".split()])
        self.assertEqual(self.costs(profile, "--process", r"a\.c$"), {"main": (10, 40), "parse": (30, 30)})
        self.assertEqual(self.stacks(profile, "--threads")["cc1-11/11", "main"], 60)

    def test_under_mutual_recursion_no_line_costs_more_than_its_function(self):
        graph = "events: Ir\nfl=a.c\nfn=main\n1 1\ncfn=odd\ncalls=1 2\n1 60\nfn=odd\n2 40\ncfn=even\ncalls=9 3\n2 58\n"
        lines = self.groups(self.file(graph + "fn=even\n3 20\ncfn=odd'2\ncalls=8 2\n3 55\n"), "line")
        self.assertEqual(lines["a.c:2"], (40, 60))

    def test_an_arc_that_is_partly_tail_calls_gives_both_counts(self):
        profile = self.file(TWO_PROCESSES)
        self.assertRegex(truestack("report", profile, "-f", "graph").stdout, r"10,000 +> parse \[2\] \(10 of them tail")
        self.assertEqual([(arc["calls"], arc["tail_calls"]) for arc in self.json(profile)["arcs"]], [(10_000, 10)])

    def test_no_inline_gives_inlined_code_to_the_function_that_holds_it(self):
        stacks = {("main", "sum", "fold_[i]", "add_[i]"): 9, ("main", "each_[i]", "print"): 1}
        self.assertEqual(self.stacks(self.file(stacks), "--no-inline"), {("main", "sum"): 9, ("main", "print"): 1})


class Width(ReportCase):
    def test_long_template_names_are_shortened_unless_asked_for(self):
        name = f"std::map<{'a' * 900}, std::less<int> >::at"
        for profile in (self.file({("main", name): 1}), self.file(callgrind_of({("main", name): 1}), "graph")):
            for kind in ("text", "tree", "graph"):
                self.assertIn(" std::map<...>::at", truestack("report", profile, "-f", kind).stdout)
                self.assertIn(name, truestack("report", profile, "-f", kind, "--full-names").stdout)
        self.assertEqual(self.json(profile, "--focus", "std::map<...>::at")["total"], 1)

    def test_names_that_shortening_would_make_equal_stay_distinct(self):
        names = [f"std::vector<{item}, std::allocator<{'a' * 200}> >::push_back" for item in ("Edge", "Node")]
        lines = truestack("report", self.file({(name,): 1 for name in names})).stdout.splitlines()[-2:]
        self.assertEqual([("Edge" in line, "Node" in line) for line in lines], [(True, False), (False, True)])
        self.assertLess(max(map(len, lines)), 100)

    def test_a_chain_with_no_branches_is_not_indented_further(self):
        chain = tuple(f"f{i}" for i in range(50))
        tree = truestack("report", self.file({(*chain, "a", "b", "c"): 2, (*chain, "d"): 1}), "-f", "tree").stdout
        lines = [line[32:] for line in tree.splitlines()[3:]]
        self.assertEqual(lines[:3], ["f0", "└ f1", "  f2"])
        self.assertEqual(lines[-5:], ["  f49", "  ├ a", "  │ └ b", "  │   c", "  └ d"])


class Advice(ReportCase):
    def test_unnamed_jit_code_and_interpreters_get_their_runtimes_option(self):
        for stack, advice in (
            (("start (/usr/lib/libnode.so.108)", "[jit]"), "--perf-basic-prof"),
            (("start (/jdk/libjvm.so)", "[jit]"), "-XX:+DumpPerfMapAtExit"),
            (("main", "[jit]"), "/tmp/perf-PID.map"),
            (("main", "_PyEval_EvalFrameDefault"), "-X perf"),
        ):
            self.assertIn(advice, self.json(self.file(perf_script([Sample(stack, "faults", 1)])))["notes"][0])
        self.assertEqual(self.json(self.file({("py::main:a.py", "_PyEval_EvalFrameDefault"): 1}))["notes"], [])

    def test_the_summary_of_a_wall_clock_run_names_who_waits(self):
        program = self.compile("nap", self.file(NAP, "nap.c"), "-O2")
        summary = truestack("record", "--wall", "-o", self.folder / "nap.pb.gz", "--", program).stderr
        self.assertRegex(summary, r"take_a_nap waits in \w*sleep")
        self.assertNotIn("[waiting]", summary)


NAP = """#include <unistd.h>
__attribute__((noinline)) int take_a_nap(void) { return usleep(200000) + 1; }
int main(void) { return take_a_nap() - 1; }
"""

if __name__ == "__main__":
    unittest.main()
