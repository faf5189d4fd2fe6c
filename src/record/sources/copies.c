#include "record/sources/copies.h"

#include "process/memory.h"
#include "profile/profile.h"
#include "record/news.h"
#include "record/priority.h"
#include "record/red_zone.h"
#include "record/sources/copy_events.h"
#include "record/sources/stops.h"
#include "record/sources/timers.h"
#include "record/sources/waits.h"
#include "record/stack_bounds.h"
#include "record/targets.h"

#include <unistd.h>

/* Threads that are born while we attach may or may not inherit events, so we look again. */
enum { ATTACH_ROUNDS = 4 };

enum copy_flags {
    LOOKED_DEEP = 1, /* By the stack's bounds, it cannot fit. */
    HOLE_MENDED = 2, /* It may end at an untouched page, which has been touched since. */
    IN_KERNEL = 4,
};

struct copies_source {
    struct ts_sampler sampler;
    struct ts_copy_events events;
    struct ts_news news;
    struct ts_red_zones *red_zones;
    GArray *ended; /* pid_t: processes whose events have ended in this round. */
    uint64_t samples, last_sampled;
    uint64_t lost, dropped;              /* For want of room in the rings, and for the unwinders. */
    uint64_t lost_before[TS_MAX_EVENTS]; /* Those that the profile has been told of. */
};

struct copies_thread {
    uint64_t *event_ids;            /* For each CPU and event, the one whose samples count. */
    struct ts_held_context *latest; /* Of its CPU time. */
    bool anchored, failed, confirmed;
    int anchor;
    uint64_t cut_in_kernel;
};

struct copies_process {
    bool depth_misleads; /* A stack that looked too deep for a copy was not. */
};

static struct copies_thread *state_of(struct ts_thread *thread)
{
    return ts_state(thread->states, TS_SOURCE_COPIES, sizeof(struct copies_thread));
}

static struct copies_process *process_state(const struct ts_thread *thread)
{
    return ts_state(thread->process->states, TS_SOURCE_COPIES, sizeof(struct copies_process));
}

static bool is_per_thread(const struct ts_recorder *recorder)
{
    return !ts_scope_is_wide(recorder->options->scope);
}

/* Verdicts on copies. */

static void leave_for_stops(struct ts_thread *thread, bool for_depth)
{
    state_of(thread)->failed = true;
    ts_stops_copy_failed(thread, for_depth);
}

/* A sample in the kernel may have no user stack for reasons that say nothing of the next: the
 * thread is in exec, or is growing its stack. */
static void judge(const struct ts_held_context *stack, const struct ts_sample *sample)
{
    enum { FEWEST_CUT_IN_KERNEL = 4 };
    struct ts_thread *thread = stack->thread;
    if (!thread->process)
        return;
    struct copies_thread *state = state_of(thread);
    enum ts_stack_end end = sample->unwound.end;
    if (sample->tag & LOOKED_DEEP && (end == TS_END_ROOT || end == TS_END_COROUTINE) &&
        !state->confirmed) {
        process_state(thread)->depth_misleads = true;
        ts_stops_not_needed(thread);
    }
    if (!sample->unwound.copy_failed || sample->tag & HOLE_MENDED)
        return;
    if (!(sample->tag & IN_KERNEL)) {
        state->confirmed = true;
        leave_for_stops(thread, sample->tag & LOOKED_DEEP);
    } else if (sample->stack.size && (int)sample->metric == thread->recorder->events.clock &&
               ++state->cut_in_kernel >= FEWEST_CUT_IN_KERNEL) {
        uint64_t cut = state->cut_in_kernel * ts_clock_period(thread->recorder);
        if (ts_policy_times_kernel(ts_excess(thread->cpu_accounted, cut), cut))
            ts_timers_want(thread->recorder, thread->process);
    }
}

/* The top of the stack is that of the program which runs now, and a sample may be from before or
 * during an exec. */
static bool is_too_deep(struct ts_thread *thread, uint64_t sp, uint64_t depth)
{
    uint8_t byte;
    return depth > TS_COPY_SIZE && !process_state(thread)->depth_misleads &&
           (state_of(thread)->failed || ts_remote_read(thread->tid, sp, &byte, 1));
}

