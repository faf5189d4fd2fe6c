#include "stack/stack.h"
#include "base/mapped_file.h"
#include "cli/command.h"
#include "firmware/dump.h"
#include "firmware/firmware.h"
#include "firmware/stacks.h"

static int pid;
static char *executable, *sysroot;
static gboolean every_frame;
static char *remote, *leave, *registers, **memory;
static double timeout;

static const GOptionEntry options[] = {
    {"pid", 'p', 0, G_OPTION_ARG_INT, &pid, "Show this running process", "PID"},
    {"exe", 0, 0, G_OPTION_ARG_FILENAME, &executable,
     "The firmware, or the core's program if it is no longer where it ran", "FILE"},
    {"remote", 0, 0, G_OPTION_ARG_FILENAME, &remote, "Read firmware through this gdb stub",
     "HOST:PORT"},
    {"leave", 0, 0, G_OPTION_ARG_STRING, &leave,
     "Leave the stub's target so, rather than as it was found", "running|halted"},
    {"timeout", 0, 0, G_OPTION_ARG_DOUBLE, &timeout,
     "Wait this long for each reply of the stub (5)", "SECONDS"},
    {"memory", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &memory,
     "The firmware's raw memory from this address on; may be repeated", "ADDRESS:FILE"},
    {"registers", 0, 0, G_OPTION_ARG_FILENAME, &registers,
     "The firmware's registers, as names and hexadecimal values", "FILE"},
    {"sysroot", 0, 0, G_OPTION_ARG_FILENAME, &sysroot,
     "Look for binaries and debug files under this folder first", "DIR"},
    {"no-fold", 0, 0, G_OPTION_ARG_NONE, &every_frame, "Print each frame of a recursion", NULL},
    {0},
};

static bool print_firmware(int count, char **arguments, const struct ts_stack_options *wanted,
                           GError **error)
{
    struct ts_firmware_inputs inputs = {
        {remote, .timeout = timeout}, arguments[0], registers, memory};
    if (!executable)
        return ts_fail(error, "stack: name the firmware's ELF file with --exe");
    if (pid || count > 1 ||
        (remote ? count || registers || memory : !count && !(registers && memory)))
        return ts_fail(error, "stack: for firmware give one of --remote HOST:PORT, a core file, or "
                              "--memory ADDRESS:FILE with --registers FILE");
    return ts_check_remote_options(&inputs.remote, leave, error) &&
           ts_print_firmware_stacks(&inputs, wanted, stdout, error);
}

/* A program for a microcontroller may also have run as a process, under qemu-user. */
static bool is_for_firmware(int count, char **arguments)
{
    if (remote || registers || memory)
        return true;
    return executable && !pid && (!count || ts_is_firmware_core(arguments[0])) &&
           ts_is_firmware(executable);
}

static bool print(int count, char **arguments, GError **error)
{
    struct ts_stack_options wanted = {sysroot, executable, every_frame};
    if (!remote && (leave || timeout))
        return ts_fail(error, "stack: --leave and --timeout are for --remote");
    if (is_for_firmware(count, arguments))
        return print_firmware(count, arguments, &wanted, error);
    if (count == 1 && !executable && ts_is_firmware_core(arguments[0]))
        return ts_fail(error, "%s: does not say which program it is of. Name that with --exe",
                       arguments[0]);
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
    .summary = "Print the stack of each thread of a process, a core file or firmware",
    .arguments = "(-p PID | CORE | --remote HOST:PORT | --memory ADDRESS:FILE... --registers FILE)",
    .description =
        "Prints each thread's stack, innermost frame first, with source lines and inlined\n"
        "frames where there is debug information. A running process carries on. A core\n"
        "file may be from any supported architecture. For Cortex-M and RV32 firmware, given\n"
        "with --exe, it also says what the fault was and lists each FreeRTOS task.",
    .examples = "  # Where is this process stuck?\n"
                "  truestack stack -p 1234\n"
                "  # A crash on a board, read on the desktop\n"
                "  truestack stack core --exe build/app --sysroot board-root\n"
                "  # Why is this microcontroller in its fault handler?\n"
                "  truestack stack --remote localhost:3333 --exe build/app.elf\n",
    .options = options,
    .run = run,
};
