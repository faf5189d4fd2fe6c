/* Runs in the kernel at each sample, and copies the registers and the stack of the threads that we
 * follow into a ring buffer. It does not unwind: copying is quicker past some 50 frames. */
#include "record/bpf/ranges.bpf.h"

/* The helpers that read memory are open only to programs whose licence the GPL admits. */
char licence[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} ring SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u32);
} cgroup SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, TS_BPF_EVENTS);
    __type(key, __u32);
    __type(value, __u64);
} hits SEC(".maps");

/* All the frames of a program have 512 bytes between them, so this is not kept in one. */
struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, TS_BPF_CAUSES);
    __type(key, __u32);
    __type(value, struct plan);
} plans SEC(".maps");

/* Whom we follow. */

/* A struct pid's number in the recorder's PID namespace, or 0 if it has none there. */
__noinline int id_in_namespace(__u64 ids)
{
    enum { DEEPEST_NESTING = 8 };
    __u64 numbers = field_address(ids, TS_IDS_NUMBERS);
    unsigned deepest = int_field(ids, TS_IDS_LEVEL);
    for (unsigned level = 1; level <= deepest && level < DEEPEST_NESTING; level++) {
        struct {
            int id;
            __u64 space;
        } number; /* A struct upid. */
        bpf_probe_read_kernel(&number, sizeof number, (void *)(numbers + level * sizeof number));
        if (int_field(number.space, TS_NAMESPACE_INODE) == settings.pid_namespace)
            return number.id;
    }
    return 0;
}

static __always_inline __u32 thread_id(__u64 task)
{
    return settings.pid_namespace ? (__u32)id_in_namespace(long_field(task, TS_TASK_IDS))
                                  : int_field(task, TS_TASK_TID);
}

static __always_inline __u32 process_id(__u64 task)
{
    return settings.pid_namespace ? thread_id(long_field(task, TS_TASK_LEADER))
                                  : int_field(task, TS_TASK_PID);
}

static __always_inline __u64 *word_of(__u32 pid)
{
    return &shared.followed[pid % TS_BPF_PID_LIMIT / 64];
}

static __always_inline bool is_followed(__u32 pid)
{
    return pid && (settings.scope == TS_BPF_MACHINE || (*word_of(pid) >> pid % 64 & 1));
}

static __always_inline void set_followed(__u32 pid, bool followed)
{
    if (followed != is_followed(pid))
        __sync_fetch_and_xor(word_of(pid), 1ULL << pid % 64);
}

/* The id of the running process if we follow it, or 0. */
__noinline int followed_process(void)
{
    __u32 pid = process_id(bpf_get_current_task());
    if (settings.scope == TS_BPF_CGROUP && pid) {
        bool inside = bpf_current_task_under_cgroup(&cgroup, 0) == 1;
        __u64 bit = 1ULL << pid % 64;
        if (inside && !is_followed(pid))
            __sync_fetch_and_or(word_of(pid), bit);
        else if (!inside && is_followed(pid))
            __sync_fetch_and_and(word_of(pid), ~bit);
    }
    return is_followed(pid) ? (int)pid : 0;
}

/* Every new process gets its parent's bit, which also clears that of an earlier one with its id. */
SEC("raw_tp/sched_process_fork")
int on_fork(struct bpf_raw_tracepoint_args *context)
{
    __u64 child = context->args[1];
    __u32 pid = process_id(child);
    if (pid && pid == thread_id(child))
        set_followed(pid, followed_process());
    return 0;
}

/* Writing to the ring. */

/* The recorder reads by its own clock, and is woken only when the ring is filling up. */
static __always_inline __u64 wakeup_flag(void)
{
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > settings.ring_size / 4
               ? BPF_RB_FORCE_WAKEUP
               : BPF_RB_NO_WAKEUP;
}

/* The last eighth is kept for short messages, so that we can still say whose samples were lost. */
static __always_inline bool has_room(__u64 size)
{
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) + size + size / 64 +
               2 * TS_BPF_RANGES * TS_BPF_PAGE <
           settings.ring_size / 8 * 7;
}

static __always_inline struct ts_bpf_moment moment_of(enum ts_bpf_kind kind, __u32 pid, __u32 tid)
{
    return (struct ts_bpf_moment){.head = {kind, TS_BPF_SWITCH, bpf_get_smp_processor_id()},
                                  .pid = pid,
                                  .tid = tid,
                                  .time = bpf_ktime_get_ns()};
}

struct copying {
    struct ts_bpf_head head;
    __u64 at, end;
};

static __always_inline void copy_piece(struct ts_bpf_head head, __u64 address, __u64 size,
                                       const __u64 room)
{
    struct ts_bpf_piece *piece = bpf_ringbuf_reserve(&ring, sizeof *piece + room, 0);
    if (!piece)
        return;
    *piece = (struct ts_bpf_piece){head, size, address};
    asm volatile("" : "+r"(size)); /* The verifier must see this very register checked. */
    if (size > room || bpf_probe_read_user(piece->bytes, size, (const void *)address))
        bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
    else
        bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
}

