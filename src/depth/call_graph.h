/* Every call that the code of some files can make, with the depth of the stack at each. */
#pragma once

#include "base/intern.h"
#include "depth/usage.h"

/* Why a stack may begin at a function. A later one overrides an earlier. */
enum ts_root_kind {
    TS_ROOT_NONE,
    TS_ROOT_CALLBACK,
    TS_ROOT_EXPORT,
    TS_ROOT_TASK,
    TS_ROOT_MAIN,
    TS_ROOT_HANDLER,
    TS_ROOT_ENTRY
};

struct ts_depth_edge {
    uint32_t callee;
    uint64_t depth; /* What the callee's use adds to. */
    uint64_t from;
    bool through_pointer;
};

/* A function, an import that no file defines, or TS_ANY_FUNCTION. */
struct ts_depth_node {
    struct ts_walked_file *file; /* NULL unless it is a function. */
    struct ts_place entry;
    char *name;    /* Once asked for. */
    GArray *parts; /* As for ts_stack_usage_init. */
    struct ts_stack_usage usage;
    GArray *edges;   /* struct ts_depth_edge */
    char *unbounded; /* Why it has no bound of its own, or NULL. */
    enum ts_root_kind root;
    bool is_called; /* Other than through a pointer. */
};

/* The node that stands for a call through a pointer. It calls each function whose address is taken.
 */
enum { TS_ANY_FUNCTION };

struct ts_call_graph {
    GPtrArray *nodes;
    GPtrArray *files;    /* struct ts_walked_file */
    unsigned own_files;  /* The first so many are those asked about. The rest only serve imports. */
    GHashTable *indexes; /* Of nodes. */
};

struct ts_call_graph *ts_call_graph_create(const GPtrArray *binaries, unsigned own_files,
                                           GError **error);
void ts_call_graph_destroy(struct ts_call_graph *graph);
typedef struct ts_call_graph ts_call_graph;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_call_graph, ts_call_graph_destroy)

static inline struct ts_depth_node *ts_depth_node(const struct ts_call_graph *graph, uint32_t index)
{
    return graph->nodes->pdata[index];
}

static inline const struct ts_depth_edge *ts_depth_edge(const struct ts_depth_node *node,
                                                        uint32_t index)
{
    return &g_array_index(node->edges, struct ts_depth_edge, index);
}

const char *ts_depth_node_name(struct ts_depth_node *node);

/* "REASON, at 0xADDRESS". The caller frees it. */
char *ts_depth_reason_at(const struct ts_depth_node *node, const char *reason, uint64_t address);
