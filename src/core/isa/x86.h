/* x86-64 and i386. Registers are numbered as instructions encode them. */
#pragma once

#include "core/isa/abi.h"

enum ts_x86_register {
    TS_X86_AX,
    TS_X86_CX,
    TS_X86_DX,
    TS_X86_BX,
    TS_X86_SP,
    TS_X86_BP,
    TS_X86_SI,
    TS_X86_DI,
    TS_X86_R8,
    TS_X86_R9,
    TS_X86_R10,
    TS_X86_R11,
    TS_X86_R12,
    TS_X86_R13,
    TS_X86_R14,
    TS_X86_R15,
};

extern const struct ts_abi ts_abi_x86_64, ts_abi_i386;

bool ts_x86_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out);

void ts_x86_64_in_kernel(const struct ts_abi *abi, const struct ts_kernel_instruction *at);
