/* The shapes of the simulated caches, as the options give them and as a file describes them. */
#pragma once

#include "base/error.h"
#include "core/calls/simulator.h"

/* This machine's, as Callgrind takes them, for a program that runs on it. For another machine's
 * program they are the same everywhere. */
struct ts_cache_shapes ts_default_caches(bool native);

/* `text` is SIZE,WAYS,LINE. NULL leaves the shape as it is. */
bool ts_parse_cache(const char *option, const char *text, struct ts_cache_shape *shape,
                    GError **error);

/* Callgrind's three "desc:" lines, each with its newline. */
char *ts_describe_caches(const struct ts_cache_shapes *shapes);
