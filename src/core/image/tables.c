#include "core/image/tables.h"

#include "core/base/sort.h"
#include "core/image/cfi.h"
#include "core/image/exidx.h"
#include "core/image/orc.h"

struct indexed_fde {
    uint64_t start, offset;
};

/* A section's FDEs by address: through the table in .eh_frame_hdr, or else through one of ours. */
struct index {
    struct ts_cfi_section section;
    const uint8_t *pairs;
    uint64_t pairs_base;
    const struct indexed_fde *fdes;
    size_t count;
};

struct ts_tables {
    const struct ts_image *image;
    struct index indexes[2];
    struct ts_orc orc;
};

static uint64_t pair_field(const struct index *index, size_t number, unsigned field)
{
    const struct ts_abi *abi = index->section.abi;
    uint64_t offset = ts_load(index->pairs + number * 8 + field * 4, 4, abi->big_endian);
    return ts_zero_extend(index->pairs_base + (uint64_t)ts_sign_extend(offset, 32),
                          abi->word_size * 8);
}

static uint64_t start_of(const struct index *index, size_t number)
{
    return index->pairs ? pair_field(index, number, 0) : index->fdes[number].start;
}

static bool read_fde(const struct index *index, size_t number, struct ts_fde *out)
{
    uint64_t offset = index->pairs ? pair_field(index, number, 1) - index->section.table.address
                                   : index->fdes[number].offset;
    return ts_cfi_read_fde(&index->section, offset, out);
}

