"""gdb's backtraces of a program under qemu-user."""

import json
import os
import re
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness import SOURCE, Target, run

PRESERVED = {
    "x86-64": "rsp rbx rbp r12 r13 r14 r15",
    "i386": "esp ebx ebp esi edi",
    "arm": "sp r4 r5 r6 r7 r8 r9 r10 r11 d8 d9",
    "aarch64": "sp x19 x20 x21 x22 x23 x24 x29",  # gdb 13 does not unwind d8, even in gcc's code.
    "ppc": "r1 r27 r28 r29 r30 r31 f30 f31",
    "ppc64": "r1 r27 r28 r29 r30 r31 f30 f31",
    "ppc64le": "r1 r27 r28 r29 r30 r31 f30 f31",
    "riscv64": "sp fp s1 s2 s3 s4 s5 fs0 fs1",
}


def instructions(program: Path, target: Target, names: list[str]) -> dict[int, tuple[str, str]]:
    """Each instruction of these functions but the padding: its function and its text."""
    found, function = {}, ""
    for line in run(target.tool("objdump"), "-d", "--no-show-raw-insn", program).stdout.splitlines():
        if heading := re.match(r"[0-9a-f]+ <\.?(.*)>:", line):
            function = heading[1]
        elif function in names and (match := re.match(r" *([0-9a-f]+):\t((?!nop)[a-z].*)", line)):
            found[int(match[1], 16)] = (function, match[2])
    return found


def stops(
    program: Path, target: Target, addresses: list[int], *settings: str, arguments: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """What in_gdb.py sees at each of the addresses that the program reaches, in that order."""
    socket = program.with_suffix(".socket")
    socket.unlink(missing_ok=True)
    environment = {
        **os.environ,
        "SOCKET": str(socket),
        "STOPS": " ".join(map(hex, addresses)),
        "REGISTERS": PRESERVED[target.name],
        "DEBUGINFOD_URLS": "",
    }
    command = [f"qemu-{target.qemu}", "-L", target.sysroot, "-g", str(socket), str(program), *arguments]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as emulator:
        try:
            while emulator.poll() is None and not is_listening(socket):
                time.sleep(0.01)
            settings += ("set breakpoint always-inserted on",)
            options = [word for setting in settings for word in ("-iex", setting)]
            script = SOURCE / "tests/audit/in_gdb.py"
            output = run("gdb-multiarch", "-nx", "-batch", *options, "-x", script, program, env=environment).stdout
        finally:
            emulator.kill()
    return [json.loads(line[len("STOP") :]) for line in output.splitlines() if line.startswith("STOP")]


def is_listening(socket: Path) -> bool:
    accepting = "00010000"
    lines = Path("/proc/net/unix").read_text(errors="replace").splitlines()
    return any(line.endswith(str(socket)) and accepting in line for line in lines)
