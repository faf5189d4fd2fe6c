#include "profile/groups.h"

#include "profile/graph.h"
#include "profile/preorder.h"

const char *const ts_grouping_names[TS_GROUPINGS + 1] = {"function", "line",    "file",    "module",
                                                         "thread",   "process", "program", NULL};

struct grouper {
    const struct ts_profile *profile;
    enum ts_grouping by;
    TS_INTERNED(struct ts_group) groups;
    uint32_t *of_frames; /* The group of each source frame, plus one. */
};

static struct ts_group *group_of(struct grouper *grouper, struct ts_group key)
{
    uint32_t index = ts_intern(&grouper->groups, &key, owner);
    return &grouper->groups.items[index];
}

/* Code with no source goes by its module, and what is no code by its own name. */
static struct ts_group key_of_frame(const struct grouper *grouper,
                                    const struct ts_profile_frame *frame, uint32_t kind)
{
    const struct ts_profile *profile = grouper->profile;
    const struct ts_profile_function *function = &profile->functions.items[frame->function];
    if (grouper->by == TS_GROUP_LINE)
        return (struct ts_group){frame->file, frame->line, .owner = frame->function};
    if (grouper->by == TS_GROUP_FILE && *frame->file)
        return (struct ts_group){.name = frame->file};
    if (function->module != TS_NONE)
        return (struct ts_group){.name = profile->modules.items[function->module].path};
    bool is_code = kind != TS_LOCATION_MARKER && kind != TS_LOCATION_CUT;
    return (struct ts_group){.name = is_code ? "[unknown]" : function->name};
}

static struct ts_group *group_of_frame(struct grouper *grouper,
                                       const struct ts_profile_frame *frame, uint32_t location)
{
    const struct ts_profile *profile = grouper->profile;
    uint32_t *known = &grouper->of_frames[frame - profile->frames.items];
    if (!*known) {
        struct ts_group key = key_of_frame(grouper, frame, profile->locations.items[location].kind);
        *known = ts_intern(&grouper->groups, &key, owner) + 1;
    }
    return &grouper->groups.items[*known - 1];
}

static void group_stacks(struct grouper *grouper)
{
    const struct ts_profile *profile = grouper->profile;
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        uint64_t self = context->self;
        for (const struct ts_profile_frame *frame =
                 context->depth ? ts_location_frame(profile, context->location) : NULL;
             frame; frame = ts_outer_frame(profile, frame), self = 0) {
            struct ts_group *group = group_of_frame(grouper, frame, context->location);
            group->self += self;
            if (ts_is_outermost(&tree, i, &group->seen_until))
                group->inclusive += context->total;
        }
    }
}

static struct ts_group *group_of_instruction(struct grouper *grouper, uint32_t location)
{
    struct ts_profile_frame frame = *ts_location_frame(grouper->profile, location);
    frame.function = ts_location_function(grouper->profile, location);
    return group_of(
        grouper, key_of_frame(grouper, &frame, grouper->profile->locations.items[location].kind));
}

/* Under mutual recursion a call's cost includes its caller's inner activations, so no line is given
 * more than its function has. */
static void add_calls_to_lines(struct grouper *grouper)
{
    const struct ts_profile *profile = grouper->profile;
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    for (uint32_t i = 0; i < profile->arcs.count; i++) {
        const struct ts_arc *arc = &profile->arcs.items[i];
        struct ts_group *line = group_of_instruction(grouper, arc->site);
        uint64_t cost = MIN(ts_column_at(&ts_shown_metric(profile)->arcs, i), graph.total);
        if (line->owner != ts_location_function(profile, arc->target))
            line->inclusive = MIN(line->inclusive + cost, graph.functions[line->owner].inclusive);
    }
}

static void group_graph(struct grouper *grouper)
{
    const struct ts_profile *profile = grouper->profile;
    for (uint32_t i = 0; i < profile->costs.count; i++) {
        struct ts_group *group = group_of_instruction(grouper, profile->costs.items[i].location);
        group->inclusive = group->self += ts_column_at(&ts_shown_metric(profile)->costs, i);
    }
    if (grouper->by == TS_GROUP_LINE)
        add_calls_to_lines(grouper);
}

static void group_tasks(struct grouper *grouper)
{
    const struct ts_profile *profile = grouper->profile;
    g_autofree uint64_t *totals = ts_thread_totals(profile);
    TS_INTERNED(struct ts_group) processes = {0};
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        if (!totals[i])
            continue;
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        struct ts_group process = {thread->process_name, .number = thread->pid};
        struct ts_group *group = group_of(
            grouper, grouper->by == TS_GROUP_THREAD
                         ? (struct ts_group){thread->name, thread->tid, .owner = thread->pid}
                     : grouper->by == TS_GROUP_PROCESS ? process
                                                       : (struct ts_group){.name = process.name});
        uint32_t known = processes.count;
        group->members += ts_intern(&processes, &process, owner) == known;
        group->inclusive = group->self += totals[i];
        if (*thread->command)
            group->command = thread->command;
    }
    ts_intern_deinit(&processes.table);
}

struct ts_groups ts_groups_of(const struct ts_profile *profile, enum ts_grouping by)
{
    g_autofree uint32_t *of_frames = g_new0(uint32_t, profile->frames.count + 1);
    struct grouper grouper = {profile, by, .of_frames = of_frames};
    bool exact = ts_profile_has_graph(profile);
    (by >= TS_GROUP_THREAD ? group_tasks : exact ? group_graph : group_stacks)(&grouper);
    struct ts_groups groups = {g_new(struct ts_group, grouper.groups.count + 1), 0,
                               by == TS_GROUP_LINE || (by < TS_GROUP_THREAD && !exact)};
    for (uint32_t i = 0; i < grouper.groups.count; i++)
        if (grouper.groups.items[i].inclusive)
            groups.items[groups.count++] = grouper.groups.items[i];
    ts_intern_deinit(&grouper.groups.table);
    return groups;
}
