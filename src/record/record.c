/* Starts a recording, runs its loop, and ends it. */
#include "record/recorder.h"

#include "process/launch.h"
#include "record/saver.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* A thread that copies fail loses its samples until we next read the rings. So we read them after
 * each small part of the samples so far: at once in a short run, and in cheap batches later. */
enum { LOSS_SHARE = 400, SHORTEST_TICK_US = 1000, LONGEST_TICK_US = 16000, IDLE_TICK_US = 4000 };
enum { IDLE_AFTER_US = 50000, LIFE_CHECK_US = 50000, PATIENCE_US = 2 * G_USEC_PER_SEC };
enum { USUAL_DESCRIPTORS = 1000, FAREWELL = SIGPWR };

struct session {
    struct ts_recorder recorder;
    struct ts_results *results;
    struct ts_saver saver;
    struct ts_launch launch;
    bool launched;
    pid_t pid, parent;

    int signals; /* Those that end the recording, and SIGCHLD where nothing was launched. */
    int ticker;
    int64_t tick_us, started, next_life_check, last_active;
    uint64_t weight_at_tick, cpu_before, cpu_latest;
    bool asked_to_end;
};

static bool in_progress(const struct session *session)
{
    return !session->asked_to_end && !(session->launched && session->launch.ended);
}

static uint64_t cpu_time(struct session *session)
{
    if (session->recorder.rings)
        return ts_rings_totals(session->recorder.rings).events;
    uint64_t now = ts_account_cpu_time(session->launch.ended ? 0 : session->pid);
    session->cpu_latest = MAX(session->cpu_latest, now);
    return session->cpu_latest - MIN(session->cpu_before, session->cpu_latest);
}

static void account(struct session *session)
{
    ts_account(&session->recorder,
               (uint64_t)(g_get_monotonic_time() - session->started) * TS_NS_PER_US,
               cpu_time(session));
}

static bool has_ended(pid_t pid)
{
    struct ts_task_status status;
    if (!ts_task_status(pid, &status))
        return true;
    g_autoptr(GArray) threads = status.state == 'Z' ? ts_task_list(pid, NULL) : NULL;
    return status.state == 'Z' && (!threads || threads->len <= 1);
}

static void set_tick(struct session *session, int64_t now)
{
    const struct ts_recorder *recorder = &session->recorder;
    int64_t period_us = TS_NS_PER_SECOND / TS_NS_PER_US / recorder->options->frequency;
    int64_t wanted =
        MIN((int64_t)recorder->running_weight * period_us / LOSS_SHARE, LONGEST_TICK_US);
    if (recorder->running_weight != session->weight_at_tick)
        session->last_active = now;
    session->weight_at_tick = recorder->running_weight;
    if (recorder->options->capture == TS_CAPTURE_COPY || !recorder->rings)
        wanted = LONGEST_TICK_US;
    if (now - session->last_active > IDLE_AFTER_US)
        wanted = MAX(wanted, IDLE_TICK_US);
    if (recorder->options->wall)
        wanted = MIN(wanted, MAX(period_us, recorder->next_look - now));
    if (recorder->ending || wanted < SHORTEST_TICK_US)
        wanted = SHORTEST_TICK_US;
    /* The nearest power of two, so that the timer is seldom set and keeps no step with the rate. */
    wanted = (int64_t)1 << g_bit_storage(wanted * 3 / 4);
    if (wanted == session->tick_us)
        return;
    session->tick_us = wanted;
    struct timespec tick = {.tv_nsec = wanted * TS_NS_PER_US};
    timerfd_settime(session->ticker, 0, &(struct itimerspec){tick, tick}, NULL);
}

static void tick(struct session *session)
{
    struct ts_recorder *recorder = &session->recorder;
    int64_t now = g_get_monotonic_time();
    double seconds = recorder->options->seconds;
    ts_copies_drain(recorder);
    ts_waits_look(recorder, now);
    ts_unwinders_start(recorder->unwinders, now);
    ts_stops_pace(recorder, now);
    ts_stops_resume_paused(recorder);
    session->asked_to_end |=
        seconds && (double)(now - session->started) >= seconds * G_USEC_PER_SEC;
    if (!session->launched && now >= session->next_life_check) {
        session->next_life_check = now + LIFE_CHECK_US;
        session->asked_to_end |= has_ended(session->pid);
        if (!recorder->rings)
            cpu_time(session); /* It cannot be had once the process has gone. */
    }
    if (in_progress(session) && ts_saver_due(&session->saver, now)) {
        account(session);
        ts_saver_start(&session->saver, false);
    }
}

