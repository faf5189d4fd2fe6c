#include "profile/compare.h"

#include "profile/convert.h"
#include "profile/graph.h"
#include "profile/outline.h"
#include "profile/patterns.h"
#include "profile/units.h"
#include "profile/wholeness.h"

#include <math.h>

enum { NOTABLE_PART = 100 };

static const char *const side_names[TS_SIDES] = {"old", "new"};

double ts_growth_percent(uint64_t before, uint64_t after)
{
    if (!before)
        return after ? INFINITY : 0;
    return (after < before ? -1 : 1) * ts_percent(ts_distance(before, after), before);
}

static bool fail_in(enum ts_side side, GError **error)
{
    g_prefix_error(error, "in the %s profile, ", side_names[side]);
    return false;
}

/* Makes both show the same event, in the same unit. */
static bool choose_metric(struct ts_profile *const profiles[TS_SIDES], const char *event,
                          GError **error)
{
    struct ts_profile *old = profiles[TS_OLD], *new = profiles[TS_NEW];
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        ts_profile_derive_metrics(profiles[i]);
        if (!ts_profile_show(profiles[i], event, error))
            return fail_in(i, error);
    }
    uint32_t wanted = old->shown, found = ts_counterpart(new, ts_shown_metric(old));
    for (uint32_t i = 0; !event && found == TS_NONE && i < old->metrics.count; i++)
        found = ts_counterpart(new, &old->metrics.items[wanted = i]);
    if (found == TS_NONE)
        return ts_fail_unlike(ts_shown_metric(old), ts_shown_metric(new), error);
    old->shown = wanted;
    new->shown = found;
    if (!ts_unify_metrics(ts_shown_metric(old), ts_shown_metric(new), new, error))
        return false;
    ts_profile_count_in_samples(old);
    ts_profile_count_in_samples(new);
    return true;
}

static char **plain_patterns(char **patterns)
{
    char **plain = g_strdupv(patterns);
    for (char **pattern = plain; pattern && *pattern; pattern++) {
        g_autofree char *given = *pattern;
        *pattern = ts_without_copy_suffixes(given);
    }
    return plain;
}

/* A pattern may stand for several functions. If one of them is inlined in the other build, its cost
 * leaves the selection there, unless all its callers are selected too. */
static bool check_selection(const struct ts_profile *profile, const struct ts_profile *other,
                            char **patterns, GError **error)
{
    g_autofree bool *marks = g_new0(bool, profile->functions.count + 1);
    if (!patterns || !ts_mark_functions_like(profile, other, patterns, marks, NULL))
        return true; /* The filter says what is wrong. */
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t i = 0; i < other->functions.count; i++)
        g_hash_table_add(known, (void *)other->functions.items[i].name);
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    for (const struct ts_edge *edge = graph.edges; edge < graph.edges + graph.edge_count; edge++) {
        const char *name = profile->functions.items[edge->callee].name;
        if (marks[edge->callee] && !marks[edge->caller] && !g_hash_table_contains(known, name))
            return ts_fail(
                error,
                "a filter selects \"%s\", which the other profile does not have. If that was "
                "inlined, name its caller; if not, leave it out of the pattern",
                name);
    }
    return true;
}

/* What lost samples would have added to the total. Our recorder puts it in [not sampled]. */
static uint64_t lost_weight(const struct ts_profile *profile)
{
    const struct ts_metric *metric = ts_shown_metric(profile);
    if (ts_find_marker(profile, TS_NOT_SAMPLED) != TS_NONE)
        return 0;
    uint64_t each = g_str_equal(metric->unit, TS_SAMPLES) ? 1 : MAX(metric->period, 1);
    return MIN(profile->run.lost_samples, TS_MAX_TOTAL / each) * each;
}

static bool select_parts(struct ts_profile *const profiles[TS_SIDES],
                         const struct ts_compare_options *options, uint64_t *unseen, GError **error)
{
    struct ts_filters filters = options->filters;
    g_auto(GStrv) focus = filters.focus = plain_patterns(filters.focus);
    g_auto(GStrv) ignore = filters.ignore = plain_patterns(filters.ignore);
    for (enum ts_side i = 0; options->is_gate && i < TS_SIDES; i++)
        if (!check_selection(profiles[i], profiles[!i], focus, error) ||
            !check_selection(profiles[i], profiles[!i], ignore, error))
            return fail_in(i, error);
    uint64_t missed[TS_SIDES], least = ts_profile_total(profiles[TS_NEW]) / NOTABLE_PART;
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        missed[i] = lost_weight(profiles[i]) + (focus ? ts_incomplete_weight(profiles[i]) : 0);
        filters.peer = profiles[!i];
        if (!ts_profile_filter(profiles[i], &filters, error))
            return fail_in(i, error);
        missed[i] -= focus ? ts_incomplete_weight(profiles[i]) : 0;
        ts_profile_simplify(profiles[i], options->simplifications);
    }
    *unseen = missed[TS_NEW] > missed[TS_OLD] + least ? missed[TS_NEW] - missed[TS_OLD] : 0;
    return true;
}

