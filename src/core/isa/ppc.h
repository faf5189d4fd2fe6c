/* What the parts of the PowerPC decoder share. Bits are numbered from the least significant, the
 * reverse of the Power ISA's own order. */
#pragma once

#include "core/isa/abi.h"
#include "core/isa/emit.h"

/* r0 to r31 keep their numbers. */
enum { PPC_SP = 1, PPC_TOC = 2, PPC_LR = 32, PPC_CTR };

struct ppc_decoder {
    struct ts_instruction *out;
    uint64_t address;
    uint32_t word; /* Of a prefixed instruction, the suffix. */
    unsigned word_size;
};

static inline uint32_t ppc_field(const struct ppc_decoder *decoder, unsigned high, unsigned low)
{
    return ts_field(decoder->word, high, low);
}

static inline bool ppc_bit(const struct ppc_decoder *decoder, unsigned bit)
{
    return decoder->word >> bit & 1;
}

/* Also RS, the source of stores and logical operations. */
static inline unsigned ppc_rt(const struct ppc_decoder *decoder)
{
    return ppc_field(decoder, 25, 21);
}

static inline unsigned ppc_ra(const struct ppc_decoder *decoder)
{
    return ppc_field(decoder, 20, 16);
}

static inline unsigned ppc_rb(const struct ppc_decoder *decoder)
{
    return ppc_field(decoder, 15, 11);
}

/* RA where r0 stands for 0. */
static inline unsigned ppc_base(const struct ppc_decoder *decoder)
{
    return ppc_ra(decoder) ? ppc_ra(decoder) : TS_NO_REGISTER;
}

/* BF: the condition register field that a comparison sets. */
static inline unsigned ppc_result_field(const struct ppc_decoder *decoder)
{
    return ppc_field(decoder, 25, 23);
}

static inline bool ppc_spoil(struct ppc_decoder *decoder, unsigned field)
{
    decoder->out->spoiled_flags |= (uint16_t)TS_BIT(field);
    return true;
}

static inline uint64_t ppc_wrap(const struct ppc_decoder *decoder, uint64_t address)
{
    return ts_zero_extend(address, decoder->word_size * 8);
}

/* Sets cr0 from a result, as the forms whose names end in a dot do. */
void ts_ppc_record(struct ppc_decoder *decoder, unsigned result);

/* cmpw, cmpld and the rest, of RA against `second` + `immediate`. */
bool ts_ppc_compare(struct ppc_decoder *decoder, unsigned second, int64_t immediate,
                    bool is_signed);

/* tw, twi, td and tdi. `same` says that both operands are one register. */
bool ts_ppc_trap_if(struct ppc_decoder *decoder, bool same);

/* How a load or store treats RT. All zeroes is a load of a general register. */
enum ppc_access_flag {
    PPC_STORE = 1,
    PPC_UPDATE = 2,
    PPC_SIGNED = 4,
    PPC_OPAQUE = 8,    /* The value is not simply the bytes: reversed, a pair, or conditional. */
    PPC_FLOAT = 16,    /* Vector-scalar registers 0 to 31. */
    PPC_VECTOR = 32,   /* Vector-scalar registers 32 to 63. */
    PPC_EITHER = 64,   /* Bit 0 chooses between those. */
    PPC_ALIGNED = 128, /* The address is rounded down to the size. */
};

struct ppc_access {
    uint8_t size, flags;
};

/* An access at RA + index + offset. */
bool ts_ppc_access(struct ppc_decoder *decoder, struct ppc_access access, unsigned index,
                   int64_t offset);

/* Primary opcode 31. */
bool ts_ppc_extended(struct ppc_decoder *decoder);

/* Primary opcodes 4, 60, and 59 and 63. */
bool ts_ppc_vector(struct ppc_decoder *decoder);
bool ts_ppc_vector_scalar(struct ppc_decoder *decoder);
bool ts_ppc_floating_point(struct ppc_decoder *decoder);

/* Loads and stores with a displacement, by their primary opcode. */
bool ts_ppc_displaced(struct ppc_decoder *decoder);

bool ts_ppc_prefixed(struct ppc_decoder *decoder, uint32_t prefix);

bool ts_ppc_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                   struct ts_place place, struct ts_instruction *out);
