/* The reports for a terminal: `text`, `tree` and `graph`. */
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/outline.h"

static void print_left_out(const struct ts_printer *printer, uint32_t count, const char *what,
                           double min_percent)
{
    if (count)
        fprintf(printer->out, "\n%s%s %s below %g%% are left out; --min-percent 0 shows them.%s\n",
                printer->colours->dim, ts_grouped(count).text, what, min_percent,
                printer->colours->plain);
}

bool ts_write_text(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    struct ts_printer printer = ts_printer_of(profile, out);
    ts_print_overview(&printer);
    uint32_t shown = ts_print_functions(&printer, &graph, options->min_percent, UINT32_MAX);
    print_left_out(&printer, graph.count - shown, "functions", options->min_percent);
    return true;
}

/* Deeper rows show their depth as a number, so that output grows only as the tree does. */
enum { MAX_INDENT = 64 };

struct tree_item {
    uint32_t row;
    bool is_last; /* Of its siblings. */
};

static int compare_tree_items(const void *left, const void *right, void *context)
{
    const struct ts_row *rows = context;
    uint32_t a = ((const struct tree_item *)left)->row, b = ((const struct tree_item *)right)->row;
    return rows[a].total != rows[b].total ? TS_FALLING(rows[b].total, rows[a].total)
                                          : TS_FALLING(a, b);
}

static uint32_t *find_subtree_ends(const struct ts_outline *outline)
{
    uint32_t *ends = g_new(uint32_t, outline->count);
    for (uint32_t i = outline->count; i--;) {
        ends[i] = i + 1;
        while (ends[i] < outline->count && outline->rows[ends[i]].depth > outline->rows[i].depth)
            ends[i] = ends[ends[i]];
    }
    return ends;
}

/* Puts the siblings in a range of rows on the stack, the costliest on top. */
static void push_siblings(const struct ts_outline *outline, const uint32_t *ends, uint32_t row,
                          uint32_t end, double min_percent, GArray *stack)
{
    unsigned first = stack->len;
    for (; row < end; row = ends[row])
        if (ts_percent(outline->rows[row].total, outline->total) >= min_percent)
            g_array_append_vals(stack, &(struct tree_item){.row = row}, 1);
    if (stack->len == first)
        return;
    struct tree_item *items = &g_array_index(stack, struct tree_item, first);
    g_qsort_with_data(items, (int)(stack->len - first), sizeof *items, compare_tree_items,
                      outline->rows);
    items->is_last = true;
}

static void print_tree_row(const struct ts_printer *printer, const struct ts_outline *outline,
                           struct tree_item item, bool *is_open)
{
    static const char *const kinds[TS_LABEL_THREAD + 1] = {[TS_LOCATION_KERNEL] = "kernel",
                                                           [TS_LOCATION_JIT] = "JIT",
                                                           [TS_LOCATION_TAIL] = "tail-calls",
                                                           [TS_LOCATION_INLINED] = "inlined",
                                                           [TS_LABEL_THREAD] = "thread"};
    const struct ts_row *row = &outline->rows[item.row];
    const struct ts_label *label = &outline->labels.items[row->label];
    const struct ts_palette *colours = printer->colours;
    ts_print_cost(printer, row->total);
    ts_print_cost(printer, row->self);
    fputs(colours->dim, printer->out);
    for (uint32_t depth = 1; depth < MIN(row->depth, MAX_INDENT); depth++)
        fputs(is_open[depth] ? "│ " : "  ", printer->out);
    if (row->depth > MAX_INDENT)
        fprintf(printer->out, "%u ", row->depth);
    else if (row->depth)
        fputs(item.is_last ? "└ " : "├ ", printer->out);
    if (row->depth < MAX_INDENT)
        is_open[row->depth] = !item.is_last;
    fputs(colours->plain, printer->out);
    ts_print_text(printer, label->name);
    if (kinds[label->kind])
        fprintf(printer->out, "  %s(%s)%s", colours->dim, kinds[label->kind], colours->plain);
    fputc('\n', printer->out);
}

bool ts_write_tree(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_outline) outline =
        ts_outline_of(profile, (struct ts_outline_options){.threads = options->threads});
    g_autofree uint32_t *ends = find_subtree_ends(&outline);
    struct ts_printer printer = ts_printer_of(profile, out);
    ts_print_overview(&printer);
    fputs(printer.colours->bold, out);
    ts_print_cost_heading(&printer, "Inclusive");
    ts_print_cost_heading(&printer, "Self");
    fprintf(out, "Function%s\n", printer.colours->plain);
    g_autoptr(GArray) stack = g_array_new(FALSE, FALSE, sizeof(struct tree_item));
    bool is_open[MAX_INDENT] = {0};
    uint32_t shown = 0;
    for (push_siblings(&outline, ends, 0, outline.count, options->min_percent, stack); stack->len;
         shown++) {
        struct tree_item item = g_array_index(stack, struct tree_item, stack->len - 1);
        g_array_set_size(stack, stack->len - 1);
        print_tree_row(&printer, &outline, item, is_open);
        push_siblings(&outline, ends, item.row + 1, ends[item.row], options->min_percent, stack);
    }
    print_left_out(&printer, outline.count - shown, "frames", options->min_percent);
    return true;
}

