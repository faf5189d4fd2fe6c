#include "guest.h"

#include "base/reserve.h"
#include "process/maps.h"

#include <elf.h>
#include <unistd.h>

struct guest_module {
    struct ts_module module;
    struct ts_range range;
    struct ts_code code;
    struct ts_image image; /* Of code that is in no file. */
    const char *name;
};

static struct ts_space space;
static uintptr_t host_base;
static struct ts_binary_options binary_options;
static struct ts_arenas arenas;
static GArray *maps;
static GPtrArray *modules;
static GHashTable *unmapped;

static const struct ts_process_mapping *mapping_at(uint64_t address)
{
    const struct ts_process_mapping *mapping =
        maps ? ts_maps_find(maps, address + host_base) : NULL;
    if (mapping && mapping->readable)
        return mapping;
    if (g_hash_table_contains(unmapped, (void *)address))
        return NULL;
    if (maps)
        g_array_unref(maps);
    maps = ts_maps_read(getpid(), NULL);
    mapping = ts_maps_find(maps, address + host_base);
    if (mapping && mapping->readable)
        return mapping;
    g_hash_table_add(unmapped, (void *)address);
    return NULL;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    (void)context;
    const struct ts_process_mapping *mapping = mapping_at(address);
    if (!mapping || address + host_base + size > mapping->end)
        return false;
    space.window = (struct ts_table){mapping->start - host_base, mapping->end - mapping->start,
                                     (const uint8_t *)mapping->start};
    memcpy(out, (const void *)(address + host_base), size);
    return true;
}

static struct guest_module *open_module(uint64_t address)
{
    if (!mapping_at(address))
        return NULL;
    g_clear_pointer(&maps, g_array_unref);
    const struct ts_process_mapping *mapping = mapping_at(address);
    if (!mapping)
        return NULL;
    struct guest_module *found = g_new0(struct guest_module, 1);
    uint64_t start = mapping->start - host_base, size = mapping->end - mapping->start;
    struct ts_binary *binary =
        mapping->inode ? ts_binary_open(mapping->path, &binary_options, NULL) : NULL;
    found->range = (struct ts_range){start, start + size};
    found->name = binary ? binary->name : "[anonymous]";
    found->image = (struct ts_image){
        .abi = space.abi,
        .segments = {{start, size, (const uint8_t *)mapping->start, .executable = true}},
        .segment_count = 1};
    if (binary && !ts_binary_bias(binary, start, size, mapping->offset, &found->module.bias))
        binary = NULL;
    ts_code_init(&found->code, binary ? &binary->image : &found->image, &arenas.cache,
                 &arenas.scratch);
    found->module.code = &found->code;
    g_ptr_array_add(modules, found);
    return found;
}

static const struct ts_module *module_at(void *context, uint64_t address)
{
    (void)context;
    struct guest_module *found = NULL;
    for (guint i = 0; i < modules->len && !found; i++)
        if (ts_range_holds(((struct guest_module *)modules->pdata[i])->range, address))
            found = modules->pdata[i];
    if (!found && !(found = open_module(address)))
        return NULL;
    /* Only the emulator's signal trampolines are in no file, on a page of their own. */
    bool is_data =
        found->code.image == &found->image && found->range.end - found->range.start > 1 << 16;
    return is_data ? NULL : &found->module;
}

static bool bound_to(void *context, const struct ts_module *module, uint64_t slot, uint64_t *out)
{
    uint8_t word[sizeof *out];
    if (!read_memory(context, slot + module->bias, word, space.abi->word_size))
        return false;
    *out = ts_load(word, space.abi->word_size, space.abi->big_endian);
    return true;
}

struct ts_space *guest_space(const struct ts_abi *abi, uintptr_t base,
                             struct ts_binary_options options)
{
    host_base = base;
    binary_options = options;
    modules = g_ptr_array_new();
    unmapped = g_hash_table_new(NULL, NULL);
    ts_arenas_init(&arenas);
    space = (struct ts_space){
        .abi = abi, .module_at = module_at, .read = read_memory, .bound_to = bound_to};
    return &space;
}

/* Each of QEMU 7.2's CPUArchState structures starts with the general registers, in host order. */
void guest_registers(const struct ts_abi *abi, const void *cpu, struct ts_registers *out)
{
    enum { AARCH64_FIRST = 8, PPC_LINK = 64, GENERAL = 32 };
    bool is_x86 = ts_call_pushes_return(abi),
         is_ppc = abi->elf_machine == EM_PPC || abi->elf_machine == EM_PPC64;
    const uint8_t *words =
        (const uint8_t *)cpu + (abi->elf_machine == EM_AARCH64 ? AARCH64_FIRST * 8 : 0);
    ts_registers_init(out, abi);
    for (unsigned i = 0; i < GENERAL + 2U * is_ppc; i++) {
        unsigned reg = is_x86 || is_ppc       ? i
                       : i < abi->dwarf.count ? abi->dwarf.slots[i]
                                              : TS_NO_REGISTER;
        unsigned index = i < GENERAL ? i : i - GENERAL + PPC_LINK;
        if (reg < abi->register_count) {
            out->values[reg] = ts_load(words + index * abi->word_size, abi->word_size, false);
            out->known |= TS_BIT(reg);
        }
    }
}

char *guest_describe(uint64_t address)
{
    const struct guest_module *found = (const void *)module_at(NULL, address);
    return g_strdup_printf("%s+0x%" G_GINT64_MODIFIER "x", found ? found->name : "",
                           address - (found ? found->module.bias : 0));
}
