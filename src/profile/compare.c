#include "profile/compare.h"

#include "profile/convert.h"
#include "profile/graph.h"
#include "profile/merge.h"
#include "profile/outline.h"

#include <math.h>

struct side {
    struct ts_profile *profile;
    struct ts_graph graph;
    const char **names; /* By function, interned in `both`. NULL while it has no match. */
};

struct matcher {
    struct ts_profile *both;
    struct side sides[TS_SIDES];
    GArray *pairs; /* uint32_t[TS_SIDES]: matched functions, whose callees are matched in turn. */
    uint32_t by_place;
};

double ts_growth_percent(uint64_t before, uint64_t after)
{
    if (!before)
        return after ? INFINITY : 0;
    return (after < before ? -1 : 1) * ts_percent(ts_distance(before, after), before);
}

/* The address in FILE+0xADDRESS, or in Valgrind's 0xADDRESS. NULL in a real name. */
static const char *address_in(const char *name)
{
    const char *digits = g_strrstr(name, "0x");
    bool found = digits && (digits == name || digits[-1] == '+') && digits[2] &&
                 !digits[2 + strspn(digits + 2, "0123456789abcdefABCDEF")];
    return found ? digits : NULL;
}

static void name_by_symbols(struct matcher *matcher, struct side *side)
{
    /* Other tools keep these suffixes, whose numbers and hashes change with each build. */
    g_autoptr(GRegex) suffix =
        g_regex_new("(?<=.)(\\.(isra|constprop|part|lto_priv|llvm|__uniq|cold)\\.[0-9]+|\\.cold$|"
                    "::h[0-9a-f]{16}$| \\[clone [^]]*\\])",
                    G_REGEX_RAW | G_REGEX_OPTIMIZE, 0, NULL);
    side->names = g_new0(const char *, side->profile->functions.count + 1);
    for (uint32_t i = 0; i < side->profile->functions.count; i++) {
        const char *name = side->profile->functions.items[i].name;
        g_autofree char *plain = g_regex_replace_literal(suffix, name, -1, 0, "", 0, NULL);
        if (!address_in(name))
            side->names[i] = ts_profile_string(matcher->both, plain ? plain : name);
    }
}

static void add_pair(struct matcher *matcher, uint32_t old, uint32_t new)
{
    const char **names = matcher->sides[TS_NEW].names;
    if (!names[new])
        names[new] = ts_profile_string(matcher->both,
                                       matcher->sides[TS_NEW].profile->functions.items[new].name);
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
            side->names[i] = ts_profile_string(matcher->both, function->name);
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

static void match_functions(struct matcher *matcher)
{
    struct side *old = &matcher->sides[TS_OLD], *new = &matcher->sides[TS_NEW];
    bool coincide = addresses_coincide(old, new);
    name_by_addresses(matcher, old, new, coincide);
    name_by_addresses(matcher, new, old, coincide);
    pair_by_name(matcher);
    for (unsigned i = 0; i < matcher->pairs->len; i++) {
        const uint32_t *pair = &g_array_index(matcher->pairs, uint32_t, i * TS_SIDES);
        pair_callees(matcher, pair[TS_OLD], pair[TS_NEW]);
    }
    if (matcher->by_place)
        ts_profile_note(matcher->both,
                        "%u functions with no symbol were matched by their place in the "
                        "call graph, and go by their new addresses.",
                        matcher->by_place);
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

typedef TS_INTERNED(struct ts_change) change_set;

static void add_measures(struct ts_comparison *comparison, const struct ts_profile *profile,
                         enum ts_side side, change_set *changes)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_FUNCTIONS_ONLY);
    comparison->totals[side] = graph.total;
    comparison->has_calls &= graph.has_calls;
    for (uint32_t i = 0; i < graph.count; i++) {
        uint32_t index = graph.ranking[i];
        const struct ts_graph_function *function = &graph.functions[index];
        struct ts_change key = {
            .name = ts_profile_string(comparison->both, profile->functions.items[index].name)};
        uint32_t found = ts_intern(changes, &key, name);
        struct ts_change *change = &changes->items[found];
        change->module =
            ts_profile_string(comparison->both, ts_function_module_name(profile, index));
        change->kind = function->kind;
        change->sides[side] =
            (struct ts_measure){function->self, function->inclusive, function->calls};
    }
}

