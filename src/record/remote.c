#include "record/remote.h"

#include "firmware/source.h"
#include "record/session.h"

#include <poll.h>
#include <unistd.h>

static void sample_until_done(struct ts_source *source, int signals, uint64_t deadline)
{
    enum { LONGEST_WAIT_MS = 1000, NS_PER_MS = 1000000 };
    struct pollfd waits[] = {{signals, POLLIN, 0}, {source->type->descriptor(source), POLLIN, 0}};
    for (uint64_t now; (now = ts_now()) < deadline;) {
        poll(waits, G_N_ELEMENTS(waits),
             (int)MIN((deadline - now) / NS_PER_MS + 1, LONGEST_WAIT_MS));
        if (waits[0].revents || !source->type->drain(source))
            break;
        ts_unwinders_collect(source->unwinders);
    }
}

static bool record_with(struct ts_source *source, const struct ts_remote_recording *recording,
                        struct ts_profile *profile, int signals, GError **error)
{
    g_autoptr(ts_results) results = ts_results_create(recording->output, TS_RESULT_STACKS, error);
    g_autofree char *path = g_canonicalize_filename(recording->executable, NULL);
    if (!results || !ts_results_check_program(results, path, error) ||
        !source->type->start(source, error))
        return false;
    uint64_t began = ts_now();
    profile->run.start_ns = ts_clock_ns(CLOCK_REALTIME);
    ts_samples_set_origin(source->samples, began);
    if (!recording->seconds)
        ts_warn("sampling %s; press Ctrl-C to end", recording->stub.address);
    sample_until_done(source, signals,
                      recording->seconds
                          ? began + (uint64_t)(recording->seconds * (double)TS_NS_PER_SECOND)
                          : UINT64_MAX);
    source->type->stop(source);
    ts_unwinders_finish(source->unwinders);
    ts_samples_lock_profile(source->samples);
    profile->run.duration_ns = ts_now() - began;
    source->type->describe(source, profile);
    ts_samples_unlock_profile(source->samples);
    bool is_wanted = ts_profile_total(profile) || ts_stub_source_check(source, NULL);
    return (!is_wanted || ts_results_write(results, profile, NULL, error)) &&
           ts_stub_source_check(source, error);
}

bool ts_record_remote(const struct ts_remote_recording *recording, GError **error)
{
    int signals = ts_session_watch_signals(false, error);
    if (signals < 0)
        return false;
    g_autoptr(ts_profile) profile = ts_profile_create();
    g_autofree char *command =
        g_strdup_printf("%s on %s", recording->executable, recording->stub.address);
    profile->run.command = ts_profile_string(profile, command);
    ts_profile_metric(profile, "cpu", TS_NANOSECONDS, TS_NS_PER_SECOND / recording->frequency);
    struct ts_samples *samples = ts_samples_create(&(struct ts_samples_options){0}, profile);
    struct ts_unwinders *unwinders = ts_unwinders_create(samples);
    struct ts_source *source = ts_stub_source_create(
        samples, unwinders, &recording->stub, recording->executable, recording->frequency, error);
    bool recorded = source && record_with(source, recording, profile, signals, error);
    ts_unwinders_destroy(unwinders);
    if (source)
        source->type->destroy(source);
    ts_samples_destroy(samples);
    close(signals);
    return recorded;
}
