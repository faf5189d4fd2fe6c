#include "record/sources/waits.h"

#include "process/harmless.h"
#include "process/sleeper.h"
#include "profile/profile.h"
#include "record/snapshots.h"
#include "record/tracees.h"

/* A wait that is shorter than this may end before we look. Others of about its length then stand
 * for it. A longer one that we miss is [not sampled]. */
static const uint64_t LONGEST_UNSEEN = 64 * TS_NS_PER_MS;

struct waits_source {
    struct ts_sampler sampler;
    bool has_wakeups, has_switches;
    GQueue pending; /* Held threads that need something done after the round. */
    struct ts_sleeper_reader sleepers;
    uint64_t youngest_to_look; /* The age of a wait that is worth a look. */
};

/* A wait that has ended, of which the last part was spent ready to run. */
struct ended_wait {
    struct ts_held_context *stack;
    uint64_t length, unsettled, end;
};

struct waits_thread {
    enum ts_phase phase; /* It ignores the switches that our own stop causes. */
    uint64_t began;      /* When it left its CPU. */
    uint64_t settled;    /* Its time until then is in the profile. */
    uint64_t credit;     /* Towards the next period. It starts at random, so rounding is fair. */
    bool known, is_pending, preempted;
    bool found_waiting; /* It was asleep before we came, so `began` is too late. */
    struct ts_held_context *stack, *running;
    struct ts_stand_ins stand_ins;

    struct ts_held_context *looked; /* It is this wait's if the wait lasts beyond `looked_until`. */
    uint64_t looked_until;

    GArray *ended;        /* Where wake-ups are not known. */
    uint64_t runnable_ns; /* How much of the kernel's figure is in the profile. */

    /* Without privilege, a stack that needs more than pc and sp takes a stop. */
    bool has_stopped;
    uint64_t deaf_until, stop_sp;
    struct ts_held_context *stopped_stack;
    guint stopped_hash;
};

static struct waits_source *source_of(const struct ts_recorder *recorder)
{
    return (struct waits_source *)recorder->sources[TS_SOURCE_WAITS];
}

static struct waits_thread *state_of(struct ts_thread *thread)
{
    struct waits_thread *state = ts_state(thread->states, TS_SOURCE_WAITS, sizeof *state);
    if (!state->known)
        state->credit = (uint64_t)(g_random_double() * (double)ts_clock_period(thread->recorder));
    state->known = true;
    return state;
}

static void make_pending(struct ts_thread *thread)
{
    struct waits_thread *state = state_of(thread);
    if (!state->is_pending)
        g_queue_push_tail(&source_of(thread->recorder)->pending, g_rc_box_acquire(thread));
    state->is_pending = true;
}

/* Amounts. */

/* Time off the CPU is sampled as time on it is, once in each period. So of many short waits only a
 * few are unwound. `length` is that of the whole wait, or 0 if the thread was preempted. */
static void add(struct ts_thread *thread, struct ts_held_context *stack, enum ts_phase phase,
                uint64_t duration, uint64_t length, uint64_t end)
{
    enum { SHORTEST_CLASS_BITS = 13 };
    struct waits_thread *state = state_of(thread);
    uint64_t period = ts_clock_period(thread->recorder);
    struct ts_share share = {ts_clock_metric(thread->recorder),
                             phase == TS_READY ? TS_RUNNABLE : TS_WAITING, end,
                             (state->credit + duration) / period * period};
    state->credit = (state->credit + duration) % period;
    if (!share.amount)
        return;
    if (!length && !ts_context_is_usable(stack))
        stack = state->running;
    if (length < LONGEST_UNSEEN)
        ts_stand_ins_add(&state->stand_ins,
                         length ? g_bit_storage(length >> SHORTEST_CLASS_BITS) : 0, stack, share);
    else
        ts_context_add(thread, stack, share);
}

static void settle(struct ts_thread *thread, uint64_t until)
{
    struct waits_thread *state = state_of(thread);
    uint64_t duration = ts_excess(until, state->settled);
    state->settled += duration;
    if (state->phase == TS_READY)
        state->runnable_ns += duration;
    if (state->phase != TS_ON_CPU)
        add(thread, state->stack, state->phase, duration,
            state->preempted ? 0 : state->settled - state->began, state->settled);
}

/* Switch records tell when a sleeper runs again, but not when it was woken. The kernel's sum of the
 * thread's waits for a CPU has the difference. */
