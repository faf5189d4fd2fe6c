/* The input is one segment: an index of as many entries as its first byte says, then the rest. */
#include "core/image/exidx.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { BASE = 0x10000, ENTRY_SIZE = 8 };
    if (!size || (size_t)data[0] * ENTRY_SIZE >= size)
        return 0;
    struct ts_image image = {
        .abi = ts_abi_named("arm"),
        .segments = {{.address = BASE, .size = size - 1, .bytes = data + 1, .executable = true}},
        .segment_count = 1,
        .exidx = {.address = BASE, .size = (uint64_t)data[0] * ENTRY_SIZE, .bytes = data + 1}};
    for (size_t i = 0; i < ts_exidx_count(&image); i++) {
        struct ts_exidx_entry entry = ts_exidx_entry(&image, i);
        struct ts_rule_buffer buffer;
        size_t found;
        if (entry.range.end < entry.range.start ||
            (ts_exidx_rule(&image, i, &buffer) && !entry.can_unwind))
            abort();
        if (ts_exidx_find(&image, entry.range.start, &found) &&
            !ts_range_holds(ts_exidx_entry(&image, found).range, entry.range.start))
            abort();
    }
    return 0;
}
