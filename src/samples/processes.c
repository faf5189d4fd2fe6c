/* Follows processes and their threads. */
#include "samples/samples_private.h"

#include "process/tasks.h"
#include "space/moved_text.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

/* The kernel reports a thread's end a little before it takes the thread's last samples. */
enum { ENDED_THREADS_KEPT = 512 };

enum { NAME_LIFE_MICROSECONDS = 500000, LONGEST_COMMAND = 1024, MOST_COMMAND_SEARCHES = 4 };

static const char KERNEL_MAPPING[] = "[kernel.kallsyms]";
static const char DELETED[] = " (deleted)";

/* It is an rc box, held by its threads. */
struct ts_followed_process {
    struct ts_samples *samples;
    int32_t pid;
    char *name;
    char *command; /* A GRefString, or NULL. */
    unsigned command_searches;
    struct ts_mappings *mappings;
    struct ts_jit_names *jit_names;
    /* When ts_samples_adopt last read the names, and the mappings as it last found and left them.
     */
    gint64 names_read;
    uint64_t maps_hash, maps_serial;
};

static void *key_of(int32_t id)
{
    return GINT_TO_POINTER(id);
}

static void clear_process(void *data)
{
    struct ts_followed_process *process = data;
    if (g_hash_table_lookup(process->samples->processes, key_of(process->pid)) == process)
        g_hash_table_remove(process->samples->processes, key_of(process->pid));
    g_free(process->name);
    g_clear_pointer(&process->command, g_ref_string_release);
    ts_mappings_release(process->mappings);
    g_clear_pointer(&process->jit_names, ts_jit_names_release);
}

static void clear_thread(void *data)
{
    struct ts_followed_thread *thread = data;
    g_free(thread->name);
    g_free(thread->process_name);
    g_clear_pointer(&thread->command, g_ref_string_release);
}

static void release_thread(void *thread)
{
    g_atomic_rc_box_release_full(thread, clear_thread);
}

static void forget_thread(void *data)
{
    struct ts_followed_thread *thread = data;
    g_rc_box_release_full(g_steal_pointer(&thread->process), clear_process);
    release_thread(thread);
}

void ts_processes_init(struct ts_samples *samples)
{
    samples->processes = g_hash_table_new(NULL, NULL);
    samples->threads = g_hash_table_new_full(NULL, NULL, NULL, forget_thread);
}

void ts_processes_deinit(struct ts_samples *samples)
{
    g_queue_clear_full(&samples->ended, release_thread);
    g_hash_table_unref(samples->threads);
    g_hash_table_unref(samples->processes);
}

/* The result has one reference, for its first thread. */
static struct ts_followed_process *start_process(struct ts_samples *samples, int32_t pid,
                                                 const char *name, struct ts_mappings *mappings)
{
    struct ts_followed_process *process = g_rc_box_new0(struct ts_followed_process);
    *process = (struct ts_followed_process){
        .samples = samples, .pid = pid, .name = g_strdup(name), .mappings = mappings};
    g_hash_table_insert(samples->processes, key_of(pid), process);
    return process;
}

static char *hold_command(char *command)
{
    return command ? g_ref_string_acquire(command) : NULL;
}

/* NULL if the process has ended, or is no longer the one called `name`. That may be NULL. */
static char *read_command(int32_t pid, const char *name)
{
    char text[LONGEST_COMMAND];
    struct ts_task_status status;
    g_autofree char *path = g_strdup_printf("/proc/%d/cmdline", pid);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0)
        return NULL;
    ssize_t size = read(descriptor, text, sizeof text - 1);
    close(descriptor);
    if (size <= 0 || (name && (!ts_task_status(pid, &status) || strcmp(status.name, name) != 0)))
        return NULL;
    text[size] = '\0';
    while (size--)
        text[size] = (char)(text[size] ?: ' ');
    return g_ref_string_new(g_strchomp(text));
}

/* The kernel announces an exec before the new program has its arguments. */
static void look_for_command(struct ts_followed_process *process)
{
    if (process->samples->live && !process->command &&
        process->command_searches < MOST_COMMAND_SEARCHES) {
        process->command_searches++;
        process->command = read_command(process->pid, process->name);
    }
}

