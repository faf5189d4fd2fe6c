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

void ts_code_module_destroy(void *pointer)
{
    struct ts_code_module *module = pointer;
    g_array_unref(module->blocks);
    g_array_unref(module->critical_sections);
    g_free(module->mapping.path);
    g_free(module);
}

/* When there is no room, the last range grows to cover everything, for good. */
static uint32_t watch(struct ts_runtime_process *process, uint64_t start, uint64_t end)
{
    uint32_t index = 0;
    while (index < TS_MAX_WATCHED - 1 && process->watched[index].end)
        index++;
    bool last = index == TS_MAX_WATCHED - 1;
    process->watched[index].start = last ? 0 : start;
    process->watched[index].end = last ? UINT64_MAX : end;
    process->watched_count = MAX(process->watched_count, index + 1);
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
            .watch = watch(space->process, start, end),
            .blocks = g_array_new(false, false, sizeof(uint32_t)),
            .critical_sections = g_array_new(false, false, sizeof(struct rseq_cs)),
        };
        module->mapping.path = g_strdup(mapping->path);
        module->mapping.offset += start - mapping->start;
        module->mapping.start = start;
        module->mapping.end = start = end;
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
    if (!module && look) {
        read_mappings(space);
        module = known_module(space, address);
    }
    if (!module)
        module = &space->nowhere;
    if (!module->traced.id) {
        module->traced = ts_catalog_module(space->request->catalog, space->ledger, space->reader,
                                           &module->mapping, 0);
        /* A JIT's file may be written through another mapping. */
        module->changeable |= module->mapping.inode && !module->traced.file;
    }
    return module;
}

static bool has_file(const struct ts_x86_space *space, uint32_t function)
{
    return ts_space_entry(space, ts_space_entry(space, function)->from)->from;
}

struct ts_traced_function ts_function_of_target(struct ts_x86_space *space,
                                                struct ts_code_module *module, uint64_t address,
                                                uint32_t from, bool called)
{
    if (!module->traced.file && !called) {
        uint32_t block = ts_table_get(space->blocks_by_address, address);
        if (block)
            from = ts_space_entry(space, ts_block(space, block)->entry)->from;
        if (from && !has_file(space, from))
            return (struct ts_traced_function){from, false, module->traced.range};
    }
    struct ts_traced_function function =
        ts_catalog_function(space->request->catalog, space->ledger, &module->traced, address);
    function.enters |= called && ts_space_entry(space, function.id)->address == address;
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
    uint32_t door = ts_table_get(space->doors, block->address);
    if (!door) {
        door = live_branch(&space->assembler, OP_JUMP, 0);
        ts_table_put(space->doors, block->address, door);
        ts_emit_exit(space,
                     ts_add_site(space, &(struct ts_x86_site){
                                            .kind = TS_SITE_JUMP,
                                            .target = block->address,
                                            .function = ts_space_entry(space, block->entry)->from,
                                            .flags = TS_SITE_DOOR,
                                            .branch = door}));
    }
    aim(&space->assembler, door, door + sizeof door);
    overwrite_with_jump(space, block->code, door - 1);
}

void ts_forget_mappings(struct ts_x86_space *space, struct ts_range range, bool unmapped)
{
    unsigned index = first_after(space, range.start);
    while (index < space->modules->len && module_number(space, index)->mapping.start < range.end) {
        const struct ts_code_module *module = module_number(space, index);
        for (unsigned i = 0; i < module->blocks->len; i++)
            ts_kill_block(space, g_array_index(module->blocks, uint32_t, i));
        if (module->watch < TS_MAX_WATCHED - 1)
            space->process->watched[module->watch].end = 0;
        g_ptr_array_remove_index(space->modules, index);
    }
    if (unmapped)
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
