#include "profile/simplify.h"

#include "profile/convert.h"
#include "profile/graph.h"
#include "profile/preorder.h"
#include "profile/rebuild.h"

static void drop_inlined(struct ts_profile *profile)
{
    uint32_t count = profile->locations.count;
    g_autofree uint32_t *map = g_new(uint32_t, count);
    for (uint32_t i = 0; i < count; i++) {
        struct ts_location location = profile->locations.items[i];
        while (profile->frames.items[location.frame].depth)
            location.frame = profile->frames.items[location.frame].outer;
        map[i] = location.kind == TS_LOCATION_INLINED
                     ? TS_NONE
                     : ts_intern(&profile->locations, &location, frame);
    }
    ts_profile_map_stacks(profile, map);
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

static bool is_within_function(const struct ts_profile *profile, const struct ts_arc *arc)
{
    return ts_location_function(profile, arc->site) == ts_location_function(profile, arc->target);
}

static void collapse_recursion(struct ts_profile *profile)
{
    g_auto(ts_preorder) tree = ts_preorder_of_all(profile);
    g_autofree uint32_t *seen_until = g_new0(uint32_t, profile->functions.count);
    struct collapse collapse = {profile, tree, seen_until};
    struct ts_rebuild rebuild = ts_rebuild_begin(profile);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        if (context->depth)
            rebuild.map[context->node] =
                add_collapsed(&collapse, i, rebuild.map[tree.contexts[context->parent].node],
                              profile->locations.items[context->location].frame);
    }
    ts_rebuild_end(profile, &rebuild);
    ts_profile_map_graph(profile, NULL, is_within_function);
}

void ts_profile_simplify(struct ts_profile *profile, struct ts_simplifications wanted)
{
    if (wanted.no_inline)
        drop_inlined(profile);
    if (wanted.collapse_recursion)
        collapse_recursion(profile);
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

static bool is_within_other(const struct ts_profile *profile, const struct ts_arc *arc)
{
    return arc->site == arc->target &&
           profile->locations.items[arc->site].kind == TS_LOCATION_MARKER;
}

static void hide_in_stacks(struct ts_profile *profile, const uint32_t *map, uint32_t other)
{
    struct ts_rebuild rebuild = ts_rebuild_begin(profile);
    for (uint32_t i = 0; i < rebuild.count; i++) {
        if (rebuild.nodes[i].parent == TS_NONE)
            continue;
        uint32_t location = rebuild.nodes[i].location, node = rebuild.map[rebuild.nodes[i].parent];
        if (map[location] != other)
            node = ts_profile_child(profile, node, map[location]);
        const struct ts_node *last = &profile->nodes.items[node];
        bool is_hidden = map[location] != location || location == other;
        if (is_hidden && (last->parent == TS_NONE || last->location != other))
            node = ts_profile_child(profile, node, other);
        rebuild.map[i] = node;
    }
    ts_rebuild_end(profile, &rebuild);
}

void ts_profile_hide_small(struct ts_profile *profile, double percent)
{
    uint32_t other = ts_profile_marker(profile, TS_OTHER), count = profile->locations.count;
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
    ts_profile_map_graph(profile, map, is_within_other);
    hide_in_stacks(profile, map, other);
}
