#include "samples/samples_private.h"

#include "base/lock.h"

#include <string.h>

enum { WORD = 8, REMEMBERED_STACKS = 8 };

/* A thread's last stack and its nodes. The next mostly has the same frames near the root, and
 * comparing those costs a small part of what finding their nodes again would. */
struct remembered_stack {
    uint64_t serial; /* Of the mappings. */
    uint64_t jit_version;
    uint32_t base;
    struct ts_walked_stack stack;
    GArray *nodes; /* uint32_t, root first */
};

struct ts_collector {
    struct ts_samples *samples;
    struct ts_walker *walker;

    /* The stack that was unwound last. */
    const struct ts_task *task;
    struct ts_walked_stack stack;
    GArray *kernel; /* uint64_t addresses inside instructions, leaf first */

    struct remembered_stack remembered[REMEMBERED_STACKS];
    uint32_t end_locations[TS_CUT_ARENA + 1], flaw_locations[TS_FLAW_COUNT]; /* Or TS_NONE. */
};

struct ts_collector *ts_collector_create(struct ts_samples *samples)
{
    struct ts_collector *collector = g_new0(struct ts_collector, 1);
    collector->samples = samples;
    memset(collector->end_locations, UINT8_MAX, sizeof collector->end_locations);
    memset(collector->flaw_locations, UINT8_MAX, sizeof collector->flaw_locations);
    collector->walker = ts_walker_create(samples->analysis);
    collector->kernel = g_array_new(false, false, sizeof(uint64_t));
    for (unsigned i = 0; i < REMEMBERED_STACKS; i++)
        collector->remembered[i].nodes = g_array_new(false, false, sizeof(uint32_t));
    return collector;
}

void ts_collector_destroy(struct ts_collector *collector)
{
    for (unsigned i = 0; i < REMEMBERED_STACKS; i++) {
        g_free(collector->remembered[i].stack.frames);
        g_array_unref(collector->remembered[i].nodes);
    }
    g_free(collector->stack.frames);
    g_array_unref(collector->kernel);
    ts_walker_destroy(collector->walker);
    g_free(collector);
}

static struct ts_walk_target begin_sample(struct ts_collector *collector,
                                          const struct ts_task *task, const struct ts_abi *abi)
{
    collector->task = task;
    g_array_set_size(collector->kernel, 0);
    return (struct ts_walk_target){.abi = abi,
                                   .mappings = task->mappings,
                                   .tid = collector->samples->live ? task->thread->pid : 0};
}

static struct ts_unwound outcome(const struct ts_walked_stack *stack, bool is_copy)
{
    return (struct ts_unwound){.end = stack->end,
                               .depth = stack->count,
                               .copy_failed = is_copy && stack->end == TS_CUT_MEMORY,
                               .unmapped = stack->unmapped};
}

struct ts_unwound ts_collector_unwind_thread(struct ts_collector *collector, struct ts_task *task,
                                             const struct ts_abi *abi,
                                             const struct ts_registers *registers,
                                             const struct ts_table *snapshot)
{
    struct ts_walk_target target = begin_sample(collector, task, abi);
    target.stands_still = !snapshot;
    if (snapshot)
        target.stack = *snapshot;
    else
        target.tid = task->thread->tid;
    ts_walker_unwind(collector->walker, &target, registers, &collector->stack);
    return outcome(&collector->stack, snapshot);
}

static void add_kernel_frame(struct ts_collector *collector, uint64_t address)
{
    address = ts_pc_inside((struct ts_pc){address, collector->kernel->len > 0});
    g_array_append_val(collector->kernel, address);
}

