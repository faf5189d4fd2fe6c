#include "profile/profile.h"

static const char *const usual_remedies[] = {
    [TS_CUT_MEMORY] = "The stack went past what was captured. Record again with --capture stop, or "
                      "give perf record --call-graph dwarf,65528.",
    [TS_CUT_NO_CODE] = "A binary was missing or had changed, or code was generated at run time. "
                       "Pass --sysroot DIR, with the program's own binaries under DIR.",
    [TS_CUT_NO_RULE] = "Neither the code nor its unwind tables say where the caller is. "
                       "\"truestack check BINARY\" shows what its tables lack.",
    [TS_CUT_DISPUTED] =
        "The code can be read in two ways. Symbols or unwind tables settle it: leave the "
        "binary unstripped, or build it with -fasynchronous-unwind-tables.",
    [TS_CUT_REGISTER] =
        "The caller depends on a register that was not captured. \"truestack record -- "
        "COMMAND\" captures all of them while a thread runs.",
    [TS_CUT_BAD_RETURN] = "A return address did not follow a call to its function, as happens "
                          "inside a stack switch. \"truestack check\" finds wrong unwind tables.",
    [TS_CUT_DEPTH] =
        "The stack is deeper than the limit of 4,194,304 frames. \"truestack report -f tree "
        "--collapse-recursion\" shows what recurses.",
    [TS_CUT_ARENA] =
        "The analysis ran out of memory. Type \"ulimit -v unlimited\" and run it again.",
};

const char *const ts_location_kind_names[TS_LOCATION_KINDS] = {
    [TS_LOCATION_NATIVE] = "native",   [TS_LOCATION_KERNEL] = "kernel",
    [TS_LOCATION_JIT] = "jit",         [TS_LOCATION_TAIL] = "tail",
    [TS_LOCATION_INLINED] = "inlined", [TS_LOCATION_MARKER] = "marker",
    [TS_LOCATION_CUT] = "cut",
};

enum { NODE_BUDGET = 1200 * 1000 };

static const char cut_prefix[] = "[cut: ";

struct ts_profile *ts_profile_create(void)
{
    struct ts_profile *profile = g_new0(struct ts_profile, 1);
    profile->strings = g_string_chunk_new(1 << 16);
    profile->notes = g_ptr_array_new();
    profile->threads = g_array_new(FALSE, FALSE, sizeof(struct ts_profile_thread));
    struct ts_run *run = &profile->run;
    run->command = run->capture = run->architecture = ts_profile_string(profile, "");
    run->partial = run->trigger = run->descriptions = run->command;
    profile->node_budget = NODE_BUDGET;
    ts_profile_metric(profile, TS_SAMPLES, NULL, 0); /* For ts_shown_metric. */
    profile->metrics.count = 0;

    return profile;
}

void ts_profile_destroy(struct ts_profile *profile)
{
    if (!profile)
        return;
    ts_intern_deinit(&profile->remedies.table);
    ts_intern_deinit(&profile->modules.table);
    ts_intern_deinit(&profile->functions.table);
    ts_intern_deinit(&profile->frames.table);
    ts_intern_deinit(&profile->locations.table);
    g_free(profile->nodes.items);
    ts_intern_deinit(&profile->branches.table);
    ts_intern_deinit(&profile->costs.table);
    ts_intern_deinit(&profile->arcs.table);
    ts_intern_deinit(&profile->jumps.table);
    TS_EACH_METRIC (metric, profile)
        ts_metric_deinit(metric);
    g_free(profile->metrics.items);
    ts_intern_deinit(&profile->shared_threads.table);
    g_free(profile->held.items);
    g_free(profile->released.items);
    g_array_unref(profile->threads);
    g_ptr_array_unref(profile->notes);
    g_string_chunk_free(profile->strings);
    g_free(profile);
}

const char *ts_profile_string(struct ts_profile *profile, const char *text)
{
    return g_string_chunk_insert_const(profile->strings, text ? text : "");
}

void ts_profile_note(struct ts_profile *profile, const char *format, ...)
{
    enum { MAX_NOTES = 1000 };
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    const char *note = ts_profile_string(profile, text);
    if (profile->notes->len < MAX_NOTES && !g_ptr_array_find(profile->notes, note, NULL))
        g_ptr_array_add(profile->notes, (void *)note);
}

void ts_profile_set_remedy(struct ts_profile *profile, const char *reason, const char *advice)
{
    struct ts_remedy remedy = {.reason = ts_profile_string(profile, reason)};
    uint32_t index = ts_intern(&profile->remedies, &remedy, reason);
    profile->remedies.items[index].advice = ts_profile_string(profile, advice);
}