/* A run that measured little or nothing must not pass for an improvement. */
static bool check_gate(const struct ts_profile *profile, GError **error)
{
    if (*profile->run.partial)
        return ts_fail(error, "part of the run is missing, so it cannot be judged: %s",
                       profile->run.partial);
    /* A rare event may truly not have happened, if the others show that there was a run. */
    TS_EACH_METRIC (metric, profile)
        if (ts_metric_total(profile, metric) &&
            (metric == ts_shown_metric(profile) || ts_profile_has_graph(profile)))
            return true;
    return ts_fail(error, "there is no cost, so there is nothing to judge");
}

typedef TS_INTERNED(struct ts_change) change_set;

static void add_measures(struct ts_comparison *comparison, const struct ts_profile *profile,
                         enum ts_side side, change_set *changes)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    comparison->totals[side] = graph.total;
    comparison->has_calls &= graph.has_calls;
    for (uint32_t i = 0; i < graph.count; i++) {
        uint32_t index = graph.ranking[i];
        const struct ts_graph_function *function = &graph.functions[index];
        struct ts_change key = {
            .name = ts_profile_string(comparison->both, profile->functions.items[index].name)};
        uint32_t found = ts_intern(changes, &key, name);
        struct ts_change *change = &changes->items[found];
        change->module =
            ts_profile_string(comparison->both, ts_function_module_name(profile, index));
        change->kind = function->kind;
        change->sides[side] =
            (struct ts_measure){function->self, function->inclusive, function->calls};
    }
}

static void add_stacks(struct ts_profile *both, struct ts_profile *profile, enum ts_side side)
{
    if (!ts_profile_has_stacks(profile) && ts_profile_has_graph(profile))
        ts_profile_estimate_stacks(profile, TS_SHOWN_METRIC);
    both->run.stacks_estimated |= profile->run.stacks_estimated;
    g_auto(ts_outline) outline =
        ts_outline_of(profile, (struct ts_outline_options){.without_kinds = true});
    g_autofree uint32_t *locations = g_new(uint32_t, outline.labels.count);
    for (uint32_t i = 0; i < outline.labels.count; i++)
        locations[i] = ts_profile_named_location(both, TS_NONE, 0, TS_LOCATION_NATIVE,
                                                 outline.labels.items[i].name);
    g_autofree uint32_t *path = g_new(uint32_t, outline.max_depth + 2);
    path[0] = ts_profile_thread(both, side)->root;
    for (const struct ts_row *row = outline.rows; row < outline.rows + outline.count; row++) {
        path[row->depth + 1] = ts_profile_child(both, path[row->depth], locations[row->label]);
        ts_column_add(&ts_shown_metric(both)->weights, path[row->depth + 1], row->self);
    }
}

static int compare_changes(const void *left, const void *right)
{
    const struct ts_change *a = left, *b = right;
    int order = TS_FALLING(ts_distance(a->sides[TS_OLD].self, a->sides[TS_NEW].self),
                           ts_distance(b->sides[TS_OLD].self, b->sides[TS_NEW].self));
    if (!order)
        order = TS_FALLING(ts_distance(a->sides[TS_OLD].inclusive, a->sides[TS_NEW].inclusive),
                           ts_distance(b->sides[TS_OLD].inclusive, b->sides[TS_NEW].inclusive));
    return order ? order : strcmp(a->name, b->name);
}

