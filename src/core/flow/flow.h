/* Dataflow from one place over all the code that it reaches. Both ways, in and out, are this. */
#pragma once

#include "core/flow/callees.h"

/* One instruction. */
struct ts_flow_node {
    struct ts_step step;
    const struct ts_instruction *instruction; /* NULL if there is none at its place. */
    struct ts_flow_node *next;                /* The one that follows in memory, once needed. */
    struct ts_value table; /* The destination by which a jump's table was found. */
    uint32_t number;       /* From 1. */
    bool no_return;        /* A call that is known, or blamed, not to. */
    bool pops_word;        /* A call of unseen code that must have popped an argument. */
    bool guesses_cases;    /* A jump through a table whose length is not proved. */
    bool is_no_case;       /* Such a table only seemed to lead here. */

    bool is_jump; /* A call that is none. */

    /* Set afresh by each pass. */
    struct ts_visit {
        struct ts_state *state;          /* Before it, if it is the destination of a jump. */
        struct ts_flow_node *leader;     /* The nearest node with a state that flows to it. */
        struct ts_flow_node *previous;   /* The first to run on into it. */
        struct ts_flow_node *only_edge;  /* Where `state` came from, if from one node alone. */
        struct ts_reference *references; /* The data accessed and the address formed, or NULL. */
        uint64_t kept;        /* At a way out or a call: the registers that are left unchanged. */
        uint32_t call_before; /* At a call: ts_facts.last_call before it. */
        uint32_t return_call; /* At a return that contradicts: likewise. */
        int32_t sp_after;     /* At a return: relative to the CFA. */
        bool unseen;          /* A call through a pointer or a stub. */
        bool queued, confirms, contradicts, doubtful;
    } visit;
};

enum ts_calls_policy {
    TS_CALLS_END_PATHS,
    TS_CALLS_BY_CONVENTION, /* They keep what the ABI says, and return unless plainly not. */
    TS_CALLS_SEARCHED,      /* Only those return in which a path to a return is found. */
    TS_CALLS_SUMMARISED,    /* As that, and where it may matter their code says what they keep. */
};

/* Watches a replay. Either callback may be NULL. */
struct ts_observer {
    void *context;
    void (*before)(void *context, struct ts_flow_node *node, const struct ts_state *state);
    /* At a way out of the function, after the instruction's operations. */
    void (*leaving)(void *context, struct ts_flow_node *node, const struct ts_state *state,
                    struct ts_value destination);
};

struct ts_flow {
    struct ts_code *code;
    struct ts_walk_request request;
    bool outward;           /* It starts in mid-function, where nothing is known of the frame. */
    bool starts_at_return;  /* Outward: a call has just returned to the start. */
    uint64_t tail_jump;     /* Outward: an indirect jump that is known to be a tail call. */
    struct ts_map landings; /* For a lost jump, how far ahead it is taken to lead. */
    enum ts_calls_policy calls;
    uint32_t node_limit;

    struct ts_machine machine;
    TS_LIST(struct ts_flow_node *) nodes; /* Those with a leader were reached. */
    uint32_t overwriting_call; /* The number of a call that overwrites this frame, or 0. */
    bool over_limit, failed;
    bool troubled; /* Something suggests that a call broke the convention. */

    /* Private: see flow_private.h. */
    struct ts_map by_place, data;
    struct ts_map swept,
        swept_to; /* Instructions found by decoding in a row; how far, for each start. */
    TS_LIST(struct ts_flow_node *) queue;
    struct ts_state *state, *taken, *merged;
    struct ts_instruction buffer;
    /* The latest table of labels that was followed in this pass, and all that went through it. */
    struct ts_dispatch {
        struct ts_reference table;
        uint64_t part;
        struct ts_state *state;
    } dispatch;
    const struct ts_observer *observer;
    uint64_t runs; /* Of instructions and table entries, in all passes: this bounds the time. */
    uint64_t goal; /* Of a search, or 0. */
    bool must_restart, arrived;
    bool is_tainted; /* A wrong sp has spread, and going on would put the blame on other calls. */
};

/* In code->scratch, like all that it makes. NULL if that is full. */
struct ts_flow *ts_flow_create(struct ts_code *code, const struct ts_walk_request *request,
                               bool outward, uint32_t node_limit);

/* Runs until nothing changes. It may be run again under another policy. False if an arena is full.
 */
bool ts_flow_solve(struct ts_flow *flow, enum ts_calls_policy calls);

/* In place of solving: the state before the instruction that holds `goal`, on one path to it. NULL
 * if none is found. */
const struct ts_state *ts_flow_seek(struct ts_flow *flow, uint64_t goal);

/* Runs each instruction of a solved flow once more. */
void ts_flow_replay(struct ts_flow *flow, const struct ts_observer *observer);

/* What a callee's own walk shows. */
struct ts_callee {
    struct ts_summary summary;
    bool pops_frame; /* It returns only after popping `summary.pops` that it did not push. */
};
struct ts_callee ts_callee_walked(struct ts_code *code, struct ts_place entry);
