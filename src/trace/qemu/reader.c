#include "trace/qemu/reader.h"

#include "trace/qemu/emulation.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* How long a child has to show itself after its parent's fork or its own exec, which may have
 * failed. */
enum { FORK_PATIENCE_US = G_USEC_PER_SEC, EXEC_PATIENCE_US = 10 * G_USEC_PER_SEC };

struct ts_qemu_reader {
    const struct ts_trace_request *request;
    struct ts_channel *channel;
    int descriptor;
    pthread_mutex_t alive; /* The channel's, as we locked it. */
    struct ts_emulation emulation;
    int64_t latest_stream;
    bool has_begun;
};

static void replay_events(struct ts_qemu_reader *reader, uint32_t stream, const uint32_t *events,
                          size_t words, bool is_end)
{
    if (stream >= TS_MAX_STREAMS || words > TS_CHUNK_WORDS) {
        reader->emulation.replay.damaged = true;
        return;
    }
    uint32_t copy[TS_CHUNK_WORDS]; /* The program could change them as we read. */
    ts_emulation_replay(&reader->emulation, stream, memcpy(copy, events, words * sizeof *events),
                        words, is_end);
}

bool ts_qemu_reader_read(struct ts_qemu_reader *reader)
{
    struct ts_channel *channel = reader->channel;
    uint32_t chunks[TS_MAX_CHUNKS], count = 0;
    uint32_t chunk = __atomic_exchange_n(&channel->queue, 0, __ATOMIC_ACQUIRE);
    for (; chunk && chunk <= TS_MAX_CHUNKS && count < TS_MAX_CHUNKS;
         chunk = channel->chunk_states[chunk - 1].next)
        chunks[count++] = chunk;
    reader->emulation.replay.damaged |= chunk != 0;
    for (uint32_t i = count; i--;) {
        struct ts_chunk_state state = channel->chunk_states[chunks[i] - 1];
        replay_events(reader, state.stream, channel->chunks[chunks[i] - 1], state.words, false);
        __atomic_clear(&channel->chunk_taken[chunks[i] - 1], __ATOMIC_RELEASE);
        __atomic_fetch_sub(&channel->backlog, 1, __ATOMIC_RELAXED);
    }
    if (reader->emulation.replay.damaged)
        __atomic_store_n(&channel->reader_gone, true, __ATOMIC_RELAXED);
    return count;
}

static uint32_t streams_used(const struct ts_qemu_reader *reader)
{
    return MIN(__atomic_load_n(&reader->channel->streams_used, __ATOMIC_RELAXED), TS_MAX_STREAMS);
}

static bool is_open(const struct ts_stream *stream)
{
    return __atomic_load_n(&stream->state, __ATOMIC_ACQUIRE) == TS_STREAM_OPEN;
}

/* A process must not seem to end while it has threads whose events are all still in their drafts.
 */
static void meet_other_threads(struct ts_qemu_reader *reader, uint32_t pid)
{
    for (uint32_t i = 0; i < streams_used(reader); i++) {
        const struct ts_stream *stream = &reader->channel->streams[i];
        if (is_open(stream) && stream->pid == pid && stream->origin == TS_ORIGIN_THREAD)
            replay_events(reader, i, reader->channel->drafts[i], 0, false);
    }
}

/* Its queued chunks come before its draft. */
static void close_stream(struct ts_qemu_reader *reader, uint32_t index)
{
    struct ts_stream *stream = &reader->channel->streams[index];
    ts_qemu_reader_read(reader);

    uintptr_t unused = ((uintptr_t)stream->end - (uintptr_t)stream->at) / sizeof *stream->at;
    replay_events(reader, index, reader->channel->drafts[index], TS_CHUNK_WORDS - unused, true);
    if (stream->origin != TS_ORIGIN_THREAD)
        meet_other_threads(reader, stream->pid);
    ts_emulation_end_stream(&reader->emulation, index);
}

bool ts_qemu_reader_sweep(struct ts_qemu_reader *reader)
{
    bool any = false;
    for (uint32_t i = 0; i < streams_used(reader); i++) {
        struct ts_stream *stream = &reader->channel->streams[i];
        if (!is_open(stream))
            continue;
        /* One that has just ended may have started another, in a stream that we have passed. */
        any = true;
        if (ts_life_ended(&stream->alive)) {
            close_stream(reader, i);
            __atomic_store_n(&stream->state, TS_STREAM_FREE, __ATOMIC_RELEASE);
        }
    }
    int64_t now = g_get_monotonic_time();
    reader->latest_stream = any ? now : reader->latest_stream;
    return any ||
           (g_hash_table_size(reader->emulation.expected) &&
            now - reader->emulation.latest_fork < FORK_PATIENCE_US) ||
           (reader->channel->followed_execs >= MAX(reader->channel->attached, 1) &&
            now - reader->latest_stream < EXEC_PATIENCE_US);
}

static struct ts_channel *create_channel(const struct ts_trace_request *request, int *descriptor)
{
    struct ts_channel *channel = MAP_FAILED;
    *descriptor = memfd_create("truestack", 0);
    if (*descriptor >= 0 && !ftruncate(*descriptor, sizeof *channel))
        channel = mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, *descriptor, 0);
    if (channel == MAP_FAILED)
        return NULL;
    g_strlcpy(channel->abi, request->abi->name, sizeof channel->abi);
    channel->reports_accesses = request->simulates_caches;
    channel->follows_exec = request->follows_exec;
    return channel;
}

