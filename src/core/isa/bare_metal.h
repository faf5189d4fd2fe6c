/* Microcontrollers: Cortex-M and RV32, with no operating system under the code. */
#pragma once

#include "core/isa/environment.h"

/* For a table that a build for bare metal leaves out, since its <elf.h> lacks the names. */
#ifdef __linux__
#define TS_ON_HOST(table) (table)
#else
#define TS_ON_HOST(table) NULL
#endif

/* The ABIs that ts_abis leaves out, since no Linux of ours has them. Ends with NULL. */
extern const struct ts_abi *const ts_microcontroller_abis[];

/* The ABI for firmware whose ELF header says `abi`. The header does not tell Arm's profiles apart.
 */
const struct ts_abi *ts_bare_metal_abi(const struct ts_abi *abi);

/* The same, or the one for the extensions that the bytes of .riscv.attributes name. */
const struct ts_abi *ts_abi_with_attributes(const struct ts_abi *abi, const uint8_t *attributes,
                                            size_t size);

/* The bits of a Cortex-M's EXC_RETURN. Before Armv8-M, the secure ones and the default are set. */
enum {
    TS_EXC_TAKEN_SECURE = 1 << 0,
    TS_EXC_PROCESS_STACK = 1 << 2,
    TS_EXC_THREAD = 1 << 3,
    TS_EXC_NO_FLOATS = 1 << 4,
    TS_EXC_DEFAULT_STACKING = 1 << 5,
    TS_EXC_SECURE_STACK = 1 << 6,
};

enum { TS_XPSR_EXCEPTION = 0x1ff };

/* A Cortex-M's ts_space.system_registers. */
struct ts_cortex_m_state {
    /* Called at most once, where a handler returns to the process stack. */
    bool (*read_psp)(struct ts_cortex_m_state *state, uint32_t *out);
    uint32_t xpsr; /* Set from each frame that is unstacked. */
};

#define TS_MCAUSE_INTERRUPT 0x80000000u

/* A bit for each register that only handlers use, and that calls leave alone: psp, or mepc and
 * mscratch. */
uint64_t ts_system_registers(const struct ts_abi *abi);

/* The one that a trap leaves its pc in. TS_NO_REGISTER where the processor stacks that. */
unsigned ts_trap_pc_register(const struct ts_abi *abi);
