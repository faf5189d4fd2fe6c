/* What the reports for a terminal share. */
#pragma once

#include "formats/options.h"
#include "profile/compare.h"
#include "profile/graph.h"
#include "profile/short_names.h"

#include <stdio.h>

/* A number with commas in it. Use as ts_grouped(n).text, within one expression. */
struct ts_grouped {
    char text[32];
} ts_grouped(uint64_t number);

/* Escape codes, or all "" where colour is not wanted. */
struct ts_palette {
    const char *bold, *dim, *red, *yellow, *green, *blue, *plain;
};

struct ts_printer {
    FILE *out;
    const struct ts_profile *profile;
    const struct ts_palette *colours;
    uint64_t total;
    GHashTable *short_names; /* From short_names.h, or NULL to print names whole. */
    int count_width;         /* Enough for the total, and for a column's heading. */
};

/* Erases the progress line. */
struct ts_printer ts_printer_of(const struct ts_profile *profile, bool full_names, FILE *out);
void ts_printer_deinit(struct ts_printer *printer);
typedef struct ts_printer ts_printer;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ts_printer, ts_printer_deinit)

/* Writes text from a profile, made printable. */
void ts_print_text(const struct ts_printer *printer, const char *text);

/* Writes a function's name, in its short form if it has one. */
void ts_print_name(const struct ts_printer *printer, const char *name);

/* Writes a line. It is not wrapped, so that it can be searched for and its commands copied. */
void ts_print_line(const struct ts_printer *printer, const char *before, const char *text);

/* Writes a share, coloured by its size, and its count: " 12.34%   1,234". Blank for 0. */
void ts_print_cost(const struct ts_printer *printer, uint64_t cost);

/* Writes a heading as wide as ts_print_cost's output. */
void ts_print_cost_heading(const struct ts_printer *printer, const char *heading);

/* Writes a function's name, and then dimly its module. */
void ts_print_function(const struct ts_printer *printer, uint32_t function);

/* Writes the command, the total, the share of whole stacks with the remedies, and the notes. */
void ts_print_overview(const struct ts_printer *printer);

/* Writes the notes, and an empty line. */
void ts_print_caveats(const struct ts_printer *printer);

/* As ts_printable, and without the two further characters that XML forbids. */
char *ts_drawable(const char *text);

/* "1,000 -> 1,100 samples (+100, +10.00%)". The caller frees it. */
char *ts_describe_change(const struct ts_comparison *comparison);

/* "2,345 samples, 2.35 s of CPU time at 999 Hz". The caller frees it. */
char *ts_describe_total(const struct ts_profile *profile);

/* The profile's notes, after those on lost samples and the like. The array frees them. */
GPtrArray *ts_caveats(const struct ts_profile *profile);

/* The table of the `text` format, for the first `count` of the ranking. */
void ts_print_functions(const struct ts_printer *printer, const struct ts_graph *graph,
                        uint32_t count);

/* Says how many of `count` rows are not shown, and why. */
void ts_print_left_out(const struct ts_printer *printer, uint32_t count, uint32_t shown,
                       const char *what, const struct ts_write_options *options);

/* What an amount of the metric is, for a sentence: "samples", "page-faults", "D1mr". */
const char *ts_describe_unit(const struct ts_metric *metric);

/* How an edge differs from plain calls, such as "10 of them tail calls", or NULL. The caller frees
 * it. */
char *ts_describe_edge(const struct ts_graph *graph, const struct ts_edge *edge);
