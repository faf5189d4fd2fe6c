/* One address space of a traced program: the memory that we share with it, and its translations.
 *
 * The shared region holds, in order, the code cache, the runtime, struct ts_runtime_process with
 * its links, and the arc table. Each thread has an area of its own. The program can write to both,
 * so whatever we act on has its own copy here, and what we do read from them is checked. */
#pragma once

#include "trace/engine.h"

#include "trace/x86/assembler.h"
#include "trace/x86/runtime/shared.h"
#include "trace/x86/segment.h"

/* A thread's runtime stack, its struct ts_runtime_thread and its two banks, each above the
 * simulator. */
struct ts_area {
    struct ts_shared_segment segment;
    struct ts_runtime_thread *thread;
    struct ts_bank *kept, *discarded;
    struct ts_simulator *simulator; /* Or NULL. */
};

/* A place in translated code where the program's own state can be worked out. */
struct ts_x86_mark {
    uint16_t offset; /* From the start of the block's code. */
    uint8_t done;    /* How many of the block's instructions have run. */
    uint8_t scratch; /* The two registers that probes have, in 4 bits each. Or 0. */
    uint16_t state;  /* enum ts_mark_state */
};

enum ts_mark_state {
    TS_CLOCKED = 1,     /* The clock includes the whole block. */
    TS_COUNTED = 2,     /* So does the block's cell. */
    TS_OWN_R11 = 4,     /* r11 is the program's, and the clock is in the counters. */
    TS_SPILLED_R10 = 8, /* The program's value is in the bank. */
    TS_SPILLED_RCX = 16,
    TS_AFTER_SYSTEM_CALL = 32,
    TS_REPEATING = 64,     /* The instruction is a rep, which may have made some iterations. */
    TS_BORROWED_SHIFT = 7, /* Above this, an index into ts_borrowable. */
};
static const uint8_t ts_borrowable[] = {NO_REGISTER, RSI, RDI, RBX};

struct ts_block {
    uint64_t address;
    uint32_t code;    /* Its first instruction is at least JUMP_SIZE long. */
    uint32_t counted; /* In the code table. */
    uint32_t first_mark;
    uint32_t site;   /* Of the call, return or rep that ends it. */
    uint32_t region; /* The first of the blocks that were translated with it. */
    bool dead : 1, follows_call : 1, reads_flags : 1;
    bool critical : 1; /* A restartable sequence, which has no marks inside it. */
    bool unmapped : 1; /* Its address was in no executable mapping. */
};

enum ts_site_kind {
    TS_SITE_JUMP,
    TS_SITE_CALL,
    TS_SITE_INDIRECT_JUMP,
    TS_SITE_INDIRECT_CALL,
    TS_SITE_RETURN,
    TS_SITE_SWITCH, /* An indirect jump after sp was loaded. It has the key of a return. */
    TS_SITE_SYSTEM_CALL,
    TS_SITE_CLIENT_REQUEST,
    TS_SITE_REPEAT, /* `target` is its index in `repeats`. */
    TS_SITE_NATIVE,
    TS_SITE_STALE, /* The program has rewritten the block at `target`. */
};

enum ts_site_flag {
    TS_SITE_LOADS_SP = 1, /* Its block, or one that falls into it, loads sp. */
    TS_SITE_MOVES_SP = 2, /* Its block changes sp somehow. */
    TS_SITE_STARTS_STACK = 4,
    TS_SITE_REDIRECT = 8, /* It is no instruction, but the way from dead blocks to a live one. */
};

/* An exit from translated code that is resolved when it is first taken. */
struct ts_x86_site {
    uint64_t address;
    /* For an indirect site, the PLT stub that was folded into it, or 0. For a system call, the
     * position of the code that makes it. */
    uint64_t target;
    uint32_t function;
    uint32_t branch; /* The distance to aim, or where to try again. */
    uint32_t resume;
    uint32_t arc;          /* In the code table. */
    uint32_t next_waiting; /* Another call that waits for the same function's entry. */
    uint8_t kind, flags, length;
};

/* The kernel's struct rseq_cs, without the alignment that a GArray cannot give it. */
struct ts_critical_section {
    uint32_t version, flags;
    uint64_t start_ip, post_commit_offset, abort_ip;
};

