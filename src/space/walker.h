/* Unwinds the stacks of other programs, from copies, live threads, core files and call chains. It
 * keeps what it learns of their code, so have one for each unwinding thread. */
#pragma once

#include "core/base/reader.h"
#include "core/unwind/unwind.h"
#include "space/mappings.h"
#include "space/shared_analysis.h"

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
    TS_FLAW_COUNT,
};

/* The REASON in [cut: REASON]. */
const char *ts_stack_flaw_name(enum ts_stack_flaw flaw);

struct ts_walked_stack {
    struct ts_walked_frame *frames; /* Leaf first. */
    uint32_t count, capacity;
    enum ts_stack_end end;
    enum ts_stack_flaw flaw; /* If there is one, it stands for `end`. */
    bool unmapped;           /* It met an address that is in no mapping. */
};

static inline void ts_walked_stack_reserve(struct ts_walked_stack *stack, uint32_t more)
{
    if (G_UNLIKELY(stack->count + more > stack->capacity)) {
        stack->capacity = 2 * (stack->count + more);
        stack->frames = g_renew(struct ts_walked_frame, stack->frames, stack->capacity);
    }
}

/* The program and the memory that a stack is in. */
struct ts_walk_target {
    const struct ts_abi *abi;
    const struct ts_mappings *mappings;
    struct ts_table stack;         /* Bytes that are at hand. */
    const struct ts_table *pieces; /* Optional: more of them. */
    unsigned piece_count;
    /* Optional: the run of bytes at hand that holds `address`, as in a core file. */
    bool (*bytes_at)(const void *context, uint64_t address, struct ts_table *out);
    const void *context;
    /* A live thread, or 0. Only what seldom changes is read from it, unless it stands still. */
    int tid;
    int pid; /* Optional: where to read that once the thread has ended. */
    bool stands_still;
};

struct ts_walker;

/* `shared` may be NULL. It must outlast the walker. */
struct ts_walker *ts_walker_create(struct ts_shared_analysis *shared);
void ts_walker_destroy(struct ts_walker *walker);

/* Both reuse the room in `out`, which starts as all zeroes. The caller frees `frames`. */
void ts_walker_unwind(struct ts_walker *walker, const struct ts_walk_target *target,
                      const struct ts_registers *registers, struct ts_walked_stack *out);

/* `chain` holds 8-byte words: a pc and then return addresses. `target->abi` may be NULL. */
void ts_walker_follow_chain(struct ts_walker *walker, const struct ts_walk_target *target,
                            struct ts_reader chain, struct ts_walked_stack *out);

/* The code and the bias of a mapping in the target of the latest walk. */
const struct ts_module *ts_walker_module(struct ts_walker *walker, uint32_t index);

static inline uint64_t ts_walked_frame_inside(const struct ts_walked_frame *frame)
{
    return ts_pc_inside((struct ts_pc){frame->address, frame->is_return});
}
