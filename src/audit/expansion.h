/* A source with the files that it includes written out in place. Other sources may use those files
 * in other ways, so directives never go into the files themselves. */
#pragma once

#include <glib.h>
#include <stdbool.h>

struct ts_dialect {
    const char *comment; /* Starts one that runs to the end of the line. */
    bool preprocessed;
};

struct ts_expansion {
    GString *text;
    char *path;
    const char *newline; /* The source's own. */
    GArray *inclusions;  /* Private. */
};

/* Only quoted names are expanded, which are looked for as `compiler` would. With NULL, none is. */
void ts_expansion_init(struct ts_expansion *expansion, const char *path, GBytes *source,
                       const struct ts_dialect *dialect, char **compiler);
void ts_expansion_deinit(struct ts_expansion *expansion);

bool ts_expansion_is_included(const struct ts_expansion *expansion, size_t offset);

/* "FILE:LINE" for an offset in the text. */
char *ts_expansion_place(const struct ts_expansion *expansion, size_t offset);

/* Adds the edits that put back the line which includes each file that `edits` leaves alone. Returns
 * the paths of the others. */
GPtrArray *ts_expansion_fold(const struct ts_expansion *expansion, GArray *edits);
