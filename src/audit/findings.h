/* Findings as a compiler would print them, and as JSON. */
#pragma once

#include "audit/check.h"

#include <jansson.h>
#include <stdio.h>

void ts_finding_print(struct ts_subject *subject, const struct ts_finding *finding, FILE *out);
json_t *ts_finding_json(struct ts_subject *subject, const struct ts_finding *finding);
void ts_check_counts_print(const struct ts_check_counts *counts, size_t findings, FILE *out);
