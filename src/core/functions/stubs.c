#include "core/functions/stubs.h"

#include "core/flow/callees.h"

enum { LONGEST_STUB = 8 };

bool ts_is_bound_stub(struct ts_code *code, struct ts_place place)
{
    uint64_t slot;
    struct ts_binding binding;
    return ts_stub_slot(code, place, &slot) && ts_image_binding(code->image, slot, &binding) &&
           (binding.name || binding.resolver);
}

/* lwz r11, SLOT(r30); mtctr r11; bctr
 * What r30 holds is the caller's secret, but no function reads a preserved register on entry. */
bool ts_is_stub_among_code(struct ts_code *code, struct ts_place start)
{
    const struct ts_abi *abi = code->image->abi;
    struct ts_instruction instruction;
    struct ts_place place = start;
    bool reads_preserved = false;
    for (unsigned count = 0; abi->linkage.stubs_among_code && count < LONGEST_STUB; count++) {
        if (!ts_image_decode(code->image, place, &instruction) ||
            instruction.condition != TS_ALWAYS)
            return false;
        if (instruction.transfer)
            return instruction.transfer == TS_TRANSFER_INDIRECT_JUMP &&
                   (reads_preserved || ts_is_bound_stub(code, start));
        const struct ts_op *op = instruction.ops;
        reads_preserved |= !count && instruction.op_count && op->kind != TS_OP_STORE &&
                           op->a < TS_TEMP0 && op->a != abi->table_pointer &&
                           abi->preserved & TS_BIT(op->a);
        place = ts_place_after(place, &instruction);
    }
    return false;
}

bool ts_is_register_jump(const struct ts_image *image, struct ts_place place,
                         struct ts_instruction *out)
{
    return image->abi->has_modes && ts_image_decode(image, place, out) &&
           out->transfer == TS_TRANSFER_INDIRECT_JUMP && out->condition == TS_ALWAYS &&
           out->op_count == 1 && out->ops[0].kind == TS_OP_ADD && out->ops[0].a < TS_TEMP0;
}