/* A page that was never touched, as in a large local array, cannot be read and is left out. */
static long copy_next_page(__u32 step, struct copying *copying)
{
    enum { SMALL_PIECE = 1024 };
    (void)step;
    __u64 at = copying->at, end = (at | (TS_BPF_PAGE - 1)) + 1;
    copying->at = end = end < copying->end ? end : copying->end;
    if (end - at <= SMALL_PIECE)
        copy_piece(copying->head, at, end - at, SMALL_PIECE);
    else
        copy_piece(copying->head, at, end - at, TS_BPF_PAGE);
    return end == copying->end;
}

__noinline int copy_range(const struct ts_bpf_head *head, __u64 start, __u64 end)
{
    if (!head || start >= end)
        return 0;
    struct copying copying = {{TS_BPF_MEMORY, head->cause, head->cpu}, start, end};
    bpf_loop(settings.ring_size / TS_BPF_PAGE, copy_next_page, &copying, 0);
    return 0;
}

/* Which samples get a copy. */

/* A deep stack is copied so seldom that its samples keep to the budget. The gap grows with the
 * samples seen, so that a short run still gets several stacks. */
static __always_inline bool is_due(struct thread_memory *memory, __u64 size, __u64 gap)
{
    __u64 class = 0;
    for (unsigned i = 1; i < DEPTH_CLASSES; i++)
        class +=
            (0 - (size / TS_BPF_DEPTH_UNIT >> i)) >> 63; /* 1 unless it is 0, with no branch. */
    asm volatile("" : "+r"(class));
    class %= DEPTH_CLASSES;
    __u8 seen = memory->seen[class];
    memory->seen[class] += seen < 255;
    bool due = memory->thinned[class] >= (gap < seen ? gap : seen);
    memory->thinned[class] = due ? 0 : memory->thinned[class] + 1;
    return due;
}

/* A thread may switch a million times a second. So copies at switches have a budget that time
 * refills: they take at most some 2% of it. */
static __always_inline bool affords_copy(struct thread_memory *memory, __u64 size, __u64 now)
{
    enum { NS_FOR_A_BYTE = 4, NS_FOR_A_COPY = 20000, SAVINGS_NS = 4000000 };
    if (memory->budget_spent_until > now)
        return false;
    if (memory->budget_spent_until < now - SAVINGS_NS)
        memory->budget_spent_until = now - SAVINGS_NS;
    memory->budget_spent_until += NS_FOR_A_COPY + size * NS_FOR_A_BYTE;
    return true;
}

static __always_inline void keep_innermost(struct plan *plan)
{
    enum { INNERMOST = 64 << 10 };
    plan->size = 0;
    plan->flags |= TS_BPF_TOO_DEEP;
    for (unsigned i = 0; i < TS_BPF_RANGES; i++) {
        struct range *range = &plan->ranges[i];
        __u64 size = range->end - range->start;
        size = size < INNERMOST ? size : INNERMOST;
        range->end = range->start + size;
        plan->size += size;
    }
}

__noinline int limit_plan(struct plan *plan)
{
    if (plan && plan->size > settings.ring_size / 2)
        keep_innermost(plan);
    return 0;
}

__noinline int wants_copy(struct ts_bpf_moment *moment)
{
    struct thread_memory *memory = own_memory();
    if (!moment || !memory)
        return false;
    if (moment->head.cause == TS_BPF_SWITCH)
        return affords_copy(memory, moment->depth, moment->time) && has_room(moment->depth);
    __u64 gap = moment->depth / shared.budget;
    if (!gap)
        return has_room(moment->depth);
    bool due = is_due(memory, moment->depth, gap);
    if (!due || has_room(moment->depth))
        moment->flags |= TS_BPF_THINNED;
    return due && moment->flags & TS_BPF_THINNED;
}

/* During exec, the registers are still those of the program whose memory has gone. */
static __always_inline bool has_user_stack(__u64 sp)
{
    __u8 byte;
    if (!own_field(TS_TASK_MEMORY) || own_field(TS_TASK_FLAGS) & (PF_KTHREAD | PF_IO_WORKER))
        return false;
    return !bit_field(bpf_get_current_task(), TS_TASK_IN_EXEC) ||
           !bpf_probe_read_user(&byte, sizeof byte, (const void *)sp);
}

