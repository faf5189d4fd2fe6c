/* The plugin's block records as the replay needs them: with their functions, their cells in the
 * code table, and the ways that control has left them. */
#pragma once

#include "trace/qemu/channel.h"
#include "trace/resolver.h"

/* The instructions of a block that are in one function. Code may fall into the next function. */
struct ts_block_part {
    uint32_t cell, count;
    struct ts_block_part *next;
    struct ts_call_edge edge; /* From the part before. Its `to` and `target` are this part's. */
};

/* What a transfer from one block to another is, as far as that is the same every time. */
enum ts_exit_kind {
    TS_EXIT_PLAIN, /* Nothing that concerns the model. */
    TS_EXIT_LOCAL, /* A direct jump that was taken, and is nothing either. */
    TS_EXIT_CALL,
    TS_EXIT_JUMP, /* A direct jump or a fall into another function's entry. */
    TS_EXIT_INDIRECT,
    TS_EXIT_AGAIN,  /* Back into the block, whose rest had not run: after a fault. */
    TS_EXIT_ABRUPT, /* Not one that the block's last instruction can make. */
};

struct ts_block_exit {
    struct ts_traced_block *to;
    enum ts_exit_kind kind;
    bool taken;
    struct ts_call_edge edge;
    struct ts_block_part *unfinished; /* For TS_EXIT_AGAIN. */
    uint32_t jumps;                   /* With --collect-jumps, its cell once it has one. */
};

/* An instruction has cells for TS_COST_IR, TS_COST_DR, TS_COST_DW and these. */
enum { TS_CELL_BC = TS_COST_DW + 1, TS_CELL_BI, TS_CELL_KINDS };

/* What the replay of a plain run of calls and returns needs comes first. */
struct ts_traced_block {
    /* Successors that are reached by a TS_EXIT_PLAIN or TS_EXIT_LOCAL. */
    struct ts_traced_block *plain[2];
    /* One that it calls, where that does no more than open a frame and count, and the cells of the
     * arc and of the function. */
    struct ts_traced_block *callee;
    uint32_t arc_cell, callee_cell;
    uint64_t address, return_address;
    int32_t sp_step;
    bool is_simple;  /* It is in one function, and only steps sp. */
    bool may_return; /* It ends in an indirect jump that is no call. */
    bool enters;     /* Its address is certainly its function's entry. */
    bool is_handler;
    struct ts_block_part first;

    struct ts_block_exit *latest_exit;
    uint64_t destination, last_instruction, end;
    const struct ts_block_record *record;
    uint32_t (*miss_cells)[TS_CELL_KINDS]; /* For each instruction, once it is simulated. */
    uint32_t id, last_function;
    int32_t taken_sp_step;
    int16_t pops;
    uint8_t sp_change, transfer;
    bool conditional, abandons_stack;
};

struct ts_traced_blocks {
    struct ts_traced_block **by_id;         /* TS_MAX_RECORDS of them, NULL until first run. */
    const struct ts_block_record **records; /* Likewise. Our own copies. */
    const struct ts_channel *channel;
    struct ts_resolver *resolver;
    struct ts_code_table *code;
    GHashTable *modules, *exits, *tails, *addresses;
    GTree *anonymous; /* The functions of code with no file, by address. */
    GPtrArray *owned;
    const struct ts_traced_module *first_module; /* The loader, or a static program. */
    bool left_first_module;
};

void ts_traced_blocks_init(struct ts_traced_blocks *blocks, const struct ts_channel *channel,
                           struct ts_resolver *resolver, struct ts_code_table *code);
void ts_traced_blocks_deinit(struct ts_traced_blocks *blocks);

/* NULL if the channel holds no sound record with that id. */
const struct ts_block_record *ts_block_record_of(struct ts_traced_blocks *blocks, uint32_t id);

/* Likewise. The caller frees it. */
char *ts_text_record_of(const struct ts_channel *channel, uint32_t id);

/* Zeroes that last as long as the blocks. */
void *ts_traced_blocks_own(struct ts_traced_blocks *blocks, size_t size);

/* Parts that stand for a block's instructions from this one on, or NULL if there are none. */
struct ts_block_part *ts_block_tail(struct ts_traced_blocks *blocks,
                                    const struct ts_traced_block *block, uint32_t first);

/* Makes the block, which process `pid` ran after `previous` or, if that is NULL, first. NULL if
 * its records are damaged. */
struct ts_traced_block *ts_traced_block_create(struct ts_traced_blocks *blocks, uint32_t id,
                                               pid_t pid, const struct ts_traced_block *previous);

void ts_traced_blocks_add_handler(struct ts_traced_blocks *blocks, uint64_t address);
bool ts_traced_blocks_is_handler(const struct ts_traced_blocks *blocks, uint64_t address);

/* The function whose call returns to this address, or 0. */
uint32_t ts_traced_blocks_caller(const struct ts_traced_blocks *blocks, uint64_t return_address);

/* Finds or makes the exit, and leaves it as from->latest_exit. */
struct ts_block_exit *ts_block_exit(struct ts_traced_blocks *blocks, struct ts_traced_block *from,
                                    struct ts_traced_block *to);
