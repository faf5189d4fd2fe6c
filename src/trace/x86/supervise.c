/* The x86-64 engine: follows every thread of the command, serves what their runtimes ask for, and
 * adds each address space's counts to the profile when its last thread is gone. */
#include "trace/x86/supervise.h"

#include "process/tasks.h"
#include "trace/x86/spares.h"
#include "trace/x86/task.h"

#include <poll.h>

#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { DEFER_US = 1000, PATIENCE_US = 2000000, EVENTS_A_CHECK = 16 };

struct supervisor {
    const struct ts_trace_request *request;
    struct ts_trace_launch launch;
    GQueue spares;
    GHashTable *tasks;
    GError *error;
    int64_t unblock_at;  /* When to stop the threads that have a tick deferred, or 0. */
    int64_t announce_at; /* When to say that we wait for orphans, or 0. */
    int64_t save_at;     /* When to see whether the files should be brought up to date. */
    unsigned events;
    bool ending; /* Every thread is killed at its next event. */
};

/* What a child counts before an exec that is not followed is no part of the profile. */
static void leave_space(struct supervisor *supervisor, struct ts_traced_task *task, bool counts)
{
    struct ts_x86_space *space = g_steal_pointer(&task->space);
    if (task->area)
        g_ptr_array_add(space->idle_areas, g_steal_pointer(&task->area));
    if (!space || --space->users)
        return;
    if (counts)
        ts_outputs_add(supervisor->request->outputs, &space->counts);
    if (task->state != TS_TASK_EXITING)
        space->reusable &= ts_may_share_translations(task->tid);
    ts_spares_add(&supervisor->spares, space);
}

static struct ts_traced_task *find_task(const struct supervisor *supervisor, pid_t tid)
{
    return g_hash_table_lookup(supervisor->tasks, GINT_TO_POINTER(tid));
}

static struct ts_traced_task *add_task(struct supervisor *supervisor, pid_t tid,
                                       enum ts_task_state state)
{
    struct ts_traced_task *task = g_new0(struct ts_traced_task, 1);
    task->tid = tid;
    task->state = state;
    g_hash_table_insert(supervisor->tasks, GINT_TO_POINTER(tid), task);
    return task;
}

static void remove_task(struct supervisor *supervisor, pid_t tid, bool counts)
{
    struct ts_traced_task *task = find_task(supervisor, tid);
    if (task)
        leave_space(supervisor, task, counts);
    g_hash_table_remove(supervisor->tasks, GINT_TO_POINTER(tid));
}

static void on_end(struct supervisor *supervisor, pid_t tid)
{
    remove_task(supervisor, tid, true);
    ts_outputs_end_process(supervisor->request->outputs, (uint32_t)tid);
}

/* The thread still has its memory and its registers. */
static void on_exiting(struct supervisor *supervisor, struct ts_traced_task *task, int wait_status)
{
    struct user_regs_struct registers;
    struct ts_task_status status;
    ts_task_settle(task);
    task->space->reusable = task->space->reusable && ts_may_share_translations(task->tid);
    if (!WIFSIGNALED(wait_status) || WTERMSIG(wait_status) != SIGSYS ||
        !ts_task_read(task, &registers) || (int64_t)registers.orig_rax < 0 ||
        !ts_task_status(task->tid, &status) || !status.filters)
        return;
    if (registers.r9 != TS_OWN_CALL)
        ts_outputs_note(supervisor->request->outputs,
                        "A seccomp filter killed %s at system call %llu.", task->space->name,
                        registers.orig_rax);
    else if (!supervisor->error)
        (void)ts_fail(&supervisor->error,
                      "a seccomp filter killed %s at system call %llu, which the tracer needs",
                      task->space->name, registers.orig_rax);
}

static void serve(struct ts_traced_task *task)
{
    ts_serve_request(task->space, task->area->thread);
    if (!task->space->error)
        ts_tracee_resume(task->tid, TS_RUN_FREELY, 0);
}

static void handle(struct supervisor *supervisor, const struct ts_event *event);

