/* A stack as a walker gives it. */
#pragma once

#include "core/unwind/unwind.h"

#include <glib.h>

/* A frame as a stack keeps it. Equal frames have equal bytes. */
struct ts_walked_frame {
    uint64_t address;   /* A running address. */
    uint32_t mapping;   /* Its index, or TS_NO_MAPPING. */
    uint16_t kind;      /* enum ts_frame_kind */
    uint16_t is_return; /* False at a signal trampoline, which no call comes before. */
};
#define TS_NO_MAPPING UINT32_MAX

/* Why a stack is cut, where that is not the unwinder's doing. */
enum ts_stack_flaw {
    TS_FLAW_NONE,
    TS_FLAW_NO_STACK,     /* The sample holds only a pc. */
    TS_FLAW_CHAIN_ENDS,   /* Its call chain stops short of a root. */
    TS_FLAW_CHAIN_BROKEN, /* The code disproves a link of its call chain. */
    TS_FLAW_RETURNED,     /* A precise sample of a return: the address has left the stack. */
    TS_FLAW_COUNT,
};

struct ts_walked_stack {
    struct ts_walked_frame *frames; /* Leaf first. */
    uint32_t count, capacity;
    enum ts_stack_end end;
    enum ts_stack_flaw flaw; /* If there is one, it stands for `end`. */
    uint64_t unreadable;     /* After TS_CUT_MEMORY, the address. */
    bool unmapped;           /* It met an address that is in no mapping. */
};

static inline void ts_walked_stack_reserve(struct ts_walked_stack *stack, uint32_t more)
{
    if (G_UNLIKELY(stack->count + more > stack->capacity)) {
        stack->capacity = 2 * (stack->count + more);
        stack->frames = g_renew(struct ts_walked_frame, stack->frames, stack->capacity);
    }
}

static inline uint64_t ts_walked_frame_inside(const struct ts_walked_frame *frame)
{
    return ts_pc_inside((struct ts_pc){frame->address, frame->is_return});
}
