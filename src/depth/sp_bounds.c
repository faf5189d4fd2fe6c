#include "depth/sp_bounds.h"

enum { MAX_CHAIN = 16, MAX_ALIGNMENT = 1 << 16, PAGE = 1 << 12 };

/* The term is at most `slack` bytes below `base`. */
struct depth_limit {
    struct ts_value base;
    int64_t slack;
};

void ts_sp_bounds_init(struct ts_sp_bounds *bounds, const struct ts_machine *machine,
                       bool never_returns)
{
    *bounds = (struct ts_sp_bounds){.machine = machine,
                                    .never_returns = never_returns,
                                    .limits = g_hash_table_new_full(NULL, NULL, NULL, g_free)};
}

void ts_sp_bounds_deinit(struct ts_sp_bounds *bounds)
{
    g_hash_table_unref(bounds->limits);
}

static const struct depth_limit *limit_of(const struct ts_sp_bounds *bounds, uint32_t term)
{
    return g_hash_table_lookup(bounds->limits, GUINT_TO_POINTER(term));
}

static void set_limit(struct ts_sp_bounds *bounds, struct ts_value value, struct ts_value base,
                      int64_t slack)
{
    struct depth_limit limit = {base, slack + value.offset};
    if (value.term != base.term && !limit_of(bounds, value.term))
        g_hash_table_insert(bounds->limits, GUINT_TO_POINTER(value.term),
                            g_memdup2(&limit, sizeof limit));
}

static bool is_alignment_mask(int64_t mask)
{
    return mask < 0 && mask >= -MAX_ALIGNMENT && !(-mask & (-mask - 1));
}

/* and $-32, %rsp */
static void learn_alignment(struct ts_sp_bounds *bounds, const struct ts_op *op,
                            const struct ts_state *before, const struct ts_state *after)
{
    unsigned word = bounds->machine->abi->word_size;
    int64_t mask = ts_sign_extend((uint64_t)op->immediate, word * 8);
    if (op->kind != TS_OP_AND || op->b != TS_NO_REGISTER || op->a >= TS_TEMP0 ||
        op->target >= TS_TEMP0 || !is_alignment_mask(mask) ||
        ts_is_constant(before->registers[op->a]))
        return;
    struct ts_value source = before->registers[op->a];
    set_limit(bounds, after->registers[op->target], source,
              source.offset % word ? -mask - 1 : MAX(-mask - word, 0));
}

/* Whether a value was worked out from sp, by an amount that may not be known. */
static bool comes_from_sp(const struct ts_sp_bounds *bounds, struct ts_value value)
{
    for (unsigned i = 0; i < MAX_CHAIN && !ts_is_in_first_frame(bounds->machine, value); i++) {
        const struct depth_limit *limit = limit_of(bounds, value.term);
        const struct ts_term *sum = ts_compound(&bounds->machine->terms, value.term);
        if (!limit && (!sum || sum->kind != TS_OP_ADD))
            return false;
        value.term = limit ? limit->base.term : sum->base;
    }
    return true;
}

/* What is used of a new stack counts on top of what was used of the old one. */
static void learn_switch(struct ts_sp_bounds *bounds, const struct ts_flow_node *node,
                         const struct ts_op *op, struct ts_value old, struct ts_value new)
{
    uint64_t address = ts_address_of(&bounds->machine->terms, new);
    bool is_set = op->a != bounds->machine->abi->sp;
    if (!ts_is_constant(new)) {
        if (is_set && !comes_from_sp(bounds, new))
            set_limit(bounds, new, old, 0);
    } else if (!ts_is_constant(old)) {
        bounds->before_top = old;
        bounds->stack_top = address;
        /* lui sp, HIGH;  addi sp, sp, LOW */
        bool is_high = op->kind == TS_OP_ADD && op->a == TS_NO_REGISTER &&
                       (op->flags & TS_OP_PAGE || address % PAGE == 0);
        bounds->low_half_at = is_high ? node->step.address + node->step.length : 0;
    } else if (node->step.address == bounds->low_half_at) {
        bounds->stack_top = address;
    }
}

void ts_sp_bounds_learn(struct ts_sp_bounds *bounds, const struct ts_flow_node *node,
                        const struct ts_state *before, const struct ts_state *after)
{
    const struct ts_machine *machine = bounds->machine;
    const struct ts_instruction *instruction = node->instruction;
    const struct ts_compared *compared = &before->facts.comparison;
    struct ts_value sp = ts_state_sp(machine, before);
    /* 1: sub $4096, %rsp;  cmp %r11, %rsp;  jne 1b */
    if (compared->valid && compared->of_sp && ts_same(compared->left, sp) && ts_is_blurred(sp) &&
        instruction->condition == TS_NOT_EQUAL && instruction->destination < node->step.address)
        set_limit(bounds, sp, compared->right, 0);
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++) {
        learn_alignment(bounds, op, before, after);
        if (op->target == machine->abi->sp && op->kind != TS_OP_STORE && bounds->never_returns)
            learn_switch(bounds, node, op, sp, ts_state_sp(machine, after));
    }
}

bool ts_depth_of(const struct ts_sp_bounds *bounds, struct ts_value value, int64_t *depth)
{
    *depth = 0;
    for (unsigned i = 0; i < MAX_CHAIN; i++) {
        const struct depth_limit *limit = limit_of(bounds, value.term);
        if (ts_is_constant(value) && bounds->stack_top) {
            *depth += MAX(
                (int64_t)(bounds->stack_top - ts_address_of(&bounds->machine->terms, value)), 0);
            value = bounds->before_top;
            continue;
        }
        if (value.offset != (int32_t)value.offset)
            return false;
        *depth -= value.offset;
        if (!limit)
            return ts_is_in_first_frame(bounds->machine, value) && *depth <= INT32_MAX;
        *depth += limit->slack;
        value = limit->base;
    }
    return false;
}
