/* The functions of a file, as `truestack functions` lists them. */
#pragma once

#include "core/functions/survey.h"
#include "symbols/names.h"

#include <stdio.h>

struct ts_listed_function {
    const struct ts_binary *binary;
    struct ts_function function;
    char *name;
    GArray *parts; /* struct ts_part: those other than the body, by address. May be NULL. */
    /* Only if the list has reasons. */
    GArray *blockers;   /* struct ts_blocker */
    GPtrArray *targets; /* For each blocker, the name of its target. */
    GPtrArray *callees; /* Their names. */
    uint32_t blocker_count, alignment, frame_size;
    bool is_surveyed; /* False if the instruction set is not known. */
    bool has_frame_size, dynamic_frame;
};

struct ts_function_list {
    GPtrArray *binaries;
    GPtrArray *names;  /* GStringChunk: of targets and callees. */
    GArray *functions; /* struct ts_listed_function */
    bool is_archive;
};

/* `binaries` are those of the file at `path`. With `names`, which ends with NULL, lists only the
 * functions that those match: each is a name, a pattern with * and ?, or an address. It is an error
 * if one matches none. Blockers can be written only if it is made `with_reasons`. */
struct ts_function_list *ts_function_list_create(const char *path, GPtrArray *binaries,
                                                 char **names, bool with_reasons, GError **error);
void ts_function_list_destroy(struct ts_function_list *list);
typedef struct ts_function_list ts_function_list;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_function_list, ts_function_list_destroy)

/* Whether a symbol at `address` has the name `wanted`, or matches it as a pattern. */
bool ts_has_symbol_matching(const struct ts_image *image, uint64_t address, const char *wanted);

/* How to sort a list by name, size or frame, the largest first. NULL for its own order, by address.
 */
bool ts_function_order_named(const char *key, GCompareFunc *order, GError **error);

static inline const struct ts_listed_function *ts_listed(const struct ts_function_list *list,
                                                         size_t index)
{
    return &g_array_index(list->functions, struct ts_listed_function, index);
}

static inline uint64_t ts_listed_size(const struct ts_listed_function *listed)
{
    return listed->function.body.end - listed->function.body.start;
}

static inline bool ts_listed_is_movable(const struct ts_listed_function *listed)
{
    return listed->is_surveyed && !listed->blocker_count;
}

static inline unsigned ts_listed_part_count(const struct ts_listed_function *listed)
{
    return 1 + (listed->parts ? listed->parts->len : 0);
}

/* The body is the first. */
static inline struct ts_part ts_listed_part(const struct ts_listed_function *listed, unsigned index)
{
    return index ? g_array_index(listed->parts, struct ts_part, index - 1)
                 : (struct ts_part){listed->function.body, TS_PART_BODY};
}

/* A line for each function and for each further part, and with `details` for each blocker. */
void ts_functions_write_text(const struct ts_function_list *list, bool details, FILE *out);
void ts_functions_write_json(const struct ts_function_list *list, FILE *out);
void ts_functions_write_header(const struct ts_function_list *list, FILE *out);

/* Says, as a compiler would, what keeps each function from moving. Returns how many cannot. */
size_t ts_functions_write_errors(const struct ts_function_list *list, FILE *out);
