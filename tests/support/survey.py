"""Compares the rules that the code gives with a library's own unwind tables."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness import BUILD, Target, run

# What objdump shows of the padding and data in a function's range.
NOT_RUN = re.compile(
    r"(data16 |cs )*nop|xchg +%ax,%ax|int3|lea +0x0\(%e[sd]i(,%eiz,1)?\),%e[sd]i|ori\s+r2,r2,0"
    r"|\.(long|word|short|byte|inst|[248]byte)|udf|unimp"
)


@dataclass
class Survey:
    instructions: int
    ruled: float  # The share with a rule.
    agreeing: float  # The share of those whose rule agrees.
    runs: list[tuple[str, int, str]]  # Of the others: what they lack, how many, and the first address.

    def worst(self, count: int = 8) -> str:
        lines = []
        for kind in ("none", "differs"):
            runs = sorted((run for run in self.runs if run[0] == kind), key=lambda run: -run[1])
            lines.append(f"  {kind}, {len(runs)} runs: " + " ".join(f"{at}*{n}" for _, n, at in runs[:count]))
        return "\n".join(lines)


def survey(target: Target, library: Path) -> Survey:
    """objdump says where the instructions are."""
    listing = run(target.tool("objdump"), "-d", "-j", ".text", "--no-show-raw-insn", library).stdout
    # The last word of PowerPC's traceback table reads as an instruction.
    listing = re.sub(r"(\t\.long 0x0\n.*\t\.long .*\n).*\n", r"\1", listing)
    found = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    addresses = "".join(f"{address}\n" for address, text in found if not NOT_RUN.match(text))
    *runs, totals = run(BUILD / "tests/tool_analysis_breadth", library, input=addresses).stdout.splitlines()
    instructions, ruled, agreeing = map(int, totals.split())
    return Survey(
        instructions,
        ruled / max(instructions, 1),
        agreeing / max(ruled, 1),
        [(kind, int(length), start) for kind, length, start in map(str.split, runs)],
    )