static void settle_ended(struct ts_thread *thread)
{
    struct waits_thread *state = state_of(thread);
    g_autoptr(GArray) ended = g_steal_pointer(&state->ended);
    if (!ended)
        return;
    struct ts_task_schedule schedule;
    ts_task_schedule(thread->tid, &schedule);
    uint64_t total = 1;
    for (guint i = 0; i < ended->len; i++)
        total += g_array_index(ended, struct ended_wait, i).unsettled;
    double part =
        MIN((double)ts_excess(schedule.runnable_ns, state->runnable_ns) / (double)total, 1);
    for (guint i = 0; i < ended->len; i++) {
        const struct ended_wait *wait = &g_array_index(ended, struct ended_wait, i);
        uint64_t ready = (uint64_t)(part * (double)wait->unsettled);
        add(thread, wait->stack, TS_ASLEEP, wait->unsettled - ready, wait->length,
            wait->end - ready);
        add(thread, wait->stack, TS_READY, ready, wait->length, wait->end);
        state->runnable_ns += ready;
        ts_context_release(wait->stack);
    }
}

static void put_off_settling(struct ts_thread *thread, uint64_t end)
{
    struct waits_thread *state = state_of(thread);
    struct ended_wait wait = {g_steal_pointer(&state->stack), ts_excess(end, state->began),
                              ts_excess(end, state->settled), end};
    state->ended = state->ended ?: g_array_new(false, false, sizeof wait);
    g_array_append_val(state->ended, wait);
    state->settled += wait.unsettled;
}

/* Ends a look, now that the thread is known to have been asleep until `time`. */
static void confirm_look(struct waits_thread *state, uint64_t time)
{
    if (state->looked && time > state->looked_until)
        ts_context_set(&state->stack, state->looked);
    ts_context_set(&state->looked, NULL);
}

/* A thread that was there before us has waited for CPUs before. */
static void meet(struct ts_thread *thread, struct waits_thread *state)
{
    struct ts_task_schedule schedule;
    state->settled = thread->phase_since;
    state->found_waiting = thread->phase == TS_ASLEEP;
    if (!source_of(thread->recorder)->has_wakeups &&
        thread->recorder->options->scope != TS_SCOPE_COMMAND &&
        thread->phase_since <= thread->recorder->started &&
        ts_task_schedule(thread->tid, &schedule))
        state->runnable_ns = schedule.runnable_ns;
}

static void switched(struct ts_sampler *sampler, struct ts_thread *thread)
{
    const struct waits_source *waits = (const struct waits_source *)sampler;
    struct waits_thread *state = state_of(thread);
    uint64_t time = thread->phase_since;
    bool is_first = !state->settled;
    if (is_first)
        meet(thread, state);
    if (time < state->deaf_until || (thread->phase == state->phase && !is_first))
        return;
    confirm_look(state, time);
    if (state->phase == TS_ASLEEP && !waits->has_wakeups && waits->has_switches)
        put_off_settling(thread, time);
    else
        settle(thread, time);
    if (state->phase != TS_ASLEEP || thread->phase != TS_READY) {
        ts_context_set(&state->stack, NULL);
        state->began = time;
        state->preempted = thread->phase == TS_READY;
        state->found_waiting &= is_first;
    }
    state->phase = thread->phase;
    if (state->phase != TS_ON_CPU || state->ended)
        make_pending(thread);
}

/* Stacks. */

void ts_waits_give_stack(struct ts_thread *thread, struct ts_sample *sample)
{
    struct ts_held_context *stack = ts_context_create(thread, sample);
    if (source_of(thread->recorder) && state_of(thread)->phase != TS_ON_CPU)
        ts_context_set(&state_of(thread)->stack, stack);
    ts_context_release(stack);
}

void ts_waits_note_running(struct ts_thread *thread, struct ts_held_context *stack)
{
    if (source_of(thread->recorder))
        ts_context_set(&state_of(thread)->running, stack);
}

/* The red zone is left out: restarting a call may write there. */
static guint hash_of(const struct ts_sample *sample)
{
    size_t skipped = MIN(sample->abi->red_zone, sample->stack.size);
    g_autoptr(GBytes) bytes =
        g_bytes_new_static(sample->stack.bytes + skipped, sample->stack.size - skipped);
    return g_bytes_hash(bytes) ^ (guint)sample->stack.address;
}

/* We know when the wait began, so even a call with a timeout can go on unharmed, if it is sure to
 * return while we are there. */
