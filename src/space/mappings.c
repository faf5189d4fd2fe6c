#include "space/mappings.h"

#include "core/base/sort.h"
#include "core/image/elf.h"
#include "runtimes/runtimes.h"

static gint total;

size_t ts_mappings_total(void)
{
    return (size_t)g_atomic_int_get(&total);
}

static uint64_t next_serial(void)
{
    G_LOCK_DEFINE_STATIC(last);
    static uint64_t last;
    G_LOCK(last);
    uint64_t serial = ++last;
    G_UNLOCK(last);
    return serial;
}

static struct ts_mappings *mappings_of(GArray *items)
{
    struct ts_mappings *mappings = g_new(struct ts_mappings, 1);
    g_atomic_ref_count_init(&mappings->references);
    mappings->serial = next_serial();
    mappings->items = items;
    mappings->program = NULL;
    g_atomic_int_add(&total, (gint)items->len);
    return mappings;
}

struct ts_mappings *ts_mappings_create(void)
{
    return mappings_of(g_array_new(false, false, sizeof(struct ts_mapping)));
}

struct ts_mappings *ts_mappings_hold(struct ts_mappings *mappings)
{
    g_atomic_ref_count_inc(&mappings->references);
    return mappings;
}

void ts_mappings_release(struct ts_mappings *mappings)
{
    if (g_atomic_ref_count_dec(&mappings->references)) {
        g_atomic_int_add(&total, -(gint)mappings->items->len);
        g_array_unref(mappings->items);
        g_free(mappings);
    }
}

static uint32_t count_starting_by(const struct ts_mappings *mappings, uint64_t address)
{
    return ts_count_up_to(mappings->items->data, mappings->items->len, sizeof(struct ts_mapping),
                          address);
}

bool ts_mappings_find(const struct ts_mappings *mappings, uint64_t address, uint32_t *out)
{
    uint32_t count = count_starting_by(mappings, address);
    *out = count - 1;
    return count && address < ts_mapping_at(mappings, count - 1)->end;
}

const struct ts_abi *ts_mappings_abi(const struct ts_mappings *mappings,
                                     const struct ts_abi *machine)
{
    uint32_t count = mappings->items->len;
    if (machine && (machine->word_size == 4 || count_starting_by(mappings, UINT32_MAX) < count))
        return machine;
    for (uint32_t i = 0; i < count; i++) {
        struct ts_mapped_file *file = ts_mapping_at(mappings, i)->file;
        const struct ts_binary *binary = file ? ts_mapped_file_open(file) : NULL;
        if (binary)
            return !machine || binary->image.abi->word_size == 4 ? binary->image.abi : machine;
    }
    return machine;
}

static GArray *begin_change(struct ts_mappings **mappings)
{
    struct ts_mappings *old = *mappings;
    if (g_atomic_ref_count_compare(&old->references, 1)) {
        old->serial = next_serial();
    } else {
        *mappings = mappings_of(g_array_copy(old->items));
        (*mappings)->program = old->program;
        ts_mappings_release(old);
    }
    return (*mappings)->items;
}

void ts_mappings_add(struct ts_mappings **mappings, struct ts_range range, uint64_t offset,
                     struct ts_mapped_file *file)
{
    if (range.start >= range.end || (*mappings)->items->len >= TS_MAX_MAPPINGS)
        return;
    /* A JIT compiler makes the same pages executable again each time that it has written to them.
     */
    uint32_t first;
    bool overlaps = ts_mappings_find(*mappings, range.start, &first);
    if (overlaps && !file && !ts_mapping_at(*mappings, first)->file &&
        range.end <= ts_mapping_at(*mappings, first)->end)
        return;
    first += !overlaps;
    uint32_t end = count_starting_by(*mappings, range.end - 1);

    /* What is left of the first and last mappings that it covers goes on either side of it. */
    struct ts_mapping pieces[3];
    unsigned count = 0;
    if (first < end && ts_mapping_at(*mappings, first)->start < range.start) {
        pieces[count] = *ts_mapping_at(*mappings, first);
        pieces[count++].end = range.start;
    }
    pieces[count++] = (struct ts_mapping){
        range.start, range.end, file, range.start, range.end - range.start, offset};
    if (first < end && ts_mapping_at(*mappings, end - 1)->end > range.end) {
        pieces[count] = *ts_mapping_at(*mappings, end - 1);
        pieces[count++].start = range.end;
    }
    GArray *items = begin_change(mappings);
    (*mappings)->program = (*mappings)->program ?: file;
    g_array_remove_range(items, first, end - first);
    g_array_insert_vals(items, first, pieces, count);
    g_atomic_int_add(&total, (gint)count - (gint)(end - first));
}

void ts_mappings_add_segments(struct ts_mappings **mappings, struct ts_mapped_file *file,
                              uint64_t bias)
{
    const struct ts_image *image = &file->binary->image;
    for (unsigned i = 0; i < image->segment_count; i++) {
        const struct ts_segment *segment = &image->segments[i];
        uint64_t start = segment->address + bias;
        if (segment->executable)
            ts_mappings_add(mappings, (struct ts_range){start, start + segment->size},
                            file->member_offset +
                                (uint64_t)(segment->bytes - ts_binary_elf(file->binary)->bytes),
                            file);
    }
}

const struct ts_runtime *ts_mappings_runtime(const struct ts_mappings *mappings)
{
    for (uint32_t i = 0; i < mappings->items->len; i++) {
        struct ts_mapped_file *file = ts_mapping_at(mappings, i)->file;
        /* Opening every file to ask would cost too much. */
        if (file && (file == mappings->program || ts_runtimes_may_be_in(file->path)) &&
            ts_mapped_file_open(file) && file->runtime)
            return file->runtime;
    }
    return NULL;
}
