/* The headers of an ELF file. */
#include "core/image/elf.h"

#include "core/base/reader.h"
#include "core/base/text.h"
#include "core/image/notes.h"

#include <elf.h>

#define SIZE_OF(elf, type) ((elf)->word_size == 8 ? sizeof(Elf64_##type) : sizeof(Elf32_##type))

/* NULL unless the file holds all `count` items. */
static const uint8_t *items_at(const struct ts_elf *elf, uint64_t offset, uint64_t count,
                               size_t item_size)
{
    bool fits = offset <= elf->size && count <= (elf->size - (size_t)offset) / item_size;
    return fits ? elf->bytes + offset : NULL;
}

/* Counts too large for the file header are kept in section 0. */
static void find_sections(struct ts_elf *elf, uint64_t offset, uint64_t count)
{
    elf->section_headers = items_at(elf, offset, 1, SIZE_OF(elf, Shdr));
    if (!offset || !elf->section_headers)
        return;
    struct ts_elf_section first = ts_elf_section(elf, 0);
    if (!count)
        count = first.size;
    if (elf->section_names == SHN_XINDEX)
        elf->section_names = first.link;
    if (count <= UINT32_MAX && items_at(elf, offset, count, SIZE_OF(elf, Shdr)))
        elf->section_count = (uint32_t)count;
}

bool ts_elf_open(const void *bytes, size_t size, struct ts_elf *out)
{
    const uint8_t *ident = bytes;
    if (size < EI_NIDENT || __builtin_memcmp(ident, ELFMAG, SELFMAG) != 0 ||
        (ident[EI_CLASS] != ELFCLASS32 && ident[EI_CLASS] != ELFCLASS64) ||
        (ident[EI_DATA] != ELFDATA2LSB && ident[EI_DATA] != ELFDATA2MSB))
        return false;
    *out = (struct ts_elf){.bytes = bytes,
                           .size = size,
                           .word_size = ident[EI_CLASS] == ELFCLASS64 ? 8 : 4,
                           .big_endian = ident[EI_DATA] == ELFDATA2MSB};
    struct ts_reader header = ts_reader_of(ident + EI_NIDENT, size - EI_NIDENT, out->big_endian);
    out->type = ts_read(&header, 2);
    out->machine = ts_read(&header, 2);
    ts_read_bytes(&header, 4); /* e_version */
    out->entry = ts_read(&header, out->word_size);
    uint64_t program_offset = ts_read(&header, out->word_size);
    uint64_t section_offset = ts_read(&header, out->word_size);
    ts_read_bytes(&header, 4 + 2); /* e_flags, e_ehsize */
    uint64_t program_size = ts_read(&header, 2), program_count = ts_read(&header, 2);
    uint64_t section_size = ts_read(&header, 2), section_count = ts_read(&header, 2);
    out->section_names = ts_read(&header, 2);
    if (header.failed)
        return false;

    if (section_size == SIZE_OF(out, Shdr))
        find_sections(out, section_offset, section_count);
    if (program_count == PN_XNUM && out->section_count)
        program_count = ts_elf_section(out, 0).info;
    out->program_headers = items_at(out, program_offset, program_count, SIZE_OF(out, Phdr));
    if (out->program_headers && program_size == SIZE_OF(out, Phdr))
        out->program_header_count = (uint32_t)program_count;
    return true;
}

struct ts_elf_program_header ts_elf_program_header(const struct ts_elf *elf, uint32_t index)
{
    size_t size = SIZE_OF(elf, Phdr);
    struct ts_reader in = ts_reader_of(elf->program_headers + index * size, size, elf->big_endian);
    struct ts_elf_program_header header = {.type = ts_read(&in, 4)};
    if (elf->word_size == 8)
        header.flags = ts_read(&in, 4);
    header.offset = ts_read(&in, elf->word_size);
    header.address = ts_read(&in, elf->word_size);
    ts_read_bytes(&in, elf->word_size); /* p_paddr */
    header.file_size = ts_read(&in, elf->word_size);
    header.memory_size = ts_read(&in, elf->word_size);
    if (elf->word_size == 4)
        header.flags = ts_read(&in, 4);
    header.alignment = ts_read(&in, elf->word_size);
    return header;
}

