#include "record/sources/bpf.h"

#include "process/bpf_object.h"
#include "profile/profile.h"
#include "record/news.h"
#include "record/sources/stops.h"
#include "record/sources/waits.h"
#include "record/targets.h"

#include <bpf/libbpf.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { NEWS_RING = 512 << 10, NEWS_TAG = TS_MAX_EVENTS, LARGEST_GUESS = 2 << 20 };
enum { KERNEL_CHAIN_SIZE = TS_BPF_KERNEL_FRAMES * sizeof(uint64_t) };

/* A sample whose pieces are still coming. Its room holds its runs, then its bytes. */
struct assembly {
    struct ts_sample *sample;
    struct ts_bpf_moment moment;
    struct ts_table *runs;
    unsigned run_count, most_runs;
    uint8_t *free, *end;
};

struct bpf_source {
    struct ts_sampler sampler;
    struct ts_bpf_program *program;
    struct ring_buffer *ring;
    struct ts_rings *rings; /* For the news. */
    struct ts_news news;
    int poller;
    GArray *assemblies; /* For each CPU, one for each cause. */
    uint64_t gathered;  /* The news until then is in order. */
    bool awaits_exec;   /* The command is still a copy of us. */
    uint64_t backlog;   /* The bytes of stack that wait to be unwound. */
    uint64_t lost, unreported[TS_BPF_EVENTS];
};

struct bpf_thread {
    struct ts_stand_ins stand_ins; /* For its deep stacks. */
    uint64_t samples, cut;
};

static struct bpf_thread *state_of(struct ts_thread *thread)
{
    return ts_state(thread->states, TS_SOURCE_BPF, sizeof(struct bpf_thread));
}

/* The news. Its events are on CPUs too, so the program's list says which is ours. */

static bool follows(const struct bpf_source *bpf, pid_t pid)
{
    const struct ts_recorder *recorder = bpf->sampler.recorder;
    if (recorder->options->scope == TS_SCOPE_MACHINE)
        return pid > 0;
    return (ts_bpf_program_follows(bpf->program, pid) || ts_process_find(recorder, pid)) &&
           !(bpf->awaits_exec && pid == recorder->command);
}

static void take_record(struct bpf_source *bpf, const struct ts_perf_record *record)
{
    struct ts_recorder *recorder = bpf->sampler.recorder;
    if (record->type == PERF_RECORD_COMM && record->pid == recorder->command)
        bpf->awaits_exec = false;
    if (record->type == PERF_RECORD_LOST) {
        bpf->news.lost = true;
    } else if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
        if ((int)ts_rings_tag(bpf->rings, record) == recorder->events.clock)
            ts_news_throttle(&bpf->news, recorder, record, follows(bpf, record->pid));
    } else if (follows(bpf, record->type == PERF_RECORD_FORK ? record->parent.pid : record->pid)) {
        ts_news_take(recorder, record);
    }
}

static void read_news(struct bpf_source *bpf, uint64_t until)
{
    if (until > bpf->gathered) {
        bpf->gathered = until;
        ts_rings_gather(bpf->rings);
    }
    for (struct ts_perf_record record; ts_rings_next(bpf->rings, until, &record);)
        take_record(bpf, &record);
}

/* Samples. */

static struct ts_share share_of(const struct bpf_source *bpf, const struct ts_bpf_moment *moment)
{
    return (struct ts_share){.metric = moment->event,
                             .time = moment->time,
                             .amount = bpf->sampler.recorder->events.items[moment->event].period};
}

static unsigned depth_class(const struct ts_bpf_moment *moment)
{
    return g_bit_storage(moment->depth / TS_BPF_DEPTH_UNIT / 2);
}

/* While the unwinders are behind, as when they first meet a large program, copies get fewer rather
 * than be lost. */
static void change_backlog(struct bpf_source *bpf, int64_t bytes)
{
    enum { FOR_EACH_HALVING = 4 << 20, MOST_HALVINGS = 5 };
    bpf->backlog += (uint64_t)bytes;
    __u64 budget =
        TS_BPF_USUAL_BUDGET >> MIN(ts_excess(bpf->backlog / FOR_EACH_HALVING, 1), MOST_HALVINGS);
    if (budget != bpf->program->shared->budget)
        bpf->program->shared->budget = budget;
}

