#include "profile/merge.h"

#include <math.h>

/* For each index of the source, the index of the same thing in the destination. */
struct maps {
    uint32_t *modules, *functions, *frames, *locations;
};

static uint32_t mapped(const uint32_t *map, uint32_t index)
{
    return index == TS_NONE ? TS_NONE : map[index];
}

static void add_modules(struct ts_profile *into, const struct ts_profile *from, uint32_t *map)
{
    for (uint32_t i = 0; i < from->modules.count; i++) {
        const struct ts_profile_module *module = &from->modules.items[i];
        uint32_t known = into->modules.count;
        map[i] = ts_profile_module(into, module->path, module->build_id);
        struct ts_profile_module *added = &into->modules.items[map[i]];
        added->binary = module->binary;
        added->named_here = module->named_here && (map[i] == known || added->named_here);
    }
}

static void add_locations(struct ts_profile *into, const struct ts_profile *from,
                          const struct maps *maps)
{
    add_modules(into, from, maps->modules);
    for (uint32_t i = 0; i < from->functions.count; i++) {
        const struct ts_profile_function *function = &from->functions.items[i];
        maps->functions[i] = ts_profile_function(into, mapped(maps->modules, function->module),
                                                 function->name, function->file, function->line);
    }
    for (uint32_t i = 0; i < from->frames.count; i++) {
        const struct ts_profile_frame *frame = &from->frames.items[i];
        maps->frames[i] = ts_profile_frame(into, mapped(maps->frames, frame->outer),
                                           maps->functions[frame->function],
                                           ts_profile_string(into, frame->file), frame->line);
    }
    for (uint32_t i = 0; i < from->locations.count; i++) {
        struct ts_location location = from->locations.items[i];
        location.module = mapped(maps->modules, location.module);
        location.frame = mapped(maps->frames, location.frame);
        maps->locations[i] = ts_intern(&into->locations, &location, frame);
    }
}

static void add_stacks(struct ts_profile *into, const struct ts_profile *from,
                       const uint32_t *locations)
{
    /* Threads with the same ids and names are one, as when a run was saved in several parts. */
    TS_INTERNED(struct ts_profile_thread) threads = {0};
    for (uint32_t i = 0; i < into->threads->len; i++)
        ts_intern(&threads, ts_profile_thread(into, i), process_name);
    g_autofree uint32_t *nodes = g_new(uint32_t, from->nodes.count);
    for (uint32_t i = 0; i < from->nodes.count; i++) {
        const struct ts_node *node = &from->nodes.items[i];
        if (node->parent == TS_NONE) {
            struct ts_profile_thread thread = *ts_profile_thread(from, node->location);
            thread.name = ts_profile_string(into, thread.name);
            thread.process_name = ts_profile_string(into, thread.process_name);
            uint32_t known = ts_intern_find(&threads, &thread, process_name);
            if (known == TS_NONE)
                ts_profile_add_thread(into, thread.pid, thread.tid, thread.name,
                                      thread.process_name);
            nodes[i] = known == TS_NONE ? into->nodes.count - 1 : threads.items[known].root;
        } else {
            nodes[i] = ts_profile_child(into, nodes[node->parent], locations[node->location]);
        }
        ts_profile_add_weight(into, nodes[i], node->weight);
    }
    ts_intern_deinit(&threads.table);
}

static void add_graph(struct ts_profile *into, const struct ts_profile *from,
                      const uint32_t *locations)
{
    for (uint32_t i = 0; i < from->costs.count; i++)
        ts_profile_add_cost(into, locations[from->costs.items[i].location],
                            from->costs.items[i].self);
    for (uint32_t i = 0; i < from->arcs.count; i++) {
        const struct ts_arc *arc = &from->arcs.items[i];
        ts_profile_add_arc(into, locations[arc->site], locations[arc->target], arc->is_tail,
                           arc->calls, arc->inclusive);
    }
}

static void join_text(struct ts_profile *into, const char **text, const char *other)
{
    if (!**text)
        *text = ts_profile_string(into, other);
    else if (*other && !g_str_equal(*text, other))
        *text = ts_profile_string(into, "(several)");
}

