#include "record/red_zone.h"

#include "base/mapped_file.h"
#include "core/image/elf.h"
#include "core/image/tables.h"
#include "space/mappings.h"

#include <elf.h>
#include <unistd.h>

/* A file with no more than its indexed CFI at hand. */
struct light_file {
    GBytes *bytes;
    struct ts_elf elf;
    struct ts_image image;
    struct ts_tables *tables; /* NULL if it has none. */
    _Alignas(max_align_t) uint8_t memory[512];
};

struct ts_red_zones {
    GHashTable *files; /* By struct ts_mapped_file. */
};

static void destroy_file(void *data)
{
    struct light_file *file = data;
    g_bytes_unref(file->bytes);
    g_free(file);
}

struct ts_red_zones *ts_red_zones_create(void)
{
    struct ts_red_zones *zones = g_new(struct ts_red_zones, 1);
    zones->files = g_hash_table_new_full(NULL, NULL, NULL, destroy_file);
    return zones;
}

void ts_red_zones_destroy(struct ts_red_zones *zones)
{
    g_hash_table_unref(zones->files);
    g_free(zones);
}

static bool find_table(const struct ts_elf *elf, const char *name, struct ts_table *out)
{
    struct ts_elf_section section;
    if (!ts_elf_section_named(elf, name, &section))
        return false;
    *out = (struct ts_table){section.address, section.size, section.bytes};
    return true;
}

static void open_tables(struct light_file *file)
{
    struct ts_elf *elf = &file->elf;
    struct ts_image *image = &file->image;
    struct ts_arena arena;
    ts_arena_init(&arena, file->memory, sizeof file->memory);
    if (!ts_elf_open(g_bytes_get_data(file->bytes, NULL), g_bytes_get_size(file->bytes), elf))
        return;
    image->abi = ts_abi_for_elf(elf->machine, elf->word_size, elf->big_endian);
    if (image->abi && find_table(elf, ".eh_frame_hdr", &image->eh_frame_hdr) &&
        find_table(elf, ".eh_frame", &image->eh_frame) &&
        !ts_tables_open(image, &arena, &arena, &file->tables))
        file->tables = NULL;
}

static const struct light_file *get_file(struct ts_red_zones *zones, struct ts_mapped_file *mapped)
{
    struct light_file *file = g_hash_table_lookup(zones->files, mapped);
    if (file)
        return file;
    file = g_new0(struct light_file, 1);
    g_hash_table_insert(zones->files, mapped, file);
    int descriptor = mapped->pid ? ts_mapping_open(mapped->pid, &mapped->place) : -1;
    if (descriptor < 0)
        return file;
    file->bytes = ts_map_descriptor(descriptor, mapped->path, NULL);
    close(descriptor);
    if (file->bytes)
        open_tables(file);
    return file;
}

static uint64_t address_of_offset(const struct ts_elf *elf, uint64_t offset)
{
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        if (header.type == PT_LOAD && offset - header.offset < header.file_size)
            return offset - header.offset + header.address;
    }
    return 0;
}

bool ts_red_zone_holds_frame(struct ts_red_zones *zones, const struct ts_task *task, uint64_t pc)
{
    const struct ts_mapping *mapping = ts_abi_native()->red_zone ? ts_task_mapping(task, pc) : NULL;
    if (!mapping || !mapping->file)
        return false;
    const struct light_file *file = get_file(zones, mapping->file);
    struct ts_rule_buffer found;
    if (!file->tables ||
        !ts_tables_rule(file->tables,
                        address_of_offset(&file->elf, pc - mapping->first_start + mapping->offset),
                        &found))
        return false;
    const struct ts_expression *cfa = &found.rule.cfa;
    return cfa->base == file->image.abi->sp && cfa->loads && cfa->offsets[0] < 0;
}
