#include "depth/listing.h"

#include "formats/json.h"

#include <inttypes.h>

static const char *const root_names[] = {
    [TS_ROOT_NONE] = "function", [TS_ROOT_CALLBACK] = "callback", [TS_ROOT_EXPORT] = "export",
    [TS_ROOT_TASK] = "task",     [TS_ROOT_MAIN] = "main",         [TS_ROOT_HANDLER] = "handler",
    [TS_ROOT_ENTRY] = "entry",
};

/* A function on a path, with the stack that it holds while the next one runs. */
struct path_step {
    uint32_t node;
    uint64_t bytes;
    bool through_pointer; /* It was called so. */
};

static uint32_t root_at(const struct ts_depth_listing *listing, guint index)
{
    return g_array_index(listing->roots, uint32_t, index);
}

static const char *name_of(const struct ts_depth_listing *listing, uint32_t node)
{
    return ts_depth_node_name(ts_depth_node(listing->graph, node));
}

static int by_kind_and_depth(const void *a, const void *b, void *context)
{
    const struct ts_depth_listing *listing = context;
    uint32_t left = *(const uint32_t *)a, right = *(const uint32_t *)b;
    int kinds = (int)ts_depth_node(listing->graph, right)->root -
                (int)ts_depth_node(listing->graph, left)->root;
    uint64_t ours = listing->bounds[left].cause_count ? UINT64_MAX : listing->bounds[left].bytes;
    uint64_t theirs =
        listing->bounds[right].cause_count ? UINT64_MAX : listing->bounds[right].bytes;
    return kinds ? kinds : (ours < theirs) - (ours > theirs);
}

void ts_depth_sort(const struct ts_depth_listing *listing)
{
    g_array_sort_with_data(listing->roots, by_kind_and_depth, (void *)listing);
}

static GArray *path_from(const struct ts_depth_listing *listing, uint32_t node)
{
    GArray *path = g_array_new(false, false, sizeof(struct path_step));
    for (bool through_pointer = false;;) {
        const struct ts_depth_edge *next = listing->bounds[node].next;
        struct path_step step = {
            node, next ? next->depth : ts_depth_node(listing->graph, node)->usage.frame,
            through_pointer};
        if (node != TS_ANY_FUNCTION)
            g_array_append_val(path, step);
        if (!next)
            return path;
        through_pointer = next->through_pointer;
        node = next->callee;
    }
}

/* The nodes that leave a root with no bound, the one that its path leads to first. */
static GArray *causes_of(const struct ts_depth_listing *listing, uint32_t root)
{
    const struct ts_bound *bound = &listing->bounds[root];
    GArray *causes = g_array_new(false, false, sizeof(uint32_t));
    uint32_t nearest = root;
    while (listing->bounds[nearest].next)
        nearest = listing->bounds[nearest].next->callee;
    if (bound->cause_count)
        g_array_append_val(causes, nearest);
    for (unsigned i = 0; i < bound->cause_count; i++)
        if (bound->causes[i] != nearest)
            g_array_append_val(causes, bound->causes[i]);
    return causes;
}

static G_GNUC_PRINTF(2, 3) void print_line(FILE *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *line = ts_printable_format(format, arguments);
    va_end(arguments);
    fprintf(out, "%s\n", line);
}

static char *describe_path(const struct ts_depth_listing *listing, uint32_t root)
{
    g_autoptr(GArray) path = path_from(listing, root);
    GString *text = g_string_new(NULL);
    for (guint i = 0; i < path->len; i++) {
        const struct path_step *step = &g_array_index(path, struct path_step, i);
        g_string_append_printf(text, "%s%s",
                               !i                      ? ""
                               : step->through_pointer ? " *> "
                                                       : " > ",
                               name_of(listing, step->node));
        if (!listing->bounds[root].cause_count)
            g_string_append_printf(text, " %" PRIu64, step->bytes);
    }
    return g_string_free(text, false);
}

void ts_depth_write_text(const struct ts_depth_listing *listing, FILE *out)
{
    fprintf(out, "%8s  %-8s  %s\n", "bytes", "kind", "name, and its deepest path");
    for (guint i = 0; i < listing->roots->len; i++) {
        uint32_t root = root_at(listing, i);
        const struct ts_bound *bound = &listing->bounds[root];
        g_autofree char *bytes =
            bound->cause_count ? g_strdup("no bound") : g_strdup_printf("%" PRIu64, bound->bytes);
        g_autofree char *path = describe_path(listing, root);
        g_autoptr(GArray) causes = causes_of(listing, root);
        print_line(out, "%8s  %-8s  %s", bytes,
                   root_names[ts_depth_node(listing->graph, root)->root], name_of(listing, root));
        if (bound->next)
            print_line(out, "%22s%s", "", path);
        for (guint j = 0; j < causes->len; j++) {
            uint32_t cause = g_array_index(causes, uint32_t, j);
            print_line(out, "%22s%s %s", "", name_of(listing, cause),
                       ts_depth_node(listing->graph, cause)->unbounded);
        }
    }
}

static json_t *root_json(const struct ts_depth_listing *listing, uint32_t root)
{
    const struct ts_bound *bound = &listing->bounds[root];
    g_autoptr(GArray) path = path_from(listing, root);
    g_autoptr(GArray) causes = causes_of(listing, root);
    json_t *names = json_array(), *frames = json_array(), *unbounded = json_array();
    for (guint i = 0; i < path->len; i++) {
        const struct path_step *step = &g_array_index(path, struct path_step, i);
        json_array_append_new(names, ts_json_text(name_of(listing, step->node)));
        json_array_append_new(frames, json_integer((json_int_t)step->bytes));
    }
    for (guint i = 0; i < causes->len; i++) {
        uint32_t cause = g_array_index(causes, uint32_t, i);
        json_array_append_new(
            unbounded,
            json_pack("{so so}", "function", ts_json_text(name_of(listing, cause)), "reason",
                      ts_json_text(ts_depth_node(listing->graph, cause)->unbounded)));
    }
    return json_pack("{so ss so so so so}", "name", ts_json_text(name_of(listing, root)), "kind",
                     root_names[ts_depth_node(listing->graph, root)->root], "bytes",
                     bound->cause_count ? json_null() : json_integer((json_int_t)bound->bytes),
                     "path", names, "frames", frames, "unbounded", unbounded);
}

void ts_depth_write_json(const struct ts_depth_listing *listing, FILE *out)
{
    fputc('[', out);
    for (guint i = 0; i < listing->roots->len; i++) {
        g_autoptr(json_t) object = root_json(listing, root_at(listing, i));
        fputs(i ? ",\n" : "\n", out);
        json_dumpf(object, out, 0);
    }
    fputs("\n]\n", out);
}

size_t ts_depth_write_errors(const struct ts_depth_listing *listing, const char *path,
                             uint64_t limit, FILE *out)
{
    size_t count = 0;
    for (guint i = 0; i < listing->roots->len; i++) {
        uint32_t root = root_at(listing, i);
        const struct ts_bound *bound = &listing->bounds[root];
        if (bound->cause_count)
            print_line(out, "%s: error: %s has no bound on its stack", path,
                       name_of(listing, root));
        else if (bound->bytes > limit)
            print_line(out,
                       "%s: error: %s may take %" PRIu64
                       " bytes of stack, over the limit of %" PRIu64,
                       path, name_of(listing, root), bound->bytes, limit);
        count += bound->cause_count || bound->bytes > limit;
    }
    return count;
}
