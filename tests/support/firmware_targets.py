"""Microcontrollers, as targets whose programs need no board to run."""

from harness import Target

ARM = Target("cortex-m", "arm-none-eabi", "arm")
RISCV = Target("riscv32", "riscv64-unknown-elf", "riscv32")

# By name: the tools, and the compiler's flags.
CORES = {
    "arm7tdmi": (ARM, ["-mcpu=arm7tdmi", "-mthumb"]),
    "cortex-m0": (ARM, ["-mcpu=cortex-m0", "-mthumb"]),
    "cortex-m3": (ARM, ["-mcpu=cortex-m3", "-mthumb"]),
    "cortex-m4f": (ARM, ["-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16"]),
    "cortex-m33": (ARM, ["-mcpu=cortex-m33", "-mthumb"]),
    "rv32imac": (RISCV, ["-march=rv32imac", "-mabi=ilp32", "-msave-restore"]),
    "rv32e": (RISCV, ["-march=rv32e", "-mabi=ilp32e"]),
}
