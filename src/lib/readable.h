/* Which addresses can be read without a fault, so that a corrupt stack only ends a backtrace. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Every page size is a multiple of this. */
enum { TS_PROBE_SIZE = 4096 };

/* The part of a thread's own stack that is known to be readable. It lasts as long as the thread.
 * Atomic only because a signal handler may extend it too. */
struct ts_own_stack {
    _Atomic uintptr_t low, top;
    _Atomic uintptr_t floor; /* It does not go on below this. */
};
extern _Thread_local struct ts_own_stack ts_own_stack __attribute__((tls_model("initial-exec")));

/* Where the readable memory at `address` is known to go on to. 0 if it cannot be read. */
uintptr_t ts_probe_readable(uintptr_t address);

/* Likewise, and with no system call on the thread's own stack. */
static inline uintptr_t ts_readable_until(uintptr_t address)
{
    uintptr_t low = atomic_load_explicit(&ts_own_stack.low, memory_order_relaxed);
    uintptr_t top = atomic_load_explicit(&ts_own_stack.top, memory_order_relaxed);
    return low && address >= low && address < top ? top : ts_probe_readable(address);
}