/* Later, what is lost while an unwinder catches up is too small a share to matter. */
static bool needs_red_zone(struct copies_source *copies, const struct ts_sample *sample)
{
    enum { EARLY_SAMPLES = 5000 };
    return copies->samples < EARLY_SAMPLES && !(sample->tag & IN_KERNEL) &&
           copies->sampler.recorder->sources[TS_SOURCE_STOPS] &&
           ts_red_zone_holds_frame(copies->red_zones, sample->task, sample->registers.pc);
}

/* Samples. */

static uint64_t user_register(const struct ts_perf_record *record, unsigned wanted)
{
    const struct ts_register_layout *layout = &ts_abi_native()->perf;
    struct ts_reader words = record->sample.registers;
    for (unsigned i = 0; i < layout->count; i++) {
        uint64_t word = record->layout->user_registers & TS_BIT(i) ? ts_read(&words, 8) : 0;
        if (layout->slots[i] == wanted)
            return word;
    }
    return 0;
}

static uint8_t *keep(struct ts_reader *reader, uint8_t *room)
{
    size_t size = ts_reader_left(reader);
    if (size)
        memcpy(room, reader->at, size);
    *reader = ts_reader_of(room, size, reader->big_endian);
    return room + size;
}

/* The kernel copies on past the thread's frames, which end at `depth` if that is not 0. */
static struct ts_sample *sample_of(struct ts_unwinders *unwinders, struct ts_perf_record record,
                                   uint64_t depth)
{
    struct ts_perf_sample *copy = &record.sample;
    if (depth && depth + sizeof(uint64_t) < ts_reader_left(&copy->stack))
        copy->stack.end = copy->stack.at + depth + sizeof(uint64_t);
    struct ts_sample *sample =
        ts_unwinders_new_sample(unwinders, record.pid, record.tid,
                                ts_reader_left(&copy->chain) + ts_reader_left(&copy->stack));
    if (!sample)
        return NULL;
    keep(&copy->stack, keep(&copy->chain, ts_sample_room(sample)));
    ts_sample_from_record(sample, &record);
    sample->tag = ts_perf_record_in_kernel(&record) ? IN_KERNEL : 0;
    return sample;
}

/* A thread that was born while we attached may have inherited events and been given them too. */
static bool is_repeat(struct ts_thread *thread, const struct ts_perf_record *record, unsigned event)
{
    const struct ts_recorder *recorder = thread->recorder;
    struct copies_thread *state = state_of(thread);
    size_t cpus = (size_t)ts_cpu_at(&recorder->cpus, recorder->cpus.online->len - 1)->number + 1;
    if (recorder->options->scope != TS_SCOPE_PROCESSES || record->cpu >= cpus)
        return false;
    if (!state->event_ids)
        state->event_ids = g_new0(uint64_t, cpus * recorder->events.count);
    uint64_t *id = &state->event_ids[record->cpu * recorder->events.count + event];
    if (!*id)
        *id = record->id;
    return *id != record->id;
}

static bool is_left_to_others(struct ts_thread *thread, const struct ts_perf_record *record,
                              unsigned event, uint64_t sp)
{
    bool in_kernel = ts_perf_record_in_kernel(record);
    return is_repeat(thread, record, event) ||
           (in_kernel && ts_timers_cover(thread, event, record->time)) ||
           ts_stops_cover(thread, event, record->time, in_kernel, user_register(record, TS_SLOT_PC),
                          sp);
}

static void add_sample(struct ts_thread *thread, struct ts_sample *sample, struct ts_share share)
{
    struct copies_thread *state = state_of(thread);
    struct ts_held_context *stack = ts_context_create(thread, sample);
    stack->judge = judge;
    ts_thread_account(thread, share.metric, share.amount);
    ts_context_add(thread, stack, share);
    if ((int)share.metric == thread->recorder->events.clock) {
        ts_context_set(&state->latest, stack);
        ts_waits_note_running(thread, stack);
    }
    ts_context_release(stack);
}

/* The unwinder may be busy with code that it has not met before, and each sample until it gives its
 * verdict would be cut. But that a stack is too deep shows without unwinding it. */
