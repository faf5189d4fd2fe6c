"""What the recorder's tests and benchmarks share."""

import os
import random
import resource
import select
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Callable, Iterator

from harness import SANITIZED, SOURCE, TRUESTACK, Case, folded, run, truestack

Stacks = dict[tuple[str, ...], int]
PROGRAMS = SOURCE / "tests/record/programs"
FIRST_SPARE_USER = 60001
# What --capture is given and what is denied, for BPF where we may, copies, stops and timers.
WAYS = (("auto", ""), ("auto", "bpf"), ("stop", ""), ("auto", "perf"))


def build(name: str, folder: Path, *flags: object, output: str = "") -> Path:
    """Compiles one of the recorder's test programs."""
    path = folder / (output or name)
    run("gcc", "-O2", "-D_GNU_SOURCE", "-pthread", "-o", path, PROGRAMS / f"{name}.c", *flags)
    return path


def workloads() -> list[str]:
    return run(SOURCE / "bench/workload", "list").stdout.split()


def workload(name: str) -> list[str]:
    line = run(SOURCE / "bench/workload", "command", name).stdout
    return run("bash", "-c", f"printf '%s\\0' {line}").stdout.split("\0")[:-1]


def all_stacks(profile: Path, *options: object) -> Stacks:
    return folded(truestack("report", profile, "-f", "folded", *options).stdout)


def user_stacks(profile: Path) -> Stacks:
    """The stacks of the samples that were taken in user mode, without marks."""
    stacks: Stacks = {}
    for stack, weight in folded(truestack("report", profile, "-f", "folded", "--marks").stdout).items():
        if stack[0] != "[not sampled]" and not any(frame.endswith("_[k]") for frame in stack):
            plain = tuple(frame[:-4] if frame[-4:-2] == "_[" else frame for frame in stack)
            stacks[plain] = stacks.get(plain, 0) + weight
    return stacks


def weight_under(stacks: Stacks, *frames: str) -> int:
    """The weight of the stacks that hold all these frames."""
    return sum(weight for stack, weight in stacks.items() if all(frame in stack for frame in frames))


def whole_share(stacks: Stacks) -> float:
    cut = sum(weight for stack, weight in stacks.items() if stack[0].startswith("[cut"))
    return 1 - cut / sum(stacks.values())


def clock_readings(printed: str) -> dict[str, float]:
    """The seconds that a test program says it spent in each part."""
    return {name: float(seconds) for name, seconds in map(str.split, printed.splitlines())}


def share_errors(printed: str, stacks: Stacks) -> dict[str, float]:
    """For each part of the program `shares`, its share of the samples less its share of the time."""
    times = clock_readings(printed)
    total = sum(stacks.values())
    return {name: weight_under(stacks, name) / total - times[name] / sum(times.values()) for name in times}


def status_of(pid: int, field: str, tid: int = 0) -> str:
    lines = Path(f"/proc/{pid}/task/{tid or pid}/status").read_text().splitlines()
    return next(line.split()[1] for line in lines if line.startswith(f"{field}:"))


def is_traced(pid: int) -> bool:
    for tid in os.listdir(f"/proc/{pid}/task"):
        try:
            if status_of(pid, "TracerPid", int(tid)) != "0":
                return True
        except OSError:
            continue
    return False


def is_recording(recorder: int) -> bool:
    """Whether the recorder, or the child that does its work, has a perf event."""
    with suppress(OSError):
        for pid in (recorder, *Path(f"/proc/{recorder}/task/{recorder}/children").read_text().split()):
            if any("perf_event" in os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir()):
                return True
    return False


def wait_until(condition: Callable[[], object], seconds: float = 20) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def cpu_ns(pid: int) -> int:
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


class Server:
    """The program `server`, running until the block ends."""

    def __init__(self, *command: object) -> None:
        self.process = subprocess.Popen(
            [str(word) for word in command], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.pid = self.process.pid

    def __enter__(self) -> "Server":
        self.ask()
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self) -> int | None:
        """How many of its calls have been interrupted, or None if it does not answer."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(b"\n")
        if not select.select([self.process.stdout], [], [], 10)[0]:
            return None
        line = self.process.stdout.readline()
        return int(line) if line else None


@contextmanager
def recorder_to_kill(*command: object) -> Iterator["subprocess.Popen[bytes]"]:
    """Ends by waiting for the recorder's child too, which outlives a kill and saves the profile."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as recorder:
        yield recorder
        recorder.communicate(timeout=60)


