"""How long a large x86-64 perf.data takes to become stacks, beside perf script and samply.

Usage: perf_data.py [MEGABYTES]

There are two files, of one program and of six, since reading a program's code is a cost that does not
grow with its samples. Each is 250 MB unless another size is given, is recorded from the workloads
once, and is then kept in the cache folder. samply is used if it is on PATH or named by SAMPLY.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import TRUESTACK, run
from recording import workload

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "truestack-workloads"
SETS = [["python"], ["sqlite", "cc1plus", "python", "zstd", "lua", "gmp"]]
SAMPLE_BYTES, SECONDS_EACH = 8500, 1.0


def recording(programs: list[str], megabytes: int) -> Path:
    path = CACHE / f"perf-{len(programs)}-{megabytes}.data"
    if not path.exists():
        rate = min(15000, int(megabytes * 1e6 / SAMPLE_BYTES / SECONDS_EACH / len(programs)))
        each = "; ".join(f"timeout {2 * SECONDS_EACH} {shlex.join(workload(name))} >/dev/null" for name in programs)
        run("perf", "record", "-q", "-N", "-e", "cpu-clock:u", "-F", rate, "-m", 4096, "--call-graph", "dwarf",
            f"--max-size={megabytes}M", "-o", f"{path}.part", "sh", "-c", f"while :; do {each}; done", status=None)
        os.rename(f"{path}.part", path)
    return path


def anonymous_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next((int(line.split()[1]) / 1024 for line in lines if line.startswith("RssAnon")), 0)


def measure(*command: object) -> tuple[float, float, float]:
    """Wall and CPU seconds, and the most memory seen that no file backs."""
    start, heap = time.monotonic(), 0.0
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        heap = max(heap, anonymous_megabytes(process.pid))
        time.sleep(0.005)
    process.returncode = ended[1]
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return time.monotonic() - start, ended[2].ru_utime + ended[2].ru_stime, heap


def compare(data: Path) -> None:
    samply = os.environ.get("SAMPLY") or shutil.which("samply")
    ours = min(measure(TRUESTACK, "report", data, "-f", "folded") for _ in range(3))
    results = {"truestack report": ours}
    with tempfile.TemporaryDirectory() as folder:
        if samply:
            results["samply import"] = min(
                measure(samply, "import", "--save-only", "-o", f"{folder}/profile.json", data) for _ in range(3))
    results["perf script --no-inline"] = measure("perf", "script", "--no-inline", "-i", data)
    for name, (wall, cpu, heap) in results.items():
        print(f"{name:24} {wall:6.2f} s ({wall / ours[0]:5.1f}x)  CPU {cpu:6.2f} s ({cpu / ours[1]:5.1f}x)"
              f"  heap {heap:4.0f} MB")


def main() -> None:
    for programs in SETS:
        data = recording(programs, int(sys.argv[1]) if len(sys.argv) > 1 else 250)
        print(f"{data.stat().st_size / 1e6:.0f} MB of {', '.join(programs)}")
        compare(data)


if __name__ == "__main__":
    main()
