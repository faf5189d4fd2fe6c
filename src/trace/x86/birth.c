/* Gives new programs, threads and children their shared memory, and sends them into the runtime. */
#include "trace/x86/task.h"

#include "process/memory.h"

#include <linux/sched.h>
#include <sys/shm.h>
#include <sys/syscall.h>

enum { SYSTEM_CALL_SIZE = 2, LAST_ERROR = -4095 };

/* A thread that makes system calls for us, with its signals blocked. */
struct helper {
    struct ts_traced_task *task;
    struct user_regs_struct registers;
    uint64_t instruction, mask;
    struct ts_event *other;
    bool ended, met_stop;
};

static bool run_to_system_call(struct helper *helper)
{
    pid_t tid = helper->task->tid;
    struct ts_event event = {0};
    do {
        ts_tracee_resume(tid, TS_RUN_TO_SYSTEM_CALL,
                         event.kind == TS_EVENT_SIGNAL ? event.signal : 0);
        bool got = ts_supervisor_next(tid, true, &event);
        helper->ended = !got || event.kind == TS_EVENT_EXITING || event.kind == TS_EVENT_ENDED ||
                        event.kind == TS_EVENT_EXEC;
        if (got && helper->ended)
            *helper->other = event;
        helper->met_stop |= event.kind == TS_EVENT_REAL_STOP;
    } while (!helper->ended && event.kind != TS_EVENT_SYSTEM_CALL);
    return !helper->ended;
}

static void helper_init(struct helper *helper, struct ts_traced_task *task, struct ts_event *other)
{
    *helper = (struct helper){.task = task, .other = other, .met_stop = task->born_stopped};
    helper->ended = !ts_tracee_signal_mask(task->tid, &helper->mask) ||
                    !ts_tracee_set_signal_mask(task->tid, UINT64_MAX) ||
                    !ts_task_read(task, &helper->registers);
}

static void helper_deinit(struct helper *helper)
{
    if (helper->ended)
        return;
    ts_tracee_set_signal_mask(helper->task->tid, helper->mask);
    if (helper->met_stop) /* We made it run through a stop, which it now reports again. */
        ts_tracee_interrupt(helper->task->tid);
}

