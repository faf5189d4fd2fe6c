/* What x86-64 instructions do in a running Linux kernel, which replaces its thunks as it boots. */
#include "core/base/text.h"
#include "core/isa/emit.h"
#include "core/isa/x86.h"

enum { SP = TS_X86_SP, WORD = 8 };

/* Each test reads at most this much of a branch's destination. */
enum { LONGEST_THUNK = 16 };

/* __x86_return_thunk:  ret;  int3 */
static bool is_return_thunk(const struct ts_branch_target *target)
{
    enum { RET_INT3 = 0xccc3 };
    return target->import ? ts_text_equal(target->import, "__x86_return_thunk")
                          : ts_load(target->bytes, 2, false) == RET_INT3;
}

/* __SCT__name:  jmp FUNCTION;  ud1.  The kernel points it and its callers at other functions. */
static bool is_static_call(const struct ts_branch_target *target)
{
    enum { JUMP_LENGTH = 5, UD1 = 0xccb90f };
    return target->import ? ts_text_after(target->import, "__SCT__") != NULL
                          : ts_load(target->bytes + JUMP_LENGTH, 3, false) == UD1;
}

/* The register that a retpoline jumps through, or TS_NO_REGISTER.
 *
 *       call 2f
 *   1:  pause;  lfence;  jmp 1b
 *   2:  mov %REGISTER, (%rsp);  ret
 */
static unsigned retpoline_register(const struct ts_abi *abi, const struct ts_branch_target *target)
{
    enum { CALL = 0xe8, CALL_LENGTH = 5, PAUSE = 0x90f3, LOOP_LENGTH = 7 };
    if (target->import) {
        const char *name = ts_text_after(target->import, "__x86_indirect_thunk_");
        for (unsigned reg = 0; name && reg < abi->register_count; reg++)
            if (ts_text_equal(name, abi->register_names[reg]))
                return reg;
        return TS_NO_REGISTER;
    }
    const unsigned last = CALL_LENGTH + LOOP_LENGTH;
    struct ts_instruction store;
    bool is_one = target->bytes[0] == CALL && ts_load(target->bytes + 1, 4, false) == LOOP_LENGTH &&
                  ts_load(target->bytes + CALL_LENGTH, 2, false) == PAUSE &&
                  ts_x86_decode(abi, target->bytes + last, LONGEST_THUNK - last,
                                (struct ts_place){0}, &store) &&
                  store.op_count == 1 && store.ops[0].kind == TS_OP_STORE && store.ops[0].a == SP;
    return is_one ? store.ops[0].target : TS_NO_REGISTER;
}

static void rewrite_branch(const struct ts_abi *abi, const struct ts_branch_target *target,
                           struct ts_instruction *out)
{
    bool is_call = out->transfer == TS_TRANSFER_CALL;
    unsigned reg = retpoline_register(abi, target);
    if (reg != TS_NO_REGISTER || is_static_call(target)) {
        if (reg == TS_NO_REGISTER)
            ts_emit_unknown(out, TS_TEMP0);
        else
            ts_emit_move(out, TS_TEMP0, reg);
        out->transfer = is_call ? TS_TRANSFER_INDIRECT_CALL : TS_TRANSFER_INDIRECT_JUMP;
    } else if (!is_call && is_return_thunk(target)) {
        ts_emit_sized(out, TS_OP_LOAD, TS_TEMP0, SP, 0, WORD);
        ts_emit_add(out, SP, SP, WORD);
        out->transfer = TS_TRANSFER_RETURN;
        out->flags |= out->condition == TS_ALWAYS ? 0 : TS_PREDICATED;
    }
}

/* sync_core() builds an interrupt's frame only to serialise:  push $1f;  iretq;  1: */
static bool returns_to_next(const struct ts_kernel_instruction *at)
{
    enum { PUSH = 0x68, PUSH_LENGTH = 5, IRETQ = 0xcf48 };
    const uint8_t *push = at->bytes - (at->bytes_before < PUSH_LENGTH ? 0 : PUSH_LENGTH);
    return at->decoded->length == 2 && ts_load(at->bytes, 2, false) == IRETQ && *push == PUSH &&
           (uint32_t)ts_load(push + 1, 4, false) == (uint32_t)(at->address + 2);
}

void ts_x86_64_in_kernel(const struct ts_abi *abi, const struct ts_kernel_instruction *at)
{
    enum { HLT = 0xf4, INTERRUPT_FRAME = 5 * WORD };
    struct ts_instruction *out = at->decoded;
    if (out->transfer == TS_TRANSFER_CALL || out->transfer == TS_TRANSFER_JUMP) {
        if (at->target.import || at->target.size >= LONGEST_THUNK)
            rewrite_branch(abi, &at->target, out);
    } else if (*at->bytes == HLT) {
        out->transfer = TS_TRANSFER_NONE;
    } else if (returns_to_next(at)) {
        ts_emit_begin(out, out->length);
        ts_emit_add(out, SP, SP, INTERRUPT_FRAME);
    }
}
