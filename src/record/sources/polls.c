#include "record/sources/polls.h"

#include "record/sources/timers.h"
#include "record/sources/waits.h"

struct polls_source {
    struct ts_sampler sampler;
    uint64_t next_round;
};

struct polls_thread {
    bool known;
    struct ts_task_schedule schedule;
};

static void poll_thread(struct ts_thread *thread)
{
    struct polls_thread *state = ts_state(thread->states, TS_SOURCE_POLLS, sizeof *state);
    struct ts_task_schedule schedule;
    struct ts_task_stat stat;
    if (!ts_task_schedule(thread->tid, &schedule))
        return;
    uint64_t now = ts_now();
    if (state->known && thread->phase == TS_ON_CPU)
        ts_waits_add_runnable(thread, ts_excess(schedule.runnable_ns, state->schedule.runnable_ns),
                              now);
    bool has_run = !state->known || schedule.runs != state->schedule.runs;
    *state = (struct polls_thread){true, schedule};
    bool asleep = ts_thread_stat(thread->tid, &stat) && strchr("SDT", stat.state);
    if (has_run)
        ts_thread_switch(thread, TS_ON_CPU, now);
    if (asleep || thread->phase == TS_ASLEEP)
        ts_thread_switch(thread, asleep ? TS_ASLEEP : TS_READY, now);
    if (ts_waits_lacks_stack(thread)) {
        ts_timers_read_mappings(thread);
        ts_waits_look(thread, schedule.runs);
    }
}

/* Polling takes at most this part of our time, however many threads there are. */
static bool drain(struct ts_source *source)
{
    enum { TIME_SHARE = 5 };
    struct polls_source *polls = (struct polls_source *)source;
    struct ts_recorder *recorder = polls->sampler.recorder;
    if (ts_now() < polls->next_round)
        return true;
    uint64_t start = ts_own_time();
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++)
        poll_thread(threads->pdata[i]);
    polls->next_round = ts_now() + (TIME_SHARE - 1) * (ts_own_time() - start);
    return true;
}

struct ts_sampler *ts_polls_create(struct ts_recorder *recorder)
{
    static const struct ts_source_type type = {
        .name = "polls", .drain = drain, .destroy = ts_sampler_destroy};
    static const struct ts_sampler_hooks hooks = {0};
    return ts_sampler_create(recorder, sizeof(struct polls_source), &type, &hooks);
}
