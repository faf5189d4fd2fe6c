#include "profile/outline.h"

#include "base/progress.h"
#include "profile/graph.h"
#include "profile/preorder.h"

/* A context that waits to be merged into a row, and which of its frames comes next. */
struct cursor {
    uint32_t label, depth;
    uint32_t context;
    uint32_t step; /* In `steps`. */
};

struct builder {
    const struct ts_profile *profile;
    struct ts_outline_options options;
    struct ts_outline *outline;
    struct ts_preorder tree;
    uint32_t baseline_end; /* The contexts before it. */

    /* The labels of each location or thread, outermost first, and then TS_NONE. */
    GArray *steps;
    uint32_t *first_step; /* By location, plus one. 0 until it is needed. */

    /* A stack, with the next row's cursors on top. No context is on it twice. */
    struct cursor *cursors;
    uint32_t cursor_count;
    GArray *group;
};

static void add_step(struct builder *builder, const char *name, uint32_t kind, uint32_t id)
{
    struct ts_label label = {g_string_chunk_insert_const(builder->outline->strings, name), kind,
                             builder->options.by_name ? TS_NONE : id};
    uint32_t index = ts_intern(&builder->outline->labels, &label, id);
    g_array_append_val(builder->steps, index);
}

static void end_steps(struct builder *builder)
{
    uint32_t end = TS_NONE;
    g_array_append_val(builder->steps, end);
}

static void add_frame_steps(struct builder *builder, const struct ts_profile_frame *frame,
                            uint32_t kind)
{
    const struct ts_profile *profile = builder->profile;
    if (frame->depth) {
        add_frame_steps(builder, ts_outer_frame(profile, frame), kind);
        if (ts_profile_has_graph(profile))
            return;
        kind = TS_LOCATION_INLINED;
    }
    add_step(builder, profile->functions.items[frame->function].name,
             builder->options.without_kinds ? TS_LOCATION_NATIVE : kind, frame->function);
}

static void add_thread_steps(struct builder *builder, uint32_t index)
{
    const struct ts_profile_thread *thread = ts_profile_thread(builder->profile, index);
    const char *name = *thread->name ? thread->name : "thread";
    g_autofree char *label =
        thread->tid ? g_strdup_printf("%s-%u/%u", name, thread->pid, thread->tid) : g_strdup(name);
    add_step(builder, label, TS_LABEL_THREAD, index);
}

static struct cursor cursor_at(struct builder *builder, uint32_t context, uint32_t step,
                               uint32_t depth)
{
    return (struct cursor){g_array_index(builder->steps, uint32_t, step), depth, context, step};
}

static void push_children(struct builder *builder, uint32_t parent, uint32_t depth)
{
    const struct ts_context *contexts = builder->tree.contexts;
    for (uint32_t child = parent + 1; child < contexts[parent].end; child = contexts[child].end) {
        uint32_t location = contexts[child].location;
        if (!builder->first_step[location]) {
            builder->first_step[location] = builder->steps->len + 1;
            add_frame_steps(builder, ts_location_frame(builder->profile, location),
                            builder->profile->locations.items[location].kind);
            end_steps(builder);
        }
        builder->cursors[builder->cursor_count++] =
            cursor_at(builder, child, builder->first_step[location] - 1, depth);
    }
}

/* The last name first, since they are taken from the top. */
static int compare_cursors(const void *left, const void *right, void *context)
{
    uint32_t a = ((const struct cursor *)left)->label, b = ((const struct cursor *)right)->label;
    const struct ts_label *labels = context;
    int order = labels[a].name == labels[b].name ? 0 : strcmp(labels[b].name, labels[a].name);
    return order ? order : TS_FALLING(a, b);
}

static void sort_from(struct builder *builder, uint32_t first)
{
    if (builder->cursor_count - first > 1)
        g_qsort_with_data(builder->cursors + first, (int)(builder->cursor_count - first),
                          sizeof(struct cursor), compare_cursors, builder->outline->labels.items);
}

