#include "symbols/disassemble.h"

#include "core/isa/assembler.h"

#include <gelf.h>
#include <sys/mman.h>
#include <unistd.h>

static char *run_objdump(const struct ts_abi *abi, uint16_t code_mode, int descriptor,
                         GError **error)
{
    const struct ts_assembler *assembler = abi->assembler;
    const char *mode = assembler->objdump_modes[code_mode & TS_MODE_POINTER_BIT];
    g_autofree char *tool =
        abi == ts_abi_native() ? g_strdup("objdump") : g_strconcat(abi->triplet, "-objdump", NULL);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", descriptor);
    const char *words[] = {tool,
                           "-Dz",
                           "--no-show-raw-insn",
                           "-m",
                           assembler->objdump_machine,
                           path,
                           mode ? "-M" : NULL,
                           mode,
                           NULL};
    g_autofree char *output = NULL;
    int status;
    if (g_spawn_sync(NULL, (char **)words, NULL,
                     G_SPAWN_SEARCH_PATH | G_SPAWN_LEAVE_DESCRIPTORS_OPEN |
                         G_SPAWN_STDERR_TO_DEV_NULL,
                     NULL, NULL, &output, NULL, &status, NULL) &&
        status == 0)
        return g_steal_pointer(&output);
    (void)ts_fail(error, "cannot run %s; install binutils for %s", tool, abi->triplet);
    return NULL;
}

static void clear_text(void *instruction)
{
    g_free(((struct ts_instruction_text *)instruction)->text);
}

static char *with_single_spaces(const char *text)
{
    char *copy = g_malloc(strlen(text) + 1), *end = copy;
    for (; *text; text++)
        if (!g_ascii_isspace(*text))
            *end++ = *text;
        else if (end > copy && text[1] && !g_ascii_isspace(text[1]))
            *end++ = ' ';
    *end = 0;
    return copy;
}

/* An instruction's line is "ADDRESS:\tTEXT". */
static GArray *parse_listing(char *listing)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct ts_instruction_text));
    g_array_set_clear_func(all, clear_text);
    for (char *line, *rest; (line = strsep(&listing, "\n"));) {
        uint64_t address = g_ascii_strtoull(line, &rest, 16);
        if (rest == line || !g_str_has_prefix(rest, ":\t"))
            continue;
        struct ts_instruction_text instruction = {address, with_single_spaces(rest + 1)};
        g_array_append_val(all, instruction);
    }
    return all;
}

static bool add_section(Elf *elf, GElf_Shdr header, const void *bytes, size_t size)
{
    Elf_Scn *section = elf_newscn(elf);
    Elf_Data *data = section ? elf_newdata(section) : NULL;
    if (data)
        *data = (Elf_Data){(void *)bytes, ELF_T_BYTE, EV_CURRENT, size, .d_align = 1};
    return data && gelf_update_shdr(section, &header);
}

/* A file of no machine, with a section for each range, so that each is decoded from its start. */
static bool write_sections(Elf *elf, const struct ts_image *image, const struct ts_range *ranges,
                           unsigned count)
{
    static const char names[] = "\0.text";
    GElf_Ehdr header;
    if (!gelf_newehdr(elf, image->abi->word_size == 8 ? ELFCLASS64 : ELFCLASS32) ||
        !gelf_getehdr(elf, &header))
        return false;
    header.e_ident[EI_DATA] = image->abi->big_endian ? ELFDATA2MSB : ELFDATA2LSB;
    header.e_version = EV_CURRENT;
    header.e_type = ET_EXEC;
    header.e_shstrndx = 1;
    bool added = gelf_update_ehdr(elf, &header) &&
                 add_section(elf, (GElf_Shdr){.sh_type = SHT_STRTAB}, names, sizeof names);
    for (const struct ts_range *range = ranges; added && range < ranges + count; range++) {
        struct ts_table code = ts_image_bytes_from(image, range->start);
        GElf_Shdr section = {1, SHT_PROGBITS, SHF_ALLOC | SHF_EXECINSTR, .sh_addr = range->start};
        added = add_section(elf, section, code.bytes, MIN(code.size, range->end - range->start));
    }
    return added && elf_update(elf, ELF_C_WRITE) >= 0;
}

GArray *ts_disassemble_ranges(const struct ts_image *image, uint16_t mode,
                              const struct ts_range *ranges, unsigned count, GError **error)
{
    int descriptor = memfd_create("code", 0);
    elf_version(EV_CURRENT);
    Elf *elf = descriptor < 0 ? NULL : elf_begin(descriptor, ELF_C_WRITE, NULL);
    g_autofree char *listing = NULL;
    if (!elf || !write_sections(elf, image, ranges, count))
        ts_set_errno_error(error, "cannot pass code to objdump");
    else
        listing = run_objdump(image->abi, mode, descriptor, error);
    elf_end(elf);
    if (descriptor >= 0)
        close(descriptor);
    return listing ? parse_listing(listing) : NULL;
}

GArray *ts_disassemble(const struct ts_image *image, struct ts_place start, uint64_t end,
                       GError **error)
{
    return ts_disassemble_ranges(image, start.mode, &(struct ts_range){start.address, end}, 1,
                                 error);
}
