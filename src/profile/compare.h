/* Two profiles of different builds or runs, function by function. */
#pragma once

#include "profile/filter.h"
#include "profile/matching.h"
#include "profile/simplify.h"

struct ts_change {
    const char *name;

    const char *module;
    uint32_t kind; /* enum ts_location_kind */
    struct ts_measure {
        uint64_t self, inclusive, calls;
    } sides[TS_SIDES];
};

struct ts_comparison {
    /* Holds the strings and notes. With stacks, its thread TS_OLD has the old ones and its thread
     * TS_NEW the new, over the same functions. */
    struct ts_profile *both;
    uint64_t totals[TS_SIDES];
    struct ts_whole_share {
        bool known;
        uint64_t whole, total; /* The weight of the stacks that reached their root, and of all. */
    } wholeness[TS_SIDES];
    /* For a gate: how much more cost the new profile has than the old that may belong in its total,
     * but is not there. That is lost samples, and stacks that lack the frames to match a focus. */
    uint64_t unseen;
    bool has_calls;
    GArray *changes; /* struct ts_change: the greatest change of self cost first. */
};

struct ts_compare_options {
    const char *event; /* The metric's name. NULL for the first that both have. */
    struct ts_filters filters;
    struct ts_simplifications simplifications;
    bool with_stacks;
    bool is_gate; /* Refuse whatever could let a rise in cost go unseen. */
};

/* Compares one metric, in the event's own unit, between the functions that ts_match_functions
 * pairs. Both profiles are changed. Fails if they count different things, or a filter does not mean
 * the same in both. */
bool ts_compare(struct ts_profile *const profiles[TS_SIDES],
                const struct ts_compare_options *options, struct ts_comparison *out,
                GError **error);
void ts_comparison_deinit(struct ts_comparison *comparison);

typedef struct ts_comparison ts_comparison;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_comparison, ts_comparison_deinit)

/* By how many percent `after` exceeds `before`. Infinite if it came from nothing. */
double ts_growth_percent(uint64_t before, uint64_t after);

static inline uint64_t ts_distance(uint64_t a, uint64_t b)
{
    return a > b ? a - b : b - a;
}
