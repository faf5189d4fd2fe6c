#include "space/bindings.h"

#include "core/base/reader.h"

/* Searching by name opens every file. That would cost a live recording of a large program more than
 * all its samples do, so there it is kept for small ones that end before we can look. */
enum { MOST_LIVE_FILES_TO_SEARCH = 16 };

static bool exported_by(const struct ts_module *module, const char *name, struct ts_export *out)
{
    const struct ts_mapped_file *file = module ? module->owner : NULL;
    return module && module->code && !module->jit && ts_binary_export(file->binary, name, out);
}

/* The slot may not be bound yet, and a live process may have loaded other files since the sample.
 * So its value counts only if it is what the name asks for. */
static bool read_binding(struct ts_address_space *space, uint64_t slot, const char *name,
                         uint64_t *out)
{
    const struct ts_abi *abi = space->space.abi;
    uint8_t word[sizeof(uint64_t)];
    if (ts_address_space_read(space, slot, word, abi->word_size, NULL) != abi->word_size)
        return false;
    *out = ts_load(word, abi->word_size, abi->big_endian);
    uint64_t address = ts_place_of_pointer(abi, *out).address;
    uint32_t index;
    if (!ts_mappings_find(space->target.mappings, address, &index))
        return false;
    const struct ts_module *module = &ts_address_space_module(space, index)->module;
    struct ts_export export;
    return exported_by(module, name, &export) &&
           (export.indirect || export.place.address + module->bias == address);
}

/* The one function of that name. 0 if there may be several, or if a resolver chooses it. */
static uint64_t search_binding(struct ts_address_space *space, const char *name)
{
    const struct ts_mappings *mappings = space->target.mappings;
    uint64_t found = 0;
    if (space->target.tid && mappings->items->len > MOST_LIVE_FILES_TO_SEARCH)
        return 0;
    for (uint32_t i = 0; i < mappings->items->len; i++) {
        const struct ts_mapped_file *file = ts_mapping_at(mappings, i)->file;
        if (!file || file->path[0] != '/')
            continue;
        const struct ts_module *module = &ts_address_space_module(space, i)->module;
        struct ts_export export;
        if (!module->code && !file->is_foreign)
            return 0;
        if (!exported_by(module, name, &export))
            continue;
        uint64_t value = export.place.address + module->bias + export.place.mode;
        if (export.indirect || (found && found != value))
            return 0;
        found = value;
    }
    return found;
}

uint64_t ts_bindings_find(struct ts_bindings *bindings, struct ts_address_space *space,
                          const struct ts_module *module, uint64_t slot)
{
    uint64_t address = slot + module->bias, serial = space->target.mappings->serial;
    struct ts_known_binding *known =
        &bindings->known[ts_hash(serial, address) >> (64 - TS_KNOWN_BINDING_BITS)];
    if (known->serial != serial || known->slot != address) {
        const char *name = ts_image_import(module->code->image, slot);
        *known = (struct ts_known_binding){serial, address, 0};
        if (name && !read_binding(space, address, name, &known->value))
            known->value = search_binding(space, name);
    }
    return known->value;
}
