/* A page's source lines and instructions. Pages are sent on, so these go in a file beside it that
 * only its owner may read, unless the user asks otherwise. viewer/companion.js reads them. */
#pragma once

#include "formats/html_tables.h"
#include "formats/options.h"

#include <jansson.h>

/* NULL if there is no text to be had. */
json_t *ts_companion_of(const struct ts_profile *profile, const struct ts_page_contents *contents,
                        const struct ts_write_options *options);

/* For "a.html", "a.source.js". The caller frees it. */
char *ts_companion_path(const char *page);

/* Returns the checksum by which the page knows it from another's. The caller frees that. Fails if
 * there is a file of its name. */
char *ts_write_companion(const json_t *companion, const char *page, GError **error);

/* Deletes the companion of an earlier page of this name, if there is one. */
void ts_remove_companion(const char *page);
