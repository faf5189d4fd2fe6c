"""Builds the test firmware for QEMU's microcontroller boards, and runs it."""

import collections
import contextlib
import os
import re
import select
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Optional, Sequence

from harness import BUILD, SOURCE, run, truestack

PROGRAMS = SOURCE / "tests/firmware/programs"
V8_PORT = "ARM_CM33_NTZ/non_secure"
WALKER = SOURCE / "src/firmware/target"


@dataclass(frozen=True)
class Board:
    name: str
    flags: str
    machine: str
    port: str  # FreeRTOS's
    flash: int = 0
    ram: int = 0x20000000
    no_device: int = 0x70000000

    @property
    def is_arm(self) -> bool:
        return not self.name.startswith("rv")

    def tool(self, name: str) -> str:
        return f"{'arm-none-eabi' if self.is_arm else 'riscv64-unknown-elf'}-{name}"

    def qemu(self, firmware: Path, uart: bool = False) -> list[str]:
        """Time passes by instructions, so every run is the same. It prints by semihosting, or else on the UART."""
        program = "qemu-system-arm" if self.is_arm else "qemu-system-riscv32"
        fixed = "-nic none -display none -monitor none -icount shift=2 -chardev stdio,id=out"
        semihosting = "-semihosting-config enable=on,target=native,chardev=out"
        output = "-serial chardev:out" if uart else f"-serial none {semihosting}"
        return [program, *f"-M {self.machine} {fixed} {output}".split(), "-kernel", str(firmware)]


def _riscv(name: str, flags: str) -> Board:
    flags += " -misa-spec=2.2 --specs=picolibc.specs"
    return Board(name, flags, "virt -bios none -m 8M", "RISC-V", 0x80000000, 0x80200000, 0x70)


BOARDS = {
    board.name: board
    for board in (
        Board("m0", "-mcpu=cortex-m0", "microbit -global nrf51-soc.sram-size=65536", "ARM_CM0"),
        Board("m3", "-mcpu=cortex-m3", "mps2-an385", "ARM_CM3"),
        Board("m4f", "-mcpu=cortex-m4 -mfloat-abi=hard", "mps2-an386", "ARM_CM4F"),
        Board("m33", "-mcpu=cortex-m33 -mfloat-abi=hard", "mps2-an505", V8_PORT, 0x10000000, 0x38000000),
        Board("m55", "-mcpu=cortex-m55 -mfloat-abi=hard", "mps3-an547", V8_PORT, no_device=0x90000000),
        _riscv("rv32", "-march=rv32imac -mabi=ilp32"),
        _riscv("rv32e", "-march=rv32eac -mabi=ilp32e -msave-restore"),
    )
}


def _scheduler(board: Board, freertos: Optional[Path]) -> list[object]:
    if not freertos:
        return [PROGRAMS / "scheduler.c", "-DTRAP_MODE=1"]
    port = freertos / "portable/GCC" / board.port
    files = [freertos / name for name in ("tasks.c", "list.c", "queue.c", "portable/MemMang/heap_4.c")]
    flags = ["-DFREERTOS", f"-I{freertos}/include", f"-I{port}", f"-I{PROGRAMS}"]
    if not board.is_arm:
        flags += ["-DNO_NESTING", "-DTRAP_MODE=0", "-Dtrap_vectors=freertos_risc_v_trap_handler"]
        flags.append(f"-I{port}/chip_specific_extensions/RISCV_MTIME_CLINT_no_extensions")
    return [PROGRAMS / "freertos.c", *files, *port.glob("port*.[cS]"), *flags]


def link_command(board: Board, output: Path, *inputs: object) -> list[object]:
    addresses = f"-Wl,--defsym=FLASH={board.flash},--defsym=RAM={board.ram},--gc-sections,--no-warn-rwx-segments"
    library = ["--specs=nosys.specs"] if board.is_arm else []
    linking = ["-nostartfiles", addresses, "-T", PROGRAMS / "board.ld", *library]
    return [board.tool("gcc"), *board.flags.split(), *linking, "-o", output, *inputs, "-lm"]


