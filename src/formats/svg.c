/* A flame graph as a picture, with no script: for a document, a ticket or a slide. */
#include "base/progress.h"
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/outline.h"

#include <math.h>

enum {
    WIDTH = 1200,
    MARGIN = 10,
    ROW_HEIGHT = 17,
    LINE_HEIGHT = 18,
    TEXT_INSET = 3,
    MAX_ROWS = 1000,
    HEADING_CHARACTERS = 150,
};
static const double narrowest = 0.2, character_width = 6.7;

/* The page's colours in its light theme. Native frames get a warm one by their module and name. */
static const char *const kind_colours[TS_LABEL_THREAD + 1] = {
    [TS_LOCATION_KERNEL] = "#93bdf0", [TS_LOCATION_JIT] = "#a3d68b",
    [TS_LOCATION_TAIL] = "#cbb3f0",   [TS_LOCATION_INLINED] = "#9adbd3",
    [TS_LOCATION_MARKER] = "#d5d8de", [TS_LOCATION_CUT] = "#f08c9b",
    [TS_LABEL_THREAD] = "#d5d8de",
};

struct picture {
    const struct ts_profile *profile;
    const struct ts_outline *outline;
    FILE *out;
    double scale;
    int bottom;
};

/* Writes at most `limit` characters. */
static void put_text(FILE *out, const char *text, long limit)
{
    g_autofree char *printable = ts_drawable(text);
    bool cut = g_utf8_strlen(printable, -1) > limit;
    if (cut)
        *g_utf8_offset_to_pointer(printable, limit - 1) = '\0';

    g_autofree char *escaped = g_markup_escape_text(printable, -1);
    fprintf(out, "%s%s", escaped, cut ? "…" : "");
}

static void put_colour(const struct picture *picture, uint32_t index)
{
    const struct ts_row *row = &picture->outline->rows[index];
    const struct ts_label *label = &picture->outline->labels.items[row->label];
    if (picture->outline->baseline) {
        uint64_t old = picture->outline->baseline[index].total, new = row->total - old;
        double strength = sqrt((double)ts_distance(old, new) / (double)MAX(old, new));
        int weak = (int)(232 - 130 * strength),
            middle = (int)(232 - (new > old ? 118 : 68) * strength);
        fprintf(picture->out, "#%02x%02x%02x", new > old ? 240 : weak, middle,
                new < old ? 240 : weak);
    } else if (kind_colours[label->kind]) {
        fputs(kind_colours[label->kind], picture->out);
    } else {
        unsigned module = g_str_hash(ts_function_module_name(picture->profile, label->id));
        unsigned shade = g_str_hash(label->name) % 20;
        fprintf(picture->out, "#f8%02x%02x", 160 + module % 5 * 10 + shade, 105 + shade);
    }
}

static void put_title(const struct picture *picture, uint32_t index)
{
    const struct ts_outline *outline = picture->outline;
    const struct ts_row *row = &outline->rows[index];
    uint32_t kind = outline->labels.items[row->label].kind;
    put_text(picture->out, outline->labels.items[row->label].name, G_MAXINT);
    if (outline->baseline) {
        uint64_t old = outline->baseline[index].total;
        fprintf(picture->out, " (%s → %s, %+.2f%%)", ts_grouped(old).text,
                ts_grouped(row->total - old).text, ts_growth_percent(old, row->total - old));
        return;
    }
    fprintf(picture->out, " (%s ", ts_grouped(row->total).text);
    put_text(picture->out, ts_describe_unit(ts_shown_metric(picture->profile)), HEADING_CHARACTERS);
    fprintf(picture->out, ", %.2f%%)", ts_percent(row->total, outline->total));
    if (kind != TS_LOCATION_NATIVE && kind < TS_LOCATION_MARKER)
        fprintf(picture->out, " %s", ts_location_kind_names[kind]);
}

