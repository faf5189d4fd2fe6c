#include "space/address_space.h"

#include "core/functions/boundaries.h"

#include <string.h>

static struct ts_code *code_of(struct ts_address_space *space, const struct ts_mapped_file *file)
{
    if (file->index >= space->codes->len)
        g_ptr_array_set_size(space->codes, (gint)file->index + 1);
    struct ts_code **code = (struct ts_code **)&space->codes->pdata[file->index];
    if (!*code) {
        *code = g_new(struct ts_code, 1);
        ts_code_init(*code, &file->binary->image, &space->arenas.cache, &space->arenas.scratch);
        if (space->shared)
            (*code)->exchange = ts_shared_analysis_of(space->shared, &file->binary->image);
    }
    return *code;
}

static void give_up_arenas(struct ts_address_space *space)
{
    if (space->shared)
        ts_shared_analysis_keep(space->shared, &space->arenas);
    else
        ts_arenas_deinit(&space->arenas);
}

void ts_address_space_forget(struct ts_address_space *space)
{
    give_up_arenas(space);
    space->shared = NULL; /* If it went on sharing, memory would have no bound. */
    ts_arenas_init(&space->arenas);
    for (guint i = 0; i < space->codes->len; i++) {
        struct ts_code *code = space->codes->pdata[i];
        if (code)
            ts_code_init(code, code->image, code->cache, code->scratch);
    }
}

static struct ts_module module_of(struct ts_address_space *space, const struct ts_mapping *mapping)
{
    struct ts_mapped_file *file = mapping->file;
    struct ts_module module = {.jit = !file, .owner = file};
    if (!file)
        return module;
    if (ts_mapped_file_bias(file, mapping->first_start, mapping->first_size, mapping->offset,
                            &module.bias) &&
        file->binary->image.abi == space->target.abi)
        module.code = code_of(space, file);
    else if (file->is_foreign || ts_path_may_be_generated(file->path))
        module = (struct ts_module){.jit = true, .owner = file};
    else
        module.bias = mapping->first_start - mapping->offset;
    return module;
}

const struct ts_mapped_module *ts_address_space_module(struct ts_address_space *space,
                                                       uint32_t index)
{
    const struct ts_mappings *mappings = space->target.mappings;
    struct ts_mapped_module *entry = &g_array_index(space->modules, struct ts_mapped_module, index);
    if (entry->serial != mappings->serial) {
        const struct ts_mapping *mapping = ts_mapping_at(mappings, index);
        *entry = (struct ts_mapped_module){
            module_of(space, mapping), {mapping->start, mapping->end}, index, mappings->serial};
    }
    return entry;
}

const struct ts_mapped_module *ts_address_space_find(struct ts_address_space *space,
                                                     uint64_t address)
{
    uint32_t index;
    if (space->latest && ts_range_holds(space->latest->range, address))
        return space->latest;
    if (!ts_mappings_find(space->target.mappings, address, &index))
        return NULL;
    return space->latest = ts_address_space_module(space, index);
}

static const struct ts_module *module_at(void *context, uint64_t address)
{
    struct ts_address_space *space = context;
    const struct ts_mapped_module *found = ts_address_space_find(space, address);
    space->unmapped |= !found;
    return found ? &found->module : NULL;
}

/* Only a core file is known to list every mapping. */
static bool holds_no_code(void *context, uint64_t address G_GNUC_UNUSED)
{
    return ((const struct ts_address_space *)context)->target.bytes_at;
}

static bool find_piece(const struct ts_walk_target *target, uint64_t address, size_t size,
                       struct ts_table *out)
{
    for (unsigned i = 0; i <= target->piece_count; i++) {
        const struct ts_table *piece = i ? &target->pieces[i - 1] : &target->stack;
        if (size <= piece->size && address - piece->address <= piece->size - size) {
            *out = *piece;
            return true;
        }
    }
    return false;
}

static size_t read_at_hand(const struct ts_walk_target *target, uint64_t address, void *out,
                           size_t size, struct ts_table *run)
{
    if (!find_piece(target, address, size, run) &&
        !(target->bytes_at && target->bytes_at(target->context, address, run)))
        return 0;
    size = MIN(size, run->size - (address - run->address));
    memcpy(out, run->bytes + (address - run->address), size);
    return size;
}

static bool read_stack(void *context, uint64_t address, void *out, size_t size)
{
    struct ts_address_space *space = context;
    struct ts_remote_stack *remote = &space->remote;
    if (!space->target.stands_still)
        return read_at_hand(&space->target, address, out, size, &space->space.window) == size;
    bool done = ts_remote_stack_read(remote, address, out, size);
    space->space.window = (struct ts_table){remote->address, remote->size, remote->bytes};
    return done;
}

size_t ts_address_space_read(void *context, uint64_t address, void *out, size_t size, bool *is_late)
{
    const struct ts_walk_target *target = &((struct ts_address_space *)context)->target;
    struct ts_table run;
    size_t done = read_at_hand(target, address, out, size, &run);
    if (done || !target->tid)
        return done;
    if (is_late && !target->stands_still)
        *is_late = true;
    done = ts_remote_read(target->tid, address, out, size);
    if (done || !target->pid || target->pid == target->tid)
        return done;
    return ts_remote_read(target->pid, address, out, size);
}

void ts_address_space_init(struct ts_address_space *space, struct ts_shared_analysis *shared)
{
    *space = (struct ts_address_space){
        .space = {.context = space,
                  .module_at = module_at,
                  .read = read_stack,
                  .holds_no_code = holds_no_code},
        .shared = shared,
        .codes = g_ptr_array_new_with_free_func(g_free),
        .modules = g_array_new(false, true, sizeof(struct ts_mapped_module))};
    ts_remote_stack_init(&space->remote);
    ts_arenas_init(&space->arenas);
}

void ts_address_space_deinit(struct ts_address_space *space)
{
    ts_remote_stack_deinit(&space->remote);
    give_up_arenas(space);
    g_ptr_array_unref(space->codes);
    g_array_unref(space->modules);
}

void ts_address_space_enter(struct ts_address_space *space, const struct ts_walk_target *target)
{
    space->arenas.scratch.exhausted = false;
    if (space->modules->len < target->mappings->items->len)
        g_array_set_size(space->modules, target->mappings->items->len);
    space->target = *target;
    space->space.abi = target->abi;
    space->space.window = target->stack;
    space->latest = NULL;
    space->unmapped = false;
    ts_remote_stack_begin(&space->remote, target->tid);
}
