#include "image/opened.h"

#include "support/unit.h"

void opened_init(struct opened *file, const char *path)
{
    *file = (struct opened){.mapping = g_mapped_file_new(path, false, NULL)};
    assert_non_null(file->mapping);
    ts_arenas_init(&file->arenas);
    assert_true(ts_elf_open(g_mapped_file_get_contents(file->mapping),
                            g_mapped_file_get_length(file->mapping), &file->elf));
    assert_true(ts_image_of_file(&file->elf, &file->arenas.cache, &file->image));
    assert_true(
        ts_tables_open(&file->image, &file->arenas.cache, &file->arenas.scratch, &file->tables));
}

void opened_deinit(struct opened *file)
{
    ts_arenas_deinit(&file->arenas);
    g_mapped_file_unref(file->mapping);
}
