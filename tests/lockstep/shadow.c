#include "lockstep/shadow.h"

enum { HISTORY_BITS = 28, ANOTHER_STACK = 1 << 22, LEAVING_INSTRUCTIONS = 100 };

static uint8_t history[1 << (HISTORY_BITS - 3)];

static uint64_t history_bit(const struct shadow_frame *frame, uint64_t pc)
{
    return shadow_hash(shadow_hash(0, (uintptr_t)frame), pc) >> (64 - HISTORY_BITS);
}

bool shadow_has_run(const struct shadow_frame *frame, uint64_t pc)
{
    uint64_t bit = history_bit(frame, pc);
    return history[bit / 8] >> bit % 8 & 1;
}

void shadow_init(struct shadow *shadow, unsigned pushed)
{
    *shadow = (struct shadow){
        .resumable = g_hash_table_new(NULL, NULL), .frames = g_ptr_array_new(), .pushed = pushed};
}

static void *resume_key(uint64_t pc, uint64_t sp)
{
    return (void *)shadow_hash(shadow_hash(0, pc), sp);
}

static struct shadow_frame *push(struct shadow *shadow, uint64_t return_address, uint64_t caller_sp)
{
    struct shadow_frame *frame = g_new(struct shadow_frame, 1);
    g_ptr_array_add(shadow->frames, frame);
    *frame = (struct shadow_frame){shadow->top, return_address, caller_sp,
                                   shadow_hash(shadow->top ? shadow->top->hash : 0, return_address),
                                   .starts_coroutine = !shadow->top && shadow->has_switched};
    g_hash_table_insert(shadow->resumable, resume_key(return_address, caller_sp), frame);
    g_hash_table_insert(shadow->resumable, resume_key(0, caller_sp), frame);
    shadow->top = frame;
    return frame;
}

static bool is_far(uint64_t a, uint64_t b)
{
    return a - b + ANOTHER_STACK > 2 * (uint64_t)ANOTHER_STACK;
}

static bool is_call(const struct shadow *shadow, const struct shadow_moment *now, uint64_t link)
{
    const struct shadow_moment *before = &shadow->previous;
    return link == before->pc + before->length && now->sp == before->sp - shadow->pushed &&
           !now->is_not_called && !before->reads_pc;
}

/* The pc has gone somewhere other than the next instruction. */
static bool transfer(struct shadow *shadow, const struct shadow_moment *now)
{
    const struct shadow_moment *before = &shadow->previous;
    const struct shadow_frame *top = shadow->top;
    if (now->is_handler) {
        push(shadow, before->pc + (before->faults ? 0 : before->length), before->sp);
        push(shadow, now->link, now->sp + shadow->pushed);
        shadow->leaving = 0;
        return false;
    }
    if (top && now->pc == top->return_address &&
        (top->by_second_link || now->sp - top->caller_sp < (shadow->pushed ? 256U : 1U))) {
        shadow->top = top->parent;
        shadow->leaving = 0;
        return false;
    }
    if (is_call(shadow, now, now->link) || is_call(shadow, now, now->second_link)) {
        push(shadow, before->pc + before->length, before->sp)->by_second_link =
            !is_call(shadow, now, now->link);
        return false;
    }
    bool popped = shadow->pushed && top && now->sp > before->sp && now->sp == top->caller_sp;
    if (!shadow->leaving && !popped)
        return false;
    const struct shadow_frame *resumed =
        g_hash_table_lookup(shadow->resumable, resume_key(now->pc, now->sp));
    struct shadow_frame *under =
        g_hash_table_lookup(shadow->resumable, resume_key(now->link, now->sp + shadow->pushed));
    if (under && shadow->pushed && top && is_far(now->sp, top->caller_sp) && now->starts_function) {
        shadow->top = under; /* A function is run on top of a suspended call: ontop_fcontext. */
    } else if (resumed) {    /* longjmp, or a coroutine that goes on */
        shadow->top = resumed->parent;
    } else if (now->pc - before->pc + 256 < 512 && !popped) { /* A branch within the switch. */
        return false;
    } else if (top && is_far(now->sp,
                             top->caller_sp)) { /* A coroutine starts, or goes on in mid-switch. */
        shadow->top = g_hash_table_lookup(shadow->resumable, resume_key(0, now->sp));
        while (shadow->top && shadow->top->parent && shadow->top->parent->caller_sp == now->sp)
            shadow->top = shadow->top->parent;
    } else { /* A catch. */
        while (shadow->top && shadow->top->caller_sp <= now->sp)
            shadow->top = shadow->top->parent;
    }
    shadow->leaving = 0;
    shadow->has_switched = true;
    return true;
}

bool shadow_advance(struct shadow *shadow, const struct shadow_moment *now)
{
    const struct shadow_moment *before = &shadow->previous;
    const struct shadow_frame *top = shadow->top;
    bool arrived = false;
    shadow->leaving -= shadow->leaving != 0;
    if (before->pc && now->sp != before->sp &&
        (is_far(now->sp, before->sp) || (top && !top->by_second_link && now->sp > top->caller_sp)))
        shadow->leaving = LEAVING_INSTRUCTIONS;
    if (before->pc && (now->pc != before->pc + before->length) &&
        (now->pc != before->pc || now->sp != before->sp))
        arrived = transfer(shadow, now);
    else if (top && now->pc == top->return_address && now->sp == top->caller_sp)
        shadow->top = top->parent; /* A return to the very next instruction. */
    if (shadow->top && shadow->top == top && now->starts_function)
        shadow->top->tail_calls++;
    uint64_t bit = history_bit(shadow->top, now->pc);
    history[bit / 8] |= (uint8_t)(1 << bit % 8);
    shadow->previous = *now;
    return arrived;
}