static void add_stacks(struct ts_profile *both, struct ts_profile *profile, enum ts_side side)
{
    if (!ts_profile_has_stacks(profile) && ts_profile_has_graph(profile))
        ts_profile_estimate_stacks(profile);
    both->run.stacks_estimated |= profile->run.stacks_estimated;
    g_auto(ts_outline) outline =
        ts_outline_of(profile, (struct ts_outline_options){.without_kinds = true});
    g_autofree uint32_t *locations = g_new(uint32_t, outline.labels.count);
    for (uint32_t i = 0; i < outline.labels.count; i++)
        locations[i] = ts_profile_named_location(both, TS_NONE, 0, TS_LOCATION_NATIVE,
                                                 outline.labels.items[i].name);
    g_autofree uint32_t *path = g_new(uint32_t, outline.max_depth + 2);
    path[0] = ts_profile_thread(both, side)->root;
    for (const struct ts_row *row = outline.rows; row < outline.rows + outline.count; row++) {
        path[row->depth + 1] = ts_profile_child(both, path[row->depth], locations[row->label]);
        ts_profile_add_weight(both, path[row->depth + 1], row->self);
    }
}

static int compare_changes(const void *left, const void *right)
{
    const struct ts_change *a = left, *b = right;
    int order = TS_FALLING(ts_distance(a->sides[TS_OLD].self, a->sides[TS_NEW].self),
                           ts_distance(b->sides[TS_OLD].self, b->sides[TS_NEW].self));
    if (!order)
        order = TS_FALLING(ts_distance(a->sides[TS_OLD].inclusive, a->sides[TS_NEW].inclusive),
                           ts_distance(b->sides[TS_OLD].inclusive, b->sides[TS_NEW].inclusive));
    return order ? order : strcmp(a->name, b->name);
}

static const char *const side_names[TS_SIDES] = {"old", "new"};

static void describe_side(struct ts_profile *both, const struct ts_profile *profile,
                          enum ts_side side)
{
    ts_profile_add_thread(both, 0, 0, side_names[side], NULL);
    for (unsigned i = 0; i < profile->notes->len; i++)
        ts_profile_note(both, "In the %s profile: %s", side_names[side],
                        (const char *)profile->notes->pdata[i]);
    const char *old = both->run.command, *new = profile->run.command;
    g_autofree char *commands = g_strconcat(old, " -> ", new, NULL);
    if (*new)
        both->run.command =
            ts_profile_string(both, *old && !g_str_equal(old, new) ? commands : new);
    both->run.lost_samples += profile->run.lost_samples;
    both->run.foreign = true;
}

bool ts_compare(struct ts_profile *const profiles[TS_SIDES], bool with_stacks,
                struct ts_comparison *out, GError **error)
{
    if (!ts_profiles_make_comparable(profiles[TS_OLD], profiles[TS_NEW], error))
        return false;
    *out = (struct ts_comparison){ts_profile_create(profiles[TS_NEW]->run.unit), .has_calls = true,
                                  .changes = g_array_new(FALSE, FALSE, sizeof(struct ts_change))};
    g_autoptr(GArray) pairs = g_array_new(FALSE, FALSE, sizeof(uint32_t[TS_SIDES]));
    struct matcher matcher = {out->both, .pairs = pairs};
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        matcher.sides[i] =
            (struct side){profiles[i], ts_graph_of(profiles[i], TS_WITH_EDGES), NULL};
        name_by_symbols(&matcher, &matcher.sides[i]);
        describe_side(out->both, profiles[i], i);
    }
    match_functions(&matcher);
    change_set changes = {0};
    for (enum ts_side i = 0; i < TS_SIDES; i++) {
        apply_names(&matcher.sides[i], i == TS_OLD ? " (old)" : "");
        ts_graph_deinit(&matcher.sides[i].graph);
        g_free(matcher.sides[i].names);
        add_measures(out, profiles[i], i, &changes);
        if (with_stacks)
            add_stacks(out->both, profiles[i], i);
    }
    g_array_append_vals(out->changes, changes.items, changes.count);
    ts_intern_deinit(&changes.table);
    g_array_sort(out->changes, compare_changes);
    return true;
}

void ts_comparison_deinit(struct ts_comparison *comparison)
{
    ts_profile_destroy(comparison->both);
    if (comparison->changes)
        g_array_unref(comparison->changes);
}
