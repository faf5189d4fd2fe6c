/* The records of call frame information: DWARF 5 section 6.4.1, and the LSB's variant of them. */
#include "core/image/cfi.h"

enum { HEADER_VERSION = 1, MAX_AUGMENTATION = 8 };

struct record {
    struct ts_reader body; /* What follows the CIE pointer. */
    uint64_t cie;          /* In an FDE, the offset of its CIE. */
    bool is_cie;
};

struct ts_reader ts_cfi_reader(const struct ts_cfi_section *section, uint64_t offset)
{
    struct ts_reader in =
        ts_reader_of(section->table.bytes, (size_t)section->table.size, section->abi->big_endian);
    ts_read_bytes(&in, offset);
    return in;
}

static uint64_t offset_of(const struct ts_cfi_section *section, const struct ts_reader *in)
{
    return (uintptr_t)in->at - (uintptr_t)section->table.bytes;
}

static uint64_t read_number(struct ts_reader *in, uint8_t format, unsigned word_size)
{
    bool is_signed = format & TS_EH_SIGNED;
    format &= ~TS_EH_SIGNED;
    if (format == TS_EH_ULEB)
        return is_signed ? (uint64_t)ts_read_sleb(in) : ts_read_uleb(in);
    if (format > TS_EH_8) {
        in->failed = true;
        return 0;
    }
    unsigned size = format == TS_EH_2                                               ? 2
                    : format == TS_EH_4 || (format == TS_EH_WORD && word_size == 4) ? 4
                                                                                    : 8;
    return is_signed ? (uint64_t)ts_read_signed(in, size) : ts_read(in, size);
}

uint64_t ts_cfi_read_pointer(const struct ts_cfi_section *section, struct ts_reader *in,
                             uint8_t encoding)
{
    unsigned word_size = section->abi->word_size, base = encoding & TS_EH_BASE;
    uint64_t here = section->table.address + offset_of(section, in);
    if (encoding == TS_EH_OMITTED)
        return 0;
    if (base == TS_EH_ALIGNED)
        ts_read_bytes(in, -here & (word_size - 1));
    uint64_t value = read_number(in, encoding & TS_EH_FORMAT, word_size);
    if (value && base == TS_EH_FROM_PC)
        value += here;
    else if (value && base == TS_EH_FROM_DATA)
        value += section->table.address;
    return word_size == 4 ? (uint32_t)value : value;
}

static bool read_record(const struct ts_cfi_section *section, uint64_t offset, struct record *out)
{
    struct ts_reader in = ts_cfi_reader(section, offset);
    uint64_t length = ts_read(&in, 4);
    unsigned id_size = 4;
    if (length == UINT32_MAX) {
        length = ts_read(&in, 8);
        id_size = section->is_debug_frame ? 8 : 4;
    }
    uint64_t id_offset = offset_of(section, &in);
    out->body = ts_read_part(&in, length);
    uint64_t id = ts_read(&out->body, id_size);
    out->is_cie = section->is_debug_frame ? ts_sign_extend(id, id_size * 8) == -1 : id == 0;
    out->cie = section->is_debug_frame ? id : id_offset - id;
    return !out->body.failed;
}

uint64_t ts_cfi_next_record(const struct ts_cfi_section *section, uint64_t offset)
{
    struct record record;
    if (read_record(section, offset, &record))
        return (uint64_t)(record.body.end - section->table.bytes);
    /* A length of 0 ends .eh_frame, but only pads .debug_frame. */
    struct ts_reader in = ts_cfi_reader(section, offset);
    return section->is_debug_frame && !ts_read(&in, 4) && !in.failed ? offset + 4 : 0;
}

static void read_augmentation(const struct ts_cfi_section *section, const char *letters,
                              struct ts_reader data, struct ts_fde *fde)
{
    for (; *letters; letters++) {
        fde->has_personality |= *letters == 'P';
        if (*letters == 'R')
            fde->pointer_encoding = ts_read(&data, 1);
        else if (*letters == 'L')
            ts_read(&data, 1);
        else if (*letters == 'P')
            ts_cfi_read_pointer(section, &data, ts_read(&data, 1));
        else if (*letters == 'S')
            fde->signal_frame = true;
        else if (*letters == 'B')
            fde->uses_second_key = true;
    }
}

