#include "record/profiles.h"

#include "profile/merge.h"
#include "record/threads.h"

char *ts_path_with_time(const char *path, int64_t microseconds_since_1970)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *ending = g_str_has_suffix(name, ".pb.gz") ? name + strlen(name) - strlen(".pb.gz")
                                                          : strrchr(name, '.');
    if (!ending || ending == name)
        ending = name + strlen(name);
    g_autoptr(GDateTime) time =
        g_date_time_new_from_unix_utc(microseconds_since_1970 / G_USEC_PER_SEC);
    g_autofree char *seconds = g_date_time_format(time, "%Y%m%dT%H%M%S");
    return g_strdup_printf("%.*s-%s.%03dZ%s", (int)(ending - path), path, seconds,
                           (int)(microseconds_since_1970 / 1000 % 1000), ending);
}

static uint64_t since_1970(uint64_t time)
{
    return ts_clock_ns(CLOCK_REALTIME) - (ts_now() - time);
}

static struct ts_results *open_results(const struct ts_record_options *options, uint64_t time,
                                       GError **error)
{
    g_autofree char *part = options->every
                                ? ts_path_with_time(options->output ?: "truestack.pb.gz",
                                                    (int64_t)(since_1970(time) / TS_NS_PER_US))
                                : NULL;
    g_autoptr(ts_results) results =
        ts_results_create(part ?: options->output, TS_RESULT_STACKS, error);
    if (results && options->command &&
        !ts_results_check_program(results, options->command[0], error))
        return NULL;
    for (guint i = 0; results && options->pids && i < options->pids->len; i++) {
        g_autofree char *link =
            g_strdup_printf("/proc/%d/exe", g_array_index(options->pids, pid_t, i));
        g_autofree char *program = g_file_read_link(link, NULL);
        if (program && !ts_results_check_program(results, program, error))
            return NULL;
    }
    return g_steal_pointer(&results);
}

static struct ts_profile *new_profile(const struct ts_profiles *profiles)
{
    const struct ts_recorder *recorder = profiles->recorder;
    struct ts_profile *profile = ts_profile_create();
    profile->run.command = ts_profile_string(profile, profiles->command);
    profile->run.architecture = ts_profile_string(profile, ts_abi_native()->name);
    for (unsigned i = 0; i < recorder->events.count; i++) {
        const struct ts_sampled_event *event = &recorder->events.items[i];
        if (event->is_clock)
            ts_profile_metric(profile, recorder->options->wall ? "wall" : "cpu", TS_NANOSECONDS,
                              event->period);
        else
            ts_profile_metric(profile, event->name, NULL, event->period);
    }
    return profile;
}

bool ts_profiles_init(struct ts_profiles *profiles, struct ts_recorder *recorder, char *command,
                      struct ts_kallsyms *kernel_names, GError **error)
{
    *profiles = (struct ts_profiles){.recorder = recorder, .command = command};
    ts_saver_init(&profiles->saver);
    profiles->profile = new_profile(profiles);
    recorder->samples =
        ts_samples_create(&(struct ts_samples_options){.live = true, .kernel_names = kernel_names},
                          profiles->profile);
    recorder->unwinders = ts_unwinders_create(recorder->samples);
    profiles->results = open_results(recorder->options, ts_now(), error);
    return profiles->results;
}

void ts_profiles_deinit(struct ts_profiles *profiles)
{
    ts_saver_deinit(&profiles->saver);
    ts_unwinders_destroy(profiles->recorder->unwinders);
    ts_samples_destroy(profiles->recorder->samples);
    ts_profile_destroy(profiles->profile);
    ts_results_destroy(profiles->results);
    ts_results_destroy(profiles->earlier_results);
    g_free(profiles->command);
}

static void begin_profile(struct ts_profiles *profiles, uint64_t time)
{
    profiles->began = time;
    profiles->profile->run.start_ns = since_1970(time);
    ts_samples_set_origin(profiles->recorder->samples, time);
}

static uint64_t part_length(const struct ts_profiles *profiles)
{
    return (uint64_t)(profiles->recorder->options->every * (double)TS_NS_PER_SECOND);
}

void ts_profiles_start(struct ts_profiles *profiles)
{
    struct ts_recorder *recorder = profiles->recorder;
    recorder->started = recorder->now = ts_now();
    profiles->next_part =
        recorder->options->every ? recorder->now + part_length(profiles) : UINT64_MAX;
    begin_profile(profiles, recorder->now);
}

