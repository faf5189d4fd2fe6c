"""What a command costs, for the benchmarks."""

import os
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # The largest resident set of any one process.


def start(command: tuple[object, ...], **options: Any) -> "subprocess.Popen[bytes]":
    for stream in "stdin", "stdout", "stderr":
        options.setdefault(stream, subprocess.DEVNULL)
    return subprocess.Popen([str(word) for word in command], **options)


def measure_once(command: tuple[object, ...], statuses: tuple[int, ...], **options: Any) -> Cost:
    """Memory comes from GNU time, since a child of Python would start with Python's."""
    with tempfile.NamedTemporaryFile("r") as memory:
        began = time.perf_counter()
        process = start(("/usr/bin/time", "-q", "-f", "%M", "-o", memory.name, *command), **options)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in statuses:
            raise SystemExit(f"{' '.join(map(str, command))} exited with {process.returncode}")
        return Cost(wall, usage.ru_utime + usage.ru_stime, int(memory.read()) / 1024)


def measure(*command: object, runs: int = 1, statuses: tuple[int, ...] = (0,), **options: Any) -> Cost:
    """The fastest of some runs. The options are Popen's; output is dropped unless they say otherwise."""
    return min(measure_once(command, statuses, **options) for _ in range(runs))


def peak_heap(*command: object) -> float:
    """The most memory seen, in MB, that no file backs."""
    process, most = start(command), 0.0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        most = max([most, *(int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon"))])
        time.sleep(0.005)
    return most
