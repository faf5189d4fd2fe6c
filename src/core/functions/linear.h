/* What can be told of a place by decoding in a row, with no dataflow. */
#pragma once

#include "core/image/image.h"
#include "core/isa/branches.h"
#include "core/isa/linkage.h"

/* Whether the first words of `range` read well in the mode that pointers have no bit for. */
bool ts_looks_wide(const struct ts_image *image, struct ts_range range);

/* Whether the instruction before `place` runs on into it. */
bool ts_is_run_into(const struct ts_image *image, struct ts_place place);

/* Decodes up to `place` from a little before. False if that steps over it. `last` gets how the last
 * instruction that is no padding transfers control, if it always does. */
bool ts_decodes_in_step(const struct ts_image *image, struct ts_place place, uint8_t *last);

/* Whether an instruction starts at `place`, and not data or the middle of another. */
bool ts_is_instruction(const struct ts_image *image, struct ts_place place);

/* Runs a search, of which the caller has set what to find, over the code in a range. */
void ts_scan_branches(const struct ts_image *image, struct ts_range within,
                      struct ts_branch_search search);

/* How many bytes at `address` only set the table pointer, for callers that do not share it. */
static inline unsigned ts_local_entry_offset(const struct ts_image *image, uint64_t address)
{
    if (!ts_has_global_entries(image->abi))
        return 0;
    struct ts_table rest = ts_image_bytes_from(image, address);
    return ts_linkage_global_entry_size(image->abi, rest.bytes, (size_t)rest.size);
}

enum { TS_STRING_RADIUS = 6 };

/* Whether constants may lie among the code, and the bytes around `address` are text. */
bool ts_is_in_string(const struct ts_image *image, uint64_t address);
