/* The state of one recording, private to this folder. Only the main thread touches it. That thread
 * also supervises the traced threads, so it does nothing slow: see unwinders.h and saver.h. */
#pragma once

#include "process/restart.h"
#include "record/red_zone.h"
#include "record/rings.h"
#include "record/stop_events.h"
#include "record/unwinders.h"

struct ts_process {
    pid_t pid;
    GQueue threads;
    struct ts_stop_guard guard;

    /* All that exec starts afresh. */
    struct ts_program {
        const struct ts_abi *abi;
        bool examined;
        const char *exemption; /* Once examined, why it must not be traced. */
        bool needs_in_place;   /* Its rules read more than the stack. */
        bool depth_misleads;   /* A stack that looked too deep for a copy was not. */

        bool refused; /* It cannot be put on stops. */
        unsigned failed_threads;
        bool all_on_stops;
        pid_t continue_pending_in; /* While this thread has a SIGCONT pending, we do not stop. */

        GArray *spent_timers; /* int: those of threads that have gone. */
        uint64_t faults;      /* As of the last reading of its mappings. */
        int64_t next_reading;
    } program;
};

/* A stack that also stands for the like samples which were not unwound. */
struct ts_stand_in {
    uint32_t stack, frames;
    bool known, in_place;
    unsigned seen, skipped, pending;
    uint64_t owed;
};

enum { TS_NOT_OPEN = -1, TS_DEPTH_CLASSES = 32 };

/* Jobs hold references (g_rc_box), so it may outlive the thread. */
struct ts_thread {
    struct ts_recorder *recorder;
    struct ts_process *process; /* NULL once it has gone. */
    GList link;
    pid_t tid;
    struct ts_stack_bounds {
        uint64_t top, floor, touched_at; /* Each is 0 until it is needed. */
    } stack;
    uint64_t *event_ids; /* For each CPU, the one event whose samples count. */

    bool traced, held, leaving, exec_again;
    struct ts_event hold; /* While it is held for a job in place. */
    struct ts_restart restart;

    int stop_event, stop_number; /* The number is kept after the descriptor is closed. */
    bool copy_failed, failure_confirmed, for_depth_only, demote;
    uint64_t stops_from, stops_until; /* When its user-mode samples come from stops. */
    struct ts_stop_place {
        uint64_t pc, sp;
    } latest_stops[2];
    uint64_t stop_period;
    unsigned shallow_stops;

    int timer;
    bool timer_refused;
    uint64_t timed_from, timed_until; /* The part of its CPU time that samples stand for. */

    uint64_t stops;
    uint64_t
        credit; /* Towards the next unit of weight. It starts at random, so rounding is fair. */
    struct ts_stand_in *classes; /* TS_DEPTH_CLASSES of them, from the first stop on. */
    struct ts_stand_in *latest_class, wait;
    bool wait_sampled;
    uint64_t wait_runs, stops_at_look;
};

struct ts_recorder {
    const struct ts_record_options *options;
    struct ts_sampled_event event;
    struct ts_profile *profile;
    struct ts_samples *samples;
    struct ts_unwinders *unwinders;
    struct ts_red_zones *red_zones;
    struct ts_rings *rings; /* NULL on timers, and once sampling has ended. */
    bool on_timers;
    GHashTable *threads, *processes;
    bool ending;
    bool events_may_repeat; /* Some thread may have both inherited events and been given them. */
    bool mappings_lost, some_paused;

    uint64_t running_weight; /* Of the samples of running threads. */
    uint64_t dropped;        /* For want of room. */
    uint64_t reported_lost;  /* By the rings, and so counted in the profile already. */
    unsigned stopped_threads, traced_threads, births;
    GPtrArray *notes; /* For the summary. */
    GString *unsampled_threads;
    unsigned unsampled_count;

    size_t latest_snapshot; /* Its size. */
    unsigned stop_spacing;  /* The periods that a stop stands for. */
    unsigned widest_spacing;
    uint64_t stops;
    uint64_t stopped_time; /* The CPU time that stops have stood for since `paced_at`. */
    int64_t paced_at;

    int64_t last_look, next_look;
    uint64_t wall_credit;
};

static inline uint64_t ts_now_ns(void)
{
    return (uint64_t)g_get_monotonic_time() * TS_NS_PER_US;
}

/* threads.c: what is known of each thread and process. */

struct ts_thread *ts_thread_find(const struct ts_recorder *recorder, pid_t tid);
struct ts_thread *ts_thread_get(struct ts_recorder *recorder, pid_t pid, pid_t tid);
void ts_thread_forget(struct ts_thread *thread);
void ts_thread_release(struct ts_thread *thread);
void ts_thread_close_stop_event(struct ts_thread *thread);
void ts_process_forget_program(struct ts_process *process);

