/* A small linker for one relocatable file. */
#include "symbols/object.h"

#include "base/sort.h"
#include "core/base/reader.h"
#include "core/base/sort.h"
#include "core/image/kernel_tables.h"
#include "core/isa/relocations.h"
#include "symbols/parts.h"

#include <elf.h>

enum {
    /* Far from the small numbers that code holds, which would pass for addresses. */
    FIRST_ADDRESS = 0x31000000,
    IMPORT_SPACING = 16,
    SECTION_ALIGNMENT = 64,
    PAGE = 4096,
    MAX_LOADED_MIB = 1024,
};

/* In the order of their addresses. The imports come before them all, in reach of short branches. */
enum area { CODE, CONSTANTS, EXIDX, TOC, DATA, ZEROES, NOT_LOADED };

struct placed_section {
    uint64_t address;
    const char *name;
    uint32_t index;
};

struct ts_object {
    const struct ts_elf *elf;
    const struct ts_abi *abi;
    struct ts_symbol_table symbols;
    struct ts_table long_indexes;
    uint64_t *section_addresses, *symbol_addresses;
    uint32_t *relocation_sections; /* For each section, the one with its relocations, or 0. */
    uint64_t start, end;           /* Of what has bytes, which are in `memory`. */
    uint8_t *memory;
    struct ts_arena kernel_tables;
    uint64_t table; /* The GOT, with a slot for each symbol. The TOC follows it. */
    uint64_t table_pointer;
    struct ts_range descriptors;
    GArray *placed, *code_ranges, *bindings, *relocations;
};

static enum area area_of(const struct ts_elf_section *section)
{
    if (!(section->flags & SHF_ALLOC))
        return NOT_LOADED;
    if (!section->bytes || section->type == SHT_NOBITS)
        return ZEROES;
    if (section->flags & SHF_EXECINSTR)
        return CODE;
    if (g_str_has_prefix(section->name, ".ARM.exidx"))
        return EXIDX;
    if (!strcmp(section->name, ".toc") || !strcmp(section->name, ".got2"))
        return TOC;
    return section->flags & SHF_WRITE ? DATA : CONSTANTS;
}

static uint64_t align_up(uint64_t value, uint64_t alignment)
{
    return (value + alignment - 1) / alignment * alignment;
}

/* Gives addresses from `start` to the sections of one area, and returns the range that they take.
 */
static struct ts_range place_area(struct ts_object *object, enum area area, uint64_t start)
{
    uint64_t next = start;
    g_autoptr(GArray) order = g_array_new(FALSE, FALSE, sizeof(struct ts_keyed));
    for (uint32_t i = 1; i < object->elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(object->elf, i);
        /* exidx is searched by address, so its sections go in the order of their code's. */
        if (area_of(&section) == area)
            g_array_append_val(order, ((struct ts_keyed){area == EXIDX ? section.link : i, i}));
    }
    ts_sort_array(order);
    for (unsigned n = 0; n < order->len; n++) {
        uint32_t i = g_array_index(order, struct ts_keyed, n).index;
        struct ts_elf_section section = ts_elf_section(object->elf, i);
        /* A gap keeps the end of one section from being the start of the next. */
        uint64_t address =
            area == EXIDX ? next : align_up(next + (next != start), SECTION_ALIGNMENT);
        next = address + MIN(section.size, (uint64_t)MAX_LOADED_MIB << 20);
        object->section_addresses[i] = address;
        g_array_append_val(object->placed, ((struct placed_section){address, section.name, i}));
        if (area == CODE && section.size)
            g_array_append_val(object->code_ranges, ((struct ts_code_range){address, next, false}));
    }
    return (struct ts_range){start, next};
}

static uint8_t *bytes_at(const struct ts_object *object, uint64_t address)
{
    return object->memory + (address - object->start);
}

static struct ts_table table_of(const struct ts_object *object, struct ts_range range)
{
    return (struct ts_table){range.start, range.end - range.start, bytes_at(object, range.start)};
}

static void add_segment(const struct ts_object *object, struct ts_range range, enum area area,
                        struct ts_image *image)
{
    struct ts_table table = table_of(object, range);
    image->segments[image->segment_count++] =
        (struct ts_segment){table.address, table.size, table.bytes, area == CODE, area == DATA};
}

