#include "trace/qemu/reader.h"

#include "trace/qemu/replay.h"
#include "trace/totals.h"

#include <sys/mman.h>
#include <unistd.h>

/* How long a child has to show itself after its parent's fork, which may have failed. */
enum { FORK_PATIENCE_US = G_USEC_PER_SEC };

struct process {
    struct ts_calls calls;
    GPtrArray *memory; /* What the model has allocated. */
    unsigned threads;
};

struct thread {
    struct ts_replay_thread replay;
    struct process *process;
};

struct ts_qemu_reader {
    const struct ts_trace_request *request;
    struct ts_channel *channel;
    struct ts_ledger *ledger; /* One for all processes, since they run the same code. */
    struct ts_replay replay;

    struct thread *threads[TS_MAX_STREAMS];
    GHashTable *processes; /* By pid. */
    GHashTable *unborn;    /* By origin, the threads of forks that have not yet been heard from. */
    int64_t latest_fork;
    GPtrArray *kept_tallies, *discarded_tallies;
    GPtrArray *idle_tallies; /* One of each kind for every thread that has finished. */
    bool out_of_memory;
};

/* The model's allocator has no context. */
static struct process *current_process;

static void *allocate(size_t size)
{
    void *memory = g_malloc(size);
    g_ptr_array_add(current_process->memory, memory);
    return memory;
}

