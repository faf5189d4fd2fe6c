"""Runs a program one instruction at a time, and compares the unwound stack with the true one."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from harness import BUILD, SOURCE, Target, run

PROGRAMS = SOURCE / "tests/lockstep/programs"
PLUGIN = BUILD / "tests/lockstep/plugin/liblockstep.so"
TIMEOUT = int(os.environ.get("LOCKSTEP_TIMEOUT", 300))
CXX_RUNTIME = ("-static-libstdc++", "-static-libgcc")  # Binding the shared ones would be most of the run.
BOOST = (*CXX_RUNTIME, "-no-pie", "-l:libboost_context.a")
SPLIT = ("-fbasic-block-sections=all",)  # Parts as from -fsplit-machine-functions, which needs a profile.
STEPPED = (PROGRAMS / "stepped.c", f"-I{SOURCE}/include", f"-L{BUILD}", "-ltruestack",
           f"-Wl,-e,stepped_start,-rpath,{BUILD}")


@dataclass
class Outcome:
    right: int = 0
    switches: int = 0  # Inside a switch of stacks, it gave the stack that was being switched to.
    cuts: Counter[str] = field(default_factory=Counter)  # By "FILE+0xADDRESS reason", as is the next.
    wrongs: Counter[str] = field(default_factory=Counter)

    @property
    def total(self) -> int:
        return self.right + self.switches + self.cuts.total() + self.wrongs.total()

    def __add__(self, other: "Outcome") -> "Outcome":
        return Outcome(self.right + other.right, self.switches + other.switches, self.cuts + other.cuts,
                       self.wrongs + other.wrongs)

    def worst(self, count: int = 8) -> str:
        kinds = (("wrong", self.wrongs), ("cut", self.cuts))
        return "".join(f"\n  {n} {kind} {where}" for kind, places in kinds for where, n in places.most_common(count))


def marks(target: Target, program: Path) -> list[str]:
    """What the shadow stack cannot tell by watching: labels that start with handler_, fault_ or jump_.

    The program must be at a fixed address."""
    symbols = run(target.tool("nm"), "--synthetic", program).stdout
    found = re.findall(r"^(\w+) [tT] \.?(handler|fault|jump)_(?!fcontext)\w+$", symbols, re.MULTILINE)
    return [f"{kind}=0x{int(address, 16) & ~(target.name == 'arm'):x}" for address, kind in found]


def read_outcome(lines: Iterable[str]) -> Outcome:
    outcome = Outcome()
    for line in lines:
        count, kind, *where = line.strip().split(" ", 2)
        if where:
            (outcome.cuts if kind == "cut" else outcome.wrongs)[where[0]] = int(count)
        else:
            setattr(outcome, "right" if kind == "right" else "switches", int(count))
    return outcome


def lockstep(target: Target, program: Path, *arguments: object, hide: bool, libraries: str = "") -> Outcome:
    """Under QEMU. With `hide`, the walker sees no symbols and no unwind tables. `libraries` is a search path."""
    with tempfile.NamedTemporaryFile("r") as results:
        options = [PLUGIN, f"abi={target.name}", f"out={results.name}", *["hide=on"] * hide, *marks(target, program)]
        run(
            f"qemu-{target.qemu}", "-L", target.sysroot, "-singlestep", "-E", f"LD_LIBRARY_PATH={libraries}",
            "-plugin", ",".join(map(str, options)), program, *arguments, env={"PATH": os.environ["PATH"]},
            timeout=TIMEOUT,
        )
        return read_outcome(results)


def native_lockstep(subject: str, program: Path, *arguments: object) -> Outcome:
    """For a program built with STEPPED. `subject` is "library", "walker", or "hidden" for the walker with `hide`."""
    with tempfile.NamedTemporaryFile("r") as results:
        run(BUILD / "tests/tool_lockstep_stepper", subject, results.name, program, *arguments, timeout=TIMEOUT)
        return read_outcome(results)
