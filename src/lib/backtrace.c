/* A backtrace is tried on the warm path first. Where that fails, the core starts again from the
 * top, teaches the warm path each frame, and hands back to it once past the trouble. */
#include "truestack.h"

#include "lib/space.h"
#include "lib/steps.h"
#include "lib/warm.h"

/* Many programs take just one backtrace, and most of its time would go to the table's page faults.
 * So the table is left alone until the second. */
static atomic_bool has_taken_one;

struct request {
    struct ts_origin origin;
    struct ts_trail *trail;
    unsigned trouble; /* How many frames the warm path had when it last failed. */
    bool uses_table;
    enum ts_stack_end end;
};

/* False if it changed nothing but `trouble`. */
static bool hand_back(struct request *request, const struct ts_unwinder *unwinder)
{
    const struct ts_registers *registers = &unwinder->registers;
    struct ts_trail *trail = request->trail;
    unsigned count = trail->count;
    if (count == trail->capacity || count < request->trouble)
        return false;
    uintptr_t frame_register = (uintptr_t)registers->values[TS_NATIVE_FRAME];
    struct ts_cursor cursor = {ts_pointer_to_pc(unwinder),
                               (uintptr_t)registers->values[TS_NATIVE_SP],
                               registers->known & TS_BIT(TS_NATIVE_FRAME) ? &frame_register : NULL};
    if ((request->end = ts_follow_warm(&cursor, trail)))
        return true;
    request->trouble = trail->count + 1;
    trail->count = count;
    return false;
}

static bool unwind(struct ts_analyser *analyser, void *context)
{
    struct request *request = context;
    struct ts_trail *trail = request->trail;
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    uint64_t callee = 0;
    trail->count = 0;
    ts_begin_at(analyser, request->origin, &unwinder);
    for (bool is_ours = request->origin.capture; ts_unwind_next(&unwinder, &frame);
         is_ours = false) {
        bool follows_call = frame.pc.is_return && frame.kind == TS_FRAME_PHYSICAL;
        bool was_known =
            request->uses_table && (is_ours || follows_call) && ts_steps_learn(&unwinder, callee);
        if (trail->count == trail->capacity) {
            request->end = TS_CUT_DEPTH;
            return true;
        }
        if (!is_ours)
            ts_trail_add(trail, ts_pointer_to_pc(&unwinder));
        if (follows_call && was_known && hand_back(request, &unwinder))
            return true;
        callee = unwinder.site ? unwinder.site->function + unwinder.module->bias : 0;
    }
    if (unwinder.end == TS_END_COROUTINE && request->uses_table)
        ts_steps_learn_planted(&unwinder);
    request->end = unwinder.end;
    return !analyser->cache.exhausted;
}

static enum ts_stack_end collect_by_core(struct ts_origin origin, struct ts_trail *trail)
{
    struct request request = {origin, trail, .trouble = trail->count,
                              .uses_table = TS_LOAD(has_taken_one), .end = TS_CUT_ARENA};
    if (!request.uses_table)
        TS_STORE(has_taken_one, true);
    trail->count = 0;
    ts_with_analyser(unwind, &request);
    return request.end;
}

/* Is a part of the function that the user called, whose frame is the one that is left out. */
__attribute__((always_inline)) static inline enum ts_stack_end collect(struct ts_trail *trail)
{
    struct ts_capture capture;
    ts_capture(&capture);
    struct ts_cursor cursor = {capture.pc, capture.registers[TS_NATIVE_SP],
                               &capture.registers[TS_NATIVE_FRAME]};
    enum ts_stack_end end =
        TS_LOAD(has_taken_one) ? ts_follow_warm(&cursor, trail) : TS_END_NOT_YET;
    return end ?: collect_by_core((struct ts_origin){&capture, NULL}, trail);
}

static inline int without_modes(const struct ts_trail *trail)
{
    for (unsigned i = 0; TS_NATIVE_MODE_BIT != 0 && i < trail->count; i++)
        trail->frames[i] = (void *)((uintptr_t)trail->frames[i] & ~(uintptr_t)TS_NATIVE_MODE_BIT);
    return (int)trail->count;
}

__attribute__((noinline)) int truestack_backtrace(void **frames, int capacity)
{
    struct ts_trail trail = {.frames = frames, .capacity = (unsigned)capacity};
    if (capacity > 0)
        collect(&trail);
    return without_modes(&trail);
}

__attribute__((noinline)) int truestack_backtrace_checked(const ucontext_t *context, void **frames,
                                                          int capacity, const char **cut)
{
    struct ts_trail trail = {.frames = frames, .capacity = (unsigned)capacity};
    enum ts_stack_end end = TS_CUT_DEPTH;
    if (capacity > 0)
        end =
            context ? collect_by_core((struct ts_origin){NULL, context}, &trail) : collect(&trail);
    *cut = end == TS_END_ROOT || end == TS_END_COROUTINE ? NULL : ts_stack_end_name(end);
    return without_modes(&trail);
}

int truestack_backtrace_from(const ucontext_t *context, void **frames, int capacity)
{
    struct ts_trail trail = {.frames = frames, .capacity = (unsigned)capacity};
    if (context && capacity > 0)
        collect_by_core((struct ts_origin){NULL, context}, &trail);
    return without_modes(&trail);
}

__attribute__((noinline)) void *truestack_return_address(unsigned level)
{
    /* The first address is in the caller itself, and the second is its return address. */
    enum { FEW = 24 };
    void *frames[FEW];
    struct ts_trail trail = {.frames = frames, .capacity = level + 2, .last_only = level + 2 > FEW};
    if (level >= TS_MAX_FRAMES)
        return NULL;
    collect(&trail);
    return trail.count == trail.capacity ? frames[trail.last_only ? 0 : level + 1] : NULL;
}