static void add_run(struct ts_profile *into, const struct ts_profile *from)
{
    struct ts_run *run = &into->run;
    const struct ts_run *other = &from->run;
    join_text(into, &run->command, other->command);
    join_text(into, &run->event, other->event);
    join_text(into, &run->capture, other->capture);
    join_text(into, &run->architecture, other->architecture);
    if (!run->period_ns)
        run->period_ns = other->period_ns;
    if (!run->start_ns || (other->start_ns && other->start_ns < run->start_ns))
        run->start_ns = other->start_ns;
    run->duration_ns += other->duration_ns;
    run->lost_samples += other->lost_samples;
    run->unsampled_ns += other->unsampled_ns;
    run->calls_unknown |= other->calls_unknown;
    run->foreign |= other->foreign;
    run->stacks_estimated |= other->stacks_estimated;
    for (unsigned i = 0; i < from->notes->len; i++)
        ts_profile_note(into, "%s", (const char *)from->notes->pdata[i]);
    for (uint32_t i = 0; i < from->remedies.count; i++)
        ts_profile_set_remedy(into, from->remedies.items[i].reason, from->remedies.items[i].advice);
}

static void add_profile(struct ts_profile *into, const struct ts_profile *from)
{
    g_autofree uint32_t *modules = g_new(uint32_t, from->modules.count);
    g_autofree uint32_t *functions = g_new(uint32_t, from->functions.count);
    g_autofree uint32_t *frames = g_new(uint32_t, from->frames.count);
    g_autofree uint32_t *locations = g_new(uint32_t, from->locations.count);
    add_locations(into, from, &(struct maps){modules, functions, frames, locations});
    add_stacks(into, from, locations);
    add_graph(into, from, locations);
    add_run(into, from);
}

struct ts_profile *ts_profile_copy(const struct ts_profile *profile)
{
    struct ts_profile *copy = ts_profile_create(profile->run.unit);
    add_profile(copy, profile);
    return copy;
}

/* Carries what rounding leaves over, so that many small weights add up to the right total. */
static uint64_t scale_weight(uint64_t weight, double factor, double *left_over)
{
    double exact = (double)weight * factor + *left_over, rounded = floor(exact + 0.5);
    *left_over = exact - rounded;
    return (uint64_t)rounded;
}

static bool rescale(struct ts_profile *profile, uint64_t period_ns, GError **error)
{
    double factor = (double)profile->run.period_ns / (double)period_ns, left_over = 0;
    if ((double)ts_profile_total(profile) * factor > (double)TS_MAX_TOTAL)
        return ts_fail(error, "their sampling rates are too far apart");
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        if (profile->nodes.items[i].weight)
            profile->nodes.items[i].weight =
                scale_weight(profile->nodes.items[i].weight, factor, &left_over);
    for (uint32_t i = 0; i < profile->costs.count; i++)
        profile->costs.items[i].self =
            scale_weight(profile->costs.items[i].self, factor, &left_over);
    for (uint32_t i = 0; i < profile->arcs.count; i++)
        profile->arcs.items[i].inclusive =
            (uint64_t)MIN((double)profile->arcs.items[i].inclusive * factor, (double)TS_MAX_TOTAL);
    ts_profile_note(profile, "Samples taken at %.0f Hz were scaled to %.0f Hz.",
                    1e9 / (double)profile->run.period_ns, 1e9 / (double)period_ns);
    profile->run.period_ns = period_ns;
    return true;
}

bool ts_profiles_make_comparable(struct ts_profile *a, struct ts_profile *b, GError **error)
{
    static const double same_rate = 1.01;
    if (!g_str_equal(a->run.unit, b->run.unit))
        return ts_fail(error, "one counts %s and the other %s", a->run.unit, b->run.unit);
    if (g_str_equal(a->run.event, "wall") != g_str_equal(b->run.event, "wall") && *a->run.event &&
        *b->run.event)
        return ts_fail(error, "only one of them is of wall-clock time");
    struct ts_profile *fine = a->run.period_ns < b->run.period_ns ? a : b;
    struct ts_profile *coarse = fine == a ? b : a;
    return !fine->run.period_ns ||
           (double)coarse->run.period_ns < (double)fine->run.period_ns * same_rate ||
           rescale(coarse, fine->run.period_ns, error);
}

bool ts_profile_merge(struct ts_profile *into, struct ts_profile *from, GError **error)
{
    if ((ts_profile_has_graph(into) && ts_profile_has_stacks(from)) ||
        (ts_profile_has_graph(from) && ts_profile_has_stacks(into)))
        return ts_fail(error, "one holds stacks and the other a call graph");
    if (!ts_profiles_make_comparable(into, from, error))
        return false;
    if (ts_profile_total(into) + ts_profile_total(from) > TS_MAX_TOTAL)
        return ts_fail(error, "their costs add up to more than 2^62");
    add_profile(into, from);
    return true;
}
