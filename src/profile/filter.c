#include "profile/filter.h"

#include "profile/convert.h"
#include "profile/graph.h"
#include "profile/preorder.h"

enum { IN_FOCUS = 1, IGNORED = 2 };

static bool mark_pattern(const struct ts_profile *profile, const char *pattern, uint8_t mark,
                         uint8_t *marks, GError **error)
{
    bool is_name = false;
    for (uint32_t i = 0; i < profile->functions.count; i++)
        if (g_str_equal(profile->functions.items[i].name, pattern)) {
            marks[i] |= mark;
            is_name = true;
        }
    if (is_name)
        return true;
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_RAW, 0, error);
    if (!regex) {
        g_prefix_error(error,
                       "no function is called \"%s\", and it is no regular expression: ", pattern);
        return false;
    }
    for (uint32_t i = 0; i < profile->functions.count; i++)
        if (g_regex_match(regex, profile->functions.items[i].name, 0, NULL))
            marks[i] |= mark;
    return true;
}

static bool mark_functions(const struct ts_profile *profile, char **patterns, uint8_t mark,
                           uint8_t *marks, GError **error)
{
    for (; patterns && *patterns; patterns++)
        if (!mark_pattern(profile, *patterns, mark, marks, error))
            return false;
    return true;
}

static uint8_t marks_at(const struct ts_profile *profile, const uint8_t *marks, uint32_t location)
{
    uint8_t found = 0;
    for (const struct ts_profile_frame *frame = ts_location_frame(profile, location); frame;
         frame = ts_outer_frame(profile, frame))
        found |= marks[frame->function];
    return found;
}

static bool is_listed(char **list, uint32_t id, const char *name)
{
    g_autofree char *number = g_strdup_printf("%u", id);
    return !list || g_strv_contains((const char *const *)list, name) ||
           g_strv_contains((const char *const *)list, number);
}

/* Parents come first, so each node can inherit what was found below it. */
static void filter_stacks(struct ts_profile *profile, const struct ts_filters *filters,
                          const uint8_t *marks)
{
    g_autofree uint8_t *found = g_new(uint8_t, profile->nodes.count);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        struct ts_node *node = &profile->nodes.items[i];
        if (node->parent == TS_NONE) {
            const struct ts_profile_thread *thread = ts_profile_thread(profile, node->location);
            bool wanted = is_listed(filters->threads, thread->tid, thread->name) &&
                          is_listed(filters->processes, thread->pid, thread->process_name);
            found[i] = (wanted ? 0 : IGNORED) | (filters->focus ? 0 : IN_FOCUS);
        } else {
            found[i] = found[node->parent] | marks_at(profile, marks, node->location);
        }
        if (found[i] != IN_FOCUS)
            node->weight = 0;
    }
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

/* Keeps the cost that passes through a marked function, or for IGNORED the rest. */
static void filter_graph(struct ts_profile *profile, const uint8_t *marks, uint8_t mark)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    g_autofree struct reach *reach = find_reach(&graph, marks, mark);
    __auto_type costs = profile->costs;
    __auto_type arcs = profile->arcs;
    profile->costs.table = profile->arcs.table = (struct ts_intern_table){0};
    bool keep = mark == IN_FOCUS, estimated = false;
    for (uint32_t i = 0; i < costs.count; i++) {
        double share = reach[ts_location_function(profile, costs.items[i].location)].from_callers;
        uint64_t self = part_of(costs.items[i].self, keep ? share : 1 - share);
        estimated |= self && self != costs.items[i].self;
        if (self)
            ts_profile_add_cost(profile, costs.items[i].location, self);
    }
    for (uint32_t i = 0; i < arcs.count; i++) {
        const struct ts_arc *arc = &arcs.items[i];
        double above = reach[ts_location_function(profile, arc->site)].from_callers;
        double below = reach[ts_location_function(profile, arc->target)].in_callees;
        double share = above + (1 - above) * below;
        double calls = keep ? (below > 0 ? 1 : above) : (below < 1 ? 1 - above : 0);
        if (calls > 0)
            ts_profile_add_arc(profile, arc->site, arc->target, arc->is_tail,
                               part_of(arc->calls, calls),
                               part_of(arc->inclusive, keep ? share : 1 - share));
    }
    if (estimated)
        ts_profile_note(profile, "A call graph has no stacks, so what a filter keeps of a function "
                                 "with several callers is an estimate.");
    ts_intern_deinit(&costs.table);
    ts_intern_deinit(&arcs.table);
}

