/* The source files that a profile names.
 *
 * A saved profile may come from anyone, and a page is sent on, so a path in it is not enough to get
 * a file read. The file's real name must end as source files' do, and one of these must hold:
 *  - the binary with the recorded build-id names the same file for that code;
 *  - it lies under the current folder, an input's folder, the sysroot or a --source folder, and not
 *    in a hidden folder there. */
#pragma once

#include "formats/options.h"

struct ts_source_text {
    GPtrArray
        *lines;    /* Printable, with spaces for tabs. Line 1 is first. NULL if it was not read. */
    bool is_newer; /* It was changed after the run, so its lines may have moved. */
};

struct ts_sources;

struct ts_sources *ts_sources_create(const struct ts_profile *profile,
                                     const struct ts_write_options *options);
void ts_sources_destroy(struct ts_sources *sources);

typedef struct ts_sources ts_sources;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_sources, ts_sources_destroy)

/* The source of `file`, which is one of the frames' at `location`. It lasts as long as `sources`.
 */
const struct ts_source_text *ts_source_of(struct ts_sources *sources, const char *file,
                                          uint32_t location);

/* A module's file, opened once, or NULL, with the reason in `*why`. `why` may be NULL. */
const struct ts_binary *ts_sources_binary(struct ts_sources *sources, uint32_t module,
                                          const char **why);
