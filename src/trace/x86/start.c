/* Gives new programs, threads and children their shared memory, and sends them into the runtime. */
#include "trace/x86/task.h"

#include "process/inject.h"
#include "process/memory.h"
#include "process/tasks.h"
#include "trace/x86/spares.h"

#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include <sys/syscall.h>
#include <sys/wait.h>

static bool is_error(long result)
{
    enum { LAST_ERROR = -4095 };
    return result < 0 && result >= LAST_ERROR;
}

static long own_call(struct ts_injection *injection, long number, uint64_t a, uint64_t b,
                     uint64_t c)
{
    return ts_injection_call(injection, number,
                             (unsigned long[TS_CALL_ARGUMENTS]){a, b, c, 0, 0, TS_OWN_CALL});
}

/* The program may have become another user. */
static void give_away(int id, pid_t tid)
{
    struct ts_task_status status;
    struct shmid_ds state;
    if (ts_task_status(tid, &status) && !shmctl(id, IPC_STAT, &state)) {
        state.shm_perm.uid = status.user;
        shmctl(id, IPC_SET, &state);
    }
}

/* For a program in another IPC namespace. */
static long map_memfd(struct ts_injection *injection, struct ts_shared_segment *segment,
                      uint64_t address, bool executable)
{
    static const char name[] = "truestack";
    long descriptor =
        own_call(injection, SYS_memfd_create, ts_injection_put(injection, name, sizeof name),
                 MFD_CLOEXEC | MFD_ALLOW_SEALING, 0);
    if (is_error(descriptor))
        return descriptor;
    g_autofree char *path = g_strdup_printf("/proc/%d/fd/%ld", injection->event->tid, descriptor);
    unsigned long arguments[TS_CALL_ARGUMENTS] = {
        address, segment->size, PROT_READ | PROT_WRITE | (executable ? PROT_EXEC : 0),
        MAP_SHARED | (address ? MAP_FIXED_NOREPLACE : 0), descriptor};
    long result =
        ts_segment_move(segment, path) ? ts_injection_call(injection, SYS_mmap, arguments) : -errno;
    own_call(injection, SYS_close, descriptor, 0, 0);
    return result;
}

/* `address` may be 0. Sets errno if it fails. */
static bool attach(struct ts_injection *injection, struct ts_shared_segment *segment,
                   uint64_t address, bool executable)
{
    pid_t tid = injection->event->tid;
    int flags = executable ? SHM_EXEC : 0;
    long result = ts_shares_our_segments(tid)
                      ? own_call(injection, SYS_shmat, segment->id, address, flags)
                      : map_memfd(injection, segment, address, executable);
    if (result == -EACCES && segment->id >= 0) {
        give_away(segment->id, tid);
        result = own_call(injection, SYS_shmat, segment->id, address, flags);
    }
    if (is_error(result))
        errno = (int)-result;
    else
        segment->remote = result;
    return !is_error(result);
}

static bool has_ended(const struct ts_event *event)
{
    return event->kind == TS_EVENT_ENDED || event->kind == TS_EVENT_EXEC;
}

/* A thread that was killed meanwhile is no failure of ours, unless our call was why. */
static bool fail_to_attach(const struct ts_traced_task *task, const struct ts_event *event,
                           GError **error)
{
    bool filtered = event->kind == TS_EVENT_ENDED
                        ? WIFSIGNALED(event->status) && WTERMSIG(event->status) == SIGSYS
                        : event->kind == TS_EVENT_SIGNAL && event->signal == SIGSYS;
    if (filtered)
        return ts_fail(error,
                       "%s runs under a seccomp filter that forbids shmat, which the tracer needs",
                       task->space->name);
    return has_ended(event) || errno == ESRCH ||
           ts_fail_errno(error,
                         "%s cannot attach the tracer's shared memory, which a low ulimit -v or a "
                         "seccomp filter prevents",
                         task->space->name);
}

static void send_to_runtime(struct ts_traced_task *task, const struct user_regs_struct *own,
                            uint32_t from)
{
    struct ts_x86_space *space = task->space;
    struct ts_runtime_thread *thread = task->area->thread;
    struct ts_bank *bank = ts_area_bank(task->area, (uintptr_t)thread->model.counters);
    space->reader = task->tid;
    struct ts_link link;
    if (!ts_link_arrival(space, own->rip, from, false, &link))
        return;
    thread->link = link;
    if (task->command != TS_COMMAND_FORKED)
        bank->rseq = ts_remote(&task->area->segment, &bank->key); /* It has none yet. */
    thread->command = task->command;
    thread->arguments[0] = task->collecting;
    thread->stop_wanted = thread->wants_native = false;
    thread->request = TS_REQUEST_NONE;
    ts_task_send(task, *own, bank->counters.clock[TS_COST_IR],
                 ts_remote_code(space, space->routines.run_command));
    task->state = TS_TASK_RUNNING;
}

