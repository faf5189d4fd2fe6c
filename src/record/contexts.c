#include "record/contexts.h"

#include "profile/profile.h"

struct stand_in {
    unsigned class;
    struct ts_held_context *stack;
    struct ts_share owed;
};

struct ts_held_context *ts_context_create(struct ts_thread *thread, struct ts_sample *sample)
{
    struct ts_held_context *stack = g_rc_box_new(struct ts_held_context);
    *stack = (struct ts_held_context){.thread = g_rc_box_acquire(thread),
                                      .sample = sample,
                                      .generation = thread->recorder->generation};
    return stack;
}

bool ts_context_is_usable(const struct ts_held_context *stack)
{
    return stack && stack->generation == stack->thread->recorder->generation;
}

static void clear_stack(void *data)
{
    struct ts_held_context *stack = data;
    struct ts_recorder *recorder = stack->thread->recorder;
    if (stack->sample)
        ts_unwinders_discard(recorder->unwinders, stack->sample);
    if (stack->known && !stack->once && ts_context_is_usable(stack))
        ts_samples_release(recorder->samples, stack->handle);
    ts_thread_release(stack->thread);
}

void ts_context_release(struct ts_held_context *stack)
{
    if (stack)
        g_rc_box_release_full(stack, clear_stack);
}

void ts_context_set(struct ts_held_context **slot, struct ts_held_context *stack)
{
    struct ts_held_context *before = *slot;
    *slot = stack ? g_rc_box_acquire(stack) : NULL;
    ts_context_release(before);
}

static void add_to_context(const struct ts_held_context *stack, struct ts_share share)
{
    ts_samples_add_to(stack->thread->recorder->samples, stack->handle, share.marker, share.metric,
                      share.time, share.amount);
}

static void take_result(const struct ts_sample *sample)
{
    struct ts_held_context *stack = sample->owner;
    g_autoptr(GArray) early = g_steal_pointer(&stack->early);
    stack->known = true;
    stack->handle = sample->context;
    for (guint i = 0; early && i < early->len; i++)
        add_to_context(stack, g_array_index(early, struct ts_share, i));
    if (stack->judge)
        stack->judge(stack, sample);
    ts_context_release(stack);
}

void ts_context_unwind(struct ts_held_context *stack)
{
    struct ts_sample *sample = g_steal_pointer(&stack->sample);
    if (!sample)
        return;
    sample->keep = !stack->once;
    sample->done = take_result;
    sample->owner = g_rc_box_acquire(stack);
    ts_unwinders_submit(stack->thread->recorder->unwinders, sample);
}

static void set_share(struct ts_sample *sample, struct ts_share share)
{
    sample->metric = share.metric;
    sample->time = share.time;
    sample->amount = share.amount;
}

void ts_submit_with_share(struct ts_recorder *recorder, struct ts_sample *sample,
                          struct ts_share share)
{
    set_share(sample, share);
    ts_unwinders_submit(recorder->unwinders, sample);
}

static void add_to_usable(struct ts_held_context *stack, struct ts_share share)
{
    if (stack->known) {
        add_to_context(stack, share);
    } else if (stack->sample && !share.marker) {
        set_share(stack->sample, share);
    } else {
        stack->early = stack->early ?: g_array_new(false, false, sizeof share);
        g_array_append_val(stack->early, share);
    }
    ts_context_unwind(stack);
}

void ts_add_not_sampled(struct ts_recorder *recorder, pid_t pid, pid_t tid, struct ts_share share)
{
    if (!share.amount || recorder->closed)
        return;
    struct ts_sample *sample = ts_unwinders_new_sample(recorder->unwinders, pid, tid, 0);
    sample->payload = TS_PAYLOAD_NONE;
    sample->marker = g_strcmp0(share.marker, TS_RUNNABLE) ? TS_NOT_SAMPLED : TS_RUNNABLE;
    ts_submit_with_share(recorder, sample, share);
}

void ts_context_add(struct ts_thread *thread, struct ts_held_context *stack, struct ts_share share)
{
    if (share.amount && ts_context_is_usable(stack))
        add_to_usable(stack, share);
    else
        ts_add_not_sampled(thread->recorder, thread->pid, thread->tid, share);
}

static struct stand_in *find_class(struct ts_stand_ins *stand_ins, unsigned class,
                                   struct ts_share share)
{
    GArray *classes = stand_ins->classes =
        stand_ins->classes ?: g_array_new(false, false, sizeof(struct stand_in));
    for (guint i = 0; i < classes->len; i++) {
        struct stand_in *each = &g_array_index(classes, struct stand_in, i);
        if (each->class == class && each->owed.metric == share.metric &&
            !g_strcmp0(each->owed.marker, share.marker))
            return each;
    }
    struct stand_in first = {.class = class,
                             .owed = {.metric = share.metric, .marker = share.marker}};
    g_array_append_val(classes, first);
    return &g_array_index(classes, struct stand_in, classes->len - 1);
}

static void pay(struct stand_in *stand_in, struct ts_thread *thread)
{
    ts_context_add(thread, stand_in->stack, stand_in->owed);
    stand_in->owed.amount = 0;
}

void ts_stand_ins_add(struct ts_stand_ins *stand_ins, unsigned class, struct ts_held_context *stack,
                      struct ts_share share)
{
    struct stand_in *stand_in = find_class(stand_ins, class, share);
    stand_in->owed.time = share.time;
    stand_in->owed.amount += share.amount;
    if (!ts_context_is_usable(stack))
        return;
    ts_context_set(&stand_in->stack, stack);
    pay(stand_in, stack->thread);
}

void ts_stand_ins_flush(struct ts_stand_ins *stand_ins, struct ts_thread *thread, bool closing)
{
    for (guint i = 0; stand_ins->classes && i < stand_ins->classes->len; i++) {
        struct stand_in *stand_in = &g_array_index(stand_ins->classes, struct stand_in, i);
        if (closing || stand_in->stack)
            pay(stand_in, thread);
        if (closing)
            ts_context_release(stand_in->stack);
    }
    if (closing && stand_ins->classes)
        g_array_unref(g_steal_pointer(&stand_ins->classes));
}
