#include "core/isa/riscv.h"

#include "core/isa/assembler.h"
#include "core/isa/bare_metal.h"
#include "core/isa/branches.h"
#include "core/isa/relocations.h"

#include <elf.h>

/* The <elf.h> of newlib and picolibc has no R_RISCV_RELATIVE. */
enum { RELOCATION_RELATIVE = 3, RELOCATION_IRELATIVE = 58 };

#define X1_TO_X31                                                                                  \
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, \
        27, 28, 29, 30, 31

static const uint8_t user_registers[] = {TS_SLOT_PC, X1_TO_X31};

static const uint8_t dwarf_registers[] = {TS_NO_REGISTER, X1_TO_X31};

static const char *const names[] = {"vlenb", "ra", "sp", "gp", "tp", "t0",   "t1",      "t2", "s0",
                                    "s1",    "a0", "a1", "a2", "a3", "a4",   "a5",      "a6", "a7",
                                    "s2",    "s3", "s4", "s5", "s6", "s7",   "s8",      "s9", "s10",
                                    "s11",   "t3", "t4", "t5", "t6", "mepc", "mscratch"};

/* What does not depend on the word size. */
#define RISCV                                                                                      \
    .elf_machine = EM_RISCV, .find_branches = ts_riscv_find_branches, .instruction_alignment = 2,  \
    .longest_instruction = 4, .call_lengths = TS_BIT(2) | TS_BIT(4), .register_names = names,      \
    .sp = TS_RISCV_SP, .frame_pointer = TS_RISCV_S0, .link = TS_RISCV_RA,                          \
    .second_link = TS_RISCV_T0, .table_pointer = TS_RISCV_GP, .entry_pointer = TS_NO_REGISTER,     \
    .vector_length = TS_RISCV_VLENB,                                                               \
    .preserved = TS_BIT(TS_RISCV_VLENB) | TS_BIT(TS_RISCV_GP) | TS_BIT(TS_RISCV_TP) |              \
                 TS_BITS(8, 9) | TS_BITS(18, 27),                                                  \
    .dwarf = {dwarf_registers, TS_COUNT(dwarf_registers)}, .dwarf_return_address = TS_RISCV_RA,    \
    .perf = {user_registers, TS_COUNT(user_registers)},                                            \
    .core = {user_registers, TS_COUNT(user_registers)},                                            \
    .signal = {user_registers, TS_COUNT(user_registers)},                                          \
    .linkage = {.relative = RELOCATION_RELATIVE,                                                   \
                .irelative = RELOCATION_IRELATIVE,                                                 \
                .mapping_symbols = true},                                                          \
    .relocations = TS_ON_HOST(ts_relocations_riscv)

const struct ts_abi ts_abi_riscv64 = {
    RISCV,
    .name = "riscv64",
    .decode = ts_riscv_decode,
    .triplet = "riscv64-linux-gnu",
    .qemu = "riscv64",
    .debian = "riscv64",
    .word_size = 8,
    .address_mask = UINT64_MAX,
    .register_count = TS_RISCV_MEPC,
    .frame_record = {.caller_frame = -16, .return_address = -8},
    .system_calls = {.number_register = TS_RISCV_A7,
                     .result_register = TS_RISCV_A0,
                     .exit = 93,
                     .exit_group = 94,
                     .clone = 220,
                     .clone3 = 435,
                     .execve = 221,
                     .execveat = 281,
                     .rt_sigaction = 134,
                     /* Past the siginfo_t and the head of the ucontext_t. */
                     .signal_returns = {{.number = 139, .offset = 128 + 176}}},
    .assembler = TS_ON_HOST(&ts_assembler_riscv64),
};

/* RV32E is the same, but never names x16 to x31. */
#define RV32                                                                                       \
    RISCV, .triplet = "riscv64-unknown-elf", .qemu = "riscv32", .debian = "riscv32",               \
           .word_size = 4, .address_mask = UINT32_MAX, .register_count = TS_COUNT(names),          \
           .frame_record = {.caller_frame = -8, .return_address = -4},                             \
           .system_calls = {.number_register = TS_RISCV_A7, .result_register = TS_RISCV_A0},       \
           .assembler = TS_ON_HOST(&ts_assembler_riscv64)

const struct ts_abi ts_abi_riscv32 = {RV32, .name = "riscv32", .decode = ts_riscv_decode};
const struct ts_abi ts_abi_riscv32_zcmp = {RV32, .name = "riscv32-zcmp",
                                           .decode = ts_riscv_decode_with_zcmp};
