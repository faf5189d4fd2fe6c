/* What the reports for a terminal share. */
#pragma once

#include "profile/compare.h"
#include "profile/graph.h"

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
    bool brief;      /* Long names lose their template arguments. */
    int count_width; /* Enough for the total, and for a column's heading. */
};

/* Erases the progress line. */
struct ts_printer ts_printer_of(const struct ts_profile *profile, FILE *out);

/* Writes text from a profile, made printable. */
void ts_print_text(const struct ts_printer *printer, const char *text);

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

/* A long name with "<...>" for its template arguments. The caller frees it. */
char *ts_brief_name(const char *name);

/* As ts_printable, and without the two further characters that XML forbids. */
char *ts_drawable(const char *text);

/* "1,000 -> 1,100 samples (+100, +10.00%)". The caller frees it. */
char *ts_describe_change(const struct ts_comparison *comparison);

/* "2,345 samples, 2.35 s of CPU time at 999 Hz". The caller frees it. */
char *ts_describe_total(const struct ts_profile *profile);

/* The profile's notes, after those on lost samples and the like. The array frees them. */
GPtrArray *ts_caveats(const struct ts_profile *profile);

/* The table of the `text` format, up to `limit` rows. Returns how many it wrote. */
uint32_t ts_print_functions(const struct ts_printer *printer, const struct ts_graph *graph,
                            double min_percent, uint32_t limit);