def build(board: Board, output: Path, *arguments: object, freertos: Optional[Path] = None, tick: int = 997,
          linking: Sequence[str] = ()) -> Path:
    """Firmware of the board's support, a scheduler and `arguments`. Its objects are in a folder beside it."""
    objects = output.with_suffix(".objects")
    objects.mkdir(exist_ok=True)
    flags = ["-O2", "-g", "-ffunction-sections", f"-DTICK_PERIOD={tick}", f"-DNO_DEVICE={board.no_device}"]
    sources = [f"-I{SOURCE}/src", PROGRAMS / "board.c", *_scheduler(board, freertos), *arguments]
    run(board.tool("gcc"), *board.flags.split(), *flags, "-c", *sources, cwd=objects)
    return relink(board, output, *linking)


def relink(board: Board, firmware: Path, *more: object) -> Path:
    run(*link_command(board, firmware, *sorted(firmware.with_suffix(".objects").glob("*.o")), *more))
    return firmware


def build_scene(
    board: Board, output: Path, scene: str, *flags: object, depth: int = 0, freertos: Optional[Path] = None
) -> Path:
    """programs/scenes.c, with the walker and its table."""
    walker = [WALKER / "truestack_walker.c", *([WALKER / "truestack_hardfault.c"] if board.is_arm else [])]
    defines = [f"-DSCENE={scene}", f"-DDEPTH={depth}", "-Os"]
    build(board, output, PROGRAMS / "scenes.c", *walker, *defines, *flags, freertos=freertos)
    truestack("table", output, "-o", output.with_suffix(".c"))
    return relink(board, output, output.with_suffix(".c"))


def stripped(board: Board, firmware: Path) -> Path:
    output = firmware.with_suffix(".stripped")
    run(board.tool("strip"), "-R", ".ARM.exidx", "-R", ".ARM.extab", "-o", output, firmware)
    return output


@dataclass
class Running:
    process: "subprocess.Popen[bytes]"
    stub: Path

    def read_line(self) -> str:
        assert self.process.stdout
        line = b""
        while not line.endswith(b"\n"):
            ready = select.select([self.process.stdout], [], [], 120)[0]
            if not ready or not (byte := os.read(self.process.stdout.fileno(), 1)):
                raise AssertionError(f"the firmware printed only {line!r}")
            line += byte
        return line.decode().strip()


@contextlib.contextmanager
def running(board: Board, firmware: Path, *options: object, uart: bool = False) -> Iterator[Running]:
    """QEMU, with its gdb stub on a socket beside the firmware."""
    stub = firmware.with_suffix(".socket")
    stub.unlink(missing_ok=True)
    command = [*board.qemu(firmware, uart), "-gdb", f"unix:{stub},server=on,wait=off", *map(str, options)]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as qemu:
        try:
            while not stub.exists() and qemu.poll() is None:
                time.sleep(0.02)
            yield Running(qemu, stub)
        finally:
            qemu.kill()


def lockstep(board: Board, firmware: Path) -> dict[str, "collections.Counter[str]"]:
    """For "host" and "walker": how often each outcome came. Both see only the stripped firmware."""
    results = firmware.with_suffix(".lockstep")
    plugin = f"{BUILD}/tests/firmware/plugin/libfirmware_lockstep.so"
    options = f"truth={firmware},stripped={stripped(board, firmware)},out={results}"
    printed = run(*board.qemu(firmware), "-singlestep", "-plugin", f"{plugin},{options}", stdin=subprocess.DEVNULL)
    if printed.stdout != "done\n":
        raise AssertionError(f"{firmware.name} printed {printed.stdout!r}")
    outcomes: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for line in results.read_text().splitlines():
        count, judged, outcome = line.split(" ", 2)
        outcomes[judged][outcome] = int(count)
    return outcomes


def frame_names(output: str) -> list[str]:
    """The functions, exceptions and cuts that `truestack stack` lists, without tail callers and inlined ones."""
    lines = [line for line in output.splitlines() if "[tail call" not in line and "[inlined]" not in line]
    return re.findall(r"^(?:#\d+)? +(?:0x\w+ )?(\[[^]]*\]|\w\S*)", "\n".join(lines), re.M)


def count(outcomes: "collections.Counter[str]", kind: str) -> int:
    return sum(number for outcome, number in outcomes.items() if outcome.startswith(kind))


def share_right(outcomes: "collections.Counter[str]") -> float:
    return (outcomes["right"] + outcomes["switched"]) / outcomes.total()