/* Takes a space's error as ours, unless it comes of the thread's being killed as we read it. */
static void check_space(struct supervisor *supervisor, struct ts_traced_task *task)
{
    struct user_regs_struct registers;
    if (!task->space || !task->space->error)
        return;
    if (!supervisor->error && ts_task_read(task, &registers))
        supervisor->error = g_steal_pointer(&task->space->error);
    g_clear_error(&task->space->error);
}

/* `event` is the thread's latest, after an attempt to start it. */
static void go_on_from_start(struct supervisor *supervisor, struct ts_traced_task *task,
                             const struct ts_event *event)
{
    check_space(supervisor, task);
    if (event->kind == TS_EVENT_ENDED || event->kind == TS_EVENT_EXITING ||
        event->kind == TS_EVENT_EXEC) {
        handle(supervisor, event);
        ts_launch_observe(&supervisor->launch.command, event);
    } else if (!supervisor->error && task->state == TS_TASK_RUNNING) {
        ts_tracee_pass(event);
    }
}

static void start_child(struct supervisor *supervisor, struct ts_traced_task *task,
                        struct ts_event event)
{
    ts_task_start_child(task, &event, &supervisor->error);
    go_on_from_start(supervisor, task, &event);
}

static void note_lost_privilege(struct supervisor *supervisor, const struct ts_x86_space *space)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", space->pid);
    struct stat file;
    if (geteuid() && !stat(path, &file) && file.st_mode & (S_ISUID | S_ISGID))
        ts_outputs_note(supervisor->request->outputs,
                        "%s ran without its set-ID privilege, which tracing takes away; "
                        "trace it as root to keep that.",
                        space->name);
}

static void on_exec(struct supervisor *supervisor, const struct ts_event *event)
{
    const struct ts_traced_task *former = find_task(supervisor, event->other);
    bool follows = supervisor->request->follows_exec || (former && !former->space);
    bool is_command = event->tid == supervisor->launch.command.pid;
    remove_task(supervisor, event->other, follows || is_command);
    remove_task(supervisor, event->tid, follows || is_command);
    if (!follows) {
        if (is_command)
            ts_outputs_note(supervisor->request->outputs,
                            "The command made an exec, and was not traced after it; give "
                            "--trace-children=yes to go on.");
        ts_tracee_detach(event->tid, 0);
        return;
    }
    if (ts_task_abi(event->tid) && ts_task_abi(event->tid) != ts_abi_native()) {
        struct ts_task_status status;
        ts_outputs_note(supervisor->request->outputs,
                        "%s is a 32-bit program, and was left to run untraced; trace it by itself.",
                        ts_task_status(event->tid, &status) ? status.name : "A child");
        ts_tracee_detach(event->tid, 0);
        return;
    }
    struct ts_traced_task *task = add_task(supervisor, event->tid, TS_TASK_UNSTARTED);
    struct ts_event latest = *event;
    for (GQueue *spares = &supervisor->spares; !supervisor->error; spares = NULL) {
        if (!(task->space =
                  ts_spares_take(spares, supervisor->request, event->tid, &supervisor->error)))
            return;
        task->space->users = 1;
        note_lost_privilege(supervisor, task->space);
        if (ts_task_start_program(task, &latest, &supervisor->error) || supervisor->error) {
            go_on_from_start(supervisor, task, &latest);
            return;
        }
        task->area = NULL;
        g_clear_pointer(&task->space, ts_space_destroy);
    }
}

static void on_new_task(struct supervisor *supervisor, struct ts_traced_task *parent, pid_t tid)
{
    struct ts_traced_task *child = find_task(supervisor, tid);
    if (child && child->state == TS_TASK_EXITING) { /* It was killed before it ran. */
        ts_tracee_resume(parent->tid, TS_RUN_FREELY, 0);
        return;
    }
    bool has_stopped = child;
    if (!child)
        child = add_task(supervisor, tid, TS_TASK_UNSTARTED);
    child->state = TS_TASK_UNSTARTED;
    if (!ts_task_prepare_child(child, parent, &supervisor->spares, &supervisor->error))
        return;
    ts_tracee_resume(parent->tid, TS_RUN_FREELY, 0);
    if (!child->space)
        kill(tid, SIGKILL);
    else if (has_stopped)
        start_child(supervisor, child, child->first_stop);
}

