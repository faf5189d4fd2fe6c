/* Runs a flow until its states no longer change. */
#pragma once

#include "core/flow/nodes.h"

/* Runs until nothing changes. It may be run again under another policy. False if an arena is full.
 */
bool ts_flow_solve(struct ts_flow *flow, enum ts_calls_policy calls);

/* In place of solving: the state before the instruction that holds `goal`, on one path to it. NULL
 * if none is found. */
const struct ts_state *ts_flow_seek(struct ts_flow *flow, uint64_t goal);

/* Runs each instruction of a solved flow once more. */
void ts_flow_replay(struct ts_flow *flow, const struct ts_observer *observer);
