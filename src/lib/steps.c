#include "lib/steps.h"

#include "lib/analyser.h"

enum { NO_TAG, ANY_TAG = UINT8_MAX };

_Alignas(64) struct ts_steps ts_steps;

/* The fields of a step and its detail. */
struct compact_rule {
    int32_t size, return_at;
    int8_t frame_at;
    uint8_t form, function, callee;
};

static uint8_t tag_of(uint64_t function)
{
    return (uint8_t)(NO_TAG + 1 + (uint32_t)(ts_hash(0, function) >> 32) % (ANY_TAG - 1));
}

/* If the expression is the word at some distance from the CFA, gives that distance. */
static bool is_near_cfa(const struct ts_expression *cfa, const struct ts_expression *expression,
                        int32_t *words)
{
    unsigned loads = expression->base == TS_CFA ? 0 : cfa->loads;
    int64_t distance = expression->offsets[loads];
    if (expression->base != TS_CFA) {
        if (expression->base != cfa->base || (loads && expression->offsets[0] != cfa->offsets[0]))
            return false;
        distance -= cfa->offsets[loads];
    }
    *words = (int32_t)(distance / TS_WORD);
    return !expression->scale && expression->loads == loads + 1 &&
           !expression->offsets[loads + 1] && distance % TS_WORD == 0;
}

/* False if sp is among the saved registers. */
static bool compact_saved(const struct ts_rule *rule, int32_t return_from_cfa,
                          struct compact_rule *out)
{
    for (unsigned i = 0; i < rule->saved_count; i++) {
        const struct ts_expression *saved = &rule->saved[i];
        int32_t from_cfa;
        if (saved->target == TS_NATIVE_SP)
            return false;
        if (saved->target == TS_NATIVE_FRAME && is_near_cfa(&rule->cfa, saved, &from_cfa) &&
            from_cfa - return_from_cfa >= INT8_MIN && from_cfa - return_from_cfa <= INT8_MAX)
            out->frame_at = (int8_t)(from_cfa - return_from_cfa);
    }
    if (!out->frame_at && !(rule->same & TS_BIT(TS_NATIVE_FRAME)))
        out->form |= TS_FORM_LOSES_FRAME;
    return true;
}

static bool compact(const struct ts_rule *rule, struct compact_rule *out)
{
    if (rule->kind == TS_RULE_ROOT || rule->kind == TS_RULE_COROUTINE) {
        out->form = TS_FORM_ROOT;
        return true;
    }
    const struct ts_expression *cfa = &rule->cfa;
    int32_t return_from_cfa;
    if (rule->kind != TS_RULE_CALLED ||
        (cfa->base != TS_NATIVE_SP && cfa->base != TS_NATIVE_FRAME) || cfa->scale ||
        cfa->loads > 1 || cfa->offsets[0] % TS_WORD || cfa->offsets[1] ||
        !is_near_cfa(cfa, &rule->return_address, &return_from_cfa))
        return false;
    out->form = TS_FORM_FRAME | (cfa->base == TS_NATIVE_FRAME ? TS_FORM_FROM_FRAME : 0) |
                (cfa->loads ? TS_FORM_LOADED : 0) |
                (rule->source == TS_FROM_ENTRY ? TS_FORM_SURE : 0);
    out->size = cfa->offsets[0] / TS_WORD;
    out->return_at = out->size + return_from_cfa;
    return compact_saved(rule, return_from_cfa, out);
}

static bool is_usual(struct compact_rule rule)
{
    return (rule.form & ~TS_FORM_SURE) == TS_FORM_FRAME && rule.size > 0 &&
           rule.size <= UINT16_MAX / TS_WORD &&
           (TS_NATIVE_RETURN_SLOT ? rule.return_at == rule.size + TS_NATIVE_RETURN_SLOT
                                  : rule.return_at == (uint8_t)rule.return_at);
}

/* A free entry, or else one that is taken from its key. NULL if another thread got in the way. */
static struct ts_compact_step *claim_step(uintptr_t pc)
{
    struct ts_compact_step *step = ts_step_find(pc, TS_FREE_KEY);
    uintptr_t old = TS_FREE_KEY;
    if (!step) {
        step = ts_step_way(pc, TS_LOAD(ts_steps.replacements) % TS_WAYS);
        old = TS_LOAD(step->key);
    }
    if (old == TS_BUSY_KEY || !atomic_compare_exchange_strong(&step->key, &old, TS_BUSY_KEY))
        return NULL;
    if (old != TS_FREE_KEY) {
        ts_steps.replacements++;
        atomic_thread_fence(memory_order_release);
    }
    return step;
}

static void fill_step(struct ts_compact_step *step, uintptr_t pc, struct compact_rule rule)
{
    if (is_usual(rule)) {
        TS_STORE(step->usual_size, (uint16_t)(rule.size * TS_WORD));
        TS_STORE(step->usual_return, (uint8_t)rule.return_at);
        TS_STORE(ts_steps.sizes[ts_size_guess_offset(pc) / sizeof *ts_steps.sizes],
                 (uint16_t)(rule.size * TS_WORD));
    } else {
        TS_STORE(step->usual_size, TS_UNUSUAL);
    }
    if (!is_usual(rule) && rule.form & TS_FORM_FRAME) {
        struct ts_step_detail *detail = &ts_steps.details[step - ts_steps.table];
        TS_STORE(detail->size, rule.size);
        TS_STORE(detail->return_at, rule.return_at);
    }
    TS_STORE(step->frame_at, rule.frame_at);
    TS_STORE(step->form, rule.form);
    TS_STORE(step->function, rule.function);
    TS_STORE(step->callee, rule.callee);
    TS_STORE(step->any, rule.callee == ANY_TAG ? ANY_TAG : 0);
}

static void publish(const struct ts_unwinder *unwinder, struct compact_rule rule)
{
    const struct ts_known_module *known = unwinder->module->owner;
    uintptr_t pc = ts_pointer_to_pc(unwinder), key = pc ^ known->loaded.fingerprint;
    struct ts_compact_step *step = ts_step_find(pc, key);
    if (step) {
        /* Unless the call is now seen to lead to another function too, by a tail call. */
        unsigned callee = TS_LOAD(step->callee);
        if (callee == rule.callee || callee == ANY_TAG ||
            !atomic_compare_exchange_strong(&step->key, &(uintptr_t){key}, TS_BUSY_KEY))
            return;
        rule.callee = ANY_TAG;
    } else if (!(step = claim_step(pc))) {
        return;
    }
    fill_step(step, pc, rule);
    atomic_store_explicit(&step->key, key, memory_order_release);
}

void ts_steps_learn(const struct ts_unwinder *unwinder, uint64_t callee)
{
    const struct ts_site *site = unwinder->site;
    if (!site || !site->rule || site->needs_proof)
        return;
    struct compact_rule rule = {.function = tag_of(site->function + unwinder->module->bias),
                                .callee = site->callee ? tag_of(callee) : ANY_TAG};
    if (compact(site->rule, &rule))
        publish(unwinder, rule);
}

void ts_steps_learn_planted(const struct ts_unwinder *unwinder)
{
    if (unwinder->site && unwinder->site->starts_coroutine)
        publish(unwinder, (struct compact_rule){.form = TS_FORM_PLANTED, .callee = NO_TAG});
}
