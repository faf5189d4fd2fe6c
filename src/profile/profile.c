#include "profile/profile.h"

static const char *const usual_remedies[] = {
    [TS_CUT_MEMORY] = "The stack went past what was captured. Record with --capture stop, or give "
                      "perf record a larger --call-graph dwarf,SIZE.",
    [TS_CUT_NO_CODE] = "A binary was missing or had changed, or code was generated at run time. "
                       "Pass --sysroot with the program's own binaries.",
    [TS_CUT_NO_RULE] = "Neither the code nor its unwind tables say where the caller is. "
                       "\"truestack check\" on the binary shows what its tables lack.",
    [TS_CUT_DISPUTED] = "The code can be read in two ways. Keep the binary's symbols or unwind "
                        "tables, which settle it.",
    [TS_CUT_REGISTER] = "The caller depends on a register that was not captured. Record CPU time "
                        "with truestack record, which captures all of them.",
    [TS_CUT_BAD_RETURN] = "A return address did not follow a call to its function, as happens "
                          "inside a stack switch. \"truestack check\" finds wrong unwind tables.",
    [TS_CUT_DEPTH] = "The stack is deeper than the limit of 4,194,304 frames. Look for runaway "
                     "recursion.",
    [TS_CUT_ARENA] =
        "The analysis ran out of memory. Raise the limit on address space (ulimit -v).",
};

const char *const ts_location_kind_names[TS_LOCATION_KINDS] = {
    [TS_LOCATION_NATIVE] = "native",   [TS_LOCATION_KERNEL] = "kernel",
    [TS_LOCATION_JIT] = "jit",         [TS_LOCATION_TAIL] = "tail",
    [TS_LOCATION_INLINED] = "inlined", [TS_LOCATION_MARKER] = "marker",
    [TS_LOCATION_CUT] = "cut",
};

static const char cut_prefix[] = "[cut: ";

struct ts_profile *ts_profile_create(const char *unit)
{
    struct ts_profile *profile = g_new0(struct ts_profile, 1);
    profile->strings = g_string_chunk_new(1 << 16);
    profile->notes = g_ptr_array_new();
    profile->threads = g_array_new(FALSE, FALSE, sizeof(struct ts_profile_thread));
    struct ts_run *run = &profile->run;
    run->command = run->event = run->capture = run->architecture = ts_profile_string(profile, "");
    run->unit = ts_profile_string(profile, unit);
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
    profile->nodes.items[profile->nodes.count] = (struct ts_node){parent, location, 0};
    return profile->nodes.count++;
}

uint32_t ts_profile_other_child(struct ts_profile *profile, uint32_t parent, uint32_t location)
{
    uint32_t fresh = profile->nodes.count;
    if (parent + 1 != fresh) {
        uint32_t index = ts_intern(&profile->branches,
                                   (&(struct ts_child_link){parent, location, fresh}), location);
        if (profile->branches.items[index].node != fresh)
            return profile->branches.items[index].node;
    }
    return add_node(profile, parent, location);
}

void ts_profile_clear_stacks(struct ts_profile *profile)
{
    profile->nodes.count = 0;
    ts_intern_deinit(&profile->branches.table);
    for (uint32_t i = 0; i < profile->threads->len; i++)
        ts_profile_thread(profile, i)->root = add_node(profile, TS_NONE, i);
}

uint32_t ts_profile_add_thread(struct ts_profile *profile, uint32_t pid, uint32_t tid,
                               const char *name, const char *process_name)
{
    uint32_t index = profile->threads->len;
    struct ts_profile_thread thread = {pid, tid, ts_profile_string(profile, name),
                                       ts_profile_string(profile, process_name),
                                       add_node(profile, TS_NONE, index)};
    g_array_append_val(profile->threads, thread);
    return index;
}

void ts_profile_rename_thread(struct ts_profile *profile, uint32_t thread, const char *name,
                              const char *process_name)
{
    if (name)
        ts_profile_thread(profile, thread)->name = ts_profile_string(profile, name);
    if (process_name)
        ts_profile_thread(profile, thread)->process_name = ts_profile_string(profile, process_name);
}

uint32_t ts_profile_stack_base(struct ts_profile *profile, uint32_t thread, enum ts_stack_end end)
{
    uint32_t root = ts_profile_thread(profile, thread)->root;
    if (end == TS_END_ROOT)
        return root;
    return ts_profile_child(profile, root,
                            end == TS_END_COROUTINE
                                ? ts_profile_marker(profile, "[coroutine]")
                                : ts_profile_cut(profile, ts_stack_end_name(end)));
}

void ts_profile_add_cost(struct ts_profile *profile, uint32_t location, uint64_t self)
{
    struct ts_cost cost = {.location = location};
    uint32_t index = ts_intern(&profile->costs, &cost, location);
    profile->costs.items[index].self += self;
}

void ts_profile_add_arc(struct ts_profile *profile, uint32_t site, uint32_t target, bool is_tail,
                        uint64_t calls, uint64_t inclusive)
{
    struct ts_arc arc = {.site = site, .target = target, .is_tail = is_tail};
    uint32_t index = ts_intern(&profile->arcs, &arc, is_tail);
    profile->arcs.items[index].calls += calls;
    profile->arcs.items[index].inclusive += inclusive;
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

uint64_t ts_profile_total(const struct ts_profile *profile)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < profile->costs.count; i++)
        total += profile->costs.items[i].self;
    if (!ts_profile_has_graph(profile))
        for (uint32_t i = 0; i < profile->nodes.count; i++)
            total += profile->nodes.items[i].weight;
    return total;
}
