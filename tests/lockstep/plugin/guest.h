/* The emulated program's registers, memory and modules, as the unwinder wants them. */
#pragma once

#include "core/unwind/unwind.h"
#include "symbols/binary.h"

/* `base` is the host's address of the guest's address 0. */
struct ts_space *guest_space(const struct ts_abi *abi, uintptr_t base,
                             struct ts_binary_options options);

/* `cpu` is QEMU's CPUArchState. */
void guest_registers(const struct ts_abi *abi, const void *cpu, struct ts_registers *out);

/* FILE+0xADDRESS */
char *guest_describe(uint64_t address);
