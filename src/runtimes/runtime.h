/* What a language's runtime needs beyond the analysis of machine code: tables in its binaries, or
 * ways out of the code that it writes as it runs.
 *
 * To add one, write a file that fills in a struct ts_runtime, declare that here, and list it in
 * runtimes.c. Every member is optional. */
#pragma once

#include "core/image/elf.h"
#include "runtimes/generated_code.h"
#include "runtimes/source_frame.h"

/* A binary that is being opened. Its image has segments and dynamic symbols, but no others yet. */
struct ts_runtime_file {
    const char *path;
    const struct ts_elf *elf;
    const struct ts_image *image;
};

/* What a runtime's own tables say of a binary. It never changes once the binary is open. */
struct ts_runtime_tables {
    void *state; /* Passed to each function, and freed with g_free. */
    bool (*rule)(const void *state, uint64_t address, struct ts_rule_buffer *out);
    /* As ts_source_at, but 0 where it knows nothing. */
    unsigned (*source_at)(const void *state, uint64_t address,
                          struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
    struct ts_range names; /* Where in our memory the names of its symbols are. */
};

struct ts_runtime {
    /* False if the file has no such tables. Appends a struct ts_symbol to `symbols` for each
     * function, in any order. They win over the ELF symbols at their addresses. */
    bool (*open_tables)(const struct ts_runtime_file *file, GArray *symbols,
                        struct ts_runtime_tables *out);

    /* A process has this runtime if its program, or a file whose path has one of `libraries` in it,
     * exports the function `export`. With no `export`, any process may have it. */
    const char *export;
    const char *libraries[2];

    /* What it learns of one walker's programs. */
    void *(*create_state)(void);
    void (*destroy_state)(void *state);

    /* Both give the rule for the unwinder's frame, or NULL to leave it to others. The first is for
     * generated code. The second is for the file with `export`, and for code->watched. */
    const struct ts_rule *(*generated_rule)(void *state, struct ts_generated_code *code,
                                            const struct ts_unwinder *unwinder);
    const struct ts_rule *(*native_rule)(void *state, struct ts_generated_code *code,
                                         const struct ts_unwinder *unwinder);
};

extern const struct ts_runtime ts_go, ts_v8, ts_hotspot, ts_luajit;
