#include "trace/qemu/emulation.h"

#include "trace/client_requests.h"

#include <sys/mman.h>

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

static struct emulated_process *create_process(const struct ts_emulation *emulation)
{
    const struct ts_trace_request *request = emulation->request;
    struct emulated_process *process = g_new(struct emulated_process, 1);
    *process =
        (struct emulated_process){.calls = {.table = emulation->table,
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
    ts_process_counts_init(&process->counts, (struct ts_counted_process){0}, &emulation->code,
                           emulation->table);
    return process;
}

static void name_process(const struct ts_emulation *emulation, struct emulated_process *process,
                         const struct ts_stream *stream, uint32_t pid)
{
    process->command = ts_text_record_of(emulation->channel, stream->command)
                           ?: g_strdup(emulation->request->path);
    g_autofree char *first = g_strndup(process->command, strcspn(process->command, " "));
    process->name = g_path_get_basename(first);
    process->counts.process = (struct ts_counted_process){pid, process->name, process->command};
}

static void destroy_process(struct ts_emulation *emulation, struct emulated_process *process)
{
    void *pid = GUINT_TO_POINTER(process->counts.process.pid);
    if (g_hash_table_lookup(emulation->processes, pid) == process)
        g_hash_table_remove(emulation->processes, pid);
    if (process->name && !process->is_dropped && emulation->replay.blocks.first_module)
        ts_outputs_add(emulation->request->outputs, &process->counts);
    ts_process_counts_deinit(&process->counts);
    for (unsigned i = 0; i < process->counters->len; i++)
        munmap(process->counters->pdata[i], ts_counters_size(&emulation->request->layout));
    g_ptr_array_unref(process->counters);
    g_ptr_array_unref(process->idle_counters);
    g_ptr_array_unref(process->memory);
    g_free(process->name);
    g_free(process->command);
    g_free(process);
}

static struct ts_counters *take_counters(const struct ts_emulation *emulation,
                                         struct emulated_process *process, bool kept)
{
    if (process->idle_counters->len)
        return g_ptr_array_steal_index(process->idle_counters, process->idle_counters->len - 1);
    struct ts_counters *counters = reserve(ts_counters_size(&emulation->request->layout));
    if (counters)
        g_ptr_array_add(process->counters, counters);
    if (counters && kept)
        ts_process_counts_add_thread(&process->counts, counters);
    return counters;
}

static void destroy_thread(struct ts_emulation *emulation, struct emulated_thread *thread)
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
        munmap(thread->replay.simulation.simulator, ts_simulator_size(&emulation->request->caches));
    g_clear_pointer(&thread->replay.held, g_array_unref);
    g_free(thread);
    if (!--process->threads)
        destroy_process(emulation, process);
}

/* In a new process if `process` is NULL. NULL if there is no address space. */
static struct emulated_thread *create_thread(struct ts_emulation *emulation,
                                             struct emulated_process *process, bool collecting)
{
    const struct ts_trace_request *request = emulation->request;
    struct emulated_thread *thread = g_new0(struct emulated_thread, 1);
    struct ts_calls_thread *model = &thread->replay.model;
    struct ts_simulator *simulator =
        ts_simulates(request) ? reserve(ts_simulator_size(&request->caches)) : NULL;
    thread->process = process = process ?: create_process(emulation);
    process->threads++;
    *model = (struct ts_calls_thread){.calls = &process->calls, .collecting = collecting};
    model->kept = take_counters(emulation, process, true);
    model->discarded = take_counters(emulation, process, false);
    thread->replay.simulation = (struct ts_qemu_simulation){.request = request,
                                                            .blocks = &emulation->replay.blocks,
                                                            .model = model,
                                                            .simulator = simulator};
    if (simulator)
        ts_simulator_init(simulator, &request->caches);
    if (model->kept && model->discarded && (simulator || !ts_simulates(request)))
        return thread;
    emulation->out_of_memory = true;
    destroy_thread(emulation, thread);
    return NULL;
}

static void on_fork(void *context, const struct ts_replay_thread *parent, uint32_t origin)
{
    struct ts_emulation *emulation = context;
    struct emulated_process *parent_process = current_process;
    struct emulated_thread *child = create_thread(emulation, NULL, parent->model.collecting);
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
                   ts_simulator_size(&emulation->request->caches));
        struct emulated_thread *stale =
            g_hash_table_lookup(emulation->expected, GUINT_TO_POINTER(origin));
        if (stale)
            destroy_thread(emulation, stale);
        g_hash_table_insert(emulation->expected, GUINT_TO_POINTER(origin), child);
        emulation->latest_fork = g_get_monotonic_time();
    }
    current_process = parent_process;
}