static void on_stopped_task(struct supervisor *supervisor, struct ts_traced_task *task,
                            const struct ts_event *event)
{
    task->space->reader = task->tid;
    if (task->tick_deferred)
        ts_task_unblock_tick(task);
    if (event->kind == TS_EVENT_NEW_TASK) {
        on_new_task(supervisor, task, event->other);
    } else if (task->state == TS_TASK_UNSTARTED) {
        start_child(supervisor, task, *event);
    } else {
        if (event->kind != TS_EVENT_SIGNAL)
            ts_task_on_stop(task, event);
        else if (event->signal == SIGTRAP && event->info.si_code == SI_KERNEL &&
                 task->area->thread->request)
            serve(task);
        else
            ts_task_on_signal(task, event);
        if (task->tick_deferred && !supervisor->unblock_at)
            supervisor->unblock_at = g_get_monotonic_time() + DEFER_US;
        check_space(supervisor, task);
    }
}

static void handle(struct supervisor *supervisor, const struct ts_event *event)
{
    struct ts_traced_task *task = find_task(supervisor, event->tid);
    if (event->kind >= TS_EVENT_ENDED) {
        if (event->kind == TS_EVENT_ENDED)
            on_end(supervisor, event->tid);
    } else if (event->kind == TS_EVENT_EXITING) {
        if (task && task->area)
            on_exiting(supervisor, task, event->status);
        (task ? task : add_task(supervisor, event->tid, TS_TASK_EXITING))->state = TS_TASK_EXITING;
        ts_tracee_pass(event);
    } else if (supervisor->ending) {
        if (!task)
            add_task(supervisor, event->tid, TS_TASK_UNANNOUNCED);
        kill(event->tid, SIGKILL);
    } else if (event->kind == TS_EVENT_EXEC) {
        on_exec(supervisor, event);
    } else if (!task) {
        add_task(supervisor, event->tid, TS_TASK_UNANNOUNCED)->first_stop = *event;
    } else if (task->space) {
        on_stopped_task(supervisor, task, event);
    } else {
        ts_tracee_pass(event);
    }
}

static void end_all(struct supervisor *supervisor)
{
    GHashTableIter each;
    void *tid;
    supervisor->ending = true;
    for (g_hash_table_iter_init(&each, supervisor->tasks);
         g_hash_table_iter_next(&each, &tid, NULL);)
        kill(GPOINTER_TO_INT(tid), SIGKILL);
}

static void interrupt_if_tick_deferred(void *tid, void *task, void *unused G_GNUC_UNUSED)
{
    if (((struct ts_traced_task *)task)->tick_deferred)
        ts_tracee_interrupt(GPOINTER_TO_INT(tid));
}

/* A set of the spaces that are in use. */
static GHashTable *running_spaces(const struct supervisor *supervisor, size_t *blocks)
{
    GHashTable *spaces = g_hash_table_new(NULL, NULL);
    GHashTableIter each;
    g_hash_table_iter_init(&each, supervisor->tasks);
    for (void *task; g_hash_table_iter_next(&each, NULL, &task);) {
        struct ts_x86_space *space = ((struct ts_traced_task *)task)->space;
        if (space && g_hash_table_add(spaces, space))
            *blocks += space->blocks->len;
    }
    return spaces;
}

static void add_running(void *space, void *unused G_GNUC_UNUSED, void *outputs)
{
    ts_outputs_add(outputs, &((struct ts_x86_space *)space)->counts);
}

static void save_if_due(struct supervisor *supervisor)
{
    struct ts_trace_outputs *outputs = supervisor->request->outputs;
    size_t blocks = 0;
    g_autoptr(GHashTable) spaces = running_spaces(supervisor, &blocks);
    if (!ts_outputs_until_save(outputs, blocks)) {
        ts_outputs_begin_save(outputs);
        g_hash_table_foreach(spaces, add_running, outputs);
        ts_outputs_end_save(outputs);
    }
    supervisor->save_at = g_get_monotonic_time() + ts_outputs_until_save(outputs, blocks);
}