static int64_t call_shmat(struct helper *helper, int id, uint64_t address, int flags)
{
    struct user_regs_struct registers = helper->registers;
    registers.rip = helper->instruction;
    registers.orig_rax = UINT64_MAX;
    registers.rax = SYS_shmat;
    registers.rdi = id;
    registers.rsi = address;
    registers.rdx = flags | (address ? SHM_REMAP : 0);
    ts_task_write(helper->task, &registers);
    for (int stops = 0; stops < 2; stops++)
        if (!run_to_system_call(helper))
            return -ESRCH;
    helper->ended = !ts_task_read(helper->task, &registers);
    return (int64_t)registers.rax;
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

/* `address` may be 0. True also if the thread has ended. */
static bool attach(struct helper *helper, struct ts_segment_pair *segment, uint64_t address,
                   int flags, GError **error)
{
    int64_t result = helper->ended ? 0 : call_shmat(helper, segment->id, address, flags);
    if (result == -EACCES && !helper->ended) {
        give_away(segment->id, helper->task->tid);
        result = call_shmat(helper, segment->id, address, flags);
    }
    if (helper->ended)
        return true;
    if (result >= 0 || result < LAST_ERROR) {
        segment->remote = result;
        return true;
    }
    errno = (int)-result;
    return ts_fail_errno(error,
                         "%s cannot attach the tracer's %zu MB of shared memory, which a low "
                         "ulimit -v, a new IPC namespace or a seccomp filter prevents",
                         helper->task->space->name, segment->size >> 20);
}

static void send_off(struct ts_traced_task *task, const struct user_regs_struct *own, uint32_t from)
{
    struct ts_x86_space *space = task->space;
    struct ts_runtime_thread *thread = task->area->thread;
    struct ts_bank *bank = ts_area_bank(task->area, (uintptr_t)thread->model.tally);
    space->reader = task->tid;
    if (!ts_link_arrival(space, own->rip, from, false, &thread->link))
        return;
    if (task->command != TS_COMMAND_FORKED)
        bank->rseq = ts_remote(&task->area->segment, &bank->key); /* It has none yet. */
    thread->command = task->command;
    thread->arguments[0] = task->collecting;
    thread->stop_wanted = thread->wants_native = false;
    thread->request = TS_REQUEST_NONE;
    ts_task_send(task, *own, bank->tally.clock, ts_remote_code(space, space->routines.obey));
    task->state = TS_TASK_RUNNING;
}

bool ts_task_start_program(struct ts_traced_task *task, struct ts_event *other, GError **error)
{
    struct ts_x86_space *space = task->space;
    if (!(task->area = ts_space_take_area(space, error)))
        return false;
    struct helper helper;
    helper_init(&helper, task, other);
    if (helper.ended || !run_to_system_call(&helper) || !ts_task_read(task, &helper.registers))
        return true;

    /* Its first instruction is a system call for a moment. */
    uint8_t saved[SYSTEM_CALL_SIZE], call[SYSTEM_CALL_SIZE];
    put_opcode(&(struct ts_x86_emitter){.code = call}, OP_SYSCALL);
    helper.instruction = helper.registers.rip;
    if (ts_remote_peek(task->tid, helper.instruction, saved, sizeof saved) != sizeof saved ||
        !ts_remote_poke(task->tid, helper.instruction, call, sizeof call))
        return !ts_task_read(task, &helper.registers) ||
               ts_fail(error, "the memory of %s cannot be read; its file must be readable by you",
                       space->name);
    if (!attach(&helper, &space->region, 0, SHM_EXEC, error) ||
        !attach(&helper, &task->area->segment, 0, 0, error))
        return false;
    if (helper.ended)
        return true;
    ts_remote_poke(task->tid, helper.instruction, saved, sizeof saved);
    helper_deinit(&helper);
    ts_space_attached(space);
    ts_area_attached(space, task->area);
    task->command = TS_COMMAND_START_PROGRAM;
    task->collecting = space->request->collecting;
    send_off(task, &helper.registers, 0);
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

bool ts_task_conceive(struct ts_traced_task *child, const struct ts_traced_task *parent,
                      GError **error)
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
        !(space = ts_space_create(space->request, child->tid, space, error)))
        return false;
    child->space = space;
    space->users++;
    if (!(child->area = ts_space_take_area(space, error)))
        return false;
    if (child->command == TS_COMMAND_FORKED)
        ts_area_inherit(child->area, parent->area);
    child->area->thread->parent = parent->area->kept->thread;
    child->area->thread->borrows_memory = (flags & (CLONE_VM | CLONE_SIGHAND)) == CLONE_VM;
    return true;
}

bool ts_task_start_child(struct ts_traced_task *task, struct ts_event *other, GError **error)
{
    struct ts_x86_space *space = task->space;
    bool forked = task->command == TS_COMMAND_FORKED;
    struct helper helper;
    helper_init(&helper, task, other);
    helper.instruction = task->snapshot.own.rip - SYSTEM_CALL_SIZE;
    if (forked && !attach(&helper, &space->region, task->region_address, SHM_EXEC, error))
        return false;
    if (!task->area->segment.remote &&
        !attach(&helper, &task->area->segment, forked ? task->parent_area : 0, 0, error))
        return false;
    helper_deinit(&helper);
    if (helper.ended)
        return true;
    if (forked)
        ts_space_attached(space);
    ts_area_attached(space, task->area);
    struct user_regs_struct own = helper.registers;
    own.rip = own.rcx = task->snapshot.own.rip;
    own.gs_base = task->snapshot.own.gs_base;
    send_off(task, &own, task->function);
    return true;
}
