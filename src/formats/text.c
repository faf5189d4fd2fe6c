/* The tables for a terminal: `text` and `graph`. */
#include "formats/print.h"
#include "formats/rows.h"
#include "formats/writers.h"

/* What follows a group's label, or NULL. */
static char *describe_group(const struct ts_printer *printer, enum ts_grouping by,
                            const struct ts_group *group)
{
    enum { MOST_COMMAND_BYTES = 100 };
    if (by == TS_GROUP_LINE && *group->name && group->number)
        return g_strdup(printer->profile->functions.items[group->owner].name);
    if (by == TS_GROUP_PROGRAM && group->members > 1)
        return g_strdup_printf("(%s processes)", ts_grouped(group->members).text);
    if (by < TS_GROUP_PROCESS || !group->command)
        return NULL;
    return !printer->short_names || strlen(group->command) <= MOST_COMMAND_BYTES
               ? g_strdup(group->command)
               : g_strdup_printf("%.*s ... %s", MOST_COMMAND_BYTES / 2, group->command,
                                 group->command + strlen(group->command) - MOST_COMMAND_BYTES / 2);
}

static void print_groups(const struct ts_printer *printer, const struct ts_write_options *options)
{
    struct ts_groups groups = ts_groups_of(printer->profile, options->by);
    uint32_t shown = ts_choose_groups(&groups, printer->total, options);
    const char *heading = ts_grouping_names[options->by];
    fputs(printer->colours->bold, printer->out);
    ts_print_cost_heading(printer, "Self");
    if (groups.has_inclusive)
        ts_print_cost_heading(printer, "Inclusive");
    fprintf(printer->out, "%c%s%s\n", g_ascii_toupper(*heading), heading + 1,
            printer->colours->plain);
    for (const struct ts_group *group = groups.items; group < groups.items + shown; group++) {
        g_autofree char *label = ts_group_label(printer->profile, options->by, group);
        g_autofree char *detail = describe_group(printer, options->by, group);
        ts_print_cost(printer, group->self);
        if (groups.has_inclusive)
            ts_print_cost(printer, group->inclusive);
        ts_print_name(printer, label);
        if (detail) {
            fprintf(printer->out, "  %s", printer->colours->dim);
            ts_print_name(printer, detail);
            fputs(printer->colours->plain, printer->out);
        }
        fputc('\n', printer->out);
    }
    ts_print_left_out(printer, groups.count, shown, "rows", options);
    g_free(groups.items);
}

bool ts_write_text(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_printer) printer = ts_printer_of(profile, options->full_names, out);
    ts_print_overview(&printer);
    if (options->by) {
        print_groups(&printer, options);
        return true;
    }
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    uint32_t shown = ts_choose_functions(&graph, options, TS_SORT_SELF);
    ts_print_functions(&printer, &graph, shown);
    ts_print_left_out(&printer, graph.count, shown, "functions", options);
    return true;
}

struct graph_report {
    struct ts_printer printer;
    const struct ts_graph *graph;
    uint32_t *numbers; /* By function, from 1. 0 if it is left out. */
    char **labels;     /* By function: its printable name, and its number. */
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
    fprintf(printer->out, "    %s %s", arrow, report->labels[function]);
    g_autofree char *kind = ts_describe_edge(report->graph, edge);
    if (kind)
        fprintf(printer->out, " (%s)", kind);
    fprintf(printer->out, "%s%s\n", ts_edge_is_in_cycle(report->graph, edge) ? " (recursive)" : "",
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
static struct ts_keyed *sort_incoming(const struct ts_graph *graph, const uint32_t *numbers)
{
    struct ts_keyed *order = g_new(struct ts_keyed, graph->edge_count + 1);
    for (uint32_t i = 0; i < graph->edge_count; i++)
        order[i] = (struct ts_keyed){graph->edges[i].inclusive, i};
    ts_sort_items(order, graph->edge_count, sizeof *order);
    for (uint32_t i = 0; i < graph->edge_count; i++)
        order[i].key = numbers[graph->edges[order[i].index].callee];
    ts_sort_items(order, graph->edge_count, sizeof *order);
    return order;
}

static GPtrArray *label_functions(const struct graph_report *report)
{
    const struct ts_printer *printer = &report->printer;
    GPtrArray *labels = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t i = 0; i < printer->profile->functions.count; i++) {
        g_autofree char *name = ts_printable(
            ts_short_name(printer->short_names, printer->profile->functions.items[i].name));
        g_ptr_array_add(
            labels, g_strdup_printf("%s %s[%u]", name, printer->colours->dim, report->numbers[i]));
    }
    return labels;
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
    uint32_t shown = ts_choose_functions(&graph, options, TS_SORT_INCLUSIVE);
    /* --top chooses the entries, and each keeps its callers and callees. */
    g_autofree uint32_t *numbers = g_new0(uint32_t, profile->functions.count);
    for (uint32_t i = 0; i < graph.count; i++)
        if (ts_percent(graph.functions[graph.ranking[i]].inclusive, graph.total) >=
            options->min_percent)
            numbers[graph.ranking[i]] = i + 1;
    g_autofree struct ts_keyed *incoming = sort_incoming(&graph, numbers);

    g_auto(ts_printer) printer = ts_printer_of(profile, options->full_names, out);
    struct graph_report report = {printer, &graph, numbers, NULL};
    g_autoptr(GPtrArray) labels = label_functions(&report);
    report.labels = (char **)labels->pdata;
    ts_print_overview(&report.printer);
    print_graph_heading(&report);
    for (uint32_t i = 0, next = 0; i < shown; i++) {
        uint32_t index = graph.ranking[i];
        fputc('\n', out);
        for (; next < graph.edge_count && incoming[next].key <= i + 1; next++) {
            const struct ts_edge *edge = &graph.edges[incoming[next].index];
            if (edge->callee == index)
                print_neighbour(&report, edge, edge->caller, "<");
        }
        print_subject(&report, index);
        for (uint32_t e = 0; e < graph.functions[index].edge_count; e++) {
            const struct ts_edge *edge = &graph.edges[graph.functions[index].first_edge + e];
            print_neighbour(&report, edge, edge->callee, ">");
        }
    }
    ts_print_left_out(&report.printer, graph.count, shown, "functions", options);
    return true;
}
