/* The x86-64 engine: follows every thread of the command, serves what their runtimes ask for, and
 * adds each address space's counts to the profile when its last thread is gone. */
#include "process/launch.h"
#include "trace/x86/task.h"

#include <poll.h>
#include <sys/personality.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MUFFLE_US = 1000, PATIENCE_US = 2000000 };

struct supervisor {
    const struct ts_trace_request *request;
    struct ts_profile *profile;
    struct ts_launch launch;
    GHashTable *tasks;
    GError *error;
    int64_t unmuffle_at; /* When to stop the threads that have a signal muffled, or 0. */
    int64_t announce_at; /* When to say that we wait for orphans, or 0. */
    bool ending;         /* Every thread is killed as soon as we hear of it. */
};

static void harvest(struct supervisor *supervisor, struct ts_x86_space *space)
{
    for (unsigned i = 0; i < space->areas->len; i++)
        ts_totals_add(&space->totals, &((struct ts_area *)space->areas->pdata[i])->kept->tally);
    ts_space_drop_translations(space);
    if (!supervisor->error)
        ts_totals_to_profile(&space->totals, supervisor->request->catalog, space->pid, space->name,
                             supervisor->profile, &supervisor->error);
}

static void leave_space(struct supervisor *supervisor, struct ts_traced_task *task)
{
    struct ts_x86_space *space = g_steal_pointer(&task->space);
    if (task->area)
        g_ptr_array_add(space->idle_areas, g_steal_pointer(&task->area));
    if (space && !--space->users) {
        harvest(supervisor, space);
        ts_space_destroy(space);
    }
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

static void remove_task(struct supervisor *supervisor, pid_t tid)
{
    struct ts_traced_task *task = find_task(supervisor, tid);
    if (task)
        leave_space(supervisor, task);
    g_hash_table_remove(supervisor->tasks, GINT_TO_POINTER(tid));
}

static void refuse(struct ts_x86_space *space, enum ts_refusal refusal)
{
    static const char *const causes[] = {
        [TS_REFUSE_UNTRACED_CLONE] = ("starts a thread with CLONE_UNTRACED, which cannot be traced "
                                      "(for LeakSanitizer, set ASAN_OPTIONS=detect_leaks=0)"),
        [TS_REFUSE_OWN_MEMORY] = "maps, unmaps or protects memory that the tracer has there",
        [TS_REFUSE_NO_MEMORY] = "has no memory left for the tracer's record of its stacks",
    };
    (void)ts_fail(&space->error, "%s %s", space->name, causes[refusal % G_N_ELEMENTS(causes)]);
}

static void zero_counts(struct ts_x86_space *space)
{
    g_array_set_size(space->totals.cells, 0);
    for (unsigned i = 0; i < space->areas->len; i++)
        ts_totals_subtract(&space->totals,
                           &((struct ts_area *)space->areas->pdata[i])->kept->tally);
}

/* With no room on its stack, a thread's next call goes to the runtime. */
static void nudge_threads(const struct ts_x86_space *space)
{
    for (unsigned i = 0; i < space->areas->len; i++) {
        struct ts_area *area = space->areas->pdata[i];
        area->kept->tally.limit = area->discarded->tally.limit = NULL;
    }
}

static void serve(struct ts_traced_task *task)
{
    struct ts_x86_space *space = task->space;
    struct ts_runtime_thread *thread = task->area->thread;
    enum ts_request request = thread->request;
    uint64_t first = thread->arguments[0], second = thread->arguments[1];
    thread->request = TS_REQUEST_NONE;
    if (request == TS_REQUEST_LINK)
        ts_link_site(space, first, second, &thread->link);
    else if (request == TS_REQUEST_UNMAPPED || request == TS_REQUEST_PROTECTED)
        ts_forget_mappings(space, (struct ts_range){first, second}, request == TS_REQUEST_UNMAPPED);
    else if (request == TS_REQUEST_OPENING)
        ts_note_opening(space, first);
    else if (request == TS_REQUEST_ZERO)
        zero_counts(space);
    else if (request == TS_REQUEST_NUDGE)
        nudge_threads(space);
    else
        refuse(space, first);
    if (!space->error)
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

typedef bool starter(struct ts_traced_task *task, struct ts_event *other, GError **error);

static void start(struct supervisor *supervisor, struct ts_traced_task *task, starter *how)
{
    struct ts_event other = {0};
    how(task, &other, &supervisor->error);
    check_space(supervisor, task);
    if (other.tid) {
        handle(supervisor, &other);
        ts_launch_observe(&supervisor->launch, &other);
    } else if (!supervisor->error && task->state == TS_TASK_RUNNING) {
        ts_tracee_resume(task->tid, TS_RUN_FREELY, 0);
    }
}

static void note_lost_privilege(struct supervisor *supervisor, const struct ts_x86_space *space)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", space->pid);
    struct stat file;
    if (geteuid() && !stat(path, &file) && file.st_mode & (S_ISUID | S_ISGID))
        ts_profile_note(supervisor->profile,
                        "%s ran without its set-ID privilege, which tracing takes away; "
                        "trace it as root to keep that.",
                        space->name);
}

static void on_exec(struct supervisor *supervisor, const struct ts_event *event)
{
    remove_task(supervisor, event->other);
    remove_task(supervisor, event->tid);
    if (ts_task_abi(event->tid) && ts_task_abi(event->tid) != ts_abi_native()) {
        struct ts_task_status status;
        ts_profile_note(supervisor->profile,
                        "%s is a 32-bit program, and was left to run untraced; trace it by itself.",
                        ts_task_status(event->tid, &status) ? status.name : "A child");
        ts_tracee_detach(event->tid, 0);
        return;
    }
    struct ts_traced_task *task = add_task(supervisor, event->tid, TS_TASK_UNBORN);
    if (supervisor->error ||
        !(task->space = ts_space_create(supervisor->request, event->tid, NULL, &supervisor->error)))
        return;
    task->space->users = 1;
    note_lost_privilege(supervisor, task->space);
    start(supervisor, task, ts_task_start_program);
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
        child = add_task(supervisor, tid, TS_TASK_UNBORN);
    child->state = TS_TASK_UNBORN;
    if (!ts_task_conceive(child, parent, &supervisor->error))
        return;
    ts_tracee_resume(parent->tid, TS_RUN_FREELY, 0);
    if (!child->space)
        kill(tid, SIGKILL);
    else if (has_stopped)
        start(supervisor, child, ts_task_start_child);
}

static void on_stopped_task(struct supervisor *supervisor, struct ts_traced_task *task,
                            const struct ts_event *event)
{
    task->space->reader = task->tid;
    if (task->muffled)
        ts_task_unmuffle(task);
    if (event->kind == TS_EVENT_NEW_TASK) {
        on_new_task(supervisor, task, event->other);
    } else if (task->state == TS_TASK_UNBORN) {
        if (event->kind == TS_EVENT_REAL_STOP)
            task->born_stopped = true;
        start(supervisor, task, ts_task_start_child);
    } else {
        if (event->kind != TS_EVENT_SIGNAL)
            ts_task_on_stop(task, event);
        else if (event->signal == SIGTRAP && event->info.si_code == SI_KERNEL &&
                 task->area->thread->request)
            serve(task);
        else
            ts_task_on_signal(task, event);
        if (task->muffled && !supervisor->unmuffle_at)
            supervisor->unmuffle_at = g_get_monotonic_time() + MUFFLE_US;
        check_space(supervisor, task);
    }
}

static void handle(struct supervisor *supervisor, const struct ts_event *event)
{
    struct ts_traced_task *task = find_task(supervisor, event->tid);
    if (event->kind >= TS_EVENT_ENDED) {
        if (event->kind == TS_EVENT_ENDED)
            remove_task(supervisor, event->tid);
    } else if (event->kind == TS_EVENT_EXITING) {
        if (task && task->area)
            ts_task_settle(task);
        (task ? task : add_task(supervisor, event->tid, TS_TASK_EXITING))->state = TS_TASK_EXITING;
        ts_tracee_pass(event);
    } else if (supervisor->ending) {
        if (!task)
            add_task(supervisor, event->tid, TS_TASK_UNANNOUNCED);
        kill(event->tid, SIGKILL);
    } else if (event->kind == TS_EVENT_EXEC) {
        on_exec(supervisor, event);
    } else if (!task) {
        add_task(supervisor, event->tid, TS_TASK_UNANNOUNCED)->born_stopped =
            event->kind == TS_EVENT_REAL_STOP;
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

static void interrupt_if_muffled(void *tid, void *task, void *unused G_GNUC_UNUSED)
{
    if (((struct ts_traced_task *)task)->muffled)
        ts_tracee_interrupt(GPOINTER_TO_INT(tid));
}

/* Does what is due, and returns the microseconds until more will be, or -1. */
static int64_t keep_time(struct supervisor *supervisor)
{
    if (!supervisor->unmuffle_at && !supervisor->announce_at)
        return -1;
    int64_t now = g_get_monotonic_time();
    if (supervisor->unmuffle_at && now >= supervisor->unmuffle_at) {
        g_hash_table_foreach(supervisor->tasks, interrupt_if_muffled, NULL);
        supervisor->unmuffle_at = 0;
    }
    if (supervisor->announce_at && now >= supervisor->announce_at) {
        ts_warn("the command has ended, but its children are still being traced; "
                "Ctrl-C ends them and writes the profile");
        supervisor->announce_at = 0;
    }
    int64_t next = supervisor->unmuffle_at ? supervisor->unmuffle_at : supervisor->announce_at;
    return next ? next - now : -1;
}

/* A child cannot run on without us, so we stay after the command has ended, until we are told. */
static void take_signals(struct supervisor *supervisor)
{
    struct signalfd_siginfo info;
    if (!supervisor->launch.ended)
        ts_launch_relay(&supervisor->launch);
    else
        while (read(supervisor->launch.signals, &info, sizeof info) == sizeof info)
            if (info.ssi_signo == SIGINT || info.ssi_signo == SIGTERM || info.ssi_signo == SIGHUP)
                end_all(supervisor);
}

static bool next_event(struct supervisor *supervisor, struct ts_event *out)
{
    for (;;) {
        int64_t wait = keep_time(supervisor);
        struct timespec timeout = {wait / G_USEC_PER_SEC, wait % G_USEC_PER_SEC * 1000};
        take_signals(supervisor);
        if (ts_supervisor_next(-1, false, out))
            return true;
        if (errno != EAGAIN)
            return false;
        ppoll(&(struct pollfd){.fd = supervisor->launch.signals, .events = POLLIN}, 1,
              wait < 0 ? NULL : &timeout, NULL);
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
        ts_launch_observe(&supervisor->launch, &event);
        if (event.kind == TS_EVENT_ENDED && event.tid == supervisor->launch.pid)
            supervisor->announce_at = g_get_monotonic_time() + PATIENCE_US;
        /* A child whose parent was killed in the middle of its fork can never be started. */
        bool stuck =
            supervisor->launch.ended && !g_hash_table_find(supervisor->tasks, is_announced, NULL);
        if ((supervisor->error || stuck) && !supervisor->ending)
            end_all(supervisor);
    }
    g_autoptr(GList) left = g_hash_table_get_keys(supervisor->tasks);
    for (const GList *tid = left; tid; tid = tid->next)
        remove_task(supervisor, GPOINTER_TO_INT(tid->data));
}

/* Addresses decide a few counts, in hash tables and aligned copies, so they are the same each run
 * where the system allows it. */
static bool launch(struct supervisor *supervisor)
{
    int persona = personality(UINT32_MAX);
    personality(persona | ADDR_NO_RANDOMIZE);
    bool ready =
        ts_launch_init(&supervisor->launch, supervisor->request->arguments, &supervisor->error);
    personality(persona);
    unsigned follow = TS_FOLLOW_THREADS | TS_FOLLOW_PROCESSES | TS_FOLLOW_EXIT | TS_KILL_WITH_US;
    return ready && ts_tracee_seize(supervisor->launch.pid, follow, &supervisor->error);
}

bool ts_trace_x86(const struct ts_trace_request *request, struct ts_profile *profile,
                  struct ts_trace_outcome *outcome, GError **error)
{
    g_autoptr(GHashTable) tasks = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    struct supervisor supervisor = {.request = request, .profile = profile, .tasks = tasks};
    if (launch(&supervisor)) {
        add_task(&supervisor, supervisor.launch.pid, TS_TASK_RUNNING);
        ts_launch_release(&supervisor.launch);
        supervise(&supervisor);
        if (!supervisor.error)
            ts_launch_check(&supervisor.launch, &supervisor.error);
    }
    *outcome = (struct ts_trace_outcome){supervisor.launch.status, supervisor.launch.failure};
    ts_launch_deinit(&supervisor.launch);
    if (supervisor.error)
        g_propagate_error(error, supervisor.error);
    return !supervisor.error;
}
