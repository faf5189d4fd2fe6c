#include "audit/saves.h"

#include "audit/step_effects.h"

struct saves_flow {
    struct ts_saves *saves;
    const struct ts_abi *abi;
    const struct ts_step *steps;
    GArray *pending; /* Of indexes. */
};

/* Where a step passes control to another function, or 0. */
static uint64_t callee_of(const struct ts_step *step)
{
    if (step->flags & TS_STEP_FALLS_OUT && step->kind != TS_STEP_CALL)
        return ts_step_end(step);
    return step->kind == TS_STEP_CALL || step->kind == TS_STEP_TAIL_CALL ? step->destination : 0;
}

static struct ts_register_set changes_of_callee(const struct ts_callee_changes *callees,
                                                const struct ts_step *step)
{
    uint64_t entry = callee_of(step);
    return callees && entry ? callees->of(callees->context, entry) : (struct ts_register_set){0};
}

static void drop_slots(struct ts_vector_slots *slots, int64_t start, int64_t end)
{
    TS_EACH_BIT (vector, slots->saved)
        if (slots->offsets[vector] < end && slots->offsets[vector] + TS_VECTOR_SLOT_SIZE > start)
            slots->saved &= ~(uint32_t)TS_BIT(vector);
}

static void apply_to_vectors(const struct ts_step_effect *effect, uint32_t preserved,
                             struct ts_saved_state *state)
{
    uint32_t intact = preserved & ~state->changed.vectors;
    uint32_t restored = (effect->copied_in & state->copied_vectors) |
                        (effect->loaded_from_stack & state->vectors.saved);
    if (effect->overwritten_start != effect->overwritten_end)
        drop_slots(&state->vectors, effect->overwritten_start, effect->overwritten_end);
    if (effect->stores) {
        uint32_t saved = effect->placed.saved & intact & ~state->vectors.saved;
        /* A second copy may be the one that is loaded back. */
        state->copied_vectors |= effect->placed.saved & intact & state->vectors.saved;
        TS_EACH_BIT (vector, saved)
            state->vectors.offsets[vector] = effect->placed.offsets[vector];
        state->vectors.saved |= saved;
    } else {
        restored |= ts_common_slots(&effect->placed, &state->vectors) |
                    (effect->placed.saved & state->copied_vectors);
    }
    /* The path on which it is changed may lead past a call that never returns. */
    uint32_t may_be_intact = preserved & ~state->always_changed_vectors;
    state->copied_vectors |=
        (effect->copied_out |
         (effect->stores ? effect->placed.saved & ~intact & ~state->vectors.saved : 0)) &
        may_be_intact;
    state->always_changed_vectors = (state->always_changed_vectors | effect->written) & ~restored;
    state->changed.vectors = (state->changed.vectors | (effect->written & preserved)) & ~restored;
}

static struct ts_saved_state state_after(const struct saves_flow *flow, size_t index)
{
    const struct ts_step *step = &flow->steps[index];
    const struct ts_step_effect *effect = &flow->saves->effects[index];
    struct ts_saved_state state = flow->saves->states[index];
    uint32_t preserved = flow->abi->assembler->preserved_vectors;
    apply_to_vectors(effect, preserved, &state);
    state.changed.general = (state.changed.general | effect->changes) & ~effect->restores;
    state.is_signed = effect->signing ? effect->signing->signs : state.is_signed;
    if (step->flags & TS_STEP_IN_PLACE && flow->abi->assembler->save_routines) {
        state.changed = (struct ts_register_set){0};
        state.copied_vectors = preserved;
    }
    return state;
}