/* How many FDEs start at or before `address`. */
static size_t count_up_to(const struct index *index, uint64_t address)
{
    size_t low = 0;
    for (size_t high = index->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (start_of(index, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The last of the first `count` FDEs. An empty function's FDE may share its start. */
static bool read_last(const struct index *index, size_t count, struct ts_fde *out)
{
    if (!count || !read_fde(index, count - 1, out))
        return false;
    return out->range.start != out->range.end || (count > 1 && read_fde(index, count - 2, out));
}

static const struct index *find_fde(const struct ts_tables *tables, uint64_t address,
                                    struct ts_fde *out)
{
    for (unsigned i = 0; i < TS_COUNT(tables->indexes); i++) {
        const struct index *index = &tables->indexes[i];
        if (read_last(index, count_up_to(index, address), out) &&
            ts_range_holds(out->range, address))
            return index;
    }
    return NULL;
}

/* Linkers leave the FDEs of discarded functions in .debug_frame, with address 0. */
static bool is_live(const struct ts_image *image, const struct ts_fde *fde)
{
    const struct ts_segment *segment = ts_image_segment(image, fde->range.start);
    return fde->range.start && fde->range.start != fde->range.end && segment && segment->executable;
}

static bool build_index(const struct ts_image *image, struct ts_arena *cache,
                        struct ts_arena *scratch, struct index *index)
{
    size_t records = 0;
    for (uint64_t offset = 0; (offset = ts_cfi_next_record(&index->section, offset));)
        records++;
    struct indexed_fde *fdes = ts_arena_take(cache, records, sizeof *fdes);
    if (!fdes)
        return false;
    uint64_t offset = 0;
    for (size_t i = 0; i < records; i++, offset = ts_cfi_next_record(&index->section, offset)) {
        struct ts_fde fde;
        if (ts_cfi_read_fde(&index->section, offset, &fde) && is_live(image, &fde))
            fdes[index->count++] = (struct indexed_fde){fde.range.start, offset};
    }
    index->fdes = fdes;
    return ts_sort(fdes, index->count, sizeof *fdes, scratch);
}

bool ts_tables_open(const struct ts_image *image, struct ts_arena *cache, struct ts_arena *scratch,
                    struct ts_tables **tables)
{
    if (*tables)
        return true;
    struct ts_tables *opened = TS_NEW(cache, struct ts_tables, 1);
    if (!opened)
        return false;
    struct index *eh = &opened->indexes[0], *debug = &opened->indexes[1];
    opened->image = image;
    eh->section = (struct ts_cfi_section){image->abi, image->eh_frame, false};
    debug->section = (struct ts_cfi_section){image->abi, image->debug_frame, true};

    struct ts_cfi_header header;
    if (image->eh_frame.size && ts_cfi_read_header(image, &header) && header.pairs) {
        eh->pairs = header.pairs;
        eh->pairs_base = image->eh_frame_hdr.address;
        eh->count = header.count;
    } else if (!build_index(image, cache, scratch, eh)) {
        return false;
    }
    if (!build_index(image, cache, scratch, debug) ||
        !ts_orc_open(image, cache, scratch, &opened->orc))
        return false;
    *tables = opened;
    return true;
}

/* ORC comes first: objtool works it out from the final code, inline assembly included. */
static const uint8_t rule_order[] = {TS_FROM_ORC, TS_FROM_CFI, TS_FROM_EXIDX};

bool ts_tables_rule_from(const struct ts_tables *tables, enum ts_rule_source table,
                         uint64_t address, struct ts_rule_buffer *out)
{
    if (table == TS_FROM_ORC)
        return tables->orc.count && ts_orc_rule(&tables->orc, address, out);
    size_t entry;
    if (table == TS_FROM_EXIDX)
        return ts_exidx_find(tables->image, address, &entry) &&
               ts_exidx_rule(tables->image, entry, out);
    struct ts_fde fde;
    const struct index *index = find_fde(tables, address, &fde);
    return index && ts_cfi_rule(&index->section, &fde, address, out);
}

bool ts_tables_extras_from(const struct ts_tables *tables, enum ts_rule_source table,
                           uint64_t address, struct ts_table_extras *out)
{
    size_t entry;
    if (table == TS_FROM_EXIDX)
        return ts_exidx_find(tables->image, address, &entry) &&
               ts_exidx_extras(tables->image, entry, out);
    struct ts_fde fde;
    const struct index *index = table == TS_FROM_CFI ? find_fde(tables, address, &fde) : NULL;
    return index && ts_cfi_extras(&index->section, &fde, address, out);
}

bool ts_tables_rule(const struct ts_tables *tables, uint64_t address, struct ts_rule_buffer *out)
{
    for (unsigned i = 0; i < TS_COUNT(rule_order); i++)
        if (ts_tables_rule_from(tables, rule_order[i], address, out))
            return true;
    return false;
}

bool ts_tables_range_from(const struct ts_tables *tables, enum ts_rule_source table,
                          uint64_t address, struct ts_range *out)
{
    if (table == TS_FROM_ORC)
        return ts_orc_range(&tables->orc, address, out);
    if (table == TS_FROM_CFI) {
        struct ts_fde fde;
        if (!find_fde(tables, address, &fde))
            return false;
        *out = fde.range;
        return true;
    }
    size_t index;
    if (!ts_exidx_find(tables->image, address, &index))
        return false;
    struct ts_exidx_entry entry = ts_exidx_entry(tables->image, index);
    *out = entry.range;
    return entry.can_unwind;
}

bool ts_tables_entry(const struct ts_tables *tables, uint64_t address, struct ts_table_entry *out)
{
    static const uint8_t order[] = {TS_FROM_CFI, TS_FROM_EXIDX, TS_FROM_ORC};
    for (unsigned i = 0; i < TS_COUNT(order); i++) {
        out->source = order[i];
        if (ts_tables_range_from(tables, order[i], address, &out->range))
            return true;
    }
    return false;
}

/* Records are not linked backwards, so this looks for a length that leads to the later one. */
bool ts_tables_entry_written_before(const struct ts_tables *tables, uint64_t address,
                                    struct ts_table_entry *out)
{
    enum { LONGEST_TRIED = 4096 };
    struct ts_fde later, fde;
    const struct index *index = find_fde(tables, address, &later);
    for (uint64_t size = 4; index && size < LONGEST_TRIED && size <= later.offset; size += 4) {
        const struct ts_cfi_section *section = &index->section;
        uint64_t offset = later.offset - size;
        if (ts_load(section->table.bytes + offset, 4, section->abi->big_endian) == size - 4 &&
            ts_cfi_read_fde(section, offset, &fde)) {
            *out = (struct ts_table_entry){fde.range, TS_FROM_CFI};
            return true;
        }
    }
    return false;
}

struct ts_range ts_tables_gap(const struct ts_tables *tables, uint64_t address)
{
    struct ts_range gap = {0, UINT64_MAX};
    for (unsigned i = 0; i < TS_COUNT(tables->indexes); i++) {
        const struct index *index = &tables->indexes[i];
        size_t before = count_up_to(index, address);
        struct ts_fde fde;
        if (read_last(index, before, &fde) && fde.range.end > gap.start && fde.range.end <= address)
            gap.start = fde.range.end;
        if (before < index->count && start_of(index, before) < gap.end)
            gap.end = start_of(index, before);
    }
    return gap;
}
