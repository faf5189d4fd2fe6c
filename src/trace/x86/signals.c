/* Signals, and instructions that run in their own place.
 *
 * The kernel builds every signal frame itself, from the program's own registers. So a signal is
 * held until its thread is at a mark, where those are known. The thread is then given them and the
 * signal, with an interrupt pending that stops it again before it runs a single instruction. If it
 * is in a handler by then, it is sent to the handler's translation. If not, it is put back. */
#include "trace/x86/task.h"

static bool is_fault(const siginfo_t *info)
{
    return TS_FAULT_SIGNALS & ts_signal_bit(info->si_signo) && info->si_code > 0 &&
           info->si_signo != SIGTRAP;
}

static bool is_step(const siginfo_t *info)
{
    return info->si_signo == SIGTRAP &&
           (info->si_code == TRAP_TRACE || info->si_code == TRAP_BRKPT);
}

static uint64_t position_of(const struct ts_traced_task *task,
                            const struct user_regs_struct *registers)
{
    return registers->rip - task->space->region.remote;
}

static bool is_in_runtime(const struct ts_traced_task *task,
                          const struct user_regs_struct *registers)
{
    const struct ts_x86_space *space = task->space;
    uint64_t position = position_of(task, registers);
    return position >= space->code_size &&
           (position < space->routines.brief_start || position >= space->routines.brief_end);
}

static bool take_snapshot(struct ts_traced_task *task, const struct user_regs_struct *registers)
{
    return ts_snapshot_take(task->space, task->area, task->own_gs, registers, &task->snapshot);
}

/* Gives task->signal to a thread that has the registers task->snapshot.own. */
static void hand_over(struct ts_traced_task *task)
{
    ts_tracee_set_signal_info(task->tid, &task->signal);
    ts_tracee_interrupt(task->tid);
    task->state = TS_TASK_DELIVERING;
    ts_tracee_resume(task->tid, TS_RUN_FREELY, task->signal.si_signo);
}

static void deliver(struct ts_traced_task *task)
{
    const struct ts_snapshot *snapshot = &task->snapshot;
    if (task->state == TS_TASK_HOLDING)
        ts_tracee_set_signal_mask(task->tid, task->mask);
    /* si_call_addr of SIGSYS is in the same place. */
    if (is_fault(&task->signal) && (uintptr_t)task->signal.si_addr == snapshot->translated.rip)
        task->signal.si_addr = (void *)snapshot->own.rip;
    ts_task_write(task, &snapshot->own);
    hand_over(task);
}

/* Faults must stay as they are, and our own traps must get through. */
static void block_signals(struct ts_traced_task *task)
{
    ts_tracee_set_signal_mask(task->tid,
                              (task->mask | ~TS_FAULT_SIGNALS) & ~ts_signal_bit(SIGTRAP));
}

static void advance(struct ts_traced_task *task, const struct user_regs_struct *registers)
{
    if (take_snapshot(task, registers)) {
        deliver(task);
        return;
    }
    if (task->state != TS_TASK_HOLDING) {
        ts_tracee_signal_mask(task->tid, &task->mask);
        block_signals(task);
        task->state = TS_TASK_HOLDING;
    }
    bool in_runtime = is_in_runtime(task, registers);
    task->area->thread->stop_wanted = in_runtime;
    ts_tracee_resume(task->tid, in_runtime ? TS_RUN_FREELY : TS_RUN_ONE_STEP, 0);
}

static void continue_at(struct ts_traced_task *task, const struct user_regs_struct *own,
                        uint64_t clock)
{
    struct ts_link link;
    uint32_t function = ts_snapshot_function(task->space, &task->snapshot);
    task->state = TS_TASK_RUNNING;
    if (!ts_link_arrival(task->space, own->rip, function, false, &link))
        return;
    ts_task_send(task, *own, clock, link.code);
    ts_tracee_resume(task->tid, TS_RUN_FREELY, 0);
}

