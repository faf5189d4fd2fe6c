/* One page that holds the viewer and its data. viewer/data.js reads what is written here. */
#include "base/progress.h"
#include "formats/companion.h"
#include "formats/json.h"
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/wholeness.h"

/* The page up to its data, which the build makes from viewer/. */
extern const char ts_viewer_page[];

static json_t *metrics_json(const struct ts_profile *profile)
{
    json_t *metrics = json_array();
    for (uint32_t i = 0; i < MAX(profile->metrics.count, 1); i++) {
        const struct ts_metric *metric = &profile->metrics.items[i];
        json_array_append_new(metrics, json_pack("{so so sI}", "name", ts_json_text(metric->name),
                                                 "unit", ts_json_text(ts_describe_unit(metric)),
                                                 "unit_ns", (json_int_t)ts_metric_unit_ns(metric)));
    }
    return metrics;
}

static json_t *threads_json(const struct ts_profile *profile, const struct ts_numbering *numbering)
{
    json_t *threads = json_array();
    for (uint32_t i = 0; i < numbering->listed->len; i++)
        json_array_append_new(
            threads, ts_json_thread(ts_profile_thread(profile, ts_numbered(numbering, i))));
    return threads;
}

static json_t *functions_json(const struct ts_profile *profile,
                              const struct ts_numbering *numbering)
{
    json_t *functions = json_array();
    g_autoptr(GHashTable) short_names = ts_short_names_of(profile);
    for (uint32_t i = 0; i < numbering->listed->len; i++) {
        uint32_t index = ts_numbered(numbering, i);
        const char *name = profile->functions.items[index].name;
        const char *brief = g_hash_table_lookup(short_names, name);
        json_array_append_new(functions,
                              json_pack("[ooo*]", ts_json_text(name),
                                        ts_json_text(ts_function_module_name(profile, index)),
                                        brief ? ts_json_text(brief) : NULL));
    }
    return functions;
}

static json_t *cuts_json(const struct ts_profile *profile, const struct ts_numbering *functions)
{
    json_t *cuts = json_array();
    for (uint32_t i = 0; i < functions->listed->len; i++) {
        g_autofree char *reason =
            ts_cut_reason(profile->functions.items[ts_numbered(functions, i)].name);
        if (reason)
            json_array_append_new(
                cuts, json_pack("{sI so so}", "id", (json_int_t)i, "reason", ts_json_text(reason),
                                "remedy", ts_json_text(ts_profile_remedy(profile, reason))));
    }
    return cuts;
}

static json_t *run_json(const struct ts_profile *profile, const struct ts_write_options *options)
{
    const struct ts_run *run = &profile->run;
    g_autoptr(GPtrArray) notes = ts_caveats(profile);
    g_auto(ts_wholeness) wholeness = ts_wholeness_of(profile);
    g_autofree char *input =
        options->input_paths ? g_path_get_basename(*options->input_paths) : NULL;
    return json_pack("{so so so so so sI sI sI sI sb sb sb}", "command", ts_json_text(run->command),
                     "input", ts_json_text(input && !g_str_equal(input, "-") ? input : ""),
                     "capture", ts_json_text(run->capture), "architecture",
                     ts_json_text(run->architecture), "notes", ts_json_texts(notes), "start_ns",
                     (json_int_t)run->start_ns, "duration_ns", (json_int_t)run->duration_ns,
                     "slot_ns", (json_int_t)profile->slot_ns, "first_metric",
                     (json_int_t)profile->shown, "marks_cuts", wholeness.known, "estimated",
                     run->stacks_estimated != 0, "has_calls", !run->calls_unknown);
}

static json_t *data_of(const struct ts_profile *profile, const struct ts_page_contents *contents,
                       const struct ts_write_options *options)
{
    json_t *data = run_json(profile, options), *files = json_array();
    for (uint32_t i = 0; i < contents->files.count; i++)
        json_array_append_new(files, ts_json_text(contents->files.items[i]));
    json_object_update_new(data,
                           json_pack("{so so so so so ss sn}", "metrics", metrics_json(profile),
                                     "threads", threads_json(profile, &contents->threads),
                                     "functions", functions_json(profile, &contents->functions),
                                     "cuts", cuts_json(profile, &contents->functions), "files",
                                     files, "companion", "", "comparison"));
    return data;
}

/* With no "<" in it, no name can end the script element or open a comment. */
static void put_json(const char *id, const json_t *data, FILE *out)
{
    g_autofree char *text = json_dumps(data, JSON_COMPACT | JSON_ENSURE_ASCII);
    fprintf(out, "<script type=\"application/json\" id=\"%s\">", id);
    for (const char *at = text; *at;) {
        size_t length = strcspn(at, "<");
        fwrite(at, 1, length, out);
        at += length;
        if (*at && at++)
            fputs("\\u003c", out);
    }
    fputs("</script>\n", out);
}

static void end_page(const json_t *data, FILE *out)
{
    ts_progress_clear();
    put_json("data", data, out);
    fputs("</body>\n</html>\n", out);
}

/* A page is worth having without its companion, so a failure to write that is only a note. */
static void put_companion(const json_t *companion, const char *page, json_t *data)
{
    g_autoptr(GError) error = NULL;
    g_autofree char *checksum = ts_write_companion(companion, page, &error);
    if (checksum) {
        json_object_set_new(data, "companion", json_string(checksum));
        return;
    }
    g_autofree char *problem = ts_printable(error->message);
    ts_progress_clear();
    fprintf(stderr, "Note: The page has no source text: %s\n", problem);
}

bool ts_write_html(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    fputs(ts_viewer_page, out);
    g_auto(ts_page_contents) contents = ts_write_page_tables(profile, false, out);
    g_autoptr(json_t) data = data_of(profile, &contents, options);
    bool wants_text = !options->no_source && (options->embed_source || options->output_path);
    g_autoptr(json_t) companion = wants_text ? ts_companion_of(profile, &contents, options) : NULL;
    if (options->output_path)
        ts_remove_companion(options->output_path);
    if (companion && options->embed_source)
        put_json("companion", companion, out);
    else if (companion)
        put_companion(companion, options->output_path, data);
    end_page(data, out);
    return true;
}

void ts_write_html_difference(const struct ts_comparison *comparison, double min_percent, FILE *out)
{
    fputs(ts_viewer_page, out);
    g_auto(ts_page_contents) contents = ts_write_page_tables(comparison->both, true, out);
    g_autoptr(json_t) data = data_of(comparison->both, &contents, &TS_DEFAULT_WRITE_OPTIONS);
    json_object_set_new(data, "comparison", ts_json_comparison(comparison, min_percent));
    json_object_set_new(data, "marks_cuts", json_false());
    end_page(data, out);
}
