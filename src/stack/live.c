/* The stacks of a running process, one thread at a time. */
#include "stack/printer.h"

#include "process/harmless.h"
#include "process/restart.h"
#include "process/sleeper.h"

#include <errno.h>
#include <unistd.h>

enum { FIRST_PAUSE_MICROSECONDS = 20, LONGEST_PAUSE_MICROSECONDS = 500000 };

struct live_process {
    struct ts_stack_printer printer;
    struct ts_walk_target target;
    struct ts_sleeper_reader sleepers;
};

static void unwind(struct live_process *process, pid_t tid, const struct ts_registers *registers)
{
    process->target.tid = tid;
    ts_walker_unwind(process->printer.walker, &process->target, registers, &process->printer.stack);
}

static bool is_whole(const struct live_process *process)
{
    return process->printer.stack.end == TS_END_ROOT ||
           process->printer.stack.end == TS_END_COROUTINE;
}

/* The kernel tells a waiting thread's sp and pc without waking it. Those are enough for most
 * stacks. False if the thread has run meanwhile. */
static bool unwind_asleep(struct live_process *process, pid_t tid)
{
    struct ts_task_wait wait, again;
    uint64_t runs, runs_after;
    struct ts_registers registers;
    if (!ts_task_runs(tid, &runs) || !ts_task_wait(tid, &wait) || !wait.pc)
        return false;
    ts_sleeper_pc_and_sp(process->target.abi, &wait, &registers);
    unwind(process, tid, &registers);
    if (!is_whole(process) && ts_sleeper_complete(&process->sleepers, tid, &registers))
        unwind(process, tid, &registers);
    return ts_task_wait(tid, &again) && ts_task_runs(tid, &runs_after) && runs == runs_after;
}

/* A thread that waits for a device or for a vfork child does not stop until that is over. */
static bool await_stop(pid_t tid, struct ts_event *out)
{
    for (gulong pause = FIRST_PAUSE_MICROSECONDS; pause < LONGEST_PAUSE_MICROSECONDS; pause *= 2) {
        if (ts_supervisor_next(tid, false, out))
            return out->kind != TS_EVENT_ENDED;
        if (errno != EAGAIN)
            break;
        g_usleep(pause);
    }
    return false;
}

static bool unwind_stopped(struct live_process *process, pid_t tid, GError **error)
{
    struct ts_event event;
    struct ts_registers registers;
    if (!ts_tracee_seize(tid, 0, error))
        return false;
    if (!ts_tracee_interrupt(tid) || !await_stop(tid, &event))
        return ts_fail(error, "thread %d did not stop: it has ended, or is busy in the kernel",
                       tid);
    bool known = ts_tracee_registers(tid, &registers) == process->target.abi;
    if (known)
        unwind(process, tid, &registers);
    ts_restart_release(&event);
    return known || ts_fail(error, "thread %d has ended or has started another program", tid);
}

static const char *state_name(char state)
{
    static const char *const names[] = {['R'] = "running",
                                        ['S'] = "sleeping",
                                        ['D'] = "waiting in the kernel",
                                        ['T'] = "stopped",
                                        ['t'] = "stopped by its tracer",
                                        ['Z'] = "ended"};
    return (size_t)state < G_N_ELEMENTS(names) ? names[(size_t)state] : NULL;
}

static bool print_thread(struct live_process *process, pid_t tid, GError **error)
{
    struct ts_task_status status;
    if (!ts_task_status(tid, &status) || status.state == 'Z' || status.state == 'X')
        return ts_fail(error, "thread %d has ended", tid);
    bool has_stack = unwind_asleep(process, tid);
    struct ts_task_wait wait;
    if (!has_stack || (!is_whole(process) && status.state != 'D')) {
        if (has_stack && ts_task_wait(tid, &wait) && !ts_wait_survives_stop(tid, &wait))
            ts_warn("thread %d is not stopped, since that would disturb its system call. If its "
                    "stack lacks a register, run truestack as root",
                    tid);
        else
            has_stack |= unwind_stopped(process, tid, has_stack ? NULL : error);
    }
    if (has_stack) {
        ts_print_thread_heading(&process->printer, tid, status.name, state_name(status.state));
        ts_print_walked_stack(&process->printer);
    }
    return has_stack;
}

/* Fails only if no thread at all can be read. */
static bool print_threads(struct live_process *process, const GArray *tids, GError **error)
{
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func((GDestroyNotify)g_error_free);
    for (guint i = 0; i < tids->len; i++) {
        GError *failure = NULL;
        if (!print_thread(process, g_array_index(tids, pid_t, i), &failure))
            g_ptr_array_add(failures, failure);
    }
    if (failures->len && failures->len == tids->len) {
        g_propagate_error(error, g_ptr_array_steal_index(failures, failures->len - 1));
        return false;
    }
    for (guint i = 0; i < failures->len; i++)
        ts_warn("%s", ((GError *)failures->pdata[i])->message);
    return true;
}

bool ts_print_process_stacks(int pid, const struct ts_stack_options *options, FILE *out,
                             GError **error)
{
    if (pid == getpid())
        return ts_fail(error, "process %d is truestack itself", pid);
    g_autoptr(GArray) tids = ts_task_list(pid, error);
    if (!tids)
        return false;
    pid_t owner = ts_task_living(pid);
    g_autoptr(GArray) maps = ts_maps_read(owner, error);
    if (!maps)
        return false;
    if (!maps->len)
        return ts_fail(error,
                       "process %d has no stack to show: it has ended, or is a kernel thread", pid);

    struct ts_mapped_files *files = ts_mapped_files_create(options->sysroot);
    ts_mapped_files_stay_offline(files); /* They are opened while a thread is stopped. */
    struct ts_mappings *mappings = ts_mappings_of_process(files, owner, maps);
    struct ts_jit_names *jit_names = ts_jit_names_live(pid);
    ts_jit_names_add_mapped(jit_names, maps);
    struct live_process process = {.target = {.abi = ts_mappings_abi(mappings, ts_abi_native()),
                                              .mappings = mappings,
                                              .stands_still = true}};
    ts_stack_printer_init(&process.printer, process.target.abi, jit_names, options, out);
    bool done = print_threads(&process, tids, error);
    ts_sleeper_reader_deinit(&process.sleepers);
    ts_stack_printer_deinit(&process.printer);
    ts_mappings_release(mappings);
    ts_mapped_files_destroy(files);
    return done;
}
