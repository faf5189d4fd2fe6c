#include "samples/collector.h"

#include "base/lock.h"
#include "profile/budget.h"
#include "profile/time_log.h"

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

    uint32_t generation, folds; /* Of the profile that the nodes and locations below belong to. */

    /* The stack that was unwound last. */
    struct ts_walked_stack stack;
    GArray *kernel; /* uint64_t addresses inside instructions, leaf first */

    struct remembered_stack remembered[REMEMBERED_STACKS];
    uint32_t end_locations[TS_CUT_ARENA + 1], flaw_locations[TS_FLAW_COUNT]; /* Or TS_NONE. */
};

struct ts_collector *ts_collector_create(struct ts_samples *samples)
{
    struct ts_collector *collector = g_new0(struct ts_collector, 1);
    collector->samples = samples;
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

static void read_kernel_chain(struct ts_collector *collector, const struct ts_sample *sample)
{
    GArray *kernel = collector->kernel;
    g_array_set_size(kernel, 0);
    for (struct ts_reader chain = sample->kernel_chain; ts_reader_left(&chain);) {
        uint64_t word = ts_read(&chain, WORD);
        uint64_t address = ts_pc_inside((struct ts_pc){word, kernel->len > 0});
        if (word && word < (uint64_t)PERF_CONTEXT_MAX)
            g_array_append_val(kernel, address);
    }
    if (sample->in_kernel && !kernel->len)
        g_array_append_val(kernel, sample->pc);
}

static void set_empty(struct ts_walked_stack *stack, enum ts_stack_end end, enum ts_stack_flaw flaw)
{
    *stack = (struct ts_walked_stack){
        .frames = stack->frames, .capacity = stack->capacity, .end = end, .flaw = flaw};
}

static void unwind_copy(struct ts_collector *collector, const struct ts_sample *sample,
                        struct ts_walk_target *target)
{
    struct ts_walked_stack *stack = &collector->stack;
    target->stack = sample->stack;
    target->precise = sample->precise;
    target->pieces = sample->pieces;
    target->piece_count = sample->piece_count;
    ts_walker_unwind(collector->walker, target, &sample->registers, stack);
    /* During exec, the registers are still those of the program whose memory has gone. */
    if (collector->kernel->len && stack->count == 1 && stack->frames[0].mapping == TS_NO_MAPPING)
        set_empty(stack, TS_END_ROOT, TS_FLAW_NONE);
}

static void unwind_pc(struct ts_collector *collector, const struct ts_sample *sample,
                      const struct ts_walk_target *target)
{
    struct ts_walked_stack *stack = &collector->stack;
    if (sample->in_kernel) {
        set_empty(stack, TS_CUT_MEMORY, TS_FLAW_NO_STACK);
        return;
    }
    bool big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    ts_walker_follow_chain(collector->walker, target, ts_reader_of(&sample->pc, WORD, big_endian),
                           stack);
    if (stack->flaw)
        stack->flaw = TS_FLAW_NO_STACK;
}

static bool ends_in_generated(const struct ts_collector *collector)
{
    const struct ts_walked_stack *stack = &collector->stack;
    uint32_t mapping = stack->count ? stack->frames[stack->count - 1].mapping : TS_NO_MAPPING;
    return mapping != TS_NO_MAPPING && ts_walker_module(collector->walker, mapping)->jit;
}

static void unwind(struct ts_collector *collector, struct ts_sample *sample)
{
    const struct ts_samples *samples = collector->samples;
    const struct ts_followed_thread *thread = sample->task->thread;
    struct ts_walked_stack *stack = &collector->stack;
    struct ts_walk_target target = {.abi = sample->abi,
                                    .mappings = sample->task->mappings,
                                    .tid = samples->live ? thread->tid : 0,
                                    .pid = thread->pid};
    read_kernel_chain(collector, sample);
    switch (sample->payload) {
    case TS_PAYLOAD_NONE:
        set_empty(stack, TS_END_ROOT, TS_FLAW_NONE);
        break;
    case TS_PAYLOAD_COPY:
        unwind_copy(collector, sample, &target);
        break;
    case TS_PAYLOAD_STOPPED:
        target.stands_still = samples->live;
        ts_walker_unwind(collector->walker, &target, &sample->registers, stack);
        break;
    case TS_PAYLOAD_CHAIN:
        ts_walker_follow_chain(collector->walker, &target, sample->user_chain, stack);
        break;
    case TS_PAYLOAD_FRAMES:
        ts_walker_adopt(collector->walker, &target, sample->frames, sample->frame_count,
                        sample->frames_end, stack);
        break;
    case TS_PAYLOAD_PC:
        unwind_pc(collector, sample, &target);
        break;
    }
    sample->unwound = (struct ts_unwound){.end = stack->end,
                                          .depth = stack->count,
                                          .copy_failed = sample->payload == TS_PAYLOAD_COPY &&
                                                         stack->end == TS_CUT_MEMORY,
                                          .left_copy = ts_walk_left_copy(&target, stack),
                                          .ends_in_generated = ends_in_generated(collector),
                                          .unmapped = stack->unmapped};
}

static void forget_nodes(struct ts_collector *collector)
{
    collector->generation = collector->samples->generation;
    collector->folds = collector->samples->folds;
    memset(collector->end_locations, UINT8_MAX, sizeof collector->end_locations);
    memset(collector->flaw_locations, UINT8_MAX, sizeof collector->flaw_locations);
    for (unsigned i = 0; i < REMEMBERED_STACKS; i++)
        collector->remembered[i].serial = 0;
}

static const char *remedy_for(enum ts_stack_flaw flaw)
{
    if (flaw == TS_FLAW_RETURNED)
        return "A precise sample of a return no longer has the address that it returned to. Record "
               "an event that is not precise, such as -e cycles.";
    return "Record with perf record --call-graph dwarf, which needs neither frame pointers nor "
           "debug information to be unwound here.";
}

static uint32_t base_node(struct ts_collector *collector, struct ts_followed_thread *thread)
{
    struct ts_profile *profile = collector->samples->profile;
    const struct ts_walked_stack *stack = &collector->stack;
    if (thread->generation != collector->generation) {
        thread->generation = collector->generation;
        thread->index =
            ts_profile_add_thread_in_budget(profile, (uint32_t)thread->pid, (uint32_t)thread->tid,
                                            thread->name, thread->process_name);
        if (thread->command)
            ts_profile_set_command(profile, thread->index, thread->command);
    }
    uint32_t root = ts_profile_thread(profile, thread->index)->root;
    if (!stack->flaw && stack->end == TS_END_ROOT)
        return root;
    /* Finding a marker's location takes hashing its name. */
    uint32_t *location = stack->flaw ? &collector->flaw_locations[stack->flaw]
                                     : &collector->end_locations[stack->end];
    if (*location == TS_NONE && stack->flaw) {
        *location = ts_profile_cut(profile, ts_stack_flaw_name(stack->flaw));
        ts_profile_set_remedy(profile, ts_stack_flaw_name(stack->flaw), remedy_for(stack->flaw));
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
static uint32_t add_user_frames(struct ts_collector *collector, const struct ts_task *task,
                                uint32_t base)
{
    struct ts_samples *samples = collector->samples;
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

static uint32_t add_kernel_frames(struct ts_collector *collector, uint32_t node)
{
    struct ts_samples *samples = collector->samples;
    /* With no names, one frame says as much as many. */
    guint count = collector->kernel->len;
    if (count && !samples->kallsyms)
        count = 1;
    while (count--) {
        uint64_t address = g_array_index(collector->kernel, uint64_t, count);
        node =
            ts_profile_child(samples->profile, node, ts_samples_kernel_location(samples, address));
    }
    return node;
}

static uint32_t marked(struct ts_profile *profile, uint32_t node, const char *marker)
{
    return marker ? ts_profile_child(profile, node, ts_profile_marker(profile, marker)) : node;
}

static void add_amount(struct ts_samples *samples, uint32_t node, uint64_t time,
                       struct ts_amount amount)
{
    ts_profile_add_sample(samples->profile, node, amount.metric,
                          time ? time - MIN(time, samples->origin) : TS_NO_TIME, amount.amount);
}

static void add(struct ts_collector *collector, struct ts_sample *sample)
{
    struct ts_samples *samples = collector->samples;
    if (collector->kernel->len)
        ts_samples_want_kernel_names(samples);

    ts_lock_briefly(&samples->lock);
    if (collector->generation != samples->generation || collector->folds != samples->folds)
        forget_nodes(collector);
    uint32_t node = base_node(collector, sample->task->thread);
    node = add_kernel_frames(collector, add_user_frames(collector, sample->task, node));
    if (sample->keep)
        sample->context = ts_profile_hold(samples->profile, node);
    node = marked(samples->profile, node, sample->marker);
    if (sample->amount)
        add_amount(samples, node, sample->time, (struct ts_amount){sample->metric, sample->amount});
    for (unsigned i = 0; i < sample->other_count; i++)
        add_amount(samples, node, sample->time, sample->others[i]);
    samples->folds += ts_profile_keep_budget(samples->profile);
    g_mutex_unlock(&samples->lock);
}

void ts_collector_take(struct ts_collector *collector, struct ts_sample *sample)
{
    unwind(collector, sample);
    add(collector, sample);
}

void ts_samples_add_to(struct ts_samples *samples, uint32_t context, const char *marker,
                       uint32_t metric, uint64_t time, uint64_t amount)
{
    ts_lock_briefly(&samples->lock);
    uint32_t node = marked(samples->profile, ts_profile_held(samples->profile, context), marker);
    add_amount(samples, node, time, (struct ts_amount){metric, amount});
    g_mutex_unlock(&samples->lock);
}

void ts_samples_release(struct ts_samples *samples, uint32_t context)
{
    ts_lock_briefly(&samples->lock);
    ts_profile_release(samples->profile, context);
    g_mutex_unlock(&samples->lock);
}