static bool read_cie(const struct ts_cfi_section *section, uint64_t offset, struct ts_fde *fde)
{
    struct record record;
    if (!read_record(section, offset, &record) || !record.is_cie)
        return false;
    struct ts_reader *in = &record.body;
    unsigned version = ts_read(in, 1);
    struct ts_reader bounded = *in;
    if (ts_reader_left(&bounded) > MAX_AUGMENTATION)
        bounded.end = bounded.at + MAX_AUGMENTATION;
    const char *letters = ts_read_string(&bounded);
    if (!letters || (*letters && *letters != 'z' && *letters != 'S') || !version || version > 4)
        return false;
    in->at = bounded.at;
    if (version == 4 && (ts_read(in, 1) != section->abi->word_size || ts_read(in, 1)))
        return false;
    fde->code_alignment = ts_read_uleb(in);
    fde->data_alignment = ts_read_sleb(in);
    fde->return_column = version == 1 ? ts_read(in, 1) : ts_read_uleb(in);
    fde->has_augmentation_data = *letters == 'z';
    struct ts_reader data = ts_read_part(in, fde->has_augmentation_data ? ts_read_uleb(in) : 0);
    read_augmentation(section, letters, data, fde);
    fde->initial_instructions = *in;
    return !in->failed;
}

bool ts_cfi_read_fde(const struct ts_cfi_section *section, uint64_t offset, struct ts_fde *out)
{
    struct record record;
    *out = (struct ts_fde){.offset = offset, .pointer_encoding = TS_EH_WORD};
    if (!read_record(section, offset, &record) || record.is_cie ||
        !read_cie(section, record.cie, out))
        return false;
    struct ts_reader *in = &record.body;
    uint64_t start = ts_cfi_read_pointer(section, in, out->pointer_encoding);
    start &= section->abi->has_modes ? ~(uint64_t)TS_MODE_POINTER_BIT : UINT64_MAX;
    uint64_t size = ts_cfi_read_pointer(section, in, out->pointer_encoding & TS_EH_FORMAT);
    out->range = (struct ts_range){start, start + size};
    if (out->has_augmentation_data)
        ts_read_bytes(in, ts_read_uleb(in));
    out->instructions = *in;
    return !in->failed && out->range.end >= start;
}

bool ts_cfi_read_header(const struct ts_image *image, struct ts_cfi_header *out)
{
    struct ts_cfi_section section = {.abi = image->abi, .table = image->eh_frame_hdr};
    struct ts_reader in = ts_cfi_reader(&section, 0);
    unsigned version = ts_read(&in, 1);
    uint8_t frames_encoding = ts_read(&in, 1), count_encoding = ts_read(&in, 1);
    uint8_t pair_encoding = ts_read(&in, 1);
    *out = (struct ts_cfi_header){.frames = ts_cfi_read_pointer(&section, &in, frames_encoding)};
    if (in.failed || version != HEADER_VERSION)
        return false;
    uint64_t count = ts_cfi_read_pointer(&section, &in, count_encoding);
    if (pair_encoding == (TS_EH_FROM_DATA | TS_EH_SIGNED | TS_EH_4) && count &&
        count <= ts_reader_left(&in) / 8) {
        out->pairs = in.at;
        out->count = (size_t)count;
    }
    return true;
}

struct ts_table ts_cfi_frames_of_header(const struct ts_image *image)
{
    struct ts_cfi_header header;
    return ts_cfi_read_header(image, &header) ? ts_image_bytes_from(image, header.frames)
                                              : (struct ts_table){0};
}

/* A CIE, and then an FDE that uses it and is for this image's code. */
static bool starts_frames(const struct ts_image *image, const struct ts_cfi_section *section)
{
    struct ts_fde fde;
    struct ts_code_range code;
    uint64_t second = ts_cfi_next_record(section, 0);
    return second && ts_cfi_read_fde(section, second, &fde) &&
           ts_image_code_range(image, fde.range.start, &code);
}

static struct ts_table search_segment(const struct ts_image *image,
                                      const struct ts_segment *segment)
{
    /* After the length: id 0, version 1 or 3, and an augmentation that starts with z. */
    enum { ID = 4, VERSION = 8, AUGMENTATION = 9, SMALLEST = 16 };
    for (uint64_t at = -segment->address & 3; at + SMALLEST <= segment->size; at += 4) {
        const uint8_t *bytes = segment->bytes + at;
        if (bytes[AUGMENTATION] != 'z' || (bytes[VERSION] | 2) != 3 ||
            ts_load(bytes + ID, 4, false))
            continue;
        struct ts_cfi_section section = {
            .abi = image->abi, .table = {segment->address + at, segment->size - at, bytes}};
        if (starts_frames(image, &section))
            return section.table;
    }
    return (struct ts_table){0};
}

/* .eh_frame follows the code, so look in segments with no code first. */
struct ts_table ts_cfi_search_for_frames(const struct ts_image *image)
{
    struct ts_table found = {0};
    for (unsigned executable = 0; executable < 2; executable++)
        for (unsigned i = 0; i < image->segment_count && !found.size; i++)
            if (image->segments[i].executable == executable)
                found = search_segment(image, &image->segments[i]);
    return found;
}
