#include "core/isa/x86.h"

#include "core/isa/assembler.h"
#include "core/isa/branches.h"
#include "core/isa/relocations.h"
#include "core/isa/skim.h"

#include <elf.h>

#define R(name) TS_X86_##name
#define KEEPS(name) TS_BIT(R(name))
#define NONE TS_NO_REGISTER

/* `call *%rax` is the shortest. Prefixes stretch the others, as in the calls to __tls_get_addr. */
#define CALL_LENGTHS TS_BITS(2, 10)

static const char *const names_64[] = {"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi",
                                       "r8",  "r9",  "r10", "r11", "r12", "r13", "r14", "r15"};

const struct ts_abi ts_abi_x86_64 = {
    .name = "x86-64",
    .triplet = "x86_64-linux-gnu",
    .qemu = "x86_64",
    .debian = "amd64",
    .elf_machine = EM_X86_64,
    .word_size = 8,

    .decode = ts_x86_decode,
    .in_kernel = ts_x86_64_in_kernel,
    .skim = ts_x86_64_skim,
    .find_branches = ts_x86_find_branches,
    .instruction_alignment = 1,
    .longest_instruction = 15,
    .call_lengths = CALL_LENGTHS,
    .address_mask = UINT64_MAX,

    .register_count = TS_COUNT(names_64),
    .register_names = names_64,
    .sp = R(SP),
    .frame_pointer = R(BP),
    .link = NONE,
    .second_link = NONE,
    .table_pointer = NONE,
    .entry_pointer = NONE,
    .vector_length = NONE,
    .preserved = KEEPS(BX) | KEEPS(BP) | TS_BITS(R(R12), R(R15)),
    .red_zone = 128,
    .frame_record = {.caller_frame = 0, .return_address = 8, .cfa = 16},

    .dwarf = TS_LAYOUT(R(AX), R(DX), R(CX), R(BX), R(SI), R(DI), R(BP), R(SP), R(R8), R(R9), R(R10),
                       R(R11), R(R12), R(R13), R(R14), R(R15), TS_SLOT_PC),
    .dwarf_return_address = 16,
    .perf = TS_LAYOUT(R(AX), R(BX), R(CX), R(DX), R(SI), R(DI), R(BP), R(SP), TS_SLOT_PC, NONE,
                      NONE, NONE, NONE, NONE, NONE, NONE, R(R8), R(R9), R(R10), R(R11), R(R12),
                      R(R13), R(R14), R(R15)),
    .core = TS_LAYOUT(R(R15), R(R14), R(R13), R(R12), R(BP), R(BX), R(R11), R(R10), R(R9), R(R8),
                      R(AX), R(CX), R(DX), R(SI), R(DI), NONE, TS_SLOT_PC, NONE, NONE, R(SP), NONE,
                      NONE, NONE, NONE, NONE, NONE, NONE),
    .signal = TS_LAYOUT(R(R8), R(R9), R(R10), R(R11), R(R12), R(R13), R(R14), R(R15), R(DI), R(SI),
                        R(BP), R(BX), R(DX), R(AX), R(CX), R(SP), TS_SLOT_PC),
    .system_calls = {.number_register = R(AX),
                     .result_register = R(AX),
                     .exit = 60,
                     .exit_group = 231,
                     .clone = 56,
                     .clone3 = 435,
                     .execve = 59,
                     .execveat = 322,
                     .rt_sigaction = 13,
                     /* sp is at the ucontext_t. */
                     .signal_returns = {{.number = 15, .offset = 40}}},

    .linkage = {.relative = R_X86_64_RELATIVE, .irelative = R_X86_64_IRELATIVE, .cold_parts = true},
    .relocations = ts_relocations_x86_64,
    .assembler = &ts_assembler_x86_64,
};

static const char *const names_32[] = {"eax", "ecx", "edx", "ebx", "esp", "ebp", "esi", "edi"};

const struct ts_abi ts_abi_i386 = {
    .name = "i386",
    .triplet = "i686-linux-gnu",
    .qemu = "i386",
    .debian = "i386",
    .elf_machine = EM_386,
    .word_size = 4,

    .decode = ts_x86_decode,
    .find_branches = ts_x86_find_branches,
    .instruction_alignment = 1,
    .longest_instruction = 15,
    .call_lengths = CALL_LENGTHS,
    .address_mask = UINT32_MAX,
    .callee_may_pop = true,

    .register_count = TS_COUNT(names_32),
    .register_names = names_32,
    .sp = R(SP),
    .frame_pointer = R(BP),
    .link = NONE,
    .second_link = NONE,
    .table_pointer = NONE,
    .entry_pointer = NONE,
    .vector_length = NONE,
    .preserved = KEEPS(BX) | KEEPS(BP) | KEEPS(SI) | KEEPS(DI),
    .frame_record = {.caller_frame = 0, .return_address = 4, .cfa = 8},

    .dwarf = TS_LAYOUT(R(AX), R(CX), R(DX), R(BX), R(SP), R(BP), R(SI), R(DI), TS_SLOT_PC),
    .dwarf_return_address = 8,
    .perf = TS_LAYOUT(R(AX), R(BX), R(CX), R(DX), R(SI), R(DI), R(BP), R(SP), TS_SLOT_PC),
    .core = TS_LAYOUT(R(BX), R(CX), R(DX), R(SI), R(DI), R(BP), R(AX), NONE, NONE, NONE, NONE, NONE,
                      TS_SLOT_PC, NONE, NONE, R(SP), NONE),
    .signal = TS_LAYOUT(NONE, NONE, NONE, NONE, R(DI), R(SI), R(BP), R(SP), R(BX), R(DX), R(CX),
                        R(AX), NONE, NONE, TS_SLOT_PC),
    .system_calls = {.number_register = R(AX),
                     .result_register = R(AX),
                     .exit = 1,
                     .exit_group = 252,
                     .clone = 120,
                     .clone3 = 435,
                     .execve = 11,
                     .execveat = 358,
                     .sigaction = 67,
                     .rt_sigaction = 174,
                     /* rt_sigreturn: three arguments, the siginfo_t and the head of the ucontext_t.
                      * sigreturn: the trampoline has popped the one argument. */
                     .signal_returns = {{.number = 173, .offset = 12 + 128 + 20},
                                        {.number = 119, .offset = 0}}},

    .linkage = {.relative = R_386_RELATIVE,
                .irelative = R_386_IRELATIVE,
                .cold_parts = true,
                .table_is_plt_got = true,
                .table_section = ".got.plt"},
    .relocations = ts_relocations_i386,
    .assembler = &ts_assembler_i386,
};
