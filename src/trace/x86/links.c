/* Links sites to their targets, the first time that each pair is taken. Where the model has nothing
 * to decide, a branch is aimed or a little code is emitted, and the runtime never sees it again. */
#include "trace/x86/probes.h"

struct linking {
    struct ts_x86_space *space;
    struct ts_x86_site site;
    struct ts_link *link;
    struct ts_traced_function function; /* The target's. */
    uint32_t block;
    uint32_t guard; /* The branch into the link's quick version, or 0. */
};

static uint32_t block_with_cell(const struct ts_x86_space *space, uint32_t cell)
{
    uint32_t low = 0, high = space->blocks->len;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        *(ts_counted_of(space, middle)->cell <= cell ? &low : &high) = middle;
    }
    return low;
}

static uint32_t site_if(const struct ts_x86_space *space, uint32_t site, unsigned kinds)
{
    return site < space->sites->len && kinds & TS_BIT(ts_x86_site(space, site)->kind) ? site : 0;
}

/* The key comes from the program, so it must be of the form that its site would give. */
static uint32_t site_with_key(const struct ts_x86_space *space, uint64_t key)
{
    unsigned calls = TS_BIT(TS_SITE_CALL),
             returns = TS_BIT(TS_SITE_RETURN) | TS_BIT(TS_SITE_SWITCH);
    unsigned indirect = TS_BIT(TS_SITE_INDIRECT_JUMP) | TS_BIT(TS_SITE_INDIRECT_CALL);
    if (key - space->region.remote < space->code_size)
        return site_if(space,
                       ts_block(space, ts_block_at(space, key - space->region.remote - 1))->site,
                       calls);
    if (key > UINT32_MAX)
        return ts_indirect_site(space, key);
    if (key % 2 == TS_RETURN_KEY)
        return site_if(space, ts_block(space, block_with_cell(space, key - TS_RETURN_KEY))->site,
                       returns);
    return site_if(space, key / 2, ~(calls | returns | indirect));
}

/* Translates the target, and sets the link's code and the far end of its edge. */
static bool reach(struct linking *linking, uint64_t target, bool called)
{
    struct ts_x86_space *space = linking->space;
    struct ts_code_module *module = ts_module_at(space, target, true);
    linking->function =
        ts_function_of_target(space, module, target, linking->site.function, called);
    linking->block = ts_translate(space, module, target, &linking->function);
    linking->link->code = ts_remote_code(space, ts_block(space, linking->block)->code);
    linking->link->edge = (struct ts_call_edge){
        .site = linking->site.address,
        .target = target,
        .from = linking->site.function,
        .to = linking->function.id,
        .flags = linking->function.enters ? TS_EDGE_ENTERS : 0,
    };
    return linking->block && ts_has_room(space);
}

static uint32_t target_code(const struct linking *linking)
{
    return ts_block(linking->space, linking->block)->code;
}

bool ts_link_arrival(struct ts_x86_space *space, uint64_t target, uint32_t from, bool called,
                     struct ts_link *out)
{
    struct linking linking = {.space = space, .site.function = from, .link = out};
    *out = (struct ts_link){.key = TS_ARRIVAL_KEY, .target = target};
    return reach(&linking, target, called);
}

static void keep(const struct linking *linking)
{
    ts_keep_link(linking->space, linking->link, linking->link->edge.target, linking->guard);
}

/* The start of the code for one target in a slot: it passes any other on to what was there. */
struct guard {
    uint32_t start, slot;
};

static struct guard emit_guard(struct linking *linking)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    struct ts_link *link = linking->link;
    a->at += -a->at % 16;
    struct guard guard = {a->at, ts_slot_of(space, link->key, link->target)};
    uint32_t next = ts_load(a->code + guard.slot, sizeof(uint64_t), false) - space->region.remote;
    if (fits_32(-(int64_t)link->target)) {
        lea(a, RCX, based(R10, (int32_t)-link->target));
    } else {
        move_constant(a, RCX, -link->target);
        lea(a, RCX, summed(RCX, R10));
    }
    linking->guard = short_branch(a, OP_JUMP_IF_RCX_ZERO);
    if (next == space->routines.missed_target)
        move_constant(a, RCX, ts_remote_code(space, guard.slot) / sizeof(uint64_t));
    jump(a, next);
    land_short(a, linking->guard);
    return guard;
}

static void publish(const struct ts_x86_space *space, struct guard guard)
{
    __atomic_store_n((uint64_t *)(space->assembler.code + guard.slot),
                     ts_remote_code(space, guard.start), __ATOMIC_RELEASE);
}

static void emit_restore_scratch(struct ts_x86_emitter *a)
{
    load(a, RCX, gs(TS_GS_RCX));
    load(a, R10, gs(TS_GS_R10));
}