static void start_native(struct ts_traced_task *task, const struct user_regs_struct *registers)
{
    struct ts_x86_space *space = task->space;
    struct ts_snapshot *snapshot = &task->snapshot;
    task->area->thread->wants_native = false;
    task->mask = task->area->thread->native_mask;
    if (!take_snapshot(task, registers)) {
        (void)ts_fail(&space->error, "%s overwrote the tracer's memory", space->name);
        return;
    }
    uint64_t pc = snapshot->own.rip;
    if (ts_block(space, snapshot->block)->unmapped &&
        ts_module_at(space, pc, true) != &space->nowhere) {
        ts_snapshot_abandon(task, snapshot);
        ts_kill_block(space, snapshot->block);
        ts_retire_links(space, (struct ts_range){pc, pc + 1});
        ts_tracee_set_signal_mask(task->tid, task->mask);
        continue_at(task, &snapshot->own, snapshot->clock);
        return;
    }
    block_signals(task);
    ts_task_write(task, &snapshot->own);
    task->state = TS_TASK_NATIVE;
    ts_tracee_resume(task->tid, TS_RUN_ONE_STEP, 0);
}

static void finish_native(struct ts_traced_task *task, const struct ts_event *event,
                          const struct user_regs_struct *registers)
{
    struct ts_x86_space *space = task->space;
    ts_tracee_set_signal_mask(task->tid, task->mask);
    if (!is_step(&event->info)) {
        task->signal = event->info;
        task->snapshot.own = *registers;
        hand_over(task);
    } else if (registers->cs != task->snapshot.own.cs) {
        (void)ts_fail(&space->error, "%s left 64-bit mode at 0x%llx, where it cannot be traced",
                      space->name, task->snapshot.own.rip);
    } else {
        continue_at(task, registers, task->snapshot.clock);
    }
}

/* The thread has left the runtime, and is about to jump. */
static void on_wanted_stop(struct ts_traced_task *task, struct user_regs_struct *registers)
{
    task->area->thread->stop_wanted = false;
    registers->rip = ts_area_bank(task->area, registers->gs_base)->next;
    ts_task_write(task, registers);
    if (task->state == TS_TASK_HOLDING)
        advance(task, registers);
    else
        start_native(task, registers);
}

static bool is_in_critical_section(const struct ts_traced_task *task,
                                   const struct user_regs_struct *registers)
{
    const struct ts_x86_space *space = task->space;
    uint64_t position = position_of(task, registers);
    return position < space->code_size && ts_block(space, ts_block_at(space, position))->critical;
}

static void refuse_fault(struct ts_traced_task *task, const siginfo_t *info)
{
    const char *cause = info->si_signo == SIGSYS    ? "has a seccomp filter that forbids a system "
                                                      "call that the tracer needs"
                        : info->si_signo == SIGTRAP ? "steps itself with the trap flag, which "
                                                      "cannot be traced"
                                                    : "has made the tracer's own code fault, as by "
                                                      "a bad stack or signal frame";
    (void)ts_fail(&task->space->error, "%s %s (%s)", task->space->name, cause,
                  g_strsignal(info->si_signo));
}

/* Resumes it in the way that its state calls for. */
static void go_on(struct ts_traced_task *task, const struct user_regs_struct *registers, int signal)
{
    bool steps = task->state == TS_TASK_NATIVE ||
                 (task->state == TS_TASK_HOLDING && !is_in_runtime(task, registers));
    ts_tracee_resume(task->tid, steps ? TS_RUN_ONE_STEP : TS_RUN_FREELY, signal);
}

/* A signal that arrives while we hold another goes back into the kernel's queue. */
static void postpone(struct ts_traced_task *task, const struct ts_event *event,
                     const struct user_regs_struct *registers)
{
    uint64_t mask = 0;
    ts_tracee_signal_mask(task->tid, &mask);
    ts_tracee_set_signal_mask(task->tid, mask | ts_signal_bit(event->signal));
    go_on(task, registers, event->signal);
}

static bool is_tick(const siginfo_t *info)
{
    int signal = info->si_signo;
    return info->si_code == SI_TIMER ||
           (info->si_code == SI_KERNEL &&
            (signal == SIGALRM || signal == SIGVTALRM || signal == SIGPROF));
}

/* A timer that ticks faster than we can deliver would leave the program no time to run. So a tick
 * that was waiting for the last handler to end goes back into the queue, blocked, until the
 * thread's next stop. Any system call is one, so the program cannot tell. */
static void defer_tick(struct ts_traced_task *task, int signal)
{
    ts_tracee_signal_mask(task->tid, &task->mask);
    ts_tracee_set_signal_mask(task->tid, task->mask | ts_signal_bit(signal));
    task->tick_deferred = true;
    ts_tracee_resume(task->tid, TS_RUN_TO_SYSTEM_CALL, signal);
}

