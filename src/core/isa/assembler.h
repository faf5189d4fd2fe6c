/* What the GNU tools and perf expect of each architecture's assembly. */
#pragma once

#include "core/isa/vector_use.h"

/* An instruction that signs the return address, or takes the signature off again. */
struct ts_signing {
    uint32_t instruction;
    bool signs;
    bool second_key;
};

struct ts_assembler {
    const char *objdump_machine;  /* For objdump -m. */
    const char *objdump_modes[2]; /* For objdump -M, by the mode's pointer bit. May be NULL. */

    const char *comment;         /* Starts a comment that runs to the end of the line. */
    const char *register_prefix; /* In .cfi directives. NULL where they take only numbers. */
    const char *function_type;   /* What follows the name in .type. */
    bool uses_exidx;             /* Exceptions use .ARM.exidx, and CFI goes in .debug_frame. */

    /* A bit for each vector register whose low 8 bytes a callee keeps, numbered as in ts_op. */
    uint32_t preserved_vectors;
    uint16_t first_vector_column;
    uint16_t first_half_column; /* Where the halves of those have columns too, as ARM's s0. Or 0. */
    char vector_letter;         /* What comes before the number in such a register's name. */
    void (*find_vector_use)(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
    const char
        *unfollowed_registers; /* Callee-saved ones that nothing follows, in words. Or NULL. */
    const struct ts_signing *signings; /* Ends with a 0 instruction. May be NULL. */

    /* What the caller's sp is a multiple of at a call from one file to another. */
    uint8_t call_alignment;

    /* The relocations of a distance in 4 bytes, and of an address, in an object's unwind tables. */
    uint16_t distance_relocation, address_relocation;
    bool has_addends; /* Relocation sections are RELA. */
    /* The linker may shorten code, so a length in a table is made of relocations too: these add to
     * and subtract from 4 bytes. 0 elsewhere. */
    uint16_t adding_relocation, subtracting_relocation;

    /* How the names start of the routines that the linker supplies to save a caller's registers. */
    const char *save_routines; /* May be NULL. */

    /* The frame that perf record --call-graph fp follows, and what still defeats it. */
    const char *prologue, *epilogue, *frame_pointer_caveat;
};

extern const struct ts_assembler ts_assembler_x86_64, ts_assembler_i386, ts_assembler_aarch64,
    ts_assembler_arm, ts_assembler_ppc, ts_assembler_ppc64, ts_assembler_ppc64le,
    ts_assembler_riscv32, ts_assembler_riscv64;
