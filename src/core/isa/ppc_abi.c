/* PowerPC: 32-bit System V, big-endian 64-bit ELFv1, and little-endian ELFv2. */
#include "core/isa/ppc.h"

#include "core/isa/assembler.h"
#include "core/isa/branches.h"
#include "core/isa/relocations.h"

#include <elf.h>

enum { DWARF_LR = 65, TOC_BIAS = 0x8000 };

static const char *const names[] = {"r0",  "r1",  "r2",  "r3",  "r4",  "r5",  "r6",  "r7",  "r8",
                                    "r9",  "r10", "r11", "r12", "r13", "r14", "r15", "r16", "r17",
                                    "r18", "r19", "r20", "r21", "r22", "r23", "r24", "r25", "r26",
                                    "r27", "r28", "r29", "r30", "r31", "lr",  "ctr"};

#define GENERAL                                                                                    \
    0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25,  \
        26, 27, 28, 29, 30, 31

/* struct pt_regs, which is also perf's order and a signal frame's gp_regs: after the general
 * registers come nip, msr, orig_gpr3, ctr and link. */
static const uint8_t kernel[] = {GENERAL,        TS_SLOT_PC, TS_NO_REGISTER,
                                 TS_NO_REGISTER, PPC_CTR,    PPC_LR};

static const uint8_t dwarf[] = {GENERAL, [32 ... DWARF_LR - 1] = TS_NO_REGISTER, PPC_LR, PPC_CTR};

#define COMMON                                                                                     \
    .decode = ts_ppc_decode, .find_branches = ts_ppc_find_branches, .instruction_alignment = 4,    \
    .call_lengths = TS_BIT(4), .register_count = TS_COUNT(names), .register_names = names,         \
    .sp = PPC_SP, .frame_pointer = 31, .link = PPC_LR, .second_link = TS_NO_REGISTER,              \
    .vector_length = TS_NO_REGISTER, .dwarf = {dwarf, TS_COUNT(dwarf)},                            \
    .dwarf_return_address = DWARF_LR, .perf = {kernel, TS_COUNT(kernel)},                          \
    .core = {kernel, TS_COUNT(kernel)}, .signal = {kernel, TS_COUNT(kernel)}

#define SYSTEM_CALLS                                                                               \
    .number_register = 0, .result_register = 3, .exit = 1, .exit_group = 234, .clone = 120,        \
    .clone3 = 435, .execve = 11, .execveat = 362, .rt_sigaction = 173, .swapcontext = 249

enum { SIGRETURN = 119, RT_SIGRETURN = 172 };

/* On 32 bits, a handler's caller has a frame of 64 bytes. Above it is a struct sigcontext, or 16
 * bytes more and then a siginfo_t and a struct ucontext. Each points to the registers. */
enum { SIGCONTEXT_POINTER = 64 + 28, UCONTEXT_POINTER = 64 + 16 + 128 + 48 };

/* On 64 bits, the trampoline pops that frame, which leaves sp at a struct ucontext. qemu-user's
 * does not pop it, and keeps 16 more bytes between the two. */
enum { UCONTEXT_REGISTERS = 232, EMULATED_REGISTERS = 128 + 16 + UCONTEXT_REGISTERS };

const struct ts_abi ts_abi_ppc = {
    .name = "ppc",
    .triplet = "powerpc-linux-gnu",
    .qemu = "ppc",
    .debian = "powerpc",
    .elf_machine = EM_PPC,
    .word_size = 4,
    .big_endian = true,
    COMMON,
    .longest_instruction = 4,
    .address_mask = UINT32_MAX,
    .table_pointer = TS_NO_REGISTER,
    .entry_pointer = TS_NO_REGISTER,
    .preserved = TS_BIT(2) | TS_BITS(13, 31),
    .frame_record = {.chains_sp = true, .caller_frame = 0, .return_address = 4},
    .system_calls = {SYSTEM_CALLS, .sigaction = 67, .context_registers = 48,
                     .signal_returns = {{SIGRETURN, SIGCONTEXT_POINTER, true},
                                        {RT_SIGRETURN, UCONTEXT_POINTER, true}}},

    .linkage = {.relative = R_PPC_RELATIVE, .irelative = R_PPC_IRELATIVE, .stubs_among_code = true},
    .relocations = ts_relocations_ppc,
    .assembler = &ts_assembler_ppc,
};

#define COMMON_64                                                                                  \
    COMMON, .elf_machine = EM_PPC64, .word_size = 8, .longest_instruction = 8,                     \
            .address_mask = UINT64_MAX, .table_pointer = PPC_TOC, .preserved = TS_BITS(13, 31),    \
            .red_zone = 288,                                                                       \
            .frame_record = {.chains_sp = true, .caller_frame = 0, .return_address = 8},           \
            .linkage = {.relative = R_PPC64_RELATIVE,                                              \
                        .irelative = R_PPC64_IRELATIVE,                                            \
                        .local_entries = true,                                                     \
                        .table_section = ".got",                                                   \
                        .table_offset = TOC_BIAS,                                                  \
                        .stubs_among_code = true,                                                  \
                        .traceback_tables = true,                                                  \
                        .nop_after_call = true},                                                   \
            .relocations = ts_relocations_ppc,                                                     \
            .system_calls = {SYSTEM_CALLS, .context_registers = 224,                               \
                             .signal_returns = {{RT_SIGRETURN, UCONTEXT_REGISTERS, false},         \
                                                {RT_SIGRETURN, EMULATED_REGISTERS, false}}}

const struct ts_abi ts_abi_ppc64 = {
    .name = "ppc64",
    .triplet = "powerpc64-linux-gnu",
    .qemu = "ppc64",
    .debian = "ppc64",
    .big_endian = true,
    COMMON_64,
    .has_descriptors = true,
    .entry_pointer = TS_NO_REGISTER,

    .assembler = &ts_assembler_ppc64,
};

const struct ts_abi ts_abi_ppc64le = {
    .name = "ppc64le",
    .triplet = "powerpc64le-linux-gnu",
    .qemu = "ppc64le",
    .debian = "ppc64el",
    COMMON_64,
    .entry_pointer = 12,

    .assembler = &ts_assembler_ppc64le,
};
