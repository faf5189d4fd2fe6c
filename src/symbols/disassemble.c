#include "symbols/disassemble.h"

#include "core/isa/assembler.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

static char *run_objdump(const struct ts_abi *abi, struct ts_place start, int descriptor,
                         GError **error)
{
    const struct ts_assembler *assembler = abi->assembler;
    const char *mode = assembler->objdump_modes[start.mode & TS_MODE_POINTER_BIT];
    g_autofree char *tool =
        abi == ts_abi_native() ? g_strdup("objdump") : g_strconcat(abi->triplet, "-objdump", NULL);
    g_autofree char *address = g_strdup_printf("--adjust-vma=%#" PRIx64, start.address);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", descriptor);
    const char *words[] = {
        tool,     "-Dz", "--no-show-raw-insn",       "-b",
        "binary", "-m",  assembler->objdump_machine, abi->big_endian ? "-EB" : "-EL",
        address,  path,  mode ? "-M" : NULL,         mode,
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

/* An instruction's line is "ADDRESS:\tTEXT". */
static GArray *parse_listing(char *listing)
{
    GArray *all = g_array_new(FALSE, FALSE, sizeof(struct ts_instruction_text));
    g_array_set_clear_func(all, clear_text);
    for (char *line, *rest; (line = strsep(&listing, "\n"));) {
        uint64_t address = g_ascii_strtoull(line, &rest, 16);
        if (rest == line || !g_str_has_prefix(rest, ":\t"))
            continue;
        GString *text = g_string_new(NULL);
        for (char *word, *state, *from = rest + 1; (word = strtok_r(from, " \t", &state));
             from = NULL)
            g_string_append_printf(text, text->len ? " %s" : "%s", word);
        struct ts_instruction_text instruction = {address, g_string_free(text, FALSE)};
        g_array_append_val(all, instruction);
    }
    return all;
}

GArray *ts_disassemble(const struct ts_image *image, struct ts_place start, uint64_t end,
                       GError **error)
{
    struct ts_table code = ts_image_bytes_from(image, start.address);
    size_t size = MIN(code.size, end - start.address);
    int descriptor = memfd_create("code", 0);
    g_autofree char *listing = NULL;
    if (descriptor < 0 || write(descriptor, code.bytes, size) != (ssize_t)size)
        ts_set_errno_error(error, "cannot pass code to objdump");
    else
        listing = size ? run_objdump(image->abi, start, descriptor, error) : g_strdup("");
    if (descriptor >= 0)
        close(descriptor);
    return listing ? parse_listing(listing) : NULL;
}