static bool lay_out(struct ts_object *object, struct ts_image *image)
{
    struct ts_range areas[NOT_LOADED];
    object->start = align_up(FIRST_ADDRESS + object->symbols.count * IMPORT_SPACING, PAGE);
    uint64_t next = object->start;
    for (enum area area = CODE; area < NOT_LOADED; area++) {
        if (area == TOC) {
            object->table = align_up(next, PAGE);
            next = object->table + object->symbols.count * object->abi->word_size;
        }
        areas[area] = place_area(object, area, align_up(next, SECTION_ALIGNMENT));
        next = areas[area].end + 1;
    }
    object->end = areas[DATA].end;
    if ((object->end - object->start) >> 20 < MAX_LOADED_MIB)
        object->memory = g_try_malloc0(object->end - object->start);
    if (!object->memory)
        return false;

    image->segment_count = 0;
    add_segment(object, areas[CODE], CODE, image);
    add_segment(object, (struct ts_range){areas[CONSTANTS].start, areas[TOC].end}, CONSTANTS,
                image);
    add_segment(object, areas[DATA], DATA, image);
    image->exidx = table_of(object, areas[EXIDX]);
    if (object->abi->table_pointer != TS_NO_REGISTER)
        object->table_pointer = image->table_pointer = areas[TOC].start;
    else
        object->table_pointer = object->table;
    return true;
}

/* With over 65,279 sections, a table of its own has each symbol's. */
static uint32_t section_of(const struct ts_object *object, const struct ts_elf_symbol *symbol,
                           size_t index)
{
    if (symbol->section == SHN_XINDEX && index < object->long_indexes.size / 4)
        return (uint32_t)ts_load(object->long_indexes.bytes + 4 * index, 4,
                                 object->elf->big_endian);
    return symbol->section < SHN_LORESERVE ? symbol->section : UINT32_MAX;
}

static bool is_undefined(const struct ts_elf_symbol *symbol)
{
    return *symbol->name && (symbol->section == SHN_UNDEF || symbol->section == SHN_COMMON);
}

static uint64_t slot_of(const struct ts_object *object, size_t index)
{
    return object->table + index * object->abi->word_size;
}

static void place_symbols(struct ts_object *object)
{
    g_autoptr(GArray) slots = g_array_new(FALSE, FALSE, sizeof(struct ts_binding));
    for (size_t i = 1; i < object->symbols.count; i++) {
        struct ts_elf_symbol symbol = ts_elf_symbol(object->abi, &object->symbols, i);
        uint32_t section = section_of(object, &symbol, i);
        uint64_t address = symbol.value;
        if (ts_relocation_names_table(symbol.name)) {
            address = object->table_pointer;
        } else if (is_undefined(&symbol)) {
            address = FIRST_ADDRESS + i * IMPORT_SPACING;
            g_array_append_val(object->bindings,
                               ((struct ts_binding){.slot = address, .name = symbol.name}));
            g_array_append_val(
                slots, ((struct ts_binding){.slot = slot_of(object, i), .name = symbol.name}));
        } else if (section < object->elf->section_count) {
            address += object->section_addresses[section];
        }
        object->symbol_addresses[i] = address;
    }
    g_array_append_vals(object->bindings, slots->data, slots->len);
}

/* One entry of a relocation section. */
struct relocation_entry {
    uint64_t offset;
    int64_t addend;
    uint32_t symbol, type;
};

static struct relocation_entry read_entry(const struct ts_object *object, struct ts_reader *reader,
                                          bool addends)
{
    unsigned word = object->elf->word_size;
    struct relocation_entry entry = {.offset = ts_read(reader, word)};
    uint64_t info = ts_read(reader, word);
    entry.symbol = word == 8 ? ELF64_R_SYM(info) : ELF32_R_SYM(info);
    entry.type = word == 8 ? ELF64_R_TYPE(info) : ELF32_R_TYPE(info);
    entry.addend = addends ? ts_read_signed(reader, word) : 0;
    return entry;
}

/* A section that is being relocated. */
struct contents {
    uint8_t *bytes;
    uint64_t address, size;
    GHashTable *values; /* Offset -> the value stored there, for the second half of a pair. */
};

static uint64_t value_of(struct ts_object *object, const struct contents *section,
                         const struct ts_relocation_type *type, struct relocation_entry entry,
                         uint64_t target)
{
    uint64_t place = section->address + entry.offset;
    if (type->flags & TS_RELOCATION_SLOT) {
        uint64_t slot = slot_of(object, entry.symbol), address = target - entry.addend;
        for (unsigned size = object->abi->word_size, i = 0; section->address && i < size; i++)
            bytes_at(object, slot)[object->abi->big_endian ? size - 1 - i : i] = address >> 8 * i;
        target = slot + entry.addend;
    }
    switch (type->origin) {
    case TS_ORIGIN_PLACE:
        g_hash_table_insert(section->values, GUINT_TO_POINTER(entry.offset),
                            GUINT_TO_POINTER(target - place));
        return target - place;
    case TS_ORIGIN_PAGE:
        return (target / PAGE - place / PAGE) * PAGE;
    case TS_ORIGIN_TABLE:
        return target - object->table_pointer;
    case TS_ORIGIN_PAIR:
        return GPOINTER_TO_UINT(
            g_hash_table_lookup(section->values, GUINT_TO_POINTER(target - section->address)));
    default:
        return target;
    }
}