/* It takes over a reference to `process`. */
static struct ts_followed_thread *start_thread(struct ts_followed_process *process, int32_t tid,
                                               const char *name)
{
    struct ts_followed_thread *thread = g_atomic_rc_box_new(struct ts_followed_thread);
    *thread = (struct ts_followed_thread){process->pid,
                                          tid,
                                          process,
                                          g_strdup(name),
                                          g_strdup(process->name),
                                          hold_command(process->command),
                                          0,
                                          0};
    g_hash_table_insert(process->samples->threads, key_of(tid), thread);
    return thread;
}

/* One that nothing has announced starts here. */
static struct ts_followed_thread *thread_of(struct ts_samples *samples, int32_t pid, int32_t tid)
{
    struct ts_followed_thread *thread = g_hash_table_lookup(samples->threads, key_of(tid));
    if (thread && thread->pid == pid)
        return thread;
    struct ts_followed_process *process = g_hash_table_lookup(samples->processes, key_of(pid));
    if (process)
        g_rc_box_acquire(process);
    else
        process = start_process(samples, pid, pid ? NULL : "swapper", ts_mappings_create());
    return start_thread(process, tid, process->name);
}

static void replace_text(char **text, const char *with)
{
    g_free(*text);
    *text = g_strdup(with);
}

void ts_samples_name_thread(struct ts_samples *samples, int pid, int tid, const char *name)
{
    struct ts_followed_thread *thread = thread_of(samples, pid, tid);
    if (pid == tid)
        replace_text(&thread->process->name, name);
    g_mutex_lock(&samples->lock);
    replace_text(&thread->name, name);
    replace_text(&thread->process_name, thread->process->name);
    if (thread->generation == samples->generation)
        thread->index =
            ts_profile_rename_thread(samples->profile, thread->index, name, thread->process_name);
    g_mutex_unlock(&samples->lock);
}

static struct ts_jit_names *jit_names_of(struct ts_followed_process *process)
{
    const struct ts_samples *samples = process->samples;
    if (!process->jit_names)
        process->jit_names = samples->live ? ts_jit_names_live(process->pid)
                                           : ts_jit_names_recorded(process->pid, samples->sysroot);
    return process->jit_names;
}

static void note_fork(struct ts_samples *samples, const struct ts_perf_record *record)
{
    const struct ts_followed_thread *parent =
        thread_of(samples, record->parent.pid, record->parent.tid);
    if (record->pid == record->parent.pid) {
        if (record->tid != record->parent.tid)
            start_thread(g_rc_box_acquire(parent->process), record->tid, parent->name);
        return;
    }
    /* perf makes up such a fork for a process that was there before it. */
    bool inherits = !(record->misc & PERF_RECORD_MISC_FORK_EXEC);
    struct ts_followed_process *process = start_process(
        samples, record->pid, parent->name,
        inherits ? ts_mappings_hold(parent->process->mappings) : ts_mappings_create());
    if (inherits && parent->process->jit_names) {
        g_mutex_lock(&samples->lock);
        process->jit_names = ts_jit_names_fork(parent->process->jit_names, record->pid);
        g_mutex_unlock(&samples->lock);
    }
    process->command = hold_command(parent->process->command);
    start_thread(process, record->tid, process->name);
}

static void note_exec(struct ts_samples *samples, const struct ts_perf_record *record)
{
    struct ts_followed_process *process =
        start_process(samples, record->pid, record->name, ts_mappings_create());
    look_for_command(process);
    start_thread(process, record->tid, record->name);
}

static void note_exit(struct ts_samples *samples, int32_t tid)
{
    struct ts_followed_thread *thread = g_hash_table_lookup(samples->threads, key_of(tid));
    if (thread)
        g_queue_push_tail(&samples->ended, g_atomic_rc_box_acquire(thread));
    if (samples->ended.length > ENDED_THREADS_KEPT) {
        thread = g_queue_pop_head(&samples->ended);
        if (g_hash_table_lookup(samples->threads, key_of(thread->tid)) == thread)
            g_hash_table_remove(samples->threads, key_of(thread->tid));
        release_thread(thread);
    }
}