/* The first source comes last, since it accounts for the time that the others leave. */
static void flush(struct ts_recorder *recorder, bool closing)
{
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (unsigned kind = TS_SOURCE_KINDS; kind--;) {
        struct ts_sampler *sampler = recorder->sources[kind];
        for (guint i = 0; sampler && sampler->hooks->flush && i <= threads->len; i++)
            sampler->hooks->flush(sampler, i < threads->len ? threads->pdata[i] : NULL, closing);
    }
}

static void explain_emptiness(const struct ts_recorder *recorder, struct ts_profile *profile)
{
    for (unsigned i = 0; i < recorder->events.count; i++) {
        const struct ts_sampled_event *event = &recorder->events.items[i];
        if (ts_column_sum(&profile->metrics.items[i].weights))
            continue;
        if (!event->is_clock)
            ts_profile_note(profile, "There were too few %s for a sample; -c 1 samples each one.",
                            event->name);
        else if (!recorder->unsampled_count)
            ts_profile_note(profile, "Too little CPU time was used for a sample; raise -F%s.",
                            recorder->options->wall ? "" : ", or add --wall to see the waits");
    }
}

/* Returns with the profile locked. */
static void describe(struct ts_profiles *profiles, bool closing)
{
    struct ts_recorder *recorder = profiles->recorder;
    if (closing)
        ts_unwinders_finish(recorder->unwinders);
    ts_samples_lock_profile(recorder->samples);
    profiles->profile->run.duration_ns = recorder->now - profiles->began;
    ts_recorder_describe(recorder, profiles->profile);
    if (closing)
        explain_emptiness(recorder, profiles->profile);
}

static void update_files(struct ts_profiles *profiles)
{
    flush(profiles->recorder, false);
    describe(profiles, false);
    struct ts_profile *copy = ts_profile_copy(profiles->profile);
    ts_samples_unlock_profile(profiles->recorder->samples);
    ts_saver_start(&profiles->saver, TS_SAVE_UPDATE, profiles->results, copy);
}

/* Sampling goes on meanwhile, and what comes after `now` waits in the rings for the next profile.
 */
static void start_next_part(struct ts_profiles *profiles)
{
    struct ts_recorder *recorder = profiles->recorder;
    g_autoptr(GError) error = NULL;
    while (profiles->next_part <= recorder->now)
        profiles->next_part += part_length(profiles);
    struct ts_results *results = open_results(recorder->options, recorder->now, &error);
    if (!results) {
        ts_warn("%s; the present file goes on", error->message);
        return;
    }
    flush(recorder, true);
    describe(profiles, true);
    ts_samples_unlock_profile(recorder->samples);

    struct ts_profile *finished = profiles->profile;
    profiles->profile = new_profile(profiles);
    recorder->generation++;
    ts_samples_switch_profile(recorder->samples, profiles->profile);
    begin_profile(profiles, recorder->now);
    profiles->earlier_results = profiles->results;
    profiles->results = results;
    ts_saver_start(&profiles->saver, TS_SAVE_PART, profiles->earlier_results, finished);
}

/* With --every, a file appears only when it is complete, so that whoever collects it can. */
void ts_profiles_tick(struct ts_profiles *profiles)
{
    if (profiles->recorder->now >= profiles->next_part && !ts_saver_busy(&profiles->saver))
        start_next_part(profiles);
    else if (!profiles->recorder->options->every && ts_saver_due(&profiles->saver))
        update_files(profiles);
}

uint64_t ts_profiles_patience(const struct ts_profiles *profiles)
{
    return ts_excess(profiles->next_part, profiles->recorder->now);
}

void ts_profiles_join(struct ts_profiles *profiles)
{
    g_autoptr(GError) error = NULL;
    if (!ts_saver_join(&profiles->saver, &error))
        ts_warn("%s", error->message);
    g_clear_pointer(&profiles->earlier_results, ts_results_destroy);
}

void ts_profiles_flush(struct ts_profiles *profiles)
{
    flush(profiles->recorder, true);
}

void ts_profiles_close(struct ts_profiles *profiles)
{
    describe(profiles, true);
    ts_samples_unlock_profile(profiles->recorder->samples);
    profiles->recorder->generation++;
    profiles->recorder->closed = true;
    ts_saver_start(&profiles->saver, TS_SAVE_FINAL, profiles->results, profiles->profile);
}
