"""The x86-64 engine's counts, against single-stepping, Callgrind and closed forms."""

import re
import unittest
from pathlib import Path

from harness import folded, run, truestack
from tracing import PROGRAMS, SIMULATE, Graph, TraceCase, work

ROUNDS = 10


class Counts(TraceCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        flags = ("-O2", "-g", "-U_FORTIFY_SOURCE", "-pthread", PROGRAMS / "x86_control.c")
        cls.control = cls.compile("control", *flags)
        cls.static = cls.compile("static", "-static", *flags)

    def case(self, name: str, program: Path | None = None) -> Graph:
        """Also runs it with --stacks and a simulation, whose code differs, and compares them."""
        simulated = self.trace(program or self.control, name, options=("--stacks", *SIMULATE))
        graph = self.trace(program or self.control, name)
        self.assertEqual(graph.arcs, simulated.arcs)
        self.assertEqual(graph.own, simulated.own)
        return graph

    def stacks(self, name: str, *options: object) -> dict[tuple[str, ...], int]:
        path = self.folder / "stacks.pb.gz"
        truestack("trace", "--stacks", *options, "-o", path, "--", self.control, name)
        return folded(truestack("report", "-f", "folded", path).stdout)

    def test_every_instruction_is_counted_as_single_stepping_counts_it(self) -> None:
        program = self.compile("instructions", "-nostdlib", "-static", PROGRAMS / "x86_instructions.S")
        self.assertEqual(self.trace(program).instructions(), self.stepped(program))

    def test_position_independent_code_far_from_the_cache_runs_the_same(self) -> None:
        program = self.compile("far", "-nostdlib", "-pie", PROGRAMS / "x86_instructions.S")
        fixed = self.compile("near", "-nostdlib", "-static", PROGRAMS / "x86_instructions.S")
        far, near = self.trace(program), self.trace(fixed)
        self.assertEqual({name: far.own[name] for name in near.own if name != "_start"},
                         {name: own for name, own in near.own.items() if name != "_start"})

    def test_a_program_with_libc_and_signals_is_counted_as_single_stepping_counts_it(self) -> None:
        system = self.compile("system", "-O2", "-static", PROGRAMS / "x86_system.c")
        graph = self.trace(system, "faults", env={})
        self.assertEqual(graph.instructions(), self.stepped(system, "faults"))

    def test_every_way_to_return_closes_its_frame(self) -> None:
        program = self.compile("returns", "-nostdlib", "-static", PROGRAMS / "x86_instructions.S")
        graph = self.case("", program)
        each_time = {
            ("_start", "return_popping"): 1,
            ("_start", "return_by_jump"): 2,
            ("_start", "return_past_data"): 2,
            ("_start", "return_twice_over"): 3,
            ("return_twice_over", "drop_a_frame"): 2,
            ("_start", "jump_by_return"): 4,
            ("jump_by_return", "nothing"): 1,
            ("_start", "retpoline"): 4,
            ("retpoline", "nothing"): 1,
            ("_start", "call_by_hand"): 6,
            ("call_by_hand", "nothing"): 1,
            ("_start", "fall_into_next"): 3,
            ("fall_into_next", "fallen_into"): 2,
            ("jump_to_invert_carry", "invert_carry"): 2,
            ("jump_through_rax", "invert_carry"): 2,
        }
        self.assertEqual({arc: graph.arcs.get(arc) for arc in each_time},
                         {arc: (3, 3 * cost) for arc, cost in each_time.items()})
        self.assertEqual(graph.callers("_start"), {})

    def test_ackermann_makes_the_calls_of_the_closed_form_and_counts_recursion_once(self) -> None:
        graph, n = self.case("ackermann"), 5
        self.assertEqual(graph.calls["ackermann"], (128 * 4**n - 120 * 2**n + 9 * n + 37) // 3)
        self.assertEqual(graph.inclusive["ackermann"], graph.own["ackermann"])

    def test_calls_equal_callgrinds_on_plain_code(self) -> None:
        theirs = self.folder / "theirs.callgrind"
        run("valgrind", "--tool=callgrind", "--separate-recs=1", f"--callgrind-out-file={theirs}",
            self.control, "library")
        expected, graph = Graph(theirs), self.case("library")
        for name in ("main", "case_library", "compare", "qsort", "snprintf", "__vfprintf_internal"):
            self.assertEqual(graph.calls[name], expected.calls[name], name)
        self.assertEqual(graph.callers("snprintf"), {"case_library": 64})
        self.assert_closed(graph, "case_library", "compare")

    def test_callgrind_annotate_shows_our_total(self) -> None:
        graph = self.trace(self.control, "library")
        shown = re.search(r"([\d,]+) .*PROGRAM TOTALS", run("callgrind_annotate", graph.path).stdout)
        self.assertEqual(int(shown[1].replace(",", "")), graph.total)

    def test_a_million_mutual_tail_calls_cost_what_they_run(self) -> None:
        graph = self.case("tail_cycle")
        self.assertEqual(graph.arcs["case_tail_cycle", "even"], (1, 2000003))
        self.assertEqual(graph.arcs["even", "odd"], (500000, 2000001))
        self.assertEqual(graph.arcs["odd", "even"], (500000, 0))
        below = {stack[stack.index("even"):]: cost for stack, cost in self.stacks("tail_cycle").items()
                 if "even" in stack}
        self.assertEqual(below, {("even",): 1000003, ("even", "odd"): 1000000})

    def test_a_musttail_interpreter_has_an_arc_for_each_dispatch(self) -> None:
        graph = self.case("interpreter", self.compile("clang", "-O2", PROGRAMS / "x86_control.c", compiler="clang"))
        self.assertEqual(graph.callers("op_add"), {"case_interpreter": 1, "op_repeat": 9999})
        self.assertEqual(graph.callers("op_subtract"), {"op_add": 10000})
        self.assertEqual(graph.callers("op_stop"), {"op_repeat": 1})
        self.assertEqual(graph.inclusive["op_add"], sum(own for name, own in graph.own.items() if name[:3] == "op_"))

    def test_longjmp_out_of_recursion_closes_the_frames_that_it_passes(self) -> None:
        graph = self.case("longjmp")
        self.assertEqual(graph.callers("dive"), {"case_longjmp": ROUNDS, "dive": 99 * ROUNDS})
        self.assertEqual(graph.arcs["case_longjmp", "work"], (ROUNDS, ROUNDS * work(100000)))
        self.assert_closed(graph, "dive", "case_longjmp")

    def test_longjmp_into_a_frame_that_has_grown_stays_on_its_stack(self) -> None:
        graph = self.case("longjmp_past_alloca")
        self.assertNotIn("[coroutine]", graph.inclusive)
        self.assert_closed(graph, "dive", "grow_and_dive", "case_longjmp_past_alloca")

    def test_longjmp_out_of_a_handler_on_its_own_stack_closes_what_was_interrupted(self) -> None:
        graph = self.case("longjmp_from_handler")
        self.assertEqual(graph.calls["escaping_handler"], ROUNDS)
        self.assertNotIn("[coroutine]", graph.inclusive)
        self.assert_closed(graph, "dive", "raiser", "escaping_handler", "case_longjmp_from_handler")

    def test_a_handler_sits_on_top_of_what_it_interrupted(self) -> None:
        graph = self.case("handler")
        self.assertEqual(graph.arcs["working_handler", "work"], (ROUNDS, ROUNDS * work(1000)))
        self.assert_closed(graph, "raiser", "working_handler", *graph.callers("working_handler"))
        [stack] = [stack for stack in self.stacks("handler") if stack[-1] == "work"]
        self.assertLess(stack.index("raiser"), stack.index("working_handler"))

    def test_a_rethrow_through_destructors_closes_each_frame_in_turn(self) -> None:
        graph = self.case("", self.compile("throw", "-O2", PROGRAMS / "x86_throw.cc", compiler="g++"))
        self.assertEqual(graph.callers("Guard::~Guard"), {"thrower": 5 * ROUNDS, "rethrower": ROUNDS})
        self.assertEqual(graph.arcs["rethrower", "work"], (ROUNDS, ROUNDS * work(100)))
        self.assertEqual(graph.arcs["main", "work"], (ROUNDS, ROUNDS * work(1000000)))
        self.assert_closed(graph, "thrower", "rethrower", "main")

    def test_a_suspended_coroutine_gains_no_cost(self) -> None:
        for name in ("swapcontext", "stacks_in_a_frame", "switch_by_return", "switch_by_jump", "switch_by_longjmp",
                     "shared_stack"):
            with self.subTest(name):
                graph = self.case(name)
                for body, count in (("light_body", 1000), ("heavy_body", 50000)):
                    self.assertEqual(graph.callers(body), {"[coroutine]": 1})
                    self.assertEqual(graph.arcs[body, "work"], (ROUNDS, ROUNDS * work(count)))
                self.assert_closed(graph, "light_body", "heavy_body", "pause_coroutine", "schedule")
                copying = sum(own for function, own in graph.own.items() if re.search("mem(cpy|move)", function))
                self.assertLess(graph.inclusive["schedule"] - copying, work(1000) * ROUNDS)
                self.assertEqual(self.stacks(name)["[coroutine]", "heavy_body", "work"], ROUNDS * work(50000))

    def test_the_end_of_a_fiber_leaves_main_on_its_own_stack(self) -> None:
        program, path = self.folder / "fibers", self.folder / "fibers.pb.gz"
        run("g++", "-O2", "-o", program, PROGRAMS / "x86_fibers.cc", "-lboost_context")
        graph = self.trace(program)
        self.assertEqual((graph.calls["main"], graph.callers("afterwards")), (1, {"main": 3}))
        truestack("trace", "--stacks", "-o", path, program)
        roots = {(stack[-1], stack[0]) for stack in folded(truestack("report", "-f", "folded", path).stdout)
                 if stack[-1] in ("inside", "afterwards")}
        self.assertEqual(roots, {("inside", "[coroutine]"), ("afterwards", "_start")})

    def test_greenlets_keep_their_own_callers(self) -> None:
        """Each is copied in and out of the thread's stack. They reach C code by different ways."""
        helper = self.compile("helper.so", "-O2", "-shared", "-fPIC", PROGRAMS / "x86_callbacks.c")
        graph = self.trace("/usr/bin/python3", PROGRAMS / "x86_greenlets.py", helper)
        spent = graph.own["spend"] // (1 + 10 + 100) // 20
        for name, share in ("first_way", 1), ("second_way", 10), ("third_way", 100):
            self.assertAlmostEqual(graph.inclusive[name] / spent / 20, share, delta=0.5)

    def test_greenlets_that_are_too_deep_to_tell_apart_are_mentioned(self) -> None:
        helper = self.compile("helper.so", "-O2", "-shared", "-fPIC", PROGRAMS / "x86_callbacks.c")
        for depth, is_mentioned in (0, False), (200, True):
            command = "/usr/bin/python3", PROGRAMS / "x86_greenlets.py", helper, depth
            summary = truestack("trace", "-o", self.folder / "deep.callgrind", "--", *command).stderr
            self.assertEqual("too deep to tell apart" in summary, is_mentioned)

    def test_a_coroutine_keeps_its_stack_on_another_thread(self) -> None:
        graph = self.trace(self.control, "migration")
        self.assertEqual(graph.callers("heavy_body"), {"[coroutine]": 1})
        self.assertEqual(graph.arcs["heavy_body", "work"], (2 * ROUNDS, 2 * ROUNDS * work(50000)))
        self.assert_closed(graph, "heavy_body", "pause_coroutine", "schedule")

    def test_a_coroutine_may_end_and_leave_its_stack_to_another(self) -> None:
        graph = self.case("coroutines_that_end", self.static)
        self.assertEqual(graph.callers("short_body"), {"[coroutine]": ROUNDS})
        self.assert_closed(graph, "short_body", "case_coroutines_that_end")

    def test_a_call_on_a_borrowed_stack_is_still_a_call(self) -> None:
        self.assertEqual(self.case("borrowed_stack").callers("short_body"), {"call_on": ROUNDS})

    def test_a_jump_to_a_cold_part_is_no_call(self) -> None:
        self.assertIn("has_cold_part.cold", run("nm", self.control).stdout)
        graph = self.case("cold_part")
        self.assertEqual(graph.callers("has_cold_part"), {"case_cold_part": ROUNDS})
        self.assertEqual(graph.callers("complain"), {"has_cold_part": ROUNDS // 2})

    def test_stripped_code_has_the_same_functions_under_other_names(self) -> None:
        stripped = self.folder / "stripped"
        run("strip", "-o", stripped, self.control)
        address = int(re.search(r"(\w+) T ackermann", run("nm", self.control).stdout)[1], 16)
        named, graph = self.trace(self.control, "ackermann"), self.trace(stripped, "ackermann")
        name = f"stripped+{address:#x}"
        self.assertEqual((graph.calls[name], graph.own[name]), (named.calls["ackermann"], named.own["ackermann"]))

    def test_stacks_are_the_same_on_every_run_and_add_up(self) -> None:
        stacks = self.stacks("library")
        self.assertEqual(stacks, self.stacks("library"))
        self.assertEqual(sum(stacks.values()), self.trace(self.control, "library").total)
        self.assertEqual({stack[0] for stack in stacks}, {"_start"})

    def test_stacks_beyond_the_budget_say_so_and_lose_no_cost(self) -> None:
        total = self.trace(self.control, "deep").total
        for option, limit in (("--max-depth", 50), ("--max-contexts", 400)):
            stacks = self.stacks("deep", option, limit)
            self.assertEqual(sum(stacks.values()), total)
            self.assertEqual(max(stacks, key=stacks.get)[-1], "[over budget]")
            self.assertLessEqual(max(map(len, stacks)), limit + 1)


if __name__ == "__main__":
    unittest.main()
