#include "profile/matching.h"

#include "profile/graph.h"
#include "symbols/function_names.h"

struct side {
    struct ts_profile *profile;
    struct ts_graph graph;
    const char **names; /* By function, in the matcher's strings. NULL while it has no match. */
};

struct matcher {
    GStringChunk *strings;
    struct side sides[TS_SIDES];
    GArray *pairs; /* uint32_t[TS_SIDES]: matched functions, whose callees are matched in turn. */
    uint32_t by_place;
};

/* The address in FILE+0xADDRESS, or in Valgrind's 0xADDRESS. NULL in a real name. */
static const char *address_in(const char *name)
{
    const char *digits = g_strrstr(name, "0x");
    bool found = digits && (digits == name || digits[-1] == '+') && digits[2] &&
                 !digits[2 + strspn(digits + 2, "0123456789abcdefABCDEF")];
    return found ? digits : NULL;
}

/* Other tools keep these suffixes, whose numbers and hashes change with each build. */
char *ts_without_copy_suffixes(const char *name)
{
    static GRegex *suffix;
    if (g_once_init_enter(&suffix))
        g_once_init_leave(
            &suffix,
            g_regex_new(
                "(?<=.)(\\.(isra|constprop|part|lto_priv|llvm|__uniq|cold)\\.[0-9]+|\\.cold$|"
                "::h[0-9a-f]{16}$| \\[clone [^]]*\\])",
                G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL));
    char *plain = strchr(name, '.') || strstr(name, "::h")
                      ? g_regex_replace_literal(suffix, name, -1, 0, "", 0, NULL)
                      : NULL;
    return plain ? plain : g_strdup(name);
}

static void name_by_symbols(struct matcher *matcher, struct side *side)
{
    side->names = g_new0(const char *, side->profile->functions.count + 1);
    for (uint32_t i = 0; i < side->profile->functions.count; i++) {
        const char *name = side->profile->functions.items[i].name;
        g_autofree char *plain = ts_without_copy_suffixes(name);
        if (!address_in(name))
            side->names[i] = g_string_chunk_insert_const(matcher->strings, plain);
    }
}

static const char *bare_name(struct matcher *matcher, const char *name)
{
    g_autofree char *bare = g_strndup(name, ts_bare_name_length(name));
    return g_string_chunk_insert_const(matcher->strings, bare);
}

static GHashTable *names_of(const struct side *side)
{
    GHashTable *names = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < side->profile->functions.count; i++)
        if (side->names[i])
            g_hash_table_add(names, (void *)side->names[i]);
    return names;
}

/* "f(int)" is "f" in a build that has no other f. Several overloads are all "f" only in a profile
 * that never told them apart. */
static void drop_parameters(struct matcher *matcher, struct side *side, const struct side *other)
{
    static const char several[] = "";
    bool joins = other->profile->run.bare_names || other->profile->run.foreign;
    g_autoptr(GHashTable) known = names_of(other), only = g_hash_table_new(NULL, NULL);
    g_autofree const char **bare = g_new0(const char *, side->profile->functions.count + 1);
    for (uint32_t i = 0; i < side->profile->functions.count; i++) {
        const char *name = side->names[i];
        if (!name)
            continue;
        bare[i] = name[ts_bare_name_length(name)] ? bare_name(matcher, name) : name;
        const char *seen = g_hash_table_lookup(only, bare[i]);
        g_hash_table_insert(only, (void *)bare[i], (void *)(seen && seen != name ? several : name));
    }
    for (uint32_t i = 0; i < side->profile->functions.count; i++)
        if (bare[i] && !g_hash_table_contains(known, side->names[i]) &&
            g_hash_table_contains(known, bare[i]) &&
            (joins || g_hash_table_lookup(only, bare[i]) != several))
            side->names[i] = bare[i];
}

