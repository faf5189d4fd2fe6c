/* The call graph, for Graphviz. */
#include "base/progress.h"
#include "formats/print.h"
#include "formats/rows.h"
#include "formats/writers.h"

#include <math.h>

enum { LINE_CHARACTERS = 60, MAX_CHARACTERS = 600, EDGE_SHARE_OF_NODE_LIMIT = 5 };

/* In a label Graphviz also reads entities such as &lt;, and escapes such as \N. */
static void put_text(FILE *out, const char *text)
{
    g_autofree char *printable = ts_drawable(text);
    unsigned count = 0;
    const char *at = printable;
    for (; *at && count < MAX_CHARACTERS; at = g_utf8_next_char(at), count++) {
        if (count && count % LINE_CHARACTERS == 0)
            fputs("\\n", out);
        if (*at == '"' || *at == '\\')
            fputc('\\', out);
        if (*at == '&')
            fputs("&amp;", out);
        else
            fwrite(at, 1, (size_t)(g_utf8_next_char(at) - at), out);
    }
    fputs(*at ? "...\\n" : "\\n", out);
}

static void put_cost(FILE *out, const char *what, uint64_t cost, uint64_t total)
{
    fprintf(out, "%s%.2f%% (%s)\\n", what, ts_percent(cost, total), ts_grouped(cost).text);
}

static void put_node(const struct ts_graph *graph, uint32_t index, FILE *out)
{
    const struct ts_graph_function *function = &graph->functions[index];
    const char *module = ts_function_module_name(graph->profile, index);
    double heat = sqrt(ts_percent(function->self, graph->total) / 100);
    fprintf(out, "  f%u [label=\"", index);
    g_autofree char *name = ts_brief_name(graph->profile->functions.items[index].name);
    put_text(out, name);
    if (*module)
        put_text(out, module);
    put_cost(out, "inclusive ", function->inclusive, graph->total);
    put_cost(out, "self ", function->self, graph->total);
    if (graph->has_calls)
        fprintf(out, "calls %s\\n", ts_grouped(function->calls).text);
    fprintf(out, "\", fillcolor=\"%.3f %.3f 1\"];\n", 0.11 * (1 - heat), 0.05 + 0.65 * heat);
}

static void put_edge(const struct ts_graph *graph, const struct ts_edge *edge, FILE *out)
{
    fprintf(out, "  f%u -> f%u [label=\"", edge->caller, edge->callee);
    if (edge->inclusive)
        put_cost(out, "", edge->inclusive, graph->total);
    if (graph->has_calls)
        fprintf(out, "%s×\\n", ts_grouped(edge->calls).text);
    g_autofree char *kind = ts_describe_edge(graph, edge);
    fprintf(out, "%s\", penwidth=%.2f, style=%s%s];\n", kind ? kind : "",
            1 + ts_percent(edge->inclusive, graph->total) / 25,
            edge->is_plain  ? "solid"
            : edge->is_tail ? "dashed"
                            : "dotted",
            ts_edge_is_in_cycle(graph, edge) ? ", color=\"#b0359a\"" : "");
}

bool ts_write_dot(const struct ts_profile *profile, const struct ts_write_options *options,
                  FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    g_autofree char *total = ts_describe_total(profile);
    g_autofree bool *shown = g_new0(bool, profile->functions.count);
    uint32_t count = ts_choose_functions(&graph, options, TS_SORT_INCLUSIVE);
    ts_progress_clear();
    fputs("digraph truestack {\n  graph [fontname=\"sans-serif\", labelloc=t, label=\"", out);
    if (*profile->run.command)
        put_text(out, profile->run.command);
    put_text(out, total);
    fputs("\"];\n  node [fontname=\"sans-serif\", fontsize=11, shape=box, "
          "style=\"filled,rounded\", color=gray50];\n"
          "  edge [fontname=\"sans-serif\", fontsize=10, color=gray40];\n",
          out);
    for (uint32_t i = 0; i < count; i++) {
        shown[graph.ranking[i]] = true;
        put_node(&graph, graph.ranking[i], out);
    }
    /* A recursive edge stays: in an exact graph it has calls but no cost of its own. */
    for (uint32_t i = 0; i < graph.edge_count; i++) {
        const struct ts_edge *edge = &graph.edges[i];
        if (shown[edge->caller] && shown[edge->callee] &&
            (ts_percent(edge->inclusive, graph.total) * EDGE_SHARE_OF_NODE_LIMIT >=
                 options->min_percent ||
             (!edge->inclusive && ts_edge_is_in_cycle(&graph, edge))))
            put_edge(&graph, edge, out);
    }
    fputs("}\n", out);
    return true;
}