static void serve_children(struct session *session)
{
    /* So many at a time, lest busy threads keep us from the rings and the clock. */
    enum { ROUND = 64 };
    struct ts_event event;
    int served = 0;
    for (; served < ROUND && ts_supervisor_next(-1, false, &event); served++) {
        ts_tracees_handle(&session->recorder, &event);
        if (session->launched)
            ts_launch_observe(&session->launch, &event);
    }
    if (served == ROUND)
        kill(getpid(), SIGCHLD);
    else
        ts_unwinders_stock(session->recorder.unwinders, session->recorder.latest_snapshot);
}

/* Ctrl-Z is dropped where we only attached: stopping us would stall the process. */
static void read_signals(struct session *session)
{
    struct signalfd_siginfo signals[8];
    ssize_t size = read(session->signals, signals, sizeof signals);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *signals; i++)
        session->asked_to_end |= signals[i].ssi_signo != SIGCHLD && signals[i].ssi_signo != SIGTSTP;
}

static void reset(int counter)
{
    eventfd_t count;
    eventfd_read(counter, &count);
}

/* Waits for something to do, and does it. */
static void turn(struct session *session)
{
    struct ts_recorder *recorder = &session->recorder;
    enum { COMMAND, SIGNALS, TICKER, RINGS, UNWINDERS, SAVER, COUNT };
    struct pollfd sources[COUNT] = {
        [COMMAND] = {session->launched ? session->launch.signals : -1, POLLIN, 0},
        [SIGNALS] = {session->signals, POLLIN, 0},
        [TICKER] = {session->ticker, POLLIN, 0},
        [RINGS] = {recorder->rings ? ts_rings_descriptor(recorder->rings) : -1, POLLIN, 0},
        [UNWINDERS] = {ts_unwinders_descriptor(recorder->unwinders), POLLIN, 0},
        [SAVER] = {session->saver.done, POLLIN, 0},
    };
    poll(sources, COUNT, -1);
    if (sources[COMMAND].revents)
        ts_launch_relay(&session->launch);
    if (sources[SIGNALS].revents)
        read_signals(session);
    if (sources[COMMAND].revents || sources[SIGNALS].revents)
        serve_children(session);
    if (sources[UNWINDERS].revents)
        reset(sources[UNWINDERS].fd);
    if (sources[TICKER].revents)
        reset(session->ticker);
    ts_capture_collect(recorder, false);
    if ((sources[TICKER].revents || sources[RINGS].revents) && !recorder->ending)
        tick(session);
    if (sources[TICKER].revents)
        set_tick(session, g_get_monotonic_time());
    if (sources[SAVER].revents)
        ts_saver_join(&session->saver);
}

static bool watch_signals(struct session *session, GError **error)
{
    static const int when_attached[] = {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP};
    sigset_t watched, blocked;
    sigemptyset(&watched);
    sigaddset(&watched, FAREWELL);
    for (size_t i = 0; !session->launched && i < G_N_ELEMENTS(when_attached); i++)
        sigaddset(&watched, when_attached[i]);
    blocked = watched;
    sigaddset(&blocked, SIGTTOU);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_DFL);
    session->signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    session->ticker = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    return (session->signals >= 0 && session->ticker >= 0) ||
           ts_fail_errno(error, "cannot watch for signals");
}

/* Each thread that we attach to takes a descriptor for each CPU. Once we have threads ourselves,
 * the kernel takes some 15 ms whenever the table of descriptors grows, so it is grown now. */
static void make_room_for_descriptors(int any)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int high = fcntl(any, F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS);
    if (high >= 0)
        close(high);
}

