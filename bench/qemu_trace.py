"""How much longer a program takes under `truestack trace` than under QEMU alone.

Usage: qemu_trace.py [TARGET...]. The time is the whole command's, writing the result included.
"""

import sys
import tempfile
from pathlib import Path

from harness import SOURCE, TARGETS, TRUESTACK, run
from timing import measure

WORKLOADS = ("ackermann", "fibonacci", "qsort", "printf", "longjmp+fibonacci")
DEFAULT_TARGETS = ("arm", "aarch64", "ppc64le")


def main() -> None:
    print(f"{'target':9}{'workload':19}{'QEMU':>7}{'trace':>8}{'wall':>7}{'CPU':>7}")
    with tempfile.TemporaryDirectory() as folder:
        program, output = Path(folder, "calls"), Path(folder, "out.callgrind")
        for target in (TARGETS[name] for name in sys.argv[1:] or DEFAULT_TARGETS):
            run(target.tool("gcc"), "-O2", "-o", program, SOURCE / "bench/programs/calls.c")
            for workload in WORKLOADS:
                alone = measure(*target.runner, program, workload, runs=3)
                traced = measure(TRUESTACK, "trace", "-o", output, program, workload, runs=3)
                print(
                    f"{target.name:9}{workload:19}{alone.wall:6.2f}s{traced.wall:7.2f}s"
                    f"{traced.wall / alone.wall:6.2f}x{traced.cpu / alone.cpu:6.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