static void take_thread_sample(struct copies_source *copies, struct ts_thread *thread,
                               const struct ts_perf_record *record, struct ts_share share)
{
    uint64_t sp = user_register(record, ts_abi_native()->sp);
    ts_thread_was_running(thread);
    if (is_left_to_others(thread, record, share.metric, sp))
        return;
    uint64_t depth = sp ? ts_thread_depth(thread, sp) : 0;
    if (depth && !thread->stack.touched_at)
        ts_thread_touch_stack(thread, TS_COPY_SIZE);
    size_t copied = ts_reader_left(&record->sample.stack);
    bool too_deep = is_too_deep(thread, sp, depth), below_sp = false;
    struct ts_sample *sample = sample_of(copies->sampler.source.unwinders, *record, depth);
    if (sample) {
        bool mended = !too_deep && copied < depth && record->time < thread->stack.touched_at;
        sample->tag |= (too_deep ? LOOKED_DEEP : 0) | (mended ? HOLE_MENDED : 0);
        sample->urgent = (!depth || copied < depth) && !(sample->tag & IN_KERNEL);
        below_sp = needs_red_zone(copies, sample);
        add_sample(thread, sample, share);
    } else {
        copies->dropped++;
        ts_thread_account(thread, share.metric, share.amount);
        ts_context_add(thread, NULL, share);
    }
    ts_stops_note_copy(thread);
    if (too_deep || below_sp)
        leave_for_stops(thread, too_deep);
}

static void take_sample(struct copies_source *copies, const struct ts_perf_record *record)
{
    struct ts_recorder *recorder = copies->sampler.recorder;
    unsigned event = ts_rings_tag(copies->events.rings, record);
    if (record->pid <= 0 || record->tid <= 0 || event >= recorder->events.count)
        return;
    copies->samples++;
    copies->last_sampled = record->time;
    struct ts_share share = {
        .metric = event, .time = record->time, .amount = recorder->events.items[event].period};
    if (!ts_thread_find(recorder, record->tid) && record->sample.word_size)
        ts_news_adopt(recorder, record->pid);
    struct ts_thread *thread = ts_thread_find(recorder, record->tid);
    if (thread) {
        take_thread_sample(copies, thread, record, share);
        return;
    }
    struct ts_sample *sample = sample_of(recorder->unwinders, *record, 0);
    if (sample)
        ts_submit_with_share(recorder, sample, share);
    else
        ts_add_not_sampled(recorder, record->pid, record->tid, share);
}

/* The news. */

static void anchor(struct copies_source *copies, pid_t tid)
{
    struct ts_thread *thread = ts_thread_find(copies->sampler.recorder, tid);
    if (!thread || copies->events.keeps_periods || state_of(thread)->anchored)
        return;
    state_of(thread)->anchored = true;
    state_of(thread)->anchor = ts_copy_events_anchor(&copies->events, tid);
}

static void take_record(struct copies_source *copies, const struct ts_perf_record *record)
{
    struct ts_recorder *recorder = copies->sampler.recorder;
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        take_sample(copies, record);
        return;
    case PERF_RECORD_LOST:
        copies->news.lost |= ts_rings_lost_news(copies->events.rings);
        copies->lost += copies->events.form.read_format ? 0 : record->lost;
        return;
    case PERF_RECORD_THROTTLE: /* A thread's own clock shows what it has missed by that. */
    case PERF_RECORD_UNTHROTTLE:
        if (!is_per_thread(recorder) &&
            (int)ts_rings_tag(copies->events.rings, record) == recorder->events.clock)
            ts_news_throttle(&copies->news, recorder, record, record->pid > 0);
        return;
    default:
        break;
    }
    if (record->pid <= 0)
        return;
    ts_news_take(recorder, record);
    if (record->type == PERF_RECORD_FORK && is_per_thread(recorder))
        anchor(copies, record->parent.tid);
    else if (record->type == PERF_RECORD_EXIT && record->pid == record->tid &&
             is_per_thread(recorder))
        g_array_append_val(copies->ended, record->pid);
}

/* The kernel takes our events from a process whose new program we may not read, and tells of that
 * as of an exit. */
static void note_hidden_processes(struct copies_source *copies)
{
    struct ts_recorder *recorder = copies->sampler.recorder;
    for (guint i = 0; i < copies->ended->len; i++) {
        struct ts_task_stat stat;
        pid_t pid = g_array_index(copies->ended, pid_t, i);
        if (!ts_process_find(recorder, pid) && ts_thread_stat(pid, &stat) && !stat.is_ending)
            ts_recorder_name_unsampled(recorder, pid, TS_HIDDEN_PROGRAM);
    }
    g_array_set_size(copies->ended, 0);
}

