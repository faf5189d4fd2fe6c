#include "core/unwind/links.h"

#include "core/rules/routes.h"
#include "core/unwind/indirect_call.h"

_Static_assert(TS_MAX_HOPS + 1 <= TS_MAX_TAIL_CALLERS, "a route and its unnamed hops must fit");

static void add_tail_callers(const struct ts_module *module, const struct ts_route *route,
                             struct ts_frame *tails, unsigned *count)
{
    for (unsigned i = 0; tails && i < route->hop_count; i++)
        tails[(*count)++] = (struct ts_frame){.pc.address = route->hops[i] + module->bias,
                                              .module = module,
                                              .kind = TS_FRAME_TAIL_CALLER};
    if (tails && route->has_unnamed_hops)
        tails[(*count)++] = (struct ts_frame){.kind = TS_FRAME_TAIL_UNKNOWN};
}

static const struct ts_route *route_to(const struct ts_module *module, struct ts_place called,
                                       const struct ts_end_of_link *callee)
{
    bool is_here = callee->module->code == module->code;
    return ts_route(module->code, called, is_here ? callee->site->function : 0,
                    is_here ? ts_pc_inside(callee->pc) - callee->module->bias : 0);
}

/* What a PLT slot is bound to is known at best by name, and before the first call the loader's
 * resolver runs in its place. So a stub proves, but never disproves. */
static enum ts_proof check_stub(struct ts_space *space, const struct ts_end_of_link *callee,
                                const struct ts_module *stub_module, uint64_t slot,
                                struct ts_frame *tails, unsigned *tail_count)
{
    uint64_t pointer;
    if (!space->bound_to || !space->bound_to(space->context, stub_module, slot, &pointer))
        return TS_UNKNOWN;
    struct ts_place called = ts_place_of_pointer(space->abi, pointer);
    if (called.address == callee->site->function + callee->module->bias)
        return TS_PROVED;
    const struct ts_module *module = space->module_at(space->context, called.address);
    if (!module || !module->code)
        return TS_UNKNOWN;
    called.address -= module->bias;
    const struct ts_route *route = route_to(module, called, callee);
    /* Code beside the stub may be the linker's for the first call: PowerPC's glink. */
    bool may_be_glue = callee->site->stub || (callee->module->code == stub_module->code &&
                                              module->code != stub_module->code);
    if (!route || !(route->found || (route->possible && callee->site->confirmed && !may_be_glue)))
        return TS_UNKNOWN;
    add_tail_callers(module, route, tails, tail_count);
    return route->found ? TS_PROVED : TS_UNKNOWN;
}

enum ts_proof ts_link_check(struct ts_space *space, const struct ts_end_of_link *callee,
                            const struct ts_end_of_link *caller, struct ts_frame *tails,
                            unsigned *tail_count)
{
    if (!caller->site)
        return TS_UNKNOWN;
    if (!caller->site->follows_call)
        return TS_DISPROVED;
    struct ts_place called = {caller->site->callee, caller->site->callee_mode};
    if (!called.address || !callee->site || !callee->site->function || caller->module->jit)
        return TS_UNKNOWN;
    if (ts_enters_at(space->abi, callee->site->function + callee->module->bias,
                     called.address + caller->module->bias))
        return TS_PROVED;
    uint64_t slot;
    if (ts_stub_slot(caller->module->code, called, &slot) &&
        ts_image_import(caller->module->code->image, slot))
        return check_stub(space, callee, caller->module, slot, tails, tail_count);

    const struct ts_route *route = route_to(caller->module, called, callee);
    if (!route)
        return TS_UNKNOWN;
    if (!route->possible) {
        /* Code that the entry analysis does not reach, such as a landing pad, may still be the
         * called one's. */
        const struct ts_rule *rule = callee->site->rule;
        bool may_be_a_part = !callee->site->confirmed &&
                             callee->module->code == caller->module->code && rule &&
                             !callee->site->certain;
        return may_be_a_part ? TS_UNKNOWN : TS_DISPROVED;
    }
    if (!ts_stub_slot(caller->module->code, called, &slot))
        add_tail_callers(caller->module, route, tails, tail_count);
    return route->found ? TS_PROVED : TS_UNKNOWN;
}

static bool is_in_a_register(const struct ts_abi *abi, const struct ts_registers *registers,
                             uint64_t address)
{
    TS_EACH_BIT (reg, registers->known & (TS_BIT(abi->register_count) - 1))
        if (ts_place_of_pointer(abi, registers->values[reg]).address == address)
            return true;
    return false;
}

/* Code that we know nothing of may have built a frame, and `pop {pc}` from a smashed one leaves a
 * stale link. Otherwise nothing has run since the jump that went astray. */
static bool came_by_a_jump(struct ts_space *space, uint64_t stray,
                           const struct ts_registers *registers)
{
    enum { NULL_PAGE = 4096 };
    const struct ts_abi *abi = space->abi;
    uint64_t popped;
    if (stray && is_in_a_register(abi, registers, stray))
        return true;
    if (stray && ts_has_link_register(abi) &&
        ts_space_word(space, registers->values[abi->sp] - abi->word_size, &popped) &&
        ts_place_of_pointer(abi, popped).address == stray)
        return false;
    return stray < NULL_PAGE ||
           (space->holds_no_code && space->holds_no_code(space->context, stray));
}

enum ts_proof ts_link_check_stray(struct ts_space *space, uint64_t stray,
                                  const struct ts_end_of_link *caller,
                                  const struct ts_registers *registers, struct ts_frame *tails,
                                  unsigned *tail_count)
{
    if (!caller->site || !caller->site->follows_call)
        return TS_DISPROVED;
    struct ts_place called = {caller->site->callee, caller->site->callee_mode};
    if (!called.address && ts_indirect_call_leads_to(space, caller->module, registers, stray))
        return TS_PROVED;
    if (!came_by_a_jump(space, stray, registers))
        return TS_UNKNOWN;
    uint64_t slot;
    if (!called.address || ts_stub_slot(caller->module->code, called, &slot))
        return TS_PROVED;
    const struct ts_route *route = ts_route(caller->module->code, called, 0, 0);
    if (!route || !route->possible)
        return TS_DISPROVED;
    add_tail_callers(caller->module, route, tails, tail_count);
    return TS_PROVED;
}

static struct ts_end_of_link end_at(struct ts_space *space, struct ts_pc pc, uint16_t mode)
{
    struct ts_end_of_link end = {space->module_at(space->context, ts_pc_inside(pc)), NULL, pc};
    if (end.module && end.module->code)
        end.site = ts_site_at(end.module->code,
                              (struct ts_pc){pc.address - end.module->bias, pc.is_return}, mode);
    return end;
}

enum ts_proof ts_check_link(struct ts_space *space, struct ts_pc callee, uint64_t return_address)
{
    struct ts_place back = ts_place_of_pointer(space->abi, return_address);
    struct ts_place from = ts_place_of_pointer(space->abi, callee.address);
    bool mode_known = callee.is_return || !space->abi->has_modes;
    struct ts_end_of_link lower = end_at(space, (struct ts_pc){from.address, callee.is_return},
                                         mode_known ? from.mode : TS_MODE_UNKNOWN);
    struct ts_end_of_link upper = end_at(space, (struct ts_pc){back.address, true}, back.mode);
    if (!upper.module)
        return TS_DISPROVED;
    if (ts_site_is_signal(lower.site) || ts_site_is_signal(upper.site))
        return TS_UNKNOWN;
    return ts_link_check(space, &lower, &upper, NULL, NULL);
}
