#include "core/functions/padding.h"

#include "core/flow/callees.h"
#include "core/functions/hints.h"
#include "core/functions/symbol_lookup.h"

enum { ALIGNMENT = 16, MAX_JUMP_OVER_PADDING = 128 };

/* What is left of a word, since code in a wide mode may start with two bytes of zeroes. */
static unsigned zeroes_at(const struct ts_image *image, uint64_t address)
{
    unsigned size = image->abi->instruction_alignment == 1 ? 1 : 4 - address % 4;
    uint64_t value;
    return ts_image_read(image, address, size, &value) && !value ? size : 0;
}

/* A kernel aligns some of its code to megabytes, with a trap of one byte. */
static uint64_t end_of_repeats(const struct ts_image *image, uint64_t address, uint64_t limit)
{
    struct ts_table rest = ts_image_bytes_from(image, address);
    uint64_t size = rest.size < limit - address ? rest.size : limit - address, count = 1, next;
    ts_symbol_exactly_at(image, address, &next);
    size = size < next - address ? size : next - address;
    while (count < size && rest.bytes[count] == rest.bytes[0])
        count++;
    return address + count;
}

/* At least as well, that is. Less than 8 bytes counts for nothing, and more than 16 as 16. */
static bool is_better_aligned(uint64_t address, uint64_t other)
{
    return address % ALIGNMENT == 0 ||
           (address % (ALIGNMENT / 2) == 0 && (!other || other % ALIGNMENT));
}

/* Padding ends at an aligned address. So nops after the best aligned one start a function: room for
 * a patch, a `bti` that was assembled away, or TOC code that the linker made needless. */
static uint64_t skip_nops(struct ts_code *code, struct ts_place place, uint64_t limit,
                          struct ts_instruction *instruction)
{
    uint64_t aligned = 0;
    while (place.address < limit) {
        if (ts_hint_at(code, place.address).trust)
            return place.address;
        uint64_t next = ts_declared_data_end(code->image, place.address);
        if (next == place.address)
            next += zeroes_at(code->image, place.address);
        if (next != place.address) {
            aligned = 0;
        } else if (ts_image_decode(code->image, place, instruction) &&
                   instruction->flags & TS_PADDING) {
            aligned = is_better_aligned(place.address, aligned) ? place.address : aligned;
            aligned = instruction->transfer ? 0 : aligned;
            next += instruction->length;
            if (instruction->transfer && instruction->length == 1)
                next = end_of_repeats(code->image, place.address, limit);
        } else {
            return aligned && !is_better_aligned(place.address, aligned) ? aligned : place.address;
        }
        place.address = next;
    }
    return limit;
}

uint64_t ts_skip_padding(struct ts_code *code, struct ts_place place, uint64_t limit)
{
    struct ts_instruction instruction;
    struct ts_code_range section;
    if (ts_image_code_range(code->image, place.address, &section) &&
        code->image->code_range_count && section.start == place.address &&
        !zeroes_at(code->image, place.address) &&
        ts_declared_data_end(code->image, place.address) == place.address)
        return place.address;
    place.address = skip_nops(code, place, limit, &instruction);
    /* Long padding starts with a jump over the rest. A function that is one jump is aligned. */
    if (place.address == limit || place.address % ALIGNMENT == 0 ||
        code->image->abi->instruction_alignment > 1 || ts_hint_at(code, place.address).trust ||
        !ts_image_decode(code->image, place, &instruction) ||
        instruction.transfer != TS_TRANSFER_JUMP || instruction.condition != TS_ALWAYS)
        return place.address;
    uint64_t destination = instruction.destination;
    struct ts_place rest = ts_place_after(place, &instruction);
    bool jumps_over = destination - rest.address - ALIGNMENT / 2 < MAX_JUMP_OVER_PADDING &&
                      destination <= limit &&
                      skip_nops(code, rest, destination, &instruction) == destination;
    return jumps_over ? destination : place.address;
}