/* Code that one build's linker folded, "f | g", is compared with all of f and g in the other. */
static void join_folded(struct matcher *matcher, const struct side *side, struct side *other)
{
    g_autoptr(GHashTable) own = names_of(side), known = names_of(other),
                          joined = g_hash_table_new(NULL, NULL);
    for (uint32_t i = 0; i < side->profile->functions.count; i++) {
        const char *name = side->names[i];
        if (!name || !strstr(name, TS_FOLDED_SEPARATOR) || g_hash_table_contains(known, name))
            continue;
        g_auto(GStrv) members = g_strsplit(name, TS_FOLDED_SEPARATOR, 0);
        for (char **text = members; *text; text++) {
            char *member = g_string_chunk_insert_const(matcher->strings, *text);
            if (!g_hash_table_contains(own, member))
                g_hash_table_insert(joined, member, (void *)name);
        }
    }
    for (uint32_t i = 0; i < other->profile->functions.count; i++)
        if (g_hash_table_contains(joined, other->names[i]))
            other->names[i] = g_hash_table_lookup(joined, other->names[i]);
}

static void add_pair(struct matcher *matcher, uint32_t old, uint32_t new)
{
    const char **names = matcher->sides[TS_NEW].names;
    if (!names[new])
        names[new] = g_string_chunk_insert_const(
            matcher->strings, matcher->sides[TS_NEW].profile->functions.items[new].name);
    matcher->sides[TS_OLD].names[old] = names[new];
    g_array_append_vals(matcher->pairs, (uint32_t[TS_SIDES]){old, new}, 1);
}

/* For a file with no build-id: whether most of the unnamed cost is where the other side has some.
 */
static bool addresses_coincide(const struct side *side, const struct side *other)
{
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t i = 0; i < other->profile->functions.count; i++)
        g_hash_table_add(known, (void *)other->profile->functions.items[i].name);
    double balance = 0;
    for (uint32_t i = 0; i < side->profile->functions.count; i++)
        if (!side->names[i])
            balance +=
                (g_hash_table_contains(known, side->profile->functions.items[i].name) ? 1 : -1) *
                (double)side->graph.functions[i].inclusive;
    return balance > 0;
}

/* In a file that was not rebuilt, an address is as good as a name. */
static void name_by_addresses(struct matcher *matcher, struct side *side, const struct side *other,
                              bool coincide)
{
    g_autoptr(GHashTable) builds = g_hash_table_new(g_str_hash, g_str_equal);
    for (uint32_t i = 0; i < other->profile->modules.count; i++)
        if (*other->profile->modules.items[i].build_id)
            g_hash_table_add(builds, (void *)other->profile->modules.items[i].build_id);
    for (uint32_t i = 0; i < side->profile->functions.count; i++) {
        const struct ts_profile_function *function = &side->profile->functions.items[i];
        const char *build = function->module == TS_NONE
                                ? ""
                                : side->profile->modules.items[function->module].build_id;
        bool is_known = *build && g_hash_table_size(builds);
        if (!side->names[i] && (is_known ? g_hash_table_contains(builds, build) : coincide))
            side->names[i] = g_string_chunk_insert_const(matcher->strings, function->name);
    }
}

static void pair_by_name(struct matcher *matcher)
{
    const struct side *old = &matcher->sides[TS_OLD], *new = &matcher->sides[TS_NEW];
    g_autoptr(GHashTable) known = g_hash_table_new(NULL, NULL);
    for (uint32_t i = new->graph.count; i--;)
        g_hash_table_insert(known, (void *)new->names[new->graph.ranking[i]],
                            GUINT_TO_POINTER(new->graph.ranking[i] + 1));
    for (uint32_t i = 0; i < old->graph.count; i++) {
        uint32_t index = old->graph.ranking[i];
        uint32_t match = GPOINTER_TO_UINT(g_hash_table_lookup(known, old->names[index])) - 1;
        if (old->names[index] && match != TS_NONE)
            add_pair(matcher, index, match);
    }
}

static int compare_addresses(const void *left, const void *right, void *context)
{
    const struct ts_profile_function *functions = context;
    const char *a = functions[*(const uint32_t *)left].name,
               *b = functions[*(const uint32_t *)right].name;
    return strlen(a) != strlen(b) ? TS_FALLING(strlen(b), strlen(a)) : strcmp(a, b);
}

/* The costliest first. */
static GArray *unmatched_callees(const struct side *side, uint32_t caller)
{
    GArray *callees = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    const struct ts_graph_function *function = &side->graph.functions[caller];
    for (uint32_t i = 0; i < function->edge_count; i++) {
        uint32_t callee = side->graph.edges[function->first_edge + i].callee;
        if (!side->names[callee])
            g_array_append_val(callees, callee);
    }
    return callees;
}

