#include "firmware/stacks.h"

#include "firmware/dump.h"
#include "firmware/fault.h"
#include "firmware/freertos.h"
#include "stack/printer.h"

#include <inttypes.h>
#include <signal.h>

struct task_stack {
    char *heading;
    struct ts_firmware_stack stack;
};

/* All that is read from the target, so that nothing is printed while it is halted. */
struct firmware_report {
    char *fault;
    GArray *stacks; /* struct task_stack, the running one first */
    bool lacks_tasks;
};

static void clear_task_stack(void *item)
{
    struct task_stack *task = item;
    g_free(task->heading);
    ts_firmware_stack_deinit(&task->stack);
}

static struct task_stack *add_stack(struct firmware_report *report)
{
    g_array_set_size(report->stacks, report->stacks->len + 1);
    struct task_stack *task =
        &g_array_index(report->stacks, struct task_stack, report->stacks->len - 1);
    ts_firmware_stack_init(&task->stack);
    return task;
}

/* The sp of the task's own innermost frame, which follows the last exception. 0 if it is not known.
 */
static uint64_t task_sp(const struct ts_firmware_stack *stack)
{
    uint64_t sp = 0;
    for (guint i = stack->frames->len; i--;) {
        const struct ts_frame *frame = &g_array_index(stack->frames, struct ts_frame, i);
        if (frame->kind == TS_FRAME_EXCEPTION)
            break;
        sp = frame->sp;
    }
    return stack->end == TS_END_ROOT ? sp : 0;
}

static char *heading_of(const struct ts_freertos_task *task, const struct ts_firmware_stack *stack)
{
    GString *text = g_string_new("");
    uint64_t sp = task_sp(stack);
    g_autofree char *name = ts_printable(task->name);
    g_string_printf(text, "Task \"%s\" at 0x%08" PRIx32 ", priority %" PRIu32 ", %s", name,
                    task->address, task->priority, task->state);
    if (sp && sp < task->stack_limit)
        g_string_append_printf(text, ", %" PRIu64 " bytes past the end of its stack",
                               task->stack_limit - sp);
    return g_string_free(text, false);
}

static bool read_report(struct ts_firmware *firmware, struct ts_target *target,
                        struct firmware_report *report, GError **error)
{
    if (!ts_check_target_runs(target, firmware->code.image, firmware->binary->path, error))
        return false;
    struct task_stack *first = add_stack(report);
    ts_firmware_unwind(firmware, target, &first->stack);
    report->fault = ts_describe_fault(firmware->abi, target, &first->stack);

    struct ts_freertos rtos;
    g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(struct ts_freertos_task));
    ts_freertos_init(&rtos, firmware);
    report->lacks_tasks = !ts_freertos_list_tasks(&rtos, target, tasks);
    uint32_t running = ts_freertos_running(&rtos, target);
    for (guint i = 0; i < tasks->len; i++) {
        const struct ts_freertos_task *task = &g_array_index(tasks, struct ts_freertos_task, i);
        struct task_stack *each = task->address == running
                                      ? (struct task_stack *)report->stacks->data
                                      : add_stack(report);
        if (task->address != running)
            ts_firmware_unwind_task(firmware, target, rtos.current, task->address, &each->stack);
        each->heading = heading_of(task, &each->stack);
    }
    return true;
}

/* Signals wait meanwhile, so that none leaves the target halted. */
static bool read_remote(struct ts_firmware *firmware, const struct ts_remote_options *options,
                        struct firmware_report *report, GError **error)
{
    sigset_t all, old;
    g_autoptr(GError) mismatch = NULL;
    sigfillset(&all);
    sigdelset(&all, SIGBUS);
    sigprocmask(SIG_BLOCK, &all, &old);
    struct ts_remote *remote = ts_remote_open(options, firmware->code.image, error);
    if (remote)
        read_report(firmware, &remote->target, report, &mismatch);
    bool done = remote && ts_remote_close(remote, error);
    sigprocmask(SIG_SETMASK, &old, NULL);
    return done && (!mismatch || ts_fail(error, "%s", mismatch->message));
}

