/* From the instructions of one of QEMU's blocks to its record. */
#pragma once

#include "core/image/image.h"
#include "trace/qemu/channel.h"

/* Room for any block's record. */
union ts_block_buffer {
    struct ts_block_record record;
    uint8_t bytes[sizeof(struct ts_block_record) + TS_MAX_BLOCK_INSTRUCTIONS];
};

/* Completes a record that has only its address, mapping, count and lengths, and is otherwise all
 * zeroes. `mapping` is the range of that mapping. For one thread at a time. */
void ts_describe_block(const struct ts_abi *abi, const uint8_t *code, struct ts_range mapping,
                       union ts_block_buffer *block);
