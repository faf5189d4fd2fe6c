#include "formats/summary.h"

#include "formats/formats.h"
#include "formats/print.h"
#include "profile/waits.h"

enum { SUMMARY_ROWS = 10, WAIT_ROWS = 6 };

static void print_waits(const struct ts_printer *printer, const GArray *waits)
{
    const struct ts_profile *profile = printer->profile;
    fputs(printer->colours->bold, printer->out);
    ts_print_cost_heading(printer, "Off the CPU");
    fprintf(printer->out, "Function%s\n", printer->colours->plain);
    for (unsigned i = 0; i < MIN(waits->len, WAIT_ROWS); i++) {
        const struct ts_wait *wait = &g_array_index(waits, struct ts_wait, i);
        ts_print_cost(printer, wait->weight);
        if (wait->function == TS_NONE)
            fputs("a kernel thread", printer->out);
        else
            ts_print_name(printer, profile->functions.items[wait->function].name);
        if (wait->is_runnable) {
            fputs(" waits for a CPU", printer->out);
        } else if (wait->callee != TS_NONE) {
            fputs(" waits in ", printer->out);
            ts_print_name(printer, profile->functions.items[wait->callee].name);
        } else {
            fputs(" waits", printer->out);
        }
        fputc('\n', printer->out);
    }
    fputc('\n', printer->out);
}

/* Leaves in the ranking only what has a cost of its own, and is not shown as a wait. */
static void keep_running_functions(struct ts_graph *graph)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < graph->count && graph->functions[graph->ranking[i]].self; i++) {
        const char *name = graph->profile->functions.items[graph->ranking[i]].name;
        if (!g_str_equal(name, TS_WAITING) && !g_str_equal(name, TS_RUNNABLE))
            graph->ranking[kept++] = graph->ranking[i];
    }
    graph->count = kept;
}

char *ts_summary_of(struct ts_profile *profile, FILE *terminal)
{
    ts_prepare_metrics(profile);
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    g_autoptr(GArray) waits = ts_waits_of(profile);
    g_auto(ts_printer) printer = ts_printer_of(profile, false, terminal);
    char *text;
    size_t size;
    printer.out = open_memstream(&text, &size);
    fputc('\n', printer.out);
    ts_print_overview(&printer);
    if (waits->len)
        print_waits(&printer, waits);
    keep_running_functions(&graph);
    if (graph.count) {
        ts_print_functions(&printer, &graph, MIN(graph.count, SUMMARY_ROWS));
        fputc('\n', printer.out);
    }
    fclose(printer.out);
    return text;
}

void ts_print_summary(struct ts_profile *profile, FILE *out)
{
    g_autofree char *summary = ts_summary_of(profile, out);
    fputs(summary, out);
}
