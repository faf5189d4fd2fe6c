/* The functions that a user names: as roots, and in a file of calls. */
#pragma once

#include "depth/call_graph.h"

/* The indexes of the functions that `names` match. With no names, of the entry points, handlers and
 * tasks, and of what only a pointer or another file can call. */
GArray *ts_depth_roots(const struct ts_call_graph *graph, char **names, const char *path,
                       GError **error);

/* Changes the graph as the file of calls at `path` says. */
bool ts_apply_calls_file(struct ts_call_graph *graph, const char *path, GError **error);
