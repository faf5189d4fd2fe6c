/* The input is a table: the addresses of its entries, then the entries. */
#include "core/image/orc.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { BASE = 0x10000, IP_SIZE = 4, ENTRY_SIZE = 6 };
    static uint64_t memory[1 << 16];
    size_t count = size / (IP_SIZE + ENTRY_SIZE);
    struct ts_image image = {.abi = ts_abi_named("x86-64"),
                             .orc_ip = {BASE, count * IP_SIZE, data},
                             .orc = {0, count * ENTRY_SIZE, data + count * IP_SIZE}};
    struct ts_arena arena;
    struct ts_orc orc;
    ts_arena_init(&arena, memory, sizeof memory);
    if (!ts_orc_open(&image, &arena, &arena, &orc))
        return 0;
    for (size_t at = 0; at < count * IP_SIZE; at += IP_SIZE) {
        uint64_t address = BASE + at + (uint64_t)ts_sign_extend(ts_load(data + at, 4, false), 32);
        struct ts_rule_buffer buffer;
        if (ts_orc_rule(&orc, address, &buffer) &&
            (!ts_range_holds(buffer.row, address) || buffer.rule.cfa.loads > TS_MAX_LOADS))
            abort();
    }
    return 0;
}
