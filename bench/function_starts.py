"""How well `truestack functions` finds functions in static programs with no symbols and no tables.

Usage: function_starts.py [TARGET ...]

Each program is part of the project's core and much of the C library. The truth is the typed symbols
that were stripped, less cold parts.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from harness import SOURCE, TARGETS, run, truestack
from true_extents import Score, score, strip, true_sizes

FILES = "base/arena base/reader base/sort image/cfi image/cfi_program image/dwarf_expression image/image image/symbols"
COMPILERS = "gcc", "clang"
LEVELS = "-O0", "-O2", "-Os"


def measure(name: str, compiler: str, level: str) -> Score:
    target = TARGETS[name]
    driver = [target.tool("gcc")] if compiler == "gcc" else ["clang", f"--target={target.triplet}"]
    sources = [SOURCE / f"src/core/{file}.c" for file in [*FILES.split(), "isa/linkage"]]
    sources.append(SOURCE / "bench/programs/libc-user.c")
    with tempfile.TemporaryDirectory(prefix="truestack-") as folder:
        program = Path(folder) / "program"
        run(*driver, level, "-w", "-static", "-I", SOURCE / "src", *sources, "-lm", "-o", program)
        found = json.loads(truestack("functions", "--json", strip(target, program)).stdout)
        return score(true_sizes(target, program), found)


def main() -> None:
    print(f"{'':8} {'functions':>11} {'worst F1':>9} {'mean F1':>8} {'worst exact size':>17}")
    with ThreadPoolExecutor(2) as pool:
        for name in sys.argv[1:] or TARGETS:
            scores = list(pool.map(measure, *zip(*product([name], COMPILERS, LEVELS))))
            counts, f1s = [found.functions for found in scores], [found.f1 for found in scores]
            exact = min(found.exact for found in scores)
            print(f"{name:8} {min(counts):6}-{max(counts)} {min(f1s):9.4f} {sum(f1s) / len(f1s):8.4f} {exact:17.2%}")


if __name__ == "__main__":
    main()
