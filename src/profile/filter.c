#include "profile/filter.h"

#include "profile/graph.h"
#include "profile/patterns.h"
#include "profile/rebuild.h"
#include "profile/time_log.h"

enum { IN_FOCUS = 1, IGNORED = 2 };

struct selection {
    uint8_t *marks; /* By function. */
    bool *threads;  /* Those that are kept. */
};

static uint8_t marks_at(const struct ts_profile *profile, const uint8_t *marks, uint32_t location)
{
    uint8_t found = 0;
    for (const struct ts_profile_frame *frame = ts_location_frame(profile, location); frame;
         frame = ts_outer_frame(profile, frame))
        found |= marks[frame->function];
    return found;
}

/* Parents come first, so each node can inherit what was found below it. */
static void filter_stacks(struct ts_profile *profile, const struct selection *selection,
                          bool has_focus)
{
    g_autofree uint8_t *found = g_new(uint8_t, profile->nodes.count);
    g_autofree uint32_t *kept = g_new(uint32_t, profile->nodes.count);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        if (node->parent == TS_NONE)
            found[i] =
                (selection->threads[node->location] ? 0 : IGNORED) | (has_focus ? 0 : IN_FOCUS);
        else
            found[i] = found[node->parent] | marks_at(profile, selection->marks, node->location);
        kept[i] = found[i] == IN_FOCUS ? i : TS_NONE;
    }
    ts_profile_move_weights(profile, kept);
}

/* Of each function's cost, the shares that have a marked function below it or in or above it. */
struct reach {
    double from_callers, in_callees;
};

static struct reach *find_reach(const struct ts_graph *graph, const uint8_t *marks, uint8_t mark)
{
    uint32_t count = graph->profile->functions.count;
    struct reach *reach = g_new0(struct reach, count);
    g_autofree uint32_t *order = ts_graph_callers_first(graph);
    g_autofree double *in = g_new0(double, count), *marked_in = g_new0(double, count);
    for (uint32_t i = 0; i < graph->count; i++) {
        uint32_t at = order[i];
        const struct ts_graph_function *function = &graph->functions[at];
        double whole = function->cycle ? in[at] : MAX(in[at], (double)function->inclusive);
        reach[at].from_callers = marks[at] & mark ? 1 : marked_in[at] / MAX(whole, 1);
        for (uint32_t e = 0; e < function->edge_count; e++) {
            const struct ts_edge *edge = &graph->edges[function->first_edge + e];
            in[edge->callee] += (double)edge->inclusive;
            marked_in[edge->callee] += (double)edge->inclusive * reach[at].from_callers;
        }
    }
    for (uint32_t i = graph->count; i--;) {
        const struct ts_graph_function *function = &graph->functions[order[i]];
        double out = (double)function->self, marked_out = 0;
        for (uint32_t e = 0; e < function->edge_count; e++) {
            const struct ts_edge *edge = &graph->edges[function->first_edge + e];
            out += (double)edge->inclusive;
            marked_out += (double)edge->inclusive * reach[edge->callee].in_callees;
        }
        reach[order[i]].in_callees = marks[order[i]] & mark ? 1 : marked_out / MAX(out, 1);
    }
    return reach;
}

static uint64_t part_of(uint64_t whole, double share)
{
    return share >= 1 ? whole : (uint64_t)((double)whole * MAX(share, 0) + 0.5);
}

/* Returns whether a cost was split. */
static bool scale_metric(const struct ts_profile *profile, struct ts_metric *metric,
                         const struct reach *reach, bool keep)
{
    bool split = false;
    for (uint32_t i = 0; i < MIN(profile->costs.count, metric->costs.count); i++) {
        double share =
            reach[ts_location_function(profile, profile->costs.items[i].location)].from_callers;
        uint64_t self = part_of(metric->costs.items[i], keep ? share : 1 - share);
        split |= self && self != metric->costs.items[i];
        metric->costs.items[i] = self;
    }
    for (uint32_t i = 0; i < MIN(profile->arcs.count, metric->arcs.count); i++) {
        const struct ts_arc *arc = &profile->arcs.items[i];
        double above = reach[ts_location_function(profile, arc->site)].from_callers;
        double below = reach[ts_location_function(profile, arc->target)].in_callees;
        double share = above + (1 - above) * below;
        metric->arcs.items[i] = part_of(metric->arcs.items[i], keep ? share : 1 - share);
    }
    return split;
}

static void scale_counts(struct ts_profile *profile, const struct reach *reach, bool keep)
{
    for (uint32_t i = 0; i < profile->arcs.count; i++) {
        struct ts_arc *arc = &profile->arcs.items[i];
        double above = reach[ts_location_function(profile, arc->site)].from_callers;
        double below = reach[ts_location_function(profile, arc->target)].in_callees;
        arc->calls =
            part_of(arc->calls, keep ? (below > 0 ? 1 : above) : (below < 1 ? 1 - above : 0));
    }
    for (uint32_t i = 0; i < profile->jumps.count; i++) {
        struct ts_jump *jump = &profile->jumps.items[i];
        double share = reach[ts_location_function(profile, jump->site)].from_callers;
        jump->executed = part_of(jump->executed, keep ? share : 1 - share);
        jump->taken = part_of(jump->taken, keep ? share : 1 - share);
    }
}

/* Keeps the cost that passes through a marked function, or for IGNORED the rest. */
static void filter_graph(struct ts_profile *profile, const uint8_t *marks, uint8_t mark)
{
    TS_EACH_METRIC (metric, profile) {
        g_auto(ts_graph) graph = ts_graph_of_rows(profile, metric, NULL);
        g_autofree struct reach *reach = find_reach(&graph, marks, mark);
        if (scale_metric(profile, metric, reach, mark == IN_FOCUS) &&
            metric == ts_shown_metric(profile))
            ts_profile_note(profile,
                            "A call graph has no stacks, so what a filter keeps of a function "
                            "with several callers is an estimate.");
        if (metric == profile->metrics.items)
            scale_counts(profile, reach, mark == IN_FOCUS);
    }
    ts_profile_drop_empty_rows(profile);
}

