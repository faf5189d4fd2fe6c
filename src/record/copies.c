/* Samples that the kernel copied, and the news of threads and mappings that comes with them. */
#include "record/recorder.h"

#include "process/memory.h"

/* Threads that are born while we attach may or may not inherit events, so we look again. */
enum { ATTACH_ROUNDS = 4 };

static bool cover_new_threads(struct ts_recorder *recorder, pid_t pid, enum ts_cover how,
                              GError **error)
{
    g_autoptr(GArray) threads = ts_task_list(pid, error);
    bool some = false;
    int cause = 0;
    for (guint i = 0; threads && i < threads->len; i++) {
        pid_t tid = g_array_index(threads, pid_t, i);
        if (ts_thread_find(recorder, tid))
            continue;
        if (ts_rings_cover(recorder->rings, tid, how)) {
            ts_thread_get(recorder, pid, tid);
            some = true;
        } else if ((cause = errno) != ESRCH) {
            ts_recorder_name_unsampled(recorder, tid, g_strerror(cause));
        }
    }
    if (some || !threads)
        return some;
    if (cause == EACCES || cause == EPERM)
        return ts_fail(error, "we may not watch process %d; run as its user, or as root", pid);
    return ts_fail(error, "cannot sample process %d: %s", pid, g_strerror(cause));
}

bool ts_copies_attach(struct ts_recorder *recorder, pid_t pid, GError **error)
{
    if (!cover_new_threads(recorder, pid, TS_COVER_NOW, error))
        return false;
    for (int round = 1;
         round < ATTACH_ROUNDS && cover_new_threads(recorder, pid, TS_COVER_AGAIN, NULL); round++)
        recorder->events_may_repeat = true;
    return ts_samples_adopt(recorder->samples, pid, error);
}

static bool is_repeat(struct ts_thread *thread, struct ts_ring_origin origin)
{
    if (!thread->event_ids)
        thread->event_ids = g_new0(uint64_t, ts_rings_cpus(thread->recorder->rings));
    uint64_t *id = &thread->event_ids[origin.cpu];
    if (!*id)
        *id = origin.event_id;
    return *id != origin.event_id;
}

static uint64_t user_register(const struct ts_perf_record *record, unsigned wanted)
{
    const struct ts_register_layout *layout = &ts_abi_native()->perf;
    struct ts_reader words = record->sample.registers;
    for (unsigned i = 0; i < layout->count; i++) {
        uint64_t word = record->layout->user_registers & TS_BIT(i) ? ts_read(&words, 8) : 0;
        if (layout->slots[i] == wanted)
            return word;
    }
    return 0;
}

/* While a thread is on stops, only its own work in the kernel is left to copies. A sample with the
 * registers of the stop before or after it fell in our work of stopping the thread. */
static bool left_to_stops(const struct ts_thread *thread, const struct ts_perf_record *record,
                          uint64_t sp)
{
    if (record->time < thread->stops_from || record->time >= thread->stops_until)
        return false;
    if (!ts_perf_record_in_kernel(record))
        return true;
    for (size_t i = 0; i < G_N_ELEMENTS(thread->latest_stops); i++)
        if (thread->latest_stops[i].sp == sp &&
            thread->latest_stops[i].pc == user_register(record, TS_SLOT_PC))
            return true;
    return false;
}

static uint8_t *keep(struct ts_reader *reader, uint8_t *room)
{
    size_t size = ts_reader_left(reader);
    if (size)
        memcpy(room, reader->at, size);
    *reader = ts_reader_of(room, size, reader->big_endian);
    return room + size;
}

/* The kernel copies on past the thread's frames, which end at `depth` if that is not 0. */
static struct ts_job *job_of_copy(struct ts_recorder *recorder, const struct ts_perf_record *whole,
                                  uint64_t depth)
{
    struct ts_perf_record record = *whole;
    struct ts_perf_sample *sample = &record.sample;
    if (depth && depth + sizeof(uint64_t) < ts_reader_left(&sample->stack))
        sample->stack.end = sample->stack.at + depth + sizeof(uint64_t);
    struct ts_job *job = ts_unwinders_new_job(
        recorder->unwinders, ts_reader_left(&sample->chain) + ts_reader_left(&sample->registers) +
                                 ts_reader_left(&sample->stack));
    if (!job)
        return NULL;
    job->kind = TS_JOB_COPY;
    job->weight = 1;
    keep(&sample->stack, keep(&sample->registers, keep(&sample->chain, job->bytes)));
    job->record = record;
    return job;
}

/* Later, what is lost while an unwinder catches up is too small a share to matter. */
static bool needs_red_zone(struct ts_recorder *recorder, const struct ts_job *job)
{
    enum { EARLY_SAMPLES = 5000 };
    return recorder->running_weight < EARLY_SAMPLES && !ts_perf_record_in_kernel(&job->record) &&
           ts_red_zone_holds_frame(recorder->red_zones, job->task, job->record.sample.pc);
}

