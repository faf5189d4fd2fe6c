#include "trace/qemu/reader.h"

#include "trace/client_requests.h"
#include "trace/qemu/replay.h"

#include <sys/mman.h>
#include <unistd.h>

/* How long a child has to show itself after its parent's fork or its own exec, which may have
 * failed. */
enum { FORK_PATIENCE_US = G_USEC_PER_SEC, EXEC_PATIENCE_US = 10 * G_USEC_PER_SEC };

struct emulated_process {
    struct ts_calls calls;
    struct ts_process_counts counts;
    char *name, *command;
    GPtrArray *memory;        /* What the model has allocated. */
    GPtrArray *counters;      /* Those that are kept, and those that are not, for each thread. */
    GPtrArray *idle_counters; /* The pairs of threads that have finished. */
    unsigned threads;
    bool is_child, is_dropped;
};

struct emulated_thread {
    struct ts_replay_thread replay;
    struct emulated_process *process;
};

struct ts_qemu_reader {
    const struct ts_trace_request *request;
    struct ts_channel *channel;
    int descriptor;
    pthread_mutex_t alive; /* The channel's, as we locked it. */
    /* All processes share these, since they run much the same code. */
    struct ts_code_table code;
    struct ts_arc_table *table;
    struct ts_replay replay;

    struct emulated_thread *threads[TS_MAX_STREAMS];
    GHashTable *processes; /* By pid. */
    GHashTable *expected;  /* By origin, the threads of forks that have not yet been heard from. */
    int64_t latest_fork, latest_stream;
    bool out_of_memory, has_begun;
};

/* The model's callbacks have no context. */
static struct emulated_process *current_process;
static struct ts_trace_outputs *current_outputs;

static void *allocate(size_t size)
{
    void *memory = g_malloc(size);
    g_ptr_array_add(current_process->memory, memory);
    return memory;
}

static void trigger(struct ts_calls_thread *thread G_GNUC_UNUSED, uint32_t cell, bool entering)
{
    ts_outputs_trigger(current_outputs, &current_process->counts, cell, entering);
}

