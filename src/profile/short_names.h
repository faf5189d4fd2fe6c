/* Names of functions that fit on a line. */
#pragma once

#include "profile/profile.h"

#define TS_LEFT_OUT_ARGUMENTS "<...>"

/* A long name with "<...>" for its template arguments. The caller frees it. */
char *ts_brief_name(const char *name);

/* From each of `names` that is long to its brief form, cut further if need be. Where several would
 * then read the same, each is followed by the part in which it differs. It borrows the keys. */
GHashTable *ts_shorten_names(const GPtrArray *names);

/* Of the profile's functions. */
GHashTable *ts_short_names_of(const struct ts_profile *profile);

/* `table` may be NULL, for names that stay whole. */
static inline const char *ts_short_name(GHashTable *table, const char *name)
{
    const char *brief = table ? g_hash_table_lookup(table, name) : NULL;
    return brief ? brief : name;
}
