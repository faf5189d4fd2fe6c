#include "core/base/sort.h"

enum { DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

/* Each pass moves all the items from one array to the other. */
struct sort_arrays {
    uint8_t *from, *to;
    size_t bytes, item_size;
};

static uint64_t key_at(const uint8_t *item)
{
    return *(const uint64_t *)item;
}

static void copy_item(uint8_t *to, const uint8_t *from, size_t size)
{
    enum { COMMONEST_SIZE = 16 }; /* A constant size needs no call. */
    if (size == COMMONEST_SIZE)
        __builtin_memcpy(to, from, COMMONEST_SIZE);
    else
        __builtin_memcpy(to, from, size);
}

/* The end of the ascending run that starts at `item`. */
static const uint8_t *run_end(const uint8_t *item, const uint8_t *end, size_t size)
{
    if (item < end)
        for (item += size; item < end && key_at(item - size) <= key_at(item); item += size) {}
    return item;
}

/* Merges each pair of ascending runs, and says how many runs that leaves. */
static size_t merge_runs(struct sort_arrays arrays)
{
    const uint8_t *left = arrays.from, *end = left + arrays.bytes;
    size_t size = arrays.item_size, runs = 0;
    for (uint8_t *out = arrays.to; left < end; runs++) {
        const uint8_t *middle = run_end(left, end, size), *right_end = run_end(middle, end, size);
        for (const uint8_t *right = middle; left < middle || right < right_end; out += size) {
            bool takes_left =
                right == right_end || (left < middle && key_at(left) <= key_at(right));
            const uint8_t **next = takes_left ? &left : &right;
            copy_item(out, *next, size);
            *next += size;
        }
        left = right_end;
    }
    return runs;
}

/* Orders the items by the digit at bit `shift` of their keys. `offsets` has room for DIGITS. */
static void distribute(struct sort_arrays arrays, unsigned shift, size_t *offsets)
{
    const uint8_t *end = arrays.from + arrays.bytes;
    size_t size = arrays.item_size;
    __builtin_memset(offsets, 0, DIGITS * sizeof *offsets);
    for (const uint8_t *item = arrays.from; item < end; item += size)
        offsets[(key_at(item) >> shift) % DIGITS] += size;
    for (size_t digit = 0, start = 0; digit < DIGITS; digit++) {
        size_t length = offsets[digit];
        offsets[digit] = start;
        start += length;
    }
    for (const uint8_t *item = arrays.from; item < end; item += size) {
        size_t *offset = &offsets[(key_at(item) >> shift) % DIGITS];
        copy_item(arrays.to + *offset, item, size);
        *offset += size;
    }
}

static uint64_t without_lowest_digit(uint64_t bits)
{
    return bits & ~((uint64_t)(DIGITS - 1) << __builtin_ctzll(bits));
}

/* Merging takes a pass to halve the runs, and radix sorting one for each digit that varies. */
static bool is_radix_faster(size_t count, size_t runs, uint64_t varying_bits)
{
    for (; varying_bits; varying_bits = without_lowest_digit(varying_bits))
        runs /= 2;
    return count >= DIGITS / 4 && runs > 1;
}

static struct sort_arrays swapped(struct sort_arrays arrays)
{
    return (struct sort_arrays){arrays.to, arrays.from, arrays.bytes, arrays.item_size};
}

/* Code is mostly found in a few ascending runs, which a natural merge sort makes use of. A
 * profile's keys are in no order, and there a radix sort is several times faster. */
bool ts_sort(void *items, size_t count, size_t item_size, struct ts_arena *scratch)
{
    struct sort_arrays arrays = {items, NULL, count * item_size, item_size};
    size_t mark = scratch->used, runs = 1;
    uint64_t varying_bits = 0;
    for (size_t at = item_size; at < arrays.bytes; at += item_size) {
        uint64_t previous = key_at(arrays.from + at - item_size), key = key_at(arrays.from + at);
        runs += key < previous;
        varying_bits |= key ^ previous;
    }
    if (runs == 1)
        return true;
    if (!(arrays.to = ts_arena_take(scratch, count, item_size)))
        return false;
    if (is_radix_faster(count, runs, varying_bits) &&
        scratch->size - scratch->used >= DIGITS * sizeof(size_t)) {
        size_t *offsets = ts_arena_take(scratch, DIGITS, sizeof *offsets);
        for (; varying_bits; varying_bits = without_lowest_digit(varying_bits)) {
            distribute(arrays, (unsigned)__builtin_ctzll(varying_bits), offsets);
            arrays = swapped(arrays);
        }
    } else {
        for (; runs > 1; arrays = swapped(arrays))
            runs = merge_runs(arrays);
    }
    if (arrays.from != items)
        __builtin_memcpy(items, arrays.from, arrays.bytes);
    scratch->used = mark;
    return true;
}
