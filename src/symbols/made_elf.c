#include "symbols/made_elf.h"

#include <string.h>

/* Every name that a section may have. */
static const char names[] =
    "\0.text\0.debug_info\0.debug_abbrev\0.debug_line\0.debug_str\0.debug_line_str\0.debug_str_"
    "offsets"
    "\0.debug_addr\0.debug_ranges\0.debug_rnglists\0.debug_info.dwo\0.debug_abbrev.dwo"
    "\0.debug_line.dwo\0.debug_str.dwo\0.debug_str_offsets.dwo\0.debug_rnglists.dwo";

static Elf_Data *add_section(Elf *elf, GElf_Shdr header, struct ts_table table)
{
    Elf_Scn *section = elf_newscn(elf);
    header.sh_size = table.size;
    gelf_update_shdr(section, &header);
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
    header.e_ident[EI_DATA] = like->big_endian ? ELFDATA2MSB : ELFDATA2LSB;
    header.e_type = ET_EXEC; /* Its sections need no relocation. */
    header.e_machine = like->machine;
    header.e_version = EV_CURRENT;
    header.e_shstrndx = 1;
    gelf_update_ehdr(elf, &header);
    add_section(elf, (GElf_Shdr){.sh_type = SHT_STRTAB},
                (struct ts_table){0, sizeof names, (const uint8_t *)names});
    return elf;
}

Elf_Data *ts_made_elf_add(Elf *elf, const char *name, struct ts_table bytes)
{
    const char *listed = memmem(names, sizeof names, name, strlen(name) + 1);
    GElf_Shdr header = {.sh_name = (GElf_Word)(listed - names), .sh_type = SHT_PROGBITS};
    if (!strcmp(name, ".text")) {
        header.sh_flags = SHF_ALLOC | SHF_EXECINSTR;
        header.sh_addr = bytes.address;
    }
    return add_section(elf, header, bytes);
}
