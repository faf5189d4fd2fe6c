"""How much longer a program takes under `truestack trace` than under QEMU alone.

Usage: qemu_trace.py [TARGET...]. The time is the whole command's, writing the result included.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

from harness import SOURCE, TARGETS, TRUESTACK, run

WORKLOADS = ("ackermann", "fibonacci", "qsort", "printf", "longjmp+fibonacci")
DEFAULT_TARGETS = ("arm", "aarch64", "ppc64le")
REPEATS = 2


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(*command: object) -> tuple[float, float]:
    """The least wall time of a few runs, and that run's CPU time."""
    times = []
    for _ in range(REPEATS):
        wall, cpu = time.monotonic(), children_cpu()
        run(*command)
        times.append((time.monotonic() - wall, children_cpu() - cpu))
    return min(times)


def main() -> None:
    print(f"{'target':9}{'workload':19}{'QEMU':>7}{'trace':>8}{'wall':>7}{'CPU':>7}")
    with tempfile.TemporaryDirectory() as folder:
        program, output = Path(folder, "calls"), Path(folder, "out.callgrind")
        for target in (TARGETS[name] for name in sys.argv[1:] or DEFAULT_TARGETS):
            run(target.tool("gcc"), "-O2", "-o", program, SOURCE / "bench/programs/calls.c")
            for workload in WORKLOADS:
                alone = measure(f"qemu-{target.qemu}", "-L", target.sysroot, program, workload)
                traced = measure(TRUESTACK, "trace", "--qemu", f"qemu-{target.qemu}", "-o", output, program, workload)
                print(
                    f"{target.name:9}{workload:19}{alone[0]:6.2f}s{traced[0]:7.2f}s"
                    f"{traced[0] / alone[0]:6.2f}x{traced[1] / alone[1]:6.2f}x",
                    flush=True,
                )


if __name__ == "__main__":
    main()
