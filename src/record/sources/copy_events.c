#include "record/sources/copy_events.h"

#include "core/isa/abi.h"
#include "record/news.h"

#include <sys/resource.h>
#include <unistd.h>

enum { SAMPLE_RING = 4 << 20, NEWS_RING = 256 << 10, NEWS_RING_FOR_WALL = 2 << 20 };

/* The kernel refuses the vector length on a CPU whose vectors have a fixed one. */
static uint64_t register_mask(bool with_vector_length)
{
    unsigned left_out = with_vector_length ? TS_NO_REGISTER : ts_abi_native()->vector_length;
    const struct ts_register_layout *layout = &ts_abi_native()->perf;
    uint64_t mask = 0;
    for (unsigned i = 0; i < layout->count; i++)
        if (layout->slots[i] != TS_NO_REGISTER && layout->slots[i] != left_out)
            mask |= TS_BIT(i);
    return mask;
}

static struct perf_event_attr plain_form(bool kernel)
{
    struct perf_event_attr attr = ts_dummy_attr();
    attr.sample_type = TS_NEWS_FIELDS | PERF_SAMPLE_IP | PERF_SAMPLE_REGS_USER |
                       PERF_SAMPLE_STACK_USER | (kernel ? PERF_SAMPLE_CALLCHAIN : 0);
    attr.sample_regs_user = register_mask(false);
    attr.sample_stack_user = TS_COPY_SIZE;
    attr.exclude_kernel = attr.exclude_callchain_kernel = !kernel;
    attr.exclude_callchain_user = attr.inherit = attr.sample_id_all = true;
    return attr;
}

static struct perf_event_attr
attr_of(struct perf_event_attr form, const struct ts_sampled_event *event, const struct ts_cpu *cpu)
{
    struct perf_event_attr counted = ts_sampled_event_attr(event, cpu);
    form.type = counted.type;
    form.config = counted.config;
    form.sample_period = counted.sample_period;
    return form;
}

int ts_copy_events_probe(const struct ts_sampled_event *event, bool kernel)
{
    struct perf_event_attr attr = attr_of(plain_form(kernel), event, NULL);
    return ts_perf_probe(&attr);
}

/* Takes `wish` for the form if this kernel has what it asks for. */
static void prefer(struct ts_copy_events *events, struct perf_event_attr wish)
{
    if (!ts_perf_probe(&wish))
        events->form = wish;
}

static void choose_form(struct ts_copy_events *events)
{
    struct perf_event_attr wish = events->form = plain_form(events->recorder->plan.kernel);
    wish.read_format = PERF_FORMAT_LOST; /* From Linux 6.0. */
    prefer(events, wish);
    wish = events->form;
    wish.sample_regs_user = register_mask(true);
    prefer(events, wish);
    wish = events->form;
    wish.sample_type |=
        PERF_SAMPLE_READ; /* From 6.12, events that are read so are never swapped. */
    wish.disabled = true;
    int trial = ts_perf_open(&wish, 0, -1, 0); /* The kernel checks this only for a real thread. */
    events->keeps_periods = trial >= 0;
    if (trial >= 0) {
        events->form.sample_type = wish.sample_type;
        close(trial);
    }
}

bool ts_copy_events_init(struct ts_copy_events *events, struct ts_recorder *recorder,
                         unsigned threads, GError **error)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    uint64_t descriptors =
        (uint64_t)threads * recorder->cpus.online->len * (recorder->events.count + 1);
    *events = (struct ts_copy_events){.recorder = recorder,
                                      .news_apart = descriptors < files.rlim_cur / 2};
    choose_form(events);
    size_t news = recorder->options->wall ? NEWS_RING_FOR_WALL : NEWS_RING;
    events->rings = events->news_apart
                        ? ts_rings_create(&recorder->cpus, &events->form, news, SAMPLE_RING, error)
                        : ts_rings_create(&recorder->cpus, &events->form, SAMPLE_RING, 0, error);
    return events->rings;
}

void ts_copy_events_deinit(struct ts_copy_events *events)
{
    g_clear_pointer(&events->rings, ts_rings_destroy);
}

/* Until it has a ring, an event's records are dropped. So one that is wanted now is opened enabled,
 * which also keeps a thread born meanwhile from inheriting a disabled one. */
static bool open_event(struct ts_copy_events *events, unsigned tag, pid_t tid, unsigned cpu,
                       bool from_exec)
{
    const struct ts_recorder *recorder = events->recorder;
    const struct ts_cpu *core = ts_cpu_at(&recorder->cpus, cpu);
    struct perf_event_attr attr = tag == TS_NEWS_TAG
                                      ? events->form
                                      : attr_of(events->form, &recorder->events.items[tag], core);
    attr.disabled = attr.enable_on_exec = from_exec;
    attr.inherit = tid > 0;
    /* Context switches give each thread's CPU time, and so what the samples miss. */
    if (tag == (events->news_apart ? TS_NEWS_TAG : 0))
        ts_news_request(&attr, recorder->options->wall || (tid > 0 && recorder->events.clock >= 0));
    bool by_cgroup = tid < 0 && recorder->cgroup >= 0;
    int descriptor = ts_perf_open(&attr, by_cgroup ? recorder->cgroup : tid, core->number,
                                  by_cgroup ? PERF_FLAG_PID_CGROUP : 0);
    return ts_rings_add(events->rings, descriptor, cpu,
                        tag == TS_NEWS_TAG ? TS_RING_NEWS : TS_RING_SAMPLES, tag);
}

bool ts_copy_events_cover(struct ts_copy_events *events, pid_t tid, bool from_exec, GError **error)
{
    const struct ts_sampled_events *list = &events->recorder->events;
    for (unsigned cpu = 0; cpu < events->recorder->cpus.online->len; cpu++) {
        for (int i = -(int)events->news_apart; i < (int)list->count; i++) {
            if (open_event(events, i < 0 ? TS_NEWS_TAG : (unsigned)i, tid, cpu, from_exec))
                continue;
            int cause = errno;
            ts_fail_perf(error, &list->items[MAX(i, 0)], cause);
            errno = cause;
            return false;
        }
    }
    return true;
}

int ts_copy_events_anchor(const struct ts_copy_events *events, pid_t tid)
{
    struct perf_event_attr attr = ts_dummy_attr();
    attr.disabled = true;
    return events->keeps_periods ? -1 : ts_perf_open(&attr, tid, -1, 0);
}