static bool read_dump(struct ts_firmware *firmware, const struct ts_firmware_inputs *inputs,
                      struct firmware_report *report, GError **error)
{
    g_autoptr(ts_dump) dump = ts_dump_create(firmware->abi);
    for (char *const *memory = inputs->memory; memory && *memory; memory++)
        if (!ts_dump_add_memory(dump, *memory, error))
            return false;
    return (!inputs->registers || ts_dump_add_register_file(dump, inputs->registers, error)) &&
           (!inputs->core || ts_dump_add_core(dump, inputs->core, error)) &&
           ts_dump_check(dump, inputs->core ?: inputs->registers, error) &&
           read_report(firmware, &dump->target, report, error);
}

static void describe_frame(void *context, const struct ts_walked_frame *frame, GPtrArray *lines)
{
    const struct ts_firmware *firmware = context;
    ts_describe_in_binary(lines, firmware->binary, &firmware->module, frame, "");
}

static void print_stack(struct ts_stack_printer *printer, const struct ts_firmware_stack *stack)
{
    struct ts_walked_stack *walked = &printer->stack;
    walked->count = 0;
    walked->end = stack->end;
    ts_walked_stack_reserve(walked, stack->frames->len);
    for (guint i = 0; i < stack->frames->len; i++) {
        const struct ts_frame *frame = &g_array_index(stack->frames, struct ts_frame, i);
        walked->frames[walked->count++] = (struct ts_walked_frame){
            frame->pc.address, frame->module ? 0 : TS_NO_MAPPING, frame->kind, frame->pc.is_return};
    }
    ts_print_walked_stack(printer);
}

static void print_report(struct ts_firmware *firmware, const struct firmware_report *report,
                         const struct ts_stack_options *options, FILE *out)
{
    struct ts_stack_printer printer;
    ts_stack_printer_init(&printer, firmware->abi, NULL, options, out);
    printer.name_exception = ts_exception_frame_name;
    printer.describe = describe_frame;
    printer.context = firmware;
    if (report->fault)
        ts_print_heading(&printer, report->fault);
    for (guint i = 0; i < report->stacks->len; i++) {
        const struct task_stack *task = &g_array_index(report->stacks, struct task_stack, i);
        ts_print_heading(&printer, task->heading ?: "Processor");
        print_stack(&printer, &task->stack);
    }
    ts_stack_printer_deinit(&printer);
    fflush(out);
    const char *missing =
        g_array_index(report->stacks, struct task_stack, 0).stack.missing_register;
    if (missing)
        ts_warn("the stack goes on where %s says, but that register was not given. Put a line "
                "\"%s 0x...\" in a file and add --registers FILE, or use --remote",
                missing, missing);
    if (report->lacks_tasks)
        ts_warn("some tasks may be missing: FreeRTOS's lists are damaged, being changed, or not in "
                "the dump");
    if (ts_firmware_variable(firmware, "pxCurrentTCBs").start)
        ts_warn("only one core's stack is shown: the task lists of FreeRTOS with several cores are "
                "not read");
}

bool ts_print_firmware_stacks(const struct ts_firmware_inputs *inputs,
                              const struct ts_stack_options *options, FILE *out, GError **error)
{
    g_autoptr(ts_firmware) firmware = ts_firmware_open(
        options->executable, &(struct ts_binary_options){.sysroot = options->sysroot}, error);
    if (!firmware)
        return false;
    g_autoptr(GArray) stacks = g_array_new(false, true, sizeof(struct task_stack));
    struct firmware_report report = {.stacks = stacks};
    g_array_set_clear_func(stacks, clear_task_stack);
    bool done = inputs->remote.address ? read_remote(firmware, &inputs->remote, &report, error)
                                       : read_dump(firmware, inputs, &report, error);
    if (done)
        print_report(firmware, &report, options, out);
    if (done && !inputs->remote.address &&
        g_array_index(stacks, struct task_stack, 0).stack.end == TS_CUT_MEMORY)
        ts_warn("the stack goes on in memory that was not given. Dump all the RAM, as with gdb's "
                "\"dump binary memory ram.bin START END\", and add --memory START:ram.bin");
    g_free(report.fault);
    return done;
}
