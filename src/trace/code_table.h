/* What an engine's cells stand for in one address space: functions, blocks, arcs, misses and jumps.
 * It is in our own memory, out of the traced program's reach. Addresses are the running program's.
 */
#pragma once

#include "base/error.h"
#include "core/calls/counters.h"

struct ts_mapped_file;

enum ts_trigger { TS_DUMP_BEFORE = 1, TS_ZERO_BEFORE = 2, TS_DUMP_AFTER = 4 };

struct ts_counted_function {
    uint64_t address;
    struct ts_mapped_file *file; /* NULL for code that is in no file that we can open. */
    uint64_t bias;               /* This and the fields above are its key. */
    uint32_t id;
    uint32_t triggers; /* enum ts_trigger */
    const char *name;  /* If it has triggers. It belongs to the resolver. */
};

/* What one run of an instruction costs, apart from itself and its misses. */
struct ts_counted_instruction {
    uint8_t length, reads, writes;
    uint8_t conditionals : 4, indirects : 4;
};

/* Its cell says how often all of its instructions ran, and may be negative. */
struct ts_counted_block {
    uint64_t address;
    uint32_t function, cell;
    uint32_t first_instruction, count;
    /* An older block that ran before each run of this one, or 0. Readers add this one's runs to
     * that one's, so a block whose every exit is counted needs no counting itself. */
    uint32_t before;
    uint32_t whole_call; /* An arc that each run is a whole call along, or 0. */
};

/* One that translated code counts by itself. A block may share its cell. */
struct ts_counted_arc {
    uint64_t site;
    uint32_t from, to;
    uint32_t cell; /* 0 if only a block's whole calls go along it. */
    bool is_tail;
};

/* The cell of an access or a branch: see ts_count_misses. */
enum { TS_SITE_RUNS = 2 };
struct ts_miss_site {
    uint64_t address;
    uint32_t function, cell;
    uint32_t kind;       /* enum ts_cost_kind */
    uint32_t whole_call; /* As its block's. */
    /* No block counts the access or the branch: the cell's word TS_SITE_RUNS does. */
    bool counts_itself;
};

struct ts_counted_jump {
    uint64_t site, target;
    uint32_t from, to;
    uint32_t executed, taken; /* Cells. They are one for a jump that has no condition. */
};

/* The first block and the first arc are unused. */
struct ts_code_table {
    struct ts_count_layout layout;
    uint32_t cells_used;
    bool overflowed; /* The counts are not to be trusted. */
    GArray *blocks, *instructions, *arcs, *miss_sites, *jumps;
    GHashTable *functions, *functions_by_cell;
};

void ts_code_table_init(struct ts_code_table *table, const struct ts_count_layout *layout);
void ts_code_table_init_copy(struct ts_code_table *table, const struct ts_code_table *parent);
void ts_code_table_deinit(struct ts_code_table *table);

/* New cells. If there is no room, those of the last function are used. */
uint32_t ts_code_table_cells(struct ts_code_table *table, size_t size);

const struct ts_counted_function *ts_code_table_find(const struct ts_code_table *table,
                                                     const struct ts_counted_function *key);

/* `function->id` holds only its flags. Gives the whole id. */
uint32_t ts_code_table_add_function(struct ts_code_table *table,
                                    const struct ts_counted_function *function);

/* By its id or its cell. NULL if there is none. */
const struct ts_counted_function *ts_counted_function(const struct ts_code_table *table,
                                                      uint32_t id);

/* Gives the block's index. With no `instructions`, `block` says where they are already. With no
 * cell, it gets a new one. */
uint32_t ts_code_table_add_block(struct ts_code_table *table, struct ts_counted_block block,
                                 const struct ts_counted_instruction *instructions);

/* Gives the arc's index. */
uint32_t ts_code_table_add_arc(struct ts_code_table *table, struct ts_counted_arc arc,
                               bool has_cell);

/* Gives the site's new cell. */
uint32_t ts_code_table_add_misses(struct ts_code_table *table, struct ts_miss_site site);

/* These pointers last until the next of their kind is added. */
static inline const struct ts_counted_block *ts_counted_block(const struct ts_code_table *table,
                                                              uint32_t index)
{
    return &g_array_index(table->blocks, struct ts_counted_block, index);
}

static inline const struct ts_counted_instruction *
ts_block_instructions(const struct ts_code_table *table, const struct ts_counted_block *block)
{
    return &g_array_index(table->instructions, struct ts_counted_instruction,
                          block->first_instruction);
}

static inline const struct ts_counted_arc *ts_counted_arc(const struct ts_code_table *table,
                                                          uint32_t index)
{
    return &g_array_index(table->arcs, struct ts_counted_arc, index);
}

/* Adds what `runs` of these instructions cost, misses apart. */
void ts_add_instruction_costs(uint64_t costs[TS_COST_KINDS],
                              const struct ts_counted_instruction *instructions, size_t count,
                              uint64_t runs);
