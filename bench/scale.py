"""Every command and library call beside its fastest peer: on a small input, a usual one and one ten times larger.

Usage: scale.py [FAMILY...]

`ratio` is our time over the peer's, and `growth` is our time on the
large input over that on the usual one: above 10, time grows faster than the input.
"""

import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, SOURCE, TARGETS, TRUESTACK, run
from profiles import folded_text
from reports import make_stacks
from stack import waiting_threads
from timing import Cost, measure

SIZES = ("small", "usual", "large")
PERL = "for (1..$ARGV[0]) { my %h; $h{$_ * 7919 % 10007} .= $_ for 1..500; join ',', sort map { s/1/x/gr } values %h }"


class Pair(NamedTuple):
    """Command lines for the shell, run in a folder where `truestack` is ours."""

    job: str
    ours: str
    peer: str
    theirs: str


def recording(size: int, _: Path) -> Iterator[Pair]:
    program = f"perl rounds.pl {(20, 2000, 20000)[size]}"
    perf = f"perf record -q -F 999 --call-graph dwarf -- {program}"
    yield Pair("record", f"truestack record -- {program}", "perf record", perf)
    yield Pair("report perf.data", "truestack report perf.data -f folded", "perf script", "perf script --no-inline")


def tracing(size: int, _: Path) -> Iterator[Pair]:
    program = f"perl rounds.pl {(1, 200, 2000)[size]}"
    callgrind = f"valgrind --tool=callgrind --callgrind-out-file=theirs {program}"
    yield Pair("trace", f"truestack trace -- {program}", "Callgrind", callgrind)
    yield Pair("trace --stacks", f"truestack trace --stacks -- {program}", "Callgrind", callgrind)
    simulate = "--cache-sim=yes --branch-sim=yes"
    yield Pair("trace, simulating", f"truestack trace {simulate} -- {program}", "Callgrind",
               callgrind.replace("--tool=callgrind", f"--tool=callgrind {simulate}"))
    yield Pair("report Callgrind", "truestack report theirs", "callgrind_annotate", "callgrind_annotate theirs")


def emulating(size: int, folder: Path) -> Iterator[Pair]:
    target = TARGETS["aarch64"]
    run(target.tool("gcc"), "-O2", SOURCE / "bench/programs/tables.c", "-o", folder / "tables")
    program = f"./tables {(1, 100, 1000)[size]}"
    yield Pair("trace under QEMU", f"truestack trace -- {program}", "QEMU alone", " ".join([*target.runner, program]))


def reporting(size: int, folder: Path) -> Iterator[Pair]:
    for name in "a", "b":
        (folder / f"{name}.folded").write_text(folded_text(make_stacks((200, 10_000, 100_000)[size], seed=ord(name))))
        run(TRUESTACK, "report", folder / f"{name}.folded", "-o", folder / f"{name}.pb.gz")
    pprof = f"{run('go', 'env', 'GOTOOLDIR').stdout.strip()}/pprof -symbolize=none"
    for ours, theirs in ("text", "top"), ("graph", "tree"), ("folded", "traces"), ("dot", "dot"), ("pprof", "proto"):
        yield Pair(f"report -f {ours}", f"truestack report a.pb.gz -f {ours} -o out", "pprof",
                   f"{pprof} -{theirs} -output out a.pb.gz")
    flames = "perl /usr/share/perl5/Devel/NYTProf/flamegraph.pl a.folded"
    for page in "svg", "html":
        yield Pair(f"report -f {page}", f"truestack report a.folded -o out.{page}", "flamegraph.pl", flames)
    yield Pair("diff", "truestack diff a.pb.gz b.pb.gz", "pprof", f"{pprof} -top -diff_base a.pb.gz b.pb.gz")


def reading(size: int, _: Path) -> Iterator[Pair]:
    file = ("/usr/bin/tar", "/usr/bin/git", run("gcc", "-print-prog-name=lto1").stdout.strip())[size]
    for job in "functions", "depth", "check", "fix -o out":
        yield Pair(job.split()[0], f"truestack {job} {file}", "objdump -d", f"objdump -d {file}")
    yield Pair("rules", f"truestack rules {file}", "objdump -d", f"objdump -d {file}")


