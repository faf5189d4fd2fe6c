#include "formats/perf_data.h"

#include "base/mapped_file.h"
#include "base/progress.h"
#include "base/spool.h"
#include "formats/perf_data_private.h"
#include "profile/naming.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MAGIC_SIZE = 8,
    PIPE_HEADER_SIZE = 16,
    LARGEST_COPY = 65528,
    MOST_FILES = 8192,
    NODE_BUDGET = 16 << 20
};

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

char *ts_perf_data_path(const char *path)
{
    g_autofree char *inside = g_build_filename(path, "data", NULL);
    return g_strdup(g_file_test(inside, G_FILE_TEST_IS_REGULAR) ? inside : path);
}

/* Each of perf's threads has written records to data.0, data.1 and so on. */
static bool add_thread_files(struct ts_perf_reader *reader, GError **error)
{
    for (unsigned number = 0; number < MOST_FILES; number++) {
        g_autofree char *path = g_strdup_printf("%s.%u", reader->path, number);
        if (number && !g_file_test(path, G_FILE_TEST_EXISTS))
            return true;
        g_autoptr(GBytes) bytes = ts_map_file(path, error);
        if (!bytes) {
            g_prefix_error(error,
                           "%s: its samples are in the files beside it; give the whole folder that "
                           "perf record --threads wrote: ",
                           reader->path);
            return false;
        }
        ts_perf_add_file(reader, bytes,
                         ts_reader_of(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes),
                                      reader->big_endian));
    }
    return ts_fail(error, "%s: has more than %d files beside it, which is the limit", reader->path,
                   MOST_FILES);
}

static bool open_file(struct ts_perf_reader *reader, int descriptor, const GByteArray *head,
                      GError **error)
{
    g_autoptr(GBytes) bytes = map_whole(descriptor, head, reader->path, error);
    if (!bytes)
        return false;
    struct ts_reader records, file = ts_reader_of(g_bytes_get_data(bytes, NULL),
                                                  g_bytes_get_size(bytes), reader->big_endian);
    if (!ts_perf_read_file_header(reader, file, &records, error))
        return false;
    ts_perf_add_file(reader, bytes, records);
    return !reader->is_split || add_thread_files(reader, error);
}

/* `head` must last until the records have been read. */
static bool open_inputs(struct ts_perf_reader *reader, int descriptor, GByteArray *head,
                        GError **error)
{
    uint8_t byte;
    struct stat status;
    if (!fstat(descriptor, &status) && S_ISREG(status.st_mode))
        reader->written_us = ((int64_t)status.st_mtime + 1) * G_USEC_PER_SEC;
    while (head->len < PIPE_HEADER_SIZE && TEMP_FAILURE_RETRY(read(descriptor, &byte, 1)) == 1)
        g_byte_array_append(head, &byte, 1);
    if (!ts_perf_data_recognize(head->data, head->len))
        return ts_fail(error, "%s: is not a perf.data file", reader->path);
    reader->big_endian = !memcmp(head->data, BIG_MAGIC, MAGIC_SIZE);
    struct ts_reader start = ts_reader_of(head->data, head->len, reader->big_endian);
    ts_read_bytes(&start, MAGIC_SIZE);
    if (ts_read(&start, sizeof(uint64_t)) != PIPE_HEADER_SIZE)
        return open_file(reader, descriptor, head, error);
    ts_perf_add_pipe(reader, start, descriptor);
    return true;
}

static bool drain(struct ts_source *source)
{
    struct ts_perf_reader *reader = (struct ts_perf_reader *)source;
    g_autofree char *task = g_strconcat("Reading ", reader->path, NULL);
    ts_progress(task, reader->done, reader->size);
    return ts_perf_read_more(reader);
}

