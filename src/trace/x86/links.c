/* Links sites to their targets, the first time that each pair is taken. Where the model has nothing
 * to decide, a branch is aimed or a little code is emitted, and the runtime never sees it again. */
#include "trace/x86/emit.h"

struct linking {
    struct ts_x86_space *space;
    struct ts_x86_site site;
    struct ts_link *link;
    struct ts_traced_function function; /* The target's. */
    uint32_t block;
};

uint32_t ts_block_at(const struct ts_x86_space *space, uint32_t position)
{
    uint32_t low = 0, high = space->blocks->len;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        *(ts_block(space, middle)->code <= position ? &low : &high) = middle;
    }
    return low;
}

static uint32_t block_with_cell(const struct ts_x86_space *space, uint32_t cell)
{
    uint32_t low = 0, high = space->blocks->len;
    while (high - low > 1) {
        uint32_t middle = (low + high) / 2;
        *(ts_space_entry(space, ts_block(space, middle)->entry)->cell <= cell ? &low : &high) =
            middle;
    }
    return low;
}

static uint32_t site_with_key(const struct ts_x86_space *space, uint64_t key)
{
    if (key - space->region.remote < space->code_size)
        return ts_block(space, ts_block_at(space, key - space->region.remote - 1))->site;
    if (key > UINT32_MAX)
        return ts_indirect_site(space, key);
    if (key % 2 == TS_RETURN_KEY)
        return ts_block(space, block_with_cell(space, key - TS_RETURN_KEY))->site;
    return key / 2 < space->sites->len ? key / 2 : 0;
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

static void keep(struct ts_x86_space *space, const struct ts_link *link)
{
    uint32_t *bucket = ts_link_bucket(space->process, link->key, link->target);
    struct ts_link *kept = (struct ts_link *)((char *)space->process + space->links_used);
    *kept = *link;
    kept->next = *bucket;
    __atomic_store_n(bucket, space->links_used, __ATOMIC_RELEASE);
    space->links_used += sizeof *link;
}

/* The start of the code for one target in a slot: it passes any other on to what was there. */
struct guard {
    uint32_t start, slot;
};

static struct guard emit_guard(const struct linking *linking)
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
    link->guard = short_branch(a, OP_JUMP_IF_RCX_ZERO);
    if (next == space->routines.missed_target)
        move_constant(a, RCX, ts_remote_code(space, guard.slot) / sizeof(uint64_t));
    jump(a, next);
    land_short(a, link->guard);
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

/* The arc of a quick link. If a PLT stub was folded into the site, each call along the arc also
 * stands for one run of the stub, whose instructions `skipped` gives. */
static uint32_t reserve_arc(const struct linking *linking, enum ts_entry_kind kind,
                            uint32_t stub_function, unsigned *skipped)
{
    struct ts_x86_space *space = linking->space;
    struct ts_entry arc = {.kind = kind,
                           .flags = TS_ARC_RESERVED,
                           .address = linking->site.address,
                           .from = linking->site.function,
                           .to = linking->function.id};
    uint32_t cell = ts_space_entry(space, ts_ledger_add(space->ledger, &arc, NULL, 0))->cell;
    struct ts_simple_stub stub;
    *skipped = 0;
    if (stub_function && ts_read_simple_stub(space, linking->site.target, &stub)) {
        arc.flags = 0;
        arc.to = stub_function;
        struct ts_entry block = {.kind = TS_ENTRY_BLOCK,
                                 .address = linking->site.target,
                                 .from = stub_function,
                                 .to = ts_ledger_intern(space->ledger, &arc),
                                 .count = *skipped = stub.count,
                                 .cell = cell};
        ts_ledger_add(space->ledger, &block, stub.lengths, stub.count);
    }
    return cell;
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

static void emit_quick_call(const struct linking *linking, uint32_t stub_function)
{
    struct ts_x86_emitter *a = &linking->space->assembler;
    unsigned skipped;
    uint32_t entry = entry_code(linking);
    uint32_t arc = reserve_arc(linking, TS_ENTRY_ARC, stub_function, &skipped);
    struct guard guard = emit_guard(linking);
    if (skipped)
        ts_emit_clock(a, skipped);
    store_constant_32(a, gs(TS_GS_OPERAND), arc);
    move_constant(a, R10, linking->site.address + linking->site.length);
    jump(a, ts_entry_after_spill(entry));
    publish(linking->space, guard);
}

/* What ts_calls_tail does when sp is that of the newest frame. It needs rcx and r10 spilled. If sp
 * is another, it goes on to what is emitted next, with those two changed. */
static void emit_tail_call(const struct linking *linking, uint32_t stub_function)
{
    struct ts_x86_space *space = linking->space;
    struct ts_x86_emitter *a = &space->assembler;
    unsigned skipped;
    uint32_t arc = reserve_arc(linking, TS_ENTRY_TAIL_ARC, stub_function, &skipped);
    bool flags_live = ts_block(space, linking->block)->reads_flags;
    load(a, R10, gs(TS_GS_TOP));
    load(a, R10, based(R10, TS_FRAME_SP));
    emit_between_registers(a, OP_NEGATE_OR_NOT, BITS_64, NOT, R10);
    lea(a, RCX, (struct ts_memory){.base = RSP, .index = R10, .offset = sizeof(uint64_t) + 1});
    uint32_t same_sp = short_branch(a, OP_JUMP_IF_RCX_ZERO), other_sp = jump(a, 0);
    land_short(a, same_sp);
    if (flags_live)
        ts_emit_save_flags(a);
    if (skipped)
        ts_emit_clock(a, skipped);
    move_constant(a, RCX, arc);
    emit(a, OP_LOAD, BITS_32, R10, gs(TS_GS_NEWEST));
    ts_emit_activation(a, ts_space_entry(space, linking->function.id)->cell);
    if (flags_live)
        ts_emit_restore_flags(a);
    emit_restore_scratch(a);
    jump(a, target_code(linking));
    aim(a, other_sp, a->at);
}

static bool has_flags(const struct ts_x86_space *space, uint32_t function, unsigned flags)
{
    return ts_space_entry(space, function)->flags & flags;
}

static bool is_quick_tail(const struct linking *linking)
{
    const struct ts_x86_space *space = linking->space;
    uint32_t from = linking->site.function;
    return ts_is_ordinary(space, &linking->function) && from != linking->function.id &&
           !has_flags(space, from, TS_FUNCTION_STUB | TS_FUNCTION_LOADER);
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
    if (site->flags & TS_SITE_DOOR || linking->function.id == site->function ||
        !(enters_another(linking) || loads_sp)) {
        aim(a, site->branch, target_code(linking));
        return true;
    }
    linking->link->action = TS_LINK_JUMP;
    linking->link->edge.flags |= loads_sp ? 0 : TS_EDGE_KEEPS_STACK;
    keep(space, linking->link);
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
        linking->link->edge.arc = site->arc;
        linking->link->edge.flags |= TS_EDGE_ENTERS;
        if (ts_space_entry(linking->space, site->arc)->to == linking->function.id) {
            aim(&linking->space->assembler, site->branch, entry_code(linking));
            return true;
        }
    }
    keep(linking->space, linking->link);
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

static void emit_quick_jump(const struct linking *linking, uint32_t stub_function)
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
        jump(a, target_code(linking));
    }
    publish(space, guard);
}

