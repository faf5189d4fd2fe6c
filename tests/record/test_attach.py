"""`truestack record -p` and `-d`."""

import os
import random
import shutil
import signal
import unittest
from pathlib import Path

from recording import RecordCase, Server, build, is_traced, status_of, survives_killed_attach, wait_until


class Attach(RecordCase):
    server: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.server = build("server", cls.folder)

    def start_subject(self, *command: object) -> int:
        """Starts a command that ends in the scene `forever`, and returns what that says its id is."""
        process = self.start(*command)
        assert process.stdout
        self.started = process.pid
        return int(process.stdout.readline())

    def test_old_and_new_threads_are_sampled_and_left_as_they_were(self) -> None:
        for denied in ("", "perf"):
            with self.subTest(denied=denied), Server(self.server) as server:
                self.record("-p", server.pid, "-d", 0.5, denied=denied)
                self.assert_mostly("worker", "burn", share=0.2)
                self.assert_mostly("newcomer", "burn", share=0.02)
                self.assertFalse(is_traced(server.pid))
                self.assertEqual(server.ask(), 0)
                self.assertEqual(Path(f"/proc/{server.pid}/timers").read_text(), "")

    def test_the_server_answers_after_the_recorder_is_killed(self) -> None:
        chance = random.Random(2)
        for prefix in ([], [self.deny, "perf"]):
            with self.subTest(prefix=prefix), Server(self.server) as server:
                self.assertTrue(all(survives_killed_attach(server, [*prefix], self.profile, chance) for _ in range(12)))
                self.assertEqual(server.ask(), 0, "calls were interrupted")

    def test_an_interrupt_ends_the_recording_but_not_the_process(self) -> None:
        for denied in ("", "perf"):
            with self.subTest(denied=denied):
                pid = self.start_subject(self.subject, "forever")
                recorder = self.start(*self.command("-p", pid, denied=denied))
                self.assertTrue(wait_until(lambda: is_traced(pid)))
                wait_until(lambda: False, 0.2)
                os.killpg(recorder.pid, signal.SIGINT)
                self.assertEqual(recorder.wait(), 0)
                self.assertEqual(status_of(pid, "State"), "R")
                os.kill(pid, signal.SIGKILL)
                self.assert_mostly("forever", "burn", share=0.5)

    def test_the_recording_ends_with_the_process(self) -> None:
        pid = self.start_subject(self.subject, "forever")
        recorder = self.start(*self.command("-p", pid))
        self.assertTrue(wait_until(lambda: is_traced(pid)))
        os.kill(pid, signal.SIGKILL)
        self.assertEqual(recorder.wait(20), 0)
        self.assertIn("no process", self.record("-p", pid, status=125).stderr)

    def test_a_command_goes_on_after_the_duration(self) -> None:
        self.record("-d", 0.1, "sh", "-c", f"{self.subject} deep 0.5; exit 3", status=3)
        self.assertLess(sum(self.stacks().values()), 350)

    def test_a_deleted_binary_has_its_names(self) -> None:
        copy = Path(shutil.copy(self.subject, self.folder / "deleted"))
        pid = self.start_subject(copy, "forever", "shallow")
        copy.unlink()
        shutil.copy(self.deny, copy)
        self.record("-p", pid, "-d", 0.2)
        self.assert_mostly("_start", "main", "forever", "burn")

    def test_a_process_in_other_namespaces_has_its_names(self) -> None:
        if os.geteuid():
            self.skip("making namespaces needs root")
        hidden = self.folder / "hidden"
        hidden.mkdir()
        script = f"mount -t tmpfs none {hidden} && cp {self.subject} {hidden} && exec {hidden}/subject forever"
        self.assertEqual(self.start_subject("unshare", "--mount", "--pid", "--kill-child", "sh", "-c", script), 1)
        pid = int(Path(f"/proc/{self.started}/task/{self.started}/children").read_text())
        for denied in ("", "perf"):
            with self.subTest(denied=denied):
                self.record("-p", pid, "-d", 0.3, denied=denied)
                self.assert_mostly("_start", "main", "forever", "burn", share=0.6)


if __name__ == "__main__":
    unittest.main()
