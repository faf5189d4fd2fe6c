#include "profile/spots.h"

#include "profile/preorder.h"

struct gatherer {
    const struct ts_profile *profile;
    const struct ts_graph *graph;
    enum ts_spot_grain grain;
    TS_INTERNED(struct ts_spot) spots;
};

/* NULL if the place is not known. */
static struct ts_spot *spot_at(struct gatherer *gatherer, uint32_t location, uint32_t function,
                               const struct ts_profile_frame *frame)
{
    uint64_t address = gatherer->profile->locations.items[location].address;
    if (gatherer->grain == TS_BY_ADDRESS ? !address : !frame->line)
        return NULL;
    struct ts_spot spot = {gatherer->grain == TS_BY_ADDRESS ? address : 0, frame->file, function,
                           frame->line, .location = location};
    uint32_t index = ts_intern(&gatherer->spots, &spot, line);
    return &gatherer->spots.items[index];
}

static void add_stacks(struct gatherer *gatherer)
{
    const struct ts_profile *profile = gatherer->profile;
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        /* Where in a tail caller it jumped is not known. */
        if (!context->depth || profile->locations.items[context->location].kind == TS_LOCATION_TAIL)
            continue;
        uint64_t self = context->self;
        for (const struct ts_profile_frame *frame = ts_location_frame(profile, context->location);
             frame; frame = ts_outer_frame(profile, frame), self = 0) {
            struct ts_spot *spot = spot_at(gatherer, context->location, frame->function, frame);
            if (!spot)
                continue;
            spot->self += self;
            if (ts_is_outermost(&tree, i, &spot->seen_until))
                spot->inclusive += context->total;
        }
    }
}

/* In a cycle, a call's cost holds the inner activations of the caller, whose self cost is counted
 * too. So no spot may exceed its function. */
static void add_exact(struct gatherer *gatherer, uint32_t location, uint64_t self, uint64_t called)
{
    uint32_t function = ts_location_function(gatherer->profile, location);
    uint64_t most = gatherer->graph->functions[function].inclusive;
    struct ts_spot *spot = self || called ? spot_at(gatherer, location, function,
                                                    ts_location_frame(gatherer->profile, location))
                                          : NULL;
    if (spot) {
        spot->self += self;
        spot->inclusive = MIN(most, spot->inclusive + self + MIN(most, called));
    }
}

static void add_graph(struct gatherer *gatherer)
{
    const struct ts_profile *profile = gatherer->profile;
    const struct ts_metric *metric = ts_shown_metric(profile);
    for (uint32_t i = 0; i < profile->costs.count; i++)
        add_exact(gatherer, profile->costs.items[i].location, ts_column_at(&metric->costs, i), 0);
    for (uint32_t i = 0; i < profile->arcs.count; i++) {
        const struct ts_arc *arc = &profile->arcs.items[i];
        if (ts_location_function(profile, arc->site) != ts_location_function(profile, arc->target))
            add_exact(gatherer, arc->site, 0, ts_column_at(&metric->arcs, i));
    }
}

static int compare_spots(const void *left, const void *right)
{
    const struct ts_spot *a = left, *b = right;
    if (a->function != b->function)
        return TS_FALLING(b->function, a->function);
    if (a->address != b->address)
        return TS_FALLING(b->address, a->address);
    return a->file != b->file ? strcmp(a->file, b->file) : TS_FALLING(b->line, a->line);
}

static bool knows_places(const struct ts_profile *profile, enum ts_spot_grain grain)
{
    bool known = grain == TS_BY_ADDRESS;
    for (uint32_t i = 0; i < profile->frames.count && !known; i++)
        known = profile->frames.items[i].line;
    return known;
}

GArray *ts_spots_of(const struct ts_graph *graph, enum ts_spot_grain grain)
{
    const struct ts_profile *profile = graph->profile;
    struct gatherer gatherer = {profile, graph, .grain = grain};
    if (knows_places(profile, grain))
        (ts_profile_has_graph(profile) ? add_graph : add_stacks)(&gatherer);
    GArray *spots = g_array_new(FALSE, FALSE, sizeof(struct ts_spot));
    g_array_append_vals(spots, gatherer.spots.items, gatherer.spots.count);
    ts_intern_deinit(&gatherer.spots.table);
    g_array_sort(spots, compare_spots);
    return spots;
}
