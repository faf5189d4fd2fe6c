#include "profile/rebuild.h"

void ts_rebuild_restart(struct ts_profile *profile, struct ts_rebuild *rebuild)
{
    ts_profile_reset_nodes(profile);
    for (uint32_t i = 0; i < rebuild->count; i++)
        rebuild->map[i] = rebuild->nodes[i].parent == TS_NONE
                              ? ts_profile_thread(profile, rebuild->nodes[i].location)->root
                              : TS_NONE;
}

struct ts_rebuild ts_rebuild_begin(struct ts_profile *profile)
{
    struct ts_rebuild rebuild = {g_steal_pointer(&profile->nodes.items), profile->nodes.count,
                                 g_new(uint32_t, profile->nodes.count)};
    profile->nodes.capacity = 0;
    ts_rebuild_restart(profile, &rebuild);
    return rebuild;
}

void ts_profile_move_weights(struct ts_profile *profile, const uint32_t *map)
{
    TS_EACH_METRIC (metric, profile) {
        ts_column_remap(&metric->weights, map);
        uint32_t kept = 0;
        for (uint32_t i = 0; i < metric->log.count; i++) {
            struct ts_log_entry entry = metric->log.items[i];
            if ((entry.node = map[entry.node]) != TS_NONE)
                metric->log.items[kept++] = entry;
        }
        metric->log.count = kept;
    }
}

void ts_rebuild_end(struct ts_profile *profile, struct ts_rebuild *rebuild)
{
    g_free(rebuild->nodes);
    /* Mostly no more nodes are added, and the index is as large as they are. */
    ts_intern_deinit(&profile->branches.table);
    profile->lacks_branches = true;
    ts_profile_move_weights(profile, rebuild->map);
    for (uint32_t i = 0; i < profile->held.count; i++)
        if (profile->held.items[i] != TS_NONE)
            profile->held.items[i] = rebuild->map[profile->held.items[i]];
    g_free(rebuild->map);
}

void ts_profile_map_stacks(struct ts_profile *profile, const uint32_t *map)
{
    struct ts_rebuild rebuild = ts_rebuild_begin(profile);
    for (uint32_t i = 0; i < rebuild.count; i++) {
        struct ts_node node = rebuild.nodes[i];
        if (node.parent == TS_NONE)
            continue;
        uint32_t parent = rebuild.map[node.parent];
        uint32_t location = map[node.location];
        /* A stack keeps its first frame, so that its weight has a place. */
        if (location == TS_NONE && profile->nodes.items[parent].parent == TS_NONE)
            location = node.location;
        rebuild.map[i] = location == TS_NONE ? parent : ts_profile_child(profile, parent, location);
    }
    ts_rebuild_end(profile, &rebuild);
}

static uint32_t moved(const uint32_t *map, uint32_t location)
{
    return map ? map[location] : location;
}

/* `kept` is by row, or NULL for all. */
static void map_costs(struct ts_profile *profile, const uint32_t *map, const bool *kept)
{
    __auto_type costs = profile->costs;
    profile->costs.table = (struct ts_intern_table){0};
    g_autofree uint32_t *rows = g_new(uint32_t, costs.count);
    for (uint32_t i = 0; i < costs.count; i++)
        rows[i] = kept && !kept[i] ? TS_NONE
                                   : ts_profile_cost(profile, costs.items[i].thread,
                                                     moved(map, costs.items[i].location));
    TS_EACH_METRIC (metric, profile)
        ts_column_remap(&metric->costs, rows);
    ts_intern_deinit(&costs.table);
}

static void map_arcs(struct ts_profile *profile, const uint32_t *map, const bool *kept)
{
    __auto_type arcs = profile->arcs;
    profile->arcs.table = (struct ts_intern_table){0};
    g_autofree uint32_t *rows = g_new(uint32_t, arcs.count);
    for (uint32_t i = 0; i < arcs.count; i++) {
        struct ts_arc arc = arcs.items[i];
        arc.site = moved(map, arc.site);
        arc.target = moved(map, arc.target);
        rows[i] = kept[i] ? ts_profile_arc(profile, arc) : TS_NONE;
    }
    TS_EACH_METRIC (metric, profile)
        ts_column_remap(&metric->arcs, rows);
    ts_intern_deinit(&arcs.table);
}

static void map_jumps(struct ts_profile *profile, const uint32_t *map)
{
    __auto_type jumps = profile->jumps;
    profile->jumps.table = (struct ts_intern_table){0};
    for (uint32_t i = 0; i < jumps.count; i++) {
        struct ts_jump jump = jumps.items[i];
        jump.site = moved(map, jump.site);
        jump.target = moved(map, jump.target);
        if (jump.executed)
            ts_profile_add_jump(profile, jump);
    }
    ts_intern_deinit(&jumps.table);
}

void ts_profile_map_graph(struct ts_profile *profile, const uint32_t *map,
                          bool (*drops)(const struct ts_profile *, const struct ts_arc *))
{
    g_autofree bool *kept = g_new(bool, profile->arcs.count);
    for (uint32_t i = 0; i < profile->arcs.count; i++) {
        struct ts_arc arc = profile->arcs.items[i];
        arc.site = moved(map, arc.site);
        arc.target = moved(map, arc.target);
        kept[i] = !drops || !drops(profile, &arc);
    }
    map_costs(profile, map, NULL);
    map_arcs(profile, map, kept);
    map_jumps(profile, map);
}

void ts_profile_drop_empty_rows(struct ts_profile *profile)
{
    g_autofree bool *costs = g_new0(bool, profile->costs.count);
    g_autofree bool *arcs = g_new0(bool, profile->arcs.count);
    TS_EACH_METRIC (metric, profile) {
        for (uint32_t i = 0; i < profile->costs.count; i++)
            costs[i] |= ts_column_at(&metric->costs, i) != 0;
        for (uint32_t i = 0; i < profile->arcs.count; i++)
            arcs[i] |= ts_column_at(&metric->arcs, i) || profile->arcs.items[i].calls;
    }
    map_costs(profile, NULL, costs);
    map_arcs(profile, NULL, arcs);
    map_jumps(profile, NULL);
}
