"""A recorded program behaves as it does alone, whatever happens to it or to the recorder."""

import os
import random
import re
import shutil
import signal
import sys
import unittest

from harness import SOURCE, TRUESTACK, run, truestack
from recording import (
    WAYS, RecordCase, all_stacks, build, is_traced, status_of, survives_killed_launch, wait_until, weight_under,
    whole_share
)


class Failures(RecordCase):
    def refused(self, *arguments: object, denied: str = "") -> str:
        """Our message, given that the program must not have run."""
        trace = self.folder / "ran"
        result = self.record(*arguments, "touch", trace, denied=denied, status=125)
        self.assertFalse(trace.exists() or self.profile.exists())
        return result.stderr

    def test_a_program_that_cannot_run_exits_as_in_a_shell(self) -> None:
        (self.folder / "text").write_text("true\n")
        script = self.folder / "script"
        script.write_text("#!/no/such/interpreter\n")
        script.chmod(0o755)
        cases = (
            ("no-such-program", 127, "not found in PATH"),
            (self.folder / "text", 126, "chmod"),
            (self.folder, 126, "directory"),
            (script, 127, "interpreter"),
        )
        for program, status, cause in cases:
            for denied in ("", "perf"):
                with self.subTest(program=program, denied=denied):
                    self.assertIn(cause, self.record(program, denied=denied, status=status).stderr)
                    self.assertFalse(self.profile.exists())

    def test_our_own_failures_come_before_the_program_starts(self) -> None:
        self.assertIn("/no/such/folder", self.refused("-o", "/no/such/folder/out.html"))
        self.assertIn("cache-misses", self.refused("-e", "bogus"))
        self.assertIn("auto, bpf, copy", self.refused("--capture", "bogus"))
        self.assertIn("process ids", self.record("-p", "1,x", status=125).stderr)
        self.assertIn("cgroup", self.refused("--cgroup", self.folder))
        self.assertIn("BPF needs", self.refused("--capture", "bpf", denied="bpf"))
        self.assertIn("-F", self.refused("-F", 0))
        self.assertIn("either", self.refused("-p", 1))
        self.assertIn("seccomp", self.refused("--capture", "copy", denied="perf"))
        self.assertRegex(self.refused(denied="perf,ptrace"), "perf events are denied.*ptrace of process")

    def test_the_output_never_replaces_the_program(self) -> None:
        program = shutil.copy(self.subject, self.folder / "precious")
        truestack("record", "-o", program, program, "shallow", 0, status=125)
        self.assertEqual(program.read_bytes(), self.subject.read_bytes())

    def test_a_profile_with_little_in_it_says_why(self) -> None:
        self.assertRegex(self.record("-F", 1, "--capture", "auto", "-e", "major-faults", "true").stderr, "too few")
        daemon = self.record("sh", "-c", "sleep 30 >&- 2>&- & echo $!; sleep 0.05")
        os.kill(int(daemon.stdout), signal.SIGKILL)
        self.assertRegex(daemon.stderr, rf"outlived\s+it;\s+record\s+that\s+with\s+-p\s+{int(daemon.stdout)}")
        self.need_root()
        unreadable = shutil.copy(self.subject, self.folder / "unreadable")
        os.chmod(unreadable, 0o711)
        for command in ([unreadable, "shallow", 0.1], ["sh", "-c", f"{unreadable} shallow 0.1; true"]):
            self.assertRegex(self.record_as_nobody(*command).stderr, r"cannot\s+be\s+read")
            self.assertGreater(weight_under(all_stacks(self.profile), "[not sampled]"), 80)

    def test_denied_ptrace_leaves_copies_and_says_so(self) -> None:
        summary = self.record(self.subject, "deep", 0.1, denied="bpf,ptrace").stderr
        self.assertRegex(summary, r"stayed on stack copies:\s+ptrace")
        self.assertLess(whole_share(self.stacks()), 0.5)


