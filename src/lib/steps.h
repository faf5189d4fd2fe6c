/* One table for all threads, of compact rules by return address. The core's rules are packed into
 * it, and the warm path reads it. Nobody waits: a writer claims an entry by its key. */
#pragma once

#include "core/isa/native.h"
#include "core/unwind/unwind.h"

#include <stdatomic.h>

#define TS_LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define TS_STORE(field, value) atomic_store_explicit(&(field), value, memory_order_relaxed)

enum {
    TS_WORD = sizeof(uintptr_t),
    TS_STEP_BITS = 16,
    TS_STEP_COUNT = 1 << TS_STEP_BITS,
    TS_WAYS = 4
};

enum ts_step_form {
    TS_FORM_NONE = 0,
    TS_FORM_FRAME = 1,       /* With no other bit: the CFA is sp plus the size. */
    TS_FORM_FROM_FRAME = 2,  /* Offsets count from the frame register, not from sp. */
    TS_FORM_LOADED = 4,      /* The CFA is the word at that address. */
    TS_FORM_LOSES_FRAME = 8, /* The caller's frame register is not to be had. */
    TS_FORM_SURE = 16,       /* A return address of 0, or a planted one, is the end of the stack. */
    TS_FORM_ROOT = 32,
    TS_FORM_PLANTED = 64, /* No frame: a coroutine's stack ended before this return address. */
};

enum { TS_FREE_KEY, TS_BUSY_KEY };

/* No frame has this size, so no guess of one is right. */
enum { TS_UNUSUAL = 1 };

/* What every frame needs. */
struct ts_compact_step {
    _Atomic uintptr_t key; /* The return address, xor its module's fingerprint. */
    /* In bytes. TS_UNUSUAL unless the form is plain and the return address is where it mostly is.
     */
    _Atomic uint16_t usual_size;
    /* Functions are told apart by tags, which are hashes. The call before this address leads to a
     * function if that one's tag | `any` is `callee`. None fits an entry that is all zeroes. */
    _Atomic uint8_t function, callee, any;
    _Atomic uint8_t form;         /* enum ts_step_form */
    _Atomic int8_t frame_at;      /* Words from the return address, or 0 if the register is kept. */
    _Atomic uint8_t usual_return; /* Words from sp, where the ABI has no usual place. */
};

/* What only unusual frames need, in words. */
struct ts_step_detail {
    _Atomic int32_t size, return_at;
};

struct ts_steps {
    struct ts_compact_step table[TS_STEP_COUNT];
    struct ts_step_detail details[TS_STEP_COUNT];
    /* Guesses of `usual_size`. Calls in the same 16 bytes are in one frame, so these are dense. */
    _Atomic uint16_t sizes[1 << 16];
    /* Counts the entries that were replaced. A walk during which it moved may have read a torn one.
     */
    atomic_uint replacements;
};
extern struct ts_steps ts_steps __attribute__((visibility("hidden")));

/* The first way keeps neighbours in the code close together. The others are for when that makes
 * addresses collide. */
static inline struct ts_compact_step *ts_step_way(uintptr_t pc, unsigned way)
{
    if (way == 0)
        return &ts_steps.table[(pc >> 3) % TS_STEP_COUNT];
    return &ts_steps.table[((uint32_t)pc * 0x9e3779b1U >> (32 - TS_STEP_BITS)) ^ way];
}

static inline bool ts_step_has_key(const struct ts_compact_step *step, uintptr_t key)
{
    return atomic_load_explicit(&step->key, memory_order_acquire) == key;
}

/* Ways fill in order and are never freed, so a free one ends the search. */
static inline struct ts_compact_step *ts_step_find(uintptr_t pc, uintptr_t key)
{
    for (unsigned way = 0; way < TS_WAYS; way++) {
        struct ts_compact_step *step = ts_step_way(pc, way);
        if (ts_step_has_key(step, key))
            return step;
        if (ts_step_has_key(step, TS_FREE_KEY))
            break;
    }
    return NULL;
}

/* Of the guess for `pc`, in bytes from the start of ts_steps.sizes. */
static inline uintptr_t ts_size_guess_offset(uintptr_t pc)
{
    return (pc >> 3) & (sizeof ts_steps.sizes - sizeof *ts_steps.sizes);
}

/* The unwinder's pc, with its mode bit. */
static inline uintptr_t ts_pointer_to_pc(const struct ts_unwinder *unwinder)
{
    return (uintptr_t)unwinder->pc.address | (unwinder->registers.mode & TS_NATIVE_MODE_BIT);
}

/* Notes the unwinder's latest frame. `callee` is the entry of the function that it was seen to be
 * the caller of, as a running address. True if the table had the frame already. */
bool ts_steps_learn(const struct ts_unwinder *unwinder, uint64_t callee);

/* Notes the return address at which the unwinder found a coroutine's stack to end. */
void ts_steps_learn_planted(const struct ts_unwinder *unwinder);
