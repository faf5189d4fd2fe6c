/* Findings as a compiler would print them, and as JSON. */
#pragma once

#include "audit/check.h"

#include <stdio.h>

void ts_finding_print(struct ts_subject *subject, const struct ts_finding *finding, FILE *out);
void ts_finding_print_json(struct ts_subject *subject, const struct ts_finding *finding, FILE *out);
void ts_check_counts_print(const struct ts_check_counts *counts, size_t findings, size_t fixable,
                           FILE *out);