static void *reserve(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static struct emulated_process *create_process(const struct ts_qemu_reader *reader)
{
    const struct ts_trace_request *request = reader->request;
    struct emulated_process *process = g_new(struct emulated_process, 1);
    *process =
        (struct emulated_process){.calls = {.table = reader->table,
                                            .layout = request->layout,
                                            .pushed_by_call = ts_abi_pushed_by_call(request->abi),
                                            .allocate = allocate,
                                            .yield = g_thread_yield,
                                            .trigger = trigger,
                                            .paused = request->paused,
                                            .alone = true},
                                  .memory = g_ptr_array_new_with_free_func(g_free),
                                  .counters = g_ptr_array_new(),
                                  .idle_counters = g_ptr_array_new()};
    ts_process_counts_init(&process->counts, (struct ts_counted_process){0}, &reader->code,
                           reader->table);
    return process;
}

static void name_process(const struct ts_qemu_reader *reader, struct emulated_process *process,
                         const struct ts_stream *stream, uint32_t pid)
{
    process->command =
        ts_text_record_of(reader->channel, stream->command) ?: g_strdup(reader->request->path);
    g_autofree char *first = g_strndup(process->command, strcspn(process->command, " "));
    process->name = g_path_get_basename(first);
    process->counts.process = (struct ts_counted_process){pid, process->name, process->command};
}

static void destroy_process(struct ts_qemu_reader *reader, struct emulated_process *process)
{
    void *pid = GUINT_TO_POINTER(process->counts.process.pid);
    if (g_hash_table_lookup(reader->processes, pid) == process)
        g_hash_table_remove(reader->processes, pid);
    if (process->name && !process->is_dropped && reader->replay.blocks.first_module)
        ts_outputs_add(reader->request->outputs, &process->counts);
    ts_process_counts_deinit(&process->counts);
    for (unsigned i = 0; i < process->counters->len; i++)
        munmap(process->counters->pdata[i], ts_counters_size(&reader->request->layout));
    g_ptr_array_unref(process->counters);
    g_ptr_array_unref(process->idle_counters);
    g_ptr_array_unref(process->memory);
    g_free(process->name);
    g_free(process->command);
    g_free(process);
}

static struct ts_counters *take_counters(const struct ts_qemu_reader *reader,
                                         struct emulated_process *process, bool kept)
{
    if (process->idle_counters->len)
        return g_ptr_array_steal_index(process->idle_counters, process->idle_counters->len - 1);
    struct ts_counters *counters = reserve(ts_counters_size(&reader->request->layout));
    if (counters)
        g_ptr_array_add(process->counters, counters);
    if (counters && kept)
        ts_process_counts_add_thread(&process->counts, counters);
    return counters;
}

static void destroy_thread(struct ts_qemu_reader *reader, struct emulated_thread *thread)
{
    struct emulated_process *process = current_process = thread->process;
    struct ts_calls_thread *model = &thread->replay.model;
    if (model->stack)
        ts_calls_finish(model);
    if (model->kept && model->discarded) {
        g_ptr_array_add(process->idle_counters, model->discarded);
        g_ptr_array_add(process->idle_counters, model->kept);
    }
    if (thread->replay.simulation.simulator)
        munmap(thread->replay.simulation.simulator, ts_simulator_size(&reader->request->caches));
    g_clear_pointer(&thread->replay.held, g_array_unref);
    g_free(thread);
    if (!--process->threads)
        destroy_process(reader, process);
}

/* In a new process if `process` is NULL. NULL if there is no address space. */
static struct emulated_thread *create_thread(struct ts_qemu_reader *reader,
                                             struct emulated_process *process, bool collecting)
{
    const struct ts_trace_request *request = reader->request;
    struct emulated_thread *thread = g_new0(struct emulated_thread, 1);
    struct ts_calls_thread *model = &thread->replay.model;
    struct ts_simulator *simulator =
        ts_simulates(request) ? reserve(ts_simulator_size(&request->caches)) : NULL;
    thread->process = process = process ?: create_process(reader);
    process->threads++;
    *model = (struct ts_calls_thread){.calls = &process->calls, .collecting = collecting};
    model->kept = take_counters(reader, process, true);
    model->discarded = take_counters(reader, process, false);
    thread->replay.simulation = (struct ts_qemu_simulation){.request = request,
                                                            .blocks = &reader->replay.blocks,
                                                            .model = model,
                                                            .simulator = simulator};
    if (simulator)
        ts_simulator_init(simulator, &request->caches);
    if (model->kept && model->discarded && (simulator || !ts_simulates(request)))
        return thread;
    reader->out_of_memory = true;
    destroy_thread(reader, thread);
    return NULL;
}

static void on_fork(void *context, const struct ts_replay_thread *parent, uint32_t origin)
{
    struct ts_qemu_reader *reader = context;
    struct emulated_process *parent_process = current_process;
    struct emulated_thread *child = create_thread(reader, NULL, parent->model.collecting);
    if (child) {
        current_process = child->process;
        child->process->is_child = true;
        child->process->calls.paused = parent_process->calls.paused;
        ts_calls_start_as(&child->replay.model, &parent->model);
        ts_calls_copy_suspended(&child->process->calls, &parent_process->calls);
        child->replay.place = parent->place;
        child->replay.simulation.time = parent->simulation.time;
        if (parent->simulation.simulator)
            memcpy(child->replay.simulation.simulator, parent->simulation.simulator,
                   ts_simulator_size(&reader->request->caches));
        struct emulated_thread *stale =
            g_hash_table_lookup(reader->expected, GUINT_TO_POINTER(origin));
        if (stale)
            destroy_thread(reader, stale);
        g_hash_table_insert(reader->expected, GUINT_TO_POINTER(origin), child);
        reader->latest_fork = g_get_monotonic_time();
    }
    current_process = parent_process;
}

static void on_request(void *context, struct ts_replay_thread *thread, uint32_t number,
                       const char *label)
{
    const struct ts_trace_request *request = ((struct ts_qemu_reader *)context)->request;
    struct ts_simulator *simulator = thread->simulation.simulator;
    bool *paused = &current_process->calls.paused;
    if (number == TS_CLIENT_ZERO) {
        ts_process_counts_zero(&current_process->counts);
    } else if (number == TS_CLIENT_DUMP || number == TS_CLIENT_DUMP_AT) {
        ts_trace_client_dump(request, &current_process->counts, label);
    } else if (number == TS_CLIENT_TOGGLE) {
        thread->model.collecting = !thread->model.collecting;
    } else if (number == (*paused ? TS_CLIENT_START : TS_CLIENT_STOP)) {
        *paused = !*paused;
        if (simulator && !madvise(simulator, ts_simulator_size(&request->caches), MADV_DONTNEED))
            ts_simulator_init(simulator, &request->caches);
    }
    ts_calls_select_counters(&thread->model);
}

static struct emulated_thread *thread_of(struct ts_qemu_reader *reader, uint32_t index)
{
    if (reader->threads[index])
        return reader->threads[index];
    const struct ts_stream *stream = &reader->channel->streams[index];
    uint32_t pid = stream->pid, origin = stream->origin;
    bool is_program = origin == TS_ORIGIN_PROGRAM;
    void *found = NULL;
    g_hash_table_steal_extended(reader->expected, GUINT_TO_POINTER(origin), NULL, &found);
    struct emulated_thread *thread =
        found
            ?: create_thread(reader,
                             is_program
                                 ? NULL
                                 : g_hash_table_lookup(reader->processes, GUINT_TO_POINTER(pid)),
                             reader->request->collecting);
    if (!thread)
        return NULL;
    thread->replay.pid = (pid_t)pid;
    thread->replay.root = is_program ? TS_ROOT_PROGRAM : TS_ROOT_THREAD;
    if (!thread->process->name) {
        name_process(reader, thread->process, stream, pid);
        g_hash_table_insert(reader->processes, GUINT_TO_POINTER(pid), thread->process);
    }
    return reader->threads[index] = thread;
}

static void replay_events(struct ts_qemu_reader *reader, uint32_t stream, const uint32_t *events,
                          size_t words, bool is_end)
{
    if (stream >= TS_MAX_STREAMS || words > TS_CHUNK_WORDS) {
        reader->replay.damaged = true;
        return;
    }
    struct emulated_thread *thread = thread_of(reader, stream);
    if (thread) {
        uint32_t copy[TS_CHUNK_WORDS]; /* The program could change them as we read. */
        events = memcpy(copy, events, words * sizeof *events);
        current_process = thread->process;
        if (thread->replay.model.stack) /* Another thread may have paused. */
            ts_calls_select_counters(&thread->replay.model);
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
    struct emulated_thread *thread = g_steal_pointer(&reader->threads[index]);
    if (!thread)
        return;
    /* What a child counts before an exec that is not to be followed is no part of the profile. */
    thread->process->is_dropped |=
        stream->leaves && thread->process->is_child && !reader->request->follows_exec;
    destroy_thread(reader, thread);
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
    int64_t now = g_get_monotonic_time();
    reader->latest_stream = any ? now : reader->latest_stream;
    return any ||
           (g_hash_table_size(reader->expected) && now - reader->latest_fork < FORK_PATIENCE_US) ||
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
    size_t table_size = ts_arc_table_size(&request->layout);
    struct ts_arc_table *table = reserve(table_size);
    *descriptor = -1;
    struct ts_channel *channel = table ? create_channel(request, descriptor) : NULL;
    if (!channel) {
        ts_set_errno_error(
            error, "cannot reserve %zu MB to trace %s in; see \"ulimit -v\" and \"ulimit -f\"",
            (sizeof *channel + table_size) >> 20, request->path);
        if (table)
            munmap(table, table_size);
        if (*descriptor >= 0)
            close(*descriptor);
        return NULL;
    }
    struct ts_qemu_reader *reader = g_new(struct ts_qemu_reader, 1);
    *reader = (struct ts_qemu_reader){
        .request = request,
        .channel = channel,
        .descriptor = *descriptor,
        .table = table,
        .replay = {.channel = channel,
                   .follows_each_block = ts_simulates(request) || request->counts_jumps,
                   .context = reader,
                   .forked = on_fork,
                   .requested = on_request},
        .processes = g_hash_table_new(NULL, NULL),
        .expected = g_hash_table_new(NULL, NULL),
    };
    current_outputs = request->outputs;
    ts_code_table_init(&reader->code, &request->layout);
    ts_traced_blocks_init(&reader->replay.blocks, channel, request->resolver, &reader->code);
    return reader;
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

static void destroy_threads(struct ts_qemu_reader *reader)
{
    for (uint32_t i = 0; i < TS_MAX_STREAMS; i++)
        if (reader->threads[i])
            destroy_thread(reader, g_steal_pointer(&reader->threads[i]));
    GHashTableIter expected;
    g_hash_table_iter_init(&expected, reader->expected);
    for (void *thread; g_hash_table_iter_next(&expected, NULL, &thread);) {
        destroy_thread(reader, thread);
        g_hash_table_iter_remove(&expected);
    }
}

void ts_qemu_reader_destroy(struct ts_qemu_reader *reader)
{
    end_life(reader);
    destroy_threads(reader);
    ts_traced_blocks_deinit(&reader->replay.blocks);
    ts_code_table_deinit(&reader->code);
    g_hash_table_unref(reader->processes);
    g_hash_table_unref(reader->expected);
    munmap(reader->table, ts_arc_table_size(&reader->request->layout));
    munmap(reader->channel, sizeof *reader->channel);
    close(reader->descriptor);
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

static void note_execs(const struct ts_channel *channel, struct ts_trace_outputs *outputs)
{
    g_autofree char *path = g_strndup(channel->exec_path, sizeof channel->exec_path);
    if (channel->execs == 1)
        ts_outputs_note(outputs,
                        "An exec of %s left tracing, since that is no program for this emulator.",
                        path);
    else if (channel->execs)
        ts_outputs_note(outputs,
                        "%u execs, the last of %s, left tracing, since those are no programs for "
                        "this emulator.",
                        channel->execs, path);
}

static void add_running(void *pid G_GNUC_UNUSED, void *process, void *outputs)
{
    ts_outputs_add(outputs, &((struct emulated_process *)process)->counts);
}

void ts_qemu_reader_save(struct ts_qemu_reader *reader)
{
    struct ts_trace_outputs *outputs = reader->request->outputs;
    if (ts_outputs_until_save(outputs, reader->code.blocks->len))
        return;
    ts_outputs_begin_save(outputs);
    g_hash_table_foreach(reader->processes, add_running, outputs);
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
    destroy_threads(reader);
    if (!check_counts(reader, &error))
        ts_outputs_fail(outputs, error);
    if (reader->request->follows_exec)
        note_execs(reader->channel, outputs);
}
