"""Seeds single mistakes in a compiler's CFI directives. readelf says which of them change a rule."""

import json
import random
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from harness import Target, run, truestack

RULE = re.compile(r"\s*\.cfi_(def_cfa\w*|offset|restore|restore_state|adjust_cfa_offset|register)\b")
Rows = list[tuple[int, dict[str, str]]]


@dataclass
class Mistake:
    function: str
    kind: str
    directive: str
    findings: int = 0
    harmless: bool = False


def tables(unlinked: Path) -> list[Rows]:
    """For each FDE, the rows at which something changes."""
    all_rows = []
    for block in run("readelf", "--debug-dump=frames-interp", unlinked).stdout.split("\n\n"):
        lines = [re.sub(r" \(\S+\)", "", line).split() for line in block.strip().splitlines()]
        if lines and "FDE" in lines[0]:
            rows = {int(line[0], 16): dict(zip(lines[1][1:], line[1:])) for line in lines[2:]}
            known = [(at, {name: rule for name, rule in row.items() if rule != "u"}) for at, row in rows.items()]
            all_rows.append([row for i, row in enumerate(known) if not i or row[1] != known[i - 1][1]])
    return all_rows


def only_adds_live_slots(right: Rows, wrong: Rows) -> bool:
    """Whether all that differs is that registers, loaded again, are still said to be in the frame."""
    for address in {at for at, _ in right + wrong}:
        old, new = ([row for at, row in rows if at <= address][-1] for rows in (right, wrong))
        size = int(new["CFA"].partition("+")[2] or 0)
        for name in old.keys() | new.keys():
            if old.get(name) != new.get(name):
                slot = re.fullmatch(r"c-(\d+)", new.get(name, ""))
                if name in old or not slot or int(slot[1]) > size:
                    return False
    return True


def mutate(line: str, generator: random.Random) -> tuple[str, str]:
    """Leaves out a directive, or puts a wrong offset or register in it."""
    register = re.search(r"\.cfi_(?:offset|def_cfa|def_cfa_register)\s+(\d+)", line)
    if register and generator.random() < 0.3:
        return "wrong register", line[: register.start(1)] + str(int(register[1]) ^ 1) + line[register.end(1) :]
    offset = re.search(r"(?:offset\s+|, *)(-?\d+)\s*$", line)
    if not offset or ".cfi_register" in line or generator.random() < 0.5:
        return "left out", ""
    wrong = int(offset[1]) + generator.choice([-16, -8, 8, 16])
    return "wrong offset", line[: offset.start(1)] + str(abs(wrong) if "def_cfa" in line else wrong)


def seed(assembly: Path, target: Target, generator: random.Random) -> list[Mistake]:
    """Makes one mistake in each function, and runs `check`. Returns those that change a rule."""
    lines = assembly.read_text().splitlines()
    functions: list[tuple[str, list[int]]] = []
    label = ""
    for number, line in enumerate(lines):
        if match := re.match(r"([A-Za-z_][\w.]*):", line):
            label = match[1]
        elif ".cfi_startproc" in line:
            functions.append((label, []))
        elif RULE.match(line) and ".cold" not in label:
            functions[-1][1].append(number)
    mistakes = {}
    for index, (function, numbers) in enumerate(functions):
        if numbers:
            number = generator.choice(numbers)
            directive = " ".join(lines[number].split())
            kind, lines[number] = mutate(lines[number], generator)
            mistakes[index] = Mistake(function, kind, directive)

    changed, right, wrong = (assembly.with_suffix(ending) for ending in (".changed.s", ".o", ".changed.o"))
    changed.write_text("\n".join(lines) + "\n")
    run(target.tool("gcc"), "-c", assembly, "-o", right)
    run(target.tool("gcc"), "-c", changed, "-o", wrong)
    before, after = (
        Counter(finding["function"] for finding in json.loads(truestack("check", "--json", path, status=None).stdout))
        for path in (right, wrong)
    )
    counted = []
    for index, (old, new) in enumerate(zip(tables(right), tables(wrong), strict=True)):
        if old != new and not before[mistakes[index].function]:
            mistake = mistakes[index]
            mistake.findings = after[mistake.function]
            mistake.harmless = mistake.directive.startswith(".cfi_restore ") and only_adds_live_slots(old, new)
            counted.append(mistake)
    return counted