/* Sends all of a sample but its kernel frames and its end. False if it is to have neither. */
__noinline int begin_sample(struct ts_bpf_moment *moment)
{
    struct plan *plan = moment ? bpf_map_lookup_elem(&plans, &(__u32){moment->head.cause}) : NULL;
    if (!plan)
        return false;
    *plan = (struct plan){0};
    struct ts_bpf_begin *begin = bpf_ringbuf_reserve(&ring, sizeof *begin, 0);
    if (!begin) {
        if (moment->head.cause != TS_BPF_SWITCH)
            __sync_fetch_and_add(&shared.unreported[moment->event % TS_BPF_EVENTS], 1);
        return false;
    }
    bpf_probe_read_kernel(begin->registers, TS_BPF_USED_REGISTERS * sizeof(__u64),
                          (const void *)bpf_task_pt_regs(bpf_get_current_task_btf()));
    begin->vector_bytes =
        settings.fields[TS_TASK_VECTOR_BYTES] == ~0U ? 0 : (__u32)own_field(TS_TASK_VECTOR_BYTES);
    if (has_user_stack(stack_pointer(begin->registers)))
        choose_ranges(plan, (const struct registers *)begin->registers);
    else
        plan->flags = TS_BPF_NO_USER_STACK;
    limit_plan(plan);
    moment->flags |= plan->flags;
    moment->depth = plan->size;
    bool copies = wants_copy(moment);
    moment->head.kind = copies ? TS_BPF_BEGIN : TS_BPF_NO_COPY;
    begin->moment = *moment;
    if (!copies) {
        bpf_ringbuf_submit(begin, wakeup_flag());
        return false;
    }
    bpf_ringbuf_submit(begin, BPF_RB_NO_WAKEUP);
    for (unsigned i = 0; i < TS_BPF_RANGES; i++)
        copy_range(&moment->head, plan->ranges[i].start, plan->ranges[i].end);
    return true;
}

static __always_inline void send_kernel_chain(void *context, struct ts_bpf_head head)
{
    enum { ROOM = TS_BPF_KERNEL_FRAMES * sizeof(__u64) };
    struct ts_bpf_piece *piece = bpf_ringbuf_reserve(&ring, sizeof *piece + ROOM, 0);
    if (!piece)
        return;
    long size = bpf_get_stack(context, piece->bytes, ROOM, 0);
    head.kind = TS_BPF_KERNEL_CHAIN;
    *piece = (struct ts_bpf_piece){head, size > 0 ? size : 0, 0};
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
}

static __always_inline void take_sample(void *context, __u32 pid, enum ts_bpf_cause cause,
                                        __u16 event, __u16 flags)
{
    struct ts_bpf_moment moment = moment_of(TS_BPF_BEGIN, pid, thread_id(bpf_get_current_task()));
    moment.head.cause = cause;
    moment.event = event;
    moment.flags = flags;
    if (!begin_sample(&moment))
        return;
    if (flags & TS_BPF_IN_KERNEL)
        send_kernel_chain(context, moment.head);
    moment.head.kind = TS_BPF_END;
    bpf_ringbuf_output(&ring, &moment.head, sizeof moment.head, wakeup_flag());
}

/* The programs. Each event is attached with its number for a cookie. */

SEC("perf_event")
int on_counter(const __u64 *registers)
{
    __u32 pid = followed_process();
    if (pid)
        take_sample((void *)registers, pid, TS_BPF_COUNTER,
                    bpf_get_attach_cookie((void *)registers),
                    is_kernel_mode(registers[TS_BPF_STATUS]) ? TS_BPF_IN_KERNEL : 0);
    return 0; /* perf is to write no sample of its own. */
}

SEC("tracepoint")
int on_tracepoint(void *context)
{
    __u32 pid = followed_process(), event = bpf_get_attach_cookie(context) % TS_BPF_EVENTS;
    __u64 period = settings.periods[event], *count = bpf_map_lookup_elem(&hits, &event);
    if (pid && count && ++*count >= period) {
        *count = 0;
        take_sample(context, pid, TS_BPF_TRACEPOINT, event, TS_BPF_IN_KERNEL);
    }
    return 1; /* 0 would hide the hit from every other user of perf. */
}

static __always_inline void tell_of(__u64 task, enum ts_bpf_kind kind)
{
    __u32 pid = process_id(task);
    if (!is_followed(pid))
        return;
    struct ts_bpf_moment moment = moment_of(kind, pid, thread_id(task));
    bpf_ringbuf_output(&ring, &moment, sizeof moment, BPF_RB_NO_WAKEUP);
}

SEC("raw_tp/sched_switch")
int on_switch(struct bpf_raw_tracepoint_args *context)
{
    bool preempted = (__u8)context->args[0] || !(__u32)own_field(TS_TASK_STATE);
    __u32 pid = followed_process();
    if (pid)
        take_sample(context, pid, TS_BPF_SWITCH, 0, preempted ? TS_BPF_PREEMPTED : 0);
    tell_of(context->args[2], TS_BPF_SWITCHED_IN);
    return 0;
}

SEC("raw_tp/sched_wakeup")
int on_wakeup(struct bpf_raw_tracepoint_args *context)
{
    tell_of(context->args[0], TS_BPF_WOKEN);
    return 0;
}

/* It is attached to nothing: the recorder runs it, to spare itself reading all of /proc/kallsyms.
 */
SEC("raw_tp")
int name_address(struct bpf_raw_tracepoint_args *context)
{
    static const char format[] = "%pS";
    __u64 address = context->args[0];
    return bpf_snprintf(shared.symbol, sizeof shared.symbol, format, &address, sizeof address) > 0;
}
