/* The hot functions' source lines and instructions, with the cost of each. */
#include "formats/listing.h"
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/patterns.h"
#include "profile/spots.h"
#include "symbols/binary.h"

#include <inttypes.h>

enum { LINES_AROUND = 3, INSTRUCTIONS_AROUND = 3 };

struct annotator {
    struct ts_printer printer;
    struct ts_sources *sources;
    struct ts_listings *listings;
    const struct ts_graph *graph;
    const GArray *lines, *code; /* struct ts_spot */
};

/* Some spots that lie together in an array. */
struct spots {
    const struct ts_spot *at, *end;
};

static struct spots spots_in(const GArray *all, uint32_t function)
{
    const struct ts_spot *items = (const struct ts_spot *)all->data;
    unsigned low = 0, high = all->len;
    while (low < high) {
        unsigned middle = low + (high - low) / 2;
        if (items[middle].function < function)
            low = middle + 1;
        else
            high = middle;
    }
    while (high < all->len && items[high].function == function)
        high++;
    return low == high ? (struct spots){0} : (struct spots){items + low, items + high};
}

static void print_costs(const struct ts_printer *printer, uint64_t self, uint64_t inclusive)
{
    ts_print_cost(printer, self);
    ts_print_cost(printer, inclusive > self ? inclusive : 0);
}

static void print_remark(const struct ts_printer *printer, const char *text, const char *more)
{
    print_costs(printer, 0, 0);
    fputs(printer->colours->dim, printer->out);
    ts_print_text(printer, text);
    ts_print_text(printer, more);
    fprintf(printer->out, "%s\n", printer->colours->plain);
}

static void print_line(const struct ts_printer *printer, const struct ts_source_text *source,
                       uint64_t number, const struct ts_spot *spot)
{
    bool has_text = source->lines && number <= source->lines->len;
    if (!spot && !has_text)
        return;
    print_costs(printer, spot ? spot->self : 0, spot ? spot->inclusive : 0);
    fprintf(printer->out, "%s%6" PRIu64 "%s  %s\n", printer->colours->dim, number,
            printer->colours->plain,
            has_text ? (const char *)source->lines->pdata[number - 1] : "");
}

/* Takes the spots of one file from the front of `spots`. */
static void print_file(struct annotator *annotator, struct spots *spots)
{
    const struct ts_printer *printer = &annotator->printer;
    const char *file = spots->at->file;
    const struct ts_source_text *source =
        ts_source_of(annotator->sources, file, spots->at->location);
    print_remark(printer, *file ? file : "(unknown file)",
                 !source->lines     ? " (not read; --source DIR says where it is)"
                 : source->is_newer ? " (changed since the run)"
                                    : "");
    for (uint64_t next = 0; spots->at < spots->end && spots->at->file == file;) {
        const struct ts_spot *spot = spots->at++;
        uint64_t first = spot->line > LINES_AROUND ? spot->line - LINES_AROUND : 1;
        uint64_t end = (uint64_t)spot->line + LINES_AROUND + 1;
        if (spots->at < spots->end && spots->at->file == file)
            end = MIN(end, spots->at->line);
        if (next && first > next && source->lines)
            print_remark(printer, "   ...", "");
        for (next = MAX(next, first); next < end; next++)
            print_line(printer, source, next, next == spot->line ? spot : NULL);
    }
}

static void print_instruction(const struct ts_printer *printer, uint64_t address, const char *text,
                              struct spots here, uint64_t most)
{
    uint64_t self = 0, inclusive = 0;
    for (const struct ts_spot *spot = here.at; spot != here.end; spot++) {
        self += spot->self;
        inclusive = MIN(most, inclusive + spot->inclusive);
    }
    print_costs(printer, self, inclusive);
    fprintf(printer->out, "%s%6" PRIx64 "%s  ", printer->colours->dim, address,
            printer->colours->plain);
    if (here.at != here.end && here.at->line) {
        g_autofree char *file = g_path_get_basename(here.at->file);
        fprintf(printer->out, "%-48s  %s", text, printer->colours->dim);
        ts_print_text(printer, file);
        fprintf(printer->out, ":%u%s\n", here.at->line, printer->colours->plain);
    } else {
        fprintf(printer->out, "%s\n", text);
    }
}

/* Takes the listing's spots from the front of `spots`. A call's spot may be at its last byte. */
static void print_listing(const struct ts_printer *printer, const GArray *listing,
                          struct spots *spots, uint64_t most)
{
    const struct ts_listed *lines = (const struct ts_listed *)listing->data;
    unsigned shown_until = 0;
    bool skipped = false;
    for (unsigned i = 0; i < listing->len; i++) {
        uint64_t horizon = lines[MIN(i + INSTRUCTIONS_AROUND, listing->len - 1)].end;
        if (i >= shown_until && (spots->at == spots->end || spots->at->address >= horizon)) {
            skipped = true;
            continue;
        }
        if (skipped)
            print_remark(printer, "   ...", "");
        skipped = false;
        struct spots here = {spots->at, spots->at};
        while (here.end < spots->end && here.end->address < lines[i].end)
            here.end++;
        if (here.end > here.at)
            shown_until = i + INSTRUCTIONS_AROUND + 1;
        spots->at = here.end;
        print_instruction(printer, lines[i].address, lines[i].text, here, most);
    }
}