def mending(size: int, folder: Path) -> Iterator[Pair]:
    choose = random.Random(1)
    functions = (f"int f{n}(int a) {{ int b[{choose.randrange(1, 99)}]; return a ? g(b) + a : g(b + 1) * g(0); }}"
                 for n in range((5, 500, 5000)[size]))
    (folder / "many.c").write_text("int g(int *);\n" + "\n".join(functions))
    run("gcc", "-O1", "-S", "-fno-asynchronous-unwind-tables", "many.c", cwd=folder)
    yield Pair("fix assembly", "truestack fix many.s -o fixed.s", "assembling it", "gcc -c many.s")


def stacking(size: int, folder: Path) -> Iterator[Pair]:
    command = waiting_threads((0, 20, 200)[size])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        process.stdout.readline()
        yield Pair("stack -p", f"truestack stack -p {process.pid}", "eu-stack", f"eu-stack -s -i -p {process.pid}")
        run("gdb", "-nx", "-batch", "--readnever", "-p", process.pid, "-ex", f"gcore {folder}/core")
    yield Pair("stack CORE", "truestack stack core", "eu-stack", "eu-stack -s -i --core core")


def calling(size: int, folder: Path) -> Iterator[Pair]:
    run("gcc", "-O2", f"-I{SOURCE}/include", SOURCE / "bench/programs/library_calls.c", "-o", folder / "calls",
        f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltruestack", "-lunwind")
    for call, turns in ("backtrace", 200_000), ("backtrace_from", 2000), ("return_address", 200_000), \
                       ("print_backtrace", 200), ("function_at", 100_000):
        amount = (10, 1000, 10_000)[size] if call == "function_at" else (4, 40, 400)[size]
        ours, theirs = (f"./calls {call} {who} {amount} {turns}" for who in ("truestack", "peer"))
        yield Pair(f"{call}()", ours, "glibc" if call == "print_backtrace" else "libunwind", theirs)


Family = Callable[[int, Path], Iterator[Pair]]
FAMILIES: list[Family] = [recording, tracing, emulating, reporting, reading, mending, stacking, calling]


def cost_of(line: str, folder: Path) -> Cost:
    """Short runs are repeated. `check` exits with 1 when it has findings."""
    command = line.replace("truestack ", f"{TRUESTACK} ", line.startswith("truestack ")).split()
    statuses = (0, 1) if line.startswith("truestack check") else (0,)
    first = measure(*command, statuses=statuses, cwd=folder)
    return first if first.wall > 1 else min(first, measure(*command, runs=2, statuses=statuses, cwd=folder))


def compare(family: Family, folder: Path) -> None:
    rows: dict[tuple[str, str], list[tuple[Cost, Cost]]] = {}
    for size in range(len(SIZES)):
        peers: dict[str, Cost] = {}
        for pair in family(size, folder):
            peers[pair.theirs] = peers.get(pair.theirs) or cost_of(pair.theirs, folder)
            rows.setdefault((pair.job, pair.peer), []).append((cost_of(pair.ours, folder), peers[pair.theirs]))
    for (job, peer), costs in rows.items():
        cells = (f"{ours.wall:7.3f} {ours.wall / theirs.wall:5.2f} {ours.megabytes:4.0f}/{theirs.megabytes:<4.0f}"
                 for ours, theirs in costs)
        print(f"{job:18}{peer:18}", *cells, f"{costs[2][0].wall / costs[1][0].wall:6.1f}", flush=True)


def main() -> None:
    print(f"{'':36}", *(f"{size + ' s':>7} ratio {'MB/peer':9}" for size in SIZES), "growth")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "rounds.pl").write_text(PERL)
        for family in FAMILIES:
            if family.__name__ in sys.argv[1:] or not sys.argv[1:]:
                compare(family, Path(folder))


if __name__ == "__main__":
    main()
