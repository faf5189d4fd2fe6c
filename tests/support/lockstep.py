"""Runs a program one instruction at a time, and compares the unwound stack with the true one."""

import os
import re
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from harness import BUILD, SOURCE, Target, run

PROGRAMS = SOURCE / "tests/lockstep/programs"
PLUGIN = BUILD / "tests/lockstep/plugin/liblockstep.so"


@dataclass
class Outcome:
    right: int = 0
    cuts: Counter[str] = field(default_factory=Counter)  # By "FILE+0xADDRESS reason", as is the next.
    wrongs: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.right + self.cuts.total() + self.wrongs.total()

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.right + other.right, self.cuts + other.cuts, self.wrongs + other.wrongs)

    def __str__(self) -> str:
        counts = (self.right, self.cuts.total(), self.wrongs.total())
        shares = (f"{100 * count / self.total:.4f}% {name}" for count, name in zip(counts, ("right", "cut", "wrong")))
        return f"{self.total} instructions: {', '.join(shares)}"

    def worst(self, count: int = 8) -> str:
        kinds = (("wrong", self.wrongs), ("cut", self.cuts))
        return "".join(f"\n  {n} {kind} {where}" for kind, places in kinds for where, n in places.most_common(count))


def marks(target: Target, program: Path) -> list[str]:
    """What the shadow stack cannot tell by watching: labels that start with handler_, fault_ or jump_.

    The program must be at a fixed address."""
    symbols = run(target.tool("nm"), "--synthetic", program).stdout
    found = re.findall(r"^(\w+) [tT] \.?(handler|fault|jump)_\w+$", symbols, re.MULTILINE)
    return [f"{kind}=0x{int(address, 16) & ~(target.name == 'arm'):x}" for address, kind in found]


def lockstep(target: Target, program: Path, *arguments: object, hide: bool, libraries: str = "") -> Outcome:
    """With `hide`, the unwinder sees no symbols and no unwind tables. `libraries` is a search path."""
    outcome = Outcome()
    with tempfile.NamedTemporaryFile("r") as results:
        options = [PLUGIN, f"abi={target.name}", f"out={results.name}", *["hide=on"] * hide, *marks(target, program)]
        run(
            f"qemu-{target.qemu}", "-L", target.sysroot, "-singlestep", "-E", f"LD_LIBRARY_PATH={libraries}",
            "-plugin", ",".join(map(str, options)), program, *arguments, env={"PATH": os.environ["PATH"]},
            timeout=int(os.environ.get("LOCKSTEP_TIMEOUT", 300)),
        )
        for line in results:
            count, kind, *where = line.strip().split(" ", 2)
            if kind == "right":
                outcome.right = int(count)
            else:
                (outcome.cuts if kind == "cut" else outcome.wrongs)[where[0]] = int(count)
    return outcome
