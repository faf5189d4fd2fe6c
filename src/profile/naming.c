#include "profile/naming.h"

#include "base/progress.h"
#include "base/reserve.h"
#include "base/sort.h"
#include "profile/rebuild.h"
#include "symbols/names.h"

#include <inttypes.h>

struct known_function {
    uint64_t entry;

    uint32_t function;
    bool is_stub;
};

struct namer {
    struct ts_profile *profile;
    const char *sysroot;
    bool only_if_found; /* The locations have names already. */
    struct ts_arenas arenas;
    bool *is_stub; /* By location. */

    /* Of the module in hand. */
    uint32_t module;
    const struct ts_binary *binary;
    struct ts_code code;
    TS_INTERNED(struct known_function) functions;
    struct ts_function latest; /* Neighbouring addresses are mostly in one function. */
};

struct ts_binary *ts_profile_find_binary(const struct ts_profile *profile, uint32_t module,
                                         const char *sysroot, GError **error)
{
    const struct ts_profile_module *wanted = &profile->modules.items[module];
    struct ts_build_id id = ts_build_id_parse(wanted->build_id);
    struct ts_binary_options options = {.sysroot = sysroot};
    return ts_binary_find(wanted->path, id.size ? &id : NULL, NULL, &options, error);
}

static struct known_function function_of_name(struct namer *namer, struct ts_name name)
{
    g_autofree char *text = name.text;
    struct ts_source_frame source[TS_MAX_SOURCE_FRAMES];
    const struct ts_source_frame *own =
        &source[ts_source_at(namer->binary, name.entry, source) - 1];
    uint32_t function =
        ts_profile_function(namer->profile, namer->module, text, own->file, own->line);
    return (struct known_function){name.entry, function, name.is_stub};
}

static struct known_function function_at(struct namer *namer, uint64_t address)
{
    if (!ts_range_holds(namer->latest.part, address) &&
        !ts_function_at(&namer->code, address, &namer->latest)) {
        namer->latest.part = (struct ts_range){0};
        return function_of_name(namer, ts_name_at(namer->binary, &namer->code, address));
    }
    struct known_function known = {.entry = namer->latest.entry.address, .function = TS_NONE};
    uint32_t index = ts_intern(&namer->functions, &known, entry);
    if (namer->functions.items[index].function == TS_NONE) {
        struct ts_name name = ts_name_at(namer->binary, &namer->code, address);
        struct known_function found = function_of_name(namer, name);
        namer->functions.items[index].function = found.function;
        namer->functions.items[index].is_stub = found.is_stub;
    }
    return namer->functions.items[index];
}

static void name_from_binary(struct namer *namer, uint32_t index)
{
    struct ts_profile *profile = namer->profile;
    struct ts_location *location = &profile->locations.items[index];
    struct known_function known = function_at(namer, location->address);
    namer->is_stub[index] = known.is_stub;

    struct ts_source_frame source[TS_MAX_SOURCE_FRAMES];
    unsigned count = ts_source_at(namer->binary, location->address, source);
    /* Of a tail caller only the function is known, so what is inlined at its entry would be false.
     */
    unsigned innermost = location->kind == TS_LOCATION_TAIL ? count - 1 : 0;
    location->frame = TS_NONE;
    for (unsigned i = count; i-- > innermost;) {
        uint32_t function = i == count - 1
                                ? known.function
                                : ts_profile_function(profile, namer->module, source[i].function,
                                                      source[i].file, 0);
        location->frame =
            ts_profile_frame(profile, location->frame, function,
                             ts_profile_string(profile, source[i].file), source[i].line);
    }
}

static void name_by_address(struct ts_profile *profile, uint32_t index)
{
    struct ts_location *location = &profile->locations.items[index];
    g_autofree char *name =
        location->module == TS_NONE
            ? g_strdup("[unknown]")
            : g_strdup_printf("%s+0x%" PRIx64, profile->modules.items[location->module].name,
                              location->address);
    uint32_t function = ts_profile_function(profile, location->module, name, NULL, 0);
    location->frame =
        ts_profile_frame(profile, TS_NONE, function, ts_profile_string(profile, ""), 0);
}

