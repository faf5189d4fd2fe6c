/* Follows a jump table, and finds its end where no comparison gives that. Rust's `match` and
 * computed gotos have none, and what comes after a table, often another, reads as more entries. */
#pragma once

#include "core/flow/nodes.h"

/* Whether an address that a jump may go to lies where the jump's own function does. */
bool ts_flow_is_likely_case(const struct ts_flow *flow, const struct ts_flow_node *jump,
                            uint64_t address);

/* Lets `state` flow to each case, if `destination` comes from a table. False if it does not, or may
 * also lead to other functions. */
bool ts_flow_through_table(struct ts_flow *flow, struct ts_flow_node *jump,
                           const struct ts_state *state, struct ts_value destination,
                           bool frameless);