static void apply(struct ts_object *object, const struct contents *section,
                  struct relocation_entry entry, bool has_addend)
{
    const struct ts_relocation_type *type = ts_relocation_type(object->abi, entry.type);
    if (!entry.symbol || entry.symbol >= object->symbols.count || entry.offset >= section->size ||
        (type && ts_relocation_size(type) > section->size - entry.offset))
        return;
    struct ts_elf_symbol symbol = ts_elf_symbol(object->abi, &object->symbols, entry.symbol);
    uint8_t *bytes = section->bytes + entry.offset;
    uint64_t place = section->address + entry.offset;
    if (type && !has_addend)
        entry.addend = ts_relocation_addend(object->abi, type, bytes);
    if (type && type->flags & TS_RELOCATION_NO_ADDEND)
        entry.addend = 0;
    uint64_t target = object->symbol_addresses[entry.symbol] + entry.addend;
    /* Where a function's symbol is its descriptor, a branch goes on to the code. */
    if (type && type->flags & TS_RELOCATION_BRANCH && ts_range_holds(object->descriptors, target) &&
        target + object->abi->word_size <= object->descriptors.end)
        target = ts_load(bytes_at(object, target), object->abi->word_size, object->abi->big_endian);
    if (type)
        ts_relocation_store(object->abi, type, place,
                            value_of(object, section, type, entry, target),
                            symbol.type == STT_FUNC && !is_undefined(&symbol), bytes);
    if (!section->address)
        return;
    uint32_t home = section_of(object, &symbol, entry.symbol);
    bool is_section = symbol.type == STT_SECTION && home < object->elf->section_count;
    struct ts_relocation listed = {
        .address = place,
        .target = target,
        .symbol = is_section ? ts_elf_section(object->elf, home).name : symbol.name,
        .type = entry.type,
        .pc_relative = type && type->origin != TS_ORIGIN_ZERO && type->origin != TS_ORIGIN_TABLE,
        .through_table =
            type && (type->flags & TS_RELOCATION_SLOT || type->origin == TS_ORIGIN_TABLE),
        .undefined = is_undefined(&symbol),
    };
    g_array_append_val(object->relocations, listed);
}

void ts_object_relocate(struct ts_object *object, uint32_t section, uint8_t *bytes, size_t size)
{
    if (!object->relocation_sections[section])
        return;
    struct ts_elf_section list = ts_elf_section(object->elf, object->relocation_sections[section]);
    g_autoptr(GHashTable) values = g_hash_table_new(NULL, NULL);
    struct contents contents = {bytes, object->section_addresses[section], size, values};
    struct ts_reader reader =
        ts_reader_of(list.bytes, list.bytes ? list.size : 0, object->elf->big_endian);
    for (;;) {
        struct relocation_entry entry = read_entry(object, &reader, list.type == SHT_RELA);
        if (reader.failed)
            break;
        apply(object, &contents, entry, list.type == SHT_RELA);
    }
}

static void index_sections(struct ts_object *object)
{
    for (uint32_t i = 1; i < object->elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(object->elf, i);
        if ((section.type == SHT_REL || section.type == SHT_RELA) &&
            section.info < object->elf->section_count)
            object->relocation_sections[section.info] = i;
        if (section.type == SHT_SYMTAB_SHNDX && section.bytes)
            object->long_indexes = (struct ts_table){0, section.size, section.bytes};
    }
}

static bool is_loaded(const struct ts_object *object, const struct ts_elf_section *section,
                      uint64_t address)
{
    return area_of(section) < ZEROES && address >= object->start && address <= object->end &&
           section->size <= object->end - address;
}

/* Last to first, so that descriptors are ready before the code that calls through them. */
static void load_sections(struct ts_object *object, struct ts_image *image)
{
    for (uint32_t i = object->elf->section_count; i-- > 1;) {
        struct ts_elf_section section = ts_elf_section(object->elf, i);
        uint64_t address = object->section_addresses[i];
        if (!is_loaded(object, &section, address))
            continue;
        struct ts_range range = {address, address + section.size};
        memcpy(bytes_at(object, address), section.bytes, section.size);
        ts_object_relocate(object, i, bytes_at(object, address), section.size);
        if (!strcmp(section.name, ".opd"))
            image->descriptors = object->descriptors = range;
    }
}

static struct ts_table find_section(const void *context, const char *name)
{
    const struct ts_object *object = context;
    for (uint32_t i = 1; i < object->elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(object->elf, i);
        uint64_t address = object->section_addresses[i];
        if (!strcmp(section.name, name) && is_loaded(object, &section, address))
            return table_of(object, (struct ts_range){address, address + section.size});
    }
    return (struct ts_table){0};
}

