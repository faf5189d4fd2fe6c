"""Programs behave under the x86-64 engine as they do alone, and their counts survive them."""

import os
import re
import resource
import signal
import subprocess
import unittest

from harness import SANITIZED, TARGETS, TRUESTACK, run, truestack
from tracing import PROGRAMS, SIMULATE, Graph, TraceCase, work


class Programs(TraceCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.program = cls.compile("system", "-O2", "-pthread", PROGRAMS / "x86_system.c")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def case(self, *arguments: object, options: tuple[object, ...] = (), status: int = 0) -> Graph:
        """The program checks itself, so it is run alone first to show that its checks are right."""
        run(self.program, *arguments, status=status)
        return self.trace(self.program, *arguments, options=options, status=status)

    def test_threads_lose_no_counts(self) -> None:
        graph = self.case("threads")
        self.assertEqual(graph.arcs["worker", "work"], (1200000, 1200000 * work(5)))
        self.assertEqual(graph.calls["worker"], 12)

    def test_children_by_fork_vfork_spawn_and_exec_are_in_one_profile(self) -> None:
        for options in ((), ("--stacks", *SIMULATE)):
            graph = self.case("children", options=options)
            self.assertEqual(graph.callers("work"), {"case_children": 4, "case_work": 3})
            self.assertEqual(graph.inclusive["work"], 7 * work(1000))
            self.assert_closed(graph, "case_children")

    def test_a_child_that_outlives_the_command_is_counted(self) -> None:
        self.assertEqual(self.case("orphan").own["work"], work(1000))

    def test_counts_survive_a_crash_up_to_the_instruction(self) -> None:
        graph = self.case("crash", status=-signal.SIGSEGV)
        self.assertEqual(graph.arcs["case_crash", "crash"], (1, 3))
        self.assertEqual(graph.inclusive["case_crash"], graph.own["case_crash"] + work(1000) + 3)

    def test_counts_survive_sigkill(self) -> None:
        graph = self.case("killed", status=-signal.SIGKILL)
        self.assertEqual(graph.own["work"], work(1000))
        self.assertEqual(graph.own["kill"], 2)
        self.assert_closed(graph, "case_killed")

    def test_a_fault_shows_the_programs_own_pc_and_registers(self) -> None:
        for options in ((), SIMULATE):
            self.assertEqual(self.case("faults", options=options).calls["on_fault"], 14)

    def test_a_stack_overflow_can_be_caught(self) -> None:
        graph = self.case("stack_overflow")
        self.assertEqual(graph.callers("on_overflow"), {"overflow": 1})
        self.assertEqual(graph.inclusive["overflow"], graph.own["overflow"] + graph.inclusive["on_overflow"])

    def test_signals_at_any_moment_change_no_register_and_no_count(self) -> None:
        for options in ((), ("--stacks",), SIMULATE):
            graph = self.case("timer", options=options)
            rounds, ticks = map(int, graph.output.split())
            self.assertEqual(graph.calls["on_tick"], ticks)
            self.assertEqual(graph.callers("spin_leaf"), {"spin": rounds, "spin_hop": rounds})
            self.assertEqual([graph.own[name] for name in ("spin", "spin_leaf", "spin_hop", "spin_popping")],
                             [18 * rounds + 5, 4 * rounds, rounds, rounds])
            self.assert_closed(graph, "spin")

    def test_a_timer_that_ticks_faster_than_we_deliver_leaves_the_program_time_to_run(self) -> None:
        self.assertEqual(self.trace(self.program, "fast_timer", timeout=60).own["work"], work(100000000))

    def test_masks_dispositions_and_queued_signals_are_kept(self) -> None:
        self.assertEqual(self.case("signal_state").calls["on_queued"], 16)

    def test_system_calls_are_interrupted_and_restarted_as_they_are_alone(self) -> None:
        self.assertEqual(self.case("interrupted_calls").calls["on_alarm"], 2)

    def test_a_child_can_be_stopped_and_continued(self) -> None:
        self.assertEqual(self.case("stopped_child").calls["work"], 1)

    def test_backtrace_sees_the_original_return_addresses(self) -> None:
        self.assertEqual(self.case("backtrace").calls["check_backtrace"], 1)

    def test_a_library_that_replaces_another_has_its_own_code_and_names(self) -> None:
        libraries = []
        for value, name in enumerate(("first", "second"), 1):
            source = self.folder / f"{name}.c"
            source.write_text(f"int {name}(void) {{ return {value}; }}\n")
            libraries.append(self.compile(f"{name}.so", "-O2", "-shared", source))
        graph = self.case("dlclose", *libraries)
        self.assertEqual([graph.arcs["case_dlclose", name] for name in ("first", "second")], [(3, 6), (3, 6)])

    def test_rewritten_code_runs_as_it_is_now(self) -> None:
        os.unlink(run(self.program, "jit").stdout.strip())
        graph = self.trace(self.program, "jit")
        os.unlink(graph.output.strip())
        self.assertEqual(sum(own for name, own in graph.own.items() if name.startswith("[jit]")), 60 * 2)
        self.assertEqual((graph.calls["announced"], graph.own["announced"]), (40, 20 * 2 + 20 * 3))

    def test_a_program_may_patch_its_own_text(self) -> None:
        graph = self.case("patched_text")
        self.assertEqual(graph.arcs["case_patched_text", "constant"], (6, 12))
        self.assert_closed(graph, "case_patched_text")

    def test_restartable_sequences_are_restarted(self) -> None:
        self.assertGreater(self.case("rseq").calls["add_in_sequence"], 20)

    def test_toggle_collect_counts_only_inside_the_function(self) -> None:
        for pattern in ("measured", "me?sur*"):
            graph = self.case("measured", options=("--toggle-collect", pattern))
            self.assertEqual(set(+graph.own), {"measured", "work"})
            self.assertEqual(graph.arcs["measured", "work"], (5, 5 * work(100)))
            self.assertEqual(graph.arcs["case_measured", "measured"], (5, graph.total))
            self.assertEqual(graph.inclusive["main"], graph.total)

    def test_callgrind_annotate_sees_no_cost_in_the_callers_of_a_toggled_function(self) -> None:
        graph = self.case("measured", options=("--toggle-collect", "measured"))
        costs = re.findall(r"^ *([\d,]+) \(.*%\) +\S*:\w", run("callgrind_annotate", graph.path).stdout, re.M)
        self.assertEqual(sum(int(cost.replace(",", "")) for cost in costs), graph.total)

    def test_a_toggle_that_matches_nothing_is_an_error(self) -> None:
        graph = self.trace(self.program, "work", options=("--toggle-collect", "absent"), status=125)
        self.assertEqual(graph.total, 0)
        self.assertIn("--toggle-collect=absent", graph.errors)

    def test_client_requests_zero_toggle_stop_and_start(self) -> None:
        for options, counts in (((), (1, 100, 10000)), (("--collect-atstart=no",), (10,)),
                                (("--instr-atstart=no",), (10000,)), (("--stacks",), (1, 100, 10000))):
            graph = self.case("requests", options=options)
            self.assertEqual(graph.arcs["case_requests", "work"], (len(counts), sum(map(work, counts))))
            self.assertEqual(graph.own["work"], sum(map(work, counts)))

    def test_start_and_stop_apply_to_other_threads_too(self) -> None:
        self.assertEqual(self.case("requests_for_others").arcs["take_turns", "work"], (2, work(1) + work(100)))

    def test_a_write_whose_reader_leaves_returns_what_it_wrote(self) -> None:
        self.assertEqual(self.case("broken_pipe").calls["work"], 1)

    def test_go_runs_with_exact_calls(self) -> None:
        program = self.folder / "goroutines"
        run("go", "build", "-o", program, PROGRAMS / "x86_goroutines.go",
            env={**os.environ, "GOCACHE": str(self.folder / "cache")})
        graph = self.trace(program)
        self.assertEqual(graph.output, run(program).stdout)
        self.assertEqual(graph.calls["main.descend"], 8 * 1001)
        self.assertEqual(graph.calls["main.fibonacci"], 8 * (2 * 75025 - 1))

    def test_a_shell_script_keeps_its_streams_and_status(self) -> None:
        script = self.folder / "script"
        script.write_text("#!/bin/sh\ntr a-z A-Z | cat\nexit 3\n")
        script.chmod(0o755)
        graph = self.trace(script, input="quiet", status=3)
        self.assertEqual(graph.output, "QUIET")
        self.assertLessEqual({"tr", "cat"}, {function["module"] for function in graph.functions})

    def test_a_32_bit_child_runs_untraced_and_is_mentioned(self) -> None:
        source = self.folder / "narrow.c"
        source.write_text("int main(void) { return 5; }\n")
        narrow = self.compile("narrow", "-static", source, target=TARGETS["i386"])
        self.assertIn("narrow is a 32-bit program", self.trace("sh", "-c", narrow, status=5).errors)

    def test_what_cannot_be_traced_is_named_and_its_counts_so_far_are_written_as_partial(self) -> None:
        for case, name in (("untraced_clone", "CLONE_UNTRACED"), ("trap_flag", "trap flag")):
            graph = self.trace(self.program, case, status=125)
            self.assertIn(name, graph.errors)
            self.assertEqual(graph.calls["main"], 1)
            self.assertIn(name, truestack("report", graph.path).stdout)

    def test_a_program_that_makes_itself_undumpable_is_traced_without_privilege(self) -> None:
        unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] if os.geteuid() == 0 else []
        result = run(*unprivileged, TRUESTACK, "trace", self.program, "undumpable", cwd=self.folder)
        self.assertIn("kept dumpable", result.stderr)
        self.assertEqual(Graph(self.folder / "truestack.callgrind").calls["exit"], 1)

    def test_failures_to_start_exit_as_a_shell_does(self) -> None:
        for arguments, status in ((["/no/such/program"], 127), (["/etc/passwd"], 126), ([], 125),
                                  (["--max-depth", "0", "true"], 125), (["--instr-atstart=maybe", "true"], 125)):
            self.assertIn("truestack: ", truestack("trace", *arguments, status=status, cwd=self.folder).stderr)

    def test_it_works_under_a_limit_on_address_space(self) -> None:
        limit = resource.RLIM_INFINITY if SANITIZED else 2 << 30  # ASan reserves terabytes.
        graph = self.trace(self.program, "threads",
                           preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)))
        self.assertEqual(graph.calls["worker"], 12)

    def test_ending_the_tracer_ends_the_program_and_writes_its_profile(self) -> None:
        output = self.folder / "ended.callgrind"
        command = [TRUESTACK, "trace", "-o", output, "sh", "-c", "echo ready; while :; do :; done"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as tracer:
            tracer.stdout.readline()
            tracer.terminate()
            self.assertEqual(tracer.wait(60), -signal.SIGTERM)
        self.assertGreater(Graph(output).calls["write"], 0)


if __name__ == "__main__":
    unittest.main()