const char *ts_profile_remedy(const struct ts_profile *profile, const char *reason)
{
    for (uint32_t i = 0; i < profile->remedies.count; i++)
        if (g_str_equal(profile->remedies.items[i].reason, reason))
            return profile->remedies.items[i].advice;
    for (enum ts_stack_end end = 0; end < G_N_ELEMENTS(usual_remedies); end++)
        if (usual_remedies[end] && g_str_equal(ts_stack_end_name(end), reason))
            return usual_remedies[end];
    return "";
}

size_t ts_event_length(const char *name)
{
    const char *colon = strrchr(name, ':');
    bool has_modifiers = colon && !colon[1 + strspn(colon + 1, "ukhIGHpPSDWeb")];
    return has_modifiers ? (size_t)(colon - name) : strlen(name);
}

uint32_t ts_profile_metric(struct ts_profile *profile, const char *name, const char *unit,
                           uint64_t period)
{
    __auto_type metrics = &profile->metrics;
    name = ts_profile_string(profile, name);
    for (uint32_t i = 0; i < metrics->count; i++)
        if (metrics->items[i].name == name)
            return i;
    g_autofree char *event = g_strndup(name, ts_event_length(name));
    if (!unit)
        unit = g_str_equal(event, "Ir") ? "instructions" : event;
    if (metrics->count == metrics->capacity)
        metrics->items =
            ts_double_array(metrics->items, &metrics->capacity, sizeof *metrics->items);
    metrics->items[metrics->count] =
        (struct ts_metric){name, ts_profile_string(profile, unit), .period = period};
    return metrics->count++;
}

void ts_profile_remove_metric(struct ts_profile *profile, uint32_t metric)
{
    struct ts_metric *gone = &profile->metrics.items[metric];
    ts_metric_deinit(gone);
    *gone = (struct ts_metric){.name = TS_SAMPLES, .unit = TS_SAMPLES};
    memmove(gone, gone + 1, (--profile->metrics.count - metric) * sizeof *gone);
    profile->shown = profile->shown == metric ? 0 : profile->shown - (profile->shown > metric);
}

uint64_t ts_metric_total(const struct ts_profile *profile, const struct ts_metric *metric)
{
    return ts_column_sum(ts_profile_has_graph(profile) ? &metric->costs : &metric->weights);
}

uint32_t ts_profile_module(struct ts_profile *profile, const char *path, const char *build_id_hex)
{
    struct ts_profile_module module = {.path = ts_profile_string(profile, path),
                                       .build_id = ts_profile_string(profile, build_id_hex)};
    const char *slash = strrchr(module.path, '/');
    module.name = ts_profile_string(profile, slash ? slash + 1 : module.path);
    return ts_intern(&profile->modules, &module, build_id);
}

uint32_t ts_profile_function(struct ts_profile *profile, uint32_t module, const char *name,
                             const char *file, uint32_t line)
{
    struct ts_profile_function function = {ts_profile_string(profile, name),
                                           ts_profile_string(profile, file), module, line};
    return ts_intern(&profile->functions, &function, module);
}

uint32_t ts_profile_frame(struct ts_profile *profile, uint32_t outer, uint32_t function,
                          const char *file, uint32_t line)
{
    uint32_t depth = outer == TS_NONE ? 0 : profile->frames.items[outer].depth + 1;
    struct ts_profile_frame frame = {file, function, line, outer, depth};
    return ts_intern(&profile->frames, &frame, outer);
}

uint32_t ts_profile_named_location(struct ts_profile *profile, uint32_t module, uint64_t address,
                                   enum ts_location_kind kind, const char *name)
{
    uint32_t function = ts_profile_function(profile, module, name, NULL, 0);
    const char *no_file = profile->functions.items[function].file;
    uint32_t frame = ts_profile_frame(profile, TS_NONE, function, no_file, 0);
    struct ts_location location = {address, module, kind, frame};
    return ts_intern(&profile->locations, &location, frame);
}

uint32_t ts_profile_marker(struct ts_profile *profile, const char *name)
{
    return ts_profile_named_location(profile, TS_NONE, 0, TS_LOCATION_MARKER, name);
}

uint32_t ts_find_marker(const struct ts_profile *profile, const char *name)
{
    for (uint32_t i = 0; i < profile->locations.count; i++)
        if (profile->locations.items[i].kind == TS_LOCATION_MARKER &&
            profile->locations.items[i].frame != TS_NONE &&
            g_str_equal(profile->functions.items[ts_location_function(profile, i)].name, name))
            return i;
    return TS_NONE;
}

char *ts_cut_reason(const char *name)
{
    if (!g_str_has_prefix(name, cut_prefix) || !g_str_has_suffix(name, "]"))
        return NULL;
    const char *reason = name + strlen(cut_prefix);
    return g_strndup(reason, strlen(reason) - 1);
}

