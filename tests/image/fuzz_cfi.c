/* Any bytes as a program of call frame instructions, as .eh_frame and as .debug_frame. */
#include "core/image/cfi.h"

#include <stdlib.h>

static void check(const struct ts_abi *abi, const struct ts_rule *rule)
{
    if (rule->saved_count > abi->register_count || rule->cfa.base == TS_CFA ||
        rule->same & TS_BIT(abi->sp))
        abort();
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].loads > TS_MAX_LOADS || rule->same & TS_BIT(rule->saved[i].target))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    for (const struct ts_abi *const *abi = ts_abis; *abi; abi++) {
        struct ts_cfi_section section = {*abi, {0x1000, size, bytes}, size % 2};
        struct ts_rule_buffer buffer;
        struct ts_fde fde = {.instructions = ts_cfi_reader(&section, 0),
                             .code_alignment = 1,
                             .data_alignment = -4,
                             .return_column = (*abi)->dwarf_return_address};
        if (ts_cfi_rule(&section, &fde, 100, &buffer))
            check(*abi, &buffer.rule);
        for (uint64_t offset = 0; (offset = ts_cfi_next_record(&section, offset));)
            if (ts_cfi_read_fde(&section, offset, &fde) &&
                ts_cfi_rule(&section, &fde, fde.range.end - 1, &buffer))
                check(*abi, &buffer.rule);
    }
    return 0;
}
