/* A backtrace is tried on the warm path first. Where that fails, the core starts again from the
 * top, adds the rule of each frame to the table, and goes back to the warm path once it is past the
 * frame that failed. */
#include "truestack.h"

#include "lib/space.h"
#include "lib/steps.h"
#include "lib/warm.h"

/* Many programs take just one backtrace, and most of its time would go to the table's page faults.
 * So the table is left alone until the second. */
static atomic_bool has_taken_one;

struct request {
    struct ts_origin origin;
    struct ts_frame_list *list;
    unsigned failed_at; /* How many frames the warm path had when it last failed. */
    bool uses_table;
    enum ts_stack_end end;
};

/* False if it changed nothing but `failed_at`. */
static bool resume_warm_path(struct request *request, const struct ts_unwinder *unwinder)
{
    const struct ts_registers *registers = &unwinder->registers;
    struct ts_frame_list *list = request->list;
    unsigned count = list->count;
    if (count == list->capacity || count < request->failed_at)
        return false;
    uintptr_t frame_register = (uintptr_t)registers->values[TS_NATIVE_FRAME];
    struct ts_cursor cursor = {ts_pointer_to_pc(unwinder),
                               (uintptr_t)registers->values[TS_NATIVE_SP],
                               registers->known & TS_BIT(TS_NATIVE_FRAME) ? &frame_register : NULL};
    if ((request->end = ts_follow_warm(&cursor, list)))
        return true;
    request->failed_at = list->count + 1;
    list->count = count;
    return false;
}

static bool unwind(struct ts_analyser *analyser, void *context)
{
    struct request *request = context;
    struct ts_frame_list *list = request->list;
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    uint64_t callee = 0;
    list->count = 0;
    ts_begin_at(analyser, request->origin, &unwinder);
    for (bool is_ours = request->origin.capture; ts_unwind_next(&unwinder, &frame);
         is_ours = false) {
        bool follows_call = frame.pc.is_return && frame.kind == TS_FRAME_PHYSICAL;
        bool was_known =
            request->uses_table && (is_ours || follows_call) && ts_steps_learn(&unwinder, callee);
        if (list->count == list->capacity) {
            request->end = TS_CUT_DEPTH;
            return true;
        }
        if (!is_ours)
            ts_frame_list_add(list, ts_pointer_to_pc(&unwinder));
        if (follows_call && was_known && resume_warm_path(request, &unwinder))
            return true;
        callee = unwinder.site ? unwinder.site->function + unwinder.module->bias : 0;
    }
    if (unwinder.end == TS_END_COROUTINE && request->uses_table)
        ts_steps_learn_planted(&unwinder);
    request->end = unwinder.end;
    return !analyser->cache.exhausted;
}

static enum ts_stack_end collect_by_core(struct ts_origin origin, struct ts_frame_list *list)
{
    struct request request = {origin, list, .failed_at = list->count,
                              .uses_table = TS_LOAD(has_taken_one), .end = TS_CUT_ARENA};
    if (!request.uses_table)
        TS_STORE(has_taken_one, true);
    list->count = 0;
    ts_with_analyser(unwind, &request);
    return request.end;
}

/* Is a part of the function that the user called, whose frame is the one that is left out. */
__attribute__((always_inline)) static inline enum ts_stack_end collect(struct ts_frame_list *list)
{
    struct ts_capture capture;
    ts_capture(&capture);
    struct ts_cursor cursor = {capture.pc, capture.registers[TS_NATIVE_SP],
                               &capture.registers[TS_NATIVE_FRAME]};
    enum ts_stack_end end = TS_LOAD(has_taken_one) ? ts_follow_warm(&cursor, list) : TS_END_NOT_YET;
    return end ?: collect_by_core((struct ts_origin){&capture, NULL}, list);
}

static inline int without_modes(const struct ts_frame_list *list)
{
    for (unsigned i = 0; TS_NATIVE_MODE_BIT != 0 && i < list->count; i++)
        list->frames[i] = (void *)((uintptr_t)list->frames[i] & ~(uintptr_t)TS_NATIVE_MODE_BIT);
    return (int)list->count;
}

__attribute__((noinline)) int truestack_backtrace(void **frames, int capacity)
{
    struct ts_frame_list list = {.frames = frames, .capacity = (unsigned)capacity};
    if (capacity > 0)
        collect(&list);
    return without_modes(&list);
}

__attribute__((noinline)) int truestack_backtrace_checked(const ucontext_t *context, void **frames,
                                                          int capacity, const char **cut)
{
    struct ts_frame_list list = {.frames = frames, .capacity = (unsigned)capacity};
    enum ts_stack_end end = TS_CUT_DEPTH;
    if (capacity > 0)
        end = context ? collect_by_core((struct ts_origin){NULL, context}, &list) : collect(&list);
    *cut = end == TS_END_ROOT || end == TS_END_COROUTINE ? NULL : ts_stack_end_name(end);
    return without_modes(&list);
}

int truestack_backtrace_from(const ucontext_t *context, void **frames, int capacity)
{
    struct ts_frame_list list = {.frames = frames, .capacity = (unsigned)capacity};
    if (context && capacity > 0)
        collect_by_core((struct ts_origin){NULL, context}, &list);
    return without_modes(&list);
}

__attribute__((noinline)) void *truestack_return_address(unsigned level)
{
    /* The first address is in the caller itself, and the second is its return address. */
    enum { FEW = 24 };
    void *frames[FEW];
    struct ts_frame_list list = {
        .frames = frames, .capacity = level + 2, .last_only = level + 2 > FEW};
    if (level >= TS_MAX_FRAMES)
        return NULL;
    collect(&list);
    return list.count == list.capacity ? frames[list.last_only ? 0 : level + 1] : NULL;
}
