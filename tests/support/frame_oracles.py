"""What binutils says of a file, and what our lookup tool says, in forms that can be compared."""

import re
from pathlib import Path
from typing import Any

from harness import BUILD, NATIVE, Target, run

LOOKUP = BUILD / "tests" / "tool_symbols_lookup"
Frame = tuple[str, str]


def instructions(path: Path, target: Target = NATIVE) -> list[int]:
    """The addresses of the instructions in .text, less the padding."""
    listing = run(target.tool("objdump"), "-d", "-j", ".text", "--no-show-raw-insn", path).stdout
    lines = re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.MULTILINE)
    return [int(address, 16) for address, text in lines if not re.search(r"nop|xchg +%ax|int3|^\.", text)]


def symbols(path: Path, *flags: str, target: Target = NATIVE) -> dict[str, int]:
    lines = run(target.tool("nm"), "--defined-only", *flags, path).stdout.splitlines()
    return {line.split(" ", 2)[2]: int(line.split()[0], 16) for line in lines}


def build_id(path: Path) -> str:
    return str(re.findall(r"Build ID: (\w+)", run("readelf", "-n", path).stdout)[0])


def our_frames(path: object, addresses: list[int], *more: object, **options: Any) -> list[list[Frame]]:
    text = "".join(f"{address:x}\n" for address in addresses)
    lines = run(LOOKUP, path, *more, input=text, **options).stdout.splitlines()
    pieces = [[frame.rpartition(" ") for frame in line.split("\t")] for line in lines]
    return [[(name, place) for name, _, place in frames] for frames in pieces]


def addr2line_frames(path: Path, addresses: list[int], tool: str = "addr2line") -> list[list[Frame]]:
    text = "".join(f"{address:x}\n" for address in addresses)
    output = run(tool, "-afi", "-e", path, input=text).stdout
    names = run("c++filt", "-p", "-i", input=output).stdout
    stacks = []
    for block in re.split(r"^0x[0-9a-f]+\n", names, flags=re.MULTILINE)[1:]:
        lines = block.splitlines()
        places = [re.sub(r":\?$", ":0", re.sub(r" \(discriminator \d+\)", "", line)) for line in lines[1::2]]
        stacks.append(list(zip(lines[::2], places)))
    return stacks
