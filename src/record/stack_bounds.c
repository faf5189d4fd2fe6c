#include "record/stack_bounds.h"

#include "process/maps.h"
#include "process/memory.h"

enum { SMALLEST_PAGE = 4096, SURELY_OWN_STACK = 256 << 10 };

/* Farther than this below its top, sp is taken to be on some other stack. */
static const uint64_t DEEPEST_STACK = UINT64_C(1) << 30;

static uint64_t stack_top(struct ts_thread *thread)
{
    struct ts_stack_bounds *stack = &thread->stack;
    if (!stack->top)
        stack->top = thread->tid == thread->pid ? ts_task_first_sp(thread->tid)
                                                : ts_task_control_block(thread->tid);
    return stack->top;
}

/* The main thread's stack has room below it to grow into, but coroutines may lie just below any
 * other. Reading the mappings is slow, so it is left until sp is far down. */
static bool is_below_stack(struct ts_thread *thread, uint64_t sp)
{
    struct ts_stack_bounds *stack = &thread->stack;
    if (stack->top - sp <= SURELY_OWN_STACK || thread->tid == thread->pid)
        return false;
    if (!stack->floor) {
        g_autoptr(GArray) maps = ts_maps_read(thread->tid, NULL);
        const struct ts_process_mapping *mapping = maps ? ts_maps_find(maps, stack->top) : NULL;
        stack->floor = mapping ? mapping->start : stack->top;
    }
    return sp < stack->floor;
}

uint64_t ts_thread_depth(struct ts_thread *thread, uint64_t sp)
{
    uint64_t top = stack_top(thread);
    return sp >= top || top - sp > DEEPEST_STACK || is_below_stack(thread, sp) ? 0 : top - sp;
}

void ts_thread_touch_stack(struct ts_thread *thread, size_t size)
{
    uint8_t byte;
    uint64_t top = stack_top(thread);
    for (uint64_t below = 0; below <= size && ts_remote_read(thread->tid, top - below, &byte, 1);)
        below += SMALLEST_PAGE;
    thread->stack.touched_at = ts_now();
}
