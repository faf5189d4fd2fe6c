"""Runs the static build's `record` and `stack` on real ARM and PowerPC kernels, and checks the demo's stacks.

Usage: record_guests.py [armhf|arm64|ppc64el ...]

The first run builds truestack for each guest, which takes a few minutes. The demo runs stripped,
and is named afterwards, on this machine, from the unstripped file.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from harness import SOURCE, folded, run, truestack
from recording import PROGRAMS, Stacks

TRIPLETS = {"armhf": "arm-linux-gnueabihf", "arm64": "aarch64-linux-gnu", "ppc64el": "powerpc64le-linux-gnu"}
WAYS = {"default": "./truestack record", "stops": "./truestack record --capture stop",
        "timers": "./deny perf ./truestack record"}
TRUE = re.compile(
    r"(_start;)?__libc_start_main;([^;]+;)?main("
    r";process_image(;smooth(;blur_row|;sum_row)?)?"
    r"|;run_nest(;nest_outer(;nest_middle(;nest_inner)?)?)?"
    r"|;run_ackermann(;ackermann){0,28}"
    r"|;sort_keys(;qsort[^;]*(;(?!compare_keys|main|sort_keys)[^;]+)*(;compare_keys)?)?"
    r")?(;(ld[^;]*\.so|_dl_)[^;]*)*"  # The loader binds a function at its first call.
)
OWN = re.compile(r"process_image|smooth|_row|nest|ackermann|_keys")
CHECKS = """
./deny bpf ./truestack record -o /tmp/out ./ignorer 2>/dev/null >ignorer.txt
./deny perf ./truestack record -o /tmp/out ./ignorer 2>/dev/null >>ignorer.txt
./demo 100000 & sleep 1; ./truestack stack -p $! >stack.txt; kill $!
"""


def judge(stacks: Stacks) -> str:
    """Of the samples in the demo's own work, the shares that are true, cut and false."""
    shares = {"true": 0, "cut": 0, "false": 0}
    for stack, weight in stacks.items():
        line = ";".join(re.sub(r"_\[.\]$", "", frame) for frame in stack if not frame.endswith("_[k]"))
        if OWN.search(line):
            shares["cut" if line.startswith("[cut") else "true" if TRUE.fullmatch(line) else "false"] += weight
    total = sum(shares.values())
    return f"{total:5} samples " + " ".join(f"{count / total:7.2%} {name}" for name, count in shares.items())


def try_guest(architecture: str, folder: Path) -> None:
    triplet, demo = TRIPLETS[architecture], SOURCE / "examples/demo"
    data, unstripped = folder / "data", folder / "sysroot/data/demo"
    data.mkdir()
    unstripped.parent.mkdir(parents=True)
    shutil.copy(run(SOURCE / "scripts/build-static", architecture, timeout=None).stdout.splitlines()[-1], data)
    run(f"{triplet}-gcc", "-O2", "-o", unstripped, demo / "demo.c", demo / f"demo-{architecture}.S")
    run(f"{triplet}-strip", "-o", data / "demo", unstripped)
    for name in ("deny", "ignorer"):
        run(f"{triplet}-gcc", "-O2", "-D_GNU_SOURCE", "-o", data / name, PROGRAMS / f"{name}.c")
    script = "\n".join(f"{command} -o {way}.pb.gz ./demo 100 >/dev/null" for way, command in WAYS.items())
    run(SOURCE / "bench/boot-guest", architecture, data, script + CHECKS)

    for way in WAYS:
        report = truestack("report", data / f"{way}.pb.gz", "--sysroot", folder / "sysroot", "-f", "folded", "--marks")
        assert ("Timers were used" in report.stderr) == (way == "timers"), report.stderr
        print(f"{architecture:8} {way:7} {judge(folded(report.stdout))}", flush=True)
    failures = (data / "ignorer.txt").read_text().count("failed")
    whole = "__libc_start_main" in (data / "stack.txt").read_text()
    print(f"{architecture:8} {failures} calls cut short by ignored signals; `stack` reaches the root: {whole}")


def main() -> None:
    for architecture in sys.argv[1:] or TRIPLETS:
        with tempfile.TemporaryDirectory() as folder:
            try_guest(architecture, Path(folder))


if __name__ == "__main__":
    main()
