"""`truestack functions` beside `objdump -d`, and the time of one lookup in code that has no tables.

Usage: function_speed.py [FILE]    (default: cc1plus)
"""

import random
import sys

from harness import BUILD, TRUESTACK, run
from timing import measure


def time_lookups(file: str) -> None:
    tool = [BUILD / "tests/tool_image_extents", file]
    starts = [line.split()[0] for line in run(*tool).stdout.splitlines()]
    asked = "\n".join(random.Random(1).sample(starts, min(len(starts), 1000))) + "\n"
    answers = run(*tool, "--hide-symbols", "--hide-tables", "--ask", input=asked).stdout
    times = [int(line.split()[-1]) / 1000 for line in answers.splitlines()]
    median = sorted(times)[len(times) // 2]
    print(f"a lookup, symbols and tables hidden: first {times[0]:.1f} ms, median {median:.2f}, most {max(times):.1f}")


def main() -> None:
    file = sys.argv[1] if len(sys.argv) > 1 else run("gcc", "-print-prog-name=cc1plus").stdout.strip()
    peer_wall, peer_cpu, _ = measure("objdump", "-d", file)
    print(f"objdump -d: {peer_wall:.2f} s, {peer_cpu:.2f} s of CPU")
    for options in "", "--json":
        wall, cpu, memory = measure(TRUESTACK, "functions", *options.split(), file)
        print(f"functions {options}: {wall:.2f} s ({wall / peer_wall:.3f} of objdump's), ", end="")
        print(f"{cpu:.2f} s of CPU ({cpu / peer_cpu:.3f}), {memory:.0f} MB")
    time_lookups(file)


if __name__ == "__main__":
    main()
