/* What a language runtime's own tables add to a binary while it is being opened. */
#pragma once

#include "runtimes/source_frame.h"
#include "symbols/binary.h"

struct ts_runtime {
    void *state; /* Passed to each function, and never changed once the binary is open. */
    void (*destroy)(void *state);
    bool (*rule)(const void *state, uint64_t address, struct ts_rule_buffer *out);
    /* Optional. As ts_source_at, but 0 where it knows nothing. It is asked before the DWARF. */
    unsigned (*source_at)(const void *state, uint64_t address,
                          struct ts_source_frame out[TS_MAX_SOURCE_FRAMES]);
    struct ts_range names; /* Where in our memory the names of its symbols are. */
};

/* False if `binary` is no Go program. Its segments and ts_binary_section are ready, its symbols are
 * not. Appends a struct ts_symbol to `symbols` for each function, in any order, with names that
 * last until `destroy`. They win over the ELF symbols at their addresses. */
bool ts_go_runtime_open(const struct ts_binary *binary, GArray *symbols, struct ts_runtime *out);