/* The top of the stack is that of the program which runs now, and a sample may be from before or
 * during an exec. */
static bool is_too_deep(const struct ts_thread *thread, uint64_t sp, uint64_t depth)
{
    uint8_t byte;
    return depth > TS_COPY_SIZE && !thread->process->program.depth_misleads &&
           (thread->copy_failed || ts_remote_read(thread->tid, sp, &byte, 1));
}

static void take_sample(struct ts_recorder *recorder, const struct ts_perf_record *record,
                        struct ts_ring_origin origin)
{
    struct ts_thread *thread = ts_thread_get(recorder, record->pid, record->tid);
    uint64_t sp = user_register(record, ts_abi_native()->sp);
    if ((recorder->events_may_repeat && is_repeat(thread, origin)) ||
        left_to_stops(thread, record, sp))
        return;
    uint64_t depth = sp ? ts_thread_depth(thread, sp) : 0;
    struct ts_job *job = job_of_copy(recorder, record, depth);
    recorder->running_weight += job != NULL;
    recorder->dropped += job == NULL;

    /* The unwinder may be busy with code that it has not met before, and each sample until it gives
     * its verdict would be cut. But that a stack is too deep shows without unwinding it. */
    const struct ts_program *program = &thread->process->program;
    size_t copied = ts_reader_left(&record->sample.stack);
    bool too_deep = is_too_deep(thread, sp, depth);
    if (job) {
        job->looked_deep = too_deep;
        job->may_fail = !depth || copied < depth;
        job->hole_mended = !too_deep && copied < depth && record->time < thread->stack.touched_at;
        ts_capture_submit(thread, job);
    }
    if (recorder->options->capture == TS_CAPTURE_STOP && !program->all_on_stops)
        ts_stops_begin_all(recorder, thread->process);
    else if (program->all_on_stops && !thread->stops_from)
        ts_stops_begin(thread);
    else if (too_deep || (job && needs_red_zone(recorder, job)))
        ts_stops_copy_failed(thread, too_deep);
}

/* A sample in the kernel may have no user stack for reasons that say nothing of the next: the
 * thread is in exec, or is growing its stack. */
void ts_copies_judge(struct ts_recorder *recorder, const struct ts_job *job)
{
    struct ts_thread *thread = job->thread;
    if (!thread->process || recorder->ending)
        return;
    bool whole = job->unwound.end == TS_END_ROOT || job->unwound.end == TS_END_COROUTINE;
    if (job->looked_deep && whole && !thread->failure_confirmed)
        thread->demote = thread->process->program.depth_misleads = true;
    if (job->unwound.copy_failed && !job->hole_mended && !ts_perf_record_in_kernel(&job->record)) {
        thread->failure_confirmed = true;
        ts_stops_copy_failed(thread, job->looked_deep);
    }
}

static void note_exec(struct ts_recorder *recorder, const struct ts_perf_record *record)
{
    struct ts_thread *thread = ts_thread_get(recorder, record->pid, record->tid);
    for (GList *link = thread->process->threads.head, *next; link; link = next) {
        struct ts_thread *other = link->data;
        next = link->next;
        if (other != thread && !other->traced)
            ts_thread_forget(other);
    }
    ts_process_forget_program(thread->process);
    if (recorder->options->capture == TS_CAPTURE_STOP && !thread->traced)
        ts_stops_begin_all(recorder, thread->process);
}

static void take_record(void *context, const struct ts_perf_record *record,
                        struct ts_ring_origin origin)
{
    struct ts_recorder *recorder = context;
    if (record->type == PERF_RECORD_SAMPLE) {
        if (record->pid > 0 && record->tid > 0)
            take_sample(recorder, record, origin);
        return;
    }
    ts_samples_note(recorder->samples, record);
    struct ts_thread *thread = ts_thread_find(recorder, record->tid);
    recorder->births += record->type == PERF_RECORD_FORK;
    if (record->type == PERF_RECORD_FORK)
        ts_thread_get(recorder, record->pid, record->tid);
    else if (record->type == PERF_RECORD_COMM && (record->misc & PERF_RECORD_MISC_COMM_EXEC))
        note_exec(recorder, record);
    else if (record->type == PERF_RECORD_EXIT && thread && !thread->traced)
        ts_thread_forget(thread);
    if (record->type == PERF_RECORD_LOST) {
        recorder->mappings_lost = true;
        recorder->reported_lost += record->lost;
    }
}

void ts_copies_drain(struct ts_recorder *recorder)
{
    if (!recorder->rings)
        return;
    ts_rings_drain(recorder->rings, take_record, recorder);
    if (!recorder->mappings_lost)
        return;
    recorder->mappings_lost = false;
    GHashTableIter processes;
    g_hash_table_iter_init(&processes, recorder->processes);
    for (void *pid; g_hash_table_iter_next(&processes, &pid, NULL);)
        ts_samples_adopt(recorder->samples, GPOINTER_TO_INT(pid), NULL);
}
