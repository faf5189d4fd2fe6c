/* Missing and wrong unwind tables. */
#pragma once

#include "audit/finding.h"
#include "audit/saves.h"

/* For a function that is proved. Returns how many instructions it could not judge. */
size_t ts_check_tables(const struct ts_saves *saves, GArray *findings);
