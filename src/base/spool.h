/* For readers that must go back in what comes through a pipe. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Returns a descriptor of a regular file that holds the whole input, or -1. `head` is what has been
 * taken from `descriptor` already. Unless that is a regular file itself, it is copied to a
 * temporary file, of at most `limit` bytes. `path` is for messages. */
int ts_spool(int descriptor, const void *head, size_t head_size, uint64_t limit, const char *path,
             GError **error);