struct graph_report {
    struct ts_printer printer;
    const struct ts_graph *graph;
    uint32_t *numbers; /* By function, from 1. 0 if it is left out. */
};

static void print_calls(const struct graph_report *report, uint64_t calls)
{
    if (report->graph->has_calls)
        fprintf(report->printer.out, "%*s  ", report->printer.count_width, ts_grouped(calls).text);
}

static void print_neighbour(const struct graph_report *report, const struct ts_edge *edge,
                            uint32_t function, const char *arrow)
{
    const struct ts_printer *printer = &report->printer;
    if (!report->numbers[function])
        return;
    ts_print_cost(printer, edge->inclusive);
    ts_print_cost_heading(printer, "");
    print_calls(report, edge->calls);
    fprintf(printer->out, "    %s ", arrow);
    ts_print_text(printer, printer->profile->functions.items[function].name);
    fprintf(printer->out, " %s[%u]%s%s%s%s\n", printer->colours->dim, report->numbers[function],
            edge->is_tail ? " (tail call)" : "", edge->is_inlined ? " (inlined)" : "",
            ts_edge_is_in_cycle(report->graph, edge) ? " (recursive)" : "",
            printer->colours->plain);
}

static void print_subject(const struct graph_report *report, uint32_t index)
{
    const struct ts_printer *printer = &report->printer;
    const struct ts_graph_function *function = &report->graph->functions[index];
    ts_print_cost(printer, function->inclusive);
    ts_print_cost(printer, function->self);
    print_calls(report, function->calls);
    fprintf(printer->out, "%s[%u] ", printer->colours->bold, report->numbers[index]);
    ts_print_function(printer, index);
    if (function->cycle)
        fprintf(printer->out, "  <cycle %u>", function->cycle);
    fprintf(printer->out, "%s\n", printer->colours->plain);
}

/* By the callee's number, and then with the costliest caller last, next to the callee. */
static int compare_incoming(const void *left, const void *right, void *context)
{
    const struct ts_edge *a = left, *b = right;
    const uint32_t *numbers = context;
    if (a->callee != b->callee)
        return TS_FALLING(numbers[b->callee], numbers[a->callee]);
    return TS_FALLING(b->inclusive, a->inclusive);
}

static void print_graph_heading(const struct graph_report *report)
{
    const struct ts_printer *printer = &report->printer;
    fputs(printer->colours->bold, printer->out);
    ts_print_cost_heading(printer, "Inclusive");
    ts_print_cost_heading(printer, "Self");
    if (report->graph->has_calls)
        fprintf(printer->out, "%*s  ", printer->count_width, "Calls");
    fprintf(printer->out, "Function, its callers (<) and its callees (>)%s\n",
            printer->colours->plain);
}

bool ts_write_graph(const struct ts_profile *profile, const struct ts_write_options *options,
                    FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    ts_graph_rank_by_inclusive(&graph);
    g_autofree uint32_t *numbers = g_new0(uint32_t, profile->functions.count);
    uint32_t shown = 0;
    for (; shown < graph.count && ts_percent(graph.functions[graph.ranking[shown]].inclusive,
                                             graph.total) >= options->min_percent;
         shown++)
        numbers[graph.ranking[shown]] = shown + 1;
    g_autofree struct ts_edge *incoming =
        g_memdup2(graph.edges, graph.edge_count * sizeof *incoming);
    g_qsort_with_data(incoming, (int)graph.edge_count, sizeof *incoming, compare_incoming, numbers);

    struct graph_report report = {ts_printer_of(profile, out), &graph, numbers};
    ts_print_overview(&report.printer);
    print_graph_heading(&report);
    for (uint32_t i = 0, next = 0; i < shown; i++) {
        uint32_t index = graph.ranking[i];
        fputc('\n', out);
        for (; next < graph.edge_count && numbers[incoming[next].callee] <= i + 1; next++)
            if (incoming[next].callee == index)
                print_neighbour(&report, &incoming[next], incoming[next].caller, "<");
        print_subject(&report, index);
        for (uint32_t e = 0; e < graph.functions[index].edge_count; e++) {
            const struct ts_edge *edge = &graph.edges[graph.functions[index].first_edge + e];
            print_neighbour(&report, edge, edge->callee, ">");
        }
    }
    print_left_out(&report.printer, graph.count - shown, "functions", options->min_percent);
    return true;
}
