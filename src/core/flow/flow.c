#include "core/flow/flow.h"

enum { EFFORT_OF_A_FLOW = 4, MAX_WALK_NESTING = 5, MAX_SUMMARISED_INSTRUCTIONS = 4096 };

static bool is_known_entry(void *context, uint64_t address)
{
    struct ts_code *code = context;
    return code->boundaries->starts_function(code, address);
}

struct ts_walk_request ts_request_for(struct ts_code *code, struct ts_place entry,
                                      struct ts_range bounds)
{
    return (struct ts_walk_request){
        .entry = entry, .bounds = bounds, .is_entry = is_known_entry, .context = code};
}

static bool tail_callee_returns(const struct ts_flow *flow, const struct ts_step *step)
{
    struct ts_place callee = {step->destination, step->destination_mode};
    const struct ts_routine *routine = callee.address && flow->calls >= TS_CALLS_SEARCHED
                                           ? ts_routine_searched(flow->code, callee)
                                           : NULL;
    return !routine || !routine->never_returns;
}

static void add_to_summary(const struct ts_flow *flow, const struct ts_flow_node *node,
                           struct ts_walk *walk)
{
    const struct ts_step *step = &node->step;
    struct ts_summary *summary = &walk->summary;
    if (step->depth == TS_DEPTH_UNKNOWN)
        walk->dynamic_frame = true;
    else if (step->depth > (int64_t)walk->frame_size)
        walk->frame_size = (uint32_t)step->depth;
    walk->confirmed |= node->visit.confirms || step->flags & TS_STEP_FALLS_OUT;
    walk->contradicted |= node->visit.contradicts;
    walk->assumes_pops |= node->pops_word;
    if (step->kind == TS_STEP_RETURN && (node->visit.confirms || !walk->confirmed))
        summary->pops = node->visit.sp_after;
    if (step->kind == TS_STEP_LOST_JUMP || step->kind == TS_STEP_SWITCH) {
        summary->returns = true;
        summary->kept &= flow->machine.abi->preserved;
    } else if (step->kind == TS_STEP_RETURN || step->flags & TS_STEP_FALLS_OUT ||
               (step->kind == TS_STEP_TAIL_CALL && tail_callee_returns(flow, step))) {
        summary->returns = true;
        summary->kept &= node->visit.kept;
    }
}

static void judge(const struct ts_flow *flow, struct ts_walk *walk)
{
    const struct ts_abi *abi = flow->machine.abi;
    bool calls_unseen = false, goes_elsewhere = false;
    *walk = (struct ts_walk){.summary.kept = (TS_BIT(abi->register_count) - 1) & ~TS_BIT(abi->sp)};
    for (uint32_t i = 0; i < flow->nodes.count; i++) {
        const struct ts_flow_node *node = flow->nodes.items[i];
        if (node->visit.leader && !node->instruction) {
            walk->undecodable = walk->summary.returns = true;
            walk->summary.kept &= abi->preserved;
        } else if (node->visit.leader) {
            add_to_summary(flow, node, walk);
            calls_unseen |= node->visit.unseen;
            goes_elsewhere |= node->visit.goes_elsewhere;
        }
    }
    walk->contradicted |= goes_elsewhere && !walk->confirmed;
    walk->assumes_pops |= calls_unseen && (!walk->confirmed || walk->contradicted);
    if (!walk->summary.returns)
        walk->summary.kept = abi->preserved;
}

/* The ABI's word on callees is taken only if the code then checks out. */
bool ts_flow_solve_from_entry(struct ts_flow *flow, enum ts_calls_policy first,
                              struct ts_walk *walk)
{
    if (!ts_flow_solve(flow, first) || flow->over_limit)
        return false;
    judge(flow, walk);
    if (first == TS_CALLS_SUMMARISED || (!flow->convention_in_doubt && walk->confirmed))
        return true;
    if (!ts_flow_solve(flow, TS_CALLS_SUMMARISED) || flow->over_limit)
        return false;
    judge(flow, walk);
    return true;
}

static struct ts_callee walk_callee(struct ts_code *code, struct ts_place entry)
{
    const struct ts_callee by_convention = {
        .summary = {.kept = code->image->abi->preserved, .returns = true}};
    struct ts_callee *known = (void *)ts_map_get(&code->summaries, ts_place_key(entry));
    if (known)
        return *known;
    if (code->walk_nesting == MAX_WALK_NESTING ||
        !(known = ts_arena_take(code->cache, 1, sizeof *known)))
        return by_convention;
    *known = by_convention; /* Which is what a recursive call sees. */
    ts_map_put(&code->summaries, code->cache, ts_place_key(entry), (uintptr_t)known);

    size_t mark = code->scratch->used;
    struct ts_walk walk;
    struct ts_walk_request request = ts_request_for(code, entry, (struct ts_range){0});
    struct ts_flow *flow = ts_flow_create(code, &request, false, MAX_SUMMARISED_INSTRUCTIONS);
    code->walk_nesting++;
    if (flow && ts_flow_solve_from_entry(flow, TS_CALLS_SUMMARISED, &walk))
        *known = (struct ts_callee){walk.summary, walk.contradicted && !walk.confirmed};
    code->walk_nesting--;
    code->scratch->used = mark;
    return *known;
}

struct ts_flow *ts_flow_create(struct ts_code *code, const struct ts_walk_request *request,
                               bool mid_function, uint32_t node_limit)
{
    struct ts_flow *flow =
        ts_spend(code, EFFORT_OF_A_FLOW) ? TS_NEW(code->scratch, struct ts_flow, 1) : NULL;
    if (!flow)
        return NULL;
    flow->code = code;
    flow->request = *request;
    flow->mid_function = mid_function;
    flow->node_limit = node_limit;
    flow->walk_callee = walk_callee;
    ts_machine_init(&flow->machine, code, mid_function);
    flow->state = ts_state_create(&flow->machine);
    flow->taken = ts_state_create(&flow->machine);
    flow->merged = ts_state_create(&flow->machine);
    return flow->state && flow->taken && flow->merged ? flow : NULL;
}
