"""How many single mistakes in CFI directives `truestack check` finds.

Usage: check_mistakes.py [TARGET ...]

gcc compiles the project's own core to assembly. Each round leaves out one directive of each
function, or gives it a wrong offset or register. Only mistakes that change readelf's table count.
A .cfi_restore that is left out changes a rule, but leaves it true while the slot is in the frame.
"""

import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness import SOURCE, TARGETS, run
from mistakes import Mistake, seed

ROUNDS = 10
FILES = "rules/rules values/state flow/jump_tables rules/from_returns image/cfi image/load unwind/unwind"


def seed_all(name: str, folder: Path) -> list[Mistake]:
    target, generator, seeded = TARGETS[name], random.Random(1), []
    for file in FILES.split():
        flags = ["-O2", "-S", "-fasynchronous-unwind-tables", "-I", SOURCE / "src"]
        run(target.tool("gcc"), *flags, SOURCE / f"src/core/{file}.c", "-o", folder / "code.s")
        for _ in range(ROUNDS):
            seeded += seed(folder / "code.s", target, generator)
    return seeded


def main() -> None:
    for name in sys.argv[1:] or ["x86-64", "aarch64"]:
        with tempfile.TemporaryDirectory() as folder:
            seeded = seed_all(name, Path(folder))
        harmful = [mistake for mistake in seeded if not mistake.harmless]
        for title, group in ("change a rule", seeded), ("make a rule false", harmful):
            found = sum(mistake.findings > 0 for mistake in group)
            print(f"{name}: found {found} of {len(group)} that {title} ({found / len(group):.2%})")
        print(f"    found more than once: {sum(mistake.findings > 1 for mistake in seeded)}")
        missed = Counter(f"{each.directive.split()[0]} {each.kind}" for each in harmful if not each.findings)
        for kind, count in missed.most_common():
            print(f"    missed {count}: {kind}")


if __name__ == "__main__":
    main()
