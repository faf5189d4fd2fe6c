"""Crashes Debian's kernel in guests, and compares `stack` on each dump with what the kernel printed.

Each guest has two CPUs and KASLR. QEMU dumps it, as ELF and compressed. For `kdump`, a second kernel saves
/proc/vmcore instead, which makedumpfile then filters. Times are beside drgn and crash,
which need the DWARF that truestack is not given.
"""

import argparse
import functools
import mmap
import re
import resource
import shutil
import socket
import subprocess
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from pathlib import Path

import foreign
from harness import SOURCE, TARGETS, TRUESTACK, Target, run, truestack

TIMED = (("interrupt", "elf"), ("kdump", "lzo"))
DRGN_SCRIPT = """from drgn.helpers.linux import per_cpu
for cpu in 0, 1:
    print(prog.stack_trace(per_cpu(prog["runqueues"], cpu).curr))
"""
SIGNATURE = b"~Module signature appended~\n"


@dataclass(frozen=True)
class Machine:
    target: Target
    qemu: str
    console: str
    crashes: str
    fault: bytes  # An instruction that loads from a small address.


MACHINES = {
    "amd64": Machine(TARGETS["x86-64"], "qemu-system-x86_64 -cpu max", "ttyS0", "syscall interrupt module kdump",
                     bytes.fromhex("8b042508000000")),
    # mov x9, #8; ldr x9, [x9]
    "arm64": Machine(TARGETS["aarch64"], "qemu-system-aarch64 -M virt -cpu max,sve=off,pauth-impdef=on", "ttyAMA0",
                     "syscall interrupt module", bytes.fromhex("090180d2290140f9")),
}


def faulty_module(machine: Machine, module: Path) -> bytes:
    """dummy.ko, unsigned, with a fault early in a function that its init function reaches through the kernel."""
    data = bytearray(module.read_bytes().removesuffix(SIGNATURE))
    text = re.search(r" \.text +\w+ +\w+ +\w+ +(\w+)", run(machine.target.tool("objdump"), "-h", module).stdout)
    listing = run(machine.target.tool("objdump"), "--disassemble=dummy_setup", module).stdout
    after_call = re.split(r"\t(?:call|bl)\b.*\n(?:\t.*\n)*", listing)[2 if machine.target.name == "x86-64" else 1]
    start, *rest = (int(address, 16) for address in re.findall(r"^ +(\w+):\t.*\t", after_call, re.M))
    end = next(address for address in rest if address >= start + len(machine.fault))
    assert text
    data[int(text[1], 16) + start:int(text[1], 16) + end] = machine.fault.ljust(end - start, b"\x90")
    return bytes(data)


def make_initramfs(machine: Machine, kernel: Path, folder: Path) -> Path:
    root, archive = folder / "root", folder / "initramfs"
    for name in ("proc", "dev"):
        (root / name).mkdir(parents=True, exist_ok=True)
    run(machine.target.tool("gcc"), "-O2", "-static", "-D_GNU_SOURCE", SOURCE / "bench/programs/crash_guest.c",
        "-o", root / "init")
    modules = {path.stem: path for path in (kernel / "lib/modules").rglob("*.ko")}
    for name in ("qemu_fw_cfg", "watchdog", "softdog"):
        shutil.copy(modules[name], root)
    (root / "faulty.ko").write_bytes(faulty_module(machine, modules["dummy"]))
    pack = ("sh", "-c", 'find . | cpio --quiet -o -H newc >"$0"', archive)
    run(*pack, cwd=root)
    shutil.copy(archive, root)
    shutil.copy(next(kernel.glob("boot/vmlinuz*")), root / "vmlinuz")
    run(*pack, cwd=root)
    shutil.rmtree(root)
    return archive


def crash_and_dump(machine: Machine, kernel: Path, folder: Path, crash: str) -> None:
    """Writes CRASH.log, and the dump as CRASH.FORM in several forms."""
    ours, theirs = socket.socketpair()
    devices, options = ["-device", "vmcoreinfo"] * (crash != "module"), ""  # Or VMCOREINFO is searched for.
    if crash == "kdump":
        run("truncate", "-s", "400M", folder / "kdump.elf")
        devices = ["-drive", f"file={folder}/kdump.elf,format=raw,if=none,id=disk",
                   "-device", "nvme,drive=disk,serial=1", "-m", "512"]
        options = "crashkernel=192M"
    command = [*machine.qemu.split(), "-m", "256", "-smp", "2", "-nodefaults", "-nic", "none", "-display", "none",
               "-serial", "stdio", *devices, "-chardev", f"socket,id=monitor,fd={theirs.fileno()}",
               "-mon", "monitor", "-kernel", str(next(kernel.glob("boot/vmlinuz*"))),
               "-initrd", str(make_initramfs(machine, kernel, folder)),
               "-append", f"console={machine.console} quiet oops=panic cryptomgr.notests {options} -- {crash}"]
    with subprocess.Popen(["timeout", "600", *command], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE,
                          pass_fds=[theirs.fileno()], text=True, errors="replace") as guest:
        assert guest.stdout
        log = ""
        while "end Kernel panic" not in log and (line := guest.stdout.readline()):
            log += line
        dumps = f"dump-guest-memory {folder}/{crash}.elf\ndump-guest-memory -z {folder}/{crash}.flattened\n"
        ours.sendall(f"stop\n{dumps * (crash != 'kdump')}quit\n".encode())
    if crash == "kdump":
        for form, option in (("lzo", "-l"), ("zlib", "-c")):
            run("makedumpfile", option, "-d", "31", folder / "kdump.elf", folder / f"kdump.{form}")
    else:
        with open(folder / f"{crash}.flattened", "rb") as flat:
            run("makedumpfile", "-R", folder / f"{crash}.zlib", stdin=flat, timeout=30)
    (folder / f"{crash}.log").write_text(log)


