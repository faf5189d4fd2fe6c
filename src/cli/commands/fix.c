#include "audit/fix.h"
#include "base/mapped_file.h"
#include "base/output.h"
#include "cli/command.h"

#include <elf.h>

static char *output_path, *compiler;

static bool is_source(const char *path)
{
    return g_str_has_suffix(path, ".s") || g_str_has_suffix(path, ".S") ||
           g_str_has_suffix(path, ".sx") || (compiler && strstr(compiler, "assembler"));
}

static bool fix(const char *path, struct ts_fix_result *result, GError **error)
{
    g_autoptr(GBytes) input = ts_map_file(path, error);
    if (!input)
        return false;
    bool is_binary = g_bytes_get_size(input) >= SELFMAG &&
                     memcmp(g_bytes_get_data(input, NULL), ELFMAG, SELFMAG) == 0;
    if (!is_binary && !is_source(path))
        return ts_fail(
            error,
            "%s: is neither a linked ELF file nor a GNU assembler source that ends in .s or .S",
            path);
    g_autofree char *name = g_path_get_basename(path),
                    *debug_name = g_strconcat(name, ".debug", NULL);
    const char *destination = output_path ? output_path : is_binary ? debug_name : NULL;
    if (destination && ts_output_would_replace(destination, path))
        return ts_fail(error, "%s: fix never changes its input; name another file with -o", path);
    if (!output_path && destination && g_file_test(destination, G_FILE_TEST_EXISTS))
        return ts_fail(
            error, "%s: is there already, and may be a compiler's; to replace it, name it with -o",
            destination);

    g_autoptr(ts_output) output = ts_output_create(destination, error);
    if (!output ||
        !(is_binary ? ts_fix_binary(path, input, destination, result, error)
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
        (void)ts_fail(error, "fix: name one assembler source, executable or library");
    if (count != 1 || !fix(arguments[0], &result, error))
        return TS_EXIT_BAD_INPUT;
    fputs(result.report->str, stderr);
    return result.complete ? 0 : TS_EXIT_FINDING;
}

const struct ts_command ts_command_fix = {
    .name = "fix",
    .summary = "Add unwind tables, .type and .size to assembly, or write a debug file",
    .arguments = "FILE",
    .description =
        "For a GNU assembler source, writes it out with the directives added, by default to "
        "standard\n"
        "output. Exits 1 if `check` would still have a finding. For an executable or a library,\n"
        "writes a separate debug file, by default NAME.debug. The input is never changed.",
    .examples =
        "  # A source for another architecture\n"
        "  truestack fix filter.S --cc 'aarch64-linux-gnu-gcc -Iinclude' -o filter-fixed.S\n"
        "  # Let gdb unwind out of a library's assembly\n"
        "  truestack fix /usr/lib/x86_64-linux-gnu/libgmp.so.10\n",
    .options =
        (const GOptionEntry[]){
            {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output_path, "Write to FILE", "FILE"},
            {"cc", 0, 0, G_OPTION_ARG_FILENAME, &compiler,
             "The compiler and flags that assemble the source (default: cc)", "COMMAND"},
            {0},
        },
    .run = run,
};