uint32_t ts_profile_cut(struct ts_profile *profile, const char *reason)
{
    g_autofree char *name = g_strconcat(cut_prefix, reason, "]", NULL);
    return ts_profile_named_location(profile, TS_NONE, 0, TS_LOCATION_CUT, name);
}

static uint32_t add_node(struct ts_profile *profile, uint32_t parent, uint32_t location)
{
    if (profile->nodes.count == profile->nodes.capacity)
        profile->nodes.items =
            ts_double_array(profile->nodes.items, &profile->nodes.capacity, sizeof(struct ts_node));
    profile->nodes.items[profile->nodes.count] = (struct ts_node){parent, location};
    return profile->nodes.count++;
}

static void index_branches(struct ts_profile *profile)
{
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        struct ts_child_link branch = {profile->nodes.items[i].parent,
                                       profile->nodes.items[i].location, i};
        if (branch.parent != TS_NONE && branch.parent + 1 != i)
            ts_intern(&profile->branches, &branch, location);
    }
    profile->lacks_branches = false;
}

uint32_t ts_profile_other_child(struct ts_profile *profile, uint32_t parent, uint32_t location)
{
    if (profile->lacks_branches)
        index_branches(profile);
    uint32_t fresh = profile->nodes.count;
    if (parent + 1 != fresh) {
        uint32_t index = ts_intern(&profile->branches,
                                   (&(struct ts_child_link){parent, location, fresh}), location);
        if (profile->branches.items[index].node != fresh)
            return profile->branches.items[index].node;
    }
    return add_node(profile, parent, location);
}

void ts_profile_reset_nodes(struct ts_profile *profile)
{
    profile->nodes.count = 0;
    ts_intern_deinit(&profile->branches.table);
    for (uint32_t i = 0; i < profile->threads->len; i++)
        ts_profile_thread(profile, i)->root = add_node(profile, TS_NONE, i);
}

void ts_profile_clear_stacks(struct ts_profile *profile)
{
    ts_profile_reset_nodes(profile);
    profile->held.count = profile->released.count = profile->folding_step = 0;
    TS_EACH_METRIC (metric, profile) {
        ts_column_clear(&metric->weights);
        metric->log.count = 0;
    }
    profile->slot_ns = profile->log_count = profile->log_limit = 0;
}

uint32_t ts_profile_add_thread(struct ts_profile *profile, uint32_t pid, uint32_t tid,
                               const char *name, const char *process_name)
{
    uint32_t index = profile->threads->len;
    struct ts_profile_thread thread = {pid,
                                       tid,
                                       ts_profile_string(profile, name),
                                       ts_profile_string(profile, process_name),
                                       ts_profile_string(profile, ""),
                                       add_node(profile, TS_NONE, index)};
    g_array_append_val(profile->threads, thread);
    return index;
}

uint32_t ts_profile_shared_thread(struct ts_profile *profile, const char *name,
                                  const char *process_name)
{
    struct ts_shared_thread key = {ts_profile_string(profile, name),
                                   ts_profile_string(profile, process_name), profile->threads->len};
    uint32_t index = ts_intern(&profile->shared_threads, &key, process_name);
    if (profile->shared_threads.items[index].thread == key.thread) {
        ts_profile_add_thread(profile, 0, 0, name, process_name);
        ts_profile_note(profile, "To save memory, some threads of one name were joined.");
    }
    return profile->shared_threads.items[index].thread;
}

static bool is_shared(const struct ts_profile *profile, uint32_t thread)
{
    const struct ts_profile_thread *entry = ts_profile_thread(profile, thread);
    struct ts_shared_thread key = {entry->name, entry->process_name, thread};
    uint32_t index = ts_intern_find(&profile->shared_threads, &key, process_name);
    return index != TS_NONE && profile->shared_threads.items[index].thread == thread;
}

uint32_t ts_profile_rename_thread(struct ts_profile *profile, uint32_t thread, const char *name,
                                  const char *process_name)
{
    struct ts_profile_thread *entry = ts_profile_thread(profile, thread);
    name = name ? name : entry->name;
    process_name = process_name ? process_name : entry->process_name;
    if (is_shared(profile, thread))
        return ts_profile_shared_thread(profile, name, process_name);
    entry->name = ts_profile_string(profile, name);
    entry->process_name = ts_profile_string(profile, process_name);
    return thread;
}

void ts_profile_set_command(struct ts_profile *profile, uint32_t thread, const char *command)
{
    enum { MAX_COMMAND_BYTES = 1024, MAX_BYTES_IN_ALL = 16 << 20 };
    bool is_kept =
        command && profile->command_bytes < MAX_BYTES_IN_ALL && !is_shared(profile, thread);
    g_autofree char *head =
        is_kept ? g_strndup(command, strnlen(command, MAX_COMMAND_BYTES)) : NULL;
    const char *kept = ts_profile_thread(profile, thread)->command =
        ts_profile_string(profile, head);
    if (!thread || kept != ts_profile_thread(profile, thread - 1)->command)
        profile->command_bytes += strlen(kept);
}

