/* The table of functions that Go's linker puts in every program, stripped or not: the pclntab, from
 * Go 1.16 on. Its layout is in runtime/symtab.go. */
#pragma once

#include "core/base/reader.h"
#include "runtimes/runtime.h"

struct ts_go_table {
    const struct ts_image *image;
    const struct ts_go_version *version;
    unsigned quantum; /* The least that an instruction can be long. */
    uint32_t count;
    uint64_t text;          /* What entries count from. */
    uint64_t function_data; /* Where inlining trees count from, or 0. */
    bool lacks_trees;       /* There are some, but they could not be found. */
    struct ts_reader names, units, files, values, functions;
};

struct ts_go_function {
    struct ts_range range; /* Up to the next function, so with its padding. */
    const char *name;
    bool writes_sp; /* In ways that `depths` does not follow. */
    /* Tables of a value for each pc, as offsets. 0 where there is none. */
    uint32_t depths, files, lines, inlined_calls;
    uint32_t unit;
    uint64_t inlining_tree; /* An address, or 0. */
};

/* It warns if the program has such a table, but some or all of it is in an unknown form. */
bool ts_go_table_open(const struct ts_runtime_file *file, struct ts_go_table *out);

/* `index` must be below the count. False if the entry is malformed. */
bool ts_go_function(const struct ts_go_table *table, uint32_t index, struct ts_go_function *out);
bool ts_go_function_at(const struct ts_go_table *table, uint64_t address,
                       struct ts_go_function *out);

/* The value at `address` in one of a function's tables. False past the table's end. */
bool ts_go_value_at(const struct ts_go_table *table, const struct ts_go_function *function,
                    uint32_t values, uint64_t address, int32_t *out);

/* Where a function's code ends and its padding starts. */
uint64_t ts_go_code_end(const struct ts_go_table *table, const struct ts_go_function *function);

/* As ts_source_at, but 0 if nothing is known. */
unsigned ts_go_source_at(const struct ts_go_table *table, uint64_t address,
                         struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
