"""How far measured shares are from those that the programs' own clocks give, in percentage points.

Usage: record_shares.py [--perf] [--wall]

Each program has two parts of about equal length. "user" is the default for an ordinary user, with the
part of all the time that is [not sampled] after it. --wall gives the worst relative error of any
function's elapsed time instead. Run it as root.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from harness import TRUESTACK, run
from recording import all_stacks, build, clock_readings, weight_under

CPU_CASES = {
    "5,000 threads of 0.2 ms": "threads 5000 0.0002",
    "1,000 threads of 0.8 ms": "threads 1000 0.0008",
    "300 threads of 3 ms": "threads 300 0.003",
    "3,000 processes of 0.2 ms": "processes 3000 0.0002",
    "2 busy threads": "crowd 2 0.5",
    "200 busy threads": "crowd 200 0.008",
    "2,000 busy threads": "crowd 2000 0.0015",
    "system calls": "calls 80 0.01",
    "system calls under 200 KB": "calls 80 0.01 200",
    "page faults": "faults 80 0.01",
}
WALL_CASES = {"waits of 2 and 300 ms, and 3 threads on a CPU": "parts", "8,000 sleepers": "crowd 8000"}
NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]


def error_of(printed: str, first: int, second: int) -> float:
    clocks = clock_readings(printed)
    return 100 * (second / (first + second) - clocks["second"] / sum(clocks.values()))


def perf_error(command: list[object], data: Path) -> float:
    """With the smallest copies that reach `second` in a shallow stack."""
    printed = run("perf", "record", "-q", "-F", 999, "--call-graph", "dwarf,2048", "-o", data, *command).stdout
    stacks = run("perf", "script", "--no-inline", "-F", "ip,sym", "-i", data).stdout
    return error_of(printed, *(len(re.findall(rf" {part}\n", stacks)) for part in ("first", "second")))


def main() -> None:
    wall = "--wall" in sys.argv
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o777)
        program, profile = build("waiter" if wall else "halves", folder), folder / "profile.pb.gz"
        record = [shutil.copy(TRUESTACK, folder), "record", *["--wall"] * wall, "-o", profile]
        ways: dict[str, list[object]] = {"BPF": [], "user": [*NOBODY], "timers": [build("deny", folder), "perf"]}
        for label, arguments in (WALL_CASES if wall else CPU_CASES).items():
            line = f"{label:28}"
            for way, prefix in ways.items():
                profile.unlink(missing_ok=True)
                printed = run(*prefix, *record, program, *arguments.split()).stdout
                stacks, clocks = all_stacks(profile), clock_readings(printed)
                if wall:
                    error = max(100 * abs(weight_under(stacks, part) / 999 / clocks[part] - 1) for part in clocks)
                else:
                    error = error_of(printed, weight_under(stacks, "first"), weight_under(stacks, "second"))
                line += f"  {way} {error:+5.1f} ({weight_under(stacks, '[not sampled]') / sum(stacks.values()):4.0%})"
            if "--perf" in sys.argv and not wall:
                line += f"  perf {perf_error([program, *arguments.split()], folder / 'perf.data'):+5.1f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