static bool drain(struct ts_source *source)
{
    struct copies_source *copies = (struct copies_source *)source;
    struct ts_recorder *recorder = copies->sampler.recorder;
    uint64_t now = ts_now();
    ts_rings_gather(copies->events.rings);
    for (struct ts_perf_record record; ts_rings_next(copies->events.rings, now, &record);)
        take_record(copies, &record);
    recorder->now = now;
    if (ts_threads_are_many(recorder))
        ts_rings_add_readers(copies->events.rings);
    note_hidden_processes(copies);
    ts_news_recover(&copies->news, recorder);
    return true;
}

/* Accounting. */

/* A thread ends, on average, half a period after its last sample on each CPU. That goes to its last
 * stack. What else its clock has was lost, throttled or in the kernel, or it had no sample at all.
 */
static void account_for_rest(struct ts_thread *thread)
{
    enum { PERIODS_LEFT = 2 };
    struct ts_recorder *recorder = thread->recorder;
    struct copies_thread *state = state_of(thread);
    if (recorder->events.clock < 0 || !is_per_thread(recorder))
        return;
    uint64_t rest = ts_thread_unaccounted(thread, recorder->now);
    struct ts_share share = {.metric = ts_clock_metric(recorder),
                             .time = thread->phase_since ?: recorder->now};
    ts_thread_account(thread, share.metric, rest);
    share.amount = ts_context_is_usable(state->latest)
                       ? MIN(rest, PERIODS_LEFT * ts_clock_period(recorder))
                       : 0;
    ts_context_add(thread, state->latest, share);
    share.amount = rest - share.amount;
    ts_add_not_sampled(recorder, thread->pid, thread->tid, share);
}

/* The kernel does not say whose samples it lost, so only a thread's clock can place them. */
static void account_for_lost(struct copies_source *copies)
{
    struct ts_recorder *recorder = copies->sampler.recorder;
    pid_t pid = ts_recorder_main_process(recorder);
    for (unsigned i = 0; i < recorder->events.count; i++) {
        uint64_t lost = ts_rings_totals(copies->events.rings, i).lost - copies->lost_before[i];
        copies->lost_before[i] += lost;
        copies->lost += lost;
        if ((int)i != recorder->events.clock || !is_per_thread(recorder))
            ts_add_not_sampled(
                recorder, pid, pid,
                (struct ts_share){.metric = i,
                                  .time = recorder->now,
                                  .amount = lost * recorder->events.items[i].period});
    }
}

static void flush(struct ts_sampler *sampler, struct ts_thread *thread, bool closing)
{
    if (!thread)
        account_for_lost((struct copies_source *)sampler);
    else if (closing)
        account_for_rest(thread);
}

static void thread_ended(struct ts_sampler *sampler, struct ts_thread *thread)
{
    struct copies_thread *state = state_of(thread);
    if (!sampler->recorder->ending)
        account_for_rest(thread);
    ts_context_release(state->latest);
    g_free(state->event_ids);
    if (state->anchored && state->anchor >= 0)
        close(state->anchor);
}

static void executed(struct ts_sampler *sampler, struct ts_thread *thread)
{
    (void)sampler;
    state_of(thread)->failed = state_of(thread)->confirmed = false;
    *process_state(thread) = (struct copies_process){0};
}

/* Starting and ending. */

/* Returns how many it covered. `cause` is set where one could not be. */
static unsigned cover_new_threads(struct copies_source *copies, pid_t pid, GHashTable *covered,
                                  int *cause)
{
    g_autoptr(GArray) tids = ts_task_list(pid, NULL);
    unsigned count = 0;
    for (guint i = 0; tids && i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        if (!g_hash_table_add(covered, GINT_TO_POINTER(tid)))
            continue;
        if (ts_copy_events_cover(&copies->events, tid, false, NULL))
            count++;
        else if ((*cause = errno) != ESRCH)
            ts_recorder_name_unsampled(copies->sampler.recorder, tid,
                                       *cause == EACCES ? "we may not watch it"
                                                        : g_strerror(*cause));
    }
    return count;
}

static bool attach(void *context, pid_t pid, bool named, GError **error)
{
    struct copies_source *copies = context;
    struct ts_recorder *recorder = copies->sampler.recorder;
    g_autoptr(GHashTable) covered = g_hash_table_new(NULL, NULL);
    int cause = ESRCH, rounds = 0;
    while (is_per_thread(recorder) && rounds < ATTACH_ROUNDS &&
           cover_new_threads(copies, pid, covered, &cause))
        rounds++;
    if (rounds || !is_per_thread(recorder)) {
        ts_news_adopt(recorder, pid);
        return true;
    }
    if (named && (cause == EACCES || cause == EPERM))
        return ts_fail(error, "we may not watch process %d; run as its user, or as root", pid);
    return !named || ts_fail_perf(error, &recorder->events.items[0], cause);
}

