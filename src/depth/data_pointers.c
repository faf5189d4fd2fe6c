#include "depth/data_pointers.h"

#include "core/image/elf.h"
#include "core/image/vectors.h"

#include <elf.h>

static struct ts_range section_range(const struct ts_binary *binary, const char *name)
{
    struct ts_elf_section section;
    return !binary->relocatable && ts_elf_section_named(ts_binary_elf(binary), name, &section)
               ? (struct ts_range){section.address, section.address + section.size}
               : (struct ts_range){0};
}

/* The tables that only the hardware, the loader or ftrace reads, and never the program's calls. */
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

void ts_each_pointer_in_data(struct ts_walked_file *file,
                             void (*found)(void *context, const struct ts_call_target *target),
                             void *context)
{
    const struct ts_binary *binary = file->subject->binary;
    const struct ts_image *image = &binary->image;
    unsigned word = image->abi->word_size;
    g_autoptr(GArray) unread = find_unread(binary);
    /* An import's slot there counts only where code reads it as data. */
    struct ts_range got = section_range(binary, ".got");
    for (const struct ts_segment *segment = image->segments;
         segment < image->segments + image->segment_count; segment++) {
        if (image->dynamic_symbols.count && image->position_independent && !segment->writable)
            continue;
        uint64_t start = segment->bytes == ts_binary_elf(binary)->bytes ? sizeof(Elf64_Ehdr) : 0;
        for (uint64_t at = start + -(segment->address + start) % word; at + word <= segment->size;
             at += word) {
            uint64_t address = segment->address + at, pointer;
            struct ts_call_target target;
            if (ts_is_explained(file, address) || any_holds(unread, address))
                continue;
            if (ts_image_pointer(image, address, &pointer)
                    ? ts_target_of_pointer(&file->subject->code, pointer, &target)
                    : !ts_range_holds(got, address) && ts_bound_target(image, address, &target))
                found(context, &target);
        }
    }
}