static void find_tables(struct ts_object *object, struct ts_image *image)
{
    image->eh_frame = find_section(object, ".eh_frame");
    image->orc_ip = find_section(object, ".orc_unwind_ip");
    image->orc = find_section(object, ".orc_unwind");
    if (image->environment != &ts_linux_kernel)
        return;
    for (size_t size = (size_t)PAGE * 16;; size *= 4) {
        g_free(object->kernel_tables.base);
        ts_arena_init(&object->kernel_tables, g_malloc(size), size);
        if (ts_image_read_kernel_tables(image, find_section, object, &object->kernel_tables))
            return;
    }
}

bool ts_object_load(struct ts_elf_file *file, struct ts_image *image, GError **error)
{
    struct ts_object *object = file->object = g_new0(struct ts_object, 1);
    object->elf = &file->elf;
    object->abi = image->abi;
    object->symbols = ts_elf_symbol_table(&file->elf, SHT_SYMTAB);
    object->section_addresses = g_new0(uint64_t, file->elf.section_count);
    object->relocation_sections = g_new0(uint32_t, file->elf.section_count);
    object->symbol_addresses = g_new0(uint64_t, object->symbols.count);
    object->placed = g_array_new(FALSE, FALSE, sizeof(struct placed_section));
    object->code_ranges = g_array_new(FALSE, FALSE, sizeof(struct ts_code_range));
    object->bindings = g_array_new(FALSE, FALSE, sizeof(struct ts_binding));
    object->relocations = g_array_new(FALSE, FALSE, sizeof(struct ts_relocation));

    *image = (struct ts_image){.abi = object->abi, .environment = image->environment};
    if (!lay_out(object, image))
        return ts_fail(error,
                       "%s: its sections are over the limit of %d MiB, or the memory that is free",
                       file->path, MAX_LOADED_MIB);
    index_sections(object);
    place_symbols(object);
    load_sections(object, image);
    ts_sort_array(object->relocations);
    image->code_ranges = (const void *)object->code_ranges->data;
    image->code_range_count = object->code_ranges->len;
    image->bindings = (const void *)object->bindings->data;
    image->binding_count = object->bindings->len;
    find_tables(object, image);
    return true;
}

void ts_object_destroy(struct ts_object *object)
{
    if (!object)
        return;
    g_array_unref(object->relocations);
    g_array_unref(object->bindings);
    g_array_unref(object->code_ranges);
    g_array_unref(object->placed);
    g_free(object->kernel_tables.base);
    g_free(object->memory);
    g_free(object->symbol_addresses);
    g_free(object->relocation_sections);
    g_free(object->section_addresses);
    g_free(object);
}

uint64_t ts_object_symbol_address(const struct ts_object *object, size_t index)
{
    return index < object->symbols.count ? object->symbol_addresses[index] : 0;
}

const struct ts_relocation *ts_binary_relocations(const struct ts_binary *binary,
                                                  struct ts_range range, size_t *count)
{
    const struct ts_object *object = binary->parts->file->object;
    *count = 0;
    if (!object || !object->relocations->len || range.start >= range.end)
        return NULL;
    const struct ts_relocation *all = (const void *)object->relocations->data;
    size_t total = object->relocations->len;
    size_t first = range.start ? ts_count_up_to(all, total, sizeof *all, range.start - 1) : 0;
    *count = ts_count_up_to(all, total, sizeof *all, range.end - 1) - first;
    return all + first;
}

static const struct placed_section *placed_at(const struct ts_binary *binary, uint64_t address)
{
    const struct ts_object *object = binary->parts->file->object;
    const struct placed_section *placed = object ? (const void *)object->placed->data : NULL;
    size_t count =
        placed ? ts_count_up_to(placed, object->placed->len, sizeof *placed, address) : 0;
    return count ? &placed[count - 1] : NULL;
}

uint64_t ts_binary_shown_address(const struct ts_binary *binary, uint64_t address,
                                 const char **section)
{
    const struct placed_section *placed = placed_at(binary, address);
    if (section)
        *section = placed ? placed->name : NULL;
    return placed ? address - placed->address : address;
}

uint64_t ts_binary_section_address(const struct ts_binary *binary, uint32_t index)
{
    const struct ts_object *object = binary->parts->file->object;
    return object && index < object->elf->section_count ? object->section_addresses[index] : 0;
}

uint32_t ts_binary_section_at(const struct ts_binary *binary, uint64_t address)
{
    const struct placed_section *placed = placed_at(binary, address);
    return placed ? placed->index : 0;
}