struct ts_code_module {
    struct ts_process_mapping mapping;
    struct ts_traced_module traced;
    bool resolved;   /* `traced` is set, which waits until some of its code is wanted. */
    bool awaited;    /* It is from an earlier run, and this one has not mapped it yet. */
    bool changeable; /* Its bytes can change with no system call. */
    uint32_t watch;
    GArray *blocks;            /* uint32_t */
    GArray *critical_sections; /* struct ts_critical_section */
};

/* Our own record of a link. */
struct ts_link_record {
    uint64_t key, target;
    uint64_t arrival; /* Where it leads, which for a folded PLT stub is not the target. */
    uint32_t guard;   /* The branch into its quick version, or 0. */
    uint32_t next;
};

/* What a space was made for: a program's file, or a fork of another space as that was then. */
struct ts_space_origin {
    uint64_t device, inode;
    uint64_t parent, parent_changes;
};

struct ts_x86_space {
    const struct ts_trace_request *request;
    pid_t pid, reader; /* `reader` is any stopped thread. */
    char *name, *command;
    struct ts_space_origin origin;
    bool reusable;
    uint64_t serial; /* No other space has it. */
    uint64_t mapping_changes;
    unsigned users;
    GError *error; /* Once it is set, the program cannot go on. */

    struct ts_shared_segment region;
    struct ts_x86_emitter assembler;
    uint32_t code_size, links_size;
    struct ts_routines routines; /* As positions in the cache. */
    struct ts_runtime_process *process;
    struct ts_arc_table *table;
    struct ts_code_table code;
    struct ts_process_counts counts;
    size_t simulator_size; /* In whole pages, or 0. */
    GPtrArray *areas, *idle_areas;

    GPtrArray *modules; /* In address order. */
    struct ts_code_module nowhere;
    bool all_changeable;            /* The program has a way to write to any of its code. */
    GArray *blocks, *marks, *sites; /* In the order of their code. The first of each is unused. */
    GArray *indirect_sites;         /* uint32_t, by the order of their keys. */
    GArray *tables;                 /* uint32_t: the position of each jump table. */
    GArray *repeats;                /* struct ts_x86_repeat */
    GArray *links;                  /* struct ts_link_record. The first is unused. */
    GArray *link_buckets;           /* uint32_t */
    GArray *watched;                /* struct ts_watched_range */
    GHashTable *blocks_by_address;
    GHashTable *redirects;       /* Address to the jump that dead blocks lead to. */
    GHashTable *partial_blocks;  /* Counted blocks for those that a signal cut short. */
    GHashTable *entries;         /* Function to the code that calls go to. */
    GHashTable *waiting_calls;   /* Function to the first site that waits for that. */
    GHashTable *stack_switchers; /* The functions that load sp. */
    GHashTable *stack_copiers;   /* Those that add a register to it, and then make a call. */
};

static inline uint32_t ts_table_get(GHashTable *table, uint64_t key)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(table, (void *)key));
}

static inline void ts_table_put(GHashTable *table, uint64_t key, uint32_t value)
{
    g_hash_table_insert(table, (void *)key, GUINT_TO_POINTER(value));
}

/* These pointers last until the next block or site is added. */
static inline struct ts_block *ts_block(const struct ts_x86_space *space, uint32_t index)
{
    return &g_array_index(space->blocks, struct ts_block, index);
}

static inline struct ts_x86_site *ts_x86_site(const struct ts_x86_space *space, uint32_t index)
{
    return &g_array_index(space->sites, struct ts_x86_site, index);
}

static inline const struct ts_counted_block *ts_counted_of(const struct ts_x86_space *space,
                                                           uint32_t block)
{
    return ts_counted_block(&space->code, ts_block(space, block)->counted);
}

static inline struct ts_link *ts_shared_link(const struct ts_x86_space *space, uint32_t index)
{
    return (struct ts_link *)(space->process + 1) + index;
}

/* The offset from gs of a place in the simulator. */
enum { TS_BANK_IN_PAGE = (TS_RUNTIME_STACK_SIZE + 512 + 32) % 4096 };
static inline int32_t ts_simulator_offset(const struct ts_x86_space *space, size_t offset)
{
    return (int32_t)(offset - space->simulator_size - TS_BANK_IN_PAGE);
}

