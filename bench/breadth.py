"""Derives rules for whole libraries with their unwind tables hidden, and compares them with the tables.

Usage: breadth.py [-v] [TARGET...]      -v lists the longest runs of instructions that fall short.
"""

import sys

from foreign import library
from harness import TARGETS
from survey import survey

LIBRARIES = ("libc.so.6", "libstdc++.so.6", "libcrypto.so.3")


def main(arguments: list[str]) -> None:
    print("| target | library | instructions | with a rule | of those, agreeing |\n|---|---|---|---|---|")
    for name in [word for word in arguments if word != "-v"] or TARGETS:
        for file in LIBRARIES:
            path = library(TARGETS[name], file)
            result = survey(TARGETS[name], path) if path else None
            if result and result.instructions > 10_000:
                print(f"| {name} | {file} | {result.instructions:,} | {result.ruled:.2%} | {result.agreeing:.3%} |")
                if "-v" in arguments:
                    print(result.worst())


if __name__ == "__main__":
    main(sys.argv[1:])
