"""Lockstep: unwinds before every instruction of whole programs, and compares with the true stack.

Usage: unwinding.py [-v] [TARGET | library]...      -v lists the places that are most often cut or wrong.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import foreign
from harness import NATIVE, TARGETS, Target, run
from lockstep import BOOST, CXX_RUNTIME, PROGRAMS, SPLIT, STEPPED, Outcome, lockstep, native_lockstep

ROUNDS = 2


def programs(target: Target, folder: Path) -> Iterator[tuple[Path, str]]:
    """Each program, and where its libraries are."""
    def built(driver: list[str], *arguments: object) -> Path:
        program = folder / f"{Path(driver[0]).name}{arguments[0]}-{Path(str(arguments[1])).stem}"
        if driver[0] == "clang":  # It may take a bare-metal gcc's headers and libraries for the target's.
            run(*driver, *arguments, "-w", "-funwind-tables", f"-isystem{target.sysroot}/include", "-fPIE", "-c",
                "-o", folder / "object.o")
            run(target.tool("gcc"), folder / "object.o", "-lm", "-o", program)
        else:
            run(*driver, *arguments, "-w", "-funwind-tables", "-lm", "-o", program)
        return program

    gcc, clang = [target.tool("gcc")], target.clang()
    for driver in (gcc, clang):
        for level in ("-O0", "-O2", "-Os"):
            yield built(driver, level, PROGRAMS / "compiled.c"), ""
    yield built(gcc, "-O2", PROGRAMS / "edges.c", "-no-pie"), ""
    if root := foreign.root(target):
        libraries = root / "usr/lib" / foreign.multiarch(target)
        headers = [f"-idirafter{root}/usr/include/{below}" for below in ("", foreign.multiarch(target))]
        yield built(gcc, "-O2", PROGRAMS / "libraries.c", *headers, libraries / "libgmp.so.10",
                    libraries / "libcrypto.so.3", "-Wl,--allow-shlib-undefined"), str(libraries)
    if target == NATIVE:
        yield built(clang, "-O3", PROGRAMS / "compiled.c", *SPLIT), ""
        yield built(["g++"], "-O2", PROGRAMS / "throws.cc", *CXX_RUNTIME), ""
        yield built(["g++"], "-O2", PROGRAMS / "fibers.cc", *BOOST), ""


def emulated(target: Target, folder: Path) -> tuple[Outcome, Outcome]:
    """With all hidden, and with nothing."""
    hidden, shown = Outcome(), Outcome()
    for program, libraries in programs(target, folder):
        hidden += lockstep(target, program, ROUNDS, hide=True, libraries=libraries)
        shown += lockstep(target, program, ROUNDS, hide=False, libraries=libraries)
    if target == NATIVE:  # Only its table tells the frame of an interpreter that is written in assembly.
        shown += lockstep(target, Path("/usr/bin/luajit"), PROGRAMS / "traces.lua", 200, hide=False)
    return hidden, shown


def in_process(folder: Path) -> tuple[Outcome, Outcome]:
    """The library, in a program that has neither symbols nor tables, and in one that has both."""
    outcomes = []
    for flags in ("-s -fno-asynchronous-unwind-tables", ""):
        run("gcc", "-O2", "-w", *flags.split(), PROGRAMS / "compiled.c", *STEPPED, "-lm", "-o", folder / "stepped")
        outcomes.append(native_lockstep("library", folder / "stepped"))
    return outcomes[0], outcomes[1]


def cells(outcome: Outcome) -> str:
    counts = (outcome.total, outcome.switches, outcome.cuts.total(), outcome.wrongs.total())
    return f"{outcome.right / outcome.total:.4%} of " + " | ".join(f"{count:,}" for count in counts)


def main(arguments: list[str]) -> None:
    print("| target | hidden: right | switch | cut | wrong | with tables: right | switch | cut | wrong |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name in [word for word in arguments if word != "-v"] or [*TARGETS, "library"]:
        with tempfile.TemporaryDirectory() as folder:
            hidden, shown = in_process(Path(folder)) if name == "library" else emulated(TARGETS[name], Path(folder))
        print(f"| {name} | {cells(hidden)} | {cells(shown)} |", flush=True)
        if "-v" in arguments:
            print(f"hidden:{hidden.worst()}\nwith tables:{shown.worst()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
