#include "record/session.h"

#include "record/contexts.h"
#include "record/priority.h"
#include "record/tracees.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

static const uint64_t SHORTEST_REST = TS_NS_PER_MS, LONGEST_REST = 32 * TS_NS_PER_MS;

struct session {
    struct ts_recorder *recorder;
    struct ts_profiles *profiles;
    struct ts_launch *launch;
    struct ts_priority priority;
    int signals; /* Those that end the recording, and SIGCHLD where nothing was launched. */
    pid_t parent;
    uint64_t next_round, deadline, next_life_check;
    unsigned missed_files;
    uint64_t hurry_until;
    bool asked_to_end, saved;
    GError *failure; /* Of the last save. */
};

int ts_session_watch_signals(bool has_command, GError **error)
{
    static const int when_attached[] = {SIGCHLD, SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGTSTP};
    sigset_t watched, blocked;
    sigemptyset(&watched);
    sigaddset(&watched, TS_FAREWELL);
    for (size_t i = 0; !has_command && i < G_N_ELEMENTS(when_attached); i++)
        sigaddset(&watched, when_attached[i]);
    blocked = watched;
    sigaddset(&blocked, SIGTTOU);
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGXFSZ);
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    signal(SIGCHLD, SIG_DFL);
    int signals = signalfd(-1, &watched, SFD_CLOEXEC | SFD_NONBLOCK);
    if (signals < 0)
        ts_set_errno_error(error, "cannot watch for signals");
    return signals;
}

static bool in_progress(const struct session *session)
{
    return !session->asked_to_end && !(session->launch && session->launch->ended);
}

static bool targets_have_ended(struct session *session)
{
    enum { LIFE_CHECK_MS = 50 };
    const struct ts_recorder *recorder = session->recorder;
    if (recorder->options->scope != TS_SCOPE_PROCESSES || recorder->now < session->next_life_check)
        return false;
    session->next_life_check = recorder->now + LIFE_CHECK_MS * TS_NS_PER_MS;
    for (guint i = 0; i < recorder->options->pids->len; i++)
        if (ts_process_lives(g_array_index(recorder->options->pids, pid_t, i)))
            return false;
    return true;
}

static void drain_sources(struct ts_recorder *recorder)
{
    for (unsigned kind = 0; kind < TS_SOURCE_KINDS; kind++)
        if (recorder->sources[kind])
            recorder->sources[kind]->source.type->drain(&recorder->sources[kind]->source);
}

/* A configure script or a test suite deletes each program as soon as it has run. Once we have been
 * too late to open one, more are likely to follow. */
static bool files_are_short_lived(struct session *session)
{
    enum { HURRY_SECONDS = 10 };
    const struct ts_recorder *recorder = session->recorder;
    unsigned missed = ts_samples_missed_files(recorder->samples);
    if (missed != session->missed_files)
        session->hurry_until = recorder->now + HURRY_SECONDS * TS_NS_PER_SECOND;
    session->missed_files = missed;
    return recorder->now < session->hurry_until;
}

/* Returns how long the next round can wait. */
static uint64_t run_round(struct session *session)
{
    struct ts_recorder *recorder = session->recorder;
    drain_sources(recorder);
    ts_priority_review(&session->priority, recorder);
    session->asked_to_end |= recorder->now >= session->deadline || targets_have_ended(session);
    if (in_progress(session))
        ts_profiles_tick(session->profiles);
    uint64_t rest = ts_tracees_tick(recorder);
    rest =
        MIN(rest, MIN(ts_profiles_patience(session->profiles), session->deadline - recorder->now));
    TS_EACH_WITH_HOOK (sampler, recorder, patience) {
        uint64_t patience = sampler->hooks->patience(sampler);
        rest = MIN(rest, patience);
    }
    return files_are_short_lived(session) ? SHORTEST_REST
                                          : CLAMP(rest, SHORTEST_REST, LONGEST_REST);
}

