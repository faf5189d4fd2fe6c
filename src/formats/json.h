/* What the JSON report, the page and `diff` share. */
#pragma once

#include "profile/compare.h"

#include <jansson.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* A string from any bytes: what is not UTF-8 becomes U+FFFD. */
json_t *ts_json_text(const char *text);

/* An array of strings. */
json_t *ts_json_texts(const GPtrArray *texts);

/* An object with its ids, its names and its command line. */
json_t *ts_json_thread(const struct ts_profile_thread *thread);

/* What `diff -f json` writes. */
json_t *ts_json_comparison(const struct ts_comparison *comparison, double min_percent);
