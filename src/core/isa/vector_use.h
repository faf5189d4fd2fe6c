/* What an instruction does to the low 8 bytes of each vector or floating-point register, which is
 * the part that a callee keeps. Effects leave this out, since no frame depends on it. */
#pragma once

#include "core/isa/abi.h"

enum { TS_VECTOR_COUNT = 32, TS_VECTOR_SLOT_SIZE = 8 };

/* Each mask has a bit for each register. ARM's are numbered as d0 to d31. */
struct ts_vector_use {
    uint32_t written;
    /* Copied whole to or from another register, or memory in a way that `accesses` cannot say. */
    uint32_t copied_out, copied_in;
    uint64_t general_copied_out; /* General registers that are copied to a vector register. */
    uint8_t access_count;
    struct ts_vector_access {
        uint8_t vector;
        uint8_t op;     /* The load or store among the instruction's operations. */
        uint8_t offset; /* From that operation's address. */
    } accesses[TS_VECTOR_COUNT];
};

struct ts_encoded_instruction {
    const struct ts_abi *abi;
    const struct ts_instruction *decoded;
    const uint8_t *bytes;
    uint16_t mode;
};

/* For ts_assembler.find_vector_use. Each adds to an `out` whose masks and count are 0. */
void ts_aarch64_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
void ts_arm_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
void ts_ppc_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
void ts_riscv_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
void ts_x86_vector_use(const struct ts_encoded_instruction *in, struct ts_vector_use *out);
