#include "trace/outputs.h"

#include "base/progress.h"
#include "formats/results.h"
#include "formats/summary.h"
#include "profile/merge.h"
#include "profile/naming.h"

#include <unistd.h>

/* A save stops whichever threads need us, so it takes at most about this part of the time. */
enum { SAVE_INTERVAL_US = 4 * G_USEC_PER_SEC, TIME_SHARE = 50, SAVE_US_A_BLOCK = 5 };
enum { MOST_LISTED = 8 };

struct ts_trace_outputs {
    struct ts_output_choices choices;
    struct ts_profile *blank;
    const uint8_t *kinds;
    uint32_t first_pid;
    GError *error;

    struct ts_results *results; /* The files that are not Callgrind's, or NULL. */
    char *pattern;              /* Of the Callgrind files' names, or NULL. */
    bool by_process;
    struct ts_output *opened; /* The one Callgrind file, if its name is known at the start. */
    GPtrArray *written;       /* Paths. */

    /* The profiles of Callgrind files to come. Their runs say whose they are. */
    GPtrArray *pending;
    GPtrArray *unsaved; /* During a save, those same profiles without the running processes. */
    struct ts_profile *whole; /* The sum of the files that were written, or NULL. */
    GHashTable *parts;        /* How many each process has written. */
    int64_t saved_at, save_took;
};

/* Expands %p, %q{VAR} and %%. */
static char *expand(const char *option, const char *pattern, uint32_t pid, GError **error)
{
    g_autoptr(GString) name = g_string_new(NULL);
    for (const char *at = pattern; *at; at++) {
        const char *end = g_str_has_prefix(at, "%q{") ? strchr(at, '}') : NULL;
        if (end) {
            g_autofree char *variable = g_strndup(at + 3, end - at - 3);
            if (!g_getenv(variable)) {
                (void)ts_fail(error, "trace: --%s=%s needs the variable %s, which is not set",
                              option, pattern, variable);
                return NULL;
            }
            g_string_append(name, g_getenv(variable));
            at = end;
        } else if (*at != '%' || *++at == '%') {
            g_string_append_c(name, *at);
        } else if (*at == 'p') {
            g_string_append_printf(name, "%u", pid);
        } else {
            (void)ts_fail(error, "trace: in --%s=%s, %% must start %%p, %%q{VAR} or %%%%", option,
                          pattern);
            return NULL;
        }
    }
    return g_string_free(g_steal_pointer(&name), false);
}

static bool depends_on_pid(const char *pattern)
{
    g_autofree char *one = expand("", pattern, 1, NULL), *other = expand("", pattern, 2, NULL);
    return g_strcmp0(one, other);
}

/* A name with %p is tried with ours, which shows whether its folder can be written. */
static struct ts_output *open_early(const struct ts_trace_outputs *outputs, const char *option,
                                    const char *pattern, GError **error)
{
    g_autofree char *path = expand(option, pattern, getpid(), error);
    return path && ts_check_not_program(path, outputs->choices.program, error)
               ? ts_output_create(path, error)
               : NULL;
}

static bool open_files(struct ts_trace_outputs *outputs, GError **error)
{
    const struct ts_output_choices *choices = &outputs->choices;
    const char *output = choices->output, *otherwise = choices->stacks ? "pprof" : "callgrind";
    bool is_callgrind = output && ts_choose_format(NULL, output, otherwise, NULL) ==
                                      ts_choose_format("callgrind", NULL, NULL, NULL);
    if (choices->callgrind_file && is_callgrind)
        return ts_fail(error, "trace: -o and --callgrind-out-file both name a Callgrind file");
    if (choices->callgrind_file) {
        outputs->pattern = g_strdup(choices->callgrind_file);
    } else if (is_callgrind || !output) {
        GString *pattern = g_string_new(output ?: "truestack.callgrind");
        g_string_replace(pattern, "%", "%%", 0);
        outputs->pattern = g_string_free(pattern, false);
    }
    if (outputs->pattern) {
        if (!(outputs->opened = open_early(outputs, "callgrind-out-file", outputs->pattern, error)))
            return false;
        outputs->by_process = depends_on_pid(outputs->pattern);
    }
    if (choices->log_file) {
        g_autoptr(ts_output) log = open_early(outputs, "log-file", choices->log_file, error);
        if (!log)
            return false;
    }
    if (output ? is_callgrind : choices->callgrind_file && !choices->stacks)
        return true;
    outputs->results = ts_results_create(output, choices->stacks ? TS_RESULT_STACKS : 0, error);
    return outputs->results && ts_results_check_program(outputs->results, choices->program, error);
}

