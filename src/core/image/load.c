/* Program headers, the dynamic section and section headers to an image. */
#include "core/base/sort.h"
#include "core/base/text.h"
#include "core/image/cfi.h"
#include "core/image/elf.h"
#include "core/image/elf_environment.h"
#include "core/image/kernel_tables.h"
#include "core/image/notes.h"
#include "core/image/relocations.h"
#include "core/image/symbols.h"
#include "core/isa/bare_metal.h"
#include "core/isa/linkage.h"

#include <elf.h>

enum { MAX_START_INSTRUCTIONS = 8, MAX_SYMBOLS_TRIED = 64, MAX_RELOCATION_TABLES = 8 };

/* The values of the dynamic tags that matter here, or 0. */
struct dynamic {
    uint64_t tags[DT_NUM];
    uint64_t gnu_hash, relative_count;
};

static struct ts_table table_at(const struct ts_image *image, uint64_t address, uint64_t size)
{
    struct ts_table table = ts_image_bytes_from(image, address);
    table.size = size < table.size ? size : table.size;
    return table;
}

static struct ts_reader reader_at(const struct ts_image *image, uint64_t address, uint64_t size)
{
    struct ts_table table = table_at(image, address, size);
    return ts_reader_of(table.bytes, (size_t)table.size, image->abi->big_endian);
}

static void add_segment(struct ts_image *image, const struct ts_elf *elf,
                        struct ts_elf_program_header header)
{
    struct ts_segment segment = {.address = header.address,
                                 .size = header.file_size,
                                 .executable = header.flags & PF_X,
                                 .writable = header.flags & PF_W};
    if (image->loaded) {
        segment.bytes = (const uint8_t *)(uintptr_t)(image->bias + header.address);
        segment.size = header.flags & PF_R ? segment.size : 0;
    } else if (header.offset < elf->size) {
        segment.bytes = elf->bytes + header.offset;
        if (segment.size > elf->size - header.offset)
            segment.size = elf->size - header.offset;
    }
    if (segment.bytes && segment.address + segment.size > segment.address &&
        image->segment_count < TS_MAX_SEGMENTS)
        image->segments[image->segment_count++] = segment;
}

static void read_dynamic(const struct ts_image *image, struct ts_reader in, struct dynamic *out)
{
    while (true) {
        uint64_t tag = ts_read(&in, image->abi->word_size);
        uint64_t value = ts_read(&in, image->abi->word_size);
        if (in.failed || tag == DT_NULL)
            return;
        if (tag < DT_NUM)
            out->tags[tag] = value;
        else if (tag == DT_GNU_HASH)
            out->gnu_hash = value;
        else if (tag == DT_RELACOUNT || tag == DT_RELCOUNT)
            out->relative_count = value;
    }
}

static void read_program_headers(struct ts_image *image, const struct ts_elf *elf,
                                 struct dynamic *dynamic)
{
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        if (header.type == PT_LOAD)
            add_segment(image, elf, header);
    }
    for (uint32_t i = 0; i < elf->program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        struct ts_reader contents = reader_at(image, header.address, header.file_size);
        if (header.type == PT_DYNAMIC)
            read_dynamic(image, contents, dynamic);
        else if (header.type == PT_GNU_EH_FRAME)
            image->eh_frame_hdr = table_at(image, header.address, header.file_size);
        else if (header.type == PT_ARM_EXIDX && elf->machine == EM_ARM)
            image->exidx = table_at(image, header.address, header.file_size);
        else if (header.type == PT_NOTE && !image->build_id)
            image->build_id =
                ts_build_id_in_notes(contents, header.alignment, &image->build_id_size);
    }
}

/* glibc adds the bias to some addresses in the dynamic section, on some architectures. */
static uint64_t unbiased(const struct ts_image *image, uint64_t address)
{
    return address >= image->bias && ts_image_segment(image, address - image->bias)
               ? address - image->bias
               : address;
}

/* The last chain of a GNU hash table ends at the last symbol. 0 if no symbol is defined. */
static uint64_t count_hashed_symbols(const struct ts_image *image, uint64_t gnu_hash)
{
    struct ts_reader in = reader_at(image, unbiased(image, gnu_hash), UINT64_MAX);
    uint64_t buckets = ts_read(&in, 4), first = ts_read(&in, 4), bloom_words = ts_read(&in, 4);
    uint64_t last = 0;
    ts_read_bytes(&in, 4 + bloom_words * image->abi->word_size);
    for (uint64_t i = 0; i < buckets && !in.failed; i++) {
        uint64_t chain = ts_read(&in, 4);
        last = chain > last ? chain : last;
    }
    if (!last || last < first)
        return 0;
    ts_read_bytes(&in, (last - first) * 4);
    while (!(ts_read(&in, 4) & 1) && !in.failed)
        last++;
    return last + 1;
}

