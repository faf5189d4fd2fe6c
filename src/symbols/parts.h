/* What the files of this folder share. */
#pragma once

#include "core/image/symbols.h"
#include "symbols/elf_file.h"
#include "symbols/runtime.h"

struct ts_binary_parts {
    struct ts_elf_file *file;
    struct ts_elf_file *debug, *debugdata; /* Either may be NULL. */
    char *sysroot;
    struct ts_arena arena; /* What the image keeps. */
    GArray *symbols;
    struct ts_runtime runtime;

    GMutex lock; /* For queries of the DWARF. */
    GHashTable *exports;
    struct ts_dwarf *dwarf;
    GThread *loader; /* Of the DWARF, or NULL. */
};

/* Takes `file`, which may be NULL as for ts_elf_file_create. */
struct ts_binary *ts_binary_create(struct ts_elf_file *file,
                                   const struct ts_binary_options *options, GError **error);

/* find.c: the separate debug file of `file`, and the file that dwz moved shared DWARF to. */
struct ts_elf_file *ts_find_debug_file(struct ts_elf_file *file, const char *sysroot);
struct ts_elf_file *ts_find_shared_debug_file(struct ts_elf_file *file, const char *sysroot);

/* object.c: lays out a relocatable file, sets file->object and fills in the image. */
bool ts_object_load(struct ts_elf_file *file, struct ts_image *image, GError **error);
void ts_object_destroy(struct ts_object *object);
uint64_t ts_object_symbol_address(const struct ts_object *object, size_t index);

/* Applies a section's relocations to `bytes`, a copy of it. */
void ts_object_relocate(struct ts_object *object, uint32_t section, uint8_t *bytes, size_t size);

/* dwarf.c: never NULL, even where there is no DWARF. It is for one thread at a time. */
struct ts_dwarf *ts_dwarf_create(const struct ts_binary *binary);
void ts_dwarf_destroy(struct ts_dwarf *dwarf);

/* As ts_source_at, but 0 where the DWARF says nothing. */
unsigned ts_dwarf_source_at(struct ts_dwarf *dwarf, uint64_t address,
                            struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