static struct ts_elf_section read_section(const struct ts_elf *elf, uint32_t index, uint32_t *name)
{
    size_t size = SIZE_OF(elf, Shdr);
    struct ts_reader in = ts_reader_of(elf->section_headers + index * size, size, elf->big_endian);
    struct ts_elf_section section = {.name = ""};
    *name = ts_read(&in, 4);
    section.type = ts_read(&in, 4);
    section.flags = ts_read(&in, elf->word_size);
    section.address = ts_read(&in, elf->word_size);
    uint64_t offset = ts_read(&in, elf->word_size);
    section.size = ts_read(&in, elf->word_size);
    section.link = ts_read(&in, 4);
    section.info = ts_read(&in, 4);
    if (section.type != SHT_NOBITS)
        section.bytes = items_at(elf, offset, section.size, 1);
    return section;
}

/* The size of a string table, or 0 unless its last string ends inside it. */
static size_t read_strings(const struct ts_elf *elf, uint32_t index, const char **out)
{
    uint32_t name;
    if (index >= elf->section_count)
        return 0;
    struct ts_elf_section section = read_section(elf, index, &name);
    *out = (const char *)section.bytes;
    return section.bytes && section.size && !section.bytes[section.size - 1] ? section.size : 0;
}

struct ts_elf_section ts_elf_section(const struct ts_elf *elf, uint32_t index)
{
    uint32_t name;
    const char *names = NULL;
    struct ts_elf_section section = read_section(elf, index, &name);
    if (name < read_strings(elf, elf->section_names, &names))
        section.name = names + name;
    return section;
}

bool ts_elf_section_named(const struct ts_elf *elf, const char *name, struct ts_elf_section *out)
{
    for (uint32_t i = 1; i < elf->section_count; i++) {
        *out = ts_elf_section(elf, i);
        if (out->bytes && ts_text_equal(out->name, name))
            return true;
    }
    return false;
}

const uint8_t *ts_build_id_in_notes(struct ts_reader notes, uint64_t alignment, size_t *size)
{
    uint64_t mask = alignment == 8 ? 7 : 3;
    const uint8_t *start = notes.at;
    while (ts_reader_left(&notes)) {
        uint64_t name_size = ts_read(&notes, 4), id_size = ts_read(&notes, 4);
        uint64_t type = ts_read(&notes, 4);
        const uint8_t *name = ts_read_bytes(&notes, name_size);
        ts_read_bytes(&notes, (uint64_t)(start - notes.at) & mask);
        const uint8_t *id = ts_read_bytes(&notes, id_size);
        if (!notes.failed && type == NT_GNU_BUILD_ID && id_size &&
            name_size == sizeof ELF_NOTE_GNU &&
            __builtin_memcmp(name, ELF_NOTE_GNU, sizeof ELF_NOTE_GNU) == 0) {
            *size = id_size;
            return id;
        }
        ts_read_bytes(&notes, (uint64_t)(start - notes.at) & mask);
    }
    return NULL;
}

const uint8_t *ts_elf_build_id(const struct ts_elf *elf, size_t *size)
{
    const uint8_t *id = NULL;
    *size = 0;
    for (uint32_t i = 1; i < elf->section_count && !id; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        if (section.type == SHT_NOTE && section.bytes)
            id = ts_build_id_in_notes(ts_reader_of(section.bytes, section.size, elf->big_endian), 4,
                                      size);
    }
    for (uint32_t i = 0; i < elf->program_header_count && !id; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(elf, i);
        const uint8_t *notes = items_at(elf, header.offset, header.file_size, 1);
        if (header.type == PT_NOTE && notes)
            id = ts_build_id_in_notes(ts_reader_of(notes, header.file_size, elf->big_endian),
                                      header.alignment, size);
    }
    return id;
}

struct ts_symbol_table ts_elf_symbol_table(const struct ts_elf *elf, uint32_t type)
{
    struct ts_symbol_table table = {0};
    for (uint32_t i = 1; i < elf->section_count && !table.count; i++) {
        struct ts_elf_section section = ts_elf_section(elf, i);
        if (section.type != type || !section.bytes)
            continue;
        table.entries = section.bytes;
        table.count = (size_t)section.size / SIZE_OF(elf, Sym);
        table.strings_size = read_strings(elf, section.link, &table.strings);
    }
    return table;
}