static void count_sample(struct bpf_source *bpf, struct ts_thread *thread,
                         const struct ts_sample *sample, unsigned flags)
{
    struct bpf_thread *state = state_of(thread);
    __u64 *guess = &bpf->program->shared->guess;
    state->samples++;
    if (!sample->unwound.copy_failed)
        return;
    if (flags & TS_BPF_END_UNKNOWN && *guess < LARGEST_GUESS && !(flags & TS_BPF_TOO_DEEP))
        *guess *= 2;
    else if (!(flags & TS_BPF_IN_KERNEL) && ts_policy_leaves_bpf(state->samples, ++state->cut))
        ts_stops_copy_failed(thread, false);
}

static void judge(const struct ts_held_context *stack, const struct ts_sample *sample)
{
    struct ts_thread *thread = stack->thread;
    struct bpf_source *bpf = (struct bpf_source *)thread->recorder->sources[TS_SOURCE_BPF];
    change_backlog(bpf, -(int64_t)sample->stack.size);
    if (thread->process)
        count_sample(bpf, thread, sample, (unsigned)sample->tag);
}

static void submit(struct bpf_source *bpf, struct ts_thread *thread, struct ts_sample *sample,
                   const struct ts_bpf_moment *moment)
{
    struct ts_held_context *stack = ts_context_create(thread, sample);
    sample->tag = moment->flags;
    stack->judge = judge;
    stack->once = !(moment->flags & TS_BPF_THINNED);
    change_backlog(bpf, (int64_t)sample->stack.size);
    if (moment->flags & TS_BPF_THINNED)
        ts_stand_ins_add(&state_of(thread)->stand_ins, depth_class(moment), stack,
                         share_of(bpf, moment));
    else
        ts_context_add(thread, stack, share_of(bpf, moment));
    ts_context_release(stack);
    if (moment->flags & TS_BPF_TOO_DEEP)
        ts_stops_copy_failed(thread, true);
}

/* A thread still runs for a while after we have been told of its end. */
static void hand_over(struct bpf_source *bpf, struct ts_sample *sample,
                      const struct ts_bpf_moment *moment)
{
    struct ts_recorder *recorder = bpf->sampler.recorder;
    struct ts_thread *thread = ts_thread_find(recorder, (pid_t)moment->tid);
    if (moment->head.cause != TS_BPF_SWITCH && thread)
        submit(bpf, thread, sample, moment);
    else if (moment->head.cause != TS_BPF_SWITCH)
        ts_submit_with_share(recorder, sample, share_of(bpf, moment));
    else if (thread)
        ts_waits_give_stack(thread, sample);
    else
        ts_unwinders_discard(recorder->unwinders, sample);
}

static struct assembly *assembly_of(struct bpf_source *bpf, const struct ts_bpf_head *head)
{
    guint index = (guint)head->cpu * TS_BPF_CAUSES + head->cause;
    if (index >= bpf->assemblies->len)
        g_array_set_size(bpf->assemblies, index + 1);
    return &g_array_index(bpf->assemblies, struct assembly, index);
}

/* The first run is the one that holds sp. */
static void finish_sample(struct bpf_source *bpf, struct assembly *assembly)
{
    struct ts_sample *sample = g_steal_pointer(&assembly->sample);
    if (!sample)
        return;
    struct ts_table *runs = assembly->runs;
    for (unsigned i = 0; sample->abi && i < assembly->run_count; i++)
        if (sample->registers.values[sample->abi->sp] - runs[i].address < runs[i].size)
            sample->stack = runs[i];
    sample->pieces = runs;
    sample->piece_count = assembly->run_count;
    hand_over(bpf, sample, &assembly->moment);
}

static void add_piece(struct assembly *assembly, const struct ts_bpf_piece *piece)
{
    if (!assembly->sample || !assembly->runs ||
        piece->size > (size_t)(assembly->end - assembly->free))
        return;
    struct ts_table *last = assembly->run_count ? &assembly->runs[assembly->run_count - 1] : NULL;
    if (piece->head.kind == TS_BPF_KERNEL_CHAIN)
        assembly->sample->kernel_chain = ts_reader_of(assembly->free, piece->size, false);
    else if (last && last->address + last->size == piece->address)
        last->size += piece->size;
    else if (assembly->run_count < assembly->most_runs)
        assembly->runs[assembly->run_count++] =
            (struct ts_table){piece->address, piece->size, assembly->free};
    else
        return;
    memcpy(assembly->free, piece->bytes, piece->size);
    assembly->free += piece->size;
}

