/* The frame rule at an address, chosen among the sources by an ordered list of named cases. */
#pragma once

#include "core/rules/audit.h"
#include "core/rules/site.h"
#include "core/rules/walked.h"

/* `mode` may be TS_MODE_UNKNOWN. The result is in code->cache. NULL if an arena is full. */
const struct ts_site *ts_site_at(struct ts_code *code, struct ts_pc pc, uint16_t mode);

/* The entry analysis's own rule, which may need other registers than a table's. Or NULL. */
const struct ts_rule *ts_entry_rule(struct ts_code *code, uint64_t address);

/* A word or two, such as "known-entry" or "shared-epilogue". docs/unwinding.md lists them. */
const char *ts_rule_case_name(const struct ts_site *site);
