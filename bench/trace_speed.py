"""Times `truestack trace` beside Callgrind and the program alone, and compares their output and memory.

With no names it runs the quick programs, in under a minute. --all adds the long workloads, for
which Callgrind needs about six minutes.
"""

import argparse
import hashlib
import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from harness import SOURCE, TRUESTACK, run
from recording import workload

QUICK = ["true", "swapcontext", "switch-ret", "switch-jmp", "longjmp", "throw"]
WORKLOADS = ["lua", "sqlite", "zstd", "python", "cc1plus", "gmp", "x264"]


@dataclass
class Measure:
    wall: float
    cpu: float
    megabytes: float  # The largest resident set of any one process.
    output: str


def measure(command: list[str], folder: Path) -> Measure:
    """Memory comes from GNU time, since a child of Python would start with Python's."""
    with open(folder / "output", "w+b") as output:
        start = time.perf_counter()
        process = subprocess.Popen(["/usr/bin/time", "-f", "%M", "-o", folder / "memory", *command],
                                   stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - start
        process.returncode = status
        if status:
            raise SystemExit(f"{' '.join(command)} failed")
        output.seek(0)
        return Measure(wall, usage.ru_utime + usage.ru_stime, int((folder / "memory").read_text()) / 1024,
                       hashlib.file_digest(output, "sha256").hexdigest())


def command_of(name: str, folder: Path) -> list[str]:
    if name == "true":
        return ["/bin/true"]
    if name not in QUICK:
        return workload(name)
    source = "throws.cc" if name == "throw" else "switches.c"
    run("g++" if name == "throw" else "gcc", "-O2", "-o", folder / name, SOURCE / "bench/programs" / source)
    return [str(folder / name), name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(QUICK)}, or of bench/workload's")
    parser.add_argument("--all", action="store_true", help=f"the quick ones, and {', '.join(WORKLOADS)}")
    parser.add_argument("--stacks", action="store_true", help="trace with --stacks")
    options = parser.parse_args()
    print(f"{'':12}{'alone':>8}{'trace':>8}{'Callgrind':>10}{'faster':>8}{'by CPU':>8}"
          f"{'trace MB':>10}{'Callgrind MB':>14}  output")
    ratios = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tracer = [str(TRUESTACK), "trace", *["--stacks"] * options.stacks, "-o", f"{folder}/ours.callgrind", "--"]
        tools = [list[str](), tracer, ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/theirs"]]
        for name in options.names or QUICK + WORKLOADS * options.all:
            command = command_of(name, folder)
            alone, ours, theirs = (
                min((measure(tool + command, folder) for _ in range(5 if name == "true" else 1)), key=lambda m: m.wall)
                for tool in tools)
            print(f"{name:12}{alone.wall:7.2f}s{ours.wall:7.2f}s{theirs.wall:9.2f}s{theirs.wall / ours.wall:7.1f}x"
                  f"{theirs.cpu / ours.cpu:7.1f}x{ours.megabytes:10.0f}{theirs.megabytes:14.0f}  "
                  f"{'same' if ours.output == alone.output else 'DIFFERENT'}", flush=True)
            if name in WORKLOADS:
                ratios.append((theirs.wall / ours.wall, theirs.cpu / ours.cpu))
    if ratios:
        wall, cpu = (statistics.geometric_mean(column) for column in zip(*ratios))
        print(f"{'geometric mean of the workloads':38}{wall:7.1f}x{cpu:7.1f}x")


if __name__ == "__main__":
    main()
