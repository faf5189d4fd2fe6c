#include "firmware/table.h"
#include "base/output.h"
#include "cli/command.h"

#include <inttypes.h>

static char *output_path;

static const GOptionEntry options[] = {
    {"output", 'o', 0, G_OPTION_ARG_FILENAME, &output_path, "Write the C source to this file",
     "FILE"},
    G_OPTION_ENTRY_NULL,
};

static void summarise(const struct ts_walker_table *table, const char *path)
{
    size_t size = table->words->len * sizeof(uint32_t);
    ts_warn("%s: a table of %zu bytes for %" PRIu64 " bytes of code (%.1f%%), %" PRIu64
            " of which have no rule",
            path, size, table->code_size, 100.0 * (double)size / (double)table->code_size,
            table->without_rule);
    if (table->is_provisional)
        ts_warn("%s: this table will move variables whose addresses it needs, so the walker will "
                "refuse it. Link it in, run truestack table again, and link once more",
                path);
}

static bool write_table(int count, char **arguments, GError **error)
{
    if (count != 1 || !output_path)
        return ts_fail(error, "table: name one firmware file, and the C file to write with -o");
    if (ts_output_would_replace(output_path, arguments[0]))
        return ts_fail(error, "%s: -o would replace the firmware. Name a C file", output_path);
    g_autoptr(ts_output) output = ts_output_create(output_path, error);
    g_autoptr(ts_firmware) firmware = output ? ts_firmware_open(arguments[0], NULL, error) : NULL;
    if (!firmware)
        return false;
    struct ts_walker_table table;
    bool written = ts_walker_table_init(&table, firmware, error) &&
                   (ts_write_walker_table(&table, output->stream), ts_output_commit(output, error));
    if (written)
        summarise(&table, arguments[0]);
    ts_walker_table_deinit(&table);
    return written;
}

static int run(int count, char **arguments, GError **error)
{
    return write_table(count, arguments, error) ? 0 : TS_EXIT_BAD_INPUT;
}

const struct ts_command ts_command_table = {
    .name = "table",
    .summary = "Write the table by which firmware takes its own backtraces",
    .arguments = "FILE -o FILE",
    .description =
        "Writes the frame rules of linked Cortex-M or RV32 firmware as a C array. Link the\n"
        "firmware again with that file, and truestack_walker.c follows it on the target.",
    .examples = "  # Link, write the table, and link again with it\n"
                "  arm-none-eabi-gcc -o app.elf $LDFLAGS *.o\n"
                "  truestack table app.elf -o table.c\n"
                "  arm-none-eabi-gcc -o app.elf $LDFLAGS *.o table.c\n",
    .options = options,
    .run = run,
};
