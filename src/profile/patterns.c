#include "profile/patterns.h"

#include "profile/short_names.h"
#include "symbols/function_names.h"

/* The table also has functions that nothing refers to, and a call graph shows none as inlined. */
static bool *find_used_functions(const struct ts_profile *profile)
{
    bool *used = g_new0(bool, profile->functions.count + 1);
    for (uint32_t i = 0; i < profile->costs.count; i++)
        used[ts_location_function(profile, profile->costs.items[i].location)] = true;
    for (uint32_t i = 0; i < profile->arcs.count; i++) {
        used[ts_location_function(profile, profile->arcs.items[i].site)] = true;
        used[ts_location_function(profile, profile->arcs.items[i].target)] = true;
    }
    g_autofree bool *seen = g_new0(bool, profile->locations.count + 1);
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        if (profile->nodes.items[i].parent != TS_NONE)
            seen[profile->nodes.items[i].location] = true;
    for (uint32_t i = 0; i < profile->locations.count; i++)
        for (const struct ts_profile_frame *frame = seen[i] ? ts_location_frame(profile, i) : NULL;
             frame; frame = ts_outer_frame(profile, frame))
            used[frame->function] = true;
    return used;
}

/* A star here is part of a C++ name or of a regular expression, and never a wildcard. */
static bool is_called(const char *shown, const char *name)
{
    g_autofree char *brief = strstr(name, TS_LEFT_OUT_ARGUMENTS) ? ts_brief_name(shown) : NULL;
    if (brief && !strstr(shown, TS_LEFT_OUT_ARGUMENTS))
        shown = brief;
    if (!strpbrk(name, "*?"))
        return ts_name_matches(name, shown);
    return g_str_has_prefix(shown, name) &&
           (!shown[strlen(name)] || ts_bare_name_length(shown) == strlen(name));
}

static bool has_name(const struct ts_profile *profile, const bool *used, const char *name,
                     bool *marks)
{
    bool found = false;
    for (uint32_t i = 0; i < profile->functions.count; i++) {
        if ((used && !used[i]) || !is_called(profile->functions.items[i].name, name))
            continue;
        found = true;
        if (marks)
            marks[i] = true;
    }
    return found;
}

static GRegex *compile(const char *pattern, const char *what, GError **error)
{
    GRegex *regex = g_regex_new(pattern, G_REGEX_RAW, 0, error);
    if (!regex)
        g_prefix_error(error, "no %s is called \"%s\", and it is no regular expression: ", what,
                       pattern);
    return regex;
}

static bool mark_matches(const struct ts_profile *profile, const bool *used, const char *pattern,
                         bool *marks, GError **error)
{
    g_autoptr(GRegex) regex = compile(pattern, "function", error);
    if (!regex)
        return false;
    bool found = false;
    for (uint32_t i = 0; i < profile->functions.count; i++)
        if (used[i] && g_regex_match(regex, profile->functions.items[i].name, 0, NULL))
            found = marks[i] = true;
    return found ||
           ts_fail(error, "no function matches \"%s\"; \"truestack report\" lists them", pattern);
}

bool ts_mark_functions_like(const struct ts_profile *profile, const struct ts_profile *peer,
                            char *const *patterns, bool *marks, GError **error)
{
    g_autofree bool *used = patterns ? find_used_functions(profile) : NULL;
    for (; patterns && *patterns; patterns++) {
        if (has_name(profile, used, *patterns, marks))
            continue;
        if (peer && has_name(peer, NULL, *patterns, NULL))
            return ts_fail(error,
                           "it has no function \"%s\", which the other profile has. If that was "
                           "inlined, name its caller, or build it with __attribute__((noinline))",
                           *patterns);
        if (!mark_matches(profile, used, *patterns, marks, error))
            return false;
    }
    return true;
}

bool ts_mark_functions(const struct ts_profile *profile, char *const *patterns, bool *marks,
                       GError **error)
{
    return ts_mark_functions_like(profile, NULL, patterns, marks, error);
}

/* With no `regex`, by id and name. */
static bool mark_tasks(const struct ts_profile *profile, enum ts_task_kind kind,
                       const char *pattern, const GRegex *regex, bool *marks)
{
    uint64_t id = UINT64_MAX;
    g_ascii_string_to_unsigned(pattern, 10, 0, UINT32_MAX, &id, NULL);
    bool found = false;
    for (uint32_t i = 0; i < profile->threads->len; i++) {
        const struct ts_profile_thread *thread = ts_profile_thread(profile, i);
        const char *name = kind == TS_THREADS ? thread->name : thread->process_name;
        if (regex ? g_regex_match(regex, name, 0, NULL) ||
                        (kind == TS_PROCESSES && g_regex_match(regex, thread->command, 0, NULL))
                  : g_str_equal(name, pattern) ||
                        id == (kind == TS_THREADS ? thread->tid : thread->pid))
            found = marks[i] = true;
    }
    return found;
}

bool ts_mark_threads(const struct ts_profile *profile, enum ts_task_kind kind,
                     char *const *patterns, bool *marks, GError **error)
{
    const char *what = kind == TS_THREADS ? "thread" : "process";
    for (; patterns && *patterns; patterns++) {
        if (mark_tasks(profile, kind, *patterns, NULL, marks))
            continue;
        g_autoptr(GRegex) regex = compile(*patterns, what, error);
        if (!regex)
            return false;
        bool is_id = !(*patterns)[strspn(*patterns, G_CSET_DIGITS)];
        if (is_id || !mark_tasks(profile, kind, *patterns, regex, marks))
            return ts_fail(error, "no %s matches \"%s\"; \"truestack report --by %s\" lists them",
                           what, *patterns, what);
    }
    return true;
}
