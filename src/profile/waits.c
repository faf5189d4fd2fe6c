#include "profile/waits.h"

#include "profile/graph.h"

static bool has_any_prefix(const char *text, const char *const *prefixes)
{
    while (*prefixes && !g_str_has_prefix(text, *prefixes))
        prefixes++;
    return *prefixes;
}

/* Go's and Rust's libraries, and libc in a static program, can be told only by their names. */
static bool is_library(const struct ts_profile *profile, uint32_t function)
{
    static const char *const modules[] = {"libc.so", "libc-",    "libpthread", "libstdc++",
                                          "libc++",  "libgcc_s", "libgomp",    "ld-",
                                          "[",       NULL};
    static const char *const names[] = {
        "[",        "_",         "std::", "core::", "<std::",   "runtime.", "runtime/",
        "syscall.", "internal/", "sync.", "time.",  "pthread_", "futex_",   NULL};
    const char *name = profile->functions.items[function].name;
    return has_any_prefix(ts_function_module_name(profile, function), modules) ||
           has_any_prefix(name, names);
}

/* If all the stack is a library's, the last function outside the kernel stands for it. */
static struct ts_wait waiter_at(const struct ts_profile *profile, uint32_t node)
{
    enum { MOST_FRAMES = 100 };
    uint32_t callee = TS_NONE, last = TS_NONE;
    for (unsigned i = 0; i < MOST_FRAMES && profile->nodes.items[node].parent != TS_NONE;
         i++, node = profile->nodes.items[node].parent) {
        uint32_t location = profile->nodes.items[node].location;
        if (profile->locations.items[location].kind == TS_LOCATION_KERNEL)
            continue;
        for (const struct ts_profile_frame *frame = ts_location_frame(profile, location); frame;
             frame = ts_outer_frame(profile, frame)) {
            if (!is_library(profile, frame->function))
                return (struct ts_wait){frame->function, .callee = callee};
            if (callee == TS_NONE)
                last = frame->function;
            callee = frame->function;
        }
    }
    return (struct ts_wait){last, .callee = TS_NONE};
}

static int compare_waits(const void *left, const void *right)
{
    return TS_FALLING(((const struct ts_wait *)left)->weight,
                      ((const struct ts_wait *)right)->weight);
}

GArray *ts_waits_of(const struct ts_profile *profile)
{
    uint32_t waiting = ts_find_marker(profile, TS_WAITING),
             runnable = ts_find_marker(profile, TS_RUNNABLE);
    TS_INTERNED(struct ts_wait) waits = {0};
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *node = &profile->nodes.items[i];
        uint64_t weight = ts_column_at(&ts_shown_metric(profile)->weights, i);
        if (!weight || node->parent == TS_NONE ||
            (node->location != waiting && node->location != runnable))
            continue;
        struct ts_wait wait = waiter_at(profile, node->parent);
        wait.is_runnable = node->location == runnable;
        if (wait.is_runnable)
            wait.callee = TS_NONE;
        uint32_t index = ts_intern(&waits, &wait, is_runnable);
        waits.items[index].weight += weight;
    }
    GArray *sorted = g_array_new(FALSE, FALSE, sizeof(struct ts_wait));
    g_array_append_vals(sorted, waits.items, waits.count);
    ts_intern_deinit(&waits.table);
    g_array_sort(sorted, compare_waits);
    return sorted;
}