uint32_t ts_profile_stack_base(struct ts_profile *profile, uint32_t thread, enum ts_stack_end end)
{
    uint32_t root = ts_profile_thread(profile, thread)->root;
    if (end == TS_END_ROOT)
        return root;
    return ts_profile_child(profile, root,
                            end == TS_END_COROUTINE
                                ? ts_profile_marker(profile, TS_COROUTINE)
                                : ts_profile_cut(profile, ts_stack_end_name(end)));
}

void ts_profile_add_weights(struct ts_profile *profile, uint32_t node, const uint64_t *amounts)
{
    TS_EACH_METRIC (metric, profile)
        ts_column_add(&metric->weights, node, *amounts++);
}

uint32_t ts_profile_cost(struct ts_profile *profile, uint32_t thread, uint32_t location)
{
    struct ts_cost cost = {.thread = thread, .location = location};
    return ts_intern(&profile->costs, &cost, location);
}

uint32_t ts_profile_arc(struct ts_profile *profile, struct ts_arc arc)
{
    uint32_t known = profile->arcs.count, row = ts_intern(&profile->arcs, &arc, is_tail);
    if (row < known)
        profile->arcs.items[row].calls += arc.calls;
    return row;
}

void ts_profile_add_costs(struct ts_profile *profile, uint32_t thread, uint32_t location,
                          const uint64_t *amounts)
{
    uint32_t row = ts_profile_cost(profile, thread, location);
    TS_EACH_METRIC (metric, profile)
        ts_column_add(&metric->costs, row, *amounts++);
}

void ts_profile_add_calls(struct ts_profile *profile, struct ts_arc arc, const uint64_t *amounts)
{
    uint32_t row = ts_profile_arc(profile, arc);
    TS_EACH_METRIC (metric, profile)
        ts_column_add(&metric->arcs, row, *amounts++);
}

void ts_profile_add_jump(struct ts_profile *profile, struct ts_jump jump)
{
    uint32_t known = profile->jumps.count, row = ts_intern(&profile->jumps, &jump, is_conditional);
    if (row < known) {
        profile->jumps.items[row].executed += jump.executed;
        profile->jumps.items[row].taken += jump.taken;
    }
}

uint32_t ts_location_function(const struct ts_profile *profile, uint32_t location)
{
    const struct ts_profile_frame *frame = ts_location_frame(profile, location);
    while (frame->outer != TS_NONE)
        frame = ts_outer_frame(profile, frame);
    return frame->function;
}

const char *ts_function_module_name(const struct ts_profile *profile, uint32_t function)
{
    uint32_t module = profile->functions.items[function].module;
    return module == TS_NONE ? "" : profile->modules.items[module].name;
}

uint32_t *ts_node_depths(const struct ts_profile *profile, uint32_t *most)
{
    uint32_t *depths = g_new0(uint32_t, profile->nodes.count + 1);
    *most = 0;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        uint32_t parent = profile->nodes.items[i].parent;
        depths[i] = parent == TS_NONE ? 0 : depths[parent] + 1;
        *most = MAX(*most, depths[i]);
    }
    return depths;
}

uint32_t *ts_node_threads(const struct ts_profile *profile)
{
    uint32_t *threads = g_new(uint32_t, profile->nodes.count);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        threads[i] = node->parent == TS_NONE ? node->location : threads[node->parent];
    }
    return threads;
}

uint64_t *ts_thread_totals(const struct ts_profile *profile)
{
    const struct ts_metric *metric = ts_shown_metric(profile);
    uint64_t *totals = g_new0(uint64_t, profile->threads->len + 1);
    if (ts_graph_has_threads(profile)) {
        for (uint32_t i = 0; i < profile->costs.count; i++)
            if (profile->costs.items[i].thread != TS_NONE)
                totals[profile->costs.items[i].thread] += ts_column_at(&metric->costs, i);
        return totals;
    }
    g_autofree uint32_t *threads = ts_node_threads(profile);
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        totals[threads[i]] += ts_column_at(&metric->weights, i);
    return totals;
}

bool *ts_stack_ends(const struct ts_profile *profile, const struct ts_metric *only)
{
    bool *is_end = g_new0(bool, profile->nodes.count + 1);
    TS_EACH_METRIC (metric, profile)
        for (uint32_t i = 0;
             (!only || metric == only) && i < MIN(metric->weights.count, profile->nodes.count); i++)
            is_end[i] |= metric->weights.items[i] != 0;
    return is_end;
}
