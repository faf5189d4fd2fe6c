/* perf.data, as perf record writes it on any machine: to a file or a pipe, compressed or not. */
#pragma once

#include "formats/options.h"
#include "profile/profile.h"

bool ts_perf_data_recognize(const void *head, size_t size);

/* perf record --threads and --kcore write a folder. If `path` is one, this gives the file in it
 * that is to be read, and otherwise a copy of `path`. */
char *ts_perf_data_path(const char *path);

/* `head` holds the bytes, if any, that have been taken from `descriptor` already. The result has
 * its names. A file that is cut short or damaged part-way gives the samples before that, and says
 * so in a note. */
struct ts_profile *ts_perf_data_read(int descriptor, const void *head, size_t head_size,
                                     const char *path, const struct ts_read_options *options,
                                     GError **error);
