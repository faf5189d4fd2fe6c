/* The true stack of one thread, kept by watching where the pc and sp go. It decodes nothing and
 * shares no code with the product. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* One activation. Frames are never freed, so a suspended stack is just its top. */
struct shadow_frame {
    struct shadow_frame *parent;
    uint64_t return_address, caller_sp;
    uint64_t hash; /* Of the return addresses from the root to here. */
    bool by_second_link;
    bool starts_coroutine; /* It is the first call on a stack that was switched to. */
    unsigned tail_calls;   /* How often it has gone on to another function. */
};

/* The machine before an instruction. */
struct shadow_moment {
    uint64_t pc, length, sp;
    uint64_t link, second_link; /* Where calls push, `link` is the word at sp. */
    bool is_handler;            /* The pc is the entry of a signal handler. */
    bool faults;                /* A signal interrupts this instruction, not the next. */
    bool reads_pc;              /* It sets the link only to learn where it is. */
    bool is_not_called;         /* The pc is reached with a link, but by no call. */
    bool starts_function;       /* By the symbols or the tables, or for want of both. */
};

struct shadow {
    struct shadow_frame *top; /* NULL in the root function. */
    GHashTable *resumable;    /* The latest frame for each return address and sp. */
    GPtrArray *frames;
    struct shadow_moment previous;
    unsigned pushed;  /* Bytes that a call pushes. */
    unsigned leaving; /* Counts down while sp has left a frame and the pc has not. */
    bool has_switched;
};

void shadow_init(struct shadow *shadow, unsigned pushed);

/* True if control has just arrived other than by a call or a plain return. */
bool shadow_advance(struct shadow *shadow, const struct shadow_moment *now);

/* Whether the activation under `frame` has run the instruction at `pc`. Rarely true in error. */
bool shadow_has_run(const struct shadow_frame *frame, uint64_t pc);

static inline uint64_t shadow_hash(uint64_t parent, uint64_t return_address)
{
    return (parent ^ (parent >> 29) ^ return_address) * 0xbf58476d1ce4e5b9U + 1;
}