/* The threads, held, so that a loop over them may forget some. */
GPtrArray *ts_threads_list(const struct ts_recorder *recorder);

/* The bytes from `sp` to where the thread's frames end, or 0 if it is not on its own stack. */
uint64_t ts_thread_depth(struct ts_thread *thread, uint64_t sp);

/* Gives a stand-in's stack the weight that it is owed, if that stack is known yet. */
void ts_stand_in_settle(struct ts_recorder *recorder, struct ts_stand_in *stand_in);
void ts_thread_settle(struct ts_thread *thread);

/* Adds a sentence to the summary. Only the first few are kept. */
void ts_recorder_note(struct ts_recorder *recorder, const char *format, ...) G_GNUC_PRINTF(2, 3);
void ts_recorder_name_unsampled(struct ts_recorder *recorder, pid_t tid, const char *why);

/* copies.c: the records in the rings. */

bool ts_copies_attach(struct ts_recorder *recorder, pid_t pid, GError **error);
void ts_copies_drain(struct ts_recorder *recorder);
void ts_copies_judge(struct ts_recorder *recorder, const struct ts_job *job);

/* capture.c: the stacks of threads that are standing still. */

void ts_capture_submit(struct ts_thread *thread, struct ts_job *job);

/* Samples a stopped thread, for `amount` of the event. If it leaves the thread `held`, the thread
 * must stay stopped until ts_tracees_let_go. */
void ts_capture_stopped(struct ts_thread *thread, uint64_t amount);

/* Lets the latest sample stand for `amount` more. */
void ts_capture_extend(struct ts_thread *thread, uint64_t amount);

/* A job with the stack of a sleeping thread, or NULL. */
struct ts_job *ts_capture_waiting(struct ts_thread *thread, const struct ts_task_wait *wait);

/* Takes in the jobs that are done or, with `all`, waits for every one. */
void ts_capture_collect(struct ts_recorder *recorder, bool all);

/* stops.c: moving threads between copies and stops. */

void ts_stops_begin(struct ts_thread *thread);
void ts_stops_begin_all(struct ts_recorder *recorder, struct ts_process *process);
void ts_stops_copy_failed(struct ts_thread *thread, bool for_depth);
void ts_stops_sample(struct ts_thread *thread);
void ts_stops_check_continue(struct ts_thread *thread);
void ts_stops_pace(struct ts_recorder *recorder, int64_t now);
void ts_stops_resume_paused(struct ts_recorder *recorder);

/* tracees.c: what traced threads report. */

bool ts_tracees_seize(struct ts_thread *thread, GError **error);
const char *ts_tracees_exemption(struct ts_process *process);
void ts_tracees_handle(struct ts_recorder *recorder, struct ts_event *event);
void ts_tracees_let_go(struct ts_thread *thread);

/* Stops sampling, and has each thread detached when it next stops. */
void ts_tracees_end(struct ts_recorder *recorder);

/* Whether we could now exit and leave no trace. If not, it hurries the threads along. */
bool ts_tracees_settled(struct ts_recorder *recorder);

/* timers.c: sampling where there are no perf events. */

bool ts_timers_attach(struct ts_recorder *recorder, pid_t pid, GError **error);
bool ts_timers_sent(const struct ts_event *event);
void ts_timers_sample(struct ts_thread *thread, const struct ts_event *event);
void ts_timers_read_mappings(struct ts_thread *thread);

/* Whether some thread of the process must stop, for timers to be made or deleted. */
bool ts_timers_have_work(const struct ts_recorder *recorder, const struct ts_process *process);
void ts_timers_work(struct ts_thread *thread, struct ts_event *event);
void ts_timers_ask_for_stop(struct ts_process *process);
void ts_timers_note_exit(struct ts_thread *thread);
void ts_timers_check_blocked(struct ts_thread *thread);

/* The time between samples that the kernel's tick allows. */
uint64_t ts_timers_period(const struct ts_recorder *recorder);

/* waits.c: threads that are asleep. */

void ts_waits_look_at(struct ts_thread *thread, uint64_t weight);
void ts_waits_look(struct ts_recorder *recorder, int64_t now);

/* account.c: what the profile says about how it was made. */

/* The CPU time of a live process, if `pid` is not 0, and of our children that have ended. */
uint64_t ts_account_cpu_time(pid_t pid);
void ts_account(struct ts_recorder *recorder, uint64_t duration_ns, uint64_t cpu_ns);
