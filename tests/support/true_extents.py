"""Functions as a file's symbols state them, to judge what is found once they are stripped."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Target, run

TABLES = [".eh_frame", ".eh_frame_hdr", ".ARM.exidx", ".ARM.extab", ".gcc_except_table"]


def strip(target: Target, program: Path) -> Path:
    """A copy with no symbols and no unwind tables."""
    stripped = program.with_suffix(".stripped")
    run(target.tool("strip"), *(f"--remove-section={name}" for name in TABLES), program, "-o", stripped)
    return stripped


def true_sizes(target: Target, file: Path) -> dict[int, int]:
    """By the address of its code, the size of each typed symbol but cold parts. 0 if it has none."""
    text = run("readelf", "-SsW", file).stdout
    descriptors = re.search(r"\.opd +\w+ +(\w+) (\w+) (\w+)", text)
    start, offset, size = (int(field, 16) for field in descriptors.groups()) if descriptors else (0, 0, 0)
    contents = file.read_bytes()
    sizes: dict[int, int] = {}
    for value, length, name in re.findall(r"^ *\d+: (\w+) +(\w+) I?FUNC .* \d+ (\S+)$", text, re.MULTILINE):
        address = int(value, 16) & ~(target.qemu == "arm")
        if start <= address < start + size:
            at = address - start + offset
            address = int.from_bytes(contents[at:at + 8], "big")
        if ".cold" not in name:
            sizes[address] = max(sizes.get(address, 0), int(length, 0))
    return sizes


@dataclass
class Score:
    functions: int
    f1: float
    exact: float  # Of the functions that have a size; one that is not found counts against it.


def score(sizes: dict[int, int], listing: list[dict[str, Any]]) -> Score:
    found = {function["address"]: function["size"] for function in listing}
    sized = [address for address, size in sizes.items() if size]
    exact = sum(found.get(address) == sizes[address] for address in sized)
    return Score(len(sizes), 2 * len(found.keys() & sizes.keys()) / (len(found) + len(sizes)), exact / len(sized))
