/* What the files that make up a flow share:
 *
 *   flow.c        the nodes, and the order in which they run
 *   blocks.c      running them, with conditions and predicates
 *   transfers.c   what a jump, call or return really is
 *   cases.c       following a jump table
 *   joins.c       merging states, and blaming false paths */
#pragma once

#include "core/flow/flow.h"

static inline void *ts_flow_fail(struct ts_flow *flow)
{
    flow->failed = true;
    return NULL;
}

static inline struct ts_flow_node *ts_flow_numbered(const struct ts_flow *flow, uint32_t number)
{
    return flow->nodes.items[number - 1];
}

/* Both make the node if need be. NULL over the limit, or if an arena is full. */
struct ts_flow_node *ts_flow_node_at(struct ts_flow *flow, struct ts_place place);
struct ts_flow_node *ts_flow_node_after(struct ts_flow *flow, struct ts_flow_node *node);

/* Has a node with a state run, or run again. */
void ts_flow_enqueue(struct ts_flow *flow, struct ts_flow_node *node);

/* Whether a node that waits to run is nearer to the goal than this one. */
bool ts_flow_has_better_lead(const struct ts_flow *flow, const struct ts_flow_node *node);

void ts_flow_run_block(struct ts_flow *flow, struct ts_flow_node *leader);

/* Whether only padding lies between a call and something that is no part of this function. */
bool ts_flow_call_ends_function(struct ts_flow *flow, struct ts_flow_node *node);

/* As ts_flow_edge. `from` is NULL at the start. */
void ts_flow_into(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_flow_node *node);

/* The latest call on the paths to both of two calls, or 0. All three are nodes' numbers. */
uint32_t ts_flow_common_call(const struct ts_flow *flow, uint32_t a, uint32_t b);

/* Takes a call not to return. If its false return `has_spread`, the pass must start again. */
void ts_flow_blame(struct ts_flow *flow, struct ts_flow_node *call, bool has_spread);

/* Lets `state` flow from a node to a place. */
void ts_flow_edge(struct ts_flow *flow, struct ts_flow_node *from, const struct ts_state *state,
                  struct ts_place to);

/* Records data that a node reads, which no call returns into and no other table runs into. */
void ts_flow_refer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_reference reference);

/* Where sp is found one word too low: blames the latest call of unseen code, which must have been
 * of a function that returns a structure. False if there is none to blame. */
bool ts_flow_blame_pop(struct ts_flow *flow, const struct ts_state *state);

static inline bool ts_flow_is_entry(const struct ts_flow *flow, uint64_t address)
{
    return flow->request.is_entry && flow->request.is_entry(flow->request.context, address);
}

/* Where an indirect transfer goes with this pointer. */
static inline struct ts_place
ts_flow_pointed_place(const struct ts_flow *flow, const struct ts_flow_node *node, uint64_t pointer)
{
    struct ts_place place = ts_place_of_pointer(flow->machine.abi, pointer);
    if (!(node->instruction->flags & TS_INTERWORKS))
        place.mode = node->step.mode & TS_MODE_POINTER_BIT;
    return place;
}

static inline bool ts_flow_is_code(const struct ts_flow *flow, uint64_t address)
{
    const struct ts_segment *segment = ts_image_segment(flow->code->image, address);
    return segment && segment->executable &&
           address % flow->machine.abi->instruction_alignment == 0;
}

/* Whether an address that a jump may go to lies where the jump's own function does. */
bool ts_flow_is_likely_case(const struct ts_flow *flow, const struct ts_flow_node *jump,
                            uint64_t address);

/* Lets `state` flow to each case, if `destination` comes from a table. False if it does not, or may
 * also lead to other functions. */
bool ts_flow_through_table(struct ts_flow *flow, struct ts_flow_node *jump,
                           const struct ts_state *state, struct ts_value destination,
                           bool frameless);

/* Whether going to `place` with no frame leaves for another function, and not for a shared
 * epilogue. */
bool ts_flow_leaves_for(const struct ts_flow *flow, struct ts_place place);

/* Runs a node that transfers control, as taken. True if `state` then goes on to the next node. */
bool ts_flow_transfer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_state *state);
