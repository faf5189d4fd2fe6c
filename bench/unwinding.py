"""Lockstep: unwinds before every instruction of whole programs, and compares with the true stack.

Usage: unwinding.py [-v] [TARGET...]      -v lists the places that are most often cut or wrong.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import foreign
from harness import TARGETS, Target, run
from lockstep import PROGRAMS, Outcome, lockstep


def programs(target: Target, folder: Path) -> Iterator[tuple[Path, str]]:
    """Each program, and where its libraries are."""
    for driver in ([target.tool("gcc")], ["clang", f"--target={target.triplet}"]):
        for level in ("-O0", "-O2", "-Os"):
            program = folder / f"{'clang' if driver[0] == 'clang' else 'gcc'}{level}"
            run(*driver, level, "-w", "-funwind-tables", "-o", program, PROGRAMS / "compiled.c", "-lm")
            yield program, ""
    if root := foreign.root(target):
        program, libraries = folder / "libraries", root / "usr/lib" / foreign.multiarch(target)
        headers = [f"-idirafter{root}/usr/include/{below}" for below in ("", foreign.multiarch(target))]
        run(target.tool("gcc"), "-O2", "-o", program, PROGRAMS / "libraries.c", *headers,
            libraries / "libgmp.so.10", libraries / "libcrypto.so.3", "-Wl,--allow-shlib-undefined")
        yield program, str(libraries)


def shares(outcome: Outcome) -> str:
    return " | ".join(f"{n / outcome.total:.4%}" for n in (outcome.right, outcome.cuts.total(), outcome.wrongs.total()))


def main(arguments: list[str]) -> None:
    print("| target | instructions | hidden: right | cut | wrong | with tables: right | cut | wrong |")
    print("|---|---|---|---|---|---|---|---|")
    for name in [word for word in arguments if word != "-v"] or TARGETS:
        hidden, shown = Outcome(), Outcome()
        with tempfile.TemporaryDirectory() as folder:
            for program, libraries in programs(TARGETS[name], Path(folder)):
                rounds = 2 if foreign.root(TARGETS[name]) else 3
                hidden += lockstep(TARGETS[name], program, rounds, hide=True, libraries=libraries)
                shown += lockstep(TARGETS[name], program, rounds, hide=False, libraries=libraries)
        print(f"| {name} | {hidden.total:,} | {shares(hidden)} | {shares(shown)} |", flush=True)
        if "-v" in arguments:
            print(f"hidden:{hidden.worst()}\nwith tables:{shown.worst()}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
