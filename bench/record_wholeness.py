"""The share of samples whose stacks are whole, with BPF and without, and the recorder's peak memory.

Usage: record_wholeness.py [--perf] [WORKLOAD...]

--perf adds `perf record --call-graph dwarf`, whose stacks count as whole if they reach libc's start
of a process or thread. That takes a few minutes.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import TRUESTACK, run
from recording import all_stacks, build, status_of, whole_share, workload, workloads

ROOTS = re.compile(r"__libc_start_|start_thread|clone3?\b|runtime\.(goexit|mstart)")


def record(prefix: list[str], command: list[str], profile: Path) -> tuple[float, int, float]:
    """The whole share, the number of samples, and the peak in MB as of just before the exit."""
    peak = 0
    words = [*prefix, str(TRUESTACK), "record", "-o", str(profile), "--", *command]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as recorder:
        while recorder.poll() is None:
            try:
                peak = int(status_of(recorder.pid, "VmHWM"))
            except StopIteration:
                pass
            time.sleep(0.005)
    assert recorder.returncode == 0, command
    stacks = all_stacks(profile)
    return whole_share(stacks), sum(stacks.values()), peak / 1024


def perf_share(command: list[str], data: Path) -> float:
    run("perf", "record", "-q", "-e", "cpu-clock:u", "-F", 999, "--call-graph", "dwarf", "-o", data, "--", *command)
    samples = run("perf", "script", "--no-inline", "-F", "tid,ip,sym", "-i", data).stdout.strip().split("\n\n")
    return sum(bool(ROOTS.search(sample)) for sample in samples) / len(samples)


def main() -> None:
    with_perf = "--perf" in sys.argv
    print(f"{'workload':10} {'samples':>8} {'BPF':>8} {'no BPF':>8} {'peak MB':>8}" + with_perf * f" {'perf':>8}")
    with tempfile.TemporaryDirectory() as folder:
        deny = str(build("deny", Path(folder)))
        for name in [word for word in sys.argv[1:] if word != "--perf"] or workloads():
            command = workload(name)
            default, count, peak = record([], command, Path(folder, "profile.pb.gz"))
            copies, _, _ = record([deny, "bpf"], command, Path(folder, "profile.pb.gz"))
            perf = f" {perf_share(command, Path(folder, 'perf.data')):8.2%}" if with_perf else ""
            print(f"{name:10} {count:8} {default:8.2%} {copies:8.2%} {peak:8.0f}{perf}", flush=True)


if __name__ == "__main__":
    main()
