"""How well `truestack functions` finds functions in programs with no symbols and no tables.

Usage: function_starts.py [TARGET | CORE | VMLINUX ...]

A Linux program is part of the project's core and much of the C library. Firmware is much of newlib or
picolibc. The kernels are Debian's. The truth is the typed symbols that were stripped, less cold parts.
"""

import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import foreign
from firmware_targets import ARM, CORES
from harness import SOURCE, TARGETS, TRUESTACK, run, truestack
from kernel_dumps import MACHINES
from timing import measure
from true_extents import Score, score, strip, true_sizes

FILES = "base/arena base/reader base/sort image/cfi image/cfi_program image/dwarf_expression image/image"
FILES += " image/elf_symbol image/symbols"
COMPILERS = "gcc", "clang"
LEVELS = "-O0", "-O2", "-Os"
LIBRARIES = {
    "newlib": "--specs=nosys.specs",
    "nano": "--specs=nano.specs --specs=nosys.specs -u _printf_float",
    "picolibc": "--specs=picolibc.specs --oslib=semihost -Wl,--defsym=__flash_size=0x80000",
}


def linux_program(name: str, compiler: str, level: str) -> Score:
    target = TARGETS[name]
    driver = [target.tool("gcc")] if compiler == "gcc" else target.clang()
    sources = [SOURCE / f"src/core/{file}.c" for file in [*FILES.split(), "isa/linkage", "isa/linux_process"]]
    sources.append(SOURCE / "bench/programs/libc-user.c")
    with tempfile.TemporaryDirectory(prefix="truestack-") as folder:
        program = Path(folder) / "program"
        run(*driver, level, "-w", "-static", "-I", SOURCE / "src", *sources, "-lm", "-o", program)
        found = json.loads(truestack("functions", "--json", strip(target, program)).stdout)
        return score(true_sizes(target, program), found)


def firmware(core: str, library: str, level: str) -> Score:
    target, flags = CORES[core]
    with tempfile.TemporaryDirectory(prefix="truestack-") as folder:
        program = Path(folder) / "program"
        run(target.tool("gcc"), level, "-w", *flags, *LIBRARIES[library].split(),
            SOURCE / "bench/programs/newlib-user.c", "-lm", "-o", program)
        found = json.loads(truestack("functions", "--json", strip(target, program)).stdout)
        return score(true_sizes(target, program), found)


def report_kernel(vmlinux: Path) -> None:
    target = TARGETS["aarch64" if "AArch64" in run("readelf", "-h", vmlinux).stdout else "x86-64"]
    with tempfile.TemporaryDirectory(prefix="truestack-") as folder:
        stripped = Path(folder) / "vmlinux"
        run(target.tool("strip"), vmlinux, "-o", stripped)
        listing = json.loads(truestack("functions", "--json", stripped).stdout)
        sizes, cost = true_sizes(target, vmlinux), measure(TRUESTACK, "functions", stripped)
    starts, found = len(sizes.keys() & {function["address"] for function in listing}), score(sizes, listing)
    print(f"{target.name} kernel: {starts / len(sizes):.2%} of {len(sizes)} starts, F1 {found.f1:.4f}, "
          f"{found.exact:.2%} of sizes, in {cost.wall:.1f} s ({cost.cpu:.1f} s of CPU)")


def report(name: str) -> None:
    libraries = list(LIBRARIES) if name in CORES and CORES[name][0] == ARM else ["picolibc"]
    builds = product([name], *((libraries, ["-O2", "-Os"]) if name in CORES else (COMPILERS, LEVELS)))
    with ThreadPoolExecutor(2) as pool:
        scores = list(pool.map(firmware if name in CORES else linux_program, *zip(*builds)))
    counts, f1s = [found.functions for found in scores], [found.f1 for found in scores]
    exact = min(found.exact for found in scores)
    print(f"{name:10} {min(counts):6}-{max(counts):<4} {min(f1s):9.4f} {sum(f1s) / len(f1s):8.4f} {exact:17.2%}")


def main() -> None:
    print(f"{'':10} {'functions':>11} {'worst F1':>9} {'mean F1':>8} {'worst exact size':>17}")
    for name in sys.argv[1:] or [*TARGETS, *CORES]:
        if name in TARGETS or name in CORES:
            report(name)
        else:
            report_kernel(Path(name))
    for arch in [] if sys.argv[1:] else MACHINES:
        report_kernel(next(foreign.kernel(arch).glob("usr/lib/debug/boot/vmlinux-*")))


if __name__ == "__main__":
    main()
