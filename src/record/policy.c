#include "record/policy.h"

bool ts_policy_wants_bpf(const struct ts_record_options *options)
{
    return options->capture == TS_CAPTURE_AUTO || options->capture == TS_CAPTURE_BPF;
}

/* Such an event happens only in the kernel. NULL if there is none. */
static const char *kernel_event(const struct ts_sampled_events *events)
{
    for (const struct ts_sampled_event *event = events->items;
         event < events->items + events->count; event++)
        if (event->type == PERF_TYPE_TRACEPOINT ||
            (event->type == PERF_TYPE_SOFTWARE &&
             (event->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
              event->config == PERF_COUNT_SW_CPU_MIGRATIONS)))
            return event->name;
    return NULL;
}

static bool choose_first(const struct ts_record_options *options,
                         const struct ts_sampled_events *events,
                         const struct ts_abilities *abilities, enum ts_source_kind *out,
                         GError **error)
{
    enum ts_capture_mode capture = options->capture;
    bool wide = ts_scope_is_wide(options->scope);
    bool only_time = events->count == 1 && events->clock == 0;
    if (wide && (capture == TS_CAPTURE_STOP || capture == TS_CAPTURE_TIMER))
        return ts_fail(error, "-a and --cgroup stop no threads; leave out --capture");
    if (capture == TS_CAPTURE_TIMER && !only_time)
        return ts_fail(error, "timers sample only CPU time; leave out -e or --capture timer");
    if (capture == TS_CAPTURE_TIMER || abilities->perf_refusal) {
        *out = TS_SOURCE_TIMERS;
        return (only_time && !wide && capture != TS_CAPTURE_COPY && capture != TS_CAPTURE_BPF) ||
               ts_fail(error, "%s", abilities->perf_refusal);
    }
    if (ts_policy_wants_bpf(options) && !abilities->bpf_refusal) {
        *out = TS_SOURCE_BPF;
        return true;
    }
    *out = TS_SOURCE_COPIES;
    if (capture == TS_CAPTURE_BPF)
        return ts_fail(error, "%s; or leave out --capture bpf", abilities->bpf_refusal);
    if (!abilities->kernel && wide)
        return ts_fail(error, "-a and --cgroup need root, or CAP_PERFMON");
    if (!abilities->kernel && kernel_event(events))
        return ts_fail(error, "%s happens in the kernel; run as root, or with CAP_PERFMON",
                       kernel_event(events));
    return true;
}

bool ts_policy_choose(const struct ts_record_options *options,
                      const struct ts_sampled_events *events, const struct ts_abilities *abilities,
                      struct ts_plan *out, GError **error)
{
    *out = (struct ts_plan){0};
    if (!choose_first(options, events, abilities, &out->first, error))
        return false;
    bool on_perf = out->first != TS_SOURCE_TIMERS;
    out->kernel = on_perf && abilities->kernel;
    out->may_trace = !ts_scope_is_wide(options->scope) && options->capture != TS_CAPTURE_BPF &&
                     options->capture != TS_CAPTURE_COPY;
    /* A stop event is for one thread on any CPU, which no hardware event of a hybrid machine is. */
    bool can_stop = events->items[0].type == PERF_TYPE_SOFTWARE ||
                    (events->items[0].type != PERF_TYPE_TRACEPOINT && !abilities->is_hybrid);
    out->uses[TS_SOURCE_STOPS] = on_perf && out->may_trace && can_stop;
    out->all_on_stops = out->uses[TS_SOURCE_STOPS] && options->capture == TS_CAPTURE_STOP;
    out->uses[TS_SOURCE_TIMERS] =
        out->first == TS_SOURCE_COPIES && out->may_trace && events->clock >= 0;
    out->uses[out->first] = true;
    out->uses[TS_SOURCE_WAITS] = options->wall;
    out->uses[TS_SOURCE_POLLS] = options->wall && !on_perf;
    /* Timers are made by calls injected into the program, which must not be left half done. And a
     * service should not see the EINTR that a stop with no tracer would give it. */
    out->needs_shield =
        out->uses[TS_SOURCE_TIMERS] || (out->may_trace && options->scope != TS_SCOPE_COMMAND);
    return true;
}

/* A few cut samples are no reason to trace a thread: a page may have been on its way to swap. */
bool ts_policy_leaves_bpf(uint64_t samples, uint64_t cut)
{
    enum { FEWEST_CUT = 8, SMALLEST_PART = 20 };
    return cut >= FEWEST_CUT && cut * SMALLEST_PART >= samples;
}

/* Below a 25th of the time, leaving the kernel out moves no share by more than a point or two. */
bool ts_policy_times_kernel(uint64_t user_ns, uint64_t kernel_ns)
{
    enum { SMALLEST_PART = 25 };
    return kernel_ns && kernel_ns * SMALLEST_PART >= user_ns + kernel_ns;
}
