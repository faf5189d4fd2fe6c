/* Gives each function of a binary a name that no other has (function_names.h). For this folder, and
 * for one thread at a time. Names last as long as the table. */
#pragma once

#include "symbols/dwarf.h"

struct ts_name_table;

struct ts_name_sources {
    const struct ts_image *image;
    struct ts_elf_file *files[3]; /* Those that its symbols came from. Some may be NULL. */
    /* Loading it is slow, so it is asked for only where the symbols do not decide. */
    struct ts_dwarf *(*dwarf)(void *context);
    void *context;
};

struct ts_name_table *ts_name_table_create(const struct ts_name_sources *sources);
void ts_name_table_destroy(struct ts_name_table *table);

/* `symbol` is the first of the image's at its address. */
const char *ts_name_table_symbol(struct ts_name_table *table, const struct ts_symbol *symbol);
bool ts_name_table_is_folded(struct ts_name_table *table, const struct ts_symbol *symbol);

/* A function that has no code but inlined copies is known only from here on. So its name may change
 * that of another. */
const char *ts_name_table_inlined(struct ts_name_table *table, struct ts_declaration *declaration);