static struct ts_mapped_file *recorded_file(struct ts_samples *samples,
                                            const struct ts_perf_mapping *mapping, const char *path)
{
    struct ts_build_id own = {.size = (uint8_t)ts_reader_left(&mapping->build_id)};
    if (own.size)
        memcpy(own.bytes, mapping->build_id.at, own.size);
    /* Only a 64-bit program maps code further up. perf knows the others' vDSO by another name. */
    bool may_be_narrow =
        samples->abi && samples->abi->word_size == 8 && mapping->start <= UINT32_MAX;
    const char *listed = mapping->path;
    if (may_be_narrow && !strcmp(path, TS_VDSO))
        listed = path = "[vdso32]";
    const struct ts_build_id *build_id =
        own.size ? &own : g_hash_table_lookup(samples->build_ids, listed);
    return ts_mapped_files_recorded_at(samples->files, path, mapping->offset, build_id,
                                       may_be_narrow ? NULL : samples->abi);
}

static void note_kernel_mapping(struct ts_samples *samples, const struct ts_perf_mapping *mapping)
{
    if (!g_str_has_prefix(mapping->path, KERNEL_MAPPING)) {
        g_mutex_lock(&samples->lock);
        ts_mappings_add(&samples->kernel_modules,
                        (struct ts_range){mapping->start, mapping->start + mapping->size}, 0,
                        ts_mapped_files_recorded(samples->files, mapping->path, NULL, NULL));
        g_mutex_unlock(&samples->lock);
    } else if (mapping->offset && !samples->has_tasks && !samples->kernel_anchor) {
        /* The name ends with a symbol, and the offset is that symbol's address. */
        samples->kernel_anchor = g_strdup(mapping->path + strlen(KERNEL_MAPPING));
        samples->kernel_anchor_address = mapping->offset;
    }
}

/* In microseconds, of a live record. 0 if it has no time on the monotonic clock. */
static int64_t age_of(const struct ts_perf_record *record)
{
    int64_t age = g_get_monotonic_time() - (int64_t)(record->time / 1000);
    return record->time && age > 0 && age < G_TIME_SPAN_MINUTE ? age : 0;
}

static void note_mapping(struct ts_samples *samples, const struct ts_perf_record *record)
{
    const struct ts_perf_mapping *mapping = &record->mapping;
    if (ts_perf_record_in_kernel(record)) {
        note_kernel_mapping(samples, mapping);
        return;
    }
    if (!mapping->executable)
        return;
    struct ts_followed_process *process = thread_of(samples, record->pid, record->tid)->process;
    struct ts_range range = {mapping->start, mapping->start + mapping->size};
    g_autofree char *path = g_strdup(mapping->path);
    bool deleted = g_str_has_suffix(path, DELETED);
    if (deleted)
        path[strlen(path) - strlen(DELETED)] = '\0';

    if (ts_path_may_be_generated(path))
        jit_names_of(process);
    if (ts_is_jit_dump(path)) {
        g_mutex_lock(&samples->lock);
        ts_jit_names_add_dump(jit_names_of(process), path);
        g_mutex_unlock(&samples->lock);
    } else if (samples->live) {
        struct ts_process_mapping live = {.start = range.start,
                                          .end = range.end,
                                          .offset = mapping->offset,
                                          .inode = mapping->inode,
                                          .deleted = deleted,
                                          .path = path};
        ts_mappings_add_live(&process->mappings, samples->files, record->pid, &live,
                             age_of(record));
    } else if (!ts_path_has_binary(path)) {
        /* A signal frame has no frame record to follow, and a recording has not its code. */
        if (ts_path_may_be_generated(path) && strcmp(path, "[sigpage]") != 0)
            ts_mappings_add_anonymous(&process->mappings, range, (struct ts_text_memory){0});
    } else {
        ts_mappings_add(&process->mappings, range, mapping->offset,
                        recorded_file(samples, mapping, path));
    }
}

void ts_samples_add_file(struct ts_samples *samples, int pid, struct ts_binary *binary)
{
    ts_mappings_add_segments(&thread_of(samples, pid, pid)->process->mappings,
                             ts_mapped_files_adopt(samples->files, binary->path, binary), 0);
}

