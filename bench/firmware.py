"""Firmware under QEMU: lockstep for the host's unwinder and the target's walker, and what the walker costs.

Usage: firmware.py [-v] [-w] [BOARD...]
-v lists the places that are most often cut or wrong, and -w leaves out lockstep.
With FREERTOS set to the kernel's folder, lockstep also runs on its ports.
"""

import collections
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from boards import BOARDS, PROGRAMS, WALKER, Board, build, count, lockstep, relink, share_right
from harness import run, truestack

WORKLOAD = PROGRAMS / "workload.c"
OF_LIBGCC = "[Uu]nwind|eit_entry|EIT_table|core_regs"
WRAPS = "-Wl," + ",".join(f"--wrap={name}" for name in ("qsort", "sin", "strlen", "board_raise", "yield"))


def programs(board: Board, folder: Path) -> Iterator[Path]:
    """Each has its tick at another period, so that interrupts come at other instructions."""
    kernel = os.environ.get("FREERTOS") if board.name != "rv32e" else None
    for freertos in [None, *([Path(kernel)] if kernel else [])]:
        for level, tick in ("-O0", 1499), ("-O2", 997), ("-Os", 613):
            output = folder / f"{board.name}{level}{'-freertos' if freertos else ''}.elf"
            yield build(board, output, WORKLOAD, level, "-DROUNDS=4", freertos=freertos, tick=tick)


def print_lockstep(boards: list[Board], folder: Path, verbose: bool) -> None:
    print("| board | instructions | host: right | wrong | walker: right | wrong | in a switch |")
    print("|---|---|---|---|---|---|---|")
    for board in boards:
        host: collections.Counter[str] = collections.Counter()
        walker = host.copy()
        for firmware in programs(board, folder):
            outcomes = lockstep(board, firmware)
            host += outcomes["host"]
            walker += outcomes["walker"]
        cells = [f"{share_right(each):.3%} | {count(each, 'wrong')}" for each in (host, walker)]
        print(f"| {board.name} | {host.total():,} | {' | '.join(cells)} | {host['switched']:,} |", flush=True)
        for each in (host, walker) if verbose else ():
            print(each.most_common(8), [outcome for outcome in each if outcome.startswith("wrong")][:8])


def flash_size(board: Board, path: Path) -> int:
    return sum(map(int, run(board.tool("size"), path).stdout.splitlines()[1].split()[:2]))


def walk_costs(board: Board, firmware: Path) -> str:
    """The most stack, and the instructions for each frame over all walks and in the worst."""
    log = firmware.with_suffix(".log")
    printed = run(*board.qemu(firmware), "-singlestep", "-d", "nochain,exec", "-D", log, stdin=subprocess.DEVNULL)
    numbers = [int(word, 16) for word in printed.stdout.split()[:-1]]
    walks = re.findall(r" walk_begins\n(.*?) walk_ends\n", log.read_text(), re.S)
    log.unlink()
    costs = [(walk.count("Trace") - 1, frames) for walk, frames in zip(walks, numbers[::2]) if frames]
    mean = sum(cost for cost, _ in costs) / sum(frames for _, frames in costs)
    return f"{max(numbers[1::2])} | {mean:.0f} | {max(cost / frames for cost, frames in costs):.0f}"


def print_walker(board: Board, folder: Path) -> None:
    inputs = [WORKLOAD, PROGRAMS / "walks.c", "-Os", "-DROUNDS=2"]
    firmware = build(board, folder / f"{board.name}.elf", *inputs, WALKER / "truestack_walker.c", linking=[WRAPS])
    summary = truestack("table", firmware, "-o", firmware.with_suffix(".c")).stderr
    share = re.findall(r"[\d.]+%", summary)[0]
    relink(board, firmware, WRAPS, firmware.with_suffix(".c"))
    flash = flash_size(board, firmware.with_suffix(".objects") / "truestack_walker.o")
    print(f"| {board.name} | truestack | {flash:,} | {share} | {walk_costs(board, firmware)} |", flush=True)
    if not board.is_arm:
        return
    firmware = build(board, folder / "ehabi.elf", *inputs, "-DEHABI", "-funwind-tables", linking=[WRAPS])
    sizes = re.findall(r"^\w+ (\w+) [tTW] (\S+)", run(board.tool("nm"), "-S", firmware).stdout, re.M)
    flash = sum({name.strip("_"): int(size, 16) for size, name in sizes if re.search(OF_LIBGCC, name)}.values())
    own = [run(board.tool("size"), "-A", path).stdout for path in firmware.with_suffix(".objects").glob("*.o")]
    table, code = (sum(map(int, re.findall(rf"\n\.{part}\S* +(\d+)", "".join(own)))) for part in ("ARM.ex", "text"))
    print(f"| {board.name} | libgcc | {flash:,} | {table / code:.1%} | {walk_costs(board, firmware)} |", flush=True)


def main(arguments: list[str]) -> None:
    boards = [BOARDS[word] for word in arguments if word[0] != "-"] or list(BOARDS.values())
    with tempfile.TemporaryDirectory() as folder:
        if "-w" not in arguments:
            print_lockstep(boards, Path(folder), "-v" in arguments)
        print("\n| board | unwinder | flash | table | stack | instructions a frame | in the worst walk |")
        print("|---|---|---|---|---|---|---|")
        for board in boards:
            print_walker(board, Path(folder))


if __name__ == "__main__":
    main(sys.argv[1:])
