#include "process/call_state.h"

#include "process/memory.h"
#include "process/supervisor.h"

#include <elf.h>

bool ts_call_state_read(pid_t tid, struct ts_call_state *out)
{
    out->size = ts_tracee_read_set(tid, NT_PRSTATUS, out->words, sizeof out->words);
    return out->size >= ts_abi_native()->core.count * sizeof(long);
}

bool ts_call_state_write(pid_t tid, const struct ts_call_state *state)
{
    return ts_tracee_write_set(tid, NT_PRSTATUS, state->words, state->size);
}

long ts_call_result(const struct ts_call_state *state)
{
    long result = (long)state->words[ts_kernel_call.result];
    bool flagged = state->words[ts_kernel_call.status] & ts_kernel_call.failure_bit;
    return flagged && result > 0 ? -result : result;
}

void ts_call_set_success(struct ts_call_state *state, long result)
{
    state->words[ts_kernel_call.result] = result;
    state->words[ts_kernel_call.status] &= ~ts_kernel_call.failure_bit;
}

void ts_call_encode(const struct ts_call_instruction *instruction, uint8_t out[4])
{
    uint16_t half = (uint16_t)instruction->bits;
    memcpy(out, instruction->size == sizeof half ? (const void *)&half : &instruction->bits,
           instruction->size);
}

const struct ts_call_instruction *ts_call_just_made(pid_t tid, const struct ts_call_state *state)
{
    uint8_t code[4], wanted[4];
    if (ts_remote_read(tid, state->words[ts_kernel_call.pc] - sizeof code, code, sizeof code) !=
        sizeof code)
        return NULL;
    unsigned long mode = state->words[ts_kernel_call.status] & ts_kernel_call.mode_mask;
    for (const struct ts_call_instruction *kind = ts_kernel_call.instructions; kind->size; kind++) {
        ts_call_encode(kind, wanted);
        if (mode == kind->mode && !memcmp(code + sizeof code - kind->size, wanted, kind->size))
            return kind;
    }
    return NULL;
}

bool ts_call_after_fault(const struct ts_call_state *state)
{
    enum { FLAGS = 18, RESUME_FLAG = 1 << 16 };
    return TS_CALL_TELLS_FAULTS && state->words[FLAGS] & RESUME_FLAG;
}

uint64_t ts_call_scratch(const struct ts_call_state *state, size_t size)
{
    enum { ALIGNMENT = 16 };
    uint64_t address = state->words[ts_kernel_call.sp] - ts_abi_native()->red_zone - size;
    return address - address % ALIGNMENT;
}