static void load_registers(struct ts_sample *sample, const struct ts_bpf_begin *begin)
{
    enum { VECTOR_GRANULE = 8 };
    if (begin->moment.flags & TS_BPF_NO_USER_STACK)
        return;
    const struct ts_abi *abi = sample->abi =
        ts_bpf_registers((const uint64_t *)begin->registers, &sample->registers);
    sample->payload = abi ? TS_PAYLOAD_COPY : TS_PAYLOAD_NONE;
    sample->marker = abi ? NULL : TS_NOT_SAMPLED;
    if (abi && begin->vector_bytes && abi->vector_length != TS_NO_REGISTER) {
        sample->registers.values[abi->vector_length] = begin->vector_bytes / VECTOR_GRANULE;
        sample->registers.known |= TS_BIT(abi->vector_length);
    }
}

/* False if the unwinders are too far behind. */
static bool begin_sample(struct bpf_source *bpf, const struct ts_bpf_begin *begin)
{
    const struct ts_bpf_moment *moment = &begin->moment;
    struct assembly *assembly = assembly_of(bpf, &moment->head);
    finish_sample(bpf, assembly); /* In case there was no room for its end. */
    unsigned most_runs = 2 * TS_BPF_RANGES + moment->depth / TS_BPF_PAGE / 2;
    size_t size = most_runs * sizeof(struct ts_table) + moment->depth +
                  (moment->flags & TS_BPF_IN_KERNEL ? KERNEL_CHAIN_SIZE : 0);
    struct ts_sample *sample = ts_unwinders_new_sample(bpf->sampler.source.unwinders,
                                                       (int)moment->pid, (int)moment->tid, size);
    if (!sample)
        return false;
    load_registers(sample, begin);
    uint8_t *room = ts_sample_room(sample);
    *assembly = (struct assembly){.sample = sample,
                                  .moment = *moment,
                                  .runs = (struct ts_table *)room,
                                  .most_runs = most_runs,
                                  .free = room + most_runs * sizeof(struct ts_table),
                                  .end = room + size};
    return true;
}

static bool is_left_to_stops(const struct ts_thread *thread, const struct ts_bpf_begin *begin)
{
    struct ts_registers registers;
    if (!thread || !thread->states[TS_SOURCE_STOPS])
        return false;
    const struct ts_abi *abi = ts_bpf_registers((const uint64_t *)begin->registers, &registers);
    return abi && ts_stops_cover(thread, begin->moment.event, begin->moment.time,
                                 begin->moment.flags & TS_BPF_IN_KERNEL, registers.pc,
                                 registers.values[abi->sp]);
}

static void take_sample(struct bpf_source *bpf, const struct ts_bpf_begin *begin)
{
    struct ts_recorder *recorder = bpf->sampler.recorder;
    const struct ts_bpf_moment *moment = &begin->moment;
    pid_t pid = (pid_t)moment->pid, tid = (pid_t)moment->tid;
    if (!(moment->flags & TS_BPF_NO_USER_STACK) && !ts_process_find(recorder, pid))
        ts_news_adopt(recorder, pid);
    struct ts_thread *thread = ts_thread_find(recorder, tid);
    if (thread)
        ts_thread_was_running(thread);
    if (is_left_to_stops(thread, begin) ||
        (moment->head.kind == TS_BPF_BEGIN && begin_sample(bpf, begin)))
        return;
    if (thread && moment->flags & TS_BPF_THINNED && moment->head.kind == TS_BPF_NO_COPY) {
        ts_stand_ins_add(&state_of(thread)->stand_ins, depth_class(moment), NULL,
                         share_of(bpf, moment));
    } else {
        ts_add_not_sampled(recorder, pid, tid, share_of(bpf, moment));
        bpf->lost++;
    }
}

static void take_switch(struct bpf_source *bpf, const struct ts_bpf_moment *moment)
{
    struct ts_thread *thread = ts_thread_find(bpf->sampler.recorder, (pid_t)moment->tid);
    if (!thread || !thread->phase_since)
        return;
    if (moment->head.kind == TS_BPF_SWITCHED_IN) {
        ts_thread_switch(thread, TS_ON_CPU, moment->time);
    } else if (moment->head.kind == TS_BPF_WOKEN) {
        if (thread->phase == TS_ASLEEP)
            ts_thread_switch(thread, TS_READY, moment->time);
    } else {
        ts_thread_was_running(thread);
        ts_thread_switch(thread, moment->flags & TS_BPF_PREEMPTED ? TS_READY : TS_ASLEEP,
                         moment->time);
        if (moment->head.kind == TS_BPF_BEGIN)
            begin_sample(bpf, (const struct ts_bpf_begin *)moment);
    }
}

