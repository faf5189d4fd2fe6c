"""Seeded breaches of the ABI in the objects of real codecs, and how many of them `truestack check` finds.

check_clobbers.py [FOLDER]: FOLDER is the one that fix_codecs.py built in. In each exported function of each assembly
object, one instruction is overwritten, by a seeded choice, with one that changes a callee-saved register. objdump says
which registers the function never names, and so does not save; or the instruction is a restore, and becomes a no-op.
"""

import collections
import json
import random
import re
import sys
import tempfile
from pathlib import Path

from fix_codecs_builds import CODECS, FAMILIES, assembly_objects
from harness import TARGETS, Target, run, truestack

# A pattern for each name of a register, and the bytes of an instruction that changes it.
CLOBBERS = {
    "x86-64": [(r"%r15", "4531ff90"), (r"%(rbp|ebp|bp)", "31ed9090"), (r"%r12", "49ffc490")],
    "aarch64": [(r"\b[bhsdqv]15\b|-v\d+", "0fe4002f"), (r"\b[xw]28\b", "9c070091")],
    "arm": [(r"\b(d15|q7|s3[01])\b|-[dq]\d+", "10f080f2"), (r"\bfp\b", "01b08be2")],
}
RESTORES = {"aarch64": (r"ldp\td\d+, d\d+, \[sp, #\d+\]$", "1f2003d5")}


def exported_functions(path: Path, target: Target) -> dict[str, list[tuple[int, int, str]]]:
    """The offset in the file, the length and the text of each instruction, from a global symbol to the next symbol."""
    exported = set(re.findall(r"(?m) T (\w+)$", run(target.tool("nm"), path).stdout))
    start = re.findall(r"\] \.text +\w+ +\w+ (\w+)", run("readelf", "-SW", path).stdout)
    listing = run(target.tool("objdump"), "-d", "--insn-width=16", "-j", ".text", path, status=None).stdout
    functions = {}
    for name, body in re.findall(r"(?ms)^\w+ <([^\n]*)>:\n(.*?)(?:\n\n|\Z)", listing):
        lines = re.findall(r"(?m)^ *(\w+):\t([0-9a-f ]+?) *\t(.*)", body)
        if name in exported:
            base = int(start[0], 16)
            functions[name] = [(base + int(at, 16), len(bytes.fromhex(raw)), text) for at, raw, text in lines]
    return functions


def seed(lines: list[tuple[int, int, str]], target: Target, generator: random.Random) -> tuple[int, bytes] | None:
    """Only in a function that keeps to itself, and before its first branch, is the result sure to be a breach."""
    text = "\n".join(line[2] for line in lines)
    if not re.search(r"(?m)^(ret\s*$|bx\tlr|pop.*pc)", text) or re.search(r"(?m)^(call|bl|br|jmp +\*|.*add.*pc)", text):
        return None
    pattern, no_op = RESTORES.get(target.name, ("$^", ""))
    restores = [line for line in lines if re.match(pattern, line[2])]
    if restores:
        return generator.choice(restores)[0], bytes.fromhex(no_op)
    pattern, code = generator.choice(CLOBBERS[target.name])
    first_branch = next(i for i, line in enumerate(lines) if re.match(r"(j|ret|rep|b[a-z.]*\s|cb|tb|pop)", line[2]))
    places = [line for line in lines[:first_branch] if line[1] >= 4 and re.match(r"[vp]|\w+\tv\d", line[2])]
    places = [line for line in places if not re.search(r"sp|push|\(%rip\)", line[2])]
    if re.search(pattern, text) or not places:
        return None
    offset, length, _ = generator.choice(places)
    return offset, bytes.fromhex(code).ljust(length, b"\x90")


def with_changes(path: Path, changes: list[tuple[int, bytes]]) -> set[str]:
    """The functions that are reported once the changes are made."""
    data = bytearray(path.read_bytes())
    for offset, code in changes:
        data[offset : offset + len(code)] = code
    with tempfile.NamedTemporaryFile(suffix=".o") as changed:
        Path(changed.name).write_bytes(data)
        findings = json.loads(truestack("check", "--json", changed.name, status=None).stdout)
    return {finding["function"] for finding in findings if finding["kind"] == "abi"}


def measure(path: Path, target: Target, generator: random.Random, counts: collections.Counter[str]) -> None:
    counts["reported before seeding"] += len(with_changes(path, []))
    functions = exported_functions(path, target).items()
    seeds = {name: change for name, lines in functions if (change := seed(lines, target, generator))}
    reported = with_changes(path, list(seeds.values()))
    for name, change in seeds.items():
        outcome = "found"
        if name not in reported:
            outcome = "found in its caller" if with_changes(path, [change]) else "not reported"
        counts[outcome] += 1
        if outcome == "not reported":
            print(f"    not reported: {name}")


def main() -> None:
    sources = Path(sys.argv[1] if sys.argv[1:] else Path(tempfile.gettempdir()) / "truestack-codecs")
    for name in FAMILIES:
        counts: collections.Counter[str] = collections.Counter()
        generator = random.Random(1)
        for codec in CODECS:
            for path in assembly_objects(codec, sources / f"build-{codec.name}-{name}"):
                measure(Path(f"{path}.plain"), TARGETS[name], generator, counts)
        print(f"{name}: {dict(counts) or 'run fix_codecs.py first'}")


if __name__ == "__main__":
    main()