bool ts_task_start_program(struct ts_traced_task *task, struct ts_event *event, GError **error)
{
    struct ts_x86_space *space = task->space;
    struct ts_injection injection;
    struct user_regs_struct own;
    bool is_reused = space->region.remote;
    if (!(task->area = ts_space_take_area(space, error)))
        return false;
    if (event->kind == TS_EVENT_EXEC) { /* The exec has yet to return. */
        ts_tracee_resume(task->tid, TS_RUN_TO_SYSTEM_CALL, 0);
        if (!ts_supervisor_next(task->tid, true, event) || event->kind != TS_EVENT_SYSTEM_CALL)
            return true;
    }
    if (!ts_injection_begin(&injection, event))
        return !ts_task_read(task, &own) ||
               ts_fail(error, "the memory of %s cannot be read; its file must be readable by you",
                       space->name);
    bool has_region = attach(&injection, &space->region, space->region.remote, true);
    if (!has_region && is_reused && !has_ended(event)) {
        ts_injection_end(&injection);
        return false;
    }
    if (!has_region || !attach(&injection, &task->area->segment, 0, false))
        return fail_to_attach(task, event, error);
    ts_injection_end(&injection);
    if (has_ended(event) || !ts_task_read(task, &own))
        return true;
    space->reader = task->tid;
    ts_space_attached(space);
    ts_area_attached(space, task->area);
    if (is_reused)
        ts_await_mappings(space);
    task->command = TS_COMMAND_START_PROGRAM;
    task->collecting = space->request->collecting;
    send_to_runtime(task, &own, 0);
    return true;
}

/* The flags of the clone that a thread is in, and whether the child has a stack of its own. */
static uint64_t clone_flags(const struct ts_traced_task *task,
                            const struct user_regs_struct *registers, bool *new_stack)
{
    struct clone_args arguments = {0};
    if (registers->orig_rax == SYS_clone3)
        ts_remote_read(task->tid, registers->rdi, &arguments, CLONE_ARGS_SIZE_VER0);
    else if (registers->orig_rax == SYS_clone)
        arguments = (struct clone_args){.flags = registers->rdi, .stack = registers->rsi};
    else if (registers->orig_rax == SYS_vfork)
        arguments.flags = CLONE_VM | CLONE_VFORK;
    *new_stack = arguments.stack;
    return arguments.flags;
}

bool ts_task_prepare_child(struct ts_traced_task *child, const struct ts_traced_task *parent,
                           GQueue *spares, GError **error)
{
    struct ts_x86_space *space = parent->space;
    struct user_regs_struct registers;
    if (!ts_task_read(parent, &registers))
        return true; /* Both are being killed. */
    if (!ts_snapshot_take(space, parent->area, parent->own_gs, &registers, &child->snapshot) ||
        !(child->snapshot.mark.state & TS_AFTER_SYSTEM_CALL))
        return ts_fail(error,
                       "%s starts a process with a 32-bit system call, which cannot be traced",
                       space->name);
    bool new_stack;
    uint64_t flags = clone_flags(parent, &registers, &new_stack);
    child->command = !(flags & CLONE_VM)                   ? TS_COMMAND_FORKED
                     : new_stack || !(flags & CLONE_VFORK) ? TS_COMMAND_START_THREAD
                                                           : TS_COMMAND_START_AS_PARENT;
    child->collecting =
        flags & CLONE_THREAD ? space->request->collecting : parent->area->thread->model.collecting;
    child->function = ts_snapshot_function(space, &child->snapshot);
    child->region_address = space->region.remote;
    child->parent_area = parent->area->segment.remote;
    if (child->command == TS_COMMAND_FORKED &&
        !(space = ts_spares_take_child(spares, space, child->tid, error)))
        return false;
    child->space = space;
    space->users++;
    if (!(child->area = ts_space_take_area(space, error)))
        return false;
    if (child->command == TS_COMMAND_FORKED)
        ts_area_inherit(space, child->area, parent->area);
    child->area->thread->parent = parent->area->kept->thread;
    child->area->thread->borrows_memory = (flags & (CLONE_VM | CLONE_SIGHAND)) == CLONE_VM;
    return true;
}

bool ts_task_start_child(struct ts_traced_task *task, struct ts_event *event, GError **error)
{
    struct ts_x86_space *space = task->space;
    bool forked = task->command == TS_COMMAND_FORKED;
    struct ts_injection injection;
    struct user_regs_struct own;
    if (!task->area->segment.remote) {
        if (!ts_injection_begin(&injection, event))
            return !ts_task_read(task, &own) ||
                   ts_fail(error, "the memory of %s cannot be read; trace it as root", space->name);
        if ((forked && !attach(&injection, &space->region, task->region_address, true)) ||
            !attach(&injection, &task->area->segment, forked ? task->parent_area : 0, false))
            return fail_to_attach(task, event, error);
        ts_injection_end(&injection);
    }
    if (has_ended(event) || !ts_task_read(task, &own))
        return true;
    if (forked)
        ts_space_attached(space);
    ts_area_attached(space, task->area);
    own.rip = own.rcx = task->snapshot.own.rip;
    own.gs_base = task->snapshot.own.gs_base;
    send_to_runtime(task, &own, task->function);
    return true;
}
