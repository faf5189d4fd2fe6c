/* Profiles from files. */
#pragma once

#include "formats/input.h"

/* Reads a profile in any format that we know, told by its content. "-" is standard input. The
 * result has its names. */
struct ts_profile *ts_read_profile(const char *path, const struct ts_read_options *options,
                                   GError **error);

/* Reads and merges the files in `paths`, which ends with NULL. */
struct ts_profile *ts_read_profiles(char *const *paths, const struct ts_read_options *options,
                                    GError **error);

/* Takes the descriptor, which can seek. `format` may be NULL, to tell it by the content. Locations
 * that the file does not name are left raw. */
struct ts_profile *ts_read_descriptor(int descriptor, const char *path,
                                      const struct ts_reader_format *format,
                                      const struct ts_read_options *options, GError **error);