static void put_frame(const struct picture *picture, uint32_t index, uint64_t start)
{
    const struct ts_row *row = &picture->outline->rows[index];
    double x = MARGIN + (double)start * picture->scale, width = (double)row->total * picture->scale;
    int y = picture->bottom - (int)(row->depth + 1) * ROW_HEIGHT;
    long room = (long)((width - 2 * TEXT_INSET) / character_width);
    fputs("<g><title>", picture->out);
    put_title(picture, index);
    fprintf(picture->out,
            "</title><rect x=\"%.1f\" y=\"%d\" width=\"%.1f\" height=\"%d\" rx=\"2\" fill=\"", x, y,
            width > 2 ? width - 0.5 : width, ROW_HEIGHT - 1);
    put_colour(picture, index);
    fputs("\"/>", picture->out);
    if (room > 2) {
        fprintf(picture->out, "<text x=\"%.1f\" y=\"%d\">", x + TEXT_INSET, y + ROW_HEIGHT - 5);
        g_autofree char *name = ts_brief_name(picture->outline->labels.items[row->label].name);
        put_text(picture->out, name, room);
        fputs("</text>", picture->out);
    }
    fputs("</g>\n", picture->out);
}

/* `lines` are the heading. */
static void draw(const struct ts_profile *profile, struct ts_outline_options options,
                 GPtrArray *lines, double min_percent, FILE *out)
{
    g_auto(ts_outline) outline = ts_outline_of(profile, options);
    struct picture picture = {profile, &outline, out,
                              (WIDTH - 2.0 * MARGIN) / (double)MAX(outline.total, 1), 0};
    double least = MAX(narrowest / picture.scale, (double)outline.total * min_percent / 100);
    uint32_t height = 0;
    for (uint32_t i = 0; i < outline.count; i++)
        if ((double)outline.rows[i].total >= least)
            height = MAX(height, outline.rows[i].depth + 1);
    g_ptr_array_extend_and_steal(lines, ts_caveats(profile));
    if (height > MAX_ROWS)
        g_ptr_array_add(
            lines, g_strdup_printf("Only the first %d frames of each stack are drawn.", MAX_ROWS));
    picture.bottom =
        2 * MARGIN + (int)lines->len * LINE_HEIGHT + (int)MIN(height, MAX_ROWS) * ROW_HEIGHT;
    ts_progress_clear();
    fprintf(out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<svg xmlns=\"http://www.w3.org/2000/svg\" "
            "width=\"%d\" "
            "height=\"%d\" viewBox=\"0 0 %d %d\" font-family=\"monospace\" font-size=\"11\" "
            "fill=\"#1d2129\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
            WIDTH, picture.bottom + MARGIN, WIDTH, picture.bottom + MARGIN);
    for (unsigned i = 0; i < lines->len; i++) {
        fprintf(out, "<text x=\"%d\" y=\"%u\" font-size=\"13\"%s>", MARGIN,
                4 + (i + 1) * LINE_HEIGHT, i ? "" : " font-weight=\"bold\"");
        put_text(out, lines->pdata[i], HEADING_CHARACTERS);
        fputs("</text>\n", out);
    }
    g_autofree uint64_t *starts = g_new0(uint64_t, outline.max_depth + 2);
    for (uint32_t i = 0; i < outline.count; i++) {
        const struct ts_row *row = &outline.rows[i];
        if ((double)row->total >= least && row->depth < MAX_ROWS)
            put_frame(&picture, i, starts[row->depth]);
        starts[row->depth + 1] = starts[row->depth];
        starts[row->depth] += row->total;
    }
    fputs("</svg>\n", out);
}

bool ts_write_svg(const struct ts_profile *profile, const struct ts_write_options *options,
                  FILE *out, GError **error G_GNUC_UNUSED)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    if (*profile->run.command)
        g_ptr_array_add(lines, g_strdup(profile->run.command));
    g_ptr_array_add(lines, ts_describe_total(profile));
    draw(profile, (struct ts_outline_options){.threads = options->threads}, lines, 0, out);
    return true;
}

void ts_write_svg_difference(const struct ts_comparison *comparison, double min_percent, FILE *out)
{
    g_autoptr(GPtrArray) lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(lines, ts_describe_change(comparison));
    g_ptr_array_add(
        lines,
        g_strdup("Red grew and blue shrank. A frame's width is its old and new cost together."));
    draw(comparison->both, (struct ts_outline_options){.baseline = true}, lines, min_percent, out);
}