static void stop_for_registers(struct ts_thread *thread)
{
    struct waits_thread *state = state_of(thread);
    struct ts_task_wait wait;
    if (!thread->recorder->plan.may_trace ||
        ts_tracees_leave_alone(thread->recorder, thread->process) ||
        ts_tracees_exemption(thread->process) || !ts_task_wait(thread->tid, &wait))
        return;
    bool unharmed = ts_wait_survives_stop(thread->tid, &wait) ||
                    (!state->found_waiting && ts_restart_times_out_soon(thread->tid, &wait));
    if (!unharmed || !ts_tracees_seize(thread, NULL))
        return;
    ts_tracees_note_wait(thread, state->began);
    if (!ts_tracee_interrupt(thread->tid))
        return;
    state->has_stopped = true;
    state->stop_sp = wait.sp;
    state->deaf_until = UINT64_MAX;
}

static void judge_look(const struct ts_held_context *stack, const struct ts_sample *sample)
{
    struct ts_thread *thread = stack->thread;
    if (!thread->process)
        return;
    const struct waits_thread *state = state_of(thread);
    thread->process->program.met_unknown_code |= sample->unwound.unmapped;
    if (sample->unwound.end == TS_CUT_REGISTER && stack == state->stack &&
        state->phase == TS_ASLEEP)
        stop_for_registers(thread);
}

/* The stop has the thread go to sleep anew, with the very same stack. */
static void stopped(struct ts_sampler *sampler, struct ts_thread *thread,
                    const struct ts_event *event, bool own)
{
    struct waits_thread *state = state_of(thread);
    struct ts_registers registers;
    (void)event, (void)own;
    if (state->deaf_until != UINT64_MAX)
        return;
    state->deaf_until = ts_now();
    const struct ts_abi *abi = ts_tracee_registers(thread->tid, &registers);
    if (!abi || registers.values[abi->sp] != state->stop_sp || sampler->recorder->ending)
        return;
    struct ts_sample *sample = ts_snapshot_of(thread, abi, &registers);
    if (!sample)
        return;
    state->stopped_hash = hash_of(sample);
    ts_waits_give_stack(thread, sample);
    ts_context_set(&state->stopped_stack, state->stack);
}

static bool keeps(const struct ts_sampler *sampler, const struct ts_thread *thread)
{
    const struct waits_thread *state = thread->states[TS_SOURCE_WAITS];
    return state && state->has_stopped &&
           !ts_tracees_leave_alone(sampler->recorder, thread->process);
}

static struct ts_sample *sample_of_sleeper(struct ts_thread *thread, bool *is_complete)
{
    struct ts_program *program = &thread->process->program;
    struct ts_task_wait wait;
    struct ts_registers registers;
    struct ts_task_stat stat;
    errno = 0;
    if (!ts_task_wait(thread->tid, &wait)) {
        if (!errno && !program->abi && ts_thread_stat(thread->tid, &stat) && stat.is_kernel)
            return ts_unwinders_new_sample(thread->recorder->unwinders, thread->pid, thread->tid,
                                           0);
        if (errno == EPERM || errno == EACCES)
            ts_recorder_note(thread->recorder,
                             "Some waits have no stacks: looking at a thread needs the right to "
                             "trace it (CAP_SYS_PTRACE).");
        return NULL;
    }
    if (!program->abi && !(program->abi = ts_task_abi(thread->tid)))
        return NULL;
    ts_sleeper_pc_and_sp(program->abi, &wait, &registers);
    *is_complete =
        thread->recorder->plan.kernel &&
        ts_sleeper_complete(&source_of(thread->recorder)->sleepers, thread->tid, &registers);
    return ts_snapshot_of(thread, program->abi, &registers);
}

/* Returns the stack of a sleeping thread, or NULL. */
static struct ts_held_context *look_at(struct ts_thread *thread)
{
    struct waits_thread *state = state_of(thread);
    bool is_complete = false;
    struct ts_sample *sample = sample_of_sleeper(thread, &is_complete);
    if (!sample)
        return NULL;
    if (sample->abi && ts_context_is_usable(state->stopped_stack) &&
        hash_of(sample) == state->stopped_hash) {
        ts_unwinders_discard(thread->recorder->unwinders, sample);
        return g_rc_box_acquire(state->stopped_stack);
    }
    sample->urgent = true;
    struct ts_held_context *stack = ts_context_create(thread, sample);
    stack->judge = is_complete ? NULL : judge_look;
    return stack;
}

bool ts_waits_lacks_stack(struct ts_thread *thread)
{
    return state_of(thread)->phase == TS_ASLEEP && !ts_context_is_usable(state_of(thread)->stack);
}

void ts_waits_look(struct ts_thread *thread, uint64_t runs)
{
    struct ts_held_context *stack = look_at(thread);
    uint64_t runs_after;
    if (stack && ts_task_runs(thread->tid, &runs_after) && runs_after == runs) {
        ts_context_set(&state_of(thread)->stack, stack);
        ts_context_unwind(stack);
    }
    ts_context_release(stack);
}