static void advise(const struct ts_perf_reader *reader, const struct ts_perf_event *event)
{
    g_autofree char *larger = g_strdup_printf(
        "The stack went past perf's copy of %" PRIu32 " bytes. %s", event->stack_size,
        event->stack_size < LARGEST_COPY
            ? "Record with perf record --call-graph dwarf,65528, or with truestack record."
            : "That is the most that perf takes, but truestack record has no such limit.");
    ts_profile_set_remedy(reader->profile, ts_stack_end_name(TS_CUT_MEMORY),
                          reader->cut_by_size >= reader->cut_elsewhere
                              ? larger
                              : "The callers are on another stack, or below the stack pointer, and "
                                "perf copies neither. Use truestack record.");
    if (reader->no_rule_in_generated > reader->no_rule / 2)
        ts_profile_set_remedy(reader->profile, ts_stack_end_name(TS_CUT_NO_RULE),
                              "JIT code keeps no frame pointer, and perf.data does not hold its "
                              "bytes. Use truestack record.");
    ts_profile_set_remedy(reader->profile, ts_stack_end_name(TS_CUT_REGISTER),
                          "The caller depends on a register that perf did not capture. Record "
                          "without --user-regs, or with truestack record.");
}

/* The first that has samples, or NULL. */
static const struct ts_perf_event *shown_event(const struct ts_perf_reader *reader)
{
    for (guint i = 0; i < reader->events->len; i++)
        if (((const struct ts_perf_event *)reader->events->pdata[i])->samples)
            return reader->events->pdata[i];
    return NULL;
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    const struct ts_perf_reader *reader = (const struct ts_perf_reader *)source;
    const struct ts_perf_event *event = shown_event(reader) ?: reader->events->pdata[0];
    if (event->metric != TS_NONE)
        profile->shown = event->metric;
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
    advise(reader, event);
}

static bool check_result(const struct ts_perf_reader *reader, GError **error)
{
    if (reader->read_error)
        return ts_fail(error, "%s: cannot read: %s", reader->path, g_strerror(reader->read_error));
    if (!reader->events->len)
        return ts_fail(error,
                       "%s: this perf.data ends before it says what it sampled. Record it again",
                       reader->path);
    if (reader->damage && !shown_event(reader))
        return ts_fail(error,
                       "%s: has no sample that can be read, because %s. Copy or record it again",
                       reader->path, reader->damage);
    return true;
}

static void destroy_event(void *event)
{
    g_free(((struct ts_perf_event *)event)->name);
    g_free(event);
}

static void destroy(struct ts_source *source)
{
    struct ts_perf_reader *reader = (struct ts_perf_reader *)source;
    ts_perf_samples_deinit(reader);
    g_ptr_array_unref(reader->inputs);
    ts_record_queue_destroy(reader->queue);
    ts_intern_deinit(&reader->ids.table);
    g_ptr_array_unref(reader->events);
}

static const struct ts_source_type perf_data_source = {
    .name = "perf.data", .drain = drain, .describe = describe, .destroy = destroy};

struct ts_profile *ts_perf_data_read(int descriptor, const void *head, size_t head_size,
                                     const char *path, const struct ts_read_options *options,
                                     GError **error)
{
    g_autoptr(ts_profile) profile = ts_profile_create();
    g_autoptr(GByteArray) start = g_byte_array_append(g_byte_array_new(), head, (guint)head_size);
    profile->node_budget = NODE_BUDGET;
    struct ts_samples *samples = ts_samples_create(
        &(struct ts_samples_options){.sysroot = options->sysroot, .kallsyms = options->kallsyms},
        profile);
    struct ts_perf_reader reader = {
        .source = {&perf_data_source, samples, ts_unwinders_create(samples)},
        .path = path,
        .profile = profile,
        .events = g_ptr_array_new_with_free_func(destroy_event),
        .inputs = g_ptr_array_new_with_free_func(ts_perf_input_destroy),
        .queue = ts_record_queue_create()};
    struct ts_source *source = &reader.source;
    ts_perf_samples_init(&reader);
    bool opened = open_inputs(&reader, descriptor, start, error);
    while (opened && source->type->drain(source)) {}
    ts_unwinders_destroy(source->unwinders);
    ts_progress_clear();

    bool done = opened && check_result(&reader, error);
    ts_samples_lock_profile(samples);
    if (done)
        source->type->describe(source, profile);
    source->type->destroy(source);
    if (done)
        ts_profile_name(profile, options->sysroot);
    ts_samples_unlock_profile(samples);
    ts_samples_destroy(samples);
    return done ? g_steal_pointer(&profile) : NULL;
}
