"""Times truestack_backtrace beside libunwind's unw_backtrace and glibc's backtrace, on x86-64."""

import argparse
import random
import statistics
import tempfile
from pathlib import Path

from harness import BUILD, SOURCE, run

METHODS = ("truestack", "libunwind", "glibc")


def build(folder: Path, functions: int, flags: list[str]) -> Path:
    choose = random.Random(1)
    lines = [f"FUNCTION({n}, {choose.randrange(8, 200)}, {choose.randrange(1, 100)})" for n in range(functions)]
    lines.append(f"const function functions[] = {{{', '.join(f'f{n}' for n in range(functions))}, leaf}};")
    (folder / "functions.h").write_text("\n".join(lines) + "\n")
    program = folder / "backtraces"
    run("gcc", "-O2", *flags, f"-I{folder}", f"-I{SOURCE}/include", SOURCE / "bench/programs/backtraces.c",
        "-o", program, f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ltruestack", "-lunwind")
    return program


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=2000, help="how many the stacks are drawn from")
    parser.add_argument("--frame-pointers", action="store_true", help="compile them with frame pointers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        program = build(Path(folder), options.functions, ["-fno-omit-frame-pointer"] * options.frame_pointers)
        print(f"{'':26}", *(f"{name:>10}" for name in METHODS), "  truestack / libunwind")
        for stacks in (1, 4096):
            rows = [line.split() for line in run(program, stacks).stdout.splitlines()]
            if len({frames for _, frames, _ in rows}) != 1:
                raise SystemExit(f"the methods found different numbers of frames: {rows}")
            times = [float(time) for _, _, time in rows]
            print(f"{f'ns a frame, {stacks} stack' + 's' * (stacks > 1):26}",
                  *(f"{time:10.2f}" for time in times), f"  {times[0] / times[1]:.2f}")
        firsts = [statistics.median(float(run(program, "first", name).stdout) for _ in range(15)) for name in METHODS]
        print(f"{'µs for the first':26}", *(f"{time:10.0f}" for time in firsts))


if __name__ == "__main__":
    main()
