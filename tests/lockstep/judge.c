#include "lockstep/judge.h"

#include "lockstep/guest.h"

#include <inttypes.h>

enum { LONGEST_SWITCH = 128 };

/* A stack that is not the true one, but may be that of the other side of a switch. */
struct deferred {
    uint64_t hash, age;
    char *complaint;
};

struct judged_thread {
    const struct ts_abi *abi;
    struct shadow shadow;
    GQueue deferred;
    uint64_t executed;
    struct judged_thread *next;
};

static struct judged_thread *threads;
static GHashTable *complaints;
static uint64_t right, switches;

struct judged_thread *judge_add_thread(const struct ts_abi *abi)
{
    struct judged_thread *thread = g_new0(struct judged_thread, 1);
    complaints = complaints ?: g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    thread->abi = abi;
    thread->next = threads;
    shadow_init(&thread->shadow, ts_abi_pushed_by_call(abi));
    return threads = thread;
}

static void tally(char *complaint)
{
    size_t count = GPOINTER_TO_SIZE(g_hash_table_lookup(complaints, complaint));
    g_hash_table_insert(complaints, complaint, GSIZE_TO_POINTER(count + 1));
}

/* `pc` is where a switch has just arrived, or 0. */
static void settle(struct judged_thread *thread, uint64_t pc, bool all)
{
    uint64_t hash = thread->shadow.top ? thread->shadow.top->hash : 0;
    for (struct deferred *oldest; (oldest = g_queue_peek_head(&thread->deferred));) {
        if (!all && thread->executed - oldest->age < LONGEST_SWITCH)
            break;
        if (pc && (oldest->hash == hash || oldest->hash == shadow_hash(hash, pc))) {
            switches++;
            g_free(oldest->complaint);
        } else {
            tally(oldest->complaint);
        }
        g_free(g_queue_pop_head(&thread->deferred));
    }
}

static bool is_physical(const struct ts_walked_frame *frame)
{
    return frame->kind != TS_FRAME_TAIL_CALLER && frame->kind != TS_FRAME_TAIL_UNKNOWN;
}

static void defer(struct judged_thread *thread, const struct ts_walked_stack *stack, uint64_t at,
                  const char *fault)
{
    struct deferred *deferred = g_new0(struct deferred, 1);
    g_autofree char *where = guest_describe(at);
    for (uint32_t i = stack->count; i-- > 1;)
        if (is_physical(&stack->frames[i]))
            deferred->hash = shadow_hash(deferred->hash, stack->frames[i].address);
    deferred->age = thread->executed;
    deferred->complaint = g_strdup_printf("wrong %s %s", where, fault);
    g_queue_push_tail(&thread->deferred, deferred);
}

/* A function may be entered a little way in, past the code that sets up its TOC. */
static bool was_entered(const struct ts_abi *abi, const struct shadow_frame *frame, uint64_t entry)
{
    return shadow_has_run(frame, entry) ||
           (abi->entry_pointer != TS_NO_REGISTER && shadow_has_run(frame, entry + 8));
}

/* NULL if nothing is wrong with the frames. `truth` and `at` are left at the last that is right. */
static const char *find_fault(const struct ts_abi *abi, const struct ts_walked_stack *stack,
                              const struct shadow_frame **truth, uint64_t *at)
{
    unsigned tail_frames = 0;
    bool has_unnamed = false;
    for (uint32_t i = 1; i < stack->count; i++) {
        const struct ts_walked_frame *frame = &stack->frames[i];
        if (frame->kind == TS_FRAME_TAIL_CALLER && !was_entered(abi, *truth, frame->address))
            return "false tail caller";
        has_unnamed |= frame->kind == TS_FRAME_TAIL_UNKNOWN;
        tail_frames += !is_physical(frame);
        if (!is_physical(frame))
            continue;
        if (!*truth || (*truth)->return_address != frame->address)
            return "false caller";
        if (has_unnamed && (*truth)->tail_calls < tail_frames)
            return "false [tail call]";
        tail_frames = 0;
        has_unnamed = false;
        *truth = (*truth)->parent;
        *at = frame->address;
    }
    return NULL;
}

void judge_instruction(struct judged_thread *thread, const struct shadow_moment *now,
                       const struct ts_walked_stack *stack)
{
    thread->executed++;
    bool arrived = shadow_advance(&thread->shadow, now);
    settle(thread, arrived ? now->pc : 0, arrived);

    const struct shadow_frame *truth = thread->shadow.top;
    uint64_t at = now->pc;
    const char *fault = find_fault(thread->abi, stack, &truth, &at);
    bool whole = stack->end == TS_END_ROOT || stack->end == TS_END_COROUTINE;
    /* Some of makecontext's trampolines call the body. They are not shown. */
    if (stack->end == TS_END_COROUTINE && truth && truth->starts_coroutine)
        truth = NULL;
    if (fault || (whole && truth)) {
        defer(thread, stack, at, fault ?: "false root");
    } else if (whole) {
        right++;
    } else {
        g_autofree char *where = guest_describe(at);
        tally(g_strdup_printf("cut %s %s", where, ts_stack_end_name(stack->end)));
    }
}

static void print_complaint(void *complaint, void *count, void *out)
{
    fprintf(out, "%zu %s\n", GPOINTER_TO_SIZE(count), (char *)complaint);
}

void judge_finish(FILE *out)
{
    for (struct judged_thread *thread = threads; thread; thread = thread->next)
        settle(thread, 0, true);
    fprintf(out, "%" PRIu64 " right\n%" PRIu64 " switch\n", right, switches);
    if (complaints)
        g_hash_table_foreach(complaints, print_complaint, out);
}
