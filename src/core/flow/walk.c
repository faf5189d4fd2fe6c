#include "core/base/sort.h"
#include "core/flow/entry_flow.h"
#include "core/values/derive.h"

enum { USUAL_LENGTH = 4, LARGEST_RESERVED = 1 << 14 };

static bool is_reached(const struct ts_flow *flow, struct ts_place place)
{
    const struct ts_flow_node *node = (void *)ts_map_get(&flow->by_place, ts_place_key(place));
    return node && node->visit.leader;
}

static bool is_called(const struct ts_flow *flow, uint64_t address)
{
    for (uint32_t i = 0; i < flow->nodes.count; i++)
        if (flow->nodes.items[i]->step.kind == TS_STEP_CALL &&
            flow->nodes.items[i]->step.destination == address)
            return true;
    return false;
}

/* The unreached code after a lost jump, past any routine that only works out its destination. Or 0.
 *
 *       call 2f;  ...  jmp *%eax
 *   2:  add (%esp), %eax;  ret
 */
static uint64_t likely_landing(struct ts_flow *flow, const struct ts_flow_node *jump)
{
    struct ts_range bounds = flow->request.bounds;
    struct ts_place place =
        ts_place_after((struct ts_place){jump->step.address, 0}, jump->instruction);
    bool in_routine = is_called(flow, place.address);
    while (in_routine && ts_image_decode(flow->code->image, place, &flow->buffer)) {
        place = ts_place_after(place, &flow->buffer);
        in_routine = flow->buffer.transfer == TS_TRANSFER_NONE;
    }
    return ts_range_holds(bounds, place.address) == ts_range_holds(bounds, jump->step.address) &&
                   !is_reached(flow, place) &&
                   !flow->request.is_entry(flow->request.context, place.address)
               ? place.address
               : 0;
}

/* Whether code that only `trial` reaches returns as it should, or leads on into code that does. */
static bool new_code_fits(const struct ts_flow *flow, const struct ts_flow *trial)
{
    for (uint32_t i = 0; i < trial->nodes.count && !trial->convention_in_doubt; i++) {
        const struct ts_flow_node *node = trial->nodes.items[i];
        const struct ts_step *step = &node->step;
        if (node->visit.leader && !is_reached(flow, (struct ts_place){step->address, step->mode}) &&
            (node->visit.confirms ||
             (step->kind == TS_STEP_JUMP &&
              is_reached(flow, (struct ts_place){step->destination, step->destination_mode}))))
            return true;
    }
    return false;
}

/* A computed jump into an unrolled loop has no table. The code after it is given its frame, in a
 * flow of its own, which takes the place of the first if that code fits. */
static void solve_past_lost_jumps(struct ts_flow **flow, struct ts_walk *walk)
{
    enum { MOST_JUMPS = 16 };
    const struct ts_flow *first = *flow;
    struct ts_map landings = {0};
    for (uint32_t i = 0, jumps = 0;
         i < first->nodes.count && jumps < MOST_JUMPS && !walk->contradicted && !walk->undecodable;
         i++) {
        const struct ts_flow_node *node = first->nodes.items[i];
        if (!node->visit.leader || node->step.kind != TS_STEP_LOST_JUMP)
            continue;
        uint64_t landing = likely_landing(*flow, node);
        if (landing)
            ts_map_put(&landings, first->code->scratch, node->step.address,
                       landing - node->step.address);
        jumps++;
    }
    struct ts_walk tried;
    struct ts_flow *trial =
        landings.count ? ts_flow_create(first->code, &first->request, false, first->node_limit)
                       : NULL;
    if (!trial)
        return;
    trial->landings = landings;
    if (ts_flow_solve_from_entry(trial, first->calls, &tried) && new_code_fits(first, trial)) {
        *flow = trial;
        *walk = tried;
    }
}

struct deriver {
    struct ts_flow *flow;
    uint64_t wanted, untouched;
    const struct ts_rule *rule;
    struct ts_rule_buffer buffer;
};

