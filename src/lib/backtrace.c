/* A backtrace is tried on the warm path first. Where that fails, the core starts again from the
 * top, teaches the warm path each frame, and hands back to it once past the trouble. */
#include "truestack.h"

#include "lib/space.h"
#include "lib/steps.h"

#include <limits.h>

struct request {
    struct ts_origin origin;
    struct ts_trail empty, trail;
    unsigned trouble; /* The room that was left where the warm path last failed. */
    enum ts_stack_end end;
};

static uintptr_t pointer_to_pc(const struct ts_unwinder *unwinder)
{
    return (uintptr_t)unwinder->pc.address | (unwinder->registers.mode & TS_NATIVE_MODE_BIT);
}

/* False if it changed nothing but `trouble`. */
static inline bool try_warm(struct request *request, const struct ts_cursor *cursor)
{
    struct ts_trail before = request->trail;
    request->end = ts_steps_follow(cursor, &request->trail);
    if (request->end)
        return true;
    request->trouble = request->trail.room;
    request->trail = before;
    return false;
}

static bool hand_back(struct request *request, const struct ts_unwinder *unwinder)
{
    const struct ts_registers *registers = &unwinder->registers;
    uintptr_t frame_register = (uintptr_t)registers->values[TS_NATIVE_FRAME];
    struct ts_cursor cursor = {pointer_to_pc(unwinder), (uintptr_t)registers->values[TS_NATIVE_SP],
                               registers->known & TS_BIT(TS_NATIVE_FRAME) ? &frame_register : NULL};
    return request->trail.room && request->trail.room <= request->trouble &&
           try_warm(request, &cursor);
}

static bool unwind(struct ts_analyser *analyser, void *context)
{
    struct request *request = context;
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    uintptr_t stray;
    uint64_t callee = 0;
    request->trail = request->empty;
    if (ts_begin_at(analyser, request->origin, &unwinder, &stray))
        ts_trail_add(&request->trail, stray);
    for (bool is_ours = request->origin.capture; ts_unwind_next(&unwinder, &frame);
         is_ours = false) {
        if (!request->trail.room) {
            request->end = TS_CUT_DEPTH;
            return true;
        }
        bool follows_call = frame.pc.is_return && frame.kind == TS_FRAME_PHYSICAL;
        if (is_ours || follows_call)
            ts_steps_learn(&unwinder, callee);
        if (!is_ours)
            ts_trail_add(&request->trail, pointer_to_pc(&unwinder));
        if (follows_call && hand_back(request, &unwinder))
            return true;
        callee = unwinder.site ? unwinder.site->function + unwinder.module->bias : 0;
    }
    if (unwinder.end == TS_END_COROUTINE)
        ts_steps_learn_coroutine(&unwinder);
    request->end = unwinder.end;
    return !analyser->cache.exhausted;
}

/* Is a part of the function that the user called, whose frame is the one that is left out. */
__attribute__((always_inline)) static inline enum ts_stack_end collect(const ucontext_t *context,
                                                                       struct ts_trail *trail)
{
    struct ts_capture capture;
    struct request request = {.empty = *trail, .trail = *trail, .trouble = UINT_MAX};
    if (context) {
        request.origin.context = context;
    } else {
        ts_capture(&capture);
        request.origin.capture = &capture;
    }
    if ((context ||
         !try_warm(&request, &(struct ts_cursor){capture.pc, capture.registers[TS_NATIVE_SP],
                                                 &capture.registers[TS_NATIVE_FRAME]})) &&
        !ts_with_analyser(unwind, &request))
        request.end = TS_CUT_ARENA;
    *trail = request.trail;
    return request.end;
}

__attribute__((noinline)) int truestack_backtrace(void **frames, int capacity)
{
    if (capacity <= 0)
        return 0;
    struct ts_trail trail = {.next = frames, .room = (unsigned)capacity};
    collect(NULL, &trail);
    return (int)(trail.next - frames);
}

__attribute__((noinline)) int truestack_backtrace_checked(const ucontext_t *context, void **frames,
                                                          int capacity, const char **cut)
{
    struct ts_trail trail = {.next = frames, .room = (unsigned)capacity};
    enum ts_stack_end end = capacity > 0 ? collect(context, &trail) : TS_CUT_DEPTH;
    *cut = end == TS_END_ROOT || end == TS_END_COROUTINE ? NULL : ts_stack_end_name(end);
    return (int)(trail.next - frames);
}

int truestack_backtrace_from(const ucontext_t *context, void **frames, int capacity)
{
    const char *cut;
    return context ? truestack_backtrace_checked(context, frames, capacity, &cut) : 0;
}

__attribute__((noinline)) void *truestack_return_address(unsigned level)
{
    /* The first address is in the caller itself, and the second is its return address. */
    void *address = NULL;
    struct ts_trail trail = {.next = &address, .room = level + 2, .last_only = true};
    if (level >= TS_MAX_FRAMES)
        return NULL;
    collect(NULL, &trail);
    return trail.room ? NULL : address;
}