static uint32_t reserve_arc(const struct linking *linking, bool is_tail)
{
    struct ts_code_table *code = &linking->space->code;
    struct ts_counted_arc arc = {linking->site.address, linking->site.function,
                                 linking->function.id, 0, is_tail};
    return ts_counted_arc(code, ts_code_table_add_arc(code, arc, true))->cell;
}

/* A PLT stub was folded into the site, so each call along the arc with this cell also stands for
 * one run of the stub. This counts that, and changes r10, rcx and, if it has more to do than count
 * instructions, the flags. */
static void emit_stub_run(const struct linking *linking, struct ts_probes *probes, uint32_t cell,
                          bool is_tail)
{
    struct ts_x86_space *space = linking->space;
    struct ts_simple_stub stub;
    struct ts_counted_instruction instructions[TS_COUNT(stub.instructions)];
    if (!probes->function || !ts_read_simple_stub(space, linking->site.target, &stub))
        return;
    for (unsigned i = 0; i < stub.count; i++)
        instructions[i] = ts_x86_costs(&stub.instructions[i]);
    struct ts_counted_arc arc = {linking->site.address, linking->site.function, probes->function, 0,
                                 is_tail};
    probes->whole_call = ts_code_table_add_arc(&space->code, arc, false);
    ts_code_table_add_block(&space->code,
                            (struct ts_counted_block){.address = linking->site.target,
                                                      .function = probes->function,
                                                      .cell = cell,
                                                      .count = stub.count,
                                                      .whole_call = probes->whole_call},
                            instructions);

    ts_emit_enter_context(space, probes->function, is_tail);
    ts_emit_clock(&space->assembler, stub.count);
    if (ts_simulates(space->request)) {
        ts_probes_take(probes, RCX, R10);
        ts_probe_costs(probes, instructions, stub.count);
        for (unsigned i = 0; i < stub.count; i++)
            ts_probe_memory(probes, &stub.instructions[i], stub.count - 1 - i);
        if (space->request->simulates_branches) {
            move_constant(&space->assembler, RCX, linking->link->target);
            ts_probe_indirect(probes, stub.instructions[stub.count - 1].address, RCX);
        }
        ts_probes_give_back(probes);
    }
    ts_emit_leave_context(space);
}

static uint32_t entry_code(const struct linking *linking)
{
    struct ts_x86_space *space = linking->space;
    if (!ts_table_get(space->entries, linking->function.id)) {
        ts_emit_entry(space, linking->function.id, true);
        jump(&space->assembler, target_code(linking));
        ts_release_waiting_calls(space, linking->function.id);
    }
    return ts_table_get(space->entries, linking->function.id);
}

static void emit_quick_call(struct linking *linking, uint32_t stub_function)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    struct ts_probes probes;
    uint32_t entry = entry_code(linking), arc = reserve_arc(linking, false);
    struct guard guard = emit_guard(linking);
    ts_probes_init(&probes, space, stub_function);
    ts_probes_begin(&probes,
                    stub_function && ts_block(space, linking->block)->reads_flags &&
                        (ts_simulates(space->request) || space->request->layout.max_contexts));
    emit_stub_run(linking, &probes, arc, false);
    ts_probes_end(&probes);
    store_constant_32(a, gs(TS_GS_OPERAND), arc);
    move_constant(a, R10, linking->site.address + linking->site.length);
    jump(a, ts_entry_after_spill(entry));
    ts_probes_finish(&probes);
    publish(space, guard);
}

/* What ts_calls_tail does when sp is that of the newest frame. It needs rcx and r10 spilled. If sp
 * is another, it goes on to what is emitted next, with those two changed. */
static void emit_tail_call(const struct linking *linking, uint32_t stub_function)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    struct ts_probes probes;
    uint32_t arc = reserve_arc(linking, true);
    bool flags_live = ts_block(space, linking->block)->reads_flags;
    load(a, R10, gs(TS_GS_TOP));
    load(a, R10, based(R10, TS_FRAME_SP));
    emit_between_registers(a, OP_NEGATE_OR_NOT, BITS_64, NOT, R10);
    lea(a, RCX, (struct ts_memory){.base = RSP, .index = R10, .offset = sizeof(uint64_t) + 1});
    uint32_t same_sp = short_branch(a, OP_JUMP_IF_RCX_ZERO), other_sp = jump(a, 0);
    land_short(a, same_sp);
    if (flags_live)
        ts_emit_save_flags(a);
    ts_probes_init(&probes, space, stub_function);
    emit_stub_run(linking, &probes, arc, true);
    move_constant(a, RCX, arc);
    emit(a, OP_LOAD, BITS_32, R10, gs(TS_GS_NEWEST));
    ts_emit_activation(space, linking->function.id, true);
    if (flags_live)
        ts_emit_restore_flags(a);
    emit_restore_scratch(a);
    jump(a, target_code(linking));
    ts_probes_finish(&probes);
    aim(a, other_sp, a->at);
}

