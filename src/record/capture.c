/* A stopped thread waits only for its stack to be read, and is unwound once it is running again.
 * Where its frames may be anywhere, as on a signal stack or a coroutine's, it is unwound in place.
 *
 * A deep stack is taken at only some of its stops, and weighted. The stops in between go to the
 * next one taken at about the same depth, so that shallow stacks neither gain nor lose by it. */
#include "record/recorder.h"

#include "process/memory.h"

/* What a stop may cost on average, about 20 us, buys one of these. */
enum { BYTES_FOR_A_STOP = 160 << 10, FRAMES_FOR_A_STOP = 1500 };
enum { LARGEST_SNAPSHOT = 32 << 20, BLIND_SNAPSHOT = 256 << 10, CLASS_UNIT = 16 << 10 };

/* The first classes go by depth, and the rest by where some other stack lies. */
enum { FOREIGN_CLASSES = 8, OWN_CLASSES = TS_DEPTH_CLASSES - FOREIGN_CLASSES, FOREIGN_SHIFT = 18 };

void ts_capture_submit(struct ts_thread *thread, struct ts_job *job)
{
    job->task = ts_samples_task(thread->recorder->samples, thread->process->pid, thread->tid);
    job->thread = g_rc_box_acquire(thread);
    if (job->stand_in)
        job->stand_in->pending++;
    ts_unwinders_submit(thread->recorder->unwinders, job);
}

/* From the red zone to a word past `depth`. The snapshot is shorter if the memory ends first. */
static struct ts_job *take_snapshot(struct ts_thread *thread, const struct ts_abi *abi, uint64_t sp,
                                    size_t depth)
{
    size_t size = abi->red_zone + depth + abi->word_size;
    struct ts_job *job = ts_unwinders_new_job(thread->recorder->unwinders, size);
    if (!job)
        return NULL;
    thread->recorder->latest_snapshot = size;
    job->kind = TS_JOB_SNAPSHOT;
    job->snapshot = (struct ts_table){.address = sp - abi->red_zone, .bytes = job->bytes};
    job->snapshot.size = ts_remote_read(thread->tid, job->snapshot.address, job->bytes, size);
    return job;
}

static struct ts_stand_in *class_of(struct ts_thread *thread, uint64_t sp, uint64_t depth)
{
    if (!thread->classes)
        thread->classes = g_new0(struct ts_stand_in, TS_DEPTH_CLASSES);
    return &thread->classes[depth ? MIN(g_bit_storage(depth / CLASS_UNIT), OWN_CLASSES - 1)
                                  : OWN_CLASSES + (sp >> FOREIGN_SHIFT) % FOREIGN_CLASSES];
}

/* The gap grows with the samples seen, so that a short run still gets several stacks. */
static bool is_due(struct ts_stand_in *class, uint64_t depth, bool in_place)
{
    uint64_t gap = in_place ? class->frames / FRAMES_FOR_A_STOP : depth / BYTES_FOR_A_STOP;
    gap = MIN(gap, class->seen);
    class->seen++;
    return class->skipped++ >= gap;
}

static struct ts_job *job_in_place(struct ts_thread *thread)
{
    struct ts_job *job = ts_unwinders_new_job(thread->recorder->unwinders, 0);
    job->kind = TS_JOB_IN_PLACE;
    thread->held = true;
    return job;
}

static struct ts_job *job_of_stop(struct ts_thread *thread, const struct ts_abi *abi, uint64_t sp,
                                  uint64_t depth, struct ts_stand_in *class)
{
    bool in_place = !depth || depth > LARGEST_SNAPSHOT || class->in_place ||
                    thread->process->program.needs_in_place;
    if (!is_due(class, depth, in_place))
        return NULL;
    if (in_place)
        return job_in_place(thread);
    struct ts_job *job = take_snapshot(thread, abi, sp, depth);
    if (!job || job->snapshot.size > abi->red_zone + depth)
        return job;
    ts_unwinders_release(thread->recorder->unwinders, job);
    class->in_place = true; /* So sp is on another stack, not far below the thread's own. */
    return job_in_place(thread);
}

void ts_capture_extend(struct ts_thread *thread, uint64_t amount)
{
    struct ts_recorder *recorder = thread->recorder;
    uint64_t weight = (thread->credit + amount) / recorder->event.period;
    thread->credit = (thread->credit + amount) % recorder->event.period;
    recorder->running_weight += weight;
    thread->latest_class->owed += weight;
}

void ts_capture_stopped(struct ts_thread *thread, uint64_t amount)
{
    struct ts_recorder *recorder = thread->recorder;
    struct ts_registers registers;
    const struct ts_abi *abi = ts_tracee_registers(thread->tid, &registers);
    if (!abi)
        return;
    uint64_t sp = registers.values[abi->sp];
    thread->latest_stops[thread->stops++ % G_N_ELEMENTS(thread->latest_stops)] =
        (struct ts_stop_place){registers.pc, sp};
    ts_copies_drain(recorder); /* For the mappings. */

    uint64_t depth = ts_thread_depth(thread, sp);
    thread->shallow_stops = depth && depth < TS_COPY_SIZE / 2 ? thread->shallow_stops + 1 : 0;
    struct ts_stand_in *class = thread->latest_class = class_of(thread, sp, depth);
    ts_capture_extend(thread, amount);

    struct ts_job *job = job_of_stop(thread, abi, sp, depth, class);
    if (!job)
        return;
    job->abi = abi;
    job->registers = registers;
    job->stand_in = class;
    job->weight = class->owed;
    class->owed = class->skipped = 0;
    ts_capture_submit(thread, job);
}

struct ts_job *ts_capture_waiting(struct ts_thread *thread, const struct ts_task_wait *wait)
{
    struct ts_program *program = &thread->process->program;
    if (!program->abi && !(program->abi = ts_task_abi(thread->tid)))
        return NULL;
    uint64_t depth = ts_thread_depth(thread, wait->sp);
    struct ts_job *job = take_snapshot(thread, program->abi, wait->sp,
                                       depth ? MIN(depth, LARGEST_SNAPSHOT) : BLIND_SNAPSHOT);
    if (!job)
        return NULL;
    job->waiting = true;
    job->abi = program->abi;
    ts_registers_init(&job->registers, job->abi);
    job->registers.pc = wait->pc;
    job->registers.values[job->abi->sp] = wait->sp;
    job->registers.known = TS_BIT(job->abi->sp);
    return job;
}

static void take_result(struct ts_recorder *recorder, const struct ts_job *job)
{
    struct ts_thread *thread = job->thread;
    if (job->kind == TS_JOB_COPY) {
        ts_copies_judge(recorder, job);
        return;
    }
    job->stand_in->stack = job->stack;
    job->stand_in->frames = job->unwound.depth;
    job->stand_in->known = true;
    job->stand_in->pending--;
    if (!thread->process)
        return;
    struct ts_program *program = &thread->process->program;
    program->needs_in_place |= job->unwound.copy_failed && !job->waiting;
    if (job->unwound.unmapped)
        program->faults = 0;
    if (job->kind == TS_JOB_IN_PLACE)
        ts_tracees_let_go(thread);
}

void ts_capture_collect(struct ts_recorder *recorder, bool all)
{
    for (struct ts_job *job; (job = ts_unwinders_take_done(recorder->unwinders, all));) {
        take_result(recorder, job);
        ts_thread_release(job->thread);
        ts_unwinders_release(recorder->unwinders, job);
    }
}
