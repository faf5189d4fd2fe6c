/* Files in memory that another program may cut short while we read them. */
#pragma once

#include "base/error.h"

/* Maps a regular file for reading. What is cut off later reads as zeroes, in any thread that does
 * not block SIGBUS. The caller keeps `descriptor`; `path` is for messages. */
GBytes *ts_map_descriptor(int descriptor, const char *path, GError **error);

/* Likewise. It never opens a device or a pipe, which could block or have effects. The error's code
 * is errno's. */
GBytes *ts_map_file(const char *path, GError **error);
