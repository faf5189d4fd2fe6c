/* One thing that `check` has to say. */
#pragma once

#include "audit/body.h"

enum ts_finding_kind { TS_FINDING_MISSING, TS_FINDING_WRONG, TS_FINDING_SYMBOL, TS_FINDING_ABI };

struct ts_finding {
    uint64_t address;
    const struct ts_function *function;
    enum ts_finding_kind kind;
    enum ts_rule_source table; /* The one that is wrong. */
    struct ts_step shown;      /* The instruction to show, if it has a length. Its rule is gone. */
    char *detail;
};

/* An array of struct ts_finding, which frees their details. */
GArray *ts_findings_create(void);

/* Takes `detail`. */
struct ts_finding *ts_findings_add(GArray *findings, const struct ts_function *function,
                                   enum ts_finding_kind kind, uint64_t address, char *detail);

/* Moves all of `from` to the end of `to`. */
void ts_findings_move(GArray *from, GArray *to);

/* As messages name a kind of table. */
const char *ts_table_name(enum ts_rule_source table);