static void push_roots(struct builder *builder)
{
    const struct ts_context *contexts = builder->tree.contexts;
    for (uint32_t root = 0; root < builder->tree.count; root = contexts[root].end) {
        builder->outline->total += contexts[root].total;
        if (builder->options.baseline && contexts[root].location == 0)
            builder->baseline_end = contexts[root].end;
        if (builder->options.threads) {
            uint32_t step = builder->steps->len;
            add_thread_steps(builder, contexts[root].location);
            end_steps(builder);
            builder->cursors[builder->cursor_count++] = cursor_at(builder, root, step, 0);
        } else {
            push_children(builder, root, 0);
        }
    }
    sort_from(builder, 0);
}

/* Moves the cursors of the next row from the stack to `group`. */
static void pop_group(struct builder *builder)
{
    const struct cursor *cursors = builder->cursors, *top = &cursors[builder->cursor_count - 1];
    uint32_t first = builder->cursor_count - 1;
    while (first && cursors[first - 1].label == top->label &&
           cursors[first - 1].depth == top->depth)
        first--;
    g_array_set_size(builder->group, builder->cursor_count - first);
    memcpy(builder->group->data, &cursors[first], builder->group->len * sizeof *cursors);
    builder->cursor_count = first;
}

static void add_row(struct builder *builder)
{
    pop_group(builder);
    const struct cursor *group = &g_array_index(builder->group, struct cursor, 0);
    struct ts_row row = {.label = group->label, .depth = group->depth};
    struct ts_baseline baseline = {0};
    uint32_t first_new = builder->cursor_count;
    for (const struct cursor *cursor = group; cursor < group + builder->group->len; cursor++) {
        const struct ts_context *context = &builder->tree.contexts[cursor->context];
        struct cursor next = cursor_at(builder, cursor->context, cursor->step + 1, row.depth + 1);
        uint64_t self = next.label == TS_NONE ? context->self : 0;
        if (next.label == TS_NONE)
            push_children(builder, cursor->context, row.depth + 1);
        else
            builder->cursors[builder->cursor_count++] = next;
        row.self += self;
        row.total += context->total;
        if (cursor->context < builder->baseline_end) {
            baseline.self += self;
            baseline.total += context->total;
        }
    }
    sort_from(builder, first_new);
    struct ts_outline *outline = builder->outline;
    outline->max_depth = MAX(outline->max_depth, row.depth);
    if (outline->baseline)
        outline->baseline[outline->count] = baseline;
    outline->rows[outline->count++] = row;
}

static size_t most_rows(const struct ts_profile *profile, const struct ts_preorder *tree)
{
    size_t count = tree->count + 1;
    for (uint32_t i = 0; i < tree->count; i++)
        if (tree->contexts[i].depth)
            count += ts_location_frame(profile, tree->contexts[i].location)->depth;
    return count;
}

struct ts_outline ts_outline_of(const struct ts_profile *profile, struct ts_outline_options options)
{
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    size_t capacity = most_rows(profile, &tree);
    struct ts_outline outline = {
        .rows = g_new(struct ts_row, capacity),
        .baseline = options.baseline ? g_new(struct ts_baseline, capacity) : NULL,
        .strings = g_string_chunk_new(1 << 16),
    };
    g_autoptr(GArray) steps = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    g_autoptr(GArray) group = g_array_new(FALSE, FALSE, sizeof(struct cursor));
    g_autofree uint32_t *first_step = g_new0(uint32_t, profile->locations.count);
    g_autofree struct cursor *cursors = g_new(struct cursor, tree.count);
    struct builder builder = {profile,
                              options,
                              &outline,
                              tree,
                              .steps = steps,
                              .first_step = first_step,
                              .cursors = cursors,
                              .group = group};
    for (push_roots(&builder); builder.cursor_count;) {
        ts_progress("Merging stacks", outline.count, capacity);
        add_row(&builder);
    }
    return outline;
}

void ts_outline_deinit(struct ts_outline *outline)
{
    ts_intern_deinit(&outline->labels.table);
    g_free(outline->rows);
    g_free(outline->baseline);
    g_string_chunk_free(outline->strings);
}