struct collapse {
    struct ts_profile *profile;
    struct ts_preorder tree;
    uint32_t *seen_until; /* By function. */
};

static uint32_t add_collapsed(struct collapse *collapse, uint32_t index, uint32_t node,
                              uint32_t frame)
{
    struct ts_profile *profile = collapse->profile;
    struct ts_profile_frame source = profile->frames.items[frame];
    if (source.depth)
        node = add_collapsed(collapse, index, node, source.outer);
    uint32_t location =
        ts_profile_isolate_frame(profile, collapse->tree.contexts[index].location, frame);
    if (ts_is_outermost(&collapse->tree, index, &collapse->seen_until[source.function]))
        return ts_profile_child(profile, node, location);
    for (struct ts_node old = profile->nodes.items[node]; old.parent != TS_NONE;
         old = profile->nodes.items[old.parent]) {
        if (ts_location_frame(profile, old.location)->function != source.function)
            continue;
        struct ts_location merged = profile->locations.items[location];
        merged.kind = profile->locations.items[old.location].kind;
        return ts_profile_child(profile, old.parent,
                                ts_intern(&profile->locations, &merged, frame));
    }
    return ts_profile_child(profile, node, location);
}

static void collapse_stacks(struct ts_profile *profile)
{
    g_auto(ts_preorder) tree = ts_preorder_take(profile);
    g_autofree uint32_t *seen_until = g_new0(uint32_t, profile->functions.count);
    g_autofree uint32_t *path = g_new(uint32_t, tree.max_depth + 1);
    struct collapse collapse = {profile, tree, seen_until};
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        uint32_t depth = context->depth;
        path[depth] = depth ? add_collapsed(&collapse, i, path[depth - 1],
                                            profile->locations.items[context->location].frame)
                            : ts_profile_thread(profile, context->location)->root;
        ts_profile_add_weight(profile, path[depth], context->self);
    }
}

/* Moves costs and arcs to other locations, if there is a `map`, and drops arcs within a function.
 */
static void rewrite_graph(struct ts_profile *profile, const uint32_t *map, uint32_t only_function)
{
    __auto_type costs = profile->costs;
    __auto_type arcs = profile->arcs;
    profile->costs.table = profile->arcs.table = (struct ts_intern_table){0};
    for (uint32_t i = 0; i < costs.count; i++) {
        const struct ts_cost *cost = &costs.items[i];
        ts_profile_add_cost(profile, map ? map[cost->location] : cost->location, cost->self);
    }
    for (uint32_t i = 0; i < arcs.count; i++) {
        const struct ts_arc *arc = &arcs.items[i];
        uint32_t site = map ? map[arc->site] : arc->site;
        uint32_t target = map ? map[arc->target] : arc->target;
        uint32_t caller = ts_location_function(profile, site);
        if (caller != ts_location_function(profile, target) || (map && caller != only_function))
            ts_profile_add_arc(profile, site, target, arc->is_tail, arc->calls, arc->inclusive);
    }
    ts_intern_deinit(&costs.table);
    ts_intern_deinit(&arcs.table);
}

static char *describe(const struct ts_filters *filters)
{
    const struct {
        const char *option;
        char **values;
    } lists[] = {{"focus", filters->focus},
                 {"ignore", filters->ignore},
                 {"thread", filters->threads},
                 {"process", filters->processes}};
    GString *text = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++)
        for (char **value = lists[i].values; value && *value; value++)
            g_string_append_printf(text, "%s--%s %s", text->len ? " " : "", lists[i].option,
                                   *value);
    return g_string_free(text, FALSE);
}

