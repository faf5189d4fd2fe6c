#include "formats/json.h"

#include "base/progress.h"
#include "formats/print.h"
#include "formats/rows.h"
#include "formats/writers.h"
#include "profile/units.h"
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

json_t *ts_json_thread(const struct ts_profile_thread *thread)
{
    return json_pack("{sI sI so so so}", "pid", (json_int_t)thread->pid, "tid",
                     (json_int_t)thread->tid, "name", ts_json_text(thread->name), "process",
                     ts_json_text(thread->process_name), "command", ts_json_text(thread->command));
}

static json_t *threads_of(const struct ts_profile *profile)
{
    g_autofree uint64_t *totals = ts_thread_totals(profile);
    json_t *threads = json_array();
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        if (!totals[i])
            continue;
        json_t *thread = json_pack("{sI sI}", "id", (json_int_t)i, "total", (json_int_t)totals[i]);
        json_object_update_new(thread, ts_json_thread(ts_profile_thread(profile, i)));
        json_array_append_new(threads, thread);
    }
    return threads;
}

static json_t *metrics_of(const struct ts_profile *profile)
{
    json_t *metrics = json_array();
    TS_EACH_METRIC (metric, profile)
        json_array_append_new(metrics,
                              json_pack("{so so sI sI}", "name", ts_json_text(metric->name), "unit",
                                        ts_json_text(metric->unit), "total",
                                        (json_int_t)ts_metric_total(profile, metric), "period_ns",
                                        (json_int_t)ts_metric_period_ns(metric)));
    return metrics;
}

/* What is sampled: "" for instructions, and for samples of which the file says no more. */
static json_t *event_of(const struct ts_metric *metric)
{
    g_autofree char *event = ts_plain_event(metric->name);
    if (g_str_equal(event, "Ir") || g_str_equal(event, TS_SAMPLES))
        return json_string("");
    return ts_json_text(g_str_equal(event, "cpu") ? event : metric->name);
}

static json_t *overview_of(const struct ts_profile *profile)
{
    const struct ts_run *run = &profile->run;
    const struct ts_metric *metric = ts_shown_metric(profile);
    g_autoptr(GPtrArray) caveats = ts_caveats(profile);
    json_t *overview = json_pack(
        "{so sI sI so so so so so so sI sI sI sI sb so so}", "unit", ts_json_text(metric->unit),
        "total", (json_int_t)ts_profile_total(profile), "period_ns",
        (json_int_t)ts_metric_period_ns(metric), "metric", ts_json_text(metric->name), "metrics",
        metrics_of(profile), "command", ts_json_text(run->command), "event", event_of(metric),
        "capture", ts_json_text(run->capture), "architecture", ts_json_text(run->architecture),
        "start_ns", (json_int_t)run->start_ns, "duration_ns", (json_int_t)run->duration_ns,
        "lost_samples", (json_int_t)run->lost_samples, "unsampled_ns",
        (json_int_t)run->unsampled_ns, "partial", *run->partial != '\0', "notes",
        ts_json_texts(caveats), "threads", threads_of(profile));
    add_wholeness(profile, overview);
    return overview;
}

static char *quoted(const char *text)
{
    const char *at = text;
    while (g_ascii_isprint(*at) && *at != '"' && *at != '\\')
        at++;
    if (!*at)
        return g_strconcat("\"", text, "\"", NULL);
    g_autoptr(json_t) string = ts_json_text(text);
    return json_dumps(string, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
}

static const char *count_text(bool is_known, uint64_t count, char buffer[static 24])
{
    if (!is_known)
        return "null";
    snprintf(buffer, 24, "%" PRIu64, count);
    return buffer;
}

static void put_groups(const struct ts_profile *profile, const struct ts_write_options *options,
                       FILE *out)
{
    struct ts_groups groups = ts_groups_of(profile, options->by);
    uint32_t shown = ts_choose_groups(&groups, ts_profile_total(profile), options);
    fputs(",\n \"groups\": [", out);
    for (uint32_t i = 0; i < shown; i++) {
        const struct ts_group *group = &groups.items[i];
        g_autofree char *label = ts_group_label(profile, options->by, group), *name = quoted(label);
        char inclusive[24];
        fprintf(out, "%s\n  {\"name\": %s, \"self\": %" PRIu64 ", \"inclusive\": %s}", i ? "," : "",
                name, group->self, count_text(groups.has_inclusive, group->inclusive, inclusive));
    }
    fputs("\n ]", out);
    g_free(groups.items);
}

/* Sets the quoted `names` of those that it writes. */
static void put_functions(const struct ts_graph *graph, uint32_t count, char **names, FILE *out)
{
    const struct ts_profile *profile = graph->profile;
    fputs(",\n \"functions\": [", out);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = graph->ranking[i];
        const struct ts_graph_function *function = &graph->functions[index];
        g_autofree char *module = quoted(ts_function_module_name(profile, index));
        g_autofree char *file = quoted(profile->functions.items[index].file);
        names[index] = quoted(profile->functions.items[index].name);
        char calls[24];
        fprintf(out,
                "%s\n  {\"name\": %s, \"module\": %s, \"self\": %" PRIu64
                ", \"inclusive\": %" PRIu64 ", \"calls\": %s, \"file\": %s, \"kind\": \"%s\"}",
                i ? "," : "", names[index], module, function->self, function->inclusive,
                count_text(graph->has_calls, function->calls, calls), file,
                ts_location_kind_names[function->kind]);
    }
    fputs("\n ]", out);
}

static void put_arcs(const struct ts_graph *graph, char *const *names, FILE *out)
{
    fputs(",\n \"arcs\": [", out);
    const char *separator = "";
    for (const struct ts_edge *edge = graph->edges; edge < graph->edges + graph->edge_count;
         edge++) {
        if (!names[edge->caller] || !names[edge->callee])
            continue;
        char calls[24], tail_calls[24];
        fprintf(out,
                "%s\n  {\"caller\": %s, \"callee\": %s, \"calls\": %s, \"inclusive\": %" PRIu64
                ", \"tail\": %s, \"tail_calls\": %s}",
                separator, names[edge->caller], names[edge->callee],
                count_text(graph->has_calls, edge->calls, calls), edge->inclusive,
                edge->is_tail ? "true" : "false",
                count_text(graph->has_calls, edge->tail_calls, tail_calls));
        separator = ",";
    }
    fputs("\n ]", out);
}

/* A million arcs would make a large tree of objects, so rows are printed from quoted names. */
bool ts_write_json(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    g_autoptr(json_t) overview = overview_of(profile);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(free);
    g_ptr_array_set_size(names, (int)profile->functions.count);
    ts_progress_clear();
    fputc('{', out);
    json_dumpf(overview, out, JSON_EMBED | JSON_ENSURE_ASCII);
    if (options->by)
        put_groups(profile, options, out);
    put_functions(&graph, ts_choose_functions(&graph, options, TS_SORT_SELF), (char **)names->pdata,
                  out);
    put_arcs(&graph, (char **)names->pdata, out);
    fputs("}\n", out);
    return true;
}
