"""Source lines and inlined frames: agreement with addr2line, and speed beside it and perf script."""

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

from frame_oracles import LOOKUP, addr2line_frames, instructions, our_frames
from harness import SOURCE, run, truestack

LIBC = Path("/usr/lib/x86_64-linux-gnu/libc.so.6")
PROGRAM = SOURCE / "tests/symbols/programs/inlined.cc"


def seconds(job: Callable[[], object]) -> float:
    """The best of three, by the clock: perf does not wait for the addr2line that it starts."""
    return min(timeit.repeat(job, number=1, repeat=3))


def agreement(program: Path, tool: str) -> None:
    addresses = instructions(program)
    pairs = zip(our_frames(program, addresses), addr2line_frames(program, addresses, tool))
    places = [[[place for _, place in stack] for stack in pair] for pair in pairs if not pair[1][0][1].endswith(":0")]
    print(f"{program.name}: {sum(a == b for a, b in places)} of {len(places)} instructions agree with {tool} -i")


def speed(count: int) -> None:
    everywhere = instructions(LIBC)
    text = "".join(f"{address:#x}\n" for address in everywhere[:: len(everywhere) // count])
    ours = seconds(lambda: run(LOOKUP, LIBC, input=text))
    print(f"{count} addresses in libc: {ours * 1000:.0f} ms", end="")
    for tool in "addr2line", "llvm-addr2line":
        theirs = seconds(lambda: run(tool, "-fiC", "-e", LIBC, input=text))
        print(f"; {tool} takes {theirs / ours:.1f} times as long", end="")
    print()


def beside_perf(program: Path, *arguments: object) -> None:
    data = program.with_name("perf.data")
    options = "-qN -e cpu-clock:u -F 999 --call-graph dwarf".split()
    run("perf", "record", *options, "-o", data, program, *arguments)
    ours = seconds(lambda: truestack("report", data, "-f", "folded"))
    theirs = seconds(lambda: run("perf", "script", "-i", data))
    size = data.stat().st_size >> 20
    print(f"{program.name}, {size} MiB: report {ours * 1000:.0f} ms; perf script takes {theirs / ours:.1f} times that")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for version, tool in (4, "addr2line"), (5, "llvm-addr2line"):
            program = Path(folder) / f"dwarf-{version}"
            run("g++", "-O2", f"-gdwarf-{version}", PROGRAM, "-o", program)
            agreement(program, tool)
        speed(20)
        speed(20000)
        beside_perf(program, 500)
        run("g++", "-O2", "-g", SOURCE / "bench/programs/words.cc", "-o", Path(folder) / "words")
        beside_perf(Path(folder) / "words")


if __name__ == "__main__":
    main()