/* Otherwise an output could take the place of a closed standard error, and get the summary. */
static void fill_standard_streams(void)
{
    int spare;
    while ((spare = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && spare <= STDERR_FILENO) {}
    if (spare >= 0)
        close(spare);
}

static char *describe_command(const struct session *session)
{
    if (session->launched)
        return g_strjoinv(" ", (char **)session->recorder.options->command);
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", session->pid);
    char *words = NULL;
    size_t size = 0;
    g_file_get_contents(path, &words, &size, NULL);
    for (size_t i = 0; i + 1 < size; i++)
        if (!words[i])
            words[i] = ' ';
    return words;
}

static void recorder_init(struct session *session)
{
    struct ts_recorder *recorder = &session->recorder;
    g_autofree char *command = describe_command(session);
    recorder->profile = ts_profile_create("samples");
    recorder->profile->run.command = ts_profile_string(recorder->profile, command);
    recorder->profile->run.start_ns = (uint64_t)g_get_real_time() * TS_NS_PER_US;
    recorder->samples =
        ts_samples_create(&(struct ts_samples_options){.live = true}, recorder->profile);
    recorder->unwinders = ts_unwinders_create(recorder->samples);
    recorder->red_zones = ts_red_zones_create();
    recorder->threads = g_hash_table_new(NULL, NULL);
    recorder->processes = g_hash_table_new(NULL, NULL);
    recorder->notes = g_ptr_array_new_with_free_func(g_free);
    recorder->unsampled_threads = g_string_new(NULL);
    ts_saver_init(&session->saver, session->results, recorder->samples, recorder->profile);
}

static void forget_threads(struct ts_recorder *recorder)
{
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++)
        ts_thread_forget(threads->pdata[i]);
}

static void recorder_deinit(struct session *session)
{
    struct ts_recorder *recorder = &session->recorder;
    ts_capture_collect(recorder, true);
    forget_threads(recorder);
    ts_saver_deinit(&session->saver);
    ts_unwinders_destroy(recorder->unwinders);
    ts_red_zones_destroy(recorder->red_zones);
    ts_samples_destroy(recorder->samples);
    ts_profile_destroy(recorder->profile);
    g_hash_table_unref(recorder->threads);
    g_hash_table_unref(recorder->processes);
    g_ptr_array_unref(recorder->notes);
    g_string_free(recorder->unsampled_threads, true);
}

static bool start_with_perf(struct session *session, GError **error)
{
    struct ts_recorder *recorder = &session->recorder;
    bool stops = recorder->options->capture == TS_CAPTURE_STOP;
    bool kernel = ts_rings_probe(&recorder->event, true) == 0;
    if (!kernel)
        ts_recorder_note(recorder, "Time in the kernel was not sampled: that needs CAP_PERFMON, or "
                                   "kernel.perf_event_paranoid at 1 or less.");
    recorder->rings = ts_rings_create(&recorder->event, kernel, error);
    if (!recorder->rings)
        return false;
    if (!session->launched) {
        if (!ts_copies_attach(recorder, session->pid, error))
            return false;
        if (stops)
            ts_stops_begin_all(
                recorder, g_hash_table_lookup(recorder->processes, GINT_TO_POINTER(session->pid)));
        return true;
    }
    if (!ts_rings_cover(recorder->rings, session->pid, TS_COVER_FROM_EXEC)) {
        g_autofree char *why = ts_perf_refusal(&recorder->event, errno);
        return ts_fail(error, "%s", why);
    }
    if (stops) /* If this is denied, the summary will say so. */
        ts_tracees_seize(ts_thread_get(recorder, session->pid, session->pid), NULL);
    return true;
}

static bool start_with_timers(struct session *session, const char *refusal, GError **error)
{
    struct ts_recorder *recorder = &session->recorder;
    g_autoptr(GError) denial = NULL;
    ts_recorder_note(recorder, "Timers were used, and show no kernel frames, because %s.", refusal);
    recorder->on_timers = true;
    session->cpu_before = ts_account_cpu_time(session->pid);
    if (session->launched
            ? ts_tracees_seize(ts_thread_get(recorder, session->pid, session->pid), &denial)
            : ts_timers_attach(recorder, session->pid, &denial))
        return true;
    return ts_fail(error, "%s. Sampling without them failed too: %s", refusal, denial->message);
}

static void stop_sampling(struct session *session)
{
    struct ts_recorder *recorder = &session->recorder;
    if (recorder->rings)
        ts_rings_disable(recorder->rings);
    ts_copies_drain(recorder);
    ts_tracees_end(recorder);
    ts_copies_drain(recorder);
    ts_capture_collect(recorder, true);
    uint64_t lost = recorder->rings ? ts_rings_totals(recorder->rings).lost : 0;
    recorder->dropped += lost - MIN(lost, recorder->reported_lost);
    account(session);
    g_clear_pointer(&recorder->rings, ts_rings_destroy);
}

