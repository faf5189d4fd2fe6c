#include "depth/walked_file.h"

#include "core/image/elf.h"
#include "core/image/vectors.h"

#include <elf.h>

static struct ts_range section_range(const struct ts_binary *binary, const char *name)
{
    const struct ts_elf *elf = ts_binary_elf(binary);
    for (uint32_t i = 1; i < elf->section_count && !binary->relocatable; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        if (g_str_equal(section.name, name))
            return (struct ts_range){section.address, section.address + section.size};
    }
    return (struct ts_range){0};
}

static GArray *find_unread(const struct ts_binary *binary)
{
    static const char *const loaders[] = {".dynamic", ".dynsym", ".rela.dyn",   ".rela.plt",
                                          ".got.plt", ".plt",    ".init_array", ".fini_array"};
    const struct ts_image *image = &binary->image;
    const struct ts_range tables[] = {ts_vector_table(image), image->traced_entries,
                                      image->descriptors};
    GArray *ranges =
        g_array_append_vals(g_array_new(false, false, sizeof *tables), tables, TS_COUNT(tables));
    for (size_t i = 0; i < TS_COUNT(loaders) && image->dynamic_symbols.count > 1; i++) {
        struct ts_range range = section_range(binary, loaders[i]);
        g_array_append_val(ranges, range);
    }
    return ranges;
}

static bool any_holds(const GArray *ranges, uint64_t address)
{
    for (guint i = 0; i < ranges->len; i++)
        if (ts_range_holds(g_array_index(ranges, struct ts_range, i), address))
            return true;
    return false;
}

/* Those that the program cannot write, though they may share a segment with some that it can. */
static GArray *find_constant_sections(const struct ts_binary *binary)
{
    const struct ts_elf *elf = ts_binary_elf(binary);
    GArray *ranges = g_array_new(false, false, sizeof(struct ts_range));
    if (binary->relocatable || ts_environment_of(&binary->image)->patches_itself)
        return ranges;
    for (uint32_t i = 1; i < elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        struct ts_range range = {section.address, section.address + section.size};
        if (section.flags & SHF_ALLOC &&
            (!(section.flags & SHF_WRITE) || g_str_equal(section.name, ".data.rel.ro")))
            g_array_append_val(ranges, range);
    }
    return ranges;
}

void ts_walked_file_init(struct ts_walked_file *file, const struct ts_binary *binary)
{
    const struct ts_elf *elf = ts_binary_elf(binary);
    struct ts_elf_section section;
    *file = (struct ts_walked_file){.subject = ts_subject_create(binary)};
    for (unsigned i = 0; i < binary->image.segment_count; i++)
        if (binary->image.segments[i].executable)
            file->explained[i] = g_malloc0(binary->image.segments[i].size / 8 + 1);
    file->has_landing_pads = ts_elf_section_named(elf, ".gcc_except_table", &section) ||
                             ts_elf_section_named(elf, ".ARM.extab", &section);
    file->constant_sections = find_constant_sections(binary);
    file->unread_tables = find_unread(binary);
    file->got = section_range(binary, ".got");
}

void ts_walked_file_deinit(struct ts_walked_file *file)
{
    for (unsigned i = 0; i < TS_MAX_SEGMENTS; i++)
        g_free(file->explained[i]);
    g_array_unref(file->constant_sections);
    g_array_unref(file->unread_tables);
    ts_subject_destroy(file->subject);
}

/* The byte of the bitmap for `address`, or NULL outside the code. */
static uint8_t *explained_byte(const struct ts_walked_file *file, uint64_t address, unsigned *bit)
{
    const struct ts_image *image = file->subject->image;
    const struct ts_segment *segment = ts_image_segment(image, address);
    if (!segment || !segment->executable)
        return NULL;
    *bit = (address - segment->address) % 8;
    return &file->explained[segment - image->segments][(address - segment->address) / 8];
}

bool ts_is_explained(const struct ts_walked_file *file, uint64_t address)
{
    unsigned bit;
    const uint8_t *byte = explained_byte(file, address, &bit);
    return byte && *byte >> bit & 1;
}

void ts_explain(struct ts_walked_file *file, uint64_t address, uint32_t size)
{
    unsigned bit;
    for (uint8_t *byte; size-- && (byte = explained_byte(file, address++, &bit));)
        *byte |= (uint8_t)TS_BIT(bit);
}

bool ts_is_constant_memory(const struct ts_walked_file *file, uint64_t address)
{
    return any_holds(file->constant_sections, address) ||
           ts_image_is_constant(file->subject->image, address);
}

bool ts_is_in_unread_table(const struct ts_walked_file *file, uint64_t address)
{
    return any_holds(file->unread_tables, address);
}
