/* Dataflow over a handler's code, with the tracker's states. */
#pragma once

#include "core/values/code.h"
#include "firmware/tracker.h"

#include <glib.h>

enum { TS_MAX_HANDLER_INSTRUCTIONS = 16384 };

struct ts_handler_node {
    struct ts_place place;
    struct ts_tracked before;
    bool queued;
};

struct ts_handler_flow {
    GHashTable *nodes;  /* By address. */
    bool writes_system; /* It writes psp, mepc or mscratch. */
    bool resumes;       /* Some mret has the entry's mepc and sp. */

    /* Private. */
    struct ts_code *code;
    GHashTable *calls;
    GQueue queue;
    GArray *table_jumps; /* The addresses of indirect jumps. */
};

/* What looks like a direct call, by its destination. */
GHashTable *ts_find_likely_calls(const struct ts_image *image);

/* Whether one of those is an instruction that calls `address`. */
bool ts_is_called(struct ts_code *code, GHashTable *calls, uint64_t address);

/* The flow does not go into code that is called. */
void ts_handler_flow_init(struct ts_handler_flow *flow, struct ts_code *code, GHashTable *calls);
void ts_handler_flow_deinit(struct ts_handler_flow *flow);

void ts_handler_flow_solve(struct ts_handler_flow *flow, const struct ts_place *entries,
                           unsigned count, bool has_floats);

/* Runs a call and its callee. */
void ts_tracked_call(const struct ts_image *image, const struct ts_instruction *instruction,
                     struct ts_tracked *state);

/* The struct ts_step of the function that has an instruction at `address`. Empty if none has. */
GArray *ts_steps_around(struct ts_code *code, uint64_t address, struct ts_place *entry);
