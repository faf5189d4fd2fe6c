"""`truestack record -p` and `-d`."""

import json
import os
import random
import shutil
import signal
import sys
import tempfile
import unittest
from datetime import datetime
from pathlib import Path

from harness import run, truestack
from recording import (
    RecordCase, Server, all_stacks, build, is_recording, is_traced, status_of, survives_killed_attach, wait_until,
    weight_under
)


def cpu_seconds(pid: int) -> float:
    times = Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return sum(map(int, times)) / os.sysconf("SC_CLK_TCK")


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
        for denied in ("", "bpf", "perf"):
            with self.subTest(denied=denied), Server(self.server) as server:
                recorder = self.start(*self.command("-p", server.pid, denied=denied))
                self.assertTrue(wait_until(lambda: is_traced(server.pid) or is_recording(recorder.pid)))
                enough = cpu_seconds(server.pid) + 0.3
                self.assertTrue(wait_until(lambda: cpu_seconds(server.pid) > enough, 60))
                recorder.terminate()
                self.assertEqual(recorder.wait(), 0)
                self.assert_mostly("worker", "burn", share=0.2)
                self.assert_mostly("newcomer", "burn", share=0.2)
                self.assertFalse(is_traced(server.pid))
                self.assertEqual(server.ask(), 0)
                self.assertEqual(Path(f"/proc/{server.pid}/timers").read_text(), "")

    def test_the_server_answers_after_the_recorder_is_killed(self) -> None:
        chance = random.Random(2)
        for prefix in ([], [self.deny, "bpf"], [self.deny, "perf"]):
            with self.subTest(prefix=prefix), Server(self.server) as server:
                self.assertTrue(all(survives_killed_attach(server, [*prefix], self.profile, chance) for _ in range(8)))
                self.assertEqual(server.ask(), 0, "calls were interrupted")

    def test_an_interrupt_ends_the_recording_but_not_the_process(self) -> None:
        for denied in ("bpf", "perf"):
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
        self.assertTrue(wait_until(lambda: is_recording(recorder.pid)))
        os.kill(pid, signal.SIGKILL)
        self.assertEqual(recorder.wait(20), 0)
        self.assertIn("no process", self.record("-p", pid, status=125).stderr)

    def sampled_processes(self) -> set[int]:
        report = json.loads(truestack("report", self.profile, "-f", "json").stdout)
        return {thread["pid"] for thread in report["threads"]}

    def test_a_list_takes_in_the_children_that_exist_and_no_other_process(self) -> None:
        grandchild = self.start_subject("sh", "-c", f"sh -c '{self.subject} forever shallow; true'; true")
        parent = self.started
        other = self.start_subject(self.subject, "without_main", "shallow")
        bystander = self.start_subject(self.subject, "forever", "shallow")
        spellings = {"": [f"{parent},{other}"], "bpf": [parent, "-p", other], "perf": [f"{parent} {other}"]}
        for denied, ids in spellings.items():
            with self.subTest(denied=denied):
                self.record("-p", *ids, "-d", 0.25, denied=denied)
                self.assertEqual(self.sampled_processes() & {grandchild, other, bystander}, {grandchild, other})
                self.assertTrue(any({"outlive_main", "burn"} <= {*stack} for stack in self.stacks()))

    def test_a_thread_that_was_asleep_already_has_its_whole_stack(self) -> None:
        self.need_root()
        sleeper = self.start(sys.executable, "-c", "import select; print(flush=True); select.epoll().poll(60)")
        assert sleeper.stdout
        sleeper.stdout.readline()
        self.assertTrue(wait_until(lambda: status_of(sleeper.pid, "State") == "S"))
        sleeps = status_of(sleeper.pid, "voluntary_ctxt_switches")
        self.record("--wall", "-p", sleeper.pid, "-d", 0.2)
        self.assert_mostly("_start", "epoll_wait", "[waiting]", share=0.99)
        self.assertGreater(sum(all_stacks(self.profile).values()), 190)
        self.assertEqual(status_of(sleeper.pid, "voluntary_ctxt_switches"), sleeps)

    def test_every_starts_new_files_and_loses_nothing_between_them(self) -> None:
        sleeper = self.start("sleep", 600)
        for denied in ("", "bpf"):
            with self.subTest(denied=denied):
                self.profile = self.folder / f"part{denied}.pb.gz"
                pattern = f"part{denied}-*Z.pb.gz"
                recorder = self.start(*self.command("--every", 0.2, "--wall", "-p", sleeper.pid, denied=denied))
                self.assertTrue(wait_until(lambda: len([*self.folder.glob(pattern)]) >= 3, 60))
                recorder.terminate()
                self.assertEqual(recorder.wait(), 0)
                parts = sorted(self.folder.glob(pattern))[1:]
                starts = [datetime.strptime(part.name.split("-")[1], "%Y%m%dT%H%M%S.%fZ.pb.gz") for part in parts]
                for part, start, end in zip(parts, starts, starts[1:]):
                    asleep = weight_under(all_stacks(part), "_start", "[waiting]")
                    self.assertAlmostEqual(asleep, (end - start).total_seconds() * 999, delta=3)

    def test_a_cgroup_has_its_own_processes_and_no_others(self) -> None:
        self.need_root()
        mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
        roots = [Path(mount[1]) for mount in mounts if mount[2] == "cgroup2" and "rw" in mount[3].split(",")]
        if not roots:
            self.skip("no cgroup of version 2 can be made")
        group = Path(tempfile.mkdtemp(dir=roots[0]))
        self.addCleanup(wait_until, lambda: not os.system(f"rmdir {group} 2>&-"))
        member = self.start_subject("sh", "-c", f"echo $$ >{group}/cgroup.procs; exec {self.subject} forever shallow")
        self.start_subject(self.subject, "forever", "shallow")
        for denied in ("", "bpf"):
            with self.subTest(denied=denied):
                self.record("--cgroup", group, "-d", 0.25, denied=denied)
                self.assertEqual(self.sampled_processes(), {member})
                self.assert_mostly("_start", "main", "forever", "burn")

    def test_a_recorder_in_a_pid_namespace_follows_its_command(self) -> None:
        self.need_root()
        command = self.command("--capture", "bpf", "sh", "-c", f"{self.subject} deep 0.1; true")
        run("unshare", "--pid", "--fork", "--mount-proc", *command)
        self.assert_mostly("_start", "main", "deep", "burn")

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