static bool is_quick_tail(const struct linking *linking)
{
    uint32_t from = linking->site.function;
    return ts_is_ordinary(&linking->function) && from != linking->function.id &&
           !(from & (TS_FUNCTION_STUB | TS_FUNCTION_LOADER));
}

static bool enters_another(const struct linking *linking)
{
    return linking->function.enters && linking->function.id != linking->site.function;
}

static bool link_jump(struct linking *linking)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    const struct ts_x86_site *site = &linking->site;
    if (!reach(linking, site->target, false))
        return false;
    bool loads_sp = site->flags & TS_SITE_LOADS_SP;
    if (site->flags & TS_SITE_REDIRECT || linking->function.id == site->function ||
        !(enters_another(linking) || loads_sp)) {
        aim(a, site->branch, target_code(linking));
        return true;
    }
    linking->link->action = TS_LINK_JUMP;
    linking->link->edge.flags |= loads_sp ? 0 : TS_EDGE_KEEPS_STACK;
    keep(linking);
    if (is_quick_tail(linking)) {
        uint32_t start = a->at;
        store(a, gs(TS_GS_R10), R10);
        store(a, gs(TS_GS_RCX), RCX);
        emit_tail_call(linking, 0);
        emit_restore_scratch(a);
        ts_emit_exit(space, linking->link->key / 2);
        aim(a, site->branch, start);
    }
    return true;
}

static void describe_call(const struct linking *linking)
{
    struct ts_link *link = linking->link;
    link->action = TS_LINK_CALL;
    link->return_address = linking->site.address + linking->site.length;
    link->resume = ts_remote_code(linking->space, linking->site.resume);
    link->edge.flags |= linking->site.flags & TS_SITE_STARTS_STACK ? TS_EDGE_STARTS_STACK : 0;
}

static bool link_call(struct linking *linking)
{
    const struct ts_x86_site *site = &linking->site;
    if (!reach(linking, site->target, true))
        return false;
    describe_call(linking);
    if (site->arc) {
        /* The site's block is counted by this arc, whatever has become of its function since. */
        const struct ts_counted_arc *arc = ts_counted_arc(&linking->space->code, site->arc);
        linking->link->edge.arcs[false] = arc->cell;
        linking->link->edge.to = arc->to;
        linking->link->edge.flags |= TS_EDGE_ENTERS;
        if (arc->to == linking->function.id) {
            aim(&linking->space->assembler, site->branch, entry_code(linking));
            return true;
        }
    }
    keep(linking);
    return true;
}

static bool keeps_stack(const struct linking *linking)
{
    return !ts_table_get(linking->space->stack_switchers, linking->site.function);
}

/* Whether an indirect jump is no more than a branch: not a call, a return or a switch of stacks. */
static bool is_plain_jump(const struct linking *linking)
{
    const struct ts_x86_site *site = &linking->site;
    bool may_return = ts_block(linking->space, linking->block)->follows_call;
    if (enters_another(linking))
        return false;
    if (linking->function.id == site->function)
        return !(may_return && site->flags & TS_SITE_MOVES_SP);
    return keeps_stack(linking) && !may_return && !(site->flags & TS_SITE_MOVES_SP);
}

/* Gives code that counts an indirect jump, and goes on to its target. */
static uint32_t emit_jump_count(const struct linking *linking)
{
    struct ts_x86_space *space = linking->space;
    uint32_t cell = ts_code_table_cells(&space->code, sizeof(uint64_t)), code = space->assembler.at;
    struct ts_counted_jump counted = {linking->site.address,
                                      linking->link->target,
                                      linking->site.function,
                                      linking->function.id,
                                      cell,
                                      cell};
    g_array_append_val(space->code.jumps, counted);
    ts_emit_flagless_count(&space->assembler, cell);
    jump(&space->assembler, target_code(linking));
    return code;
}

static void emit_quick_jump(struct linking *linking, uint32_t stub_function)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    bool tail = is_quick_tail(linking);
    if (!tail && (stub_function || !is_plain_jump(linking)))
        return;
    struct guard guard = emit_guard(linking);
    if (tail) {
        emit_tail_call(linking, stub_function);
        move_constant(a, R10, linking->link->target);
        move_constant(a, RCX, ts_remote_code(space, guard.slot) / sizeof(uint64_t));
        jump(a, space->routines.missed_target);
    } else {
        emit_restore_scratch(a);
        if (space->request->counts_jumps)
            linking->link->code = ts_remote_code(space, emit_jump_count(linking));
        else
            jump(a, target_code(linking));
    }
    publish(space, guard);
}

