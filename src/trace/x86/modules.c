/* The program's executable mappings, and what becomes of translations when those change. */
#include "trace/x86/emit.h"

#include "process/memory.h"

#include <linux/rseq.h>

static struct ts_code_module *module_number(const struct ts_x86_space *space, unsigned index)
{
    return space->modules->pdata[index];
}

/* The index of the first module that ends after `address`. */
static unsigned first_after(const struct ts_x86_space *space, uint64_t address)
{
    unsigned low = 0, high = space->modules->len;
    while (low < high) {
        unsigned middle = (low + high) / 2;
        if (module_number(space, middle)->mapping.end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void set_watched(struct ts_x86_space *space, uint32_t index, struct ts_watched_range range)
{
    g_array_set_size(space->watched, MAX(space->watched->len, index + 1));
    space->process->watched[index] = g_array_index(space->watched, struct ts_watched_range, index) =
        range;
    space->process->watched_count = space->watched->len;
}

/* When there is no room, the last range grows to cover everything, for good. */
static uint32_t watch(struct ts_x86_space *space, uint64_t start, uint64_t end)
{
    uint32_t index = 0;
    while (index < MIN(space->watched->len, TS_MAX_WATCHED - 1) &&
           g_array_index(space->watched, struct ts_watched_range, index).end)
        index++;
    bool last = index == TS_MAX_WATCHED - 1;
    set_watched(space, index, (struct ts_watched_range){last ? 0 : start, last ? UINT64_MAX : end});
    return index;
}

/* Adds the parts of a mapping that are not known yet: the kernel merges neighbours. */
static void add_mapping(struct ts_x86_space *space, const struct ts_process_mapping *mapping)
{
    for (uint64_t start = mapping->start; start < mapping->end;) {
        unsigned index = first_after(space, start);
        const struct ts_code_module *next =
            index < space->modules->len ? module_number(space, index) : NULL;
        uint64_t end = next ? MIN(mapping->end, next->mapping.start) : mapping->end;
        if (start >= end) {
            start = next->mapping.end;
            continue;
        }
        struct ts_code_module *module = g_new(struct ts_code_module, 1);
        *module = (struct ts_code_module){
            .mapping = *mapping,
            .changeable = mapping->writable || mapping->shared || space->all_changeable,
            .watch = watch(space, start, end),
            .blocks = g_array_new(false, false, sizeof(uint32_t)),
            .critical_sections = g_array_new(false, false, sizeof(struct ts_critical_section)),
        };
        module->mapping.path = g_strdup(mapping->path);
        module->mapping.offset += start - mapping->start;
        module->mapping.start = start;
        module->mapping.end = start = end;
        space->mapping_changes++;
        g_ptr_array_insert(space->modules, (int)index, module);
    }
}

static void read_mappings(struct ts_x86_space *space)
{
    g_autoptr(GArray) maps = ts_maps_read(space->reader, space->error ? NULL : &space->error);
    for (unsigned i = 0; maps && i < maps->len; i++) {
        const struct ts_process_mapping *mapping =
            &g_array_index(maps, struct ts_process_mapping, i);
        if (mapping->executable && mapping->start != space->region.remote &&
            !g_str_equal(mapping->path, "[vsyscall]"))
            add_mapping(space, mapping);
    }
}

static struct ts_code_module *known_module(const struct ts_x86_space *space, uint64_t address)
{
    unsigned index = first_after(space, address);
    bool holds =
        index < space->modules->len && module_number(space, index)->mapping.start <= address;
    return holds ? module_number(space, index) : NULL;
}

struct ts_code_module *ts_module_at(struct ts_x86_space *space, uint64_t address, bool look)
{
    struct ts_code_module *module = known_module(space, address);
    if ((!module || module->awaited) && look) {
        if (module) /* It was mapped in some way that the runtime does not watch, or not at all. */
            ts_forget_mappings(space, (struct ts_range){address, address + 1}, false);
        read_mappings(space);
        module = known_module(space, address);
    }
    if (!module || module->awaited)
        module = &space->nowhere;
    if (!module->resolved) {
        module->resolved = true;
        module->traced =
            ts_resolver_module(space->request->resolver, space->reader, &module->mapping, 0);
        /* A JIT's file may be written through another mapping. */
        module->changeable |= module->mapping.inode && !module->traced.file;
    }
    return module;
}

static bool has_file(const struct ts_x86_space *space, uint32_t function)
{
    return ts_counted_function(&space->code, function)->file;
}

struct ts_traced_function ts_function_of_target(struct ts_x86_space *space,
                                                struct ts_code_module *module, uint64_t address,
                                                uint32_t from, bool called)
{
    if (!module->traced.file && !called) {
        uint32_t block = ts_table_get(space->blocks_by_address, address);
        if (block)
            from = ts_counted_of(space, block)->function;
        if (from && !has_file(space, from))
            return (struct ts_traced_function){from, false,
                                               ts_counted_function(&space->code, from)->address,
                                               module->traced.range};
    }
    struct ts_traced_function function =
        ts_resolver_function(space->request->resolver, &space->code, &module->traced, address);
    function.enters |= called && function.entry == address;
    function.part.start = MAX(function.part.start, module->mapping.start);
    function.part.end = MIN(function.part.end, module->mapping.end);
    return function;
}

/* A thread may be about to run these bytes. It spins on the first two until all are there. */
static void overwrite_with_jump(struct ts_x86_space *space, uint32_t position, uint32_t target)
{
    typedef volatile uint16_t __attribute__((aligned(1))) one_store;
    uint8_t *code = space->assembler.code + position;
    uint32_t distance = target - (position + JUMP_SIZE);
    *(one_store *)code = OP_JUMP_SHORT | (uint8_t)-SHORT_JUMP_SIZE << 8;
    for (unsigned i = SHORT_JUMP_SIZE; i < JUMP_SIZE; i++)
        ((volatile uint8_t *)code)[i] = distance >> 8 * (i - 1);
    *(one_store *)code = OP_JUMP | (uint8_t)distance << 8;
}

/* All dead translations of an address share one jump, so that no chain of them builds up. Its exit
 * stub follows it. */
void ts_kill_block(struct ts_x86_space *space, uint32_t index)
{
    struct ts_block *block = ts_block(space, index);
    if (block->dead || !ts_has_room(space))
        return;
    block->dead = true;
    g_hash_table_remove(space->blocks_by_address, (void *)block->address);
    uint32_t redirect = ts_table_get(space->redirects, block->address);
    if (!redirect) {
        redirect = live_branch(&space->assembler, OP_JUMP, 0);
        ts_table_put(space->redirects, block->address, redirect);
        ts_emit_exit(space,
                     ts_add_site(space, &(struct ts_x86_site){
                                            .kind = TS_SITE_JUMP,
                                            .target = block->address,
                                            .function = ts_counted_of(space, index)->function,
                                            .flags = TS_SITE_REDIRECT,
                                            .branch = redirect}));
    }
    aim(&space->assembler, redirect, redirect + sizeof redirect);
    overwrite_with_jump(space, block->code, redirect - 1);
}

static void drop_module(struct ts_x86_space *space, unsigned index)
{
    const struct ts_code_module *module = module_number(space, index);
    for (unsigned i = 0; i < module->blocks->len; i++)
        ts_kill_block(space, g_array_index(module->blocks, uint32_t, i));
    if (module->watch < TS_MAX_WATCHED - 1)
        set_watched(space, module->watch, (struct ts_watched_range){0});
    space->mapping_changes++;
    g_ptr_array_remove_index(space->modules, index);
}

/* Whether the process has the module's very file where an earlier run had it. */
static bool is_mapped_again(const struct ts_x86_space *space, const struct ts_code_module *module,
                            const GArray *maps)
{
    const struct ts_process_mapping *now = maps ? ts_maps_find(maps, module->mapping.start) : NULL;
    if (!now || !now->executable || now->writable || now->shared ||
        now->end < module->mapping.end || !module->traced.file || module->changeable)
        return false;
    struct ts_traced_module traced =
        ts_resolver_module(space->request->resolver, space->reader, now, 0);
    return traced.file == module->traced.file && traced.bias == module->traced.bias;
}

static bool overlaps_any(const GArray *maps, const struct ts_process_mapping *mapping)
{
    for (unsigned i = 0; maps && i < maps->len; i++) {
        const struct ts_process_mapping *other = &g_array_index(maps, struct ts_process_mapping, i);
        if (other->start < mapping->end && mapping->start < other->end)
            return true;
    }
    return !maps;
}

void ts_await_mappings(struct ts_x86_space *space)
{
    space->mapping_changes++;
    g_autoptr(GArray) maps = ts_maps_read(space->reader, NULL);
    for (unsigned i = space->modules->len; i--;) {
        struct ts_code_module *module = module_number(space, i);
        struct ts_range range = {module->mapping.start, module->mapping.end};
        module->awaited = !overlaps_any(maps, &module->mapping);
        if (!module->blocks->len) {
            drop_module(space, i);
        } else if (!module->awaited && !is_mapped_again(space, module, maps)) {
            drop_module(space, i);
            ts_retire_links(space, range);
        }
    }
}

void ts_forget_mappings(struct ts_x86_space *space, struct ts_range range, bool unmapped)
{
    g_autoptr(GArray) maps = NULL;
    bool kept = false;
    unsigned index = first_after(space, range.start);
    while (index < space->modules->len && module_number(space, index)->mapping.start < range.end) {
        struct ts_code_module *module = module_number(space, index);
        struct ts_range own = {module->mapping.start, module->mapping.end};
        bool awaited = module->awaited;
        if (awaited &&
            is_mapped_again(space, module, maps = maps ?: ts_maps_read(space->reader, NULL))) {
            module->awaited = false;
            space->mapping_changes++;
            kept = true;
            index++;
            continue;
        }
        drop_module(space, index);
        if (awaited)
            ts_retire_links(space, own);
    }
    if (unmapped && !kept)
        ts_retire_links(space, range);
}

void ts_note_opening(struct ts_x86_space *space, uint64_t path_address)
{
    char path[64] = "";
    ts_remote_read(space->reader, path_address, path, sizeof path - 1);
    if (!space->all_changeable && g_str_has_prefix(path, "/proc/") &&
        g_str_has_suffix(path, "/mem")) {
        space->all_changeable = true;
        ts_forget_mappings(space, (struct ts_range){0, UINT64_MAX}, false);
    }
}
