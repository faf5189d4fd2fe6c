/* Exported functions that break the calling convention. Assembly gives its own helpers conventions
 * of their own, so what a helper does counts against the exported functions that call it. */
#pragma once

#include "audit/finding.h"
#include "audit/saves.h"

/* What one function does by itself. It is one block, for g_free. */
struct ts_abi_facts *ts_abi_facts_create(const struct ts_saves *saves);

/* `facts` has those of each function that is proved, in any order. */
void ts_check_abi(struct ts_subject *subject, GPtrArray *facts, GArray *findings);
