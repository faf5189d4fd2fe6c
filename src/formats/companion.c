#include "formats/companion.h"

#include "base/sort.h"
#include "formats/json.h"
#include "formats/listing.h"
#include "profile/graph.h"

#include <sys/stat.h>
#include <unistd.h>

enum { LINES_AROUND = 8, MAX_SOURCE_BYTES = 8 << 20 };

/* objdump takes about a millisecond for each KiB, and ten for each module. The page that `record`
 * or `trace` writes adds that to the run, so it has less. */
struct code_limits {
    uint64_t bytes;
    double least_interest;
};
static const struct code_limits after_a_run = {32 << 10, 0.002}, in_a_report = {512 << 10, 0};

static const char heading[] = "// Source text for the truestack page beside this file.\n";

struct companion_builder {
    const struct ts_profile *profile;
    const struct ts_page_contents *contents;
    struct ts_sources *sources;
    json_t *files, *code, *problems;
    size_t source_bytes;
    struct code_limits limits;
    uint32_t listed_count; /* How many of the most interesting locations may have their code. */
};

static void add_shares(const struct ts_profile *profile, const struct ts_metric *metric,
                       double *shares)
{
    double total = (double)MAX(ts_metric_total(profile, metric), 1);
    for (uint32_t i = 0; i < profile->costs.count; i++)
        shares[profile->costs.items[i].location] += (double)ts_column_at(&metric->costs, i) / total;
    for (uint32_t i = 0; i < profile->nodes.count && !profile->costs.count; i++) {
        /* In the kernel or asleep, a thread is still at an instruction of its own. */
        uint64_t weight = ts_column_at(&metric->weights, i);
        const struct ts_node *node = &profile->nodes.items[i];
        while (weight && node->parent != TS_NONE &&
               !ts_can_be_listed(&profile->locations.items[node->location]))
            node = &profile->nodes.items[node->parent];
        if (node->parent != TS_NONE)
            shares[node->location] += (double)weight / total;
    }
}

/* What a reader is likely to look at: its functions' self costs in all metrics, and a little of
 * their inclusive costs. */
static double *interest_by_function(const struct ts_profile *profile)
{
    static const double inclusive_worth = 0.01;
    double *interest = g_new0(double, profile->functions.count);
    g_autofree double *shares = g_new0(double, profile->locations.count);
    TS_EACH_METRIC (metric, profile)
        add_shares(profile, metric, shares);
    for (uint32_t i = 0; i < profile->locations.count; i++)
        if (shares[i] > 0)
            interest[ts_location_function(profile, i)] += shares[i];
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    for (uint32_t i = 0; i < profile->functions.count; i++)
        interest[i] +=
            inclusive_worth * ts_percent(graph.functions[i].inclusive, graph.total) / 100;
    return interest;
}

/* The page's locations that have a line or an instruction. If not all text fits, that of the first
 * ones is kept. */
static GArray *locations_by_interest(struct companion_builder *builder)
{
    static const double resolution = 1e9;
    const struct ts_profile *profile = builder->profile;
    const struct ts_numbering *all = &builder->contents->locations;
    g_autofree struct ts_keyed *order = g_new(struct ts_keyed, all->listed->len);
    uint32_t count = 0;
    for (uint32_t i = 0; i < all->listed->len; i++) {
        uint32_t index = ts_numbered(all, i);
        if (ts_can_be_listed(&profile->locations.items[index]) ||
            ts_location_frame(profile, index)->line)
            order[count++].index = index;
    }
    g_autofree double *interest = count ? interest_by_function(profile) : NULL;
    for (uint32_t i = 0; i < count; i++)
        order[i].key =
            (uint64_t)(resolution * interest[ts_location_function(profile, order[i].index)]);
    ts_sort_items(order, count, sizeof *order);
    GArray *locations = g_array_sized_new(FALSE, FALSE, sizeof(uint32_t), count);
    while (count--) {
        g_array_append_val(locations, order[count].index);
        builder->listed_count +=
            (double)order[count].key >= resolution * builder->limits.least_interest;
    }
    return locations;
}

struct member_name {
    char text[16];
};

static struct member_name name_of(uint32_t number)
{
    struct member_name name;
    snprintf(name.text, sizeof name.text, "%u", number);
    return name;
}

/* Only the lines near one that has a cost. */
static void add_excerpt(struct companion_builder *builder, const struct ts_profile_frame *frame,
                        uint32_t location)
{
    const struct ts_source_text *source = ts_source_of(builder->sources, frame->file, location);
    uint32_t number = ts_intern_find_bytes(&builder->contents->files.table, &frame->file,
                                           sizeof frame->file, sizeof frame->file);
    if (!source->lines || number == TS_NONE)
        return;
    struct member_name file = name_of(number);
    if (!json_object_get(builder->files, file.text))
        json_object_set_new(builder->files, file.text,
                            json_pack("{sb s{}}", "changed", source->is_newer, "lines"));
    json_t *lines = json_object_get(json_object_get(builder->files, file.text), "lines");
    uint64_t last = MIN(source->lines->len, (uint64_t)frame->line + LINES_AROUND);
    for (uint32_t line = frame->line > LINES_AROUND ? frame->line - LINES_AROUND : 1;
         line <= last && builder->source_bytes < MAX_SOURCE_BYTES; line++) {
        struct member_name key = name_of(line);
        const char *text = source->lines->pdata[line - 1];
        if (json_object_get(lines, key.text))
            continue;
        json_object_set_new_nocheck(lines, key.text, json_string_nocheck(text));
        builder->source_bytes += strlen(text) + sizeof key;
    }
}