static void release_program(struct session *session)
{
    int64_t deadline = g_get_monotonic_time() + PATIENCE_US;
    set_tick(session, 0);
    while (!ts_tracees_settled(&session->recorder) && g_get_monotonic_time() < deadline)
        turn(session);
    serve_children(session);
}

static bool save(struct session *session, GError **error)
{
    while (ts_saver_busy(&session->saver))
        turn(session);
    ts_saver_start(&session->saver, true);
    timerfd_settime(session->ticker, 0, &(struct itimerspec){0}, NULL);
    while (ts_saver_busy(&session->saver))
        turn(session);
    return ts_saver_check(&session->saver, error);
}

static bool record(struct session *session, GError **error)
{
    session->started = session->last_active = g_get_monotonic_time();
    session->recorder.last_look = session->recorder.paced_at = session->started;
    set_tick(session, session->started);
    if (session->launched)
        ts_launch_release(&session->launch);
    while (in_progress(session))
        turn(session);
    stop_sampling(session);
    release_program(session);
    if (session->launched && session->launch.ended && !ts_launch_check(&session->launch, error))
        return false;
    ts_unwinders_retire(session->recorder.unwinders);
    bool saved = save(session, error);

    /* A command that outlasts -d still gives us its status, unless nobody is left to hear it. */
    while (session->launched && !session->launch.ended && getppid() == session->parent)
        turn(session);
    return saved;
}

static bool find_process(struct session *session, pid_t id, GError **error)
{
    struct ts_task_status status;
    if (!ts_task_status(id, &status) || has_ended(status.pid))
        return ts_fail(error, "there is no process %d", id);
    session->pid = status.pid;
    return true;
}

/* `refusal` says why perf events are denied, or is NULL. */
static bool run(struct session *session, const char *refusal, GError **error)
{
    const struct ts_record_options *options = session->recorder.options;
    session->parent = getppid();
    if (session->launched ? !ts_launch_init(&session->launch, options->command, error)
                          : !find_process(session, options->pid, error))
        return false;
    if (session->launched)
        session->pid = session->launch.pid;
    fill_standard_streams();
    g_autoptr(ts_results) results = ts_results_create(options->output, TS_RESULT_STACKS, error);
    if (!results || !watch_signals(session, error))
        return false;
    session->results = results;
    make_room_for_descriptors(session->ticker);
    recorder_init(session);
    bool recorded =
        (refusal ? start_with_timers(session, refusal, error) : start_with_perf(session, error)) &&
        record(session, error);
    recorder_deinit(session);
    if (session->recorder.rings)
        ts_rings_destroy(session->recorder.rings);
    return recorded;
}

/* Timers are made by calls injected into the program, which must not be left half done. And a
 * service should not see the EINTR that a stop with no tracer would give it. So the work moves to a
 * child, which outlives a SIGKILL of this process and then ends the recording in good order. */
static bool shield(const struct ts_record_options *options, GError **error)
{
    if (!ts_launch_shield(FAREWELL, error))
        return false;
    if (!options->command)
        setpgid(0, 0);
    return true;
}

bool ts_record(const struct ts_record_options *options, struct ts_record_outcome *outcome,
               GError **error)
{
    struct session session = {.recorder.options = options, .launched = options->command};
    *outcome = (struct ts_record_outcome){0};
    if (!ts_sampled_event_init(&session.recorder.event, options, error))
        return false;
    int cause = ts_rings_probe(&session.recorder.event, false);
    g_autofree char *refusal = cause ? ts_perf_refusal(&session.recorder.event, cause) : NULL;
    if (refusal && (!session.recorder.event.is_clock || options->capture == TS_CAPTURE_COPY))
        return ts_fail(error, "%s", refusal);
    if ((refusal || !options->command) && !shield(options, error))
        return false;
    bool recorded = run(&session, refusal, error);
    *outcome = (struct ts_record_outcome){session.launch.status, session.launch.failure};
    if (session.launched)
        ts_launch_deinit(&session.launch);
    return recorded;
}
