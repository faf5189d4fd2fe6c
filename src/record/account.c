/* What the profile says about how it was made. */
#include "record/recorder.h"

#include "profile/profile.h"

#include <inttypes.h>
#include <sys/resource.h>
#include <time.h>

static uint64_t ns_of(struct timeval time)
{
    return (uint64_t)time.tv_sec * TS_NS_PER_SECOND + (uint64_t)time.tv_usec * TS_NS_PER_US;
}

uint64_t ts_account_cpu_time(pid_t pid)
{
    struct rusage children;
    struct timespec time = {0};
    clockid_t clock;
    getrusage(RUSAGE_CHILDREN, &children);
    if (pid && clock_getcpuclockid(pid, &clock) == 0)
        clock_gettime(clock, &time);
    return ns_of(children.ru_utime) + ns_of(children.ru_stime) +
           (uint64_t)time.tv_sec * TS_NS_PER_SECOND + (uint64_t)time.tv_nsec;
}

static char *describe_capture(const struct ts_recorder *recorder)
{
    unsigned count = recorder->stopped_threads;
    if (recorder->on_timers)
        return g_strdup_printf("CPU-time timers at %.0f Hz",
                               (double)TS_NS_PER_SECOND / (double)ts_timers_period(recorder));
    if (!count)
        return g_strdup("stack copies");
    GString *text = g_string_new(NULL);
    g_string_printf(text, "stack copies, and stops for %u thread%s", count, count > 1 ? "s" : "");
    if (recorder->widest_spacing > 1)
        g_string_append_printf(text, " (spaced out to stand for up to %u samples each)",
                               recorder->widest_spacing);
    return g_string_free(text, false);
}

static const char *remedy_for_short_copies(const struct ts_recorder *recorder)
{
    if (recorder->on_timers)
        return NULL;
    if (recorder->options->capture == TS_CAPTURE_COPY)
        return "a copy holds only the top 64 KB of one stack; leave out --capture copy";
    if (recorder->options->capture == TS_CAPTURE_STOP)
        return "samples in the kernel come from copies, which hold only the top 64 KB of one stack";
    return "a copy holds only the top 64 KB of one stack; --capture stop leaves only samples in "
           "the "
           "kernel to copies";
}

static void add_notes(const struct ts_recorder *recorder)
{
    struct ts_profile *profile = recorder->profile;
    for (guint i = 0; i < recorder->notes->len; i++)
        ts_profile_note(profile, "%s", (const char *)recorder->notes->pdata[i]);
    if (!recorder->event.is_clock)
        ts_profile_note(profile, "A sample stands for %" PRIu64 " %s.", recorder->event.period,
                        recorder->event.name);
    if (recorder->ending && recorder->unsampled_count)
        ts_profile_note(profile, "Not sampled: %s.", recorder->unsampled_threads->str);
    const char *remedy = remedy_for_short_copies(recorder);
    if (remedy)
        ts_profile_set_remedy(profile, ts_stack_end_name(TS_CUT_MEMORY), remedy);
}

/* On average a thread ends half a period after its last copy. */
static void note_short_threads(const struct ts_recorder *recorder, uint64_t cpu_ns)
{
    enum { MANY = 10, NOTABLE_PART = 20 };
    uint64_t missed = recorder->births * recorder->event.period / 2;
    if (recorder->ending && recorder->births > MANY &&
        MIN(missed, recorder->profile->run.unsampled_ns) > cpu_ns / NOTABLE_PART)
        ts_profile_note(recorder->profile,
                        "Many of the %u threads and processes that started ran for only a sample "
                        "or two; a higher -F sees more of them.",
                        recorder->births);
}

void ts_account(struct ts_recorder *recorder, uint64_t duration_ns, uint64_t cpu_ns)
{
    struct ts_profile *profile = recorder->profile;
    struct ts_run *run = &profile->run;
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++)
        ts_thread_settle(threads->pdata[i]);

    g_autofree char *capture = describe_capture(recorder);
    const char *event = recorder->event.is_clock ? "cpu" : recorder->event.name;
    ts_samples_lock_profile(recorder->samples);
    run->event = ts_profile_string(profile, recorder->options->wall ? "wall" : event);
    run->capture = ts_profile_string(profile, capture);
    run->architecture = ts_profile_string(profile, ts_abi_native()->name);
    run->duration_ns = duration_ns;
    run->lost_samples += recorder->dropped;
    recorder->dropped = 0;
    if (recorder->event.is_clock) {
        run->period_ns = recorder->event.period;
        run->unsampled_ns = cpu_ns - MIN(cpu_ns, recorder->running_weight * run->period_ns);
        note_short_threads(recorder, cpu_ns);
    }
    add_notes(recorder);
    ts_samples_unlock_profile(recorder->samples);
}