static void on_request(void *context, struct ts_replay_thread *thread, uint32_t number,
                       const char *label)
{
    const struct ts_trace_request *request = ((struct ts_emulation *)context)->request;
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

static struct emulated_thread *thread_of(struct ts_emulation *emulation, uint32_t index)
{
    if (emulation->threads[index])
        return emulation->threads[index];
    const struct ts_stream *stream = &emulation->channel->streams[index];
    uint32_t pid = stream->pid, origin = stream->origin;
    bool is_program = origin == TS_ORIGIN_PROGRAM;
    void *found = NULL;
    g_hash_table_steal_extended(emulation->expected, GUINT_TO_POINTER(origin), NULL, &found);
    struct emulated_thread *thread =
        found
            ?: create_thread(emulation,
                             is_program
                                 ? NULL
                                 : g_hash_table_lookup(emulation->processes, GUINT_TO_POINTER(pid)),
                             emulation->request->collecting);
    if (!thread)
        return NULL;
    thread->replay.pid = (pid_t)pid;
    thread->replay.root = is_program ? TS_ROOT_PROGRAM : TS_ROOT_THREAD;
    if (!thread->process->name) {
        name_process(emulation, thread->process, stream, pid);
        g_hash_table_insert(emulation->processes, GUINT_TO_POINTER(pid), thread->process);
    }
    return emulation->threads[index] = thread;
}

void ts_emulation_replay(struct ts_emulation *emulation, uint32_t stream, const uint32_t *events,
                         size_t count, bool is_end)
{
    struct emulated_thread *thread = thread_of(emulation, stream);
    if (!thread)
        return;
    current_process = thread->process;
    if (thread->replay.model.stack) /* Another thread may have paused. */
        ts_calls_select_counters(&thread->replay.model);
    ts_replay_events(&emulation->replay, &thread->replay, events, count, is_end);
}

void ts_emulation_end_stream(struct ts_emulation *emulation, uint32_t stream)
{
    struct emulated_thread *thread = g_steal_pointer(&emulation->threads[stream]);
    if (!thread)
        return;
    /* What a child counts before an exec that is not to be followed is no part of the profile. */
    thread->process->is_dropped |= emulation->channel->streams[stream].leaves &&
                                   thread->process->is_child && !emulation->request->follows_exec;
    destroy_thread(emulation, thread);
}

void ts_emulation_end_threads(struct ts_emulation *emulation)
{
    for (uint32_t i = 0; i < TS_MAX_STREAMS; i++)
        if (emulation->threads[i])
            destroy_thread(emulation, g_steal_pointer(&emulation->threads[i]));
    GHashTableIter expected;
    g_hash_table_iter_init(&expected, emulation->expected);
    for (void *thread; g_hash_table_iter_next(&expected, NULL, &thread);) {
        destroy_thread(emulation, thread);
        g_hash_table_iter_remove(&expected);
    }
}

static void add_running(void *pid G_GNUC_UNUSED, void *process, void *outputs)
{
    ts_outputs_add(outputs, &((struct emulated_process *)process)->counts);
}

void ts_emulation_add_running(const struct ts_emulation *emulation)
{
    g_hash_table_foreach(emulation->processes, add_running, emulation->request->outputs);
}

bool ts_emulation_init(struct ts_emulation *emulation, const struct ts_trace_request *request,
                       struct ts_channel *channel)
{
    struct ts_arc_table *table = reserve(ts_arc_table_size(&request->layout));
    if (!table)
        return false;
    *emulation = (struct ts_emulation){
        .request = request,
        .channel = channel,
        .table = table,
        .replay = {.channel = channel,
                   .follows_each_block = ts_simulates(request) || request->counts_jumps,
                   .context = emulation,
                   .forked = on_fork,
                   .requested = on_request},
        .processes = g_hash_table_new(NULL, NULL),
        .expected = g_hash_table_new(NULL, NULL),
    };
    current_outputs = request->outputs;
    ts_code_table_init(&emulation->code, &request->layout);
    ts_traced_blocks_init(&emulation->replay.blocks, channel, request->resolver, &emulation->code);
    return true;
}

void ts_emulation_deinit(struct ts_emulation *emulation)
{
    ts_emulation_end_threads(emulation);
    ts_traced_blocks_deinit(&emulation->replay.blocks);
    ts_code_table_deinit(&emulation->code);
    g_hash_table_unref(emulation->processes);
    g_hash_table_unref(emulation->expected);
    munmap(emulation->table, ts_arc_table_size(&emulation->request->layout));
}
