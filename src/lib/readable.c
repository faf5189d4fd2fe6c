#include "lib/readable.h"

#include <errno.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An address further than this below the known stack is taken to be on another one. */
enum { FURTHEST_GROWTH = 64 << 20 };

_Thread_local struct ts_own_stack ts_own_stack __attribute__((tls_model("initial-exec")));

/* The kernel reads the new signal mask before it looks at what it is told to do with it. */
static bool can_read(uintptr_t page)
{
    enum { NO_SUCH_ACTION = -1, MASK_SIZE = 8 };
    return page && syscall(SYS_rt_sigprocmask, (long)NO_SUCH_ACTION, page, 0L, (long)MASK_SIZE) &&
           errno == EINVAL;
}

/* The kernel leaves its random bytes above the first thread's frames. Any other thread has its
 * thread-local storage there. */
static void find_top(struct ts_own_stack *stack)
{
    uintptr_t top = gettid() == getpid() ? getauxval(AT_RANDOM) : (uintptr_t)stack;
    stack->top = top & -sizeof(uintptr_t);
    stack->low = top & -(uintptr_t)TS_PROBE_SIZE;
}

/* A guard page or a gap ends the stack, so what lies beyond it is never taken for a part of it. */
static void grow_to(struct ts_own_stack *stack, uintptr_t page)
{
    uintptr_t low = stack->low;
    if (page >= low || page < stack->floor || low - page > FURTHEST_GROWTH)
        return;
    while (low > page && can_read(low - TS_PROBE_SIZE))
        low -= TS_PROBE_SIZE;
    stack->low = low;
    if (low > page)
        stack->floor = low;
}

uintptr_t ts_probe_readable(uintptr_t address)
{
    struct ts_own_stack *stack = &ts_own_stack;
    uintptr_t page = address & -(uintptr_t)TS_PROBE_SIZE;
    int error = errno;
    if (!stack->low)
        find_top(stack);
    grow_to(stack, page);
    uintptr_t end = address >= stack->low && address < stack->top ? stack->top
                    : can_read(page)                              ? page + TS_PROBE_SIZE
                                                                  : 0;
    errno = error;
    return end;
}
