#include "audit/callee_names.h"

#include "symbols/object.h"

#include <inttypes.h>

char *ts_name_of_target(struct ts_subject *subject, uint64_t target)
{
    const char *import = ts_image_import(subject->image, target), *section;
    struct ts_function function;
    if (import)
        return ts_plain_name(import);
    if (!ts_function_at(&subject->code, target, &function)) {
        uint64_t shown = ts_binary_shown_address(subject->binary, target, &section);
        return g_strdup_printf("%s%s0x%" PRIx64, section ? section : "", section ? "+" : "", shown);
    }
    g_autofree char *name = ts_subject_name(subject, &function);
    if (function.part.start != function.body.start)
        return g_strconcat("a part of ", name, NULL);
    uint64_t offset = target - function.body.start;
    return offset ? g_strdup_printf("%s+0x%" PRIx64, name, offset) : g_steal_pointer(&name);
}

/* A call of a local entry or of a PLT stub is one of the function itself. */
char *ts_name_of_callee(struct ts_subject *subject, uint64_t callee)
{
    struct ts_function function;
    if (ts_image_import(subject->image, callee) ||
        !ts_function_at(&subject->code, callee, &function))
        return ts_name_of_target(subject, callee);
    char *name = ts_subject_name(subject, &function);
    if (function.stub && g_str_has_suffix(name, "@plt"))
        name[strlen(name) - strlen("@plt")] = '\0';
    return name;
}

char *ts_cached_name(struct ts_name_cache *cache, uint64_t address)
{
    char *name = (char *)ts_map_get(&cache->known, address);
    if (!name) {
        g_autofree char *made = cache->make(cache->subject, address);
        name = g_string_chunk_insert(cache->chunk, made);
        ts_map_put(&cache->known, &cache->subject->arenas.cache, address, (uintptr_t)name);
    }
    return name;
}
