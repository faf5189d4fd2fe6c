#include "space/shortcuts.h"

#include "core/rules/compact.h"

#include <string.h>

enum {
    TABLE_BITS = 14,
    MOST_FRAMES = 3, /* Of one step: the caller, and two tail callers before it. */
    RUN = 128,       /* Steps between updates of the registers. */
};

/* How to leave the frame of one return address. */
struct exit {
    uint64_t serial, from;
    const struct ts_rule *rule;
    struct ts_compact_rule compact;
};

struct link {
    uint64_t serial, from, to;
    uint32_t count;
    struct ts_walked_frame frames[MOST_FRAMES];
};

/* An entry simply gives way to the next that wants its place. */
struct ts_shortcuts {
    struct exit exits[1 << TABLE_BITS];
    struct link links[1 << TABLE_BITS];
};

struct ts_shortcuts *ts_shortcuts_create(void)
{
    return g_new0(struct ts_shortcuts, 1);
}

static size_t place_of(uint64_t seed, uint64_t key)
{
    return (size_t)(ts_hash(seed, key) >> (64 - TABLE_BITS));
}

/* The other registers are restored after a run, from nothing but each step's CFA. */
static bool describe_exit(const struct ts_abi *abi, const struct ts_rule *rule, struct exit *out)
{
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (!ts_expression_is_in_frame(&rule->saved[i]) ||
            rule->saved[i].target >= TS_MAX_REGISTERS)
            return false;
    out->rule = rule;
    return ts_rule_compact(abi, rule, abi->frame_pointer, &out->compact) &&
           !ts_compact_loads_cfa(out->compact.form) &&
           out->compact.return_address.where == TS_COMPACT_IN_FRAME;
}

void ts_shortcuts_learn(struct ts_shortcuts *shortcuts, const struct ts_abi *abi,
                        const struct ts_shortcut *step)
{
    struct exit exit;
    if (step->count > MOST_FRAMES || !describe_exit(abi, step->rule, &exit))
        return;
    exit.serial = step->serial;
    exit.from = step->from;
    shortcuts->exits[place_of(step->serial, step->from)] = exit;
    struct link *link = &shortcuts->links[place_of(step->from, step->to)];
    *link = (struct link){
        .serial = step->serial, .from = step->from, .to = step->to, .count = step->count};
    memcpy(link->frames, step->frames, step->count * sizeof *step->frames);
}

/* Returns how many it took, up to RUN, and leaves in `at` where they led. */
static unsigned take_run(const struct ts_shortcuts *shortcuts, uint64_t serial,
                         const struct ts_space *space, const struct ts_registers *registers,
                         uint64_t *at, struct ts_plain_step *steps, struct ts_walked_stack *stack)
{
    const struct ts_abi *abi = space->abi;
    uint64_t sp = registers->values[abi->sp], fp = registers->values[abi->frame_pointer];
    uint64_t from = *at, mask = abi->address_mask, to;
    bool has_fp = registers->known & TS_BIT(abi->frame_pointer);
    struct ts_walked_frame *out = stack->frames + stack->count;
    unsigned count = 0;
    for (; count < RUN; count++, from = to) {
        const struct exit *exit = &shortcuts->exits[place_of(serial, from)];
        const struct ts_compact_rule *rule = &exit->compact;
        bool uses_fp = rule->form == TS_COMPACT_FRAME;
        uint64_t cfa = (uses_fp ? fp : sp) + (uint64_t)rule->offset;
        if (exit->from != from || exit->serial != serial || (uses_fp && !has_fp) || cfa <= sp ||
            !ts_window_word(space, cfa + (uint64_t)rule->return_address.at, &to))
            break;
        to &= mask;
        const struct link *link = &shortcuts->links[place_of(from, to)];
        if (link->from != from || link->to != to || link->serial != serial)
            break;
        has_fp = rule->frame.where == TS_COMPACT_IN_FRAME
                     ? ts_window_word(space, cfa + (uint64_t)rule->frame.at, &fp)
                     : has_fp && ts_compact_is_kept(rule->frame, abi->frame_pointer);
        memcpy(out, link->frames, sizeof link->frames);
        out += link->count;
        steps[count] = (struct ts_plain_step){exit->rule, cfa};
        sp = cfa;
    }
    stack->count = (uint32_t)(out - stack->frames);
    *at = from;
    return count;
}

void ts_shortcuts_take(const struct ts_shortcuts *shortcuts, uint64_t serial,
                       const struct ts_space *space, struct ts_unwinder *unwinder,
                       struct ts_walked_stack *stack)
{
    struct ts_plain_step steps[RUN];
    uint64_t at = ts_shortcut_key(unwinder);
    for (unsigned count = RUN; at && count == RUN && !unwinder->end &&
                               stack->count < TS_MAX_FRAMES - RUN * MOST_FRAMES;) {
        ts_walked_stack_reserve(stack, RUN * MOST_FRAMES);
        count = take_run(shortcuts, serial, space, &unwinder->registers, &at, steps, stack);
        if (count)
            ts_unwinder_skip(unwinder, steps, count, at);
    }
}
