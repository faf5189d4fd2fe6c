/* Where a thread's own stack is, as far as that can be told from outside. */
#pragma once

#include "record/threads.h"

/* The bytes from `sp` to where the thread's frames end, or 0 if it is not on its own stack. */
uint64_t ts_thread_depth(struct ts_thread *thread, uint64_t sp);

/* A perf event's copy ends at the first page that was never touched, as in a large local array.
 * Reading the top `size` bytes maps the shared page of zeroes there, which takes no memory. */
void ts_thread_touch_stack(struct ts_thread *thread, size_t size);