def printed_stack(log: str) -> list[tuple[str, int]]:
    """The symbols and offsets in the kernel's first trace, but for its guesses and the code that prints it."""
    lines = re.sub(r"^\[[ \d.]+\] ", "", log, flags=re.M).splitlines()
    start = next(number for number, line in enumerate(lines) if line.lower().startswith("call trace"))
    shown = [line for line in lines[:start] if line.startswith("RIP: ")][-1:]
    shown += takewhile(lambda line: not re.match(r" </TASK>|SMP: |Kernel Offset|---\[", line), lines[start + 1:])
    frames = [(match[1], int(match[2], 16)) for line in shown
              if (match := re.match(r"(?: |RIP: 0010:)([\w.]+)\+(0x\w+)/", line))]
    return list(dropwhile(lambda frame: re.match("dump_|show_stack|panic$", frame[0]), frames))


@functools.cache
def symbols_of(vmlinux: Path) -> list[tuple[str, int]]:
    listed = re.findall(r"^(\w+) [tTW] (\S+)$", run("nm", "-p", vmlinux).stdout, re.M)
    return [(name, int(address, 16)) for address, name in listed]


def less_the_caller_in_lr(frames: list[tuple[int, str]], vmlinux: Path, moved: int) -> list[tuple[int, str]]:
    """arm64's kernel follows frame records, so it omits the caller of a function that was interrupted without one.

    Ours is left out of the comparison, provided that objdump shows it calling that function.
    """
    for number in range(2, len(frames)):
        entry, (_, interrupted), (address, _) = frames[number - 2][1], frames[number - 1], frames[number]
        if entry == "el1h_64_irq":
            call = run(TARGETS["aarch64"].tool("objdump"), "-d", f"--start-address={address - moved - 4}",
                       f"--stop-address={address - moved}", vmlinux).stdout
            if re.search(rf"\tbl\t\w+ <{re.escape(interrupted)}>", call):
                return frames[:number] + frames[number + 1:]
    return frames


def check(dump: Path, vmlinux: Path, log: str) -> str:
    """Every stack must be whole, and the panicked CPU's must end with the very addresses that the kernel printed."""
    text = truestack("stack", dump, "--exe", vmlinux, "--no-fold").stdout
    with open(dump.with_suffix(".elf"), "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as memory:
        moved = int(next(re.finditer(rb"KERNELOFFSET=([0-9a-f]+)", memory))[1], 16)
    symbols = {(name, address + moved) for name, address in symbols_of(vmlinux)}
    panicked = next((part for part in text.split("\n\n") if "panicked" in part), "")
    printed = printed_stack(log)
    found = [(int(address, 16), place) for address, place in re.findall(r"^#\d+ +(0x\w+) (\S+)", panicked, re.M)]
    same = max(sum((name, address - offset) in symbols or place == f"{name}+{offset:#x}"
                   for (name, offset), (address, place) in zip(printed, frames[-len(printed):]))
               for frames in (found, less_the_caller_in_lr(found, vmlinux, moved)))
    verdict = f"{same} of {len(printed)}"
    return verdict if same == len(printed) and "[cut" not in text else f"WRONG: {verdict}\n{printed}\n{text}"


def seconds(*command: object, script: str = "") -> float:
    """Of CPU time, or NaN if it fails."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    if not shutil.which(str(command[0])) or run(*command, input=script, status=None).returncode:
        return float("nan")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arches", nargs="*", default=list(MACHINES), metavar="ARCH", help="amd64 or arm64")
    parser.add_argument("--kernels", type=Path, help="a folder that has each ARCH's packages unpacked in it")
    parser.add_argument("--dumps", type=Path, default=foreign.CACHE / "dumps", help="where dumps are kept")
    parser.add_argument("--no-peers", action="store_true", help="do not time drgn and crash")
    options = parser.parse_args()
    print("| kernel | crash in | dump | frames as printed | truestack | drgn | crash |\n|---|---|---|---|---|---|---|")
    for arch in options.arches:
        machine, folder = MACHINES[arch], options.dumps / arch
        kernel = options.kernels / arch if options.kernels else foreign.kernel(arch)
        full, stripped = next(kernel.glob("usr/lib/debug/boot/vmlinux*")), folder / "vmlinux"
        folder.mkdir(parents=True, exist_ok=True)
        if not stripped.exists():
            run(machine.target.tool("strip"), "--strip-debug", full, "-o", stripped)
        for crash in machine.crashes.split():
            if not (folder / f"{crash}.log").exists():
                crash_and_dump(machine, kernel, folder, crash)
        for crash in machine.crashes.split():
            for form in ("elf", "zlib", "lzo" if crash == "kdump" else "flattened"):
                dump = folder / f"{crash}.{form}"
                verdict = check(dump, stripped, (folder / f"{crash}.log").read_text())
                ours = seconds(TRUESTACK, "stack", dump, "--exe", stripped)
                peers = "| "
                if not options.no_peers and (crash, form) in TIMED:
                    peers = " | ".join(f"{time / ours:.0f}×" for time in (
                        seconds("drgn", "-q", "-c", dump, "-s", full, "/dev/stdin", script=DRGN_SCRIPT),
                        seconds("crash", "-s", full, dump, script="bt -a\nquit\n")))
                print(f"| {arch} | {crash} | {form} | {verdict} | {ours * 1000:.0f} ms | {peers} |", flush=True)


if __name__ == "__main__":
    main()
