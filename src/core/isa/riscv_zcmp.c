/* RV32: cm.push, cm.pop and the double moves. They take the encodings of c.fsdsp. */
#include "core/isa/riscv.h"

enum { WORD = 4, STACK_ALIGNMENT = 16, A1 = TS_RISCV_A0 + 1 };

/* s0 and s1 are x8 and x9, and s2 is x18. */
static unsigned saved_register(unsigned number)
{
    return number < 2 ? TS_RISCV_S0 + number : 16 + number;
}

/* The list is ra and then s0 and up, with ra at the lowest address. */
static bool push_or_pop(uint32_t half, struct ts_instruction *out)
{
    enum { PUSH, POP, POP_RETURN_ZERO, POP_RETURN, FIRST_LIST = 4, LAST_LIST = 15 };
    unsigned kind = ts_field(half, 10, 9), list = ts_field(half, 7, 4);
    if (list < FIRST_LIST)
        return false;
    int count = (int)(list - FIRST_LIST) + 1 + (list == LAST_LIST); /* s10 comes only with s11. */
    int size = (count * WORD + STACK_ALIGNMENT - 1) / STACK_ALIGNMENT * STACK_ALIGNMENT +
               (int)ts_field(half, 3, 2) * STACK_ALIGNMENT;
    if (kind == PUSH)
        ts_emit_add(out, TS_RISCV_SP, TS_RISCV_SP, -size);
    for (int i = 0; i < count; i++)
        ts_emit_sized(out, kind == PUSH ? TS_OP_STORE : TS_OP_LOAD,
                      i ? saved_register((unsigned)i - 1) : TS_RISCV_RA, TS_RISCV_SP,
                      size - (count - i) * WORD, WORD);
    if (kind != PUSH)
        ts_emit_add(out, TS_RISCV_SP, TS_RISCV_SP, size);
    if (kind == POP_RETURN_ZERO)
        ts_emit_constant(out, TS_RISCV_A0, 0);
    if (kind >= POP_RETURN_ZERO) {
        ts_emit_move(out, TS_TEMP0, TS_RISCV_RA);
        out->transfer = TS_TRANSFER_RETURN;
    }
    return true;
}

/* cm.mvsa01, and cm.mva01s. */
static bool move_pair(uint32_t half, struct ts_instruction *out)
{
    unsigned first = saved_register(ts_field(half, 9, 7)),
             second = saved_register(ts_field(half, 4, 2));
    bool to_arguments = ts_field(half, 6, 6);
    ts_emit_move(out, to_arguments ? TS_RISCV_A0 : first, to_arguments ? first : TS_RISCV_A0);
    ts_emit_move(out, to_arguments ? A1 : second, to_arguments ? second : A1);
    return to_arguments || first != second;
}

bool ts_riscv_decode_with_zcmp(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                               struct ts_place place, struct ts_instruction *out)
{
    uint32_t half = size < 2 || place.address % 2 ? 0 : (uint32_t)ts_load(bytes, 2, false);
    if ((half & 0xe003) != 0xa002) /* c.fsdsp */
        return ts_riscv_decode(abi, bytes, size, place, out);
    ts_emit_begin(out, 2);
    if ((half & 0x1900) == 0x1800)
        return push_or_pop(half, out);
    return (half & 0x1c20) == 0x0c20 && move_pair(half, out);
}
