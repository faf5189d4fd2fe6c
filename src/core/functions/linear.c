#include "core/functions/linear.h"

#include "core/base/sort.h"
#include "core/functions/symbol_lookup.h"

/* Bytes after which decoding from anywhere has nearly always got in step. */
enum { RUN_UP = 40 };

void ts_scan_branches(const struct ts_image *image, struct ts_range within,
                      struct ts_branch_search search)
{
    for (unsigned i = 0; i < image->segment_count; i++) {
        const struct ts_segment *segment = &image->segments[i];
        uint64_t at = within.start > segment->address ? within.start : segment->address;
        struct ts_code_range section;
        while (segment->executable && at < within.end && at - segment->address < segment->size) {
            if (!ts_image_code_range(image, at, &section)) {
                size_t next = ts_count_up_to(image->code_ranges, image->code_range_count,
                                             sizeof *image->code_ranges, at);
                at = next < image->code_range_count ? image->code_ranges[next].start : UINT64_MAX;
                continue;
            }
            search.address = at;
            search.bytes = ts_image_bytes_from(image, at).bytes;
            search.readable = (size_t)(section.end - at);
            search.size = within.end < section.end ? (size_t)(within.end - at) : search.readable;
            if (image->abi->find_branches)
                image->abi->find_branches(image->abi, &search);
            at = section.end;
        }
    }
}

bool ts_decodes_in_step(const struct ts_image *image, struct ts_place place, uint8_t *last)
{
    struct ts_instruction instruction;
    struct ts_code_range section;
    if (!ts_image_code_range(image, place.address, &section))
        return false;
    unsigned step = image->abi->instruction_alignment;
    unsigned run_up = step == image->abi->longest_instruction ? RUN_UP / 2 : RUN_UP;
    uint64_t at = place.address - section.start < run_up ? section.start : place.address - run_up;
    *last = TS_TRANSFER_TRAP;
    while (at < place.address) {
        if (!ts_image_decode(image, (struct ts_place){at, place.mode}, &instruction)) {
            *last = TS_TRANSFER_NONE;
            at += step;
            continue;
        }
        if (!(instruction.flags & TS_PADDING))
            *last = instruction.condition == TS_ALWAYS ? instruction.transfer : TS_TRANSFER_NONE;
        at += instruction.length;
    }
    return at == place.address;
}

bool ts_is_in_string(const struct ts_image *image, uint64_t address)
{
    struct ts_table rest = ts_image_bytes_from(image, address - TS_STRING_RADIUS);
    if (!ts_environment_of(image)->constants_among_code || rest.size < 2 * TS_STRING_RADIUS)
        return false;
    for (const uint8_t *byte = rest.bytes; byte < rest.bytes + 2 * TS_STRING_RADIUS; byte++)
        if (*byte > '~' || (*byte < ' ' && *byte && *byte != '\n'))
            return false;
    return true;
}

bool ts_is_instruction(const struct ts_image *image, struct ts_place place)
{
    uint8_t last;
    return ts_decodes_in_step(image, place, &last) && !ts_is_in_string(image, place.address) &&
           ts_declared_data_end(image, place.address) == place.address;
}

bool ts_is_run_into(const struct ts_image *image, struct ts_place place)
{
    uint8_t last;
    return ts_decodes_in_step(image, place, &last) && last == TS_TRANSFER_NONE;
}

/* Where every word is an instruction, nearly all start with the same condition, or are NEON. */
bool ts_looks_wide(const struct ts_image *image, struct ts_range range)
{
    enum { WORD = 4, ALWAYS = 0xe, FIRST_NEON = 0xf2, NEON_GROUPS = 3, SAMPLED = 6 };
    unsigned words = 0, usual = 0;
    for (uint64_t at = range.start, word;
         words < SAMPLED && at < range.end && ts_image_read(image, at, WORD, &word);
         at += WORD, words++) {
        bool is_usual = word >> 28 == ALWAYS || (word >> 24) - FIRST_NEON < NEON_GROUPS;
        if (!words && !is_usual)
            return false;
        usual += is_usual;
    }
    return range.start % WORD == 0 && usual * 2 > words;
}