static GPtrArray *new_profile_list(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)ts_profile_destroy);
}

struct ts_trace_outputs *ts_outputs_create(const struct ts_output_choices *choices,
                                           struct ts_profile *blank, const uint8_t *kinds,
                                           GError **error)
{
    g_autoptr(ts_trace_outputs) outputs = g_new(struct ts_trace_outputs, 1);
    *outputs = (struct ts_trace_outputs){.choices = *choices,
                                         .blank = blank,
                                         .kinds = kinds,
                                         .written = g_ptr_array_new_with_free_func(g_free),
                                         .pending = new_profile_list(),
                                         .parts = g_hash_table_new(NULL, NULL),
                                         .saved_at = g_get_monotonic_time()};
    return open_files(outputs, error) ? g_steal_pointer(&outputs) : NULL;
}

void ts_outputs_destroy(struct ts_trace_outputs *outputs)
{
    ts_results_destroy(outputs->results);
    ts_output_destroy(outputs->opened);
    g_clear_pointer(&outputs->whole, ts_profile_destroy);
    ts_profile_destroy(outputs->blank);
    g_ptr_array_unref(outputs->written);
    g_ptr_array_unref(outputs->pending);
    g_hash_table_unref(outputs->parts);
    g_clear_error(&outputs->error);
    g_free(outputs->pattern);
    g_free(outputs);
}

void ts_outputs_note(struct ts_trace_outputs *outputs, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    ts_profile_note(outputs->blank, "%s", note);
}

void ts_outputs_fail(struct ts_trace_outputs *outputs, GError *error)
{
    if (outputs->error || outputs->unsaved)
        g_clear_error(&error);
    else
        outputs->error = error;
}

void ts_outputs_start(struct ts_trace_outputs *outputs, uint32_t pid)
{
    outputs->first_pid = pid;
}

static uint32_t parts_written(const struct ts_trace_outputs *outputs, uint64_t pid)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(outputs->parts, GUINT_TO_POINTER(pid)));
}

static struct ts_profile *profile_in(struct ts_trace_outputs *outputs, GPtrArray *list,
                                     const struct ts_counted_process *process, uint32_t thread)
{
    uint32_t pid = outputs->by_process && process ? process->pid : outputs->first_pid;
    struct ts_profile *profile = NULL;
    for (unsigned i = 0; i < list->len && !profile; i++) {
        struct ts_profile *other = list->pdata[i];
        profile = other->run.pid == pid && other->run.thread == thread ? other : NULL;
    }
    if (!profile) {
        g_ptr_array_add(list, profile = ts_profile_copy(outputs->blank));
        profile->run.pid = pid;
        profile->run.thread = thread;
    }
    if (outputs->by_process && process)
        profile->run.command = ts_profile_string(profile, process->command);
    return profile;
}

/* With `takes`, these counts will not be given again. */
static void add_counts(struct ts_trace_outputs *outputs, GPtrArray *list,
                       const struct ts_process_counts *counts, bool takes)
{
    bool separate = outputs->choices.separate_threads && outputs->pattern;
    for (unsigned first = 0, end; first < counts->threads->len; first = end) {
        g_auto(ts_totals) totals;
        ts_totals_init(&totals, counts->code, counts->table);
        end = separate ? first + 1 : counts->threads->len;
        for (unsigned i = first; i < end; i++)
            ts_totals_add_since(&totals, &ts_thread_counts_at(counts, i)->taken,
                                ts_thread_counts_at(counts, i)->counters, takes);
        GError *error = NULL;
        if (!ts_totals_to_profile(
                &totals, &counts->process, outputs->kinds, outputs->choices.skips_stubs,
                profile_in(outputs, list, &counts->process, separate ? end : 0), &error))
            ts_outputs_fail(outputs, error);
    }
}

void ts_outputs_add(struct ts_trace_outputs *outputs, const struct ts_process_counts *counts)
{
    add_counts(outputs, outputs->pending, counts, false);
}

