/* Places in undeclared code where calls, bare symbols and exidx suggest that a function starts. */
#pragma once

#include "core/functions/pieces.h"

enum ts_trust {
    TS_TRUST_NONE,
    TS_TRUST_LIKELY, /* An entry, unless the code before it turns out to span it. */
    TS_TRUST_SURE,
    TS_TRUST_KINDS,
};

struct ts_entry_hint {
    struct ts_place place;
    uint8_t trust;  /* enum ts_trust */
    uint8_t source; /* enum ts_function_source */
    bool is_cold_part;
    uint64_t first_caller; /* Where only calls suggest the entry. Otherwise 0. */
};

/* Looks at the calls in the code around `address`, as far away as its gap warrants. */
void ts_search_calls(struct ts_code *code, uint64_t address, struct ts_range gap);
void ts_search_all_calls(struct ts_code *code);

/* Whether a gap is so small, in code that otherwise has tables, that few calls matter to it. */
bool ts_gap_is_minor(const struct ts_image *image, struct ts_range gap);

struct ts_entry_hint ts_hint_at(struct ts_code *code, uint64_t address);

/* An instruction that takes `address`, as of a function or a label. Or 0. */
uint64_t ts_pointer_to(const struct ts_code *code, uint64_t address);

/* The first sure hint in `range`, or else its end. Likewise the last, or else its start. */
uint64_t ts_first_hint(struct ts_code *code, struct ts_range range);
uint64_t ts_last_hint(struct ts_code *code, struct ts_range range);
