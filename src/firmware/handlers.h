/* The rules of code that does not return as functions do: RISC-V trap handlers, what saves mepc for
 * them, the ends of save routines, and the Cortex-M handlers that switch tasks. They take the place
 * of the general rules. */
#pragma once

#include "core/values/code.h"
#include "firmware/tracker.h"

#include <glib.h>

/* What a rule's pc is. */
enum ts_handler_kind {
    TS_HANDLER_RETURNS, /* A return address, or EXC_RETURN. */
    TS_HANDLER_TRAP,    /* Where a trap came. */
    TS_HANDLER_JUMPS,   /* What runs next, with the very registers that the rule gives. */
};

/* One instruction. For a call, the rules also hold while the callee runs. */
struct ts_handler_row {
    uint64_t address;
    uint8_t length;
    uint8_t kind; /* enum ts_handler_kind */
    bool is_call;
    /* With none, the stack is cut. Of two, the first holds if the EXC_RETURN that it gives says
     * that no floating-point registers were stacked, and the second if it says that they were. */
    uint8_t rule_count;
    struct ts_handler_rule rules[2];
};

/* The struct ts_handler_row of an image, by address. `calls` is from ts_find_likely_calls. */
GArray *ts_find_handler_rows(struct ts_code *code, GHashTable *calls);

/* The row whose instruction holds `address`, or NULL. */
const struct ts_handler_row *ts_handler_row_at(const GArray *rows, uint64_t address);
