/* An ELF file with sections and no segments, as lists that can be changed. libelf reads and writes
 * it, in any word size and byte order. */
#pragma once

#include "base/error.h"

#include <gelf.h>

struct ts_elf_part {
    GElf_Shdr header;    /* Its offset and size are worked out, but for the size of SHT_NOBITS. */
    GByteArray *bytes;   /* As the file holds them. Unused in the symbol table, and with: */
    GArray *relocations; /* GElf_Rela, in SHT_REL and SHT_RELA. */
};

struct ts_elf_writer {
    GElf_Ehdr header;
    GPtrArray *sections;   /* struct ts_elf_part, by index. */
    GArray *symbols;       /* GElf_Sym, in any order: the local ones are put first at the end. */
    uint32_t symbol_table; /* The index of its section. */
};

/* Without `with_sections` it takes only the header. Either way the result has a symbol table. */
struct ts_elf_writer *ts_elf_writer_create(GBytes *file, const char *path, bool with_sections,
                                           GError **error);
void ts_elf_writer_destroy(struct ts_elf_writer *writer);
typedef struct ts_elf_writer ts_elf_writer;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_elf_writer, ts_elf_writer_destroy)

static inline struct ts_elf_part *ts_elf_part(const struct ts_elf_writer *writer, uint32_t index)
{
    return writer->sections->pdata[index];
}

/* "" for a name that is not in its table. */
const char *ts_elf_part_name(const struct ts_elf_writer *writer, uint32_t index);
const char *ts_elf_writer_symbol_name(const struct ts_elf_writer *writer, const GElf_Sym *symbol);

/* The index of the first section of that name, or 0. */
uint32_t ts_elf_writer_find(const struct ts_elf_writer *writer, const char *name);

/* Each returns the new one's index. The section starts empty, and joins the group of `sibling`, if
 * that is not 0 and has one. */
uint32_t ts_elf_writer_add_section(struct ts_elf_writer *writer, const char *name, GElf_Shdr header,
                                   uint32_t sibling);
uint32_t ts_elf_writer_add_symbol(struct ts_elf_writer *writer, const char *name, GElf_Sym symbol);

/* A section's relocations, and its symbol. Either is added if there is none. */
GArray *ts_elf_writer_relocations(struct ts_elf_writer *writer, uint32_t section, bool has_addends);
uint32_t ts_elf_writer_section_symbol(struct ts_elf_writer *writer, uint32_t section);

GBytes *ts_elf_writer_finish(struct ts_elf_writer *writer, const char *path, GError **error);
