"""What recording costs, profile written, against the program alone and against perf.

Usage: record_overhead.py [--rounds N] [--perf] [--long | WORKLOAD...]

The floor is `perf record` with no stacks, less the time that it takes for `true`.
The ways take turns, and each figure is the median of its rounds. --long runs two programs of about 10 s,
one whose stacks fit a copy and one whose stacks do not. --perf adds `perf record --call-graph dwarf`
followed by `perf script --no-inline`, and takes a few minutes.
"""

import argparse
import shlex
import tempfile
from statistics import geometric_mean, median

from harness import TRUESTACK
from recording import workload, workloads
from timing import Cost, measure

FLOOR = "perf record -q -N -B --no-bpf-event -F 999 -e cpu-clock --"


def lengthened(name: str, folder: str) -> list[str]:
    """A workload whose work is repeated, in one process, for about 10 s."""
    command = workload(name)
    times = max(1, round(10 / measure(*command, cwd=folder).cpu))
    if name == "lua":
        return [*command[:-1], f"for _ = 1, {times} do {command[-1]} end"]
    return [command[0], "-c", f"import runpy\nfor _ in range({times}): runpy.run_path({command[1]!r})"]


def compare(name: str, command: list[str], options: argparse.Namespace, folder: str) -> float:
    line = shlex.join(command)
    lines = [line, f"{shlex.quote(str(TRUESTACK))} record -- {line}", f"{FLOOR} {line}"]
    if options.perf:
        lines.append(f"perf record -q -F 999 --call-graph dwarf -- {line} && perf script --no-inline")
    fixed = measure("sh", "-c", f"{FLOOR} true", cwd=folder, runs=2)
    rounds = [[measure("sh", "-c", each, cwd=folder) for each in lines] for _ in range(options.rounds)]
    for costs in rounds:
        costs[2] = Cost(costs[2].wall - fixed.wall, costs[2].cpu - fixed.cpu, 0)
    ratios = [median(costs[tool].wall / costs[0].wall for costs in rounds) for tool in range(1, len(lines))]
    added = [median(costs[tool].cpu - costs[0].cpu for costs in rounds) for tool in range(1, len(lines))]
    figures = "".join(f" {ratio:9.3f}x {cpu * 1000:9.0f}" for ratio, cpu in zip(ratios, added))
    print(f"{name:10} {median(costs[0].wall for costs in rounds):7.2f}{figures}", flush=True)
    return ratios[0]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--perf", action="store_true")
    parser.add_argument("--long", action="store_true")
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    columns = "".join(f" {tool:>10} {'+CPU ms':>9}" for tool in ["truestack", "floor"] + options.perf * ["perf"])
    print(f"{'workload':10} {'alone s':>7}{columns}")
    with tempfile.TemporaryDirectory() as folder:
        if options.long:
            for name in ("lua", "python"):
                compare(name, lengthened(name, folder), options, folder)
        else:
            ratios = [compare(name, workload(name), options, folder) for name in options.names or workloads()]
            print(f"geometric mean {geometric_mean(ratios):13.3f}x")


if __name__ == "__main__":
    main()