/* Names it, and gives it what has been said of the run. */
static void complete(const struct ts_trace_outputs *outputs, struct ts_profile *profile)
{
    for (unsigned i = 0; i < outputs->blank->notes->len; i++)
        ts_profile_note(profile, "%s", (char *)outputs->blank->notes->pdata[i]);
    g_autofree char *partial = outputs->unsaved ? g_strdup("It was saved while the program ran.")
                               : outputs->error ? g_strconcat(outputs->error->message, ".", NULL)
                                                : NULL;
    profile->run.partial = ts_profile_string(profile, partial);
    ts_profile_name(profile, outputs->choices.write.sysroot);
}

/* `trigger` is NULL for what is left at the end. */
static void write_callgrind_file(struct ts_trace_outputs *outputs, struct ts_profile *profile,
                                 const char *trigger)
{
    g_autoptr(GString) path = g_string_new(NULL);
    g_autofree char *name = expand("", outputs->pattern, profile->run.pid, NULL);
    profile->run.part = parts_written(outputs, profile->run.pid) + 1;
    profile->run.trigger = ts_profile_string(profile, trigger ?: "Program termination");
    g_string_append(path, name);
    if (trigger)
        g_string_append_printf(path, ".%u", (unsigned)profile->run.part);
    if (profile->run.thread)
        g_string_append_printf(path, "-%02u", (unsigned)profile->run.thread);
    bool is_opened = !outputs->by_process && !trigger && !profile->run.thread;
    if (outputs->unsaved && !outputs->opened->target) /* A pipe cannot take back what it got. */
        return;
    GError *error = NULL;
    g_autoptr(ts_output) created =
        is_opened && !outputs->unsaved ? NULL : ts_output_create(path->str, &error);
    if (error || !ts_write_profile(profile, ts_choose_format("callgrind", NULL, NULL, NULL),
                                   &outputs->choices.write, created ?: outputs->opened, &error))
        ts_outputs_fail(outputs, error);
    else if (!outputs->unsaved)
        g_ptr_array_add(outputs->written, ts_printable((created ?: outputs->opened)->path));
}

/* Takes the profile, writes its file, and adds it to `whole`. */
static void write_out(struct ts_trace_outputs *outputs, struct ts_profile *profile,
                      const char *trigger, struct ts_profile **whole)
{
    complete(outputs, profile);
    if (outputs->pattern)
        write_callgrind_file(outputs, profile, trigger);
    if (!*whole) {
        *whole = profile;
        return;
    }
    if (outputs->results || !outputs->choices.quiet)
        ts_profile_merge(*whole, profile, NULL);
    ts_profile_destroy(profile);
}

void ts_outputs_dump(struct ts_trace_outputs *outputs, struct ts_process_counts *counts,
                     const char *trigger)
{
    if (!outputs->pattern) {
        ts_outputs_note(outputs, "Parts were not written, since only Callgrind files have them.");
        return;
    }
    g_autoptr(GPtrArray) list = new_profile_list();
    uint32_t pid = outputs->by_process ? counts->process.pid : outputs->first_pid;
    add_counts(outputs, list, counts, true);
    ts_progress_forbid(true); /* The terminal is the program's. */
    while (list->len)
        write_out(outputs, g_ptr_array_steal_index(list, 0), trigger, &outputs->whole);
    g_hash_table_insert(outputs->parts, GUINT_TO_POINTER(pid),
                        GUINT_TO_POINTER(parts_written(outputs, pid) + 1));
}

static void dump_at(struct ts_trace_outputs *outputs, struct ts_process_counts *counts,
                    const char *option, const struct ts_counted_function *function)
{
    g_autofree char *trigger = g_strdup_printf("--%s=%s", option, function->name);
    ts_outputs_dump(outputs, counts, trigger);
}

void ts_outputs_trigger(struct ts_trace_outputs *outputs, struct ts_process_counts *counts,
                        uint32_t cell, bool entering)
{
    const struct ts_counted_function *function = ts_counted_function(counts->code, cell);
    unsigned triggers = function ? function->triggers : 0;
    if (entering && triggers & TS_DUMP_BEFORE)
        dump_at(outputs, counts, "dump-before", function);
    else if (entering && triggers & TS_ZERO_BEFORE)
        ts_process_counts_zero(counts);
    else if (!entering && triggers & TS_DUMP_AFTER)
        dump_at(outputs, counts, "dump-after", function);
}

