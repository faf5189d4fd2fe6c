/* The mappings of processes that are running here. */
#include "space/moved_text.h"

#include "process/memory.h"

static size_t read_process(const void *pid, uint64_t address, void *out, size_t size)
{
    return ts_remote_read(GPOINTER_TO_INT(pid), address, out, size);
}

static struct ts_text_memory memory_of(int pid)
{
    return (struct ts_text_memory){read_process, GINT_TO_POINTER(pid)};
}

static struct ts_range range_of(const struct ts_process_mapping *mapping)
{
    return (struct ts_range){mapping->start, mapping->end};
}

void ts_mappings_add_live(struct ts_mappings **mappings, struct ts_mapped_files *files, int pid,
                          const struct ts_process_mapping *mapping, int64_t age_us)
{
    struct ts_mapped_file *file = ts_path_has_binary(mapping->path)
                                      ? ts_mapped_files_live_since(files, pid, mapping, age_us)
                                      : NULL;
    if (file)
        ts_mappings_add(mappings, range_of(mapping), mapping->offset, file);
    else if (ts_path_may_be_generated(mapping->path))
        ts_mappings_add_anonymous(mappings, range_of(mapping), memory_of(pid));
}

struct ts_mappings *ts_mappings_of_process(struct ts_mapped_files *files, int pid,
                                           const GArray *maps)
{
    struct ts_mappings *mappings = ts_mappings_create();
    const struct ts_process_mapping *all = (const void *)maps->data;
    for (guint i = 0; i < maps->len; i++)
        if (all[i].executable)
            ts_mappings_add_live(&mappings, files, pid, &all[i], 0);
    for (guint i = 0; i < maps->len; i++)
        if (ts_path_has_binary(all[i].path) &&
            ts_mappings_border_anonymous(mappings, range_of(&all[i]), all[i].offset,
                                         all[i].writable))
            ts_mappings_claim_moved_text(&mappings, ts_mapped_files_live(files, pid, &all[i]),
                                         range_of(&all[i]), all[i].offset, memory_of(pid));
    return mappings;
}