static void find_dynamic_symbols(struct ts_image *image, const struct dynamic *dynamic)
{
    const uint64_t *tags = dynamic->tags;
    struct ts_table entries = ts_image_bytes_from(image, unbiased(image, tags[DT_SYMTAB]));
    struct ts_table strings = table_at(image, unbiased(image, tags[DT_STRTAB]), tags[DT_STRSZ]);
    if (!tags[DT_SYMTAB] || !strings.size || strings.bytes[strings.size - 1])
        return;
    size_t entry_size = image->abi->word_size == 8 ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
    uint64_t count = dynamic->gnu_hash ? count_hashed_symbols(image, dynamic->gnu_hash) : 0;
    if (!count && tags[DT_HASH])
        ts_image_read(image, unbiased(image, tags[DT_HASH]) + 4, 4, &count);
    if (!count && strings.address > entries.address)
        count = (size_t)(strings.address - entries.address) / entry_size;
    if (count > (size_t)entries.size / entry_size)
        count = (size_t)entries.size / entry_size;
    image->dynamic_symbols = (struct ts_symbol_table){entries.bytes, (const char *)strings.bytes,
                                                      (size_t)count, (size_t)strings.size};
}

static struct ts_relocations relocations_at(const struct ts_image *image, uint64_t address,
                                            uint64_t size, bool addends)
{
    struct ts_table table = table_at(image, unbiased(image, address), address ? size : 0);
    return (struct ts_relocations){
        table.bytes, (size_t)table.size / ts_relocation_size(image->abi, addends), addends};
}

/* Linkers that count the relative relocations put them first and in order, so the bulk of a big
 * table is searched where it lies. */
static void find_relocations(struct ts_image *image, const struct dynamic *dynamic)
{
    const uint64_t *tags = dynamic->tags;
    bool addends = tags[DT_RELA];
    struct ts_relocations all = relocations_at(image, tags[addends ? DT_RELA : DT_REL],
                                               tags[addends ? DT_RELASZ : DT_RELSZ], addends);
    if (dynamic->relative_count && dynamic->relative_count <= all.count) {
        size_t count = (size_t)dynamic->relative_count;
        image->relative = (struct ts_relocations){all.entries, addends ? count : 0, addends};
        all.entries += count * ts_relocation_size(image->abi, addends);
        all.count -= count;
    }
    image->unindexed[0] =
        relocations_at(image, tags[DT_JMPREL], tags[DT_PLTRELSZ], tags[DT_PLTREL] == DT_RELA);
    image->unindexed[1] = all;
}

static bool index_bindings(struct ts_image *image, const struct ts_relocations *tables,
                           unsigned table_count, struct ts_arena *arena)
{
    size_t room = 0, count = 0;
    for (unsigned i = 0; i < table_count; i++)
        room += tables[i].count;
    struct ts_binding *bindings = ts_arena_take(arena, room, sizeof *bindings);
    if (!bindings)
        return false;
    for (unsigned i = 0; i < table_count; i++)
        for (size_t j = 0; j < tables[i].count; j++)
            count += ts_relocation_binding(image, &tables[i], j, &bindings[count]);
    image->bindings = bindings;
    image->binding_count = count;
    return ts_sort(bindings, count, sizeof *bindings, arena);
}

/* A static program's only relocations, those of its IFUNCs, are found through its sections. */
static bool index_relocations(struct ts_image *image, const struct ts_elf *elf,
                              struct ts_arena *arena)
{
    struct ts_relocations tables[MAX_RELOCATION_TABLES] = {image->unindexed[0],
                                                           image->unindexed[1]};
    unsigned count = TS_COUNT(image->unindexed);
    bool is_static = !tables[0].entries && !tables[1].entries;
    for (uint32_t i = 1; is_static && i < elf->section_count && count < TS_COUNT(tables); i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        if ((section.type == SHT_RELA || section.type == SHT_REL) && section.flags & SHF_ALLOC)
            tables[count++] =
                relocations_at(image, section.address, section.size, section.type == SHT_RELA);
    }
    image->unindexed[0] = image->unindexed[1] = (struct ts_relocations){0};
    return index_bindings(image, tables, count, arena);
}