/* Takes the kernel's frames from a sample's chain, and returns the rest: the user's. */
static struct ts_reader split_chain(struct ts_collector *collector,
                                    const struct ts_perf_record *record)
{
    struct ts_reader chain = record->sample.chain;
    bool in_kernel = ts_perf_record_in_kernel(record);
    while (ts_reader_left(&chain)) {
        struct ts_reader rest = chain;
        uint64_t word = ts_read(&chain, WORD);
        if (word >= (uint64_t)PERF_CONTEXT_MAX)
            in_kernel =
                word != (uint64_t)PERF_CONTEXT_USER && word != (uint64_t)PERF_CONTEXT_GUEST_USER;
        else if (!in_kernel)
            return rest;
        else if (word)
            add_kernel_frame(collector, word);
    }
    return chain;
}

/* False unless they include the pc and sp. */
static bool load_registers(const struct ts_abi *abi, const struct ts_perf_record *record,
                           struct ts_registers *out)
{
    struct ts_reader words = record->sample.registers;
    ts_registers_init(out, abi);
    TS_EACH_BIT (index, record->layout->user_registers)
        ts_registers_set_slot(out, abi, &abi->perf, (unsigned)index, ts_read(&words, WORD));
    return out->pc && out->known & TS_BIT(abi->sp);
}

static void unwind_without_copy(struct ts_collector *collector, const struct ts_walk_target *target,
                                const struct ts_perf_record *record, struct ts_reader chain)
{
    struct ts_walked_stack *stack = &collector->stack;
    uint64_t pc = record->sample.pc;
    if (ts_reader_left(&chain)) {
        ts_walker_follow_chain(collector->walker, target, chain, stack);
    } else if (!ts_perf_record_in_kernel(record)) {
        bool big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
        ts_walker_follow_chain(collector->walker, target, ts_reader_of(&pc, sizeof pc, big_endian),
                               stack);
        if (stack->flaw)
            stack->flaw = TS_FLAW_NO_STACK;
    } else {
        /* A kernel thread, or one that has given up its memory, has no more than its chain. */
        bool whole = ts_reader_left(&record->sample.chain);
        *stack = (struct ts_walked_stack){.frames = stack->frames,
                                          .capacity = stack->capacity,
                                          .end = whole ? TS_END_ROOT : TS_CUT_MEMORY,
                                          .flaw = whole ? TS_FLAW_NONE : TS_FLAW_NO_STACK};
    }
}

struct ts_unwound ts_collector_unwind_record(struct ts_collector *collector, struct ts_task *task,
                                             const struct ts_perf_record *record)
{
    const struct ts_perf_sample *sample = &record->sample;
    const struct ts_abi *abi = ts_mappings_abi(task->mappings, collector->samples->abi);
    struct ts_walk_target target = begin_sample(collector, task, abi);
    struct ts_reader chain = split_chain(collector, record);
    if (ts_perf_record_in_kernel(record) && !collector->kernel->len)
        add_kernel_frame(collector, sample->pc);

    struct ts_registers registers;
    bool is_copy = abi && record->layout->sample_type & PERF_SAMPLE_STACK_USER &&
                   sample->word_size && load_registers(abi, record, &registers);
    if (is_copy) {
        target.stack = (struct ts_table){registers.values[abi->sp], ts_reader_left(&sample->stack),
                                         sample->stack.at};
        ts_walker_unwind(collector->walker, &target, &registers, &collector->stack);
        /* During exec, the registers are still those of the program whose memory has gone. */
        if (collector->kernel->len && collector->stack.count == 1 &&
            collector->stack.frames[0].mapping == TS_NO_MAPPING) {
            collector->stack.count = 0;
            collector->stack.end = TS_END_ROOT;
        }
    } else {
        unwind_without_copy(collector, &target, record, chain);
    }
    return outcome(&collector->stack, is_copy);
}