/* Does what is due, and returns the microseconds until more will be. */
static int64_t keep_time(struct supervisor *supervisor)
{
    int64_t now = g_get_monotonic_time();
    if (supervisor->unblock_at && now >= supervisor->unblock_at) {
        g_hash_table_foreach(supervisor->tasks, interrupt_if_tick_deferred, NULL);
        supervisor->unblock_at = 0;
    }
    if (supervisor->announce_at && now >= supervisor->announce_at) {
        ts_warn("the command has ended, but its children are still being traced; "
                "Ctrl-C ends them and writes the profile");
        supervisor->announce_at = 0;
    }
    if (now >= supervisor->save_at)
        save_if_due(supervisor);
    int64_t next = supervisor->unblock_at ?: supervisor->announce_at ?: supervisor->save_at;
    return MAX(next - now, 0);
}

/* A child cannot run on without us, so we stay after the command has ended, until we are told. */
static void take_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    if (!supervisor->launch.command.ended)
        ts_launch_relay(&supervisor->launch.command);
    else
        while (read(supervisor->launch.command.signals, &info, sizeof info) == sizeof info)
            if (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGHUP)
                end_all(supervisor);
    if (ts_trace_was_killed(&supervisor->launch, supervisor->request))
        end_all(supervisor);
}

static bool next_event(struct supervisor *supervisor, struct ts_event *out)
{
    for (;;) {
        int64_t wait = keep_time(supervisor);
        struct timespec timeout = {wait / G_USEC_PER_SEC, wait % G_USEC_PER_SEC * 1000};
        if (ts_supervisor_next(-1, false, out)) {
            if (++supervisor->events % EVENTS_A_CHECK == 0)
                take_signals(supervisor);
            return true;
        }
        if (errno != EAGAIN)
            return false;
        ppoll(&(struct pollfd){.fd = supervisor->launch.command.signals, .events = POLLIN}, 1,
              &timeout, NULL);
        take_signals(supervisor);
    }
}

static gboolean is_announced(void *tid G_GNUC_UNUSED, void *task, void *unused G_GNUC_UNUSED)
{
    return ((struct ts_traced_task *)task)->state != TS_TASK_UNANNOUNCED;
}

static void supervise(struct supervisor *supervisor)
{
    for (struct ts_event event; next_event(supervisor, &event);) {
        handle(supervisor, &event);
        ts_launch_observe(&supervisor->launch.command, &event);
        if (event.kind == TS_EVENT_ENDED && event.tid == supervisor->launch.command.pid)
            supervisor->announce_at = g_get_monotonic_time() + PATIENCE_US;
        /* A child whose parent was killed in the middle of its fork can never be started. */
        bool stuck = supervisor->launch.command.ended &&
                     !g_hash_table_find(supervisor->tasks, is_announced, NULL);
        if ((supervisor->error || stuck) && !supervisor->ending) {
            ts_outputs_fail(supervisor->request->outputs,
                            supervisor->error ? g_error_copy(supervisor->error) : NULL);
            end_all(supervisor);
        }
    }
    g_autoptr(GList) left = g_hash_table_get_keys(supervisor->tasks);
    for (const GList *tid = left; tid; tid = tid->next)
        remove_task(supervisor, GPOINTER_TO_INT(tid->data), true);
}

bool ts_trace_x86(const struct ts_trace_request *request, struct ts_trace_outcome *outcome,
                  GError **error)
{
    g_autoptr(GHashTable) tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct supervisor supervisor = {.request = request, .tasks = tasks};
    struct ts_launch *command = &supervisor.launch.command;
    unsigned follow = TS_FOLLOW_THREADS | TS_FOLLOW_PROCESSES | TS_FOLLOW_EXIT | TS_KILL_WITH_US;
    if (!ts_trace_launch_init(&supervisor.launch, request, request->arguments, error))
        return false;
    bool ran = ts_tracee_seize(command->pid, follow, error);
    if (ran) {
        add_task(&supervisor, command->pid, TS_TASK_RUNNING);
        ts_launch_release(command);
        supervise(&supervisor);
        ran = supervisor.error || ts_launch_check(command, error);
    }
    *outcome = (struct ts_trace_outcome){command->status, command->failure};
    ts_launch_deinit(command);
    g_queue_clear_full(&supervisor.spares, (GDestroyNotify)ts_space_destroy);
    ts_outputs_fail(request->outputs, supervisor.error);
    return ran;
}