static void serve_children(struct session *session)
{
    /* So many at a time, lest busy threads keep us from the rings and the clock. */
    enum { ROUND = 64 };
    struct ts_event event;
    int served = 0;
    for (; served < ROUND && ts_supervisor_next(-1, false, &event); served++) {
        ts_tracees_handle(session->recorder, &event);
        if (session->launch)
            ts_launch_observe(session->launch, &event);
    }
    if (served == ROUND)
        kill(getpid(), SIGCHLD);
    else if (session->recorder->latest_snapshot)
        ts_unwinders_preallocate(session->recorder->unwinders, session->recorder->latest_snapshot);
}

/* Ctrl-Z is dropped where we only attached: stopping us would stall the process. */
static void read_signals(struct session *session)
{
    struct signalfd_siginfo signals[8];
    ssize_t size = read(session->signals, signals, sizeof signals);
    for (ssize_t i = 0; i < size / (ssize_t)sizeof *signals; i++)
        session->asked_to_end |= signals[i].ssi_signo != SIGCHLD && signals[i].ssi_signo != SIGTSTP;
}

static void join_saver(struct session *session)
{
    session->saved = session->profiles->saver.saving == TS_SAVE_FINAL;
    if (session->saved)
        ts_saver_join(&session->profiles->saver, &session->failure);
    else
        ts_profiles_join(session->profiles);
}

/* Waits for something to do, at most until the next round, and does it. */
static void turn(struct session *session)
{
    struct ts_recorder *recorder = session->recorder;
    const struct ts_source *first = &recorder->sources[recorder->plan.first]->source;
    bool sampling = !recorder->ending;
    enum { COMMAND, SIGNALS, SAMPLES, UNWINDERS, SAVER, COUNT };
    struct pollfd waits[COUNT] = {
        [COMMAND] = {session->launch ? session->launch->signals : -1, POLLIN, 0},
        [SIGNALS] = {session->signals, POLLIN, 0},
        [SAMPLES] = {sampling && first->type->descriptor ? first->type->descriptor(first) : -1,
                     POLLIN, 0},
        [UNWINDERS] = {ts_unwinders_descriptor(recorder->unwinders), POLLIN, 0},
        [SAVER] = {session->profiles->saver.done, POLLIN, 0},
    };
    uint64_t rest = ts_excess(session->next_round, ts_now());
    ppoll(waits, COUNT,
          session->next_round == UINT64_MAX ? NULL : &(struct timespec){0, (long)rest}, NULL);
    if (waits[COMMAND].revents)
        ts_launch_relay(session->launch);
    if (waits[SIGNALS].revents)
        read_signals(session);
    if (waits[COMMAND].revents || waits[SIGNALS].revents)
        serve_children(session);
    if (waits[SAVER].revents)
        join_saver(session);
    if (sampling && (waits[SAMPLES].revents || ts_now() >= session->next_round)) {
        rest = run_round(session);
        session->next_round = ts_now() + rest;
    }
    ts_unwinders_collect(recorder->unwinders);
}

static uint64_t ns_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * TS_NS_PER_SECOND + (uint64_t)time.tv_usec * TS_NS_PER_US;
}

/* Events on threads leave a process as it starts to exit, and never reach one that we may not
 * watch. The kernel's own sum has all of that. */
static void account_for_unseen_time(struct ts_recorder *recorder)
{
    enum { NEGLIGIBLE_PART = 50, NEGLIGIBLE_PERIODS = 5 };
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    uint64_t used = ns_of(usage.ru_utime) + ns_of(usage.ru_stime);
    uint64_t unseen = ts_excess(used, recorder->cpu_accounted);
    if (unseen < used / NEGLIGIBLE_PART + NEGLIGIBLE_PERIODS * ts_clock_period(recorder))
        return;
    ts_add_not_sampled(recorder, recorder->command, recorder->command,
                       (struct ts_share){ts_clock_metric(recorder), NULL, recorder->now, unseen});
    if (unseen > used / 2 && !recorder->unsampled_count)
        ts_recorder_note(recorder, "Most of the time was in processes that we could not watch. A "
                                   "program that is set-ID or cannot be read needs root.");
}

