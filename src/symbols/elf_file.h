/* An ELF file's bytes and sections, for this folder only. */
#pragma once

#include "base/error.h"
#include "core/image/elf.h"
#include "symbols/build_id.h"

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

/* Before it is inflated. 0 if there is no such section. */
uint64_t ts_elf_file_stored_size(const struct ts_elf_file *file, const char *section);
bool ts_elf_file_is_compressed(const struct ts_elf_file *file);

/* Whether its table of sections, which is the last thing in a file, lies past its end. */
bool ts_elf_file_lacks_tail(const struct ts_elf_file *file);

/* Whether a dynamic symbol is there only for old programs. `versions` is .gnu.version. */
bool ts_is_old_version(struct ts_table versions, size_t index, bool big_endian);

/* As ts_binary_section. It warns, once, of a section that cannot be inflated. */
bool ts_elf_file_section(struct ts_elf_file *file, const char *name, struct ts_table *out);

/* The file that is packed in .gnu_debugdata, or NULL. */
struct ts_elf_file *ts_elf_file_open_debugdata(const struct ts_elf_file *file);
