#include "profile/merge.h"

#include "profile/time_log.h"
#include "profile/units.h"

/* For each index of the source, the index of the same thing in the destination. */
struct maps {
    uint32_t *modules, *functions, *frames, *locations;
    const uint32_t *metrics;
    uint32_t *threads;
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

/* Threads with the same ids and names are one, as when a run was saved in several parts. */
static void add_threads(struct ts_profile *into, const struct ts_profile *from, uint32_t *map)
{
    struct known_ids {
        struct ts_profile_thread thread;
        uint32_t index;
    };
    TS_INTERNED(struct known_ids) threads = {0};
    for (uint32_t i = 0; i < into->threads->len; i++)
        ts_intern(&threads, (&(struct known_ids){*ts_profile_thread(into, i), i}), thread.command);
    for (uint32_t i = 0; i < from->threads->len; i++) {
        struct known_ids key = {.thread = *ts_profile_thread(from, i)};
        struct ts_profile_thread *thread = &key.thread;
        thread->name = ts_profile_string(into, thread->name);
        thread->process_name = ts_profile_string(into, thread->process_name);
        thread->command = ts_profile_string(into, thread->command);
        uint32_t known = ts_intern_find(&threads, &key, thread.command);
        map[i] = known != TS_NONE ? threads.items[known].index
                                  : ts_profile_add_thread(into, thread->pid, thread->tid,
                                                          thread->name, thread->process_name);
        ts_profile_thread(into, map[i])->command = thread->command;
    }
    ts_intern_deinit(&threads.table);
}

static void add_stacks(struct ts_profile *into, const struct ts_profile *from,
                       const struct maps *maps, uint64_t delay_ns)
{
    g_autofree uint32_t *nodes = g_new(uint32_t, from->nodes.count);
    for (uint32_t i = 0; i < from->nodes.count; i++) {
        const struct ts_node *node = &from->nodes.items[i];
        nodes[i] =
            node->parent == TS_NONE
                ? ts_profile_thread(into, maps->threads[node->location])->root
                : ts_profile_child(into, nodes[node->parent], maps->locations[node->location]);
    }
    if (from->slot_ns)
        ts_log_widen(into, from->slot_ns);
    for (uint32_t m = 0; m < from->metrics.count; m++) {
        const struct ts_metric *metric = &from->metrics.items[m];
        ts_column_add_mapped(&into->metrics.items[maps->metrics[m]].weights, &metric->weights,
                             nodes);
        for (uint32_t i = 0; i < metric->log.count; i++) {
            const struct ts_log_entry *entry = &metric->log.items[i];
            ts_log_add(into, nodes[entry->node], maps->metrics[m],
                       delay_ns + entry->slot * from->slot_ns, entry->amount);
        }
    }
}

/* A recorder waits while its profile is copied, so this hashes nothing. */
static void copy_stacks(struct ts_profile *copy, const struct ts_profile *from,
                        const struct maps *maps)
{
    copy->nodes.items = g_renew(struct ts_node, copy->nodes.items, from->nodes.count);
    copy->nodes.count = copy->nodes.capacity = from->nodes.count;
    copy->lacks_branches = true;
    for (uint32_t i = 0; i < from->nodes.count; i++) {
        struct ts_node *node = &copy->nodes.items[i];
        *node = from->nodes.items[i];
        if (node->parent == TS_NONE)
            ts_profile_thread(copy, node->location)->root = i;
        else
            node->location = maps->locations[node->location];
    }
    copy->slot_ns = from->slot_ns;
    copy->log_count = from->log_count;
    for (uint32_t m = 0; m < from->metrics.count; m++) {
        const struct ts_metric *old = &from->metrics.items[m];
        struct ts_metric *new = &copy->metrics.items[m];
        new->weights.count = MIN(old->weights.count, from->nodes.count);
        new->weights.items =
            g_memdup2(old->weights.items, new->weights.count * sizeof *old->weights.items);
        new->log.count = new->log.capacity = old->log.count;
        new->log.items = g_memdup2(old->log.items, old->log.count * sizeof *old->log.items);
    }
}

static void add_graph(struct ts_profile *into, const struct ts_profile *from,
                      const struct maps *maps)
{
    g_autofree uint32_t *costs = g_new(uint32_t, from->costs.count);
    g_autofree uint32_t *arcs = g_new(uint32_t, from->arcs.count);
    for (uint32_t i = 0; i < from->costs.count; i++)
        costs[i] = ts_profile_cost(into, mapped(maps->threads, from->costs.items[i].thread),
                                   maps->locations[from->costs.items[i].location]);
    for (uint32_t i = 0; i < from->arcs.count; i++) {
        struct ts_arc arc = from->arcs.items[i];
        arc.thread = mapped(maps->threads, arc.thread);
        arc.site = maps->locations[arc.site];
        arc.target = maps->locations[arc.target];
        arcs[i] = ts_profile_arc(into, arc);
    }
    for (uint32_t i = 0; i < from->jumps.count; i++) {
        struct ts_jump jump = from->jumps.items[i];
        jump.thread = mapped(maps->threads, jump.thread);
        jump.site = maps->locations[jump.site];
        jump.target = maps->locations[jump.target];
        ts_profile_add_jump(into, jump);
    }
    for (uint32_t m = 0; m < from->metrics.count; m++) {
        struct ts_metric *metric = &into->metrics.items[maps->metrics[m]];
        ts_column_add_mapped(&metric->costs, &from->metrics.items[m].costs, costs);
        ts_column_add_mapped(&metric->arcs, &from->metrics.items[m].arcs, arcs);
    }
}

static void join_text(struct ts_profile *into, const char **text, const char *other)
{
    if (!**text)
        *text = ts_profile_string(into, other);
    else if (*other && !g_str_equal(*text, other))
        *text = ts_profile_string(into, "(several)");
}

static void keep_if_equal(uint64_t *number, uint64_t other)
{
    if (*number != other)
        *number = 0;
}

static void join_runs(struct ts_profile *into, const struct ts_run *other)
{
    struct ts_run *run = &into->run;
    join_text(into, &run->command, other->command);
    join_text(into, &run->capture, other->capture);
    join_text(into, &run->architecture, other->architecture);
    join_text(into, &run->trigger, other->trigger);
    if (!*run->partial)
        run->partial = ts_profile_string(into, other->partial);
    if (!g_str_equal(run->descriptions, other->descriptions))
        run->descriptions = ts_profile_string(into, "");
    if (!run->start_ns || (other->start_ns && other->start_ns < run->start_ns))
        run->start_ns = other->start_ns;
    run->duration_ns += other->duration_ns;
    run->lost_samples += other->lost_samples;
    run->unsampled_ns += other->unsampled_ns;
    run->calls_unknown |= other->calls_unknown;
    run->foreign |= other->foreign;
    run->stacks_estimated |= other->stacks_estimated;
    run->bare_names |= other->bare_names;
    keep_if_equal(&run->pid, other->pid);
    keep_if_equal(&run->thread, other->thread);
    keep_if_equal(&run->part, other->part);
    keep_if_equal(&run->repeats_counted, other->repeats_counted);
}

static void add_profile(struct ts_profile *into, const struct ts_profile *from,
                        const uint32_t *metrics, uint64_t delay_ns, bool is_copy)
{
    g_autofree uint32_t *modules = g_new(uint32_t, from->modules.count);
    g_autofree uint32_t *functions = g_new(uint32_t, from->functions.count);
    g_autofree uint32_t *frames = g_new(uint32_t, from->frames.count);
    g_autofree uint32_t *locations = g_new(uint32_t, from->locations.count);
    g_autofree uint32_t *threads = g_new(uint32_t, from->threads->len);
    struct maps maps = {modules, functions, frames, locations, metrics, threads};
    add_locations(into, from, &maps);
    add_threads(into, from, threads);
    if (is_copy)
        copy_stacks(into, from, &maps);
    else
        add_stacks(into, from, &maps, delay_ns);
    add_graph(into, from, &maps);
    for (unsigned i = 0; i < from->notes->len; i++)
        ts_profile_note(into, "%s", (const char *)from->notes->pdata[i]);
    for (uint32_t i = 0; i < from->remedies.count; i++)
        ts_profile_set_remedy(into, from->remedies.items[i].reason, from->remedies.items[i].advice);
}

static uint32_t add_metric_like(struct ts_profile *into, const struct ts_metric *metric)
{
    uint32_t index = ts_profile_metric(into, metric->name, metric->unit, metric->period);
    into->metrics.items[index].is_derived = metric->is_derived;
    return index;
}

struct ts_profile *ts_profile_copy(const struct ts_profile *profile)
{
    struct ts_profile *copy = ts_profile_create();
    struct ts_run *run = &copy->run;
    *run = profile->run;
    const char **texts[] = {&run->command, &run->capture, &run->architecture,

                            &run->partial, &run->trigger, &run->descriptions};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        *texts[i] = ts_profile_string(copy, *texts[i]);
    g_autofree uint32_t *metrics = g_new(uint32_t, profile->metrics.count + 1);
    for (uint32_t i = 0; i < profile->metrics.count; i++)
        metrics[i] = add_metric_like(copy, &profile->metrics.items[i]);
    copy->shown = profile->shown;
    add_profile(copy, profile, metrics, 0, true);
    return copy;
}

/* Sets `map` to each metric's counterpart, or to TS_NONE. Equal names have the first choice. */
static bool pair_metrics(struct ts_profile *into, struct ts_profile *from, uint32_t *map,
                         GError **error)
{
    g_autofree bool *is_paired = g_new0(bool, into->metrics.count + 1);
    uint32_t pairs = 0;
    for (uint32_t i = 0; i < from->metrics.count; i++) {
        struct ts_metric *metric = &from->metrics.items[i];
        if ((map[i] = ts_counterpart(into, metric)) == TS_NONE)
            continue;
        struct ts_metric *other = &into->metrics.items[map[i]];
        if (is_paired[map[i]] || ts_counterpart(from, other) != i) {
            map[i] = TS_NONE;
            continue;
        }
        if (!ts_unify_metrics(other, metric, into, error))
            return false;
        if (ts_metric_total(into, other) + ts_metric_total(from, metric) > TS_MAX_TOTAL)
            return ts_fail(error, "their costs add up to more than 2^62");
        is_paired[map[i]] = true;
        pairs++;
    }
    if (!pairs && into->metrics.count && from->metrics.count)
        return ts_fail_unlike(ts_shown_metric(into), ts_shown_metric(from), error);
    if (pairs && pairs < MAX(into->metrics.count, from->metrics.count))
        ts_profile_note(into, "Some events are counted in only some of the merged profiles.");
    return true;
}

static void delay_log(struct ts_profile *profile, uint64_t delay_ns)
{
    ts_log_widen(profile, (ts_log_end_ns(profile) + delay_ns) / TS_MAX_LOG_SLOTS + 1);
    TS_EACH_METRIC (metric, profile)
        for (uint32_t i = 0; i < metric->log.count; i++)
            metric->log.items[i].slot += delay_ns / profile->slot_ns;
}

bool ts_profile_merge(struct ts_profile *into, struct ts_profile *from, GError **error)
{
    bool into_graph = ts_profile_has_graph(into), from_graph = ts_profile_has_graph(from);
    if (into_graph != from_graph && ts_profile_has_stacks(into_graph ? from : into))
        return ts_fail(error, "one holds stacks and the other a call graph");
    g_autofree uint32_t *metrics = g_new(uint32_t, from->metrics.count + 1);
    if (!pair_metrics(into, from, metrics, error))
        return false;
    for (uint32_t i = 0; i < from->metrics.count; i++)
        if (metrics[i] == TS_NONE)
            metrics[i] = add_metric_like(into, &from->metrics.items[i]);
    uint64_t own = into->run.start_ns, other = from->run.start_ns;
    if (other && other < own && into->slot_ns)
        delay_log(into, own - other);
    add_profile(into, from, metrics, own && own < other ? other - own : 0, false);
    join_runs(into, &from->run);
    return true;
}