/* Where a stub was folded into the site, only the quick code skips it. The link goes to the stub.
 */
static bool link_indirect(struct linking *linking, bool calls)
{
    struct ts_x86_space *space = linking->space;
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
    if (!stub || !has_flags(space, linking->function.id, TS_FUNCTION_LOADER)) {
        if (!calls)
            emit_quick_jump(linking, stub_function);
        else if (ts_is_ordinary(space, &linking->function) &&
                 !(linking->site.flags & TS_SITE_STARTS_STACK))
            emit_quick_call(linking, stub_function);
    }
    slow.guard = link->guard;
    *link = slow;
    keep(space, link);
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
    keep(linking->space, link);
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
    keep(linking->space, link);
    return true;
}

bool ts_link_site(struct ts_x86_space *space, uint64_t key, uint64_t target, struct ts_link *out)
{
    const struct ts_link *known = ts_link_find(space->process, key, target);
    if (known) { /* Another thread asked first. */
        *out = *known;
        return true;
    }
    if (key == TS_ARRIVAL_KEY) {
        if (!ts_link_arrival(space, target, 0, false, out))
            return false;
        keep(space, out);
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
    default:
        return link_to_runtime(&linking, TS_LINK_NATIVE, 0);
    }
}

void ts_retire_links(struct ts_x86_space *space, struct ts_range range)
{
    for (size_t i = 0; i < TS_LINK_BUCKETS; i++)
        for (uint32_t *offset = &space->process->buckets[i]; *offset;) {
            struct ts_link *link = (struct ts_link *)((char *)space->process + *offset);
            if (!ts_range_holds(range, link->target) && !ts_range_holds(range, link->edge.target)) {
                offset = &link->next;
                continue;
            }
            if (link->guard) /* A branch of no distance: every target now falls to the next. */
                space->assembler.code[link->guard - 1] = 0;
            __atomic_store_n(offset, link->next, __ATOMIC_RELEASE);
        }
}
