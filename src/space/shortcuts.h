/* Steps that the unwinder has taken and checked once, so that they cost little when they come
 * again.
 *
 * A step from one return address to another depends on nothing but those two and the mappings, if
 * its rule is plain: a frame of a fixed size, with all that it saves inside it. Taking it again
 * needs only sp and the frame pointer. The other registers are brought up to date afterwards. */
#pragma once

#include "space/walked_stack.h"

struct ts_shortcuts;

/* The caller frees it with g_free. */
struct ts_shortcuts *ts_shortcuts_create(void);

/* Where the unwinder stands: its return address, with the mode's bit. 0 if it was interrupted. */
static inline uint64_t ts_shortcut_key(const struct ts_unwinder *unwinder)
{
    return unwinder->pc.is_return ? unwinder->pc.address | unwinder->registers.mode : 0;
}

/* The unwinder went from `from` to `to` by `rule`, and gave `frames`. `serial` is the mappings'. */
struct ts_shortcut {
    uint64_t serial, from, to;
    const struct ts_rule *rule;
    const struct ts_walked_frame *frames;
    uint32_t count;
};
void ts_shortcuts_learn(struct ts_shortcuts *shortcuts, const struct ts_abi *abi,
                        const struct ts_shortcut *step);

/* Moves the unwinder on by as many known steps as there are, and adds their frames to `stack`. */
void ts_shortcuts_take(const struct ts_shortcuts *shortcuts, uint64_t serial,
                       const struct ts_space *space, struct ts_unwinder *unwinder,
                       struct ts_walked_stack *stack);
