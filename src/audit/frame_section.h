/* Plans to the records of .eh_frame or .debug_frame. */
#pragma once

#include "audit/plan.h"

/* A field that the linker fills in. */
struct ts_frame_relocation {
    uint64_t offset;
    uint64_t target; /* An address in the code, or with `is_to_self` an offset in the section. */
    uint32_t type;
    bool is_to_self;
};

struct ts_frame_section {
    const struct ts_abi *abi;
    bool is_debug_frame;
    GByteArray *bytes;   /* Records are added after what it holds. */
    GArray *relocations; /* Gets struct ts_frame_relocation. NULL for a linked .debug_frame. */
    uint64_t held;       /* Scratch registers that callers rely on. */
    uint32_t cies[2];    /* Private: 1 + the offset of ours, for each signing key. */
};

void ts_frame_section_add(struct ts_frame_section *section, const struct ts_frame_plan *plan);
