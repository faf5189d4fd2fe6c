/* perf.data, as perf record writes it on any machine: to a file or a pipe, compressed or not. */
#pragma once

#include "formats/formats.h"

bool ts_perf_data_recognize(const void *head, size_t size);

/* `head` holds the bytes, if any, that have been taken from `descriptor` already. The result has
 * its names. A file that is cut short or damaged part-way gives the samples before that, and says
 * so in a note. */
struct ts_profile *ts_perf_data_read(int descriptor, const void *head, size_t head_size,
                                     const char *path, const struct ts_read_options *options,
                                     GError **error);
