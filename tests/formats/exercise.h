/* What the fuzzers of the three readers share. */
#pragma once

#include "formats/readers.h"

/* Reads the bytes as `format`. If they are a profile, checks its sums, and filters, compares and
 * writes it in a way that their size chooses. */
void exercise_reader(const struct ts_reader_format *format, const uint8_t *bytes, size_t size);
