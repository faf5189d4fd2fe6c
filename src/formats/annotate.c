/* The hot functions' source lines and instructions, with the cost of each. */
#include "base/reserve.h"
#include "formats/print.h"
#include "formats/source.h"
#include "formats/writers.h"
#include "profile/spots.h"
#include "symbols/disassemble.h"
#include "symbols/names.h"

#include <inttypes.h>

enum { LINES_AROUND = 3, INSTRUCTIONS_AROUND = 3 };

struct annotator {
    struct ts_printer printer;
    struct ts_sources *sources;
    struct ts_arenas arenas;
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

static void print_line(const struct ts_printer *printer, const struct ts_source *source,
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
    const struct ts_source *source = ts_source_of(annotator->sources, file, spots->at->location);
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
                              struct spots here)
{
    uint64_t self = 0, inclusive = 0;
    for (const struct ts_spot *spot = here.at; spot != here.end; spot++) {
        self += spot->self;
        inclusive = MIN(printer->total, inclusive + spot->inclusive);
    }
    print_costs(printer, self, inclusive);
    g_autofree char *printable = ts_printable(text);
    fprintf(printer->out, "%s%6" PRIx64 "%s  ", printer->colours->dim, address,
            printer->colours->plain);
    if (here.at != here.end && here.at->line) {
        g_autofree char *file = g_path_get_basename(here.at->file);
        fprintf(printer->out, "%-48s  %s", printable, printer->colours->dim);
        ts_print_text(printer, file);
        fprintf(printer->out, ":%u%s\n", here.at->line, printer->colours->plain);
    } else {
        fprintf(printer->out, "%s\n", printable);
    }
}

/* Takes the spots before `end` from the front of `spots`. A call's spot may be at its last byte. */
static void print_listing(const struct ts_printer *printer, const GArray *listing, uint64_t end,
                          struct spots *spots)
{
    const struct ts_instruction_text *lines = (const struct ts_instruction_text *)listing->data;
    unsigned shown_until = 0;
    bool skipped = false;
    for (unsigned i = 0; i < listing->len; i++) {
        uint64_t next = i + 1 < listing->len ? lines[i + 1].address : end;
        uint64_t horizon = i + INSTRUCTIONS_AROUND + 1 < listing->len
                               ? lines[i + INSTRUCTIONS_AROUND + 1].address
                               : end;
        if (i >= shown_until && (spots->at == spots->end || spots->at->address >= horizon)) {
            skipped = true;
            continue;
        }
        if (skipped)
            print_remark(printer, "   ...", "");
        skipped = false;
        struct spots here = {spots->at, spots->at};
        while (here.end < spots->end && here.end->address < next)
            here.end++;
        if (here.end > here.at)
            shown_until = i + INSTRUCTIONS_AROUND + 1;
        spots->at = here.end;
        print_instruction(printer, lines[i].address, lines[i].text, here);
    }
}

static void print_code(struct annotator *annotator, uint32_t module, struct spots spots)
{
    const struct ts_printer *printer = &annotator->printer;
    const char *why = NULL;
    const struct ts_binary *binary = ts_sources_binary(annotator->sources, module, &why);
    g_autoptr(GError) error = NULL;
    struct ts_code code;
    annotator->arenas.cache.used = 0;
    ts_code_init(&code, binary ? &binary->image : NULL, &annotator->arenas.cache,
                 &annotator->arenas.scratch);
    bool is_checked = *printer->profile->modules.items[module].build_id;
    if (binary)
        print_remark(printer, binary->path,
                     is_checked ? "" : " (the profile has no build-id to check it by)");
    else
        print_remark(printer, "No instructions: ", why);
    while (spots.at < spots.end) {
        const struct ts_spot *first = spots.at;
        struct ts_function function;
        if (binary && !error && ts_function_at(&code, first->address, &function)) {
            struct ts_place start = function.entry;
            start.address = function.part.start;
            g_autoptr(GArray) listing =
                ts_disassemble(&binary->image, start, function.part.end, &error);
            if (listing)
                print_listing(printer, listing, function.part.end, &spots);
            else
                print_remark(printer, "No instructions: ", error->message);
        }
        if (spots.at == first)
            print_instruction(printer, first->address, "", (struct spots){first, ++spots.at});
    }
}

static void print_function(struct annotator *annotator, const struct ts_graph *graph,
                           uint32_t index, struct spots lines, struct spots code)
{
    const struct ts_printer *printer = &annotator->printer;
    const struct ts_graph_function *function = &graph->functions[index];
    uint32_t module = printer->profile->functions.items[index].module;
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
    if (code.at && module != TS_NONE && function->kind != TS_LOCATION_KERNEL &&
        function->kind != TS_LOCATION_JIT)
        print_code(annotator, module, code);
}

bool ts_write_annotate(const struct ts_profile *profile, const struct ts_write_options *options,
                       FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    g_autoptr(GArray) lines = ts_spots_of(profile, TS_BY_LINE);
    g_autoptr(GArray) code = ts_spots_of(profile, TS_BY_ADDRESS);
    g_autoptr(ts_sources) sources = ts_sources_create(profile, options);
    struct annotator annotator = {ts_printer_of(profile, out), .sources = sources};
    const struct ts_printer *printer = &annotator.printer;
    ts_arenas_init(&annotator.arenas);
    ts_print_overview(printer);
    fputs(printer->colours->bold, out);
    ts_print_cost_heading(printer, "Self");
    ts_print_cost_heading(printer, "Inclusive");
    fprintf(out, "Functions with a self cost of %g%% or more%s\n", options->min_percent,
            printer->colours->plain);
    for (uint32_t i = 0; i < graph.count; i++) {
        uint32_t index = graph.ranking[i];
        if (ts_percent(graph.functions[index].self, graph.total) >= options->min_percent)
            print_function(&annotator, &graph, index, spots_in(lines, index),
                           spots_in(code, index));
    }
    ts_arenas_deinit(&annotator.arenas);
    return true;
}
