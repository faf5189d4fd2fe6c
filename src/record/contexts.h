/* Calling contexts whose amounts are not all known when they are taken: that of a wait which is
 * still going on, or of a sample which also stands for others that were not copied. */
#pragma once

#include "record/threads.h"

/* A g_rc_box. */
struct ts_held_context {
    struct ts_thread *thread;
    /* Optional: called once it is unwound, which may be after the thread has gone. */
    void (*judge)(const struct ts_held_context *stack, const struct ts_sample *sample);

    bool once; /* It gets one amount, with no marker, so the profile need not hold its node. */

    /* Private. */
    struct ts_sample *sample; /* Until it is submitted. */
    bool known;
    uint32_t handle;
    unsigned generation;
    GArray *early; /* The amounts that came before it was known. */
};

/* Takes over a sample that has all but its amount. It is unwound only if it gets one. */
struct ts_held_context *ts_context_create(struct ts_thread *thread, struct ts_sample *sample);

/* Has it unwound even so, which frees the copy. */
void ts_context_unwind(struct ts_held_context *stack);

/* Takes NULL. */
void ts_context_release(struct ts_held_context *stack);

/* Puts a new reference to `stack`, which may be NULL, in the place of the one in `slot`. */
void ts_context_set(struct ts_held_context **slot, struct ts_held_context *stack);

/* False for NULL, and for a stack of a profile that has been closed. */
bool ts_context_is_usable(const struct ts_held_context *stack);

struct ts_share {
    uint32_t metric;
    const char *marker; /* A leaf to put on the stack, or NULL. */
    uint64_t time, amount;
};

/* If the stack is not usable, the amount is [not sampled] in the thread. */
void ts_context_add(struct ts_thread *thread, struct ts_held_context *stack, struct ts_share share);

/* For a sample that is to get nothing more. */
void ts_submit_with_share(struct ts_recorder *recorder, struct ts_sample *sample,
                          struct ts_share share);

/* Has an amount be [not sampled] in a thread that we may not be following. Time that is [runnable]
 * stays so. */
void ts_add_not_sampled(struct ts_recorder *recorder, pid_t pid, pid_t tid, struct ts_share share);

/* A thread's samples in classes, such as by depth, of which only some are copied. Those in between
 * go to the next copy in their class, so that other classes neither gain nor lose. Zero it to
 * start.
 */
struct ts_stand_ins {
    GArray *classes;
};

/* `stack` is NULL for a sample that was not copied. */
void ts_stand_ins_add(struct ts_stand_ins *stand_ins, unsigned class, struct ts_held_context *stack,
                      struct ts_share share);

/* Gives what each class is owed to its latest copy. If `closing`, it does so even where there is
 * none, and forgets them all. */
void ts_stand_ins_flush(struct ts_stand_ins *stand_ins, struct ts_thread *thread, bool closing);