/* The address in the program of a position in the cache. */
static inline uint64_t ts_remote_code(const struct ts_x86_space *space, uint32_t position)
{
    return space->region.remote + position;
}

/* space.c */

struct ts_x86_space *ts_space_create(const struct ts_trace_request *request, pid_t pid,
                                     GError **error);

/* For the child of a fork, with all the translations. Its region must be attached at the same
 * address. */
struct ts_x86_space *ts_space_copy(const struct ts_x86_space *parent, pid_t pid, GError **error);

/* Drops the threads and their counts, and keeps the translations. */
void ts_space_end_run(struct ts_x86_space *space);

/* After that: these ready it for a new program or child. Its region must be attached at the same
 * address. */
void ts_space_begin_child(struct ts_x86_space *space, const struct ts_x86_space *parent, pid_t pid);
void ts_space_begin_run(struct ts_x86_space *space, pid_t pid);

void ts_space_destroy(struct ts_x86_space *space);

/* The last block whose code starts at or before `position`, or 0. */
uint32_t ts_block_at(const struct ts_x86_space *space, uint32_t position);

/* Call this once region.remote is known. */
void ts_space_attached(struct ts_x86_space *space);

/* An area that a finished thread left, or a new one, which has yet to be attached. */
struct ts_area *ts_space_take_area(struct ts_x86_space *space, GError **error);
void ts_area_attached(const struct ts_x86_space *space, struct ts_area *area);

/* Readies a new area to be attached in place of `parent`, in a child that its thread forked. */
void ts_area_inherit(const struct ts_x86_space *space, struct ts_area *area,
                     const struct ts_area *parent);

/* The bank that holds this address in the program. */
struct ts_bank *ts_area_bank(const struct ts_area *area, uint64_t address);

/* modules.c */

/* The executable mapping that holds `address`, or space->nowhere. Unless it may `look` at the
 * process's mappings again, it knows only those that it has seen. */
struct ts_code_module *ts_module_at(struct ts_x86_space *space, uint64_t address, bool look);

/* The function that a transfer from `from` leads to. Where there is no file, calls make functions,
 * and other code belongs to whichever reached it first. */
struct ts_traced_function ts_function_of_target(struct ts_x86_space *space,
                                                struct ts_code_module *module, uint64_t address,
                                                uint32_t from, bool called);

/* Drops the translations of the mappings that overlap a range. */
void ts_forget_mappings(struct ts_x86_space *space, struct ts_range range, bool unmapped);

/* For a space that is used again, at the start of its program: keeps the translations of the files
 * that are where they were, and those of files that may yet be mapped so. */
void ts_await_mappings(struct ts_x86_space *space);

/* Takes note if the path at this address is that of /proc/PID/mem, which ignores protections. */
void ts_note_opening(struct ts_x86_space *space, uint64_t path_address);

/* Makes whatever leads to the block lead to a new translation of its address. */
void ts_kill_block(struct ts_x86_space *space, uint32_t index);

/* region.c */

/* The block that starts at `address`, which is translated now if need be, with what can be reached
 * from it in `function`. 0 after setting space->error. */
uint32_t ts_translate(struct ts_x86_space *space, struct ts_code_module *module, uint64_t address,
                      const struct ts_traced_function *function);

/* links.c */

/* Works out where a site leads, and makes the way there as quick as it can be for the next time.
 * False after setting space->error. */
bool ts_link_site(struct ts_x86_space *space, uint64_t key, uint64_t target, struct ts_link *out);

/* The way to `target` for a thread that the supervisor sends there. */
bool ts_link_arrival(struct ts_x86_space *space, uint64_t target, uint32_t from, bool called,
                     struct ts_link *out);

/* link_table.c */

/* The index of the link that has been kept for these, or 0. */
uint32_t ts_kept_link(const struct ts_x86_space *space, uint64_t key, uint64_t target);

/* Lets the runtime find the link by itself. */
void ts_keep_link(struct ts_x86_space *space, const struct ts_link *link, uint64_t arrival,
                  uint32_t guard);

/* Forgets the links that lead into a range. */
void ts_retire_links(struct ts_x86_space *space, struct ts_range range);
