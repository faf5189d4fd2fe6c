"""Times truestack_backtrace beside libunwind's unw_backtrace and glibc's backtrace, on x86-64."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from harness import BUILD, SOURCE, run

METHODS = ("truestack", "libunwind", "glibc")

# The frames have sizes of many kinds, and so has the code.
POOL = """
typedef int (*function)(const unsigned short *path);
extern const function functions[];
int leaf(const unsigned short *path);
#define FUNCTION(number, bytes, code) \\
    static int f##number(const unsigned short *path) { \\
        volatile char local[bytes]; \\
        local[0] = (char)number; \\
        __asm__ volatile(".nops " #code); \\
        return functions[*path](path + 1) + local[0]; \\
    }
"""


def build(folder: Path, functions: int, flags: list[str]) -> Path:
    choose = random.Random(1)
    lines = [f"FUNCTION({n}, {choose.randrange(8, 200)}, {choose.randrange(1, 100)})" for n in range(functions)]
    lines.append(f"const function functions[] = {{{', '.join(f'f{n}' for n in range(functions))}, leaf}};")
    lines.append(f"const int function_count = {functions};")
    (folder / "pool.c").write_text(POOL + "\n".join(lines) + "\n")
    program = folder / "backtraces"
    run("gcc", "-O2", *flags, folder / "pool.c", f"-I{SOURCE}/include", SOURCE / "bench/programs/backtraces.c",
        "-o", program, f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltruestack", "-lunwind")
    return program


def row(label: str, figures: list[float], digits: int) -> None:
    print(f"{label:44}", *(f"{figure:10.{digits}f}" for figure in figures), f"{figures[0] / figures[1]:10.2f}")


def stress(folder: Path, count: int) -> None:
    programs = SOURCE / "tests/lib/programs"
    plugins = [folder / f"plugin{room}.so" for room in (4, 8)]
    for room, plugin in zip((4, 8), plugins):
        run("gcc", "-O2", "-shared", "-fPIC", f"-DROOM={room}", programs / "plugin.c", "-o", plugin)
    run("g++", "-O2", f"-I{SOURCE}/include", programs / "stress.cc", BUILD / "libtruestack.a", "-lZydis",
        "-o", folder / "stress")
    print(run(folder / "stress", count, *plugins).stdout, end="")


def compare(folder: Path, flags: list[str]) -> None:
    print(f"{'':44}", *(f"{name:>10}" for name in (*METHODS, "ratio")))
    for functions in (256, 2000):
        program = build(folder, functions, flags)
        for stacks in (1, 4096):
            rows = [line.split() for line in run(program, stacks).stdout.splitlines()]
            if len({frames for _, frames, _ in rows}) != 1:
                raise SystemExit(f"the methods found different numbers of frames: {rows}")
            kind = "one stack" if stacks == 1 else f"{stacks} stacks"
            row(f"ns a frame, {kind} of {functions} functions", [float(time) for _, _, time in rows], 2)
    row("µs for the first backtrace",
        [statistics.median(float(run(program, "first", name).stdout) for _ in range(15)) for name in METHODS], 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frame-pointers", action="store_true", help="compile the functions with frame pointers")
    parser.add_argument("--stress", type=int, metavar="COUNT",
                        help="instead, check this many backtraces from a signal amid malloc, dlopen and exceptions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.stress:
            stress(Path(folder), options.stress)
        else:
            compare(Path(folder), ["-fno-omit-frame-pointer"] * options.frame_pointers)


if __name__ == "__main__":
    main()
