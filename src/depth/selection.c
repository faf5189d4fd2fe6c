#include "depth/selection.h"

#include "audit/functions.h"
#include "base/mapped_file.h"
#include "core/base/sort.h"
#include "depth/calls_file.h"
#include "symbols/demangle.h"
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

/* A file of calls may name each function of a large program, so names are looked up in a table. */
struct node_finder {
    const struct ts_call_graph *graph;
    GHashTable
        *by_name; /* An array of indexes for each name, and for each pattern once it is used. */
};

static GArray *add_list(GHashTable *by_name, const char *name)
{
    GArray *nodes = g_array_new(false, false, sizeof(uint32_t));
    g_hash_table_insert(by_name, g_strdup(name), nodes);
    return nodes;
}

static bool is_plain_name(const char *wanted)
{
    return !strpbrk(wanted, "*?") && !g_str_has_prefix(wanted, "0x");
}

static void add_name(GHashTable *by_name, const char *name, uint32_t index)
{
    if (!is_plain_name(name))
        return;
    GArray *nodes = g_hash_table_lookup(by_name, name) ?: add_list(by_name, name);
    if (!nodes->len || g_array_index(nodes, uint32_t, nodes->len - 1) != index)
        g_array_append_val(nodes, index);
}

static void add_symbols(GHashTable *by_name, const struct ts_depth_node *node, uint32_t index)
{
    const struct ts_image *image = node->file->subject->image;
    const struct ts_symbol *symbols = image->symbols;
    uint64_t address = node->entry.address;
    for (size_t i = ts_count_up_to(symbols, image->symbol_count, sizeof *symbols, address);
         i-- && symbols[i].address == address;) {
        if (symbols[i].kind > TS_SYMBOL_LABEL)
            continue;
        g_autofree char *plain = ts_plain_name(symbols[i].name),
                        *full = ts_full_name(symbols[i].name);
        add_name(by_name, symbols[i].name, index);
        add_name(by_name, plain, index);
        add_name(by_name, full, index);
    }
}

static GHashTable *index_names(const struct ts_call_graph *graph)
{
    GHashTable *by_name =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_array_unref);
    for (uint32_t i = TS_ANY_FUNCTION + 1; i < graph->nodes->len; i++) {
        struct ts_depth_node *node = ts_depth_node(graph, i);
        add_name(by_name, ts_depth_node_name(node), i);
        if (node->file)
            add_symbols(by_name, node, i);
    }
    return by_name;
}

/* The indexes of the nodes that `wanted` matches, which the finder keeps. NULL if there is none. */
static const GArray *find_nodes(const struct node_finder *finder, const char *wanted,
                                const char *where, GError **error)
{
    GArray *nodes = g_hash_table_lookup(finder->by_name, wanted);
    if (!nodes && !is_plain_name(wanted)) {
        nodes = add_list(finder->by_name, wanted);
        for (uint32_t i = TS_ANY_FUNCTION + 1; i < finder->graph->nodes->len; i++)
            if (matches(ts_depth_node(finder->graph, i), wanted))
                g_array_append_val(nodes, i);
    }
    if (nodes && nodes->len)
        return nodes;
    (void)ts_fail(error, "%s: there is no function %s; \"truestack functions\" lists them", where,
                  wanted);
    return NULL;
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
    g_autoptr(GHashTable) by_name = *names ? index_names(graph) : NULL;
    for (char **name = names; *name; name++) {
        const GArray *nodes = find_nodes(&(struct node_finder){graph, by_name}, *name, path, error);
        if (!nodes)
            return NULL;
        g_array_append_vals(roots, nodes->data, nodes->len);
    }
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

static bool calls_through_pointer(const struct ts_depth_node *node)
{
    for (guint i = 0; i < node->edges->len; i++)
        if (ts_depth_edge(node, i)->callee == TS_ANY_FUNCTION)
            return true;
    return false;
}

static void replace_unknown_targets(void *caller, void *callees, void *context G_GNUC_UNUSED)
{
    struct ts_depth_node *node = caller;
    const GArray *targets = callees;
    for (guint i = node->edges->len; i--;) {
        struct ts_depth_edge edge = *ts_depth_edge(node, i);
        if (edge.callee != TS_ANY_FUNCTION)
            continue;
        g_array_remove_index_fast(node->edges, i);
        for (guint j = 0; j < targets->len; j++) {
            edge.callee = g_array_index(targets, uint32_t, j);
            edge.through_pointer = true;
            g_array_append_val(node->edges, edge);
        }
    }
}

/* Lines about one caller add up, so its targets are gathered in `targets_of` until all are read. */
static bool apply(const struct node_finder *finder, const struct ts_call_statement *statement,
                  GHashTable *targets_of, GError **error)
{
    const GArray *functions = find_nodes(finder, statement->function, statement->where, error);
    if (!functions)
        return false;
    for (guint i = 0; i < functions->len; i++) {
        struct ts_depth_node *node =
            ts_depth_node(finder->graph, g_array_index(functions, uint32_t, i));
        if (!statement->targets) {
            node->usage.frame = statement->bytes;
            g_array_set_size(node->edges, 0);
            g_clear_pointer(&node->unbounded, g_free);
            continue;
        }
        GArray *targets = g_hash_table_lookup(targets_of, node);
        if (!targets)
            g_hash_table_insert(targets_of, node,
                                targets = g_array_new(false, false, sizeof(uint32_t)));
        bool is_wanted = calls_through_pointer(node);
        for (char **name = statement->targets; *name; name++) {
            const GArray *found = find_nodes(finder, *name, statement->where, error);
            if (!found)
                return false;
            g_array_append_vals(targets, found->data, is_wanted ? found->len : 0);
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
    if (!statements)
        return false;
    g_autoptr(GHashTable) by_name = index_names(graph);
    g_autoptr(GHashTable) targets_of =
        g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    for (guint i = 0; i < statements->len; i++)
        if (!apply(&(struct node_finder){graph, by_name},
                   &g_array_index(statements, struct ts_call_statement, i), targets_of, error))
            return false;
    g_hash_table_foreach(targets_of, replace_unknown_targets, NULL);
    return true;
}