/* A rebuild moves functions but seldom reorders them. If some have come or gone, only their costs
 * are left to go by. */
static void pair_callees(struct matcher *matcher, uint32_t old_caller, uint32_t new_caller)
{
    const struct side *sides = matcher->sides;
    g_autoptr(GArray) old = unmatched_callees(&sides[TS_OLD], old_caller);
    g_autoptr(GArray) new = unmatched_callees(&sides[TS_NEW], new_caller);
    if (old->len == new->len) {
        g_array_sort_with_data(old, compare_addresses, sides[TS_OLD].profile->functions.items);
        g_array_sort_with_data(new, compare_addresses, sides[TS_NEW].profile->functions.items);
    }
    for (unsigned i = 0; i < MIN(old->len, new->len); i++, matcher->by_place++)
        add_pair(matcher, g_array_index(old, uint32_t, i), g_array_index(new, uint32_t, i));
}

static void match_unnamed(struct matcher *matcher)
{
    struct side *old = &matcher->sides[TS_OLD], *new = &matcher->sides[TS_NEW];
    old->graph = ts_graph_of(old->profile, TS_WITH_EDGES);
    new->graph = ts_graph_of(new->profile, TS_WITH_EDGES);
    bool coincide = addresses_coincide(old, new);
    name_by_addresses(matcher, old, new, coincide);
    name_by_addresses(matcher, new, old, coincide);
    pair_by_name(matcher);
    for (unsigned i = 0; i < matcher->pairs->len; i++) {
        const uint32_t *pair = &g_array_index(matcher->pairs, uint32_t, i * TS_SIDES);
        pair_callees(matcher, pair[TS_OLD], pair[TS_NEW]);
    }
}

/* Makes functions that go by one name one function, so that their costs are counted once. */
static void apply_names(struct side *side, const char *unmatched_suffix)
{
    struct ts_profile *profile = side->profile;
    g_autoptr(GHashTable) first = g_hash_table_new(NULL, NULL);
    g_autofree uint32_t *map = g_new(uint32_t, profile->functions.count);
    for (uint32_t i = 0; i < profile->functions.count; i++) {
        struct ts_profile_function *function = &profile->functions.items[i];
        g_autofree char *unmatched = g_strconcat(function->name, unmatched_suffix, NULL);
        function->name = ts_profile_string(profile, side->names[i] ? side->names[i] : unmatched);
        if (!g_hash_table_contains(first, function->name))
            g_hash_table_insert(first, (void *)function->name, GUINT_TO_POINTER(i));
        map[i] = GPOINTER_TO_UINT(g_hash_table_lookup(first, function->name));
    }
    for (uint32_t i = 0; i < profile->frames.count; i++)
        profile->frames.items[i].function = map[profile->frames.items[i].function];
    ts_intern_reindex(&profile->functions, module);
    ts_intern_reindex(&profile->frames, outer);
}

static bool has_unnamed(const struct side *side)
{
    for (uint32_t i = 0; i < side->profile->functions.count; i++)
        if (!side->names[i])
            return true;
    return false;
}

uint32_t ts_match_functions(struct ts_profile *const profiles[TS_SIDES])
{
    g_autoptr(GArray) pairs = g_array_new(FALSE, FALSE, sizeof(uint32_t[TS_SIDES]));
    g_autoptr(GStringChunk) strings = g_string_chunk_new(1 << 16);
    struct matcher matcher = {
        strings, {{.profile = profiles[TS_OLD]}, {.profile = profiles[TS_NEW]}}, pairs, 0};
    struct side *old = &matcher.sides[TS_OLD], *new = &matcher.sides[TS_NEW];
    name_by_symbols(&matcher, old);
    name_by_symbols(&matcher, new);
    drop_parameters(&matcher, old, new);
    drop_parameters(&matcher, new, old);
    join_folded(&matcher, old, new);
    join_folded(&matcher, new, old);
    if (has_unnamed(old) || has_unnamed(new))
        match_unnamed(&matcher);
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        apply_names(&matcher.sides[i], i == TS_OLD ? " (old)" : "");
        ts_graph_deinit(&matcher.sides[i].graph);
        g_free(matcher.sides[i].names);
    }
    return matcher.by_place;
}