static void *reserve(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static struct ts_tally *take_tally(struct ts_qemu_reader *reader, GPtrArray *kept_in)
{
    struct ts_tally *tally = reserve(reader->request->limits.tally_size);
    if (tally)
        g_ptr_array_add(kept_in, tally);
    reader->out_of_memory |= !tally;
    return tally;
}

/* Takes over the tallies of a thread that has finished, if there is one. */
static bool give_tallies(struct ts_qemu_reader *reader, struct ts_calls_thread *model)
{
    GPtrArray *idle = reader->idle_tallies;
    if (idle->len) {
        model->discarded = g_ptr_array_steal_index(idle, idle->len - 1);
        model->kept = g_ptr_array_steal_index(idle, idle->len - 1);
    } else {
        model->kept = take_tally(reader, reader->kept_tallies);
        model->discarded = take_tally(reader, reader->discarded_tallies);
    }
    return model->kept && model->discarded;
}

/* In a new process if `process` is NULL. NULL if there is no address space. */
static struct thread *create_thread(struct ts_qemu_reader *reader, struct process *process,
                                    bool collecting)
{
    struct ts_calls_thread model = {.collecting = collecting};
    if (!give_tallies(reader, &model))
        return NULL;
    if (!process) {
        process = g_new(struct process, 1);
        *process = (struct process){
            .calls = {.ledger = reader->ledger,
                      .pushed_by_call = ts_abi_pushed_by_call(reader->request->abi),
                      .allocate = allocate,
                      .yield = g_thread_yield,
                      .paused = reader->request->paused},
            .memory = g_ptr_array_new_with_free_func(g_free)};
    }
    struct thread *thread = g_new(struct thread, 1);
    model.calls = &process->calls;
    *thread = (struct thread){.replay.model = model, .process = process};
    process->threads++;
    return thread;
}

static void destroy_thread(struct ts_qemu_reader *reader, struct thread *thread)
{
    struct process *process = current_process = thread->process;
    void *pid = GINT_TO_POINTER(thread->replay.pid);
    if (thread->replay.model.stack)
        ts_calls_finish(&thread->replay.model);
    g_ptr_array_add(reader->idle_tallies, thread->replay.model.kept);
    g_ptr_array_add(reader->idle_tallies, thread->replay.model.discarded);
    g_clear_pointer(&thread->replay.held, g_array_unref);
    g_free(thread);
    if (--process->threads)
        return;
    if (g_hash_table_lookup(reader->processes, pid) == process)
        g_hash_table_remove(reader->processes, pid);
    g_ptr_array_unref(process->memory);
    g_free(process);
}

static void on_fork(void *context, const struct ts_replay_thread *parent, uint32_t origin)
{
    struct ts_qemu_reader *reader = context;
    struct process *parent_process = current_process;
    struct thread *child = create_thread(reader, NULL, parent->model.collecting);
    if (!child)
        return;
    current_process = child->process;
    ts_calls_start_as(&child->replay.model, &parent->model);
    ts_calls_copy_suspended(&child->process->calls, &parent_process->calls);
    child->replay.place = parent->place;
    struct thread *stale = g_hash_table_lookup(reader->unborn, GUINT_TO_POINTER(origin));
    if (stale)
        destroy_thread(reader, stale);
    g_hash_table_insert(reader->unborn, GUINT_TO_POINTER(origin), child);
    reader->latest_fork = g_get_monotonic_time();
    current_process = parent_process;
}

static struct thread *thread_of(struct ts_qemu_reader *reader, uint32_t index)
{
    if (reader->threads[index])
        return reader->threads[index];
    const struct ts_stream *stream = &reader->channel->streams[index];
    void *pid = GUINT_TO_POINTER(stream->pid), *found = NULL;
    g_hash_table_steal_extended(reader->unborn, GUINT_TO_POINTER(stream->origin), NULL, &found);
    struct thread *thread =
        found
            ?: create_thread(reader, g_hash_table_lookup(reader->processes, pid),
                             reader->request->collecting);
    if (!thread)
        return NULL;
    thread->replay.pid = GPOINTER_TO_INT(pid);
    thread->replay.root = stream->origin == TS_ORIGIN_PROGRAM ? TS_ROOT_PROGRAM : TS_ROOT_THREAD;
    g_hash_table_insert(reader->processes, pid, thread->process);
    return reader->threads[index] = thread;
}

static void replay_events(struct ts_qemu_reader *reader, uint32_t stream, const uint32_t *events,
                          size_t words, bool is_end)
{
    if (stream >= TS_MAX_STREAMS || words > TS_CHUNK_WORDS) {
        reader->replay.damaged = true;
        return;
    }
    struct thread *thread = thread_of(reader, stream);
    if (thread) {
        current_process = thread->process;
        ts_replay_events(&reader->replay, &thread->replay, events, words, is_end);
    }
}

bool ts_qemu_reader_read(struct ts_qemu_reader *reader)
{
    struct ts_channel *channel = reader->channel;
    uint32_t chunks[TS_MAX_CHUNKS], count = 0;
    uint32_t chunk = __atomic_exchange_n(&channel->queue, 0, __ATOMIC_ACQUIRE);
    for (; chunk && chunk <= TS_MAX_CHUNKS && count < TS_MAX_CHUNKS;
         chunk = channel->chunk_states[chunk - 1].next)
        chunks[count++] = chunk;
    reader->replay.damaged |= chunk != 0;
    for (uint32_t i = count; i--;) {
        struct ts_chunk_state state = channel->chunk_states[chunks[i] - 1];
        replay_events(reader, state.stream, channel->chunks[chunks[i] - 1], state.words, false);
        __atomic_clear(&channel->chunk_taken[chunks[i] - 1], __ATOMIC_RELEASE);
        __atomic_fetch_sub(&channel->backlog, 1, __ATOMIC_RELAXED);
    }
    if (reader->replay.damaged)
        __atomic_store_n(&channel->reader_gone, true, __ATOMIC_RELAXED);
    return count;
}

/* Its queued chunks come before its draft. */
static void close_stream(struct ts_qemu_reader *reader, uint32_t index)
{
    struct ts_stream *stream = &reader->channel->streams[index];
    ts_qemu_reader_read(reader);

    uintptr_t unused = ((uintptr_t)stream->end - (uintptr_t)stream->at) / sizeof *stream->at;
    replay_events(reader, index, reader->channel->drafts[index], TS_CHUNK_WORDS - unused, true);
    if (reader->threads[index])
        destroy_thread(reader, g_steal_pointer(&reader->threads[index]));
}

static uint32_t streams_used(const struct ts_qemu_reader *reader)
{
    return MIN(__atomic_load_n(&reader->channel->streams_used, __ATOMIC_RELAXED), TS_MAX_STREAMS);
}

static bool is_open(const struct ts_stream *stream)
{
    return __atomic_load_n(&stream->state, __ATOMIC_ACQUIRE) == TS_STREAM_OPEN;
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
    return any || (g_hash_table_size(reader->unborn) &&
                   g_get_monotonic_time() - reader->latest_fork < FORK_PATIENCE_US);
}

static struct ts_channel *create_channel(const struct ts_abi *abi, int *descriptor)
{
    struct ts_channel *channel = MAP_FAILED;
    *descriptor = memfd_create("truestack", 0);
    if (*descriptor >= 0 && !ftruncate(*descriptor, sizeof *channel))
        channel = mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, *descriptor, 0);
    if (channel == MAP_FAILED)
        return NULL;
    g_strlcpy(channel->abi, abi->name, sizeof channel->abi);
    ts_life_begin(&channel->reader_alive);
    return channel;
}

struct ts_qemu_reader *ts_qemu_reader_create(const struct ts_trace_request *request,
                                             int *descriptor, GError **error)
{
    struct ts_ledger *ledger = reserve(request->limits.size);
    struct ts_channel *channel = ledger ? create_channel(request->abi, descriptor) : NULL;
    if (!channel) {
        ts_set_errno_error(
            error, "cannot reserve %zu MB to trace %s in; see \"ulimit -v\" and \"ulimit -f\"",
            (sizeof *channel + request->limits.size) >> 20, request->path);
        if (ledger)
            munmap(ledger, request->limits.size);
        return NULL;
    }
    struct ts_qemu_reader *reader = g_new(struct ts_qemu_reader, 1);
    *reader = (struct ts_qemu_reader){
        .request = request,
        .channel = channel,
        .ledger = ledger,
        .replay = {.channel = channel, .context = reader, .forked = on_fork},
        .processes = g_hash_table_new(NULL, NULL),
        .unborn = g_hash_table_new(NULL, NULL),
        .kept_tallies = g_ptr_array_new(),
        .discarded_tallies = g_ptr_array_new(),
        .idle_tallies = g_ptr_array_new(),
    };
    ts_ledger_init(ledger, &request->limits);
    ts_traced_blocks_init(&reader->replay.blocks, channel, request->catalog, ledger);
    return reader;
}

