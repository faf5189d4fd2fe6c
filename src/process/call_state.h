/* A stopped thread's registers, seen as those of a system call. Only for programs of our own ABI.
 */
#pragma once

#include "core/isa/kernel_call.h"

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

struct ts_call_state {
    size_t size;
    unsigned long words[64];
};

/* False if the thread has gone, or is of another ABI. */
bool ts_call_state_read(pid_t tid, struct ts_call_state *out);
bool ts_call_state_write(pid_t tid, const struct ts_call_state *state);

static inline unsigned long *ts_call_argument(struct ts_call_state *state, unsigned index)
{
    return &state->words[ts_kernel_call.arguments[index]];
}

/* A failure is minus its errno. */
long ts_call_result(const struct ts_call_state *state);

/* `result` is not negative. */
void ts_call_set_success(struct ts_call_state *state, long result);

/* The system call instruction that ends at the pc, or NULL. */
const struct ts_call_instruction *ts_call_just_made(pid_t tid, const struct ts_call_state *state);

/* Whether the thread is about to run an instruction again that has faulted. Only x86 tells. */
#ifdef __x86_64__
enum { TS_CALL_TELLS_FAULTS = true };
#else
enum { TS_CALL_TELLS_FAULTS = false };
#endif
bool ts_call_after_fault(const struct ts_call_state *state);

/* Where `size` bytes of the stack are free for our use, aligned for any type. */
uint64_t ts_call_scratch(const struct ts_call_state *state, size_t size);

/* The instruction's bytes. */
void ts_call_encode(const struct ts_call_instruction *instruction, uint8_t out[4]);
