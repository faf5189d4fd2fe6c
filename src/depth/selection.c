#include "depth/selection.h"

#include "audit/functions.h"
#include "base/mapped_file.h"
#include "depth/calls_file.h"
#include "symbols/object.h"

static bool matches(struct ts_depth_node *node, const char *wanted)
{
    const struct ts_binary *binary = node->file ? node->file->subject->binary : NULL;
    guint64 address;
    if (binary && g_str_has_prefix(wanted, "0x") &&
        g_ascii_string_to_unsigned(wanted + 2, 16, 0, UINT64_MAX, &address, NULL))
        return (address | node->entry.mode) ==
               (ts_binary_shown_address(binary, node->entry.address, NULL) | node->entry.mode);
    return g_pattern_match_simple(wanted, ts_depth_node_name(node)) ||
           (binary && ts_has_symbol_matching(&binary->image, node->entry.address, wanted));
}

/* Appends the indexes of the nodes that `wanted` matches. It is an error if there is none. */
static bool find_nodes(const struct ts_call_graph *graph, const char *wanted, const char *where,
                       GArray *out, GError **error)
{
    guint known = out->len;
    for (uint32_t i = TS_ANY_FUNCTION + 1; i < graph->nodes->len; i++)
        if (matches(ts_depth_node(graph, i), wanted))
            g_array_append_val(out, i);
    return out->len > known ||
           ts_fail(error, "%s: there is no function %s; \"truestack functions\" lists them", where,
                   wanted);
}

static bool is_own(const struct ts_call_graph *graph, const struct ts_depth_node *node)
{
    guint index = 0;
    return g_ptr_array_find(graph->files, node->file, &index) && index < graph->own_files;
}

GArray *ts_depth_roots(const struct ts_call_graph *graph, char **names, const char *path,
                       GError **error)
{
    g_autoptr(GArray) roots = g_array_new(false, false, sizeof(uint32_t));
    for (char **name = names; *name; name++)
        if (!find_nodes(graph, *name, path, roots, error))
            return NULL;
    for (uint32_t i = 0; !*names && i < graph->nodes->len; i++) {
        const struct ts_depth_node *node = ts_depth_node(graph, i);
        if (node->root > (node->is_called ? TS_ROOT_CALLBACK : TS_ROOT_NONE) && is_own(graph, node))
            g_array_append_val(roots, i);
    }
    if (!roots->len) {
        (void)ts_fail(error,
                      "%s: has no entry point, handler or export; name the functions to measure",
                      path);
        return NULL;
    }
    return g_steal_pointer(&roots);
}

/* Lines about one caller add up, so the edges that they replace go only when all are read. */
static void add_targets(struct ts_depth_node *node, const GArray *targets)
{
    for (guint i = 0, count = node->edges->len; i < count; i++) {
        struct ts_depth_edge edge = *ts_depth_edge(node, i);
        for (guint j = 0; edge.callee == TS_ANY_FUNCTION && j < targets->len; j++) {
            struct ts_depth_edge narrowed = {g_array_index(targets, uint32_t, j), edge.depth,
                                             edge.from, true};
            g_array_append_val(node->edges, narrowed);
        }
    }
}

static void drop_unknown_targets(void *node, void *value, void *context)
{
    GArray *edges = ((struct ts_depth_node *)node)->edges;
    (void)value, (void)context;
    for (guint i = edges->len; i--;)
        if (ts_depth_edge(node, i)->callee == TS_ANY_FUNCTION)
            g_array_remove_index_fast(edges, i);
}

static bool apply(struct ts_call_graph *graph, const struct ts_call_statement *statement,
                  GHashTable *narrowed, GError **error)
{
    g_autoptr(GArray) functions = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(GArray) targets = g_array_new(false, false, sizeof(uint32_t));
    if (!find_nodes(graph, statement->function, statement->where, functions, error))
        return false;
    for (char **name = statement->targets; name && *name; name++)
        if (!find_nodes(graph, *name, statement->where, targets, error))
            return false;
    for (guint i = 0; i < functions->len; i++) {
        struct ts_depth_node *node = ts_depth_node(graph, g_array_index(functions, uint32_t, i));
        if (statement->targets) {
            add_targets(node, targets);
            g_hash_table_add(narrowed, node);
        } else {
            node->usage.frame = statement->bytes;
            g_array_set_size(node->edges, 0);
            g_clear_pointer(&node->unbounded, g_free);
        }
    }
    return true;
}

bool ts_apply_calls_file(struct ts_call_graph *graph, const char *path, GError **error)
{
    g_autoptr(GBytes) text = ts_map_file(path, error);
    g_autoptr(GArray) statements = text ? ts_calls_file_parse(path, g_bytes_get_data(text, NULL),
                                                              g_bytes_get_size(text), error)
                                        : NULL;
    g_autoptr(GHashTable) narrowed = g_hash_table_new(NULL, NULL);
    for (guint i = 0; statements && i < statements->len; i++)
        if (!apply(graph, &g_array_index(statements, struct ts_call_statement, i), narrowed, error))
            return false;
    g_hash_table_foreach(narrowed, drop_unknown_targets, NULL);
    return statements;
}
