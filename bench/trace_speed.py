"""Times `truestack trace` beside Callgrind and the program alone, and compares their output and memory.

With no names it runs the quick programs, in two minutes. --all adds the long workloads, for
which Callgrind needs about six minutes, or twenty with --simulate.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from harness import SOURCE, TRUESTACK, run
from recording import workload
from timing import Cost, measure

QUICK = ["true", "swapcontext", "switch-ret", "switch-jmp", "longjmp", "throw"]
WORKLOADS = ["lua", "sqlite", "zstd", "python", "cc1plus", "gmp", "x264", "perl"]
SCRIPT = "for i in $(seq 40); do echo a b | tr a c | sed s/b/d/ | grep -c c; cat /etc/passwd; basename /a/b; done"
SQL = """create table t as with recursive c(x) as (select 1 union all select x + 1 from c where x < 100000)
    select x, printf('%08x', x * 2654435761 % 4294967296) h from c;
    create index i on t(h); select count(*) from t a join t b on a.h = b.h;"""
OWN = {"true": ["/bin/true"], "script": ["bash", "-c", SCRIPT],
       "perl": ["perl", str(SOURCE / "bench/programs/trace_hashes.pl")],
       "short-lua": ["lua5.4", "-e", "function f(n) return n < 2 and n or f(n-1) + f(n-2) end print(f(31))"],
       "short-sqlite": ["sqlite3", ":memory:", SQL], "short-gzip": ["gzip", "-c", "/usr/bin/perl"]}


def cost_and_output(command: list[str], runs: int) -> tuple[Cost, bytes]:
    with tempfile.TemporaryFile() as output:
        cost = measure(*command, runs=runs, stdout=output)
        output.seek(0)
        return cost, output.read()


def command_of(name: str, folder: Path) -> list[str]:
    if name in OWN:
        return OWN[name]
    if name not in QUICK:
        return workload(name)
    source = "throws.cc" if name == "throw" else "switches.c"
    run("g++" if name == "throw" else "gcc", "-O2", "-o", folder / name, SOURCE / "bench/programs" / source)
    return [str(folder / name), name]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*",
                        help=f"any of {', '.join(QUICK)}, {', '.join(OWN)}, or of bench/workload's")
    parser.add_argument("--all", action="store_true", help=f"the quick ones, and {', '.join(WORKLOADS)}")
    parser.add_argument("--stacks", action="store_true", help="trace with --stacks")
    parser.add_argument("--simulate", action="store_true", help="both tools simulate caches and branches")
    options = parser.parse_args()
    print(f"{'':12}{'alone':>8}{'trace':>8}{'Callgrind':>10}{'faster':>8}{'by CPU':>8}"
          f"{'trace MB':>10}{'Callgrind MB':>14}  output")
    ratios = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        common = ["--trace-children=yes", *["--cache-sim=yes", "--branch-sim=yes"] * options.simulate]
        tools = [list[str](),
                 [str(TRUESTACK), "trace", *common, *["--stacks"] * options.stacks, "-o", f"{folder}/ours.callgrind"],
                 ["valgrind", "--tool=callgrind", *common, f"--callgrind-out-file={folder}/theirs.%p"]]
        for name in options.names or QUICK + [*WORKLOADS, "script"] * options.all:
            command = command_of(name, folder)
            (alone, expected), (ours, output), (theirs, _) = (
                cost_and_output(tool + command, 3 if name in QUICK else 1) for tool in tools)
            print(f"{name:12}{alone.wall:7.2f}s{ours.wall:7.2f}s{theirs.wall:9.2f}s{theirs.wall / ours.wall:7.1f}x"
                  f"{theirs.cpu / ours.cpu:7.1f}x{ours.megabytes:10.0f}{theirs.megabytes:14.0f}  "
                  f"{'same' if output == expected else 'DIFFERENT'}", flush=True)
            if name in WORKLOADS:
                ratios.append((theirs.wall / ours.wall, theirs.cpu / ours.cpu))
    if ratios:
        wall, cpu = (statistics.geometric_mean(column) for column in zip(*ratios))
        print(f"{'geometric mean of the workloads':38}{wall:7.1f}x{cpu:7.1f}x")


if __name__ == "__main__":
    main()
