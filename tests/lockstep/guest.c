#include "lockstep/guest.h"

#include "base/reserve.h"
#include "core/base/sort.h"
#include "core/image/tables.h"
#include "process/memory.h"

#include <inttypes.h>
#include <unistd.h>

struct guest_code {
    struct ts_range range;
    uint64_t bias;
    struct ts_binary *binary; /* With nothing hidden. NULL for code that is in no file. */
    struct ts_tables *tables;
};

static struct {
    int pid;
    uintptr_t base;
    bool hide;
    GArray *maps, *codes;
    GHashTable *unmapped;
    struct ts_arenas arenas;
    struct ts_mapped_files *files;
    struct ts_mappings *mappings;
    struct ts_walker *walker;
    struct ts_walk_target target;
    struct ts_walked_stack stack;
} guest;

static void read_maps(void)
{
    g_clear_pointer(&guest.maps, g_array_unref);
    guest.maps = ts_maps_read(guest.pid, NULL);
}

static const struct ts_process_mapping *readable_at(uint64_t address)
{
    const struct ts_process_mapping *mapping = ts_maps_find(guest.maps, address + guest.base);
    return mapping && mapping->readable ? mapping : NULL;
}

static bool bytes_at(const void *context, uint64_t address, struct ts_table *out)
{
    (void)context;
    if (!readable_at(address) && !g_hash_table_contains(guest.unmapped, (void *)address))
        read_maps();
    const struct ts_process_mapping *mapping = readable_at(address);
    if (mapping)
        *out = (struct ts_table){mapping->start - guest.base, mapping->end - mapping->start,
                                 (const uint8_t *)mapping->start};
    else
        g_hash_table_add(guest.unmapped, (void *)address);
    return mapping;
}

void guest_init(const struct ts_abi *abi, int pid, uintptr_t base, bool hide)
{
    guest.pid = pid;
    guest.base = base;
    guest.hide = hide;
    guest.codes = g_array_new(false, false, sizeof(struct guest_code));
    guest.unmapped = g_hash_table_new(NULL, NULL);
    guest.files = ts_mapped_files_create(NULL);
    guest.mappings = ts_mappings_create();
    guest.walker = ts_walker_create(NULL);
    guest.target = pid == getpid()
                       ? (struct ts_walk_target){.abi = abi, .bytes_at = bytes_at}
                       : (struct ts_walk_target){.abi = abi, .tid = pid, .stands_still = true};
    ts_arenas_init(&guest.arenas);
    read_maps();
}

static const struct guest_code *code_at(uint64_t address)
{
    for (guint i = guest.codes->len; i--;)
        if (ts_range_holds(g_array_index(guest.codes, struct guest_code, i).range, address))
            return &g_array_index(guest.codes, struct guest_code, i);
    return NULL;
}

void guest_note_code(uint64_t address)
{
    if (code_at(address))
        return;
    read_maps();
    const struct ts_process_mapping *mapping = readable_at(address);
    if (!mapping)
        return;
    struct ts_binary_options options = {.no_debug_files = true};
    struct guest_code code = {
        {mapping->start - guest.base, mapping->end - guest.base},
        .binary = mapping->inode ? ts_binary_open(mapping->path, &options, NULL) : NULL};
    struct ts_mapped_file *file = NULL;
    if (code.binary) {
        ts_binary_bias(code.binary, code.range.start, mapping->end - mapping->start,
                       mapping->offset, &code.bias);
        ts_tables_open(&code.binary->image, &guest.arenas.cache, &guest.arenas.scratch,
                       &code.tables);
        options.hide_symbols = options.hide_tables = guest.hide;
        file = ts_mapped_files_adopt(guest.files, mapping->path,
                                     ts_binary_open(mapping->path, &options, NULL));
    }
    ts_mappings_add(&guest.mappings, code.range, mapping->offset, file);
    g_array_append_val(guest.codes, code);
}

bool guest_may_start_function(uint64_t address)
{
    const struct guest_code *code = code_at(address);
    if (!code || !code->binary)
        return true;
    const struct ts_image *image = &code->binary->image;
    address -= code->bias;
    size_t count =
        ts_count_up_to(image->symbols, image->symbol_count, sizeof *image->symbols, address);
    bool is_covered = false;
    for (size_t i = count; i-- && image->symbols[i].address == image->symbols[count - 1].address;) {
        const struct ts_symbol *symbol = &image->symbols[i];
        if (address == symbol->address || address == symbol->address + symbol->local_entry)
            return true;
        is_covered |= address - symbol->address < symbol->size;
    }
    struct ts_table_entry entry;
    if (ts_tables_entry(code->tables, address, &entry) && entry.source == TS_FROM_CFI)
        return ts_enters_at(image->abi, entry.range.start, address);
    return !is_covered;
}

uint64_t guest_word(uint64_t address)
{
    const struct ts_abi *abi = guest.target.abi;
    uint8_t word[sizeof(uint64_t)] = {0};
    struct ts_table run;
    if (guest.target.tid)
        ts_remote_read(guest.pid, address, word, abi->word_size);
    else if (bytes_at(NULL, address, &run) && run.size - (address - run.address) >= abi->word_size)
        memcpy(word, run.bytes + (address - run.address), abi->word_size);
    return ts_load(word, abi->word_size, abi->big_endian);
}

const struct ts_walked_stack *guest_unwind(const struct ts_registers *registers)
{
    guest.target.mappings = guest.mappings;
    ts_walker_unwind(guest.walker, &guest.target, registers, &guest.stack);
    return &guest.stack;
}

char *guest_describe(uint64_t address)
{
    const struct guest_code *code = code_at(address);
    bool has_file = code && code->binary;
    return g_strdup_printf("%s+0x%" PRIx64, has_file ? code->binary->name : "[anonymous]",
                           address - (has_file ? code->bias : 0));
}