static void print_code(const struct annotator *annotator, uint32_t function, struct spots spots)
{
    const struct ts_printer *printer = &annotator->printer;
    uint32_t module = printer->profile->functions.items[function].module;
    uint64_t most = annotator->graph->functions[function].inclusive;
    const struct ts_binary *binary = ts_sources_binary(annotator->sources, module, NULL);
    const char *problem = ts_listing_problem(annotator->listings, module);
    bool is_checked = *printer->profile->modules.items[module].build_id;
    if (binary)
        print_remark(printer, binary->path,
                     is_checked ? "" : " (the profile has no build-id to check it by)");
    if (problem)
        print_remark(printer, "No instructions: ", problem);
    while (spots.at < spots.end) {
        const struct ts_spot *first = spots.at;
        const struct ts_listing *listing = ts_listing_at(annotator->listings, first->location);
        if (listing)
            print_listing(printer, listing->instructions, &spots, most);
        if (spots.at == first)
            print_instruction(printer, first->address, "", (struct spots){first, ++spots.at}, most);
    }
}

static void print_function(struct annotator *annotator, uint32_t index)
{
    const struct ts_printer *printer = &annotator->printer;
    const struct ts_graph_function *function = &annotator->graph->functions[index];
    struct spots lines = spots_in(annotator->lines, index), code = spots_in(annotator->code, index);
    fputc('\n', printer->out);
    ts_print_cost(printer, function->self);
    ts_print_cost(printer, function->inclusive);
    fputs(printer->colours->bold, printer->out);
    ts_print_function(printer, index);
    fprintf(printer->out, "%s\n", printer->colours->plain);
    if (!lines.at && !code.at)
        print_remark(printer, "The profile has no lines or addresses for it.", "");
    while (lines.at != lines.end)
        print_file(annotator, &lines);
    if (code.at && printer->profile->functions.items[index].module != TS_NONE &&
        function->kind != TS_LOCATION_KERNEL && function->kind != TS_LOCATION_JIT)
        print_code(annotator, index, code);
}

/* The functions that --focus names come first, however little they do themselves: in C++ and Rust
 * nearly all self cost is the inlined library's. For the same reason, under --focus a function is
 * also costly by what was inlined into it. */
static GArray *choose_functions(const struct annotator *annotator, const bool *in_focus,
                                const struct ts_write_options *options)
{
    const struct ts_graph *graph = annotator->graph;
    g_autofree uint64_t *held = g_new0(uint64_t, graph->profile->functions.count);
    for (unsigned i = 0; options->focus && i < annotator->code->len; i++) {
        const struct ts_spot *spot = &g_array_index(annotator->code, struct ts_spot, i);
        held[ts_location_function(graph->profile, spot->location)] += spot->self;
    }
    GArray *chosen = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (int focused = 1; focused >= 0; focused--)
        for (uint32_t i = 0; i < graph->count && (!options->top || chosen->len < options->top);
             i++) {
            uint32_t index = graph->ranking[i];
            const struct ts_graph_function *function = &graph->functions[index];
            uint64_t cost = focused ? function->inclusive : MAX(function->self, held[index]);
            if (in_focus[index] == focused &&
                ts_percent(cost, graph->total) >= options->min_percent)
                g_array_append_val(chosen, index);
        }
    return chosen;
}

static struct ts_listings *listings_for(const struct annotator *annotator, const GArray *functions)
{
    g_autoptr(GArray) locations = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    for (unsigned i = 0; i < functions->len; i++) {
        struct spots code = spots_in(annotator->code, g_array_index(functions, uint32_t, i));
        for (; code.at != code.end; code.at++)
            g_array_append_val(locations, code.at->location);
    }
    return ts_listings_create(annotator->graph->profile, annotator->sources, locations, UINT64_MAX);
}

bool ts_write_annotate(const struct ts_profile *profile, const struct ts_write_options *options,
                       FILE *out, GError **error)
{
    g_autofree bool *in_focus = g_new0(bool, profile->functions.count);
    if (!ts_mark_functions(profile, options->focus, in_focus, error))
        return false;
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    g_autoptr(GArray) lines = ts_spots_of(&graph, TS_BY_LINE);
    g_autoptr(GArray) code = ts_spots_of(&graph, TS_BY_ADDRESS);
    g_autoptr(ts_sources) sources = ts_sources_create(profile, options);
    g_auto(ts_printer) printer = ts_printer_of(profile, options->full_names, out);
    struct annotator annotator = {printer, .sources = sources, .graph = &graph, .lines = lines,
                                  .code = code};
    g_autoptr(GArray) chosen = choose_functions(&annotator, in_focus, options);
    g_autoptr(ts_listings) listings = listings_for(&annotator, chosen);
    annotator.listings = listings;
    ts_print_overview(&printer);
    fputs(printer.colours->bold, out);
    ts_print_cost_heading(&printer, "Self");
    ts_print_cost_heading(&printer, "Inclusive");
    fprintf(out, "%s with a self cost of %g%% or more%s\n",
            options->focus ? "The functions in focus, and then those" : "Functions",
            options->min_percent, printer.colours->plain);
    for (unsigned i = 0; i < chosen->len; i++)
        print_function(&annotator, g_array_index(chosen, uint32_t, i));
    return true;
}