struct ts_qemu_reader *ts_qemu_reader_create(const struct ts_trace_request *request,
                                             int *descriptor, GError **error)
{
    g_autofree struct ts_qemu_reader *reader = g_new0(struct ts_qemu_reader, 1);
    reader->request = request;
    reader->channel = create_channel(request, &reader->descriptor);
    if (reader->channel && ts_emulation_init(&reader->emulation, request, reader->channel)) {
        *descriptor = reader->descriptor;
        return g_steal_pointer(&reader);
    }
    ts_set_errno_error(
        error, "cannot reserve %zu MB to trace %s in; see \"ulimit -v\" and \"ulimit -f\"",
        (sizeof *reader->channel + ts_arc_table_size(&request->layout)) >> 20, request->path);
    if (reader->channel)
        munmap(reader->channel, sizeof *reader->channel);
    if (reader->descriptor >= 0)
        close(reader->descriptor);
    return NULL;
}

void ts_qemu_reader_begin(struct ts_qemu_reader *reader)
{
    struct ts_channel *channel = reader->channel;
    g_snprintf(channel->path, sizeof channel->path, "/proc/%d/fd/%d", getpid(), reader->descriptor);
    ts_life_begin(&channel->reader_alive);
    memcpy(&reader->alive, &channel->reader_alive, sizeof reader->alive);
    reader->has_begun = true;
}

/* Unlocking follows pointers in the mutex, so that is done on a page of our own. */
static void end_life(struct ts_qemu_reader *reader)
{
    struct ts_channel *channel = reader->channel;
    __atomic_store_n(&channel->reader_gone, true, __ATOMIC_RELAXED);
    if (reader->has_begun &&
        mmap(channel, offsetof(struct ts_channel, path), PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
        pthread_mutex_unlock(memcpy(&channel->reader_alive, &reader->alive, sizeof reader->alive));
}

void ts_qemu_reader_destroy(struct ts_qemu_reader *reader)
{
    end_life(reader);
    ts_emulation_deinit(&reader->emulation);
    munmap(reader->channel, sizeof *reader->channel);
    close(reader->descriptor);
    g_free(reader);
}

enum ts_qemu_progress ts_qemu_reader_progress(const struct ts_qemu_reader *reader)
{
    const struct ts_traced_blocks *blocks = &reader->emulation.replay.blocks;
    if (!blocks->first_module)
        return reader->channel->attached ? TS_QEMU_RAN_NOTHING : TS_QEMU_NO_PLUGIN;
    return blocks->left_first_module ? TS_QEMU_RAN_MORE : TS_QEMU_RAN_ONE_FILE;
}

static bool check_counts(const struct ts_qemu_reader *reader, GError **error)
{
    const char *path = reader->request->path;
    if (reader->emulation.replay.damaged)
        return ts_fail(error, "%s overwrote its counts; it writes to memory that is not its own",
                       path);
    if (reader->channel->overflow == TS_TOO_MANY_THREADS)
        return ts_fail(error, "%s ran more than %d threads at once, which is the most under QEMU",
                       path, TS_MAX_STREAMS);
    if (reader->channel->overflow)
        return ts_fail(error, "%s ran more than %zu MB of blocks of code, the most under QEMU",
                       path, sizeof reader->channel->records >> 20);
    return !reader->emulation.out_of_memory ||
           ts_fail(error,
                   "no address space is left to count the threads of %s; raise \"ulimit -v\"",
                   path);
}

static void note_execs(const struct ts_channel *channel, struct ts_trace_outputs *outputs)
{
    g_autofree char *path = g_strndup(channel->exec_path, sizeof channel->exec_path);
    if (channel->execs == 1)
        ts_outputs_note(
            outputs, "An exec of %s left tracing, since that is not a program for this emulator.",
            path);
    else if (channel->execs)
        ts_outputs_note(outputs,
                        "%u execs, the last of %s, left tracing, since those are not programs for "
                        "this emulator.",
                        channel->execs, path);
}

void ts_qemu_reader_note_faults(const struct ts_qemu_reader *reader, int status)
{
    const struct ts_channel *channel = reader->channel;
    bool died = WIFSIGNALED(status) && ts_is_fault_signal(WTERMSIG(status));
    if (channel->unplaced_faults || (died && !channel->placed_last_fault))
        ts_outputs_note(reader->request->outputs,
                        "QEMU did not show where a fault stopped the program, so a few "
                        "instructions after it may be counted although they did not run.");
}

void ts_qemu_reader_save(struct ts_qemu_reader *reader)
{
    struct ts_trace_outputs *outputs = reader->request->outputs;
    if (ts_outputs_until_save(outputs, reader->emulation.code.blocks->len))
        return;
    ts_outputs_begin_save(outputs);
    ts_emulation_add_running(&reader->emulation);
    ts_outputs_end_save(outputs);
}

void ts_qemu_reader_finish(struct ts_qemu_reader *reader)
{
    struct ts_trace_outputs *outputs = reader->request->outputs;
    GError *error = NULL;
    __atomic_store_n(&reader->channel->reader_gone, true, __ATOMIC_RELAXED);
    for (uint32_t i = 0; i < streams_used(reader); i++) {
        if (is_open(&reader->channel->streams[i])) {
            close_stream(reader, i);
            ts_outputs_note(outputs, "A child that was still running is counted only so far.");
        }
    }
    ts_emulation_end_threads(&reader->emulation);
    if (!check_counts(reader, &error))
        ts_outputs_fail(outputs, error);
    if (reader->request->follows_exec)
        note_execs(reader->channel, outputs);
}
