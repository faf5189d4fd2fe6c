/* gdb's target descriptions: XML that lists a machine's registers. */
#pragma once

#include "base/error.h"
#include "firmware/target.h"

enum { TS_MAX_DESCRIBED_REGISTERS = 8192, TS_MAX_DESCRIPTION_FILES = 32 };

struct ts_described_register {
    uint32_t number; /* gdb's */
    uint32_t size;   /* In bytes. */
    int16_t ours;    /* As ts_target_register_named gives it. */
};

/* The struct ts_described_register of `xml`, in its order. `include` gives another file's text,
 * which is then freed, or NULL. */
GArray *ts_parse_description(const struct ts_abi *abi, const char *xml,
                             char *(*include)(void *context, const char *name), void *context,
                             GError **error);