static uint32_t base_node(struct ts_collector *collector)
{
    struct ts_profile *profile = collector->samples->profile;
    struct ts_followed_thread *thread = collector->task->thread;
    const struct ts_walked_stack *stack = &collector->stack;
    if (thread->index == TS_NONE)
        thread->index = ts_profile_add_thread(profile, (uint32_t)thread->pid, (uint32_t)thread->tid,
                                              thread->name, thread->process_name);
    uint32_t root = ts_profile_thread(profile, thread->index)->root;
    if (!stack->flaw && stack->end == TS_END_ROOT)
        return root;
    /* Finding a marker's location takes hashing its name. */
    uint32_t *location = stack->flaw ? &collector->flaw_locations[stack->flaw]
                                     : &collector->end_locations[stack->end];
    if (*location == TS_NONE && stack->flaw) {
        *location = ts_profile_cut(profile, ts_stack_flaw_name(stack->flaw));
    } else if (*location == TS_NONE) {
        uint32_t node = ts_profile_stack_base(profile, thread->index, stack->end);
        *location = profile->nodes.items[node].location;
    }
    return ts_profile_child(profile, root, *location);
}

static uint32_t frames_in_common(const struct ts_walked_stack *a, const struct ts_walked_stack *b)
{
    uint32_t most = MIN(a->count, b->count), count = 0;
    while (count < most && !memcmp(&a->frames[a->count - 1 - count],
                                   &b->frames[b->count - 1 - count], sizeof *a->frames))
        count++;
    return count;
}

/* Returns the leaf's node. */
static uint32_t add_user_frames(struct ts_collector *collector, uint32_t base)
{
    struct ts_samples *samples = collector->samples;
    const struct ts_task *task = collector->task;
    struct ts_walked_stack stack = collector->stack;
    if (!stack.count)
        return base;
    struct remembered_stack *last = &collector->remembered[task->thread->index % REMEMBERED_STACKS];
    /* JIT code may have given way to other code at the same address. */
    uint64_t jit_version = task->jit_names ? ts_jit_names_poll(task->jit_names) : 0;
    bool comparable = last->serial == task->mappings->serial && last->base == base &&
                      last->jit_version == jit_version;
    uint32_t depth = comparable ? frames_in_common(&stack, &last->stack) : 0;

    g_array_set_size(last->nodes, stack.count);
    uint32_t *nodes = &g_array_index(last->nodes, uint32_t, 0);
    uint32_t node = depth ? nodes[depth - 1] : base;
    for (; depth < stack.count; depth++) {
        const struct ts_walked_frame *frame = &stack.frames[stack.count - 1 - depth];
        uint32_t location = ts_samples_user_location(samples, collector->walker, task, frame);
        node = nodes[depth] = ts_profile_child(samples->profile, node, location);
    }
    collector->stack = last->stack;
    *last =
        (struct remembered_stack){task->mappings->serial, jit_version, base, stack, last->nodes};
    return node;
}

uint32_t ts_collector_add(struct ts_collector *collector, uint64_t weight)
{
    struct ts_samples *samples = collector->samples;
    struct ts_profile *profile = samples->profile;
    if (collector->kernel->len)
        ts_samples_want_kernel_names(samples);

    ts_lock_briefly(&samples->lock);
    uint32_t base = base_node(collector);
    uint32_t node = add_user_frames(collector, base);
    /* With no names, one frame says as much as many. */
    guint count = collector->kernel->len;
    if (count && !samples->kallsyms)
        count = 1;
    while (count--) {
        uint64_t address = g_array_index(collector->kernel, uint64_t, count);
        node = ts_profile_child(profile, node, ts_samples_kernel_location(samples, address));
    }
    ts_profile_add_weight(profile, node, weight);
    g_mutex_unlock(&samples->lock);
    return node;
}

void ts_samples_add_again(struct ts_samples *samples, uint32_t node, uint64_t weight)
{
    g_mutex_lock(&samples->lock);
    ts_profile_add_weight(samples->profile, node, weight);
    g_mutex_unlock(&samples->lock);
}

uint32_t ts_samples_mark(struct ts_samples *samples, uint32_t node, const char *marker)
{
    g_mutex_lock(&samples->lock);
    node = ts_profile_child(samples->profile, node, ts_profile_marker(samples->profile, marker));
    g_mutex_unlock(&samples->lock);
    return node;
}
