/* Bit fields, and integers in the target's byte order. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TS_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define TS_BIT(n) ((uint64_t)1 << (n))
/* Bits `low` to `high`, both included. */
#define TS_BITS(low, high) ((TS_BIT(high) << 1) - TS_BIT(low))

/* Runs its statement with `index` at each set bit of `mask`, lowest first. */
#define TS_EACH_BIT(index, mask)                                                                   \
    for (uint64_t index##_left = (mask), index;                                                    \
         index##_left && ((index) = (uint64_t)__builtin_ctzll(index##_left), true);                \
         index##_left &= index##_left - 1)

/* Bits `high` down to `low` of `word`, numbered from the least significant. */
static inline uint32_t ts_field(uint32_t word, unsigned high, unsigned low)
{
    return (uint32_t)((word & TS_BITS(low, high)) >> low);
}

/* `bits` is 1 to 64. */
static inline int64_t ts_sign_extend(uint64_t value, unsigned bits)
{
    return (int64_t)(value << (64 - bits)) >> (64 - bits);
}

static inline uint64_t ts_zero_extend(uint64_t value, unsigned bits)
{
    return value << (64 - bits) >> (64 - bits);
}

/* The unsigned integer of `size` bytes, 1 to 8, at `bytes`, which need not be aligned. */
static inline uint64_t ts_load(const uint8_t *bytes, unsigned size, bool big_endian)
{
    bool swap = big_endian != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__);
    uint64_t value = 0;
    if (size == 8) {
        __builtin_memcpy(&value, bytes, 8);
        return swap ? __builtin_bswap64(value) : value;
    }
    if (size == 4) {
        uint32_t word;
        __builtin_memcpy(&word, bytes, 4);
        return swap ? __builtin_bswap32(word) : word;
    }
    for (unsigned i = 0; i < size; i++)
        value = value << 8 | bytes[big_endian ? i : size - 1 - i];
    return value;
}