static void flow_to(struct saves_flow *flow, size_t index, struct ts_saved_state state)
{
    if (index == SIZE_MAX)
        return;
    int32_t depth = flow->steps[index].depth;
    if (depth != TS_DEPTH_UNKNOWN)
        drop_slots(&state.vectors, INT64_MIN,
                   -((int64_t)depth + ts_abi_pushed_by_call(flow->abi) + flow->abi->red_zone));
    struct ts_saved_state *old = &flow->saves->states[index];
    if (old->reached) {
        uint32_t common = ts_common_slots(&old->vectors, &state.vectors);
        state.copied_vectors |=
            old->copied_vectors | ((old->vectors.saved | state.vectors.saved) & ~common);
        state.vectors.saved = common;
        state.changed.general |= old->changed.general;
        state.changed.vectors |= old->changed.vectors;
        state.always_changed_vectors &= old->always_changed_vectors;
        state.is_signed = old->is_signed;
        if (common == old->vectors.saved &&
            state.always_changed_vectors == old->always_changed_vectors &&
            state.copied_vectors == old->copied_vectors &&
            state.changed.general == old->changed.general &&
            state.changed.vectors == old->changed.vectors)
            return;
    }
    *old = state;
    old->reached = true;
    g_array_append_val(flow->pending, index);
}

static void flow_from(struct saves_flow *flow, size_t start, struct ts_saved_state first)
{
    const struct ts_body *body = flow->saves->body;
    for (flow_to(flow, start, first); flow->pending->len;) {
        size_t index = g_array_index(flow->pending, size_t, flow->pending->len - 1);
        g_array_set_size(flow->pending, flow->pending->len - 1);
        const struct ts_step *step = &flow->steps[index];
        struct ts_saved_state after = state_after(flow, index);
        /* `popeq {r4, pc}` does nothing where it goes on. */
        bool is_skipped = step->kind == TS_STEP_RETURN || step->kind == TS_STEP_TAIL_CALL;
        if (step->kind == TS_STEP_JUMP)
            flow_to(flow, ts_body_find_walked(body, step->destination), after);
        if (ts_step_goes_on(step) && !(step->flags & TS_STEP_FALLS_OUT))
            flow_to(flow, ts_body_find_walked(body, ts_step_end(step)),
                    is_skipped ? flow->saves->states[index] : after);
    }
}

/* The steps do not say where a table leads. A case that several lead to goes by the nearest. */
static void flow_into_cases(struct saves_flow *flow)
{
    enum { MOST_NESTED_TABLES = 16 };
    const struct ts_saves *saves = flow->saves;
    bool progressed = true;
    size_t table = SIZE_MAX;
    for (unsigned round = 0; progressed && round < MOST_NESTED_TABLES; round++) {
        progressed = !round;
        for (size_t i = 0; i < saves->body->walk.step_count; i++) {
            size_t source = saves->states[i].reached ? SIZE_MAX
                            : saves->effects[i].only_source
                                ? ts_body_find_walked(saves->body, saves->effects[i].only_source)
                            : i && ts_step_goes_on(&flow->steps[i - 1]) &&
                                    ts_step_end(&flow->steps[i - 1]) == flow->steps[i].address
                                ? SIZE_MAX
                                : table;
            if (source != SIZE_MAX && saves->states[source].reached) {
                flow_from(flow, i, state_after(flow, source));
                progressed = true;
            }
            if (saves->states[i].reached && flow->steps[i].kind == TS_STEP_TABLE_JUMP)
                table = i;
        }
    }
}

/* A call that never returns, but is not known not to, seems to run on into the block after it. So
 * where others jump to that block, what the function restores somewhere is taken as restored. */
static void distrust_calls_before_joins(const struct saves_flow *flow)
{
    const struct ts_body *body = flow->saves->body;
    struct ts_step_effect *effects = flow->saves->effects;
    uint64_t restored = 0;
    for (size_t i = 0; i < body->walk.step_count; i++)
        restored |= effects[i].restores;
    for (size_t i = 0; restored && i < body->walk.step_count; i++) {
        size_t at = flow->steps[i].kind == TS_STEP_JUMP
                        ? ts_body_find_walked(body, flow->steps[i].destination)
                        : SIZE_MAX;
        if (at == SIZE_MAX || !at--)
            continue;
        while (at && flow->steps[at].flags & TS_STEP_PADDING)
            at--;
        if (flow->steps[at].kind == TS_STEP_CALL)
            effects[at].restores |= restored & ~effects[at].changes;
    }
}

