#include "symbols/made_elf.h"

#include <string.h>

/* Every name that a section may have. */
static const char names[] =
    "\0.debug_info\0.debug_abbrev\0.debug_line\0.debug_str\0.debug_line_str\0.debug_str_offsets"
    "\0.debug_addr\0.debug_ranges\0.debug_rnglists\0.debug_info.dwo\0.debug_abbrev.dwo"
    "\0.debug_line.dwo\0.debug_str.dwo\0.debug_str_offsets.dwo\0.debug_rnglists.dwo";

static Elf_Data *add_section(Elf *elf, GElf_Word type, size_t name, struct ts_table table)
{
    Elf_Scn *section = elf_newscn(elf);
    gelf_update_shdr(section,
                     &(GElf_Shdr){.sh_name = name, .sh_type = type, .sh_size = table.size});
    Elf_Data *data = elf_newdata(section);
    data->d_buf = (void *)table.bytes;
    data->d_size = table.size;
    data->d_align = 1;
    return data;
}

Elf *ts_made_elf_begin(int descriptor, const struct ts_elf *like)
{
    GElf_Ehdr header;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(descriptor, ELF_C_WRITE, NULL);
    if (!gelf_newehdr(elf, like->word_size == 8 ? ELFCLASS64 : ELFCLASS32) ||
        !gelf_getehdr(elf, &header)) {
        elf_end(elf);
        return NULL;
    }
    memcpy(header.e_ident, like->bytes, EI_NIDENT);
    header.e_machine = like->machine;
    header.e_version = EV_CURRENT;
    header.e_shstrndx = 1;
    gelf_update_ehdr(elf, &header);
    add_section(elf, SHT_STRTAB, 0, (struct ts_table){0, sizeof names, (const uint8_t *)names});
    return elf;
}

Elf_Data *ts_made_elf_add(Elf *elf, const char *name, struct ts_table bytes)
{
    const char *listed = memmem(names, sizeof names, name, strlen(name) + 1);
    return add_section(elf, SHT_PROGBITS, (size_t)(listed - names), bytes);
}
