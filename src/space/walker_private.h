/* What the files that make up the walker share. */
#pragma once

#include "base/reserve.h"
#include "process/memory.h"
#include "space/jit_frames.h"
#include "space/shortcuts.h"

/* A mapping, made ready for the unwinder. `module.owner` is its struct ts_mapped_file. */
struct ts_walker_module {
    struct ts_module module;
    struct ts_range range;
    uint32_t mapping;
    uint64_t serial; /* Of the mappings that it was made for. */
};

struct ts_known_binding {
    uint64_t serial, slot, value; /* The value is 0 if it cannot be told. */
};

enum { TS_KNOWN_BINDING_BITS = 10 };

struct ts_walker {
    struct ts_space space;
    struct ts_walk_target target;
    struct ts_remote_stack remote;

    struct ts_arenas arenas;
    struct ts_shared_analysis *shared; /* Or NULL. */
    GPtrArray *codes;                  /* struct ts_code, by the file's index */
    GArray *modules;                   /* struct ts_walker_module, by the mapping's index */
    const struct ts_walker_module *latest;

    const struct ts_module *callee; /* Of the frame that is being left. */
    bool unmapped;
    struct ts_jit_frames jit;
    struct ts_shortcuts *shortcuts;
    struct ts_known_binding bindings[1 << TS_KNOWN_BINDING_BITS];
};

/* `file` must be open. */
struct ts_code *ts_walker_code(struct ts_walker *walker, const struct ts_mapped_file *file);

/* Reads memory that seldom changes, such as code or a GOT, from wherever the target has it. Returns
 * how many bytes there were. */
size_t ts_walker_read_lasting(struct ts_walker *walker, uint64_t address, void *out, size_t size);

/* This fits `bound_to` in struct ts_space. */
bool ts_walker_bound_to(void *walker, const struct ts_module *module, uint64_t slot, uint64_t *out);
