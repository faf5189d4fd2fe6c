#include "symbols/disassemble.h"

#include "core/isa/assembler.h"
#include "symbols/made_elf.h"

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

/* A file of no machine, with a section for each range, so that each is decoded from its start. */
static bool write_sections(int descriptor, const struct ts_image *image,
                           const struct ts_range *ranges, unsigned count)
{
    struct ts_elf like = {.word_size = image->abi->word_size, .big_endian = image->abi->big_endian};
    Elf *elf = ts_made_elf_begin(descriptor, &like);
    for (unsigned i = 0; elf && i < count; i++) {
        struct ts_table code = ts_image_bytes_from(image, ranges[i].start);
        ts_made_elf_add(elf, ".text",
                        (struct ts_table){ranges[i].start,
                                          MIN(code.size, ranges[i].end - ranges[i].start),
                                          code.bytes});
    }
    bool written = elf && elf_update(elf, ELF_C_WRITE) >= 0;
    elf_end(elf);
    return written;
}

GArray *ts_disassemble_ranges(const struct ts_image *image, uint16_t mode,
                              const struct ts_range *ranges, unsigned count, GError **error)
{
    int descriptor = memfd_create("code", 0);
    g_autofree char *listing = NULL;
    if (descriptor < 0 || !write_sections(descriptor, image, ranges, count))
        ts_set_errno_error(error, "cannot pass code to objdump");
    else
        listing = run_objdump(image->abi, mode, descriptor, error);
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
