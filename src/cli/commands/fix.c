#include "audit/fix.h"
#include "base/mapped_file.h"
#include "base/output.h"
#include "cli/command.h"
#include "core/image/elf.h"

#include <elf.h>

static char *output_path, *compiler;
static gboolean quiet;

static bool is_source(const char *path)
{
    return g_str_has_suffix(path, ".s") || g_str_has_suffix(path, ".S") ||
           g_str_has_suffix(path, ".sx") || (compiler && strstr(compiler, "assembler"));
}

enum input_kind { SOURCE, OBJECT, LINKED };

static bool kind_of(const char *path, GBytes *input, enum input_kind *out, GError **error)
{
    struct ts_elf elf;
    bool is_elf = ts_elf_open(g_bytes_get_data(input, NULL), g_bytes_get_size(input), &elf);
    *out = !is_elf ? SOURCE : elf.type == ET_REL ? OBJECT : LINKED;
    return is_elf || is_source(path) ||
           ts_fail(error,
                   "%s: is neither an ELF file nor a GNU assembler source that ends in .s or .S; "
                   "for another assembler or an archive, fix each object file",
                   path);
}

/* An object may be replaced: that is a step of a build, and the assembler can make it again. */
static bool check_destination(const char *path, enum input_kind kind, const char *destination,
                              GError **error)
{
    if (kind == OBJECT)
        return destination ||
               ts_fail(error, "%s: name the new object file with -o, which may be this one", path);
    if (destination && ts_output_would_replace(destination, path))
        return ts_fail(error, "%s: fix never changes its input; name another file with -o", path);
    if (!output_path && destination && g_file_test(destination, G_FILE_TEST_EXISTS))
        return ts_fail(
            error, "%s: is there already, and may be a compiler's; to replace it, name it with -o",
            destination);
    return true;
}

static bool fix(const char *path, struct ts_fix_result *result, GError **error)
{
    g_autoptr(GBytes) input = ts_map_file(path, error);
    enum input_kind kind;
    if (!input || !kind_of(path, input, &kind, error))
        return false;
    g_autofree char *name = g_path_get_basename(path),
                    *debug_name = g_strconcat(name, ".debug", NULL);
    const char *destination = output_path ? output_path : kind == LINKED ? debug_name : NULL;
    g_autoptr(ts_output) output = check_destination(path, kind, destination, error)
                                      ? ts_output_create(destination, error)
                                      : NULL;
    if (!output ||
        !(kind == LINKED   ? ts_fix_binary(path, input, destination, result, error)
          : kind == OBJECT ? ts_fix_object(path, input, result, error)
                           : ts_fix_source(path, input, compiler ? compiler : "cc", result, error)))
        return false;
    size_t size;
    const void *bytes = g_bytes_get_data(result->output, &size);
    if (size)
        fwrite(bytes, 1, size, output->stream);
    return ts_output_commit(output, error);
}

static int run(int count, char **arguments, GError **error)
{
    g_auto(ts_fix_result) result = {0};
    if (count != 1)
        (void)ts_fail(error, "fix: name one assembler source, object file, executable or library");
    if (count != 1 || !fix(arguments[0], &result, error))
        return TS_EXIT_BAD_INPUT;
    if (!quiet || !result.complete)
        fputs(result.report->str, stderr);
    return result.complete ? 0 : TS_EXIT_FINDING;
}

const struct ts_command ts_command_fix = {
    .name = "fix",
    .summary = "Add unwind tables, .type and .size to assembly or an object, or write a debug file",
    .arguments = "FILE",
    .description =
        "For a GNU assembler source, writes it out with the directives added, by default to\n"
        "standard output. For an object file from any assembler, writes one with the tables added\n"
        "and the same code. Exits 1 if `check` would still find a fault in them. For an "
        "executable\n"
        "or a library, writes a separate debug file, by default NAME.debug.",
    .examples =
        "  # A source for another architecture\n"
        "  truestack fix filter.S --cc 'aarch64-linux-gnu-gcc -Iinclude' -o filter-fixed.S\n"
        "  # As a step of a build\n"
        "  nasm -f elf64 filter.asm && truestack fix -q filter.o -o filter.o\n"
        "  # Let gdb unwind out of a library's assembly\n"
        "  truestack fix /usr/lib/x86_64-linux-gnu/libgmp.so.10\n",
    .options =
        (const GOptionEntry[]){
            {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output_path, "Write to FILE", "FILE"},
            {"cc", 0, 0, G_OPTION_ARG_FILENAME, &compiler,
             "The compiler and flags that assemble the source (default: cc)", "COMMAND"},
            {"quiet", 'q', 0, G_OPTION_ARG_NONE, &quiet, "Print nothing unless a finding remains",
             NULL},
            {0},
        },
    .run = run,
};
