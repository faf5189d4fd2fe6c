/* The warm path: a walk by compact rules alone. Whatever they cannot say is left to the core. */
#pragma once

#include "core/unwind/unwind.h"

/* A frame, with the only two registers that compact rules use. */
struct ts_cursor {
    uintptr_t pc; /* With its mode bit. */
    uintptr_t sp;
    const uintptr_t *frame_register; /* Where its value is, or NULL. */
};

/* Where return addresses go, with their mode bits. */
struct ts_frame_list {
    void **frames;
    unsigned count, capacity;
    bool last_only; /* Each overwrites the one before. */
};

static inline void ts_frame_list_add(struct ts_frame_list *list, uintptr_t pointer)
{
    list->frames[list->last_only ? 0 : list->count] = (void *)pointer;
    list->count++;
}

/* Adds the callers of the cursor's frame, as far as the root or until the list is full. After
 * TS_END_NOT_YET, what it added is not to be trusted, and shows only how far it came. */
enum ts_stack_end ts_follow_warm(const struct ts_cursor *cursor, struct ts_frame_list *list);
