/* One walker's view of a process: the code behind each mapping, and what can be read of its memory.
 * For this folder, but for the target. */
#pragma once

#include "base/reserve.h"
#include "core/unwind/unwind.h"
#include "process/memory.h"
#include "space/mappings.h"
#include "space/shared_analysis.h"

/* The program and the memory that a stack is in. */
struct ts_walk_target {
    const struct ts_abi *abi;
    const struct ts_mappings *mappings;
    struct ts_table stack;         /* Bytes that are at hand. */
    const struct ts_table *pieces; /* Optional: more of them. */
    unsigned piece_count;
    /* Optional: the run of bytes at hand that holds `address`, as in a core file. */
    bool (*bytes_at)(const void *context, uint64_t address, struct ts_table *out);
    const void *context;
    /* A live thread, or 0. Only what seldom changes is read from it, unless it stands still. */
    int tid;
    int pid; /* Optional: where to read that once the thread has ended. */
    bool stands_still;
    bool precise; /* The pc is of an instruction that the other registers are already past. */
};

/* A mapping, made ready for the unwinder. `module.owner` is its struct ts_mapped_file. */
struct ts_mapped_module {
    struct ts_module module;
    struct ts_range range;
    uint32_t mapping;
    uint64_t serial; /* Of the mappings that it was made for. */
};

struct ts_address_space {
    struct ts_space space; /* Its context is this. */
    struct ts_walk_target target;
    struct ts_arenas arenas;
    bool unmapped; /* The unwinder has asked about an address that is in no mapping. */

    /* Private. */
    struct ts_remote_stack remote;
    struct ts_shared_analysis *shared; /* Or NULL. */
    GPtrArray *codes;                  /* struct ts_code, by the file's index */
    GArray *modules;                   /* struct ts_mapped_module, by the mapping's index */
    const struct ts_mapped_module *latest;
};

/* `shared` may be NULL. */
void ts_address_space_init(struct ts_address_space *space, struct ts_shared_analysis *shared);
void ts_address_space_deinit(struct ts_address_space *space);

/* Forgets all that was learnt of the code, to make room. */
void ts_address_space_forget(struct ts_address_space *space);

/* What follows is about this target. */
void ts_address_space_enter(struct ts_address_space *space, const struct ts_walk_target *target);

const struct ts_mapped_module *ts_address_space_module(struct ts_address_space *space,
                                                       uint32_t index);
/* NULL if no mapping holds it. */
const struct ts_mapped_module *ts_address_space_find(struct ts_address_space *space,
                                                     uint64_t address);

/* Reads memory that seldom changes, such as code or a GOT. It fits `read` in ts_program_view. */
size_t ts_address_space_read(void *context, uint64_t address, void *out, size_t size,
                             bool *is_late);
