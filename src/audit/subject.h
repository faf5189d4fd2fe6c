/* A binary under examination by `rules`, `check` or `fix`: its functions and their instructions. */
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
    GArray *functions; /* struct ts_function, by entry, once ts_subject_functions has run. */
    struct ts_vector_view *vectors; /* Private to check_vectors.c, and in the cache. */
    GHashTable *adopters; /* The entry of a doubtful function -> that of one that runs its code. */
};

struct ts_subject *ts_subject_create(const struct ts_binary *binary);
void ts_subject_destroy(struct ts_subject *subject);

/* Call this last. It fails if the analysis gave up, so that what was found is not all there is. */
bool ts_subject_check_whole(const struct ts_subject *subject, GError **error);
typedef struct ts_subject ts_subject;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_subject, ts_subject_destroy)

/* Every function, by address. */
const struct ts_function *ts_subject_functions(struct ts_subject *subject, size_t *count);

/* As frames name it, but a C function keeps a suffix such as .isra.0, which tells its copies apart.
 * The caller frees it. */
char *ts_subject_name(struct ts_subject *subject, const struct ts_function *function);

/* The instructions that a function's entry reaches, less those that belong to another. */
struct ts_body {
    const struct ts_function *function;
    GArray *steps;    /* struct ts_step, by address. */
    int32_t deepest;  /* The greatest known depth. */
    bool proved;      /* The entry is one, so the steps' rules are right. */
    bool may_be_data; /* No symbol or table vouches for it, and nor does what it does. */
    bool switches;    /* It may leave on another stack. */
    bool incomplete;  /* A jump was not followed, so code between the steps may run too. */
};

void ts_body_init(struct ts_body *body, struct ts_subject *subject,
                  const struct ts_function *function);
void ts_body_deinit(struct ts_body *body);
typedef struct ts_body ts_body;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_body, ts_body_deinit)

/* Adds the instructions between the steps, with what rules the unwinder proves for them. Their
 * kinds say only whether they go straight on. */
void ts_body_add_unreached(struct ts_body *body, struct ts_subject *subject);

/* Calls `visit` for each function but those that turn out to be part of another. Those whose entry
 * is certain come first. */
void ts_subject_visit(struct ts_subject *subject,
                      void (*visit)(void *context, struct ts_body *body), void *context);

static inline const struct ts_step *ts_body_step(const struct ts_body *body, size_t index)
{
    return &g_array_index(body->steps, struct ts_step, index);
}

/* The index of the step at `address`, or SIZE_MAX. */
size_t ts_body_find(const struct ts_body *body, uint64_t address);

/* Whether the instruction after it can be the next to run. */
bool ts_step_goes_on(const struct ts_step *step);