static void release_tallies(const struct ts_qemu_reader *reader, GPtrArray *tallies)
{
    for (unsigned i = 0; i < tallies->len; i++)
        munmap(tallies->pdata[i], reader->request->limits.tally_size);
    g_ptr_array_unref(tallies);
}

static void destroy_threads(struct ts_qemu_reader *reader)
{
    for (uint32_t i = 0; i < TS_MAX_STREAMS; i++)
        if (reader->threads[i])
            destroy_thread(reader, g_steal_pointer(&reader->threads[i]));
    GHashTableIter unborn;
    g_hash_table_iter_init(&unborn, reader->unborn);
    for (void *thread; g_hash_table_iter_next(&unborn, NULL, &thread);) {
        destroy_thread(reader, thread);
        g_hash_table_iter_remove(&unborn);
    }
}

void ts_qemu_reader_destroy(struct ts_qemu_reader *reader)
{
    __atomic_store_n(&reader->channel->reader_gone, true, __ATOMIC_RELAXED);
    pthread_mutex_unlock(&reader->channel->reader_alive);
    destroy_threads(reader);
    ts_traced_blocks_deinit(&reader->replay.blocks);
    release_tallies(reader, reader->kept_tallies);
    release_tallies(reader, reader->discarded_tallies);
    g_ptr_array_unref(reader->idle_tallies);
    g_hash_table_unref(reader->processes);
    g_hash_table_unref(reader->unborn);
    munmap(reader->ledger, reader->request->limits.size);
    munmap(reader->channel, sizeof *reader->channel);
    g_free(reader);
}

enum ts_qemu_progress ts_qemu_reader_progress(const struct ts_qemu_reader *reader)
{
    const struct ts_traced_blocks *blocks = &reader->replay.blocks;
    if (!blocks->first_module)
        return reader->channel->attached ? TS_QEMU_RAN_NOTHING : TS_QEMU_NO_PLUGIN;
    return blocks->left_first_module ? TS_QEMU_RAN_MORE : TS_QEMU_RAN_ONE_FILE;
}

static bool check_counts(const struct ts_qemu_reader *reader, GError **error)
{
    const char *path = reader->request->path;
    if (reader->replay.damaged)
        return ts_fail(error, "%s overwrote its counts; it writes to memory that is not its own",
                       path);
    if (reader->channel->overflow == TS_TOO_MANY_THREADS)
        return ts_fail(error, "%s ran more than %d threads at once, which is the most under QEMU",
                       path, TS_MAX_STREAMS);
    if (reader->channel->overflow)
        return ts_fail(error, "%s ran more than %zu MB of blocks of code, the most under QEMU",
                       path, sizeof reader->channel->records >> 20);
    return !reader->out_of_memory ||
           ts_fail(error,
                   "no address space is left to count the threads of %s; raise \"ulimit -v\"",
                   path);
}

static void note_execs(const struct ts_channel *channel, struct ts_profile *profile)
{
    g_autofree char *path = g_strndup(channel->exec_path, sizeof channel->exec_path);
    if (channel->execs == 1)
        ts_profile_note(profile, "An exec of %s left tracing: QEMU does not follow it.", path);
    else if (channel->execs)
        ts_profile_note(profile,
                        "%u execs, the last of %s, left tracing: QEMU does not follow them.",
                        channel->execs, path);
}

bool ts_qemu_reader_finish(struct ts_qemu_reader *reader, pid_t pid, struct ts_profile *profile,
                           GError **error)
{
    __atomic_store_n(&reader->channel->reader_gone, true, __ATOMIC_RELAXED);
    for (uint32_t i = 0; i < streams_used(reader); i++) {
        if (is_open(&reader->channel->streams[i])) {
            close_stream(reader, i);
            ts_profile_note(profile, "A child that was still running is counted only so far.");
        }
    }
    destroy_threads(reader);
    if (!check_counts(reader, error))
        return false;
    note_execs(reader->channel, profile);
    if (reader->request->paused)
        ts_profile_note(profile, "Client requests are not seen under QEMU; use --toggle-collect.");

    struct ts_totals totals;
    ts_totals_init(&totals, reader->ledger, &reader->request->limits);
    for (unsigned i = 0; i < reader->kept_tallies->len; i++)
        ts_totals_add(&totals, reader->kept_tallies->pdata[i]);
    g_autofree char *name = g_path_get_basename(reader->request->path);
    bool done = ts_totals_to_profile(&totals, reader->request->catalog, (uint32_t)pid, name,
                                     profile, error);
    ts_totals_deinit(&totals);
    return done;
}
