#include "lib/steps.h"

#include "core/rules/compact.h"
#include "lib/analyser.h"

enum { NO_TAG, ANY_TAG = UINT8_MAX };

_Alignas(64) struct ts_steps ts_steps;

/* A compact rule, as the fields of a step and its detail. */
struct packed_rule {
    int32_t size, return_at;
    int8_t frame_at;
    uint8_t form, function, callee;
};

static uint8_t tag_of(uint64_t function)
{
    return (uint8_t)(NO_TAG + 1 + (uint32_t)(ts_hash(0, function) >> 32) % (ANY_TAG - 1));
}

/* False for a return address that is in a register: the warm path has only sp and the frame's. */
static bool pack(const struct ts_compact_rule *rule, struct packed_rule *out)
{
    if (rule->form == TS_COMPACT_ROOT) {
        out->form = TS_FORM_ROOT;
        return true;
    }
    out->form |= TS_FORM_FRAME | (ts_compact_uses_frame(rule->form) ? TS_FORM_FROM_FRAME : 0) |
                 (ts_compact_loads_cfa(rule->form) ? TS_FORM_LOADED : 0);
    out->size = rule->offset / TS_WORD;
    out->return_at = out->size + rule->return_address.at / TS_WORD;
    int32_t frame_at = rule->frame.at / TS_WORD - rule->return_address.at / TS_WORD;
    if (rule->frame.where == TS_COMPACT_IN_FRAME && frame_at && frame_at == (int8_t)frame_at)
        out->frame_at = (int8_t)frame_at;
    else if (!ts_compact_is_kept(rule->frame, TS_NATIVE_FRAME))
        out->form |= TS_FORM_LOSES_FRAME;
    return rule->return_address.where == TS_COMPACT_IN_FRAME;
}

static bool is_usual(struct packed_rule rule)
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

static void fill_step(struct ts_compact_step *step, uintptr_t pc, struct packed_rule rule)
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

/* False if the table had no entry for the pc. */
static bool publish(const struct ts_unwinder *unwinder, struct packed_rule rule)
{
    const struct ts_known_module *known = unwinder->module->owner;
    uintptr_t pc = ts_pointer_to_pc(unwinder), key = pc ^ known->loaded.fingerprint;
    /* A new page that is read before it is written faults twice. */
    atomic_fetch_or_explicit(&ts_step_way(pc, 0)->key, 0, memory_order_relaxed);
    struct ts_compact_step *step = ts_step_find(pc, key);
    bool was_known = step;
    if (step) {
        /* Unless the call is now seen to lead to another function too, by a tail call. */
        unsigned callee = TS_LOAD(step->callee);
        if (callee == rule.callee || callee == ANY_TAG ||
            !atomic_compare_exchange_strong(&step->key, &(uintptr_t){key}, TS_BUSY_KEY))
            return true;
        rule.callee = ANY_TAG;
    } else if (!(step = claim_step(pc))) {
        return false;
    }
    fill_step(step, pc, rule);
    atomic_store_explicit(&step->key, key, memory_order_release);
    return was_known;
}

bool ts_steps_learn(const struct ts_unwinder *unwinder, uint64_t callee)
{
    const struct ts_site *site = unwinder->site;
    if (!site || !site->rule || site->needs_proof)
        return false;
    struct ts_compact_rule compact;
    struct packed_rule rule = {.form = site->sure ? TS_FORM_SURE : 0,
                               .function = tag_of(site->function + unwinder->module->bias),
                               .callee = site->callee ? tag_of(callee) : ANY_TAG};
    return ts_rule_compact(unwinder->space->abi, site->rule, TS_NATIVE_FRAME, &compact) &&
           pack(&compact, &rule) && publish(unwinder, rule);
}

void ts_steps_learn_planted(const struct ts_unwinder *unwinder)
{
    if (unwinder->site && unwinder->site->starts_coroutine)
        publish(unwinder, (struct packed_rule){.form = TS_FORM_PLANTED, .callee = NO_TAG});
}
