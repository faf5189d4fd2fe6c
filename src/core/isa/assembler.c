#include "core/isa/assembler.h"

#include <elf.h>

#define X86_CAVEAT                                                                                 \
    "perf skips the caller of a function that it samples before the mov or after the pop."

const struct ts_assembler ts_assembler_x86_64 = {
    .objdump_machine = "i386:x86-64",
    .comment = "#",
    .register_prefix = "%",
    .function_type = "@function",
    .find_vector_use = ts_x86_vector_use,
    .call_alignment = 16,
    .distance_relocation = R_X86_64_PC32,
    .address_relocation = R_X86_64_64,
    .has_addends = true,
    .prologue = "push %rbp\nmov %rsp, %rbp",
    .epilogue = "pop %rbp\nret",
    .frame_pointer_caveat = X86_CAVEAT,
};

const struct ts_assembler ts_assembler_i386 = {
    .objdump_machine = "i386",
    .comment = "#",
    .register_prefix = "%",
    .function_type = "@function",
    .find_vector_use = ts_x86_vector_use,
    .call_alignment = 4, /* gcc keeps 16, but the first ABI asked for 4, and glibc still does. */
    .distance_relocation = R_386_PC32,
    .address_relocation = R_386_32,
    .prologue = "push %ebp\nmov %esp, %ebp",
    .epilogue = "pop %ebp\nret",
    .frame_pointer_caveat = X86_CAVEAT,
};

static const struct ts_signing aarch64_signings[] = {
    {0xd503233f, true, false},  /* paciasp */
    {0xd503237f, true, true},   /* pacibsp */
    {0xd50323bf, false, false}, /* autiasp */
    {0xd50323ff, false, true},  /* autibsp */
    {0xd503231f, true, false},  /* paciaz */
    {0xd503235f, true, true},   /* pacibz */
    {0xd503239f, false, false}, /* autiaz */
    {0xd50323df, false, true},  /* autibz */
    {0xdac103fe, true, false},  /* pacia x30, sp */
    {0xdac107fe, true, true},   /* pacib x30, sp */
    {0xdac113fe, false, false}, /* autia x30, sp */
    {0xdac117fe, false, true},  /* autib x30, sp */
    {0},
};

const struct ts_assembler ts_assembler_aarch64 = {
    .objdump_machine = "aarch64",
    .comment = "//",
    .register_prefix = "",
    .function_type = "%function",
    .preserved_vectors = TS_BITS(8, 15),
    .first_vector_column = 64,
    .vector_letter = 'd',
    .find_vector_use = ts_aarch64_vector_use,
    .call_alignment = 16,
    .distance_relocation = R_AARCH64_PREL32,
    .address_relocation = R_AARCH64_ABS64,
    .has_addends = true,
    .signings = aarch64_signings,
    .prologue = "stp x29, x30, [sp, #-16]!\nmov x29, sp",
    .epilogue = "ldp x29, x30, [sp], #16\nret",
    .frame_pointer_caveat = "For a leaf with no such frame, perf finds the caller only from 5.17 "
                            "on, and only if the leaf has CFI.",
};

const struct ts_assembler ts_assembler_arm = {
    .objdump_machine = "arm",
    .objdump_modes = {"reg-names-std", "reg-names-std,force-thumb"},
    .comment = "@",
    .register_prefix = "",
    .function_type = "%function",
    .uses_exidx = true,
    .preserved_vectors = TS_BITS(8, 15),
    .first_vector_column = 256,
    .vector_letter = 'd',
    .first_half_column = 64,
    .find_vector_use = ts_arm_vector_use,
    .call_alignment = 8,
    .distance_relocation = R_ARM_REL32,
    .address_relocation = R_ARM_ABS32,
    .prologue = "mov ip, sp\npush {fp, ip, lr, pc}\nsub fp, ip, #4",
    .epilogue = "sub sp, fp, #12\nldm sp, {fp, sp, pc}",
    .frame_pointer_caveat =
        "The kernel follows only this APCS frame, so every caller needs -marm -mapcs-frame. It "
        "cannot follow Thumb code, which is most of Debian's.",
};

#define POWERPC                                                                                    \
    .comment = "#", .function_type = "@function", .save_routines = "_save",                        \
    .preserved_vectors = TS_BITS(14, 31), .first_vector_column = 32, .vector_letter = 'f',         \
    .find_vector_use = ts_ppc_vector_use, .call_alignment = 16,                                    \
    .unfollowed_registers = "PowerPC's v20 to v31 and cr2 to cr4",                                 \
    .distance_relocation = R_PPC_REL32, .has_addends = true,                                       \
    .frame_pointer_caveat = "perf follows the back chain and adds the link register, so it loses " \
                            "a return address that is kept in any other register."

const struct ts_assembler ts_assembler_ppc = {
    POWERPC,
    .objdump_machine = "powerpc:common",
    .address_relocation = R_PPC_ADDR32,
    .prologue = "stwu 1, -16(1)\nmflr 0\nstw 0, 20(1)",
    .epilogue = "lwz 0, 20(1)\nmtlr 0\naddi 1, 1, 16\nblr",
};

const struct ts_assembler ts_assembler_ppc64 = {
    POWERPC,
    .objdump_machine = "powerpc:common64",
    .address_relocation = R_PPC64_ADDR64,
    .prologue = "mflr 0\nstd 0, 16(1)\nstdu 1, -112(1)",
    .epilogue = "addi 1, 1, 112\nld 0, 16(1)\nmtlr 0\nblr",
};

const struct ts_assembler ts_assembler_ppc64le = {
    POWERPC,
    .objdump_machine = "powerpc:common64",
    .address_relocation = R_PPC64_ADDR64,
    .prologue = "mflr 0\nstd 0, 16(1)\nstdu 1, -32(1)",
    .epilogue = "addi 1, 1, 32\nld 0, 16(1)\nmtlr 0\nblr",
};

#define RISCV                                                                                      \
    .comment = "#", .register_prefix = "", .function_type = "@function",                           \
    .save_routines = "__riscv_save_", .preserved_vectors = TS_BITS(8, 9) | TS_BITS(18, 27),        \
    .first_vector_column = 32, .vector_letter = 'f', .find_vector_use = ts_riscv_vector_use,       \
    .distance_relocation = R_RISCV_32_PCREL, .has_addends = true,                                  \
    .adding_relocation = R_RISCV_ADD32, .subtracting_relocation = R_RISCV_SUB32,                   \
    .frame_pointer_caveat =                                                                        \
        "perf skips the caller of a function that it samples before s0 is set "                    \
        "or after it is loaded."

const struct ts_assembler ts_assembler_riscv32 = {
    RISCV,
    .objdump_machine = "riscv:rv32",
    .call_alignment = 4, /* As RV32E has it. */
    .address_relocation = R_RISCV_32,
    .prologue = "addi sp, sp, -16\nsw ra, 12(sp)\nsw s0, 8(sp)\naddi s0, sp, 16",
    .epilogue = "lw ra, 12(sp)\nlw s0, 8(sp)\naddi sp, sp, 16\nret",
};

const struct ts_assembler ts_assembler_riscv64 = {
    RISCV,
    .objdump_machine = "riscv:rv64",
    .call_alignment = 16,
    .address_relocation = R_RISCV_64,
    .prologue = "addi sp, sp, -16\nsd ra, 8(sp)\nsd s0, 0(sp)\naddi s0, sp, 16",
    .epilogue = "ld ra, 8(sp)\nld s0, 0(sp)\naddi sp, sp, 16\nret",
};