static bool is_kept(const bool *threads, uint32_t thread)
{
    return thread != TS_NONE && threads[thread];
}

static void filter_graph_threads(struct ts_profile *profile, const bool *threads)
{
    TS_EACH_METRIC (metric, profile) {
        for (uint32_t i = 0; i < MIN(profile->costs.count, metric->costs.count); i++)
            metric->costs.items[i] *= is_kept(threads, profile->costs.items[i].thread);
        for (uint32_t i = 0; i < MIN(profile->arcs.count, metric->arcs.count); i++)
            metric->arcs.items[i] *= is_kept(threads, profile->arcs.items[i].thread);
    }
    for (uint32_t i = 0; i < profile->arcs.count; i++)
        profile->arcs.items[i].calls *= is_kept(threads, profile->arcs.items[i].thread);
    for (uint32_t i = 0; i < profile->jumps.count; i++)
        profile->jumps.items[i].executed *= is_kept(threads, profile->jumps.items[i].thread);
    ts_profile_drop_empty_rows(profile);
}

static char *describe(const struct ts_filters *filters)
{
    const struct {
        const char *option;
        char **values;
    } lists[] = {{"focus", filters->focus},
                 {"ignore", filters->ignore},
                 {"thread", filters->threads},
                 {"process", filters->processes},
                 {"time", (char *[]){filters->time.text, NULL}}};
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (char **value = lists[i].values; value && *value; value++)
            g_string_append_printf(text, "%s--%s %s", text->len ? " " : "", lists[i].option,
                                   *value);
    return g_string_free(text, FALSE);
}

/* A trace has one thread for each process, unless it was made with --separate-threads. */
static bool check_graph_threads(const struct ts_profile *profile, const struct ts_filters *filters,
                                GError **error)
{
    bool known = ts_graph_has_threads(profile);
    for (uint32_t i = 0; filters->threads && i < profile->threads->len; i++)
        known &= ts_profile_thread(profile, i)->tid &&
                 ts_profile_thread(profile, i)->tid != ts_profile_thread(profile, i)->pid;
    return known || !(filters->threads || filters->processes) ||
           ts_fail(error, "this call graph does not tell threads apart; \"truestack trace "
                          "--stacks\" saves a profile that does");
}

static bool select_all(const struct ts_profile *profile, const struct ts_filters *filters,
                       const struct selection *selection, GError **error)
{
    g_autofree bool *focus = g_new0(bool, profile->functions.count + 1);
    g_autofree bool *ignored = g_new0(bool, profile->functions.count + 1);
    g_autofree bool *processes = g_new0(bool, profile->threads->len + 1);
    if (filters->time.text && !ts_log_end_ns(profile))
        return ts_fail(error, "--time needs times, and this profile has none; \"truestack record\" "
                              "and perf.data files have them");
    if ((ts_profile_has_graph(profile) && !check_graph_threads(profile, filters, error)) ||
        !ts_mark_functions_like(profile, filters->peer, filters->focus, focus, error) ||
        !ts_mark_functions_like(profile, filters->peer, filters->ignore, ignored, error) ||
        !ts_mark_threads(profile, TS_THREADS, filters->threads, selection->threads, error) ||
        !ts_mark_threads(profile, TS_PROCESSES, filters->processes, processes, error))
        return false;
    for (uint32_t i = 0; i < profile->functions.count; i++)
        selection->marks[i] = (focus[i] ? IN_FOCUS : 0) | (ignored[i] ? IGNORED : 0);
    for (uint32_t i = 0; i < profile->threads->len; i++)
        selection->threads[i] =
            (!filters->threads || selection->threads[i]) && (!filters->processes || processes[i]);
    return true;
}

bool ts_profile_filter(struct ts_profile *profile, const struct ts_filters *filters, GError **error)
{
    g_autofree char *description = describe(filters);
    if (!*description)
        return true;
    g_autofree uint8_t *marks = g_new0(uint8_t, profile->functions.count + 1);
    g_autofree bool *threads = g_new0(bool, profile->threads->len + 1);
    struct selection selection = {marks, threads};
    if (!select_all(profile, filters, &selection, error))
        return false;
    uint64_t before = ts_profile_total(profile), end_ns = ts_log_end_ns(profile);
    if (ts_profile_has_graph(profile)) {
        if (filters->threads || filters->processes)
            filter_graph_threads(profile, threads);
        if (filters->focus)
            filter_graph(profile, marks, IN_FOCUS);
        if (filters->ignore)
            filter_graph(profile, marks, IGNORED);
    }
    filter_stacks(profile, &selection, filters->focus);
    if (filters->time.text)
        ts_profile_keep_times(profile, filters->time.from_ns, filters->time.to_ns);
    uint64_t after = ts_profile_total(profile);
    if (before && !after && filters->time.text)
        return ts_fail(
            error, "nothing is left after %s; the profile has times up to %.3f s, in steps of %g s",
            description, (double)end_ns / 1e9, (double)profile->slot_ns / 1e9);
    /* What is left of a call graph may truly have none of a rare event. */
    if (before && !after && !profile->costs.count)
        return ts_fail(error, "nothing is left after %s", description);

    ts_profile_note(profile, "%s keeps %.1f%% of the profile. Shares are of that part.",
                    description, ts_percent(after, before));
    return true;
}
