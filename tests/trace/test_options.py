"""Callgrind's options and client requests, on both engines, and counts that outlive trouble."""

import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any

from harness import TARGETS, TRUESTACK, run, truestack
from tracing import PROGRAMS, Graph, TraceCase


class Options(TraceCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        (cls.folder / "valgrind").symlink_to("/usr/include/valgrind")  # Cross compilers do not look there.
        cls.flags = ("-O2", "-g", "-pthread", "-static", f"-I{cls.folder}", PROGRAMS / "requests.c")
        cls.program = cls.compile("requests", *cls.flags)
        cls.foreign = cls.compile("requests-aarch64", *cls.flags, target=TARGETS["aarch64"])

    def files(self, *arguments: object, tool: tuple[object, ...] = (TRUESTACK, "trace"),
              **keywords: Any) -> dict[str, int]:
        """The calls of `leaf` in each file that is written, with PID for each pid in its name."""
        self.place = Path(tempfile.mkdtemp(dir=self.folder))
        self.result = run(*tool, "--compress-strings=no", *arguments, cwd=self.place, **keywords)
        paths = sorted(path for path in self.place.iterdir() if path.read_bytes().startswith(b"# callgrind"))
        found: dict[str, int] = {}
        for path in paths:
            name = re.sub(r"\d{3,}", "PID", path.name)
            calls = re.findall(r"^cfn=leaf\ncalls=(\d+)", path.read_text(), re.M)
            found[name + "+" * (name in found)] = sum(map(int, calls))
        return found

    def test_files_and_their_counts_are_those_of_callgrind(self) -> None:
        for arguments in (["--dump-after=step", "steps"], ["--dump-before=step", "steps"],
                          ["--zero-before=step", "steps"], ["--separate-threads=yes", "thread"], ["exec"]):
            with self.subTest(arguments):
                *options, how = ["--tool=callgrind", "-q", *arguments]
                theirs = self.files(*options, self.program, how, tool=("valgrind",))
                self.assertEqual(self.files(*options, self.program, how), theirs)
                self.assertEqual(self.result.stderr, "")
                if how != "exec":  # The kernel alone cannot run another machine's program.
                    self.assertEqual(self.files(*options, self.foreign, how), theirs)

    def test_client_requests_are_seen_on_every_machine_that_has_them(self) -> None:
        for name, flags in (("aarch64", []), ("arm", ["-marm"]), ("arm", ["-mthumb"]), ("ppc64le", []),
                            ("ppc", []), ("i386", [])):
            with self.subTest(name):
                program = self.compile("other", *self.flags, *flags, target=TARGETS[name])
                self.assertEqual(self.files("--callgrind-out-file=out", program, "requests"),
                                 {"out": 32, "out.1": 2, "out.2": 8})
                self.assertIn("desc: Trigger: Client Request: two calls\n", (self.place / "out.1").read_text())

    def test_the_summary_has_all_of_the_parts(self) -> None:
        self.assertEqual(self.files(self.program, "requests"),
                         {"truestack.callgrind": 32, "truestack.callgrind.1": 2, "truestack.callgrind.2": 8})
        total = sum(Graph(path).total for path in self.place.glob("truestack.callgrind*"))
        self.assertIn(f"Total: {total:,} instructions", self.result.stderr)

    def test_an_exec_is_followed_into_a_file_for_each_process(self) -> None:
        for program in (self.program, self.foreign):
            found = self.files("--trace-children=yes", "--callgrind-out-file=%q{WHERE}%%.%p", program, "exec",
                               env=os.environ | {"WHERE": "é b"})
            self.assertEqual((sorted(found), sorted(found.values())), (["é b%.PID", "é b%.PID+"], [1, 7]))

    def test_a_program_is_told_that_it_is_on_valgrind_only_if_we_stand_in_for_that(self) -> None:
        self.files(self.program, "ask", status=0)
        self.files("--tool=callgrind", self.program, "ask", status=1)

    def test_the_summary_can_go_to_a_log(self) -> None:
        self.files("--log-file=log.%p", "-o", "out", self.program)
        self.assertEqual(self.result.stderr, "")
        self.assertIn("Wrote out", next(self.place.glob("log.*")).read_text())

    def test_other_options_are_refused_by_name(self) -> None:
        for option in ("--separate-callers=2", "--cacheuse=yes", "--tool=memcheck", "--collect-systime=yes",
                       "--callgrind-out-file=%q{NOT_SET}", "--callgrind-out-file=%x", "--log-file=/no/such/log"):
            self.assertIn(option.split("=")[-1 if "/" in option else 0],
                          truestack("trace", option, "true", status=125, cwd=self.folder).stderr)

    def test_no_output_replaces_the_program(self) -> None:
        copy = shutil.copy(self.program, self.folder / "copy")
        for option in ("--output", "--callgrind-out-file", "--log-file"):
            truestack("trace", f"{option}={copy}", copy, status=125, cwd=self.folder)
        self.assertEqual(Path(copy).read_bytes(), self.program.read_bytes())

    def test_a_full_name_toggles_one_overload_and_a_bare_name_all(self) -> None:
        source = self.folder / "score.cc"
        source.write_text("#define KEEP __attribute__((noipa))\nKEEP int score(int) { return 0; }\n"
                          "KEEP int score(double) { return 0; }\nint main() { return score(1) + score(1.0); }\n")
        run("g++", "-O2", "-o", self.folder / "score", source)
        for pattern, names in (("score(int)", {"score(int)"}), ("score", {"score(int)", "score(double)"})):
            graph = self.trace(self.folder / "score", options=("--toggle-collect", pattern))
            self.assertEqual(set(+graph.own), names)

    def test_a_program_that_runs_again_counts_the_same_and_one_that_replaces_it_is_itself(self) -> None:
        for name, calls in (("alpha", 3), ("omega", 5)):
            source = self.folder / f"{name}.c"
            source.write_text(f"void {name}(void) {{}}\n"
                              f"int main(void) {{ for (int i = 0; i < {calls}; i++) {name}(); }}\n")
            self.compile(name, source)
        script = "cp alpha prog; ./prog; ./prog; ./prog; cp omega prog; ./prog; ./prog"
        graph = self.trace("sh", "-c", script, cwd=self.folder)
        self.assertEqual((graph.calls["alpha"], graph.calls["omega"]), (9, 10))
        self.files("--trace-children=yes", "--callgrind-out-file=%p", "sh", "-c", "../alpha; ../alpha; :")
        first, second = (Graph(path) for path in self.place.iterdir() if re.search("cmd: +../alpha", path.read_text()))
        self.assertEqual((first.own, first.arcs), (second.own, second.arcs))


class Trouble(TraceCase):
    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.program = cls.compile("sandbox", "-O2", "-static", PROGRAMS / "x86_sandbox.c")
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def test_a_program_goes_on_under_its_own_filter_and_in_its_own_namespace(self) -> None:
        for how in ("filter", "namespace"):
            with self.subTest(how):
                run(self.program, how)
                self.assertEqual(self.trace(self.program, how).calls["inside"], 2)

    def test_a_filter_still_binds_the_program_and_is_named(self) -> None:
        graph = self.trace(self.program, "violate", status=-signal.SIGSYS)
        self.assertIn("A seccomp filter killed sandbox at system call 110", graph.errors)
        self.assertEqual(graph.calls["inside"], 1)

    def test_strict_mode_ends_the_run_with_its_counts(self) -> None:
        graph = self.trace(self.program, "strict", status=125)
        self.assertIn("strict mode", graph.errors)
        self.assertEqual(graph.calls["main"], 1)

    def test_a_kill_of_the_tracer_leaves_a_partial_profile(self) -> None:
        output = self.folder / "killed.callgrind"
        command = [TRUESTACK, "trace", "-o", output, "sh", "-c", "echo ready; read line"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tracer:
            assert tracer.stdout and tracer.stderr
            tracer.stdout.readline()
            tracer.kill()
            tracer.stderr.read()  # It ends once the files are written.
        self.assertGreater(Graph(output).calls["write"], 0)
        self.assertIn("partial", truestack("report", output).stdout)

    def test_a_kill_of_everything_leaves_the_last_save(self) -> None:
        output = self.folder / "saved.callgrind"
        script = f"while [ ! -e {output} ]; do sleep 0.5; done; kill -9 0"
        run(TRUESTACK, "trace", "-o", output, "--trace-children=no", "sh", "-c", script, status=-signal.SIGKILL,
            start_new_session=True)
        self.assertIn("saved while the program ran", truestack("report", output).stdout)

    def test_stray_stores_into_our_memory_do_the_tracer_no_harm(self) -> None:
        program = self.compile("scribble", "-O2", "-static", PROGRAMS / "x86_scribble.c")
        for seed in range(int(os.environ.get("TRUESTACK_SEEDS", 6))):
            with self.subTest(seed):
                output = self.folder / f"scribbled{seed}"
                command = [TRUESTACK, "trace", "-o", output, *["--stacks"] * (seed % 2), program, str(seed)]
                result = subprocess.run(command, capture_output=True, timeout=120, check=False)
                self.assertNotEqual(result.returncode, 99)
                self.assertIn(b"Wrote", result.stderr)


if __name__ == "__main__":
    unittest.main()