static void add_lines(struct companion_builder *builder, const GArray *locations)
{
    const struct ts_profile *profile = builder->profile;
    g_autofree bool *seen = g_new0(bool, profile->frames.count);
    for (unsigned i = 0; i < locations->len; i++) {
        uint32_t location = g_array_index(locations, uint32_t, i);
        for (uint32_t at = profile->locations.items[location].frame; at != TS_NONE && !seen[at];
             at = ts_profile_has_graph(profile) ? TS_NONE : profile->frames.items[at].outer) {
            seen[at] = true;
            if (profile->frames.items[at].line)
                add_excerpt(builder, &profile->frames.items[at], location);
        }
    }
}

static json_t *listing_json(const struct ts_listing *listing)
{
    const struct ts_listed *first = (const struct ts_listed *)listing->instructions->data;
    json_t *instructions = json_array();
    for (const struct ts_listed *at = first; at < first + listing->instructions->len; at++)
        json_array_append_new(instructions,
                              json_pack("[Iso]", (json_int_t)(at->end - at->address), at->text,
                                        at->target
                                            ? json_integer((json_int_t)(at->target - at->address))
                                            : json_null()));
    return json_pack("{sf so}", "start", (double)first->address, "instructions", instructions);
}

static void add_code(struct companion_builder *builder, const GArray *locations)
{
    const struct ts_profile *profile = builder->profile;
    g_autoptr(ts_listings) listings =
        ts_listings_create(profile, builder->sources, locations, builder->limits.bytes);
    g_autoptr(GHashTable) added = g_hash_table_new(NULL, NULL);
    g_autofree bool *explained = g_new0(bool, profile->modules.count);
    for (unsigned i = 0; i < locations->len; i++) {
        uint32_t location = g_array_index(locations, uint32_t, i);
        uint32_t module = profile->locations.items[location].module;
        const struct ts_listing *listing = ts_listing_at(listings, location);
        const char *problem = ts_listing_problem(listings, module);
        if (problem && !explained[module]) {
            g_autofree char *name = g_utf8_make_valid(profile->modules.items[module].name, -1);
            g_autofree char *text = ts_printable(problem);
            json_object_set_new(builder->problems, name, json_string(text));
            explained[module] = true;
        }
        if (!listing || !g_hash_table_add(added, (void *)listing))
            continue;
        struct member_name function = name_of(
            builder->contents->functions.numbers[ts_location_function(profile, location)] - 1);
        if (!json_object_get(builder->code, function.text))
            json_object_set_new(builder->code, function.text, json_array());
        json_array_append_new(json_object_get(builder->code, function.text), listing_json(listing));
    }
}

json_t *ts_companion_of(const struct ts_profile *profile, const struct ts_page_contents *contents,
                        const struct ts_write_options *options)
{
    g_autoptr(ts_sources) sources = ts_sources_create(profile, options);
    struct companion_builder builder = {profile,
                                        contents,
                                        sources,
                                        json_object(),
                                        json_object(),
                                        json_object(),
                                        .limits = options->input_paths ? in_a_report : after_a_run};
    g_autoptr(json_t) companion = json_pack("{so so so}", "files", builder.files, "code",
                                            builder.code, "problems", builder.problems);
    g_autoptr(GArray) locations = locations_by_interest(&builder);
    add_lines(&builder, locations);
    add_code(&builder, g_array_set_size(locations, builder.listed_count));
    bool is_empty = !json_object_size(builder.files) && !json_object_size(builder.code) &&
                    !json_object_size(builder.problems);
    return is_empty ? NULL : g_steal_pointer(&companion);
}

char *ts_companion_path(const char *page)
{
    const char *dot = strrchr(page, '.');
    bool is_html = dot && (!g_ascii_strcasecmp(dot, ".html") || !g_ascii_strcasecmp(dot, ".htm"));
    return g_strdup_printf("%.*s.source.js", (int)(is_html ? (size_t)(dot - page) : strlen(page)),
                           page);
}

/* The user did not name this file, so nothing but one of ours is ever deleted. */
static bool is_companion(const char *path)
{
    struct stat status;
    char start[sizeof heading];
    FILE *file = lstat(path, &status) || !S_ISREG(status.st_mode) ? NULL : fopen(path, "re");
    bool found = file && fgets(start, sizeof start, file) && g_str_equal(start, heading);
    if (file)
        fclose(file);
    return found;
}

char *ts_write_companion(const json_t *companion, const char *page, GError **error)
{
    g_autofree char *path = ts_companion_path(page);
    struct stat status;
    if (!lstat(path, &status)) {
        (void)ts_fail(error, "%s is in the way of the page's source text; move it", path);
        return NULL;
    }
    g_autofree char *text = json_dumps(companion, JSON_COMPACT | JSON_ENSURE_ASCII);
    g_autofree char *checksum = g_compute_checksum_for_string(G_CHECKSUM_SHA256, text, -1);
    g_autofree char *script =
        g_strconcat(heading, "self.truestack_", checksum, " = ", text, ";\n", NULL);
    return g_file_set_contents_full(
               path, script, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
               S_IRUSR | S_IWUSR, error)
               ? g_steal_pointer(&checksum)
               : NULL;
}

void ts_remove_companion(const char *page)
{
    g_autofree char *path = ts_companion_path(page);
    if (is_companion(path))
        unlink(path);
}