static void derive(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct deriver *deriver = context;
    struct ts_machine *machine = &deriver->flow->machine;
    /* The rule before a call also serves during it. */
    bool needs_other_registers =
        node->step.kind == TS_STEP_CALL &&
        (machine->frame_changed ||
         machine->watched & ~(node->visit.kept | TS_BIT(machine->abi->sp)));
    uint64_t lasting = needs_other_registers && !ts_state_holds_return_address(
                                                    machine, state, machine->abi->preserved)
                           ? node->visit.kept
                           : machine->abi->preserved;
    if (machine->frame_changed || needs_other_registers || !deriver->rule) {
        deriver->rule = NULL;
        if (ts_derive_from_entry(machine, state, deriver->wanted, lasting, &deriver->buffer)) {
            deriver->buffer.rule.same |= deriver->untouched;
            deriver->rule = ts_rule_intern(deriver->flow->code, &deriver->buffer.rule);
            deriver->flow->failed |= !deriver->rule;
            machine->watched = ts_rule_inputs(&deriver->buffer.rule) | TS_BIT(machine->abi->sp);
        }
        machine->frame_changed = false;
    }
    node->step.rule = deriver->rule;
}

static bool derive_rules(struct ts_flow *flow, const struct ts_walk *walk)
{
    const struct ts_machine *machine = &flow->machine;
    struct deriver *deriver = TS_NEW(flow->code->scratch, struct deriver, 1);
    if (!deriver)
        return false;
    deriver->flow = flow;
    /* The caller's link register is gone: what it holds on entry is the return address. */
    uint64_t others = (TS_BIT(machine->abi->register_count) - 1) & ~TS_BIT(machine->abi->sp);
    if (ts_has_link_register(machine->abi))
        others &= ~TS_BIT(machine->return_address.term - TS_TERM_REGISTER);
    /* A caller that counts on a scratch register has seen that no callee of this one changes it. */
    deriver->untouched = others & ~machine->abi->preserved;
    for (uint32_t i = 0; i < flow->nodes.count; i++)
        if (flow->nodes.items[i]->visit.leader && flow->nodes.items[i]->instruction)
            deriver->untouched &= ~ts_registers_written(flow->nodes.items[i]->instruction);
    deriver->wanted = (machine->abi->preserved | walk->summary.kept) & others & ~deriver->untouched;
    ts_flow_replay(flow, &(struct ts_observer){.context = deriver, .before = derive});
    return !flow->failed;
}

static bool collect(const struct ts_flow *flow, struct ts_walk *walk)
{
    struct ts_arena *scratch = flow->code->scratch;
    TS_LIST(struct ts_reference) references = {0};
    if (!(walk->steps = ts_arena_take(scratch, flow->nodes.count, sizeof *walk->steps)))
        return false;
    for (uint32_t i = 0; i < flow->nodes.count; i++) {
        const struct ts_flow_node *node = flow->nodes.items[i];
        if (!node->visit.leader || !node->instruction)
            continue;
        walk->steps[walk->step_count++] = node->step;
        for (unsigned j = 0; node->visit.references && j < 2; j++) {
            if (!node->visit.references[j].address)
                continue;
            struct ts_reference *added = TS_APPEND(scratch, references);
            if (!added)
                return false;
            *added = node->visit.references[j];
        }
    }
    walk->references = references.items ? references.items : ts_arena_take(scratch, 0, 1);
    walk->reference_count = references.count;
    return ts_sort(walk->steps, walk->step_count, sizeof *walk->steps, scratch);
}

bool ts_walk_keeping_flow(struct ts_code *code, const struct ts_walk_request *request,
                          struct ts_walk *out, struct ts_flow **flow)
{
    *flow = ts_flow_create(code, request, false, TS_MAX_FUNCTION_INSTRUCTIONS);
    /* Most of a function is reached, so its nodes need not be rehashed as they come. */
    uint64_t size = request->bounds.end - request->bounds.start;
    if (*flow && size <= LARGEST_RESERVED)
        ts_map_reserve(&(*flow)->by_place, code->scratch, (uint32_t)size / USUAL_LENGTH);
    if (!*flow ||
        !ts_flow_solve_from_entry(
            *flow, request->check_callees ? TS_CALLS_SEARCHED : TS_CALLS_BY_CONVENTION, out))
        return false;
    if (request->want_rules)
        solve_past_lost_jumps(flow, out);
    return (!request->want_rules || derive_rules(*flow, out)) && collect(*flow, out);
}

bool ts_walk(struct ts_code *code, const struct ts_walk_request *request, struct ts_walk *out)
{
    struct ts_flow *flow;
    return ts_walk_keeping_flow(code, request, out, &flow);
}

const struct ts_step *ts_walk_step_at(const struct ts_walk *walk, uint64_t address)
{
    size_t count = ts_count_up_to(walk->steps, walk->step_count, sizeof *walk->steps, address);
    const struct ts_step *step = count ? &walk->steps[count - 1] : NULL;
    return step && address - step->address < step->length ? step : NULL;
}