class Transparency(RecordCase):
    def test_default_files_and_exit_status(self) -> None:
        truestack("record", "--", "sh", "-c", "exit 42", status=42, cwd=self.folder)
        self.assertEqual({path.name for path in self.folder.glob("truestack.*")} - {"truestack.source.js"},
                         {"truestack.pb.gz", "truestack.html"})

    def test_the_program_inherits_what_we_were_given(self) -> None:
        prepare = (
            "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_IGN); os.dup2(1, 9); os.close(0);"
            "signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]);"
            "os.execvp(sys.argv[1], sys.argv[1:])"
        )
        probes = (["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"], ["ls", "/proc/self/fd"], ["env"], ["prlimit"])
        for probe in probes:
            with self.subTest(probe=probe):
                alone = run(sys.executable, "-c", prepare, *probe).stdout
                self.assertEqual(run(sys.executable, "-c", prepare, *self.command(*probe)).stdout, alone)

    def test_a_crash_is_passed_on_and_the_profile_is_written(self) -> None:
        for way, denied in WAYS:
            with self.subTest(way=way, denied=denied):
                self.record("--capture", way, self.subject, "crash", denied=denied, status=-signal.SIGSEGV)
                self.assert_mostly("crash", "burn", share=0.5)

    def test_an_interrupt_arrives_once_whether_sent_to_the_group_or_to_us(self) -> None:
        for send in (os.killpg, os.kill):
            for denied in ("", "perf"):
                with self.subTest(send=send, denied=denied):
                    recorder = self.start(*self.command(self.subject, "count_interrupts", denied=denied))
                    assert recorder.stdout
                    recorder.stdout.readline()
                    send(recorder.pid, signal.SIGINT)
                    self.assertEqual((recorder.stdout.read(), recorder.wait()), ("1\n", 7))
                    self.assert_mostly("count_interrupts", "burn", share=0.5)

    def test_job_control_stops_and_continues_both_of_us(self) -> None:
        for way, denied in (("copy", ""), *WAYS):
            with self.subTest(way=way, denied=denied):
                recorder = self.start(*self.command("--capture", way, self.subject, "forever", denied=denied))
                assert recorder.stdout
                pid = int(recorder.stdout.readline())
                os.killpg(recorder.pid, signal.SIGTSTP)
                self.assertEqual(os.WSTOPSIG(os.waitpid(recorder.pid, os.WUNTRACED)[1]), signal.SIGTSTP)
                self.assertIn(status_of(pid, "State"), "Tt")
                os.killpg(recorder.pid, signal.SIGCONT)
                self.assertTrue(wait_until(lambda: status_of(pid, "State") == "R"))
                recorder.terminate()
                self.assertEqual(recorder.wait(), -signal.SIGTERM)

    def test_another_sender_s_stop_holds_until_it_continues(self) -> None:
        recorder = self.start(*self.command(self.subject, "forever", denied="bpf"))
        assert recorder.stdout
        pid = int(recorder.stdout.readline())
        self.assertTrue(wait_until(lambda: is_traced(pid)))
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: False, 0.2)
        self.assertFalse(wait_until(lambda: status_of(pid, "State") == "R", 0.1))
        os.kill(pid, signal.SIGCONT)
        self.assertTrue(wait_until(lambda: status_of(pid, "State") == "R"))

    def test_a_pending_continue_is_kept_and_stops_go_on_after_it(self) -> None:
        self.record(self.subject, "keep_continue_pending", denied="bpf")
        self.assert_mostly("main", "burn", share=0.5)

    def test_no_call_is_interrupted_in_a_program_that_blocks_every_signal(self) -> None:
        source = (SOURCE / "bench/programs/syscalls.c").read_text().replace("60000", "10000")
        (self.folder / "syscalls.c").write_text(source)
        program = self.compile("syscalls", "-O2", "-pthread", self.folder / "syscalls.c")
        for way, denied in WAYS:
            with self.subTest(way=way, denied=denied):
                result = self.record("--capture", way, program, denied=denied)
                self.assertEqual(result.stdout, "0 interrupted calls, 0 short writes\n")
                self.assert_mostly("main", share=0.1)

    def test_ignored_signals_cut_no_call_short_and_timeouts_keep_their_time(self) -> None:
        ignorer = build("ignorer", self.folder)
        for denied in ("bpf", "perf"):
            with self.subTest(denied=denied):
                result = self.record(ignorer, denied=denied)
                self.assertRegex(result.stderr, "stops for|timers")
                waits = [int(wait) for wait in re.findall(r"waited (\d+)", result.stdout)]
                self.assertGreaterEqual(min(waits), 400)
                self.assertLess(min(waits), 700)

    def test_leak_sanitizer_still_finds_its_leak(self) -> None:
        for flags in (["-fsanitize=address"], ["-fsanitize=address", "-static-libasan", "-s"]):
            program = build("subject", self.folder, *flags, output="leaky")
            for way, denied in WAYS:
                with self.subTest(flags=flags, way=way, denied=denied):
                    result = self.record("--capture", way, program, "leak", denied=denied, status=None)
                    self.assertIn("detected memory leaks", result.stderr)
                    self.assertRegex(result.stderr, r"uses\s+LeakSanitizer|Capture: BPF")

    def test_a_program_on_stops_can_be_traced_by_its_child(self) -> None:
        self.assertIn("stops for", self.record(self.subject, "traced_by_child", denied="bpf").stderr)

    def test_a_set_user_id_program_keeps_its_privilege(self) -> None:
        if os.geteuid() or os.statvfs(self.folder).f_flag & os.ST_NOSUID:
            self.skip("making a set-user-ID program needs root")
        privileged = shutil.copy(self.subject, self.folder / "privileged")
        os.chown(privileged, 1, 1)
        os.chmod(privileged, 0o4755)
        for way in ("auto", "stop"):
            for before in ([], [self.subject, "deep_then_fork"], [self.subject, "deep_then_exec"]):
                with self.subTest(way=way, before=before):
                    result = self.record_as_nobody("--capture", way, *before, privileged, "show_user", "word")
                    self.assertEqual(result.stdout, "1 word\n")

    def test_killing_the_recorder_leaves_the_program_running(self) -> None:
        chance = random.Random(1)
        self.assertTrue(all(survives_killed_launch(self.subject, self.profile, chance) for _ in range(30)))

    def test_killing_the_recorder_leaves_a_recent_profile(self) -> None:
        recorder = self.start(TRUESTACK, "record", "-o", self.profile, "sh", "-c", f"{self.subject} deep 0.2; sleep 60")
        self.assertTrue(wait_until(self.profile.exists))
        os.killpg(recorder.pid, signal.SIGKILL)
        self.assert_mostly("main", "deep", "burn", share=0.6)


if __name__ == "__main__":
    unittest.main()