void ts_task_unblock_tick(struct ts_traced_task *task)
{
    ts_tracee_set_signal_mask(task->tid, task->mask);
    task->tick_deferred = false;
}

static void on_program_signal(struct ts_traced_task *task, const struct ts_event *event,
                              struct user_regs_struct *registers)
{
    /* Untraced, an ignored signal would not have woken it. */
    bool in_call = (int64_t)registers->orig_rax >= 0 || ts_restart_busy(&task->restart);
    bool from_call = event->signal == SIGPIPE || event->signal == SIGXFSZ;
    bool is_ignored_trap = event->signal == SIGTRAP && event->info.si_code <= 0 &&
                           ts_ignores_trap(task->space->process);
    if (is_ignored_trap || (in_call && !from_call && !is_fault(&event->info) &&
                            !is_in_runtime(task, registers) && ts_restart_is_harmless(event))) {
        ts_restart_pass(&task->restart, event, true);
        return;
    }
    if (ts_restart_busy(&task->restart)) {
        ts_restart_abandon(&task->restart, task->tid);
        ts_task_read(task, registers);
    }
    task->signal = event->info;
    bool steps_itself = event->signal == SIGTRAP && event->info.si_code == TRAP_TRACE;
    if (steps_itself || (is_fault(&event->info) && !take_snapshot(task, registers) &&
                         !is_in_critical_section(task, registers)))
        refuse_fault(task, &event->info);
    else if (is_tick(&event->info) && position_of(task, registers) == task->space->routines.resumed)
        defer_tick(task, event->signal);
    else
        advance(task, registers);
}

void ts_task_on_signal(struct ts_traced_task *task, const struct ts_event *event)
{
    struct user_regs_struct registers;
    if (!ts_task_read(task, &registers))
        return;
    if (event->signal == SIGSTOP && task->state == TS_TASK_RUNNING)
        ts_restart_pass(&task->restart, event, false);
    else if (event->signal == SIGSTOP)
        go_on(task, &registers, SIGSTOP);
    else if (event->signal == SIGTRAP &&
             position_of(task, &registers) == task->space->routines.stopped)
        on_wanted_stop(task, &registers);
    else if (task->state == TS_TASK_RUNNING)
        on_program_signal(task, event, &registers);
    else if (task->state == TS_TASK_NATIVE && event->info.si_code > 0)
        finish_native(task, event, &registers);
    else if (is_step(&event->info))
        advance(task, &registers);
    else if (is_fault(&event->info))
        refuse_fault(task, &event->info);
    else
        postpone(task, event, &registers);
}

static void enter_handler(struct ts_traced_task *task, const struct user_regs_struct *registers)
{
    struct ts_x86_space *space = task->space;
    struct ts_snapshot *snapshot = &task->snapshot;
    struct ts_runtime_thread *thread = task->area->thread;
    ts_snapshot_abandon(task, snapshot);
    struct ts_link link;
    if (!ts_link_arrival(space, registers->rip, ts_snapshot_function(space, snapshot), true, &link))
        return;
    thread->link = link;
    thread->command = TS_COMMAND_SIGNAL;
    thread->link.edge.site = snapshot->own.rip;
    thread->interrupted_sp = snapshot->own.rsp;
    ts_task_send(task, *registers, snapshot->clock,
                 ts_remote_code(space, space->routines.run_command));
}

void ts_task_on_stop(struct ts_traced_task *task, const struct ts_event *event)
{
    struct user_regs_struct registers;
    if (!ts_task_read(task, &registers))
        return;
    if (task->state == TS_TASK_DELIVERING) {
        task->state = TS_TASK_RUNNING;
        if (registers.rip == task->snapshot.own.rip && registers.rsp == task->snapshot.own.rsp)
            ts_task_write(task, &task->snapshot.translated);
        else
            enter_handler(task, &registers);
        if (!task->space->error)
            ts_tracee_pass(event);
    } else if (task->state == TS_TASK_RUNNING && ts_restart_busy(&task->restart)) {
        ts_restart_pass(&task->restart, event, false);
    } else if (event->kind == TS_EVENT_REAL_STOP) {
        ts_tracee_pass(event);
    } else {
        go_on(task, &registers, 0);
    }
}