static bool select_part(struct ts_profile *profile, const struct ts_filters *filters,
                        GError **error)
{
    g_autofree char *description = describe(filters);
    if (!*description)
        return true;
    g_autofree uint8_t *marks = g_new0(uint8_t, profile->functions.count);
    if (!mark_functions(profile, filters->focus, IN_FOCUS, marks, error) ||
        !mark_functions(profile, filters->ignore, IGNORED, marks, error))
        return false;
    uint64_t before = ts_profile_total(profile);
    if (ts_profile_has_graph(profile)) {
        if (filters->threads || filters->processes)
            return ts_fail(error, "a call graph does not tell threads apart; \"truestack trace "
                                  "--stacks\" saves a profile that does");
        if (filters->focus)
            filter_graph(profile, marks, IN_FOCUS);
        if (filters->ignore)
            filter_graph(profile, marks, IGNORED);
    }
    filter_stacks(profile, filters, marks);
    uint64_t after = ts_profile_total(profile);
    if (before && !after)
        return ts_fail(error,
                       "nothing is left after %s; a report without it lists the functions, "
                       "and \"-f tree --threads\" the threads",
                       description);
    ts_profile_note(profile, "%s keeps %.1f%% of the profile. Shares are of that part.",
                    description, ts_percent(after, before));
    return true;
}

bool ts_profile_filter(struct ts_profile *profile, const struct ts_filters *filters, GError **error)
{
    if (!select_part(profile, filters, error))
        return false;
    if (filters->collapse_recursion) {
        collapse_stacks(profile);
        rewrite_graph(profile, NULL, TS_NONE);
    }
    return true;
}

/* The innermost frame at `location` that is large enough, or TS_NONE. */
static uint32_t large_frame(const struct ts_graph *graph, uint32_t location, double percent)
{
    const struct ts_profile *profile = graph->profile;
    bool exact = ts_profile_has_graph(profile);
    uint32_t kept = profile->locations.items[location].frame;
    for (uint32_t at = kept; at != TS_NONE; at = profile->frames.items[at].outer) {
        const struct ts_profile_frame *frame = &profile->frames.items[at];
        if (!(exact && frame->depth) &&
            ts_percent(graph->functions[frame->function].inclusive, graph->total) < percent)
            kept = frame->outer;
    }
    return kept;
}

void ts_profile_hide_small(struct ts_profile *profile, double percent)
{
    uint32_t other = ts_profile_marker(profile, "[other]"), count = profile->locations.count;
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    g_autofree uint32_t *map = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++) {
        struct ts_location location = profile->locations.items[i];
        location.frame = large_frame(&graph, i, percent);
        if (location.kind == TS_LOCATION_CUT || location.frame == profile->locations.items[i].frame)
            map[i] = i;
        else
            map[i] = location.frame == TS_NONE ? other
                                               : ts_intern(&profile->locations, &location, frame);
    }
    rewrite_graph(profile, map, ts_location_function(profile, other));
    g_auto(ts_preorder) tree = ts_preorder_take(profile);
    g_autofree uint32_t *path = g_new(uint32_t, tree.max_depth + 1);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        uint32_t depth = context->depth, location = context->location;
        uint32_t node = depth ? path[depth - 1] : ts_profile_thread(profile, location)->root;
        if (depth && map[location] != other)
            node = ts_profile_child(profile, node, map[location]);
        bool is_hidden = depth && (map[location] != location || location == other);
        bool after_other = depth > 1 && profile->nodes.items[node].location == other;
        if (is_hidden && !after_other)
            node = ts_profile_child(profile, node, other);
        ts_profile_add_weight(profile, path[depth] = node, context->self);
    }
}
