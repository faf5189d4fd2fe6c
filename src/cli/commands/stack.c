#include "stack/stack.h"
#include "base/mapped_file.h"
#include "cli/command.h"

static int pid;
static char *executable, *sysroot;
static gboolean every_frame;

static const GOptionEntry options[] = {
    {"pid", 'p', 0, G_OPTION_ARG_INT, &pid, "Show this running process", "PID"},
    {"exe", 0, 0, G_OPTION_ARG_FILENAME, &executable,
     "The core's program, if it is no longer where it ran", "FILE"},
    {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &sysroot,
     "Look for binaries and debug files under this folder first", "DIR"},
    {"no-fold", 0, 0, G_OPTION_ARG_NONE, &every_frame, "Print each frame of a recursion", NULL},
    {0},
};

static bool print(int count, char **arguments, GError **error)
{
    struct ts_stack_options wanted = {sysroot, executable, every_frame};
    if (pid < 0 || count != !pid)
        return ts_fail(error, "stack: name one core file, or a running process with -p PID");
    if (pid && executable)
        return ts_fail(error, "stack: --exe is for a core file; a running process has its own");
    if (sysroot && !g_file_test(sysroot, G_FILE_TEST_IS_DIR))
        return ts_fail(error, "%s: is not a folder; --sysroot takes the root of the binaries",
                       sysroot);
    if (pid)
        return ts_print_process_stacks(pid, &wanted, stdout, error);
    g_autoptr(GBytes) bytes = ts_map_file(arguments[0], error);
    return bytes && ts_print_core_stacks(bytes, arguments[0], &wanted, stdout, error);
}

static int run(int count, char **arguments, GError **error)
{
    return print(count, arguments, error) ? 0 : TS_EXIT_BAD_INPUT;
}

const struct ts_command ts_command_stack = {
    .name = "stack",
    .summary = "Print the stack of each thread of a running process or a core file",
    .arguments = "(-p PID | CORE)",
    .description =
        "Prints each thread's stack, innermost frame first, with source lines and inlined\n"
        "frames where there is debug information. A running process carries on. A core\n"
        "file may be from any supported architecture.",
    .examples = "  # Where is this process stuck?\n"
                "  truestack stack -p 1234\n"
                "  # A crash on a board, read on the desktop\n"
                "  truestack stack core --exe build/app --sysroot board-root\n",
    .options = options,
    .run = run,
};
