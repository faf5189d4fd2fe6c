/* A flow, its instructions, and the order in which they run. flow.h is the way to use one. */
#pragma once

#include "core/flow/callees.h"
#include "core/flow/step.h"

/* One instruction. */
struct ts_flow_node {
    struct ts_step step;
    const struct ts_instruction *instruction; /* NULL if there is none at its place. */
    struct ts_flow_node *next;                /* The one that follows in memory, once needed. */
    struct ts_value table; /* The destination by which a jump's table was found. */
    uint32_t number;       /* From 1. */
    bool no_return;        /* A call that is known, or inferred, not to return. */
    bool pops_word;        /* A call of unseen code that must have popped an argument. */
    bool guesses_cases;    /* A jump through a table whose length is not proved. */
    bool is_no_case;       /* Such a table only seemed to lead here. */

    bool is_jump;      /* A call instruction that is used as a jump. */
    bool awaits_table; /* A constant index came here first, by a path that cannot be taken. */

    /* Set afresh by each pass. */
    struct ts_visit {
        struct ts_state *state;          /* Before it, if it is the destination of a jump. */
        struct ts_flow_node *leader;     /* The nearest node with a state that flows to it. */
        struct ts_flow_node *previous;   /* The first to run on into it. */
        struct ts_flow_node *only_edge;  /* Where `state` came from, if from one node alone. */
        struct ts_reference *references; /* The data accessed and the address formed, or NULL. */
        uint64_t kept;        /* At an exit or a call: the registers that are left unchanged. */
        uint32_t call_before; /* At a call: ts_facts.last_call before it. */
        uint32_t return_call; /* At a return that contradicts: likewise. */
        int32_t sp_after;     /* At a return: relative to the CFA. */
        bool unseen;          /* A call through a pointer or a stub. */
        /* A return, with no frame, to the address that a scratch register held on entry. */
        bool goes_elsewhere;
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
    /* At an exit from the function, after the instruction's operations. */
    void (*leaving)(void *context, struct ts_flow_node *node, const struct ts_state *state,
                    struct ts_value destination);
};

/* What a callee's own walk shows. */
struct ts_callee {
    struct ts_summary summary;
    bool pops_frame; /* It returns only after popping `summary.pops` that it did not push. */
};

struct ts_flow {
    struct ts_code *code;
    struct ts_walk_request request;
    bool mid_function; /* It is a return analysis: nothing is known of the frame at its start. */
    bool starts_at_return;  /* With that: a call has just returned to the start. */
    uint64_t tail_jump;     /* With that: an indirect jump that is known to be a tail call. */
    struct ts_map landings; /* For a lost jump, how far ahead it is taken to land. */
    enum ts_calls_policy calls;
    uint32_t node_limit;
    /* Walks a callee. This is how the analysis recurses. */
    struct ts_callee (*walk_callee)(struct ts_code *code, struct ts_place entry);

    struct ts_machine machine;
    TS_LIST(struct ts_flow_node *) nodes; /* Those with a leader were reached. */
    uint32_t overwriting_call; /* The number of a call that overwrites this frame, or 0. */
    /* Scratch registers that it returns through after calls, so that its callees must keep them. */
    uint64_t returns_through;
    bool over_limit, failed;
    bool convention_in_doubt; /* Something suggests that a call broke the convention. */

    /* Private to this folder. */
    struct ts_map by_place, data;
    struct ts_map swept;    /* Instructions found by decoding in a row. */
    struct ts_map swept_to; /* How far that has gone, for each start. */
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
    bool has_wrong_sp; /* A wrong sp has spread, so going on would blame the wrong calls. */
};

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

/* Queues a node that has a state, to run or to run again. */
void ts_flow_enqueue(struct ts_flow *flow, struct ts_flow_node *node);

/* The queued node that should run next. */
struct ts_flow_node *ts_flow_dequeue(struct ts_flow *flow);

/* Whether a node that waits to run is nearer to the goal than this one. */
bool ts_flow_has_nearer_node(const struct ts_flow *flow, const struct ts_flow_node *node);

/* Records data that a node reads, which no call returns into and no other table runs into. */
void ts_flow_refer(struct ts_flow *flow, struct ts_flow_node *node, struct ts_reference reference);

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