static bool count_threads(void *context, pid_t pid, bool named, GError **error)
{
    g_autoptr(GArray) tids = ts_task_list(pid, NULL);
    (void)named, (void)error;
    *(unsigned *)context += tids ? tids->len : 0;
    return true;
}

static bool start(struct ts_source *source, GError **error)
{
    struct copies_source *copies = (struct copies_source *)source;
    struct ts_recorder *recorder = copies->sampler.recorder;
    unsigned threads = 1;
    if (recorder->options->scope == TS_SCOPE_PROCESSES)
        ts_targets_visit(recorder->options, -1, count_threads, &threads, NULL);
    if (!ts_copy_events_init(&copies->events, recorder, threads, error))
        return false;
    if (recorder->options->scope == TS_SCOPE_COMMAND) {
        ts_thread_get(recorder, recorder->command, recorder->command);
        anchor(copies, recorder->command);
        return ts_copy_events_cover(&copies->events, recorder->command, true, error);
    }
    return (is_per_thread(recorder) || ts_copy_events_cover(&copies->events, -1, false, error)) &&
           ts_targets_visit(recorder->options, recorder->cgroup, attach, copies, error);
}

static int descriptor(const struct ts_source *source)
{
    return ts_rings_descriptor(((const struct copies_source *)source)->events.rings);
}

static void stop(struct ts_source *source)
{
    ts_rings_disable(((struct copies_source *)source)->events.rings);
}

/* A thread whose stack does not fit loses its samples until we next read the rings. So we read them
 * after each small part of the samples so far: at once in a short run, and in cheap batches later.
 */
static uint64_t patience(const struct ts_sampler *sampler)
{
    enum { LOSS_SHARE = 400, IDLE_AFTER_MS = 50, WHEN_IDLE_MS = 4 };
    const struct copies_source *copies = (const struct copies_source *)sampler;
    const struct ts_recorder *recorder = sampler->recorder;
    if (!recorder->sources[TS_SOURCE_STOPS])
        return UINT64_MAX;
    bool idle =
        recorder->now > MAX(copies->last_sampled, recorder->started) + IDLE_AFTER_MS * TS_NS_PER_MS;
    return MAX(copies->samples * (TS_NS_PER_SECOND / recorder->options->frequency) / LOSS_SHARE,
               idle * WHEN_IDLE_MS * TS_NS_PER_MS);
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    struct copies_source *copies = (struct copies_source *)source;
    const struct ts_recorder *recorder = copies->sampler.recorder;
    const char *remedy = "record as root, with --capture bpf";
    if (recorder->options->capture == TS_CAPTURE_COPY)
        remedy = "leave out --capture copy";
    else if (recorder->sources[TS_SOURCE_STOPS] && !recorder->plan.all_on_stops)
        remedy = "record as root, or with --capture stop";
    g_autofree char *advice =
        g_strconcat("a copy holds only the top 64 KB of one stack; ", remedy, NULL);
    ts_profile_set_remedy(profile, ts_stack_end_name(TS_CUT_MEMORY), advice);
    ts_describe_capture(profile, "stack copies");
    profile->run.lost_samples += copies->lost + copies->dropped;
    copies->lost = copies->dropped = 0;
}

static void destroy(struct ts_source *source)
{
    struct copies_source *copies = (struct copies_source *)source;
    ts_copy_events_deinit(&copies->events);
    ts_news_deinit(&copies->news);
    ts_red_zones_destroy(copies->red_zones);
    g_array_unref(copies->ended);
    g_free(copies);
}

struct ts_sampler *ts_copies_create(struct ts_recorder *recorder)
{
    static const struct ts_source_type type = {"copies", start,    descriptor, drain,
                                               stop,     describe, destroy};
    static const struct ts_sampler_hooks hooks = {
        .patience = patience, .flush = flush, .executed = executed, .thread_ended = thread_ended};
    struct copies_source *copies = ts_sampler_create(recorder, sizeof *copies, &type, &hooks);
    copies->red_zones = ts_red_zones_create();
    copies->ended = g_array_new(false, false, sizeof(pid_t));
    return &copies->sampler;
}
