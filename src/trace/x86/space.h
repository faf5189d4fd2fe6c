/* One address space of a traced program: the memory that we share with it, and its translations.
 *
 * The shared region holds, in order, the code cache, the runtime, struct ts_runtime_process with
 * its links, and the ledger. Each thread has an area of its own. Both are System V segments, which
 * a program attaches with one system call and no descriptor, and which vanish with their last user.
 */
#pragma once

#include "trace/engine.h"
#include "trace/totals.h"
#include "trace/x86/assembler.h"
#include "trace/x86/runtime/shared.h"

struct ts_segment_pair {
    int id;
    size_t size;
    uint8_t *local;
    uint64_t remote; /* 0 until the program has attached it. */
};

/* A thread's runtime stack, its struct ts_runtime_thread and its two banks. */
struct ts_area {
    struct ts_segment_pair segment;
    struct ts_runtime_thread *thread;
    struct ts_bank *kept, *discarded;
};

/* A place in translated code where the program's own state can be worked out. */
struct ts_mark {
    uint16_t offset; /* From the start of the block's code. */
    uint8_t done;    /* How many of the block's instructions have run. */
    uint8_t state;   /* enum ts_mark_state */
};

enum ts_mark_state {
    TS_CLOCKED = 1,     /* The clock includes the whole block. */
    TS_COUNTED = 2,     /* So does the block's cell. */
    TS_OWN_R11 = 4,     /* r11 is the program's, and the clock is in the tally. */
    TS_SPILLED_R10 = 8, /* The program's value is in the bank. */
    TS_SPILLED_RCX = 16,
    TS_AFTER_SYSTEM_CALL = 32,
    TS_BORROWED_SHIFT = 6, /* Above this, an index into ts_borrowable. */
};
static const uint8_t ts_borrowable[] = {NO_REGISTER, RSI, RDI, RBX};

struct ts_block {
    uint64_t address;
    uint32_t code;  /* Its first instruction is at least JUMP_SIZE long. */
    uint32_t entry; /* In the ledger. */
    uint32_t first_mark;
    uint32_t site;   /* Of the call or return that ends it. */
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
    TS_SITE_NATIVE,
    TS_SITE_STALE, /* The program has rewritten the block at `target`. */
};

enum ts_site_flag {
    TS_SITE_LOADS_SP = 1, /* Its block, or one that falls into it, loads sp. */
    TS_SITE_MOVES_SP = 2, /* Its block changes sp somehow. */
    TS_SITE_STARTS_STACK = 4,
    TS_SITE_DOOR = 8, /* It is no instruction, but the way from dead blocks to a live one. */
};

/* A way out of translated code that has to be looked into when it is first taken. */
struct ts_x86_site {
    uint64_t address;
    /* For an indirect site, the PLT stub that was folded into it, or 0. For a system call, the
     * position of the code that makes it. */
    uint64_t target;
    uint32_t function;
    uint32_t branch; /* The distance to aim, or where to try again. */
    uint32_t resume;
    uint32_t arc;
    uint32_t next_waiting; /* Another call that waits for the same function's entry. */
    uint8_t kind, flags, length;
};

struct ts_code_module {
    struct ts_process_mapping mapping;
    struct ts_traced_module traced; /* Its id is 0 until some of its code is wanted. */
    bool changeable;                /* Its bytes can change with no system call. */
    uint32_t watch;
    GArray *blocks;            /* uint32_t */
    GArray *critical_sections; /* struct rseq_cs */
};

struct ts_x86_space {
    const struct ts_trace_request *request;
    pid_t pid, reader; /* `reader` is any stopped thread. */
    char *name;
    unsigned users;
    GError *error; /* Once it is set, the program cannot go on. */

    struct ts_segment_pair region;
    struct ts_x86_emitter assembler;
    uint32_t code_size, links_used, links_size;
    struct ts_routines routines; /* As positions in the cache. */
    struct ts_runtime_process *process;
    struct ts_ledger *ledger;
    struct ts_totals totals;
    GPtrArray *areas, *idle_areas;

    GPtrArray *modules; /* In address order. */
    struct ts_code_module nowhere;
    bool all_changeable;            /* The program has a way to write to any of its code. */
    GArray *blocks, *marks, *sites; /* In the order of their code. The first of each is unused. */
    GArray *indirect_sites;         /* uint32_t, by the order of their keys. */
    GArray *tables;                 /* uint32_t: the position of each jump table. */
    GHashTable *blocks_by_address;
    GHashTable *doors;           /* Address to the jump that dead blocks lead to. */
    GHashTable *partial_blocks;  /* Ledger entries for blocks that a signal cut short. */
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

static inline const struct ts_entry *ts_space_entry(const struct ts_x86_space *space, uint32_t id)
{
    return ts_ledger_entry(space->ledger, id);
}

/* The address in the program of a position in the cache. */
static inline uint64_t ts_remote_code(const struct ts_x86_space *space, uint32_t position)
{
    return space->region.remote + position;
}

static inline uint64_t ts_remote(const struct ts_segment_pair *segment, const void *local)
{
    return segment->remote + ((const uint8_t *)local - segment->local);
}

/* space.c */

/* With a parent, it starts with a copy of that one's ledger, and its region must be attached at the
 * same address. Either way its cache is empty. */
struct ts_x86_space *ts_space_create(const struct ts_trace_request *request, pid_t pid,
                                     const struct ts_x86_space *parent, GError **error);

/* A space ends in two steps. The first leaves only its name, its ledger and its totals. */
void ts_space_drop_translations(struct ts_x86_space *space);
void ts_space_destroy(struct ts_x86_space *space);

/* Call this once region.remote is known. */
void ts_space_attached(struct ts_x86_space *space);

/* An area that a finished thread left, or a new one, which has yet to be attached. */
struct ts_area *ts_space_take_area(struct ts_x86_space *space, GError **error);
void ts_area_attached(const struct ts_x86_space *space, struct ts_area *area);

/* Readies a new area to be attached in place of `parent`, in a child that its thread forked. */
void ts_area_inherit(struct ts_area *area, const struct ts_area *parent);

/* The bank that holds this address in the program. */
struct ts_bank *ts_area_bank(const struct ts_area *area, uint64_t address);

/* modules.c */

/* The executable mapping that holds `address`, or space->nowhere. Unless it may `look` at the
 * process's mappings again, it knows only those that it has seen. */
struct ts_code_module *ts_module_at(struct ts_x86_space *space, uint64_t address, bool look);
void ts_code_module_destroy(void *pointer);

/* The function that a transfer from `from` leads to. Where there is no file, calls make functions,
 * and other code belongs to whichever reached it first. */
struct ts_traced_function ts_function_of_target(struct ts_x86_space *space,
                                                struct ts_code_module *module, uint64_t address,
                                                uint32_t from, bool called);

/* Drops the translations of the mappings that overlap a range. */
void ts_forget_mappings(struct ts_x86_space *space, struct ts_range range, bool unmapped);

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

/* Forgets the links that lead into a range. */
void ts_retire_links(struct ts_x86_space *space, struct ts_range range);

/* The last block whose code starts at or before `position`, or 0. */
uint32_t ts_block_at(const struct ts_x86_space *space, uint32_t position);
