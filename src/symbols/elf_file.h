/* An ELF file's bytes and sections, for this folder only. */
#pragma once

#include "core/image/elf.h"
#include "symbols/binary.h"

struct ts_elf_file {
    char *path;
    GBytes *bytes;
    struct ts_elf elf;
    struct ts_build_id build_id;
    struct ts_object *object; /* The layout of a relocatable file, or NULL. */

    GMutex lock;
    GHashTable *prepared; /* A section's bytes in the file -> GBytes, inflated and relocated. */
};

/* Takes `bytes`. If they are NULL it gives NULL and leaves `error` alone. */
struct ts_elf_file *ts_elf_file_create(GBytes *bytes, const char *path, GError **error);
void ts_elf_file_destroy(struct ts_elf_file *file);
typedef struct ts_elf_file ts_elf_file;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_elf_file, ts_elf_file_destroy)

bool ts_elf_file_has(const struct ts_elf_file *file, const char *section);

/* As ts_binary_section. It warns, once, of a section that cannot be inflated. */
bool ts_elf_file_section(struct ts_elf_file *file, const char *name, struct ts_table *out);

/* The file that is packed in .gnu_debugdata, or NULL. */
struct ts_elf_file *ts_elf_file_open_debugdata(const struct ts_elf_file *file);