/* A result below 0 ends the round, which busy threads might otherwise keep going. */
static int take_message(void *context, void *message, size_t size)
{
    struct bpf_source *bpf = context;
    const struct ts_bpf_head *head = message;
    const struct ts_bpf_moment *moment = message;
    (void)size;
    if (head->kind == TS_BPF_END) {
        finish_sample(bpf, assembly_of(bpf, head));
        return 0;
    }
    if (head->kind == TS_BPF_MEMORY || head->kind == TS_BPF_KERNEL_CHAIN) {
        add_piece(assembly_of(bpf, head), message);
        return 0;
    }
    bool is_late = moment->time > bpf->gathered;
    read_news(bpf, moment->time);
    if (bpf->awaits_exec && (pid_t)moment->pid == bpf->sampler.recorder->command)
        return 0;
    if (head->cause == TS_BPF_SWITCH)
        take_switch(bpf, moment);
    else
        take_sample(bpf, message);
    return -is_late;
}

static bool drain(struct ts_source *source)
{
    struct bpf_source *bpf = (struct bpf_source *)source;
    struct ts_recorder *recorder = bpf->sampler.recorder;
    bpf->gathered = ts_now();
    ts_rings_gather(bpf->rings);
    ring_buffer__consume(bpf->ring);
    read_news(bpf, bpf->gathered);
    recorder->now = bpf->gathered;
    ts_news_recover(&bpf->news, recorder);
    return true;
}

/* Starting and ending. */

static bool watch_news(struct bpf_source *bpf, GError **error)
{
    const struct ts_recorder *recorder = bpf->sampler.recorder;
    struct perf_event_attr attr = ts_dummy_attr();
    attr.sample_type = TS_NEWS_FIELDS;
    attr.sample_id_all = true;
    ts_news_request(&attr, false);
    bpf->rings = ts_rings_create(&recorder->cpus, &attr, NEWS_RING, 0, error);
    for (unsigned i = 0; bpf->rings && i < recorder->cpus.online->len; i++) {
        int event = ts_perf_open(&attr, -1, ts_cpu_at(&recorder->cpus, i)->number, 0);
        if (!ts_rings_add(bpf->rings, event, i, TS_RING_NEWS, NEWS_TAG))
            return ts_fail_perf(error, &recorder->events.items[0], errno);
    }
    return bpf->rings;
}

/* A program on a tracepoint runs on every CPU, so one event is enough for that. */
static bool open_event(struct bpf_source *bpf, unsigned index, GError **error)
{
    const struct ts_recorder *recorder = bpf->sampler.recorder;
    const struct ts_sampled_event *event = &recorder->events.items[index];
    bool is_tracepoint = event->type == PERF_TYPE_TRACEPOINT;
    for (unsigned i = 0; i < (is_tracepoint ? 1 : recorder->cpus.online->len); i++) {
        const struct ts_cpu *cpu = ts_cpu_at(&recorder->cpus, i);
        struct perf_event_attr attr = ts_sampled_event_attr(event, cpu);
        attr.sample_type = TS_NEWS_FIELDS;
        attr.sample_id_all = attr.disabled = true;
        attr.exclude_idle = event->is_clock;
        int descriptor = ts_perf_open(&attr, -1, cpu->number, 0);
        if (!ts_rings_add(bpf->rings, descriptor, i, TS_RING_NEWS, index))
            return ts_fail_perf(error, event, errno);
        if (!ts_bpf_program_attach(bpf->program, descriptor, event, index, error))
            return false;
        if (!is_tracepoint)
            ioctl(descriptor, PERF_EVENT_IOC_ENABLE, 0);
    }
    return true;
}

static bool follow_target(void *context, pid_t pid, bool named, GError **error)
{
    struct bpf_source *bpf = context;
    (void)named, (void)error;
    ts_bpf_program_follow(bpf->program, pid);
    ts_news_adopt(bpf->sampler.recorder, pid);
    return true;
}

static bool start(struct ts_source *source, GError **error)
{
    struct bpf_source *bpf = (struct bpf_source *)source;
    struct ts_recorder *recorder = bpf->sampler.recorder;
    if (!watch_news(bpf, error) || !ts_bpf_program_start(bpf->program, recorder->cgroup, error))
        return false;
    bpf->ring = ring_buffer__new(bpf->program->ring, take_message, bpf, NULL);
    if (!bpf->ring)
        return ts_fail_errno(error, "cannot map the BPF program's ring");
    const int descriptors[] = {bpf->program->ring, ts_rings_descriptor(bpf->rings)};
    /* By edge, since the program's ring is readable whenever it is not empty. */
    for (size_t i = 0; i < G_N_ELEMENTS(descriptors); i++)
        epoll_ctl(bpf->poller, EPOLL_CTL_ADD, descriptors[i],
                  &(struct epoll_event){.events = EPOLLIN | EPOLLET});

    bpf->awaits_exec = recorder->command && !ts_scope_is_wide(recorder->options->scope);
    if (bpf->awaits_exec)
        ts_bpf_program_follow(bpf->program, recorder->command);
    if (!ts_bpf_program_watch_switches(bpf->program, error))
        return false;
    for (unsigned i = 0; i < recorder->events.count; i++)
        if (!open_event(bpf, i, error))
            return false;
    return ts_targets_visit(recorder->options, recorder->cgroup, follow_target, bpf, error);
}

