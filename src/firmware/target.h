/* A microcontroller that stands still: a dump of it, or one behind a debug stub. */
#pragma once

#include "base/error.h"
#include "core/image/image.h"

/* The registers beyond the general ones that a stack or a fault is explained by. */
enum ts_control {
    TS_XPSR,
    TS_MSP,
    TS_PSP,
    TS_CFSR,
    TS_HFSR,
    TS_MMFAR,
    TS_BFAR,
    TS_SFSR,
    TS_SFAR,
    TS_MEPC,
    TS_MSCRATCH,
    TS_MCAUSE,
    TS_MTVAL,
    TS_CONTROL_COUNT,
};

struct ts_target {
    struct ts_registers registers;
    bool (*read)(struct ts_target *target, uint32_t address, void *out, size_t size);
    bool (*read_control)(struct ts_target *target, enum ts_control control, uint32_t *out);
};

bool ts_target_word(struct ts_target *target, uint32_t address, uint32_t *out);

/* As read_control, but it also finds those that are mapped in memory. */
bool ts_target_control(struct ts_target *target, enum ts_control control, uint32_t *out);

/* Compares samples of the code, as far as the target has it. `path` is the image's. */
bool ts_check_target_runs(struct ts_target *target, const struct ts_image *image, const char *path,
                          GError **error);

/* Registers are numbered as the ABI has them, then the pc, and then by enum ts_control. */
enum {
    TS_TARGET_PC = TS_MAX_REGISTERS,
    TS_FIRST_CONTROL,
    TS_TARGET_REGISTERS = TS_FIRST_CONTROL + TS_CONTROL_COUNT,
};

/* The number of a register by any of its usual names, in either case, or -1. */
int ts_target_register_named(const struct ts_abi *abi, const char *name);

/* For a general register or the pc. */
void ts_target_set_register(struct ts_target *target, const struct ts_abi *abi, unsigned number,
                            uint32_t value);