static void review_exits(struct saves_flow *flow)
{
    struct ts_saves *saves = flow->saves;
    for (size_t i = saves->body->walk.step_count; i--;) {
        const struct ts_step *step = &flow->steps[i];
        bool leaves = step->kind == TS_STEP_RETURN || step->kind == TS_STEP_TAIL_CALL ||
                      step->flags & TS_STEP_FALLS_OUT;
        if (!leaves || !saves->states[i].reached)
            continue;
        struct ts_saved_state after = state_after(flow, i);
        /* A jump through a pointer may as well go to a case, which restores what is kept. */
        if (step->kind == TS_STEP_TAIL_CALL && !step->destination) {
            after.changed.vectors &= ~(after.vectors.saved | after.copied_vectors);
            for (unsigned j = 0; step->rule && j < step->rule->saved_count; j++)
                after.changed.general &= ~TS_BIT(step->rule->saved[j].target % TS_MAX_REGISTERS);
        }
        if (!ts_register_set_is_empty(after.changed))
            saves->first_exit = i;
        saves->left_changed.general |= after.changed.general;
        saves->left_changed.vectors |= after.changed.vectors;
    }
}

void ts_saves_init(struct ts_saves *saves, const struct ts_body *body,
                   const struct ts_callee_changes *callees)
{
    const struct ts_walk *walk = &body->walk;
    const struct ts_abi *abi = body->subject->abi;
    *saves = (struct ts_saves){.body = body};
    struct ts_register_set followed = {ts_callee_saved(abi) & ~walk->summary.kept, 0};
    for (size_t i = 0; callees && i < walk->step_count; i++) {
        struct ts_register_set changes = changes_of_callee(callees, &walk->steps[i]);
        followed.general |= changes.general;
        followed.vectors |= changes.vectors;
    }
    if (ts_register_set_is_empty(followed) && !ts_uses_vectors_or_signs(body))
        return;
    saves->states = g_new0(struct ts_saved_state, walk->step_count);
    saves->effects = ts_step_effects_create(body, followed.general);
    for (size_t i = 0; i < walk->step_count; i++) {
        struct ts_step_effect *effect = &saves->effects[i];
        saves->uses_second_key |= effect->signing && effect->signing->second_key;
        effect->changes |= changes_of_callee(callees, &walk->steps[i]).general;
        effect->written |= changes_of_callee(callees, &walk->steps[i]).vectors;
    }
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(size_t));
    struct saves_flow flow = {saves, abi, walk->steps, pending};
    distrust_calls_before_joins(&flow);
    flow_from(&flow, ts_body_find_walked(body, body->function->entry.address),
              (struct ts_saved_state){0});
    flow_into_cases(&flow);
    review_exits(&flow);
}

void ts_saves_deinit(struct ts_saves *saves)
{
    g_free(saves->states);
    g_free(saves->effects);
}

const struct ts_saved_state *ts_saves_at(const struct ts_saves *saves, uint64_t address)
{
    static const struct ts_saved_state untouched = {.reached = true};
    if (!saves->states)
        return &untouched;
    size_t index = ts_body_find_walked(saves->body, address);
    return index != SIZE_MAX && saves->states[index].reached ? &saves->states[index] : NULL;
}

const struct ts_step *ts_saves_last_change(const struct ts_saves *saves)
{
    const struct ts_walk *walk = &saves->body->walk;
    const struct ts_step *found = NULL;
    for (size_t i = 0; i < walk->step_count && (i <= saves->first_exit || !found); i++)
        if (saves->effects[i].changes & saves->left_changed.general ||
            saves->effects[i].written & saves->left_changed.vectors)
            found = &walk->steps[i];
    return found ? found : &walk->steps[saves->first_exit];
}