void ts_samples_note(struct ts_samples *samples, const struct ts_perf_record *record)
{
    switch (record->type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        note_mapping(samples, record);
        break;
    case PERF_RECORD_COMM:
        if (record->misc & PERF_RECORD_MISC_COMM_EXEC)
            note_exec(samples, record);
        else
            ts_samples_name_thread(samples, record->pid, record->tid, record->name);
        break;
    case PERF_RECORD_FORK:
        note_fork(samples, record);
        break;
    case PERF_RECORD_EXIT:
        note_exit(samples, record->tid);
        break;
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        g_mutex_lock(&samples->lock);
        samples->profile->run.lost_samples += record->lost;
        g_mutex_unlock(&samples->lock);
        break;
    default:
        break;
    }
}

static void adopt_names(struct ts_followed_process *process, const GArray *tids)
{
    gint64 now = g_get_monotonic_time();
    bool stale = !process->names_read || now - process->names_read > NAME_LIFE_MICROSECONDS;
    if (stale)
        process->names_read = now;
    for (guint i = 0; i < tids->len; i++) {
        struct ts_task_status status;
        pid_t tid = g_array_index(tids, pid_t, i);
        if ((stale || !g_hash_table_contains(process->samples->threads, key_of(tid))) &&
            ts_task_status(tid, &status))
            ts_samples_name_thread(process->samples, process->pid, tid, status.name);
    }
}

static uint64_t hash_executable(const GArray *maps)
{
    uint64_t hash = 0;
    for (guint i = 0; i < maps->len; i++) {
        const struct ts_process_mapping *map = &g_array_index(maps, struct ts_process_mapping, i);
        if (map->executable)
            hash = ts_hash(ts_hash(ts_hash(ts_hash(hash, map->start), map->end), map->offset),
                           map->inode);
    }
    return hash;
}

static void adopt_jit_names(struct ts_followed_process *process, const GArray *maps)
{
    for (guint i = 0; i < maps->len; i++) {
        const struct ts_process_mapping *map = &g_array_index(maps, struct ts_process_mapping, i);
        if (map->executable && ts_path_may_be_generated(map->path)) {
            g_mutex_lock(&process->samples->lock);
            ts_jit_names_add_mapped(jit_names_of(process), maps);
            g_mutex_unlock(&process->samples->lock);
            return;
        }
    }
}

bool ts_samples_adopt(struct ts_samples *samples, int pid, GError **error)
{
    g_autoptr(GArray) maps = ts_maps_read(pid, error);
    g_autoptr(GArray) tids = maps ? ts_task_list(pid, error) : NULL;
    if (!tids)
        return false;
    struct ts_followed_process *process = thread_of(samples, pid, pid)->process;
    uint64_t hash = hash_executable(maps);
    /* A process that has just ended has no mappings, but its samples still want the old ones. */
    if (maps->len &&
        (hash != process->maps_hash || process->mappings->serial != process->maps_serial)) {
        ts_mappings_release(process->mappings);
        process->mappings = ts_mappings_of_process(samples->files, pid, maps);
        process->maps_hash = hash;
        process->maps_serial = process->mappings->serial;
        process->names_read = 0;
        adopt_jit_names(process, maps);
    }
    adopt_names(process, tids);
    look_for_command(process);
    return true;
}

struct ts_task *ts_samples_task(struct ts_samples *samples, int pid, int tid)
{
    struct ts_followed_thread *thread = thread_of(samples, pid, tid);
    struct ts_jit_names *names = thread->process->jit_names;
    struct ts_task *task = g_new(struct ts_task, 1);
    look_for_command(thread->process);
    if (!thread->command && thread->process->command) {
        g_mutex_lock(&samples->lock);
        thread->command = hold_command(thread->process->command);
        if (thread->generation == samples->generation)
            ts_profile_set_command(samples->profile, thread->index, thread->command);
        g_mutex_unlock(&samples->lock);
    }
    samples->has_tasks = true;
    *task = (struct ts_task){g_atomic_rc_box_acquire(thread), samples->abi,
                             ts_mappings_hold(thread->process->mappings),
                             names ? ts_jit_names_hold(names) : NULL};
    return task;
}

const struct ts_mapping *ts_task_mapping(const struct ts_task *task, uint64_t address)
{
    uint32_t index;
    return ts_mappings_find(task->mappings, address, &index) ? ts_mapping_at(task->mappings, index)
                                                             : NULL;
}

void ts_task_release(struct ts_task *task)
{
    release_thread(task->thread);
    ts_mappings_release(task->mappings);
    g_clear_pointer(&task->jit_names, ts_jit_names_release);
    g_free(task);
}
