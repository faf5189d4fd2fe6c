#include "core/isa/aarch64.h"

#include "core/isa/assembler.h"
#include "core/isa/branches.h"
#include "core/isa/relocations.h"

#include <elf.h>

#define NONE TS_NO_REGISTER
#define X0_TO_SP                                                                                   \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,  \
        26, 27, 28, 29, 30, 31
/* DWARF and perf both give the vector length number 46. */
#define NUMBERED                                                                                   \
    TS_LAYOUT(X0_TO_SP, TS_SLOT_PC, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE,    \
              NONE, NONE, NONE, TS_AARCH64_VG)

static const char *const names[] = {"x0",  "x1",  "x2",  "x3",  "x4",  "x5",  "x6",  "x7",  "x8",
                                    "x9",  "x10", "x11", "x12", "x13", "x14", "x15", "x16", "x17",
                                    "x18", "x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26",
                                    "x27", "x28", "x29", "x30", "sp",  "vg"};

const struct ts_abi ts_abi_aarch64 = {
    .name = "aarch64",
    .triplet = "aarch64-linux-gnu",
    .qemu = "aarch64",
    .debian = "arm64",
    .elf_machine = EM_AARCH64,
    .word_size = 8,

    .decode = ts_aarch64_decode,
    .find_branches = ts_aarch64_find_branches,
    .instruction_alignment = 4,
    .longest_instruction = 4,
    .call_lengths = TS_BIT(4),
    .address_mask = TS_BITS(0, 47),
    .kernel_bit = TS_BIT(55),

    .register_count = TS_COUNT(names),
    .register_names = names,
    .sp = TS_AARCH64_SP,
    .frame_pointer = TS_AARCH64_FP,
    .link = TS_AARCH64_LR,
    .second_link = NONE,
    .table_pointer = NONE,
    .entry_pointer = NONE,
    .vector_length = TS_AARCH64_VG,
    .preserved = TS_BITS(19, TS_AARCH64_FP) | TS_BIT(TS_AARCH64_VG),
    .frame_record = {.caller_frame = 0, .return_address = 8},

    .dwarf = NUMBERED,
    .dwarf_return_address = TS_AARCH64_LR,
    .perf = NUMBERED,
    .core = TS_LAYOUT(X0_TO_SP, TS_SLOT_PC, NONE),
    .signal = TS_LAYOUT(NONE, X0_TO_SP, TS_SLOT_PC),
    .system_calls = {.number_register = 8,
                     .result_register = 0,
                     .exit = 93,
                     .exit_group = 94,
                     .clone = 220,
                     .clone3 = 435,
                     .execve = 221,
                     .execveat = 281,
                     .rt_sigaction = 134,
                     /* Past the siginfo_t and the head of the ucontext_t. */
                     .signal_returns = {{.number = 139, .offset = 128 + 176}}},

    .linkage = {.relative = R_AARCH64_RELATIVE,
                .irelative = R_AARCH64_IRELATIVE,
                .mapping_symbols = true},
    .relocations = ts_relocations_aarch64,
    .assembler = &ts_assembler_aarch64,
};
