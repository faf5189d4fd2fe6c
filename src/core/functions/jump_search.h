/* Finds the jumps that lead into a range, which show whose part it is. */
#pragma once

#include "core/functions/pieces.h"

struct ts_jump_query {
    struct ts_range into;
    struct ts_range except, except_too; /* Jumps from these do not count. */
    bool conditional;                   /* Only conditional jumps count. */
};

/* The address of a long jump that fits the query, from `within` or from anywhere. Or 0. */
uint64_t ts_jump_from(struct ts_code *code, const struct ts_jump_query *query,
                      struct ts_range within);
uint64_t ts_jump_from_anywhere(struct ts_code *code, const struct ts_jump_query *query);

/* Makes the index that ts_jump_from_anywhere uses, unless there is one. */
void ts_index_far_jumps(struct ts_code *code, struct ts_range within);
