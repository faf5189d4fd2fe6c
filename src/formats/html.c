/* One page that holds the viewer and its data. viewer/data.js reads what is written here. */
#include "base/progress.h"
#include "formats/json.h"
#include "formats/print.h"
#include "formats/source.h"
#include "formats/writers.h"
#include "profile/outline.h"
#include "profile/spots.h"

enum { LINES_AROUND = 8, MAX_SOURCE_BYTES = 8 << 20, MAX_VARINT_BYTES = 10 };

/* The page up to its data, which the build makes from viewer/. */
extern const char ts_viewer_page[];

/* Tables too large for JSON to load quickly: numbers of 7 bits a byte, low bits first, as base64.
 */
struct numbers {
    FILE *out;
    uint8_t bytes[3 << 12];
    size_t count;
    int state, saved;
};

struct page {
    const struct ts_profile *profile;
    FILE *out;
    json_t *data;
    json_t *functions;
    uint32_t *ids; /* Of the profile's functions in `functions`, plus one. */
};

static void begin_numbers(struct numbers *numbers, const char *id, FILE *out)
{
    *numbers = (struct numbers){.out = out};
    fprintf(out, "<script type=\"text/plain\" id=\"%s\">", id);
}

static void flush_numbers(struct numbers *numbers)
{
    char text[sizeof numbers->bytes * 2];
    fwrite(text, 1,
           g_base64_encode_step(numbers->bytes, numbers->count, FALSE, text, &numbers->state,
                                &numbers->saved),
           numbers->out);
    numbers->count = 0;
}

static void put_number(struct numbers *numbers, uint64_t value)
{
    if (numbers->count + MAX_VARINT_BYTES > sizeof numbers->bytes)
        flush_numbers(numbers);
    for (; value >= 0x80; value >>= 7)
        numbers->bytes[numbers->count++] = value | 0x80;
    numbers->bytes[numbers->count++] = value;
}

static void end_numbers(struct numbers *numbers)
{
    char text[8];
    flush_numbers(numbers);
    fwrite(text, 1, g_base64_encode_close(FALSE, text, &numbers->state, &numbers->saved),
           numbers->out);
    fputs("</script>\n", numbers->out);
}

static uint32_t function_id(struct page *page, uint32_t index)
{
    if (!page->ids[index]) {
        const struct ts_profile_function *function = &page->profile->functions.items[index];
        json_array_append_new(
            page->functions,
            json_pack("[oo]", ts_json_text(function->name),
                      ts_json_text(ts_function_module_name(page->profile, index))));
        page->ids[index] = json_array_size(page->functions);
    }
    return page->ids[index] - 1;
}

/* A row is twice its label, plus one if two more numbers follow: its own weight, and how many
 * levels the next row is less deep than a child would be. */
static void put_rows(struct page *page)
{
    g_auto(ts_outline) outline =
        ts_outline_of(page->profile, (struct ts_outline_options){.threads = true});
    struct numbers numbers;
    begin_numbers(&numbers, "rows", page->out);
    put_number(&numbers, outline.labels.count);
    for (uint32_t i = 0; i < outline.labels.count; i++) {
        const struct ts_label *label = &outline.labels.items[i];
        put_number(&numbers, label->kind);
        put_number(&numbers,
                   label->kind == TS_LABEL_THREAD ? label->id : function_id(page, label->id));
    }
    put_number(&numbers, outline.count);
    for (uint32_t i = 0; i < outline.count; i++) {
        const struct ts_row *row = &outline.rows[i];
        put_number(&numbers, (uint64_t)row->label * 2 + (row->self != 0));
        if (row->self) {
            put_number(&numbers, row->self);
            put_number(&numbers, row->depth + 1 - (i + 1 < outline.count ? row[1].depth : 0));
        }
    }
    end_numbers(&numbers);
}

/* From stacks the viewer works out costs and cycles itself, for whichever threads are chosen. */
static void put_graph(struct page *page)
{
    g_auto(ts_graph) graph = ts_graph_of(page->profile, TS_WITH_EDGES);
    json_object_set_new(page->data, "has_calls", json_boolean(graph.has_calls));
    struct numbers numbers;
    begin_numbers(&numbers, "graph-data", page->out);
    put_number(&numbers, graph.count);
    for (uint32_t i = 0; i < graph.count; i++) {
        const struct ts_graph_function *function = &graph.functions[graph.ranking[i]];
        put_number(&numbers, function_id(page, graph.ranking[i]));
        put_number(&numbers, function->self);
        put_number(&numbers, function->inclusive);
        put_number(&numbers, function->calls);
        put_number(&numbers, function->cycle);
    }
    put_number(&numbers, graph.edge_count);
    for (uint32_t i = 0; i < graph.edge_count; i++) {
        const struct ts_edge *edge = &graph.edges[i];
        put_number(&numbers, function_id(page, edge->caller));
        put_number(&numbers, function_id(page, edge->callee));
        put_number(&numbers, edge->inclusive);
        put_number(&numbers, edge->calls);
        put_number(&numbers, edge->is_tail);
    }
    end_numbers(&numbers);
}

