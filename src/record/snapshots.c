#include "record/snapshots.h"

#include "process/memory.h"
#include "record/stack_bounds.h"
#include "record/tracees.h"
#include "space/mappings.h"

/* Reading this many bytes, or unwinding this many frames, takes about 20 us: the budget for one
 * stop. */
enum { BYTES_FOR_A_STOP = 160 << 10, FRAMES_FOR_A_STOP = 1500 };
enum { LARGEST_SNAPSHOT = 32 << 20, UNKNOWN_STACK = 256 << 10, CLASS_UNIT = 16 << 10 };

/* The first classes go by depth, and the rest by where some other stack lies. */
enum { OWN_CLASSES = 24, FOREIGN_CLASSES = 8, FOREIGN_SHIFT = 18 };

struct ts_depth_class {
    uint32_t frames;
    unsigned seen, skipped;
    bool in_place;
};

static struct ts_sample *new_sample(struct ts_thread *thread, const struct ts_abi *abi,
                                    const struct ts_registers *registers, size_t size)
{
    struct ts_sample *sample =
        ts_unwinders_new_sample(thread->recorder->unwinders, thread->pid, thread->tid, size);
    if (sample) {
        sample->payload = size ? TS_PAYLOAD_COPY : TS_PAYLOAD_STOPPED;
        sample->abi = abi;
        sample->registers = *registers;
    }
    return sample;
}

/* From the red zone to a word past the frames. It is shorter if the memory ends first. */
struct ts_sample *ts_snapshot_of(struct ts_thread *thread, const struct ts_abi *abi,
                                 const struct ts_registers *registers)
{
    uint64_t sp = registers->values[abi->sp], depth = ts_thread_depth(thread, sp);
    size_t size =
        abi->red_zone + (depth ? MIN(depth, LARGEST_SNAPSHOT) : UNKNOWN_STACK) + abi->word_size;
    struct ts_sample *sample = new_sample(thread, abi, registers, size);
    if (sample)
        sample->stack = (struct ts_table){
            sp - abi->red_zone,
            ts_remote_read(thread->tid, sp - abi->red_zone, ts_sample_room(sample), size),
            ts_sample_room(sample)};
    return sample;
}

/* The gap grows with the samples seen, so that no one stack stands for much of a short run. */
static bool is_due(struct ts_depth_class *class, uint64_t depth, bool in_place)
{
    enum { SEEN_FOR_A_SKIP = 5 };
    uint64_t gap = in_place ? class->frames / FRAMES_FOR_A_STOP : depth / BYTES_FOR_A_STOP;
    gap = MIN(gap, class->seen / SEEN_FOR_A_SKIP);
    class->seen++;
    if (class->skipped++ < gap)
        return false;
    class->skipped = 0;
    return true;
}

/* The rules for JIT code may read the heap, as LuaJIT's do. Once they have, they can check what
 * they read later against a snapshot. */
static bool is_early_in_generated_code(const struct ts_thread *thread, uint64_t pc,
                                       const struct ts_depth_class *class)
{
    enum { EARLY_STOPS = 100 };
    if (class->seen > EARLY_STOPS)
        return false;
    struct ts_task *task = ts_samples_task(thread->recorder->samples, thread->pid, thread->tid);
    const struct ts_mapping *mapping = ts_task_mapping(task, pc);
    bool is_generated = mapping && !mapping->file;
    ts_task_release(task);
    return is_generated;
}

static struct ts_sample *sample_of_stop(struct ts_thread *thread, const struct ts_abi *abi,
                                        const struct ts_registers *registers, uint64_t depth,
                                        struct ts_depth_class *class)
{
    bool in_place = !depth || depth > LARGEST_SNAPSHOT || class->in_place ||
                    thread->process->program.needs_in_place ||
                    is_early_in_generated_code(thread, registers->pc, class);
    if (!is_due(class, depth, in_place))
        return NULL;
    if (!in_place) {
        struct ts_sample *sample = ts_snapshot_of(thread, abi, registers);
        thread->recorder->latest_snapshot = abi->red_zone + depth + abi->word_size;
        if (sample && sample->stack.size > abi->red_zone + depth)
            return sample;
        if (sample) { /* So sp is on another stack, not far below the thread's own. */
            ts_unwinders_discard(thread->recorder->unwinders, sample);
            class->in_place = true;
        }
    }
    /* Also where the unwinders have no room for a copy: a later stack would get all that time. */
    ts_tracees_hold(thread);
    return new_sample(thread, abi, registers, 0);
}

static void judge(const struct ts_held_context *stack, const struct ts_sample *sample)
{
    if (!stack->thread->process)
        return;
    struct ts_program *program = &stack->thread->process->program;
    ((struct ts_depth_class *)(uintptr_t)sample->tag)->frames = sample->unwound.depth;
    program->needs_in_place |= sample->unwound.copy_failed;
    program->met_unknown_code |= sample->unwound.unmapped;
    if (sample->payload == TS_PAYLOAD_STOPPED)
        ts_tracees_let_go(stack->thread);
}

static void add(struct ts_snapshots *snapshots, struct ts_thread *thread,
                struct ts_held_context *stack, uint32_t metric, uint64_t amount)
{
    ts_thread_account(thread, metric, amount);
    ts_stand_ins_add(&snapshots->stand_ins, snapshots->latest_class, stack,
                     (struct ts_share){.metric = metric, .time = ts_now(), .amount = amount});
}

void ts_snapshots_take(struct ts_snapshots *snapshots, struct ts_thread *thread, uint32_t metric,
                       uint64_t amount)
{
    struct ts_registers registers;
    const struct ts_abi *abi = ts_tracee_registers(thread->tid, &registers);
    if (!abi)
        return;
    snapshots->pc = registers.pc;
    snapshots->sp = registers.values[abi->sp];
    ts_recorder_catch_up(thread->recorder); /* For the mappings. */

    uint64_t depth = snapshots->depth = ts_thread_depth(thread, snapshots->sp);
    snapshots->latest_class =
        depth ? MIN(g_bit_storage(depth / CLASS_UNIT), OWN_CLASSES - 1)
              : OWN_CLASSES + (snapshots->sp >> FOREIGN_SHIFT) % FOREIGN_CLASSES;
    if (!snapshots->classes)
        snapshots->classes = g_new0(struct ts_depth_class, OWN_CLASSES + FOREIGN_CLASSES);
    struct ts_depth_class *class = &snapshots->classes[snapshots->latest_class];

    struct ts_sample *sample = sample_of_stop(thread, abi, &registers, depth, class);
    if (!sample) {
        add(snapshots, thread, NULL, metric, amount);
        return;
    }
    sample->tag = (uintptr_t) class;
    ts_context_release(snapshots->latest);
    snapshots->latest = ts_context_create(thread, sample);
    snapshots->latest->judge = judge;
    add(snapshots, thread, snapshots->latest, metric, amount);
    ts_context_unwind(snapshots->latest);
}

void ts_snapshots_extend(struct ts_snapshots *snapshots, struct ts_thread *thread, uint64_t amount)
{
    add(snapshots, thread, NULL, ts_clock_metric(thread->recorder), amount);
}

void ts_snapshots_deinit(struct ts_snapshots *snapshots, struct ts_thread *thread)
{
    ts_stand_ins_flush(&snapshots->stand_ins, thread, true);
    ts_context_release(snapshots->latest);
    g_free(snapshots->classes);
}
