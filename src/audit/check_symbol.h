/* Missing and wrong .type and .size. */
#pragma once

#include "audit/finding.h"

/* For a function that is proved. */
void ts_check_symbol(const struct ts_body *body, GArray *findings);

/* Where .size should say that a function ends. */
uint64_t ts_body_end(const struct ts_body *body);
