#include "space/moved_text.h"

#include "core/image/elf.h"

enum { PROBES = 8, PROBE_SIZE = 256 };

enum likeness { UNLIKE, UNREADABLE, ALIKE };

static uint64_t offset_of(const struct ts_binary *binary, const struct ts_segment *segment)
{
    return (uint64_t)(segment->bytes - ts_binary_elf(binary)->bytes);
}

static struct ts_range common_part(struct ts_range a, struct ts_range b)
{
    return (struct ts_range){MAX(a.start, b.start), MIN(a.end, b.end)};
}

/* A debugger's breakpoints or a patch may have changed a few places. */
static enum likeness compare(const struct ts_segment *segment, uint64_t bias, struct ts_range range,
                             struct ts_text_memory memory)
{
    unsigned alike = 0;
    size_t size = MIN(range.end - range.start, PROBE_SIZE);
    for (unsigned i = 0; i < PROBES; i++) {
        uint8_t bytes[PROBE_SIZE];
        uint64_t address = range.start + (range.end - range.start - size) / (PROBES - 1) * i;
        if (!memory.read || memory.read(memory.context, address, bytes, size) != size)
            return UNREADABLE;
        alike += !memcmp(bytes, segment->bytes + (address - bias - segment->address), size);
    }
    return alike > PROBES / 2 ? ALIKE : UNLIKE;
}

/* The part of `range` that is as like the file's code as `least` says. It may be empty. */
static struct ts_mapping text_within(struct ts_mapped_file *file, uint64_t bias,
                                     struct ts_range range, struct ts_text_memory memory,
                                     enum likeness least)
{
    const struct ts_image *image = &file->binary->image;
    for (unsigned i = 0; i < image->segment_count; i++) {
        const struct ts_segment *segment = &image->segments[i];
        uint64_t start = segment->address + bias;
        struct ts_range part = common_part(range, (struct ts_range){start, start + segment->size});
        if (segment->executable && part.start < part.end &&
            compare(segment, bias, part, memory) >= least)
            return (struct ts_mapping){.start = part.start,
                                       .end = part.end,
                                       .file = file,
                                       .offset = file->member_offset +
                                                 offset_of(file->binary, segment) +
                                                 (part.start - start)};
    }
    return (struct ts_mapping){0};
}

static void add_text(struct ts_mappings **mappings, const struct ts_mapping *text)
{
    ts_mappings_add(mappings, (struct ts_range){text->start, text->end}, text->offset, text->file);
}

void ts_mappings_add_anonymous(struct ts_mappings **mappings, struct ts_range range,
                               struct ts_text_memory memory)
{
    g_autoptr(GArray) kept = g_array_new(false, false, sizeof(struct ts_mapping));
    uint32_t index;
    if (!ts_mappings_find(*mappings, range.start, &index))
        index++;
    for (; index < (*mappings)->items->len && ts_mapping_at(*mappings, index)->start < range.end;
         index++) {
        const struct ts_mapping *old = ts_mapping_at(*mappings, index);
        bool is_program = old->file == (*mappings)->program;
        uint64_t bias;
        if (!old->file || !(is_program || memory.read) ||
            !ts_mapped_file_bias(old->file, old->first_start, old->first_size, old->offset, &bias))
            continue;
        struct ts_mapping text = text_within(
            old->file, bias, common_part(range, (struct ts_range){old->start, old->end}), memory,
            is_program ? UNREADABLE : ALIKE);
        g_array_append_val(kept, text);
    }
    ts_mappings_add(mappings, range, 0, NULL);
    for (guint i = 0; i < kept->len; i++)
        add_text(mappings, &g_array_index(kept, struct ts_mapping, i));
}

static struct ts_range anonymous_at(const struct ts_mappings *mappings, uint64_t address)
{
    uint32_t index;
    const struct ts_mapping *mapping =
        ts_mappings_find(mappings, address, &index) ? ts_mapping_at(mappings, index) : NULL;
    return mapping && !mapping->file ? (struct ts_range){mapping->start, mapping->end}
                                     : (struct ts_range){0};
}

/* An image starts with the start of its file, and ends with its writable data. */
bool ts_mappings_border_anonymous(const struct ts_mappings *mappings, struct ts_range range,
                                  uint64_t offset, bool writable)
{
    return (offset && anonymous_at(mappings, range.start - 1).end) ||
           (!writable && anonymous_at(mappings, range.end).end);
}

void ts_mappings_claim_moved_text(struct ts_mappings **mappings, struct ts_mapped_file *file,
                                  struct ts_range range, uint64_t offset,
                                  struct ts_text_memory memory)
{
    const struct ts_binary *binary = file ? ts_mapped_file_open(file) : NULL;
    const uint64_t borders[] = {range.start - 1, range.end};
    /* Segments may share a page of the file, so each that is in this mapping is tried. */
    for (unsigned i = 0; binary && i < binary->image.segment_count; i++) {
        const struct ts_segment *segment = &binary->image.segments[i];
        uint64_t from = file->member_offset + offset_of(binary, segment);
        if (from >= offset + (range.end - range.start) || from + segment->size <= offset)
            continue;
        uint64_t bias = range.start - offset + from - segment->address;
        for (size_t j = 0; j < G_N_ELEMENTS(borders); j++) {
            struct ts_mapping text =
                text_within(file, bias, anonymous_at(*mappings, borders[j]), memory, ALIKE);
            add_text(mappings, &text);
        }
    }
}