def survives_killed_attach(server: Server, prefix: list[object], output: Path, chance: random.Random) -> bool:
    """Attaches to the server, kills the recorder at a random moment, and asks for an answer."""
    with recorder_to_kill(*prefix, TRUESTACK, "record", "-o", output, "-p", server.pid) as recorder:
        if chance.random() < 0.8:
            wait_until(lambda: is_traced(server.pid) if prefix else is_recording(recorder.pid))
        time.sleep(chance.uniform(0, 0.012))
        recorder.kill()
        recorder.wait()
        return wait_until(lambda: not is_traced(server.pid)) and server.ask() is not None


def survives_killed_launch(subject: Path, output: Path, chance: random.Random) -> bool:
    """Records a program on frequent stops, kills the recorder, and sees whether the program runs."""
    command = [TRUESTACK, "record", "-F", 10000, "--capture", "stop", "-o", output, subject, "forever", "shallow"]
    with recorder_to_kill(*command) as recorder:
        assert recorder.stdout
        pid = int(recorder.stdout.readline())
        try:
            time.sleep(chance.uniform(0, 0.002))
            if chance.random() < 0.7 and not os.geteuid():  # The child that does the work.
                os.kill(int(status_of(pid, "PPid")), signal.SIGKILL)
            recorder.kill()
            recorder.wait()
            before = cpu_ns(pid)
            return wait_until(lambda: cpu_ns(pid) > before + 1_000_000, 5) and status_of(pid, "State") == "R"
        finally:
            os.kill(pid, signal.SIGKILL)


def end_group(leader: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(leader.pid, signal.SIGKILL)
    leader.communicate()


class RecordCase(Case):
    """Has the test programs, and records into a file of each test's own."""

    subject: Path
    deny: Path

    @classmethod
    def setUpClass(cls) -> None:
        super().setUpClass()
        cls.folder.chmod(0o777)
        cls.subject = build("subject", cls.folder)
        cls.deny = build("deny", cls.folder)

    def setUp(self) -> None:
        self.profile = self.folder / f"{self._testMethodName}.pb.gz"

    def command(self, *arguments: object, denied: str = "") -> list[str]:
        prefix: list[object] = [self.deny, denied] if denied else []
        if SANITIZED and "ptrace" in denied:  # LeakSanitizer needs ptrace.
            prefix += ["env", "ASAN_OPTIONS=detect_leaks=0"]
        return [str(word) for word in (*prefix, TRUESTACK, "record", "-o", self.profile, *arguments)]

    def record(self, *arguments: object, denied: str = "", **options: Any) -> "subprocess.CompletedProcess[str]":
        return run(*self.command(*arguments, denied=denied), **options)

    def need_root(self) -> None:
        if os.geteuid():
            self.skip("this needs root")

    def record_as_nobody(
        self, *arguments: object, denied: str = "", lockable: int = 8 << 20, status: int = 0
    ) -> "subprocess.CompletedProcess[str]":
        """A user other than root records as itself."""
        program = shutil.copy(TRUESTACK, self.folder)
        command = [program if word == str(TRUESTACK) else word for word in self.command(*arguments, denied=denied)]
        self.profile.unlink(missing_ok=True)
        if os.geteuid():
            return run(*command, cwd=self.folder, status=status)
        # Each user has one allowance of locked memory, which tests that run at once must not share.
        user = FIRST_SPARE_USER + os.getpid() % 5000
        limit = f"--memlock={min(lockable, resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] % 2**64)}"
        return run("prlimit", limit, *command, cwd=self.folder, status=status, user=user, group=user, extra_groups=[])

    def start(self, *command: object, **options: Any) -> "subprocess.Popen[str]":
        """Starts a command in a process group of its own, which ends with the test."""
        process = subprocess.Popen(
            [str(word) for word in command], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True,
            process_group=0, **options
        )
        self.addCleanup(end_group, process)
        return process

    def stacks(self) -> Stacks:
        return user_stacks(self.profile)

    def assert_mostly(self, *frames: str, share: float = 0.8) -> None:
        stacks = self.stacks()
        self.assertGreater(weight_under(stacks, *frames), share * sum(stacks.values()), str(stacks)[:2000])