/* A kernel's replacement instructions never run where they lie. */
static bool is_code(const struct ts_elf_section *section)
{
    return section->flags & SHF_EXECINSTR &&
           !ts_text_equal(section->name, ".altinstr_replacement") && section->flags & SHF_ALLOC &&
           section->bytes && section->address + section->size > section->address;
}

static bool find_code_ranges(struct ts_image *image, const struct ts_elf *elf,
                             struct ts_arena *arena)
{
    TS_LIST(struct ts_code_range) ranges = {0};
    for (uint32_t i = 1; i < elf->section_count; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        if (!is_code(&section))
            continue;
        struct ts_code_range *range = TS_APPEND(arena, ranges);
        if (!range)
            return false;
        *range = (struct ts_code_range){section.address, section.address + section.size,
                                        ts_text_after(section.name, ".plt") ||
                                            ts_text_equal(section.name, ".iplt") ||
                                            ts_text_equal(section.name, ".glink")};
    }
    image->code_ranges = ranges.items;
    image->code_range_count = ranges.count;
    return ts_sort(ranges.items, ranges.count, sizeof *ranges.items, arena);
}

static struct ts_table section_table(const void *elf, const char *name)
{
    struct ts_elf_section section;
    if (!ts_elf_section_named(elf, name, &section) || section.flags & SHF_COMPRESSED)
        return (struct ts_table){0};
    return (struct ts_table){section.address, section.size, section.bytes};
}

/* Runs the first instructions at `place` on constants, until they have set the table pointer:
 *     addis r2, r12, .TOC.-f@ha          jal   load_gp
 *     addi  r2, r2, .TOC.-f@l            auipc gp, ...; addi gp, gp, ...  */
static uint64_t table_pointer_set_at(const struct ts_image *image, struct ts_place place)
{
    const struct ts_abi *abi = image->abi;
    uint64_t value = 0, start = place.address;
    struct ts_instruction instruction;
    for (unsigned i = 0; i < MAX_START_INSTRUCTIONS; i++) {
        if (!ts_image_decode(image, place, &instruction))
            break;
        const struct ts_op *op = instruction.ops;
        bool adds = instruction.op_count == 1 && op->kind == TS_OP_ADD &&
                    op->target == abi->table_pointer && (op->b == TS_NO_REGISTER || !op->scale);
        if (adds && op->a == TS_NO_REGISTER)
            value = (uint64_t)op->immediate;
        else if (adds && op->a == abi->entry_pointer)
            value = start + (uint64_t)op->immediate;
        else if (adds && op->a == abi->table_pointer && value)
            return value + (uint64_t)op->immediate;
        else if (value || (instruction.transfer && instruction.transfer != TS_TRANSFER_CALL))
            break;
        place.address =
            instruction.transfer ? instruction.destination : place.address + instruction.length;
    }
    return value;
}

/* What the function that `pointer` leads to has as its table pointer, or 0. */
static uint64_t table_pointer_of(const struct ts_image *image, uint64_t pointer)
{
    struct ts_place place;
    uint64_t value = 0;
    if (!pointer || !ts_image_function_pointer(image, pointer, &place))
        return 0;
    if (!image->abi->has_descriptors || place.address == pointer)
        return table_pointer_set_at(image, place);
    return ts_image_pointer(image, pointer + image->abi->word_size, &value) ? value : 0;
}

static uint64_t find_table_pointer(const struct ts_image *image, const struct ts_elf *elf,
                                   const struct dynamic *dynamic)
{
    const struct ts_abi *abi = image->abi;
    const struct ts_linkage *linkage = &abi->linkage;
    uint64_t value = 0;
    if (linkage->table_is_plt_got) {
        value = unbiased(image, dynamic->tags[DT_PLTGOT]);
    } else if (abi->decode && abi->table_pointer != TS_NO_REGISTER) {
        const uint64_t starts[] = {elf->entry, image->initializers[0], image->descriptors.start};
        for (unsigned i = 0; i < TS_COUNT(starts) && !value; i++)
            value = table_pointer_of(image, starts[i]);
        size_t count = linkage->local_entries ? image->dynamic_symbols.count : 0;
        for (size_t i = 1; i < count && i < MAX_SYMBOLS_TRIED && !value; i++) {
            struct ts_elf_symbol symbol = ts_elf_symbol(abi, &image->dynamic_symbols, count - i);
            if (symbol.type == STT_FUNC && symbol.section != SHN_UNDEF)
                value = table_pointer_of(image, symbol.value);
        }
    }
    if (value || !linkage->table_section)
        return value;
    struct ts_table section = section_table(elf, linkage->table_section);
    return section.bytes ? section.address + linkage->table_offset : 0;
}