static int descriptor(const struct ts_source *source)
{
    const struct bpf_source *bpf = (const struct bpf_source *)source;
    struct epoll_event seen[2];
    epoll_wait(bpf->poller, seen, G_N_ELEMENTS(seen), 0);
    return bpf->poller;
}

static void stop(struct ts_source *source)
{
    struct bpf_source *bpf = (struct bpf_source *)source;
    ts_rings_disable(bpf->rings);
    ts_bpf_program_detach(bpf->program);
}

/* Samples for which there was no room even to say whose they were. */
static void count_unreported(struct bpf_source *bpf)
{
    struct ts_recorder *recorder = bpf->sampler.recorder;
    pid_t pid = ts_recorder_main_process(recorder);
    for (unsigned i = 0; i < recorder->events.count; i++) {
        uint64_t count = bpf->program->shared->unreported[i] - bpf->unreported[i];
        bpf->unreported[i] += count;
        bpf->lost += count;
        ts_add_not_sampled(recorder, pid, pid,
                           (struct ts_share){.metric = i,
                                             .time = recorder->now,
                                             .amount = count * recorder->events.items[i].period});
    }
}

static void flush(struct ts_sampler *sampler, struct ts_thread *thread, bool closing)
{
    if (!thread)
        count_unreported((struct bpf_source *)sampler);
    else if (thread->states[TS_SOURCE_BPF])
        ts_stand_ins_flush(&state_of(thread)->stand_ins, thread, closing);
}

static void thread_ended(struct ts_sampler *sampler, struct ts_thread *thread)
{
    flush(sampler, thread, true);
}

static void describe(struct ts_source *source, struct ts_profile *profile)
{
    struct bpf_source *bpf = (struct bpf_source *)source;
    ts_describe_capture(profile, "BPF");
    profile->run.lost_samples += bpf->lost;
    bpf->lost = 0;
    ts_profile_set_remedy(profile, ts_stack_end_name(TS_CUT_MEMORY),
                          "the stack is over 4 MB, in swap, or where BPF did not look; record "
                          "again with --capture stop");
}

/* Files are opened as we hear of them, and JIT code is read as we unwind, so neither should wait
 * long. */
static uint64_t patience(const struct ts_sampler *sampler)
{
    const struct ts_recorder *recorder = sampler->recorder;
    return CLAMP((recorder->now - recorder->started) / 8, 4 * TS_NS_PER_MS, 32 * TS_NS_PER_MS);
}

static void destroy(struct ts_source *source)
{
    struct bpf_source *bpf = (struct bpf_source *)source;
    for (guint i = 0; i < bpf->assemblies->len; i++) {
        struct ts_sample *sample = g_array_index(bpf->assemblies, struct assembly, i).sample;
        if (sample)
            ts_unwinders_discard(source->unwinders, sample);
    }
    g_array_unref(bpf->assemblies);
    ring_buffer__free(bpf->ring);
    ts_bpf_program_destroy(bpf->program);
    g_clear_pointer(&bpf->rings, ts_rings_destroy);
    ts_news_deinit(&bpf->news);
    close(bpf->poller);
    g_free(bpf);
}

struct ts_sampler *ts_bpf_create(struct ts_recorder *recorder, struct ts_bpf_program *program)
{
    static const struct ts_source_type type = {"BPF", start,    descriptor, drain,
                                               stop,  describe, destroy};
    static const struct ts_sampler_hooks hooks = {
        .patience = patience, .flush = flush, .thread_ended = thread_ended};
    struct bpf_source *bpf = ts_sampler_create(recorder, sizeof *bpf, &type, &hooks);
    bpf->program = program;
    bpf->poller = epoll_create1(EPOLL_CLOEXEC);
    bpf->assemblies = g_array_new(false, true, sizeof(struct assembly));
    return &bpf->sampler;
}
