#include "formats/json.h"

#include "base/progress.h"
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/wholeness.h"

#include <inttypes.h>

json_t *ts_json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    return json_string_nocheck(valid);
}

json_t *ts_json_texts(const GPtrArray *texts)
{
    json_t *array = json_array();
    for (unsigned i = 0; i < texts->len; i++)
        json_array_append_new(array, ts_json_text(texts->pdata[i]));
    return array;
}

static void add_wholeness(const struct ts_profile *profile, json_t *overview)
{
    g_auto(ts_wholeness) wholeness = ts_wholeness_of(profile);
    json_t *cuts = json_array();
    for (unsigned i = 0; i < wholeness.cuts->len; i++) {
        const struct ts_cut_share *cut = &g_array_index(wholeness.cuts, struct ts_cut_share, i);
        json_array_append_new(cuts, json_pack("{so sI so}", "reason", ts_json_text(cut->reason),
                                              "total", (json_int_t)cut->weight, "remedy",
                                              ts_json_text(cut->remedy)));
    }
    json_object_set_new(overview, "whole",
                        wholeness.known ? json_integer((json_int_t)wholeness.whole) : json_null());
    json_object_set_new(overview, "cuts", cuts);
}

static json_t *threads_of(const struct ts_profile *profile)
{
    g_autofree uint32_t *thread_of = g_new(uint32_t, profile->nodes.count);
    g_autofree uint64_t *totals = g_new0(uint64_t, profile->threads->len);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        thread_of[i] = node->parent == TS_NONE ? node->location : thread_of[node->parent];
        totals[thread_of[i]] += node->weight;
    }
    json_t *threads = json_array();
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        if (totals[i])
            json_array_append_new(threads,
                                  json_pack("{sI sI sI so so sI}", "id", (json_int_t)i, "pid",
                                            (json_int_t)thread->pid, "tid", (json_int_t)thread->tid,
                                            "name", ts_json_text(thread->name), "process",
                                            ts_json_text(thread->process_name), "total",
                                            (json_int_t)totals[i]));
    }
    return threads;
}

json_t *ts_json_overview(const struct ts_profile *profile)
{
    const struct ts_run *run = &profile->run;
    g_autoptr(GPtrArray) caveats = ts_caveats(profile);
    json_t *overview = json_pack(
        "{so sI so so so so sI sI sI sI sI so so}", "unit", ts_json_text(run->unit), "total",
        (json_int_t)ts_profile_total(profile), "command", ts_json_text(run->command), "event",
        ts_json_text(run->event), "capture", ts_json_text(run->capture), "architecture",
        ts_json_text(run->architecture), "period_ns", (json_int_t)run->period_ns, "start_ns",
        (json_int_t)run->start_ns, "duration_ns", (json_int_t)run->duration_ns, "lost_samples",
        (json_int_t)run->lost_samples, "unsampled_ns", (json_int_t)run->unsampled_ns, "notes",
        ts_json_texts(caveats), "threads", threads_of(profile));
    add_wholeness(profile, overview);
    return overview;
}

static char *quoted(const char *text)
{
    g_autoptr(json_t) string = ts_json_text(text);
    return json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

static const char *calls_text(const struct ts_graph *graph, uint64_t calls, char buffer[static 24])
{
    snprintf(buffer, 24, "%" PRIu64, calls);
    return graph->has_calls ? buffer : "null";
}

/* A million arcs would make a large tree of objects, so rows are printed from quoted names. */
bool ts_write_json(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    g_autoptr(json_t) overview = ts_json_overview(profile);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(free);
    g_ptr_array_set_size(names, (int)profile->functions.count);
    ts_progress_clear();
    fputc('{', out);
    json_dumpf(overview, out, JSON_EMBED | JSON_ENSURE_ASCII);
    fputs(",\n \"functions\": [", out);
    char calls[24];
    const char *separator = "";
    for (uint32_t i = 0; i < graph.count; i++) {
        uint32_t index = graph.ranking[i];
        const struct ts_graph_function *function = &graph.functions[index];
        if (ts_percent(function->inclusive, graph.total) < options->min_percent)
            continue;
        g_autofree char *module = quoted(ts_function_module_name(profile, index));
        g_autofree char *file = quoted(profile->functions.items[index].file);
        char *name = names->pdata[index] = quoted(profile->functions.items[index].name);
        fprintf(out,
                "%s\n  {\"name\": %s, \"module\": %s, \"self\": %" PRIu64
                ", \"inclusive\": %" PRIu64 ", \"calls\": %s, \"file\": %s, \"kind\": \"%s\"}",
                separator, name, module, function->self, function->inclusive,
                calls_text(&graph, function->calls, calls), file,
                ts_location_kind_names[function->kind]);
        separator = ",";
    }
    fputs("\n ],\n \"arcs\": [", out);
    separator = "";
    for (uint32_t i = 0; i < graph.edge_count; i++) {
        const struct ts_edge *edge = &graph.edges[i];
        const char *caller = names->pdata[edge->caller], *callee = names->pdata[edge->callee];
        if (!caller || !callee)
            continue;
        fprintf(out,
                "%s\n  {\"caller\": %s, \"callee\": %s, \"calls\": %s, \"inclusive\": %" PRIu64
                ", \"tail\": %s}",
                separator, caller, callee, calls_text(&graph, edge->calls, calls), edge->inclusive,
                edge->is_tail ? "true" : "false");
        separator = ",";
    }
    fputs("\n ]}\n", out);
    return true;
}
