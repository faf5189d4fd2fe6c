"""Whether gdb unwinds out of GMP's and x264's assembly, without and with the file from `truestack fix`.

gdb stops the program at evenly spread instructions of the functions that have no unwind table, or a
wrong one. A backtrace is whole if it reaches libc's start or clone, and every frame follows a call.
"""

import json
import re
import shutil
import tempfile
from pathlib import Path

from harness import SOURCE, run, truestack

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
STOPS = 3000
IN_GDB = r"""
import gdb, re

def is_whole():
    frame = gdb.newest_frame()
    while (caller := frame.older()) is not None:
        frame, decode = caller, caller.architecture().disassemble
        before = [decode(frame.pc() - length)[0] | {{"room": length}} for length in range(2, 8)]
        called = any("call" in each["asm"] and each["length"] == each["room"] for each in before)
        if frame.type() == gdb.NORMAL_FRAME and not called:
            return False
        if re.search("libc_start|start_thread|^main$", frame.name() or ""):
            return True
    return False

gdb.execute("catch load {name}")
gdb.execute("run")
gdb.execute("delete")
maps = open(f"/proc/{{gdb.selected_inferior().pid}}/maps")
base = min(int(line.split("-")[0], 16) for line in maps if "{name}" in line)
for address in {addresses}:
    gdb.Breakpoint(f"*{{base + address}}", temporary=True)
while gdb.execute("continue", to_string=True) is not None and gdb.selected_inferior().pid:
    try:
        print("STOP", is_whole())
    except (gdb.error, OverflowError):
        print("STOP", False)
"""


def faulty_instructions(library: Path) -> list[int]:
    names = {finding["function"] for finding in json.loads(truestack("check", "--json", library, status=1).stdout)}
    functions = json.loads(truestack("functions", "--json", library).stdout)
    ranges = [range(*part) for function in functions if function["name"] in names for part in function["ranges"]]
    listing = run("objdump", "-d", "--no-show-raw-insn", library).stdout
    starts = {int(address, 16) for address in re.findall(r"(?m)^ *([0-9a-f]+):\t(?!.*nop)", listing)}
    addresses = [address for part in ranges for address in part if address in starts]
    return addresses[:: len(addresses) // STOPS + 1]


def measure(name: str, library: Path, command: list[object], folder: Path) -> None:
    (folder / "in_gdb.py").write_text(IN_GDB.format(name=name, addresses=faulty_instructions(library)))
    report = truestack("fix", library, "-o", folder / "fixed.debug").stderr
    place = folder / "debug" / re.findall(r"/usr/lib/debug/(\S+)", report)[0]
    place.parent.mkdir(parents=True)
    shutil.move(folder / "fixed.debug", place)
    for title, directories in ("without", "/usr/lib/debug"), ("with", f"{folder}/debug:/usr/lib/debug"):
        settings = [f"debug-file-directory {directories}", "breakpoint always-inserted on", "debuginfod enabled off"]
        options = [word for setting in settings for word in ("-iex", f"set {setting}")]
        output = run("gdb", "-nx", "-batch", *options, "-x", folder / "in_gdb.py", "--args", *command).stdout
        stops = re.findall(r"(?m)^STOP (\w+)", output)
        print(f"{name} {title} the debug file: {stops.count('True')} of {len(stops)} backtraces are whole")


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run("gcc", "-O2", SOURCE / "bench/programs/gmp.c", "-lgmp", "-o", folder / "gmp")
        measure("libgmp", LIBRARIES / "libgmp.so.10", [folder / "gmp"], folder)
        encode = "ffmpeg -nostdin -v error -f lavfi -i testsrc2=s=320x240 -frames 12 -c:v libx264 -threads 1 -f null -"
        measure("libx264", next(LIBRARIES.glob("libx264.so.*")), [*encode.split()], folder)


if __name__ == "__main__":
    main()