static void name_module(struct namer *namer, const struct ts_keyed *jobs, size_t count)
{
    struct ts_profile *profile = namer->profile;
    uint32_t module = namer->module = ts_key_group(jobs->key);
    g_autoptr(GError) error = NULL;
    const struct ts_binary *lent = module == TS_NONE ? NULL : profile->modules.items[module].binary;
    g_autoptr(ts_binary) opened =
        lent || module == TS_NONE ? NULL
                                  : ts_profile_find_binary(profile, module, namer->sysroot, &error);
    namer->binary = lent ? ts_binary_for_naming(lent) : opened;
    if (!namer->binary) {
        if (error && !namer->only_if_found)
            ts_profile_note(profile, "No names for %s: %s", profile->modules.items[module].name,
                            error->message);
        for (size_t i = 0; i < count && !namer->only_if_found; i++)
            name_by_address(profile, jobs[i].index);
        return;
    }
    profile->modules.items[module].named_here = true;
    namer->arenas.cache.used = 0;
    namer->arenas.cache.exhausted = false;
    namer->latest.part = (struct ts_range){0};
    ts_code_init(&namer->code, &namer->binary->image, &namer->arenas.cache, &namer->arenas.scratch);
    g_autofree char *task = g_strconcat("Naming the code of ", namer->binary->name, NULL);
    for (size_t i = 0; i < count; i++)
        ts_source_expect(namer->binary, profile->locations.items[jobs[i].index].address);
    for (size_t i = 0; i < count; i++) {
        ts_progress(task, i, count);
        name_from_binary(namer, jobs[i].index);
    }
    ts_intern_deinit(&namer->functions.table);
    ts_source_release(namer->binary);
}

static bool has_inner_stub(const struct ts_profile *profile, const bool *is_stub)
{
    const struct ts_node *nodes = profile->nodes.items;
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        const struct ts_node *parent = nodes[i].parent == TS_NONE ? NULL : &nodes[nodes[i].parent];
        if (parent && parent->parent != TS_NONE && is_stub[parent->location])
            return true;
    }
    return false;
}

/* What a stub leads to is shown as called by the stub's caller. */
static void drop_inner_stubs(struct ts_profile *profile, const bool *is_stub)
{
    struct ts_rebuild rebuild = ts_rebuild_begin(profile);
    for (uint32_t i = 0; i < rebuild.count; i++) {
        const struct ts_node *node = &rebuild.nodes[i];
        if (node->parent == TS_NONE)
            continue;
        uint32_t parent = rebuild.map[node->parent];
        struct ts_node caller = profile->nodes.items[parent];
        if (caller.parent != TS_NONE && is_stub[caller.location])
            parent = caller.parent;
        rebuild.map[i] = ts_profile_child(profile, parent, node->location);
    }
    ts_rebuild_end(profile, &rebuild);
}

static bool is_raw(const struct ts_profile *profile, const struct ts_location *location)
{
    (void)profile;
    return location->frame == TS_NONE;
}

/* Without a build-id, a file of the same name may be another build, whose names would be false. */
static bool can_be_renamed(const struct ts_profile *profile, const struct ts_location *location)
{
    return location->address && location->module != TS_NONE &&
           (location->kind == TS_LOCATION_NATIVE || location->kind == TS_LOCATION_TAIL) &&
           *profile->modules.items[location->module].build_id &&
           !profile->modules.items[location->module].named_here;
}

static void name_locations(struct namer *namer,
                           bool (*wanted)(const struct ts_profile *, const struct ts_location *))
{
    struct ts_profile *profile = namer->profile;
    g_autofree struct ts_keyed *jobs = g_new(struct ts_keyed, profile->locations.count);
    size_t count = 0;
    for (uint32_t i = 0; i < profile->locations.count; i++) {
        const struct ts_location *location = &profile->locations.items[i];
        if (wanted(profile, location))
            jobs[count++] =
                (struct ts_keyed){ts_address_key(location->module, location->address), i};
    }
    if (!count)
        return;
    ts_sort_items(jobs, count, sizeof *jobs);
    g_autofree bool *is_stub = namer->is_stub = g_new0(bool, profile->locations.count);
    ts_arenas_init(&namer->arenas);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && ts_key_group(jobs[end].key) == ts_key_group(jobs[first].key))
            end++;
        name_module(namer, &jobs[first], end - first);
    }
    ts_arenas_deinit(&namer->arenas);
    ts_intern_reindex(&profile->locations, frame);
    if (has_inner_stub(profile, is_stub))
        drop_inner_stubs(profile, is_stub);
}

void ts_profile_name_and_keep_binaries(struct ts_profile *profile, const char *sysroot)
{
    name_locations(&(struct namer){.profile = profile, .sysroot = sysroot}, is_raw);
}

void ts_profile_name(struct ts_profile *profile, const char *sysroot)
{
    ts_profile_name_and_keep_binaries(profile, sysroot);
    for (uint32_t i = 0; i < profile->modules.count; i++)
        profile->modules.items[i].binary = NULL;
}

void ts_profile_rename(struct ts_profile *profile, const char *sysroot)
{
    name_locations(&(struct namer){.profile = profile, .sysroot = sysroot, .only_if_found = true},
                   can_be_renamed);
}