void ts_waits_add_runnable(struct ts_thread *thread, uint64_t duration, uint64_t time)
{
    add(thread, NULL, TS_READY, duration, 0, time);
}

/* Returns whether the thread needs more in a later round. A copy that has lasted this long is
 * unwound now, so that it need not be kept. */
static bool attend(struct waits_source *waits, struct ts_thread *thread, unsigned *looks_left)
{
    struct waits_thread *state = state_of(thread);
    uint64_t now = thread->recorder->now;
    settle_ended(thread);
    if (state->looked && now <= state->looked_until)
        return true;
    confirm_look(state, now);
    if (state->phase == TS_ON_CPU)
        return false;
    if (ts_excess(now, state->began) < waits->youngest_to_look)
        return true;
    if (ts_context_is_usable(state->stack))
        ts_context_unwind(state->stack);
    if (!ts_waits_lacks_stack(thread) || !waits->has_switches)
        return false;
    if (!*looks_left)
        return true;
    --*looks_left;
    state->looked = look_at(thread);
    state->looked_until = ts_now();
    return state->looked;
}

/* So few looks are made in one round that the rings do not fill meanwhile. Young waits get none if
 * looking is taking much of our time. */
static bool drain(struct ts_source *source)
{
    enum { LOOKS_IN_A_ROUND = 128, TIME_SHARE = 8 };
    struct waits_source *waits = (struct waits_source *)source;
    unsigned looks_left = LOOKS_IN_A_ROUND;
    uint64_t start = waits->pending.length ? ts_own_time() : 0;
    for (guint left = waits->pending.length; left--;) {
        struct ts_thread *thread = g_queue_pop_head(&waits->pending);
        if (thread->process) {
            state_of(thread)->is_pending = false;
            if (attend(waits, thread, &looks_left))
                make_pending(thread);
        }
        ts_thread_release(thread);
    }
    uint64_t took = start ? ts_own_time() - start : 0;
    waits->youngest_to_look =
        waits->has_wakeups ? TS_NS_PER_MS
                           : MIN(ts_excess(TIME_SHARE * took, TS_NS_PER_MS), LONGEST_UNSEEN / 4);
    return true;
}

static uint64_t patience(const struct ts_sampler *sampler)
{
    const struct waits_source *waits = (const struct waits_source *)sampler;
    if (waits->has_wakeups)
        return waits->pending.length > 100 ? 4 * TS_NS_PER_MS : LONGEST_UNSEEN / 4;
    return ts_clock_period(sampler->recorder);
}

/* A profile that follows needs its stack anew. */
static void flush(struct ts_sampler *sampler, struct ts_thread *thread, bool closing)
{
    struct waits_thread *state = thread ? thread->states[TS_SOURCE_WAITS] : NULL;
    if (!state)
        return;
    settle_ended(thread);
    if (closing && state->looked && sampler->recorder->now > state->looked_until)
        confirm_look(state, sampler->recorder->now);
    if (closing || ts_context_is_usable(state->stack))
        settle(thread, sampler->recorder->now);
    ts_stand_ins_flush(&state->stand_ins, thread, closing);
    if (closing && state->phase != TS_ON_CPU)
        make_pending(thread);
}

static void thread_ended(struct ts_sampler *sampler, struct ts_thread *thread)
{
    struct waits_thread *state = thread->states[TS_SOURCE_WAITS];
    if (!state)
        return;
    if (sampler->recorder->ending)
        state->phase = TS_ON_CPU;
    flush(sampler, thread, true);
    ts_context_release(state->stack);
    ts_context_release(state->running);
    ts_context_release(state->looked);
    ts_context_release(state->stopped_stack);
}

static void destroy(struct ts_source *source)
{
    struct waits_source *waits = (struct waits_source *)source;
    g_queue_clear_full(&waits->pending, g_rc_box_release);
    ts_sleeper_reader_deinit(&waits->sleepers);
    g_free(waits);
}

struct ts_sampler *ts_waits_create(struct ts_recorder *recorder)
{
    static const struct ts_source_type type = {.name = "waits", .drain = drain, .destroy = destroy};
    static const struct ts_sampler_hooks hooks = {.patience = patience,
                                                  .flush = flush,
                                                  .switched = switched,
                                                  .thread_ended = thread_ended,
                                                  .keeps = keeps,
                                                  .stopped = stopped};
    struct waits_source *waits = ts_sampler_create(recorder, sizeof *waits, &type, &hooks);
    waits->has_wakeups = recorder->plan.first == TS_SOURCE_BPF;
    waits->has_switches = recorder->plan.first != TS_SOURCE_TIMERS;
    return &waits->sampler;
}