/* What is the same for a file and a loaded module, once its relocations can be looked up. */
static void find_entry_and_tables(struct ts_image *image, const struct ts_elf *elf,
                                  const struct dynamic *dynamic)
{
    image->initializers[0] = dynamic->tags[DT_INIT];
    image->initializers[1] = dynamic->tags[DT_FINI];
    if (!elf->entry || !ts_image_function_pointer(image, elf->entry, &image->entry))
        image->entry = (struct ts_place){0};
    image->table_pointer = find_table_pointer(image, elf, dynamic);
    if (!image->eh_frame.size && image->eh_frame_hdr.size)
        image->eh_frame = ts_cfi_frames_of_header(image);
    else if (!elf->section_count && !image->exidx.size)
        image->eh_frame = ts_cfi_search_for_frames(image);
}

static const struct ts_abi *abi_of(const struct ts_elf *elf, struct ts_arena *arena)
{
    const struct ts_abi *known = ts_abi_for_elf(elf->machine, elf->word_size, elf->big_endian);
    struct ts_abi *unknown = known ? NULL : TS_NEW(arena, struct ts_abi, 1);
    if (unknown)
        *unknown = (struct ts_abi){.name = "unknown",
                                   .elf_machine = elf->machine,
                                   .word_size = elf->word_size,
                                   .big_endian = elf->big_endian,
                                   .instruction_alignment = 1,
                                   .address_mask = UINT64_MAX};
    return known ? known : unknown;
}

bool ts_image_of_file(const struct ts_elf *elf, struct ts_arena *arena, struct ts_image *out)
{
    struct dynamic dynamic = {0};
    *out =
        (struct ts_image){.abi = abi_of(elf, arena), .position_independent = elf->type == ET_DYN};
    if (!out->abi)
        return false;
    out->environment = ts_elf_environment(elf);
    if (out->environment == &ts_bare_metal)
        out->abi = ts_bare_metal_abi(out->abi);
    struct ts_table attributes = section_table(elf, ".riscv.attributes");
    out->abi = ts_abi_with_attributes(out->abi, attributes.bytes, (size_t)attributes.size);
    read_program_headers(out, elf, &dynamic);
    out->build_id = ts_elf_build_id(elf, &out->build_id_size);
    out->dynamic_symbols = ts_elf_symbol_table(elf, SHT_DYNSYM);
    if (!out->dynamic_symbols.count)
        find_dynamic_symbols(out, &dynamic);
    find_relocations(out, &dynamic);
    if (!index_relocations(out, elf, arena) || !find_code_ranges(out, elf, arena))
        return false;

    struct ts_table descriptors = section_table(elf, ".opd");
    out->descriptors =
        (struct ts_range){descriptors.address, descriptors.address + descriptors.size};
    out->eh_frame = section_table(elf, ".eh_frame");
    out->debug_frame = section_table(elf, ".debug_frame");
    out->orc_ip = section_table(elf, ".orc_unwind_ip");
    out->orc = section_table(elf, ".orc_unwind");
    /* Removing a section leaves its program header behind, empty or not. */
    if (elf->section_count && !out->eh_frame.size)
        out->eh_frame_hdr = section_table(elf, ".eh_frame_hdr");
    find_entry_and_tables(out, elf, &dynamic);
    return !out->environment->patches_itself ||
           ts_image_read_kernel_tables(out, section_table, elf, arena);
}

void ts_image_of_module(const void *program_headers, unsigned count, uintptr_t bias,
                        struct ts_image *out)
{
    const struct ts_abi *abi = ts_abi_native();
    struct dynamic dynamic = {0};
    struct ts_elf header, elf = {.word_size = abi->word_size,
                                 .big_endian = abi->big_endian,
                                 .machine = abi->elf_machine,
                                 .program_headers = program_headers,
                                 .program_header_count = count};
    *out =
        (struct ts_image){.abi = abi, .position_independent = bias, .loaded = true, .bias = bias};
    read_program_headers(out, &elf, &dynamic);
    /* The first segment nearly always starts with the file's header. */
    if (out->segments[0].size >= sizeof(Elf64_Ehdr) &&
        ts_elf_open(out->segments[0].bytes, sizeof(Elf64_Ehdr), &header))
        elf.entry = header.entry;
    find_dynamic_symbols(out, &dynamic);
    find_relocations(out, &dynamic);
    find_entry_and_tables(out, &elf, &dynamic);
}