static void note_survivors(struct ts_recorder *recorder)
{
    struct ts_task_status status, example = {0};
    unsigned count = 0;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *pid; g_hash_table_iter_next(&processes, &pid, NULL);) {
        if (!ts_process_lives(GPOINTER_TO_INT(pid)) ||
            !ts_task_status(GPOINTER_TO_INT(pid), &status))
            continue;
        if (!count++ || status.pid < example.pid)
            example = status;
    }
    if (count)
        ts_recorder_note(recorder,
                         "The recording ended with the command, but %s%s outlived it; record that "
                         "with -p %d.",
                         example.name, count > 1 ? " and other processes" : "", example.pid);
}

static void stop_sampling(struct session *session)
{
    struct ts_recorder *recorder = session->recorder;
    struct ts_source *first = &recorder->sources[recorder->plan.first]->source;
    if (first->type->stop)
        first->type->stop(first);
    drain_sources(recorder);
    recorder->ending = true;
    ts_tracees_end(recorder);
    ts_profiles_flush(session->profiles);
    if (recorder->options->scope == TS_SCOPE_COMMAND && session->launch->ended) {
        note_survivors(recorder);
        if (recorder->plan.first != TS_SOURCE_BPF && recorder->events.clock >= 0)
            account_for_unseen_time(recorder);
    }
    ts_unwinders_finish(recorder->unwinders);
}

static void release_program(struct session *session)
{
    uint64_t unhurried = ts_now() + TS_NS_PER_SECOND, deadline = unhurried + 2 * TS_NS_PER_SECOND;
    while (!ts_tracees_settled(session->recorder, ts_now() > unhurried) && ts_now() < deadline) {
        session->next_round = ts_now() + SHORTEST_REST;
        turn(session);
    }
    serve_children(session);
    session->next_round = UINT64_MAX;
}

/* Threads that are still traced are served while we save. */
static bool save(struct session *session, GError **error)
{
    while (ts_saver_busy(&session->profiles->saver))
        turn(session);
    ts_profiles_close(session->profiles);
    while (!session->saved)
        turn(session);
    if (session->failure)
        g_propagate_error(error, session->failure);
    return !session->failure;
}

static bool start_sources(struct ts_recorder *recorder, GError **error)
{
    for (unsigned kind = 0; kind < TS_SOURCE_KINDS; kind++) {
        struct ts_source *source =
            recorder->sources[kind] ? &recorder->sources[kind]->source : NULL;
        if (source && source->type->start && !source->type->start(source, error))
            return false;
    }
    return true;
}

bool ts_session_run(struct ts_profiles *profiles, int signals, GError **error)
{
    struct ts_recorder *recorder = profiles->recorder;
    struct ts_launch *launch = recorder->launch;
    struct session session = {.recorder = recorder,
                              .profiles = profiles,
                              .launch = launch,
                              .signals = signals,
                              .parent = getppid()};
    double seconds = recorder->options->seconds;
    session.priority.privileged = ts_priority_raise_thread();
    ts_profiles_start(profiles);
    if (!start_sources(recorder, error))
        return false;
    if (recorder->options->scope == TS_SCOPE_COMMAND)
        ts_profiles_start(profiles); /* Nothing has happened while the sources started. */
    session.deadline =
        seconds ? recorder->started + (uint64_t)(seconds * (double)TS_NS_PER_SECOND) : UINT64_MAX;
    if (launch)
        ts_launch_release(launch);
    while (in_progress(&session))
        turn(&session);
    stop_sampling(&session);
    release_program(&session);
    if (launch && launch->ended && !ts_launch_check(launch, error))
        return false;
    bool saved = save(&session, error);

    /* A command that outlasts -d still gives us its status, unless nobody is left to hear it. */
    while (launch && !launch->ended && getppid() == session.parent)
        turn(&session);
    return saved;
}