struct excerpts {
    struct ts_sources *sources;
    GHashTable *ids; /* By interned path, plus one. */
    json_t *files;
    size_t bytes;
};

static size_t file_id(struct excerpts *excerpts, const struct ts_spot *spot)
{
    size_t id = GPOINTER_TO_UINT(g_hash_table_lookup(excerpts->ids, spot->file));
    if (!id) {
        const struct ts_source *source =
            ts_source_of(excerpts->sources, spot->file, spot->location);
        json_array_append_new(excerpts->files,
                              json_pack("{so sb s{}}", "path", ts_json_text(spot->file), "changed",
                                        source->is_newer, "lines"));
        id = json_array_size(excerpts->files);
        g_hash_table_insert(excerpts->ids, (void *)spot->file, GUINT_TO_POINTER(id));
    }
    return id - 1;
}

/* The page gets only the lines near one that has a cost. */
static void add_excerpt(struct excerpts *excerpts, const struct ts_spot *spot)
{
    const GPtrArray *text = ts_source_of(excerpts->sources, spot->file, spot->location)->lines;
    json_t *lines =
        json_object_get(json_array_get(excerpts->files, file_id(excerpts, spot)), "lines");
    uint64_t last = text ? MIN(text->len, (uint64_t)spot->line + LINES_AROUND) : 0;
    for (uint32_t line = spot->line > LINES_AROUND ? spot->line - LINES_AROUND : 1;
         line <= last && excerpts->bytes < MAX_SOURCE_BYTES; line++) {
        char key[16];
        snprintf(key, sizeof key, "%u", line);
        if (json_object_get(lines, key))
            continue;
        json_object_set_new_nocheck(lines, key, json_string_nocheck(text->pdata[line - 1]));
        excerpts->bytes += strlen(text->pdata[line - 1]) + sizeof key;
    }
}

static int compare_spots(const void *left, const void *right)
{
    return TS_FALLING(((const struct ts_spot *)left)->inclusive,
                      ((const struct ts_spot *)right)->inclusive);
}

static void put_lines(struct page *page, const struct ts_write_options *options)
{
    g_autoptr(GArray) spots = ts_spots_of(page->profile, TS_BY_LINE_AND_THREAD);
    g_autoptr(ts_sources) sources = ts_sources_create(page->profile, options);
    g_autoptr(GHashTable) ids = g_hash_table_new(NULL, NULL);
    struct excerpts excerpts = {sources, ids, json_array(), 0};
    json_object_set_new(page->data, "files", excerpts.files);
    g_array_sort(spots, compare_spots); /* If not all source fits, the costliest does. */
    struct numbers numbers;
    begin_numbers(&numbers, "lines", page->out);
    put_number(&numbers, spots->len);
    for (unsigned i = 0; i < spots->len; i++) {
        const struct ts_spot *spot = &g_array_index(spots, struct ts_spot, i);
        add_excerpt(&excerpts, spot);
        put_number(&numbers, function_id(page, spot->function));
        put_number(&numbers, spot->thread + 1U);
        put_number(&numbers, file_id(&excerpts, spot));
        put_number(&numbers, spot->line);
        put_number(&numbers, spot->self);
        put_number(&numbers, spot->inclusive);
    }
    end_numbers(&numbers);
}

/* With no "<" in it, no name can end the script element or open a comment. */
static void put_data(const json_t *data, FILE *out)
{
    g_autofree char *text = json_dumps(data, JSON_COMPACT | JSON_ENSURE_ASCII);
    fputs("<script type=\"application/json\" id=\"data\">", out);
    for (const char *at = text; *at;) {
        size_t length = strcspn(at, "<");
        fwrite(at, 1, length, out);
        at += length;
        if (*at && at++)
            fputs("\\u003c", out);
    }
    fputs("</script>\n</body>\n</html>\n", out);
}

/* Takes `comparison`, which may be NULL. */
static void write_page(const struct ts_profile *profile, const struct ts_write_options *options,
                       json_t *comparison, FILE *out)
{
    g_autoptr(json_t) data = ts_json_overview(profile);
    g_autofree uint32_t *ids = g_new0(uint32_t, profile->functions.count);
    struct page page = {profile, out, data, json_array(), ids};
    json_object_set_new(data, "functions", page.functions);
    json_object_set_new(data, "estimated", json_boolean(profile->run.stacks_estimated));
    json_object_set_new(data, "comparison", comparison ? comparison : json_null());
    g_autofree char *input =
        options->input_paths ? g_path_get_basename(*options->input_paths) : NULL;
    json_object_set_new(data, "input",
                        ts_json_text(input && !g_str_equal(input, "-") ? input : ""));
    fputs(ts_viewer_page, out);
    if (ts_profile_has_graph(profile))
        put_graph(&page);
    put_rows(&page);
    put_lines(&page, options);
    ts_progress_clear();
    put_data(data, out);
}

bool ts_write_html(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    write_page(profile, options, NULL, out);
    return true;
}

void ts_write_html_difference(const struct ts_comparison *comparison, double min_percent, FILE *out)
{
    write_page(comparison->both, &TS_DEFAULT_WRITE_OPTIONS,
               ts_json_comparison(comparison, min_percent), out);
}
