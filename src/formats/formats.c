#include "formats/formats.h"

#include "base/progress.h"
#include "formats/building.h"
#include "profile/budget.h"
#include "profile/convert.h"
#include "profile/simplify.h"
#include "profile/time_log.h"
#include "profile/units.h"

enum {
    TABLE = TS_FORMAT_HIDES_SMALL | TS_FORMAT_SHOWS_NOTES,
    ROWS = TS_FORMAT_SORTS | TS_FORMAT_TOP,
    WHOLE_STACKS = TS_FORMAT_NEEDS_STACKS | TS_FORMAT_ALL_METRICS,
};

static const struct ts_format formats[] = {
    {"text",
     {".txt", ".text"},
     TABLE | ROWS | TS_FORMAT_GROUPS,
     0,
     ts_write_text,
     ts_write_text_difference},
    {"tree", {".tree"}, TABLE | TS_FORMAT_NEEDS_STACKS | TS_FORMAT_TOP, 0.1, ts_write_tree, NULL},
    {"graph", {".graph"}, TABLE | ROWS, 0, ts_write_graph, NULL},
    {"annotate", {".annotate"}, TABLE, 1, ts_write_annotate, NULL},
    {"json",
     {".json"},
     TS_FORMAT_HIDES_SMALL | ROWS | TS_FORMAT_GROUPS,
     0,
     ts_write_json,
     ts_write_json_difference},
    {"folded",
     {".folded", ".collapsed"},
     TS_FORMAT_NEEDS_STACKS,
     0,
     ts_write_folded,
     ts_write_folded_difference},
    {"html", {".html", ".htm"}, WHOLE_STACKS, 0, ts_write_html, ts_write_html_difference},
    {"svg", {".svg"}, TS_FORMAT_NEEDS_STACKS, 0, ts_write_svg, ts_write_svg_difference},
    {"dot", {".dot", ".gv"}, TS_FORMAT_HIDES_SMALL | ROWS, 0.5, ts_write_dot, NULL},
    {"pprof", {".pb.gz", ".pprof"}, WHOLE_STACKS | TS_FORMAT_BINARY, 0, ts_write_pprof, NULL},
    {"callgrind", {".callgrind"}, TS_FORMAT_NEEDS_GRAPH, 0, ts_write_callgrind, NULL},
};

static const struct ts_format *format_of_path(const char *path)
{
    g_autofree char *name = g_path_get_basename(path);
    g_autofree char *lower = g_ascii_strdown(name, -1);
    for (const struct ts_format *format = formats; format < formats + G_N_ELEMENTS(formats);
         format++)
        for (const char *const *ending = format->endings; *ending; ending++)
            if (g_str_has_suffix(lower, *ending))
                return format;
    /* The name that KCachegrind looks for. */
    return g_str_has_prefix(name, "callgrind.out") ? ts_choose_format("callgrind", NULL, NULL, NULL)
                                                   : NULL;
}

const struct ts_format *ts_choose_format(const char *name, const char *path, const char *otherwise,
                                         GError **error)
{
    const struct ts_format *by_ending = path && !name ? format_of_path(path) : NULL;
    if (by_ending)
        return by_ending;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (g_str_equal(formats[i].name, name ? name : otherwise))
            return &formats[i];
        g_string_append_printf(names, "%s%s", i ? ", " : "", formats[i].name);
    }
    (void)ts_fail(error, "there is no format \"%s\"; use one of %s", name, names->str);
    return NULL;
}

void ts_prepare_metrics(struct ts_profile *profile)
{
    ts_profile_derive_metrics(profile);
    ts_profile_count_in_samples(profile);
}

/* pprof spells out each stack from its root, so deep ones make a file far larger than the tree. */
static bool can_be_read_back(const struct ts_profile *profile)
{
    enum {
        MAX_DEPTH = 6 * 1000 * 1000,
        MAX_SAMPLES = 8 * 1000 * 1000,
        MAX_SPELLED = 400 * 1000 * 1000
    };
    g_autofree bool *is_end = ts_stack_ends(profile, NULL);
    uint32_t deepest;
    g_autofree uint32_t *depths = ts_node_depths(profile, &deepest);
    uint64_t frames = 0, samples = 0, spelled = 0;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        if (node->parent == TS_NONE)
            continue;

        frames += 1 + ts_location_frame(profile, node->location)->depth;
        samples += is_end[i];
        spelled += is_end[i] ? depths[i] : 0;
    }
    return frames <= TS_MAX_TREE_FRAMES && deepest <= MAX_DEPTH && samples <= MAX_SAMPLES &&
           spelled <= MAX_SPELLED &&
           (uint64_t)profile->nodes.count * profile->metrics.count <= TS_MAX_AMOUNTS;
}

static void convert_for(struct ts_profile *profile, const struct ts_format *format)
{
    if (format->traits & TS_FORMAT_NEEDS_STACKS && !ts_profile_has_stacks(profile) &&
        ts_profile_has_graph(profile))
        ts_profile_estimate_stacks(
            profile, format->traits & TS_FORMAT_ALL_METRICS ? TS_ALL_METRICS : TS_SHOWN_METRIC);
    if (format->traits & TS_FORMAT_NEEDS_GRAPH && !ts_profile_has_graph(profile) &&
        ts_profile_has_stacks(profile))
        ts_profile_reduce_to_graph(profile);
    for (uint32_t most = profile->nodes.count;
         format->write == ts_write_pprof && most && !can_be_read_back(profile); most /= 2)
        ts_profile_fold(profile, most);
    ts_log_sort(profile);
}

bool ts_write_profile(struct ts_profile *profile, const struct ts_format *format,
                      const struct ts_write_options *options, struct ts_output *output,
                      GError **error)
{
    struct ts_write_options settled = *options;
    settled.output_path = output->target ? output->path : NULL;
    if (settled.min_percent < 0)
        settled.min_percent = format->min_percent;
    ts_prepare_metrics(profile);
    if (settled.min_percent > 0 && !(format->traits & TS_FORMAT_HIDES_SMALL))
        ts_profile_hide_small(profile, settled.min_percent);
    convert_for(profile, format);

    bool written = format->write(profile, &settled, output->stream, error);
    ts_progress_clear();
    if (!written)
        g_prefix_error(error, "cannot write to %s: ", output->path);
    return written && ts_output_commit(output, error);
}
