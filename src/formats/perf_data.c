#include "formats/perf_data_private.h"

#include "base/mapped_file.h"
#include "base/spool.h"
#include "profile/naming.h"
#include "space/walker.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>

enum { MAGIC_SIZE = 8, LARGEST_COPY = 65528, MOST_EVENTS_LISTED = 12 };

/* One 64-bit number, so its bytes tell the byte order. */
static const char LITTLE_MAGIC[] = "PERFILE2", BIG_MAGIC[] = "2ELIFREP";

bool ts_perf_data_recognize(const void *head, size_t size)
{
    return size >= MAGIC_SIZE &&
           (!memcmp(head, LITTLE_MAGIC, MAGIC_SIZE) || !memcmp(head, BIG_MAGIC, MAGIC_SIZE));
}

/* A file's build-ids come after its samples. So one that is sent down a pipe is saved first. */
static GBytes *map_whole(int descriptor, const GByteArray *head, const char *path, GError **error)
{
    int file = ts_spool(descriptor, head->data, head->len, UINT64_MAX, path, error);
    if (file < 0)
        return NULL;
    GBytes *bytes = ts_map_descriptor(file, path, error);
    close(file);
    return bytes;
}

static bool read_file(struct ts_perf_reader *reader, int descriptor, const GByteArray *head,
                      GError **error)
{
    g_autoptr(GBytes) bytes = map_whole(descriptor, head, reader->path, error);
    if (!bytes)
        return false;
    struct ts_reader records, file = ts_reader_of(g_bytes_get_data(bytes, NULL),
                                                  g_bytes_get_size(bytes), reader->big_endian);
    if (!ts_perf_read_file_header(reader, file, &records, error))
        return false;
    ts_perf_read_records(reader, records);
    ts_perf_finish_records(reader);
    return true;
}

static bool read_all(struct ts_perf_reader *reader, int descriptor, GByteArray *head,
                     GError **error)
{
    uint8_t byte;
    while (head->len < TS_PERF_PIPE_HEADER_SIZE &&
           TEMP_FAILURE_RETRY(read(descriptor, &byte, 1)) == 1)
        g_byte_array_append(head, &byte, 1);
    if (!ts_perf_data_recognize(head->data, head->len))
        return ts_fail(error, "%s: is not a perf.data file", reader->path);
    reader->big_endian = !memcmp(head->data, BIG_MAGIC, MAGIC_SIZE);
    struct ts_reader start = ts_reader_of(head->data, head->len, reader->big_endian);
    ts_read_bytes(&start, MAGIC_SIZE);
    if (ts_read(&start, sizeof(uint64_t)) != TS_PERF_PIPE_HEADER_SIZE)
        return read_file(reader, descriptor, head, error);
    bool done = ts_perf_read_pipe(reader, start, descriptor, error);
    ts_perf_finish_records(reader);
    return done;
}

static void advise(struct ts_profile *profile, const struct ts_perf_event *event)
{
    g_autofree char *larger = g_strdup_printf(
        "The stack went past perf's copy of %" PRIu32 " bytes. %s", event->stack_size,
        event->stack_size < LARGEST_COPY
            ? "Record with perf record --call-graph dwarf,65528, or with truestack record."
            : "That is the most that perf takes, but truestack record has no such limit.");
    ts_profile_set_remedy(profile, ts_stack_end_name(TS_CUT_MEMORY), larger);
    ts_profile_set_remedy(profile, ts_stack_end_name(TS_CUT_REGISTER),
                          "The caller depends on a register that perf did not capture. Record "
                          "without --user-regs, or with truestack record.");
}

/* Returns the event that has the most samples. */
static const struct ts_perf_event *describe_events(struct ts_perf_reader *reader)
{
    const struct ts_perf_event *most = reader->events->pdata[0];
    g_autoptr(GString) counts = g_string_new("");
    unsigned sampled = 0;
    for (guint i = 0; i < reader->events->len; i++) {
        const struct ts_perf_event *event = reader->events->pdata[i];
        if (event->samples > most->samples)
            most = event;
        if (event->samples && ++sampled <= MOST_EVENTS_LISTED)
            g_string_append_printf(counts, "%s%" PRIu64 " of %s", sampled > 1 ? ", " : "",
                                   event->samples, event->name ?: "an event with no name");
    }
    struct ts_run *run = &reader->profile->run;
    if (sampled > 1 && !reader->only_event) {
        ts_profile_note(reader->profile,
                        "Samples of %u events are counted together: %s. Choose one with --event.",
                        sampled, counts->str);
        run->event = ts_profile_string(reader->profile, "several events");
    } else {
        run->event = ts_profile_string(reader->profile, most->period_ns ? "cpu" : most->name);
        run->period_ns = most->period_ns;
    }
    return most;
}