/* Where a stub was folded into the site, only the quick code skips it. The link goes to the stub.
 */
static bool link_indirect(struct linking *linking, bool calls)
{
    struct ts_link *link = linking->link;
    uint64_t stub = linking->site.target;
    if (!reach(linking, stub ? stub : link->target, calls))
        return false;
    if (calls) {
        describe_call(linking);
    } else {
        link->action = TS_LINK_JUMP;
        link->edge.flags |= keeps_stack(linking) ? TS_EDGE_KEEPS_STACK : 0;
    }
    struct ts_link slow = *link;
    uint32_t stub_function = stub ? linking->function.id : 0;
    if (stub && !reach(linking, link->target, false))
        return false;
    if (!stub || !(linking->function.id & TS_FUNCTION_LOADER)) {
        if (!calls)
            emit_quick_jump(linking, stub_function);
        else if (ts_is_ordinary(&linking->function) &&
                 !(linking->site.flags & TS_SITE_STARTS_STACK))
            emit_quick_call(linking, stub_function);
    }

    if (stub)
        *link = slow;
    keep(linking);
    return true;
}

static bool link_return(struct linking *linking)
{
    struct ts_link *link = linking->link;
    if (!reach(linking, link->target, false))
        return false;
    link->action = TS_LINK_JUMP;
    if (linking->site.kind == TS_SITE_RETURN)
        link->edge.flags |= TS_EDGE_RETURNS | (keeps_stack(linking) ? TS_EDGE_KEEPS_STACK : 0);
    keep(linking);
    return true;
}

/* Code is seldom rewritten a block at a time, so its neighbours go too. */
static bool link_stale(struct linking *linking)
{
    struct ts_x86_space *space = linking->space;
    uint32_t region = ts_block(space, ts_block_at(space, linking->site.branch))->region;
    for (uint32_t i = region; i < space->blocks->len && ts_block(space, i)->region == region; i++)
        ts_kill_block(space, i);
    return reach(linking, linking->site.target, false);
}

static bool link_to_runtime(const struct linking *linking, enum ts_link_action action,
                            uint32_t code)
{
    struct ts_link *link = linking->link;
    link->action = action;
    link->code = ts_remote_code(linking->space, code);
    link->resume = ts_remote_code(linking->space, linking->site.resume);
    link->retry = ts_remote_code(linking->space, linking->site.branch);
    if (action == TS_LINK_REPEAT)
        link->repeat =
            g_array_index(linking->space->repeats, struct ts_x86_repeat, linking->site.target);
    ts_keep_link(linking->space, link, 0, 0);
    return true;
}

bool ts_link_site(struct ts_x86_space *space, uint64_t key, uint64_t target, struct ts_link *out)
{
    uint32_t known = ts_kept_link(space, key, target);
    if (known) { /* Another thread asked first. */
        *out = *ts_shared_link(space, known);
        return true;
    }
    if (key == TS_ARRIVAL_KEY) {
        if (!ts_link_arrival(space, target, 0, false, out))
            return false;
        ts_keep_link(space, out, target, 0);
        return true;
    }
    uint32_t index = site_with_key(space, key);
    if (!ts_has_room(space))
        return false;
    if (!index)
        return ts_fail(&space->error, "%s overwrote the tracer's memory", space->name);
    *out = (struct ts_link){.key = key, .target = target};
    struct linking linking = {.space = space, .site = *ts_x86_site(space, index), .link = out};
    switch (linking.site.kind) {
    case TS_SITE_JUMP:
        return link_jump(&linking);
    case TS_SITE_CALL:
        return link_call(&linking);
    case TS_SITE_INDIRECT_JUMP:
    case TS_SITE_INDIRECT_CALL:
        return link_indirect(&linking, linking.site.kind == TS_SITE_INDIRECT_CALL);
    case TS_SITE_RETURN:
    case TS_SITE_SWITCH:
        return link_return(&linking);
    case TS_SITE_STALE:
        return link_stale(&linking);
    case TS_SITE_SYSTEM_CALL:
        return link_to_runtime(&linking, TS_LINK_SYSTEM_CALL, linking.site.target);
    case TS_SITE_CLIENT_REQUEST:
        return link_to_runtime(&linking, TS_LINK_CLIENT_REQUEST, linking.site.resume);
    case TS_SITE_REPEAT:
        return link_to_runtime(&linking, TS_LINK_REPEAT, linking.site.resume);
    default:
        return link_to_runtime(&linking, TS_LINK_NATIVE, 0);
    }
}