static void describe_side(struct ts_profile *both, const struct ts_profile *profile,
                          enum ts_side side)
{
    ts_profile_add_thread(both, 0, 0, side_names[side], NULL);
    for (unsigned i = 0; i < profile->notes->len; i++)
        ts_profile_note(both, "In the %s profile: %s", side_names[side],
                        (const char *)profile->notes->pdata[i]);
    const char *old = both->run.command, *new = profile->run.command;
    g_autofree char *commands = g_strconcat(old, " -> ", new, NULL);
    if (*new)
        both->run.command =
            ts_profile_string(both, *old && !g_str_equal(old, new) ? commands : new);
    if (*profile->run.partial) {
        g_autofree char *partial =
            g_strdup_printf("In the %s profile: %s", side_names[side], profile->run.partial);
        both->run.partial = ts_profile_string(both, partial);
    }
    both->run.lost_samples += profile->run.lost_samples;
    both->run.foreign = true;
}

/* A cut stack adds nothing to the functions near its root, which then seem to have got cheaper. */
static void compare_wholeness(struct ts_profile *const profiles[TS_SIDES],
                              struct ts_comparison *out)
{
    static const double notable_percent = 1;
    double cut[TS_SIDES];
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        g_auto(ts_wholeness) wholeness = ts_wholeness_of(profiles[i]);
        out->wholeness[i] =
            (struct ts_whole_share){wholeness.known, wholeness.whole, wholeness.total};
        cut[i] = ts_percent(wholeness.total - wholeness.whole, wholeness.total);
    }
    if (fabs(cut[TS_OLD] - cut[TS_NEW]) >= notable_percent)
        ts_profile_note(out->both,
                        "%.1f%% of the old stacks and %.1f%% of the new are cut, so the inclusive "
                        "costs of functions near the root differ for that reason too. \"truestack "
                        "report\" on each gives the remedies.",
                        cut[TS_OLD], cut[TS_NEW]);
}

static bool counts_repeats_once(const struct ts_profile *profile)
{
    return g_str_equal(profile->run.architecture, "x86-64") && !profile->run.repeats_counted &&
           ts_find_metric(profile, "Ir") != TS_NONE;
}

static void compare_counting(struct ts_profile *const profiles[TS_SIDES], struct ts_profile *both)
{
    bool old = counts_repeats_once(profiles[TS_OLD]);
    if (old != counts_repeats_once(profiles[TS_NEW]))
        ts_profile_note(
            both,
            "The %s profile counts a rep instruction once, as truestack 0.1 did, and the other "
            "counts its iterations, so memset and memcpy differ for that reason. Trace "
            "the %s build again.",
            side_names[!old], side_names[!old]);
    const char *events[] = {ts_shown_metric(profiles[TS_OLD])->name,
                            ts_shown_metric(profiles[TS_NEW])->name};
    if (!g_str_equal(events[TS_OLD] + ts_event_length(events[TS_OLD]),
                     events[TS_NEW] + ts_event_length(events[TS_NEW])))
        ts_profile_note(both, "The old profile counts %s, and the new one %s.", events[TS_OLD],
                        events[TS_NEW]);
}

bool ts_compare(struct ts_profile *const profiles[TS_SIDES],
                const struct ts_compare_options *options, struct ts_comparison *out, GError **error)
{
    if (!choose_metric(profiles, options->event, error))
        return false;
    for (enum ts_side i = 0; options->is_gate && i < TS_SIDES; i++)
        if (!check_gate(profiles[i], error))
            return fail_in(i, error);
    uint32_t by_place = ts_match_functions(profiles);
    uint64_t unseen = 0;
    if (!select_parts(profiles, options, &unseen, error))
        return false;
    *out = (struct ts_comparison){ts_profile_create(), .unseen = unseen, .has_calls = true,
                                  .changes = g_array_new(FALSE, FALSE, sizeof(struct ts_change))};
    const struct ts_metric *metric = ts_shown_metric(profiles[TS_NEW]);
    ts_profile_metric(out->both, metric->name, metric->unit, metric->period);
    compare_wholeness(profiles, out);
    compare_counting(profiles, out->both);
    change_set changes = {0};
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        describe_side(out->both, profiles[i], i);
        add_measures(out, profiles[i], i, &changes);
        if (options->with_stacks)
            add_stacks(out->both, profiles[i], i);
    }
    if (by_place)
        ts_profile_note(out->both,
                        "%u functions with no symbol were matched by their place in the "
                        "call graph, and go by their new addresses.",
                        by_place);
    g_array_append_vals(out->changes, changes.items, changes.count);
    ts_intern_deinit(&changes.table);
    g_array_sort(out->changes, compare_changes);

    return true;
}

void ts_comparison_deinit(struct ts_comparison *comparison)
{
    ts_profile_destroy(comparison->both);
    if (comparison->changes)
        g_array_unref(comparison->changes);
}
