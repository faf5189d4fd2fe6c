#include "formats/rows.h"

static uint32_t up_to_top(uint32_t count, const struct ts_write_options *options)
{
    return options->top ? MIN(count, options->top) : count;
}

uint32_t ts_choose_functions(struct ts_graph *graph, const struct ts_write_options *options,
                             enum ts_order usual)
{
    enum ts_order order = options->sort ? options->sort : usual;
    if (order == TS_SORT_INCLUSIVE)
        ts_graph_rank_by_inclusive(graph);
    else if (order == TS_SORT_CALLS)
        ts_graph_rank_by_calls(graph);
    uint32_t shown = 0;
    for (uint32_t i = 0; i < graph->count; i++) {
        uint32_t index = graph->ranking[i];
        if (ts_percent(graph->functions[index].inclusive, graph->total) < options->min_percent)
            continue;
        graph->ranking[i] = graph->ranking[shown];
        graph->ranking[shown++] = index;
    }
    return up_to_top(shown, options);
}

static int compare_by_inclusive(const void *left, const void *right, void *context G_GNUC_UNUSED)
{
    const struct ts_group *a = left, *b = right;
    int order = TS_FALLING(a->inclusive, b->inclusive);
    if (!order)
        order = strcmp(a->name, b->name);
    return order ? order : TS_FALLING(b->number, a->number);
}

static int compare_by_self(const void *left, const void *right, void *context)
{
    int order =
        TS_FALLING(((const struct ts_group *)left)->self, ((const struct ts_group *)right)->self);
    return order ? order : compare_by_inclusive(left, right, context);
}

uint32_t ts_choose_groups(struct ts_groups *groups, uint64_t total,
                          const struct ts_write_options *options)
{
    uint32_t shown = 0;
    for (uint32_t i = 0; i < groups->count; i++)
        if (ts_percent(groups->items[i].inclusive, total) >= options->min_percent)
            groups->items[shown++] = groups->items[i];
    g_qsort_with_data(groups->items, (int)shown, sizeof *groups->items,
                      options->sort == TS_SORT_INCLUSIVE ? compare_by_inclusive : compare_by_self,
                      NULL);
    return up_to_top(shown, options);
}

char *ts_group_label(const struct ts_profile *profile, enum ts_grouping by,
                     const struct ts_group *group)
{
    const char *name = *group->name ? group->name : "[unknown]";
    if (by == TS_GROUP_LINE && *group->name && group->number)
        return g_strdup_printf("%s:%u", name, group->number);
    if (by == TS_GROUP_LINE)
        return g_strdup(profile->functions.items[group->owner].name);
    if (by == TS_GROUP_THREAD && group->number)
        return g_strdup_printf("%s-%u/%u", name, group->owner, group->number);
    if (by == TS_GROUP_PROCESS && group->number)
        return g_strdup_printf("%s-%u", name, group->number);
    return by == TS_GROUP_MODULE ? g_path_get_basename(name) : g_strdup(name);
}