void ts_outputs_end_process(struct ts_trace_outputs *outputs, uint32_t pid)
{
    ts_progress_forbid(true);
    for (unsigned i = 0;
         outputs->by_process && pid != outputs->first_pid && i < outputs->pending->len;) {
        if (((struct ts_profile *)outputs->pending->pdata[i])->run.pid == pid)
            write_out(outputs, g_ptr_array_steal_index(outputs->pending, i), NULL, &outputs->whole);
        else
            i++;
    }
}

/* Gives the whole run, after writing all that is pending. */
static struct ts_profile *write_pending(struct ts_trace_outputs *outputs, struct ts_profile *whole)
{
    if (!outputs->pending->len && !whole)
        profile_in(outputs, outputs->pending, NULL, 0);
    while (outputs->pending->len || !whole)
        write_out(outputs, g_ptr_array_steal_index(outputs->pending, 0), NULL, &whole);
    complete(outputs, whole);
    whole->run.command = ts_profile_string(whole, outputs->blank->run.command);
    whole->run.trigger = ts_profile_string(whole, NULL);
    whole->run.part = whole->run.thread = 0;
    return whole;
}

int64_t ts_outputs_until_save(const struct ts_trace_outputs *outputs, size_t blocks)
{
    int64_t cost = MAX(outputs->save_took, (int64_t)blocks * SAVE_US_A_BLOCK);
    int64_t due = outputs->saved_at + MAX(SAVE_INTERVAL_US, TIME_SHARE * cost);
    return MAX(due - g_get_monotonic_time(), 0);
}

void ts_outputs_begin_save(struct ts_trace_outputs *outputs)
{
    outputs->saved_at = g_get_monotonic_time();
    outputs->unsaved = outputs->pending;
    outputs->pending = new_profile_list();
    for (unsigned i = 0; i < outputs->unsaved->len; i++)
        g_ptr_array_add(outputs->pending, ts_profile_copy(outputs->unsaved->pdata[i]));
}

void ts_outputs_end_save(struct ts_trace_outputs *outputs)
{
    ts_progress_forbid(true);
    g_autoptr(ts_profile) whole =
        write_pending(outputs, outputs->whole ? ts_profile_copy(outputs->whole) : NULL);
    if (outputs->results)
        ts_results_save(outputs->results, whole, NULL);
    g_ptr_array_unref(outputs->pending);
    outputs->pending = g_steal_pointer(&outputs->unsaved);
    outputs->save_took = g_get_monotonic_time() - outputs->saved_at;
    outputs->saved_at += outputs->save_took;
}

static void list_files(const struct ts_trace_outputs *outputs, FILE *log)
{
    for (unsigned i = 0; i < MIN(outputs->written->len, MOST_LISTED); i++)
        fprintf(log, "Wrote %s\n", (char *)outputs->written->pdata[i]);
    if (outputs->written->len > MOST_LISTED)
        fprintf(log, "Wrote %u more\n", outputs->written->len - MOST_LISTED);
}

bool ts_outputs_finish(struct ts_trace_outputs *outputs, GError **error)
{
    const struct ts_output_choices *choices = &outputs->choices;
    GError *failure = NULL;
    g_autofree char *log_path =
        choices->log_file ? expand("", choices->log_file, outputs->first_pid, NULL) : NULL;
    g_autoptr(ts_output) log_file = log_path ? ts_output_create(log_path, &failure) : NULL;
    FILE *log = choices->quiet ? NULL : log_file ? log_file->stream : stderr;
    ts_progress_forbid(log != stderr);
    outputs->whole = write_pending(outputs, outputs->whole);
    ts_outputs_fail(outputs, g_steal_pointer(&failure));
    if (outputs->results) {
        ts_results_set_log(outputs->results, log);
        ts_results_write(outputs->results, outputs->whole, choices->write.sysroot, &failure);
        ts_outputs_fail(outputs, g_steal_pointer(&failure));
    } else if (log) {
        ts_print_summary(outputs->whole, log);
    }
    if (log)
        list_files(outputs, log);
    if (log_file && !ts_output_commit(log_file, &failure))
        ts_outputs_fail(outputs, failure);
    if (!outputs->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&outputs->error));
    return false;
}
