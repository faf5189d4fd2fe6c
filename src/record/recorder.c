#include "record/recorder.h"

#include "process/tasks.h"
#include "profile/profile.h"

#include <unistd.h>

enum { MAX_NOTES = 8, MAX_NAMED_THREADS = 8 };

void ts_recorder_init(struct ts_recorder *recorder, const struct ts_record_options *options)
{
    *recorder = (struct ts_recorder){.options = options,
                                     .cgroup = -1,
                                     .threads = g_hash_table_new(NULL, NULL),
                                     .processes = g_hash_table_new(NULL, NULL),
                                     .notes = g_ptr_array_new_with_free_func(g_free),
                                     .unsampled_threads = g_string_new(NULL)};
    ts_cpus_init(&recorder->cpus, "/sys");
}

void ts_recorder_deinit(struct ts_recorder *recorder)
{
    if (recorder->cgroup >= 0)
        close(recorder->cgroup);
    ts_cpus_deinit(&recorder->cpus);
    g_hash_table_unref(recorder->threads);
    g_hash_table_unref(recorder->processes);
    g_free(recorder->why_not_bpf);
    g_ptr_array_unref(recorder->notes);
    g_string_free(recorder->unsampled_threads, true);
}

void *ts_sampler_create(struct ts_recorder *recorder, size_t size,
                        const struct ts_source_type *type, const struct ts_sampler_hooks *hooks)
{
    struct ts_sampler *sampler = g_malloc0(size);
    *sampler = (struct ts_sampler){{type, recorder->samples, recorder->unwinders}, hooks, recorder};
    return sampler;
}

void ts_sampler_destroy(struct ts_source *source)
{
    g_free(source);
}

pid_t ts_recorder_main_process(const struct ts_recorder *recorder)
{
    const struct ts_record_options *options = recorder->options;
    if (ts_scope_is_wide(options->scope))
        return 0;
    return recorder->command ?: g_array_index(options->pids, pid_t, 0);
}

void ts_recorder_catch_up(struct ts_recorder *recorder)
{
    struct ts_source *first = &recorder->sources[recorder->plan.first]->source;
    if (!recorder->ending)
        first->type->drain(first);
}

void ts_recorder_note(struct ts_recorder *recorder, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (recorder->notes->len < MAX_NOTES &&
        !g_ptr_array_find_with_equal_func(recorder->notes, note, g_str_equal, NULL))
        g_ptr_array_add(recorder->notes, g_steal_pointer(&note));
}

void ts_recorder_name_unsampled(struct ts_recorder *recorder, pid_t tid, const char *why)
{
    struct ts_task_status status;
    if (!ts_task_status(tid, &status) || status.state == 'Z')
        return;
    if (recorder->unsampled_count++ < MAX_NAMED_THREADS)
        g_string_append_printf(recorder->unsampled_threads, "%s%s (thread %d): %s",
                               recorder->unsampled_threads->len ? "; " : "", status.name, tid, why);
    else if (recorder->unsampled_count == MAX_NAMED_THREADS + 1)
        g_string_append(recorder->unsampled_threads, "; and more");
}

void ts_describe_capture(struct ts_profile *profile, const char *format, ...)
{
    g_autoptr(GString) text = g_string_new(profile->run.capture);
    if (text->len)
        g_string_append(text, ", and ");
    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    profile->run.capture = ts_profile_string(profile, text->str);
}

void ts_recorder_describe(struct ts_recorder *recorder, struct ts_profile *profile)
{
    profile->run.capture = ts_profile_string(profile, NULL);
    for (unsigned i = 0; i < TS_SOURCE_KINDS; i++) {
        struct ts_sampler *sampler = recorder->sources[i];
        if (sampler && sampler->source.type->describe)
            sampler->source.type->describe(&sampler->source, profile);
    }
    if (recorder->why_not_bpf) {
        g_autofree char *text =
            g_strdup_printf("%s (%s)", profile->run.capture, recorder->why_not_bpf);
        profile->run.capture = ts_profile_string(profile, text);
    }
    for (guint i = 0; i < recorder->notes->len; i++)
        ts_profile_note(profile, "%s", (const char *)recorder->notes->pdata[i]);
    if (recorder->unsampled_count && (recorder->ending || recorder->options->every))
        ts_profile_note(profile, "Not sampled: %s.", recorder->unsampled_threads->str);
}
