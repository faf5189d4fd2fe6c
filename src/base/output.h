/* A file that is written under a temporary name and then renamed, so that a full disk or a kill
 * never damages what was there. Devices, FIFOs and /dev/stdout are written in place. */
#pragma once

#include "base/error.h"

#include <stdio.h>

struct ts_output {
    FILE *stream; /* Need not be checked: ts_output_commit reports what went wrong. */
    char *path;   /* As the user gave it, or "standard output". */
    char *target; /* The file that the commit replaces. NULL if it is written in place. */

    /* Private. */
    char *temporary;
    bool nameless;
};

/* Fails if `path` cannot be written, so call it before any long work. NULL and "-" are standard
 * output. Nothing is changed until the commit, and no child inherits the descriptor. A file that
 * is replaced keeps its permissions, and a symbolic link is followed. */
struct ts_output *ts_output_create(const char *path, GError **error);

/* Puts what was written in its place, and closes the stream. */
bool ts_output_commit(struct ts_output *output, GError **error);

/* Discards what was not committed. Takes NULL. */
void ts_output_destroy(struct ts_output *output);

typedef struct ts_output ts_output;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_output, ts_output_destroy)

/* Whether both paths lead to one regular file. */
bool ts_output_would_replace(const char *output, const char *input);

/* Whether `stream` is a terminal, and neither NO_COLOR nor TERM=dumb forbids colour. */
bool ts_wants_colour(FILE *stream);
