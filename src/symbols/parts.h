/* What the files of this folder share. */
#pragma once

#include "core/image/symbols.h"
#include "runtimes/runtime.h"
#include "symbols/binary.h"
#include "symbols/name_table.h"

struct ts_binary_parts {
    struct ts_elf_file *file;
    struct ts_elf_file *debug, *debugdata; /* Either may be NULL. */
    struct ts_binary_options options;      /* But for its sysroot. */
    struct ts_search_options search;
    struct ts_arena arena; /* What the image keeps. */
    GArray *symbols;
    struct ts_runtime_tables runtime;

    GMutex lock; /* For queries of the DWARF and the names. */
    GHashTable *exports;
    struct ts_dwarf *dwarf;
    struct ts_name_table *names;
    struct ts_binary *online; /* For ts_binary_for_naming. */
    gsize online_tried;
    GThread *loader; /* Of the DWARF, or NULL. */
};

/* Takes `file`, which may be NULL as for ts_elf_file_create. */
struct ts_binary *ts_binary_create(struct ts_elf_file *file,
                                   const struct ts_binary_options *options, GError **error);

/* object.c: lays out a relocatable file, sets file->object and fills in the image. */
bool ts_object_load(struct ts_elf_file *file, struct ts_image *image, GError **error);
void ts_object_destroy(struct ts_object *object);
uint64_t ts_object_symbol_address(const struct ts_object *object, size_t index);

/* Applies a section's relocations to `bytes`, a copy of it. */
void ts_object_relocate(struct ts_object *object, uint32_t section, uint8_t *bytes, size_t size);