static bool check_chosen_event(const struct ts_perf_reader *reader, GError **error)
{
    g_autoptr(GString) names = g_string_new("");
    for (guint i = 0; i < reader->events->len; i++) {
        const struct ts_perf_event *event = reader->events->pdata[i];
        if (ts_perf_event_is_wanted(reader, event))
            return true;
        if (event->name && i < MOST_EVENTS_LISTED)
            g_string_append_printf(names, " %s", event->name);
    }
    return ts_fail(error, "%s: has no event called %s; give --event one of:%s", reader->path,
                   reader->only_event, names->str);
}

static bool describe(struct ts_perf_reader *reader, GError **error)
{
    struct ts_profile *profile = reader->profile;
    if (!reader->events->len)
        return ts_fail(error,
                       "%s: this perf.data ends before it says what it sampled. Record it again",
                       reader->path);
    if (!check_chosen_event(reader, error))
        return false;
    const struct ts_perf_event *event = describe_events(reader);
    if (reader->is_split && !event->samples)
        return ts_fail(error,
                       "%s: its samples are in the files beside it. Record without --threads",
                       reader->path);
    if (reader->damage && !event->samples)
        return ts_fail(error,
                       "%s: has no sample that can be read, because %s. Copy or record it again",
                       reader->path, reader->damage);
    if (reader->damage)
        ts_profile_note(profile, "Only the first part of %s could be read, because %s.",
                        reader->path, reader->damage);
    if (reader->malformed)
        ts_profile_note(profile, "%s has %" PRIu64 " malformed records, which are left out.",
                        reader->path, reader->malformed);

    uint64_t fields = event->layout.sample_type;
    profile->run.capture =
        ts_profile_string(profile, fields & PERF_SAMPLE_STACK_USER  ? "perf's stack copies"
                                   : fields & PERF_SAMPLE_CALLCHAIN ? "perf's call chains"
                                                                    : "perf, without stacks");
    profile->run.duration_ns = reader->last_sample - reader->first_sample;
    profile->run.lost_samples += MAX(reader->lost_in_rings, reader->lost_in_all);
    if (profile->run.lost_samples)
        ts_profile_note(
            profile,
            "perf loses fewer samples with a larger ring (-m 1024) or a smaller stack copy.");
    advise(profile, event);
    return true;
}

static void destroy_event(void *event)
{
    g_free(((struct ts_perf_event *)event)->name);
    g_free(event);
}

struct ts_profile *ts_perf_data_read(int descriptor, const void *head, size_t head_size,
                                     const char *path, const struct ts_read_options *options,
                                     GError **error)
{
    g_autoptr(ts_profile) profile = ts_profile_create("samples");
    g_autoptr(GByteArray) start = g_byte_array_append(g_byte_array_new(), head, (guint)head_size);
    g_autofree char *task = g_strconcat("Reading ", path, NULL);
    struct ts_samples_options samples = {.sysroot = options->sysroot,
                                         .kallsyms = options->kallsyms};
    struct ts_perf_reader reader = {.path = path,
                                    .task = task,
                                    .only_event = options->event,
                                    .profile = profile,
                                    .samples = ts_samples_create(&samples, profile),
                                    .events = g_ptr_array_new_with_free_func(destroy_event),
                                    .queue = ts_record_queue_create()};
    bool done = read_all(&reader, descriptor, start, error) && describe(&reader, error);
    ts_record_queue_destroy(reader.queue);
    ts_intern_deinit(&reader.ids.table);
    g_ptr_array_unref(reader.events);
    if (done) {
        ts_samples_lock_profile(reader.samples);
        ts_profile_name(profile, options->sysroot);
        ts_samples_unlock_profile(reader.samples);
    }
    ts_samples_destroy(reader.samples);
    return done ? g_steal_pointer(&profile) : NULL;
}
