/* PowerPC comparisons and traps, in the forms with a register and with an immediate. */
#include "core/isa/ppc.h"

void ts_ppc_record(struct ppc_decoder *decoder, unsigned result)
{
    ts_emit_sized(decoder->out, TS_OP_COMPARE, 0, result, 0, decoder->word_size)->flags =
        TS_OP_SIGNED;
}

bool ts_ppc_compare(struct ppc_decoder *decoder, unsigned second, int64_t immediate, bool is_signed)
{
    struct ts_op *op = ts_emit(decoder->out, TS_OP_COMPARE, ppc_result_field(decoder),
                               ppc_ra(decoder), second, second != TS_NO_REGISTER, immediate);
    op->size = ppc_bit(decoder, 21) ? 8 : 4;
    op->flags = is_signed ? TS_OP_SIGNED : 0;
    return op->size <= decoder->word_size && !ppc_bit(decoder, 22);
}

bool ts_ppc_trap_if(struct ppc_decoder *decoder, bool same)
{
    enum { IF_EQUAL = 4, ALWAYS = 31 };
    unsigned when = ppc_rt(decoder);
    if (when == ALWAYS || (same && when & IF_EQUAL))
        decoder->out->transfer = TS_TRANSFER_TRAP;
    return when != 0;
}
