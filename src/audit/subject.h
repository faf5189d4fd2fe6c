/* A binary under examination by `rules`, `check` or `fix`, and its functions. */
#pragma once

#include "base/reserve.h"
#include "core/rules/rules.h"
#include "symbols/names.h"

struct ts_subject {
    const struct ts_binary *binary;
    const struct ts_image *image;
    const struct ts_abi *abi;
    struct ts_arenas arenas;
    struct ts_code code;
    struct ts_site site;
    GArray *functions;    /* struct ts_function, by entry, once ts_subject_functions has run. */
    GHashTable *adopters; /* The entry of a doubtful function -> that of one that runs its code. */
    bool defers_adoption; /* Functions are not coming in order, so `adopters` must not change. */
    bool shares_adopted; /* Such code is part of every function that runs it, not just the first. */
    bool single_threaded; /* Other files keep the other processors busy. */
};

struct ts_subject *ts_subject_create(const struct ts_binary *binary);
void ts_subject_destroy(struct ts_subject *subject);

/* Call this last. It fails if the analysis gave up, so that what was found is not all there is. */
bool ts_subject_check_whole(const struct ts_subject *subject, GError **error);
typedef struct ts_subject ts_subject;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_subject, ts_subject_destroy)

/* Whether the analysis has run out of memory or of time. */
static inline bool ts_subject_gave_up(const struct ts_subject *subject)
{
    return subject->arenas.cache.exhausted;
}

/* Whether a kind of table has an entry for `address`. */
bool ts_subject_covers(struct ts_subject *subject, enum ts_rule_source table, uint64_t address);

/* Every function, by address. */
const struct ts_function *ts_subject_functions(struct ts_subject *subject, size_t *count);

/* As frames name it, but a C function keeps a suffix such as .isra.0, which tells its copies apart.
 * The caller frees it. */
char *ts_subject_name(struct ts_subject *subject, const struct ts_function *function);
