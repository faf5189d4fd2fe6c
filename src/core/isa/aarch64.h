/* AArch64. Registers 0 to 30 are x0 to x30. The rest of this file is private to its decoder. */
#pragma once

#include "core/isa/abi.h"
#include "core/isa/emit.h"

enum {
    TS_AARCH64_FP = 29,
    TS_AARCH64_LR = 30,
    TS_AARCH64_SP = 31,
    TS_AARCH64_VG = 32, /* The length of an SVE vector, in 64-bit granules. */
};

bool ts_aarch64_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                       struct ts_place place, struct ts_instruction *out);

/* One for each top-level class of encodings that has a file of its own. */
bool ts_aarch64_decode_memory(uint32_t word, uint64_t address, struct ts_instruction *out);
bool ts_aarch64_decode_simd(uint32_t word, struct ts_instruction *out);
bool ts_aarch64_decode_sve(uint32_t word, struct ts_instruction *out);
bool ts_aarch64_decode_sme(uint32_t word, struct ts_instruction *out);

static inline bool matches(uint32_t word, uint32_t mask, uint32_t value)
{
    return (word & mask) == value;
}

static inline bool bit_at(uint32_t word, unsigned position)
{
    return word >> position & 1;
}

/* The register field at bit `low`, where 31 means sp. */
static inline unsigned register_or_sp(uint32_t word, unsigned low)
{
    return ts_field(word, low + 4, low);
}

/* Likewise where 31 reads as zero. */
static inline unsigned source_at(uint32_t word, unsigned low)
{
    unsigned name = register_or_sp(word, low);
    return name == TS_AARCH64_SP ? TS_NO_REGISTER : name;
}

/* Likewise where 31 discards the result. */
static inline unsigned target_at(uint32_t word, unsigned low)
{
    unsigned name = register_or_sp(word, low);
    return name == TS_AARCH64_SP ? TS_TEMP2 : name;
}

/* The first register field gets something unknown. Always true, so that a case can return it. */
static inline bool forget_target(uint32_t word, struct ts_instruction *out)
{
    ts_emit_unknown(out, target_at(word, 0));
    return true;
}

/* Gives a register that holds the one at bit 16, extended as the option at bit 13 says. */
static inline unsigned extended_source(uint32_t word, struct ts_instruction *out)
{
    unsigned source = source_at(word, 16), size = 1u << ts_field(word, 14, 13);
    if (size == 8 || source == TS_NO_REGISTER)
        return source;
    ts_emit_extend(out, TS_TEMP1, source, size, bit_at(word, 15));
    return TS_TEMP1;
}
