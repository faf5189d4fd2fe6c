#include "record/event.h"

#include <sys/syscall.h>
#include <unistd.h>

#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define CACHE(name, result)                                                                        \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##name | PERF_COUNT_HW_CACHE_OP_READ << 8 |            \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

/* A fixed period gives each sample the same weight. `typical` is how many such events a busy thread
 * has in a second, and turns a frequency into a period. */
static const struct kind {
    const char *name, *alias;
    uint32_t type;
    uint64_t config;
    double typical;
} kinds[] = {
    {"cpu-clock", "cpu", SOFTWARE(CPU_CLOCK), TS_NS_PER_SECOND},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK), TS_NS_PER_SECOND},
    {"page-faults", "faults", SOFTWARE(PAGE_FAULTS), 6e4},
    {"minor-faults", NULL, SOFTWARE(PAGE_FAULTS_MIN), 6e4},
    {"major-faults", NULL, SOFTWARE(PAGE_FAULTS_MAJ), 1e3},
    {"context-switches", "cs", SOFTWARE(CONTEXT_SWITCHES), 1e4},
    {"cpu-migrations", "migrations", SOFTWARE(CPU_MIGRATIONS), 1e3},
    {"alignment-faults", NULL, SOFTWARE(ALIGNMENT_FAULTS), 1e3},
    {"emulation-faults", NULL, SOFTWARE(EMULATION_FAULTS), 1e3},
    {"cycles", "cpu-cycles", HARDWARE(CPU_CYCLES), 3e9},
    {"ref-cycles", NULL, HARDWARE(REF_CPU_CYCLES), 3e9},
    {"bus-cycles", NULL, HARDWARE(BUS_CYCLES), 1e8},
    {"instructions", NULL, HARDWARE(INSTRUCTIONS), 5e9},
    {"branches", "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS), 1e9},
    {"branch-misses", NULL, HARDWARE(BRANCH_MISSES), 2e7},
    {"cache-references", NULL, HARDWARE(CACHE_REFERENCES), 5e7},
    {"cache-misses", NULL, HARDWARE(CACHE_MISSES), 1e7},
    {"stalled-cycles-frontend", NULL, HARDWARE(STALLED_CYCLES_FRONTEND), 1e9},
    {"stalled-cycles-backend", NULL, HARDWARE(STALLED_CYCLES_BACKEND), 1e9},
    {"L1-dcache-loads", NULL, CACHE(L1D, ACCESS), 1e9},
    {"L1-dcache-load-misses", NULL, CACHE(L1D, MISS), 5e7},
    {"L1-icache-load-misses", NULL, CACHE(L1I, MISS), 2e7},
    {"LLC-loads", NULL, CACHE(LL, ACCESS), 2e7},
    {"LLC-load-misses", NULL, CACHE(LL, MISS), 5e6},
    {"dTLB-load-misses", NULL, CACHE(DTLB, MISS), 5e6},
    {"iTLB-load-misses", NULL, CACHE(ITLB, MISS), 1e6},
};

static const struct kind *find_kind(const char *name, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (const struct kind *kind = kinds; kind < kinds + G_N_ELEMENTS(kinds); kind++) {
        if (g_str_equal(name, kind->name) || g_strcmp0(name, kind->alias) == 0)
            return kind;
        g_string_append_printf(names, "%s%s", names->len ? ", " : "", kind->name);
    }
    (void)ts_fail(error, "there is no event \"%s\"; choose one of %s", name, names->str);
    return NULL;
}

bool ts_sampled_event_init(struct ts_sampled_event *event, const struct ts_record_options *options,
                           GError **error)
{
    const struct kind *kind = find_kind(options->event ? options->event : kinds[0].name, error);
    if (!kind)
        return false;
    *event = (struct ts_sampled_event){
        .name = kind->name,
        .type = kind->type,
        .config = kind->config,
        .period = options->count ? options->count : MAX(kind->typical / options->frequency, 1),
        .is_clock = kind->type == PERF_TYPE_SOFTWARE && kind->config <= PERF_COUNT_SW_TASK_CLOCK,
    };
    if (options->wall && !event->is_clock)
        return ts_fail(error, "--wall measures time, so it cannot go with -e %s", kind->name);
    if (options->count && event->is_clock)
        return ts_fail(error, "-c counts the events of -e; for CPU time, set the rate with -F");
    return true;
}

struct perf_event_attr ts_sampled_event_attr(const struct ts_sampled_event *event)
{
    return (struct perf_event_attr){.size = sizeof(struct perf_event_attr),
                                    .type = event->type,
                                    .config = event->config,
                                    .sample_period = event->period,
                                    .exclude_hv = true};
}

int ts_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu)
{
    return (int)syscall(SYS_perf_event_open, attr, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

char *ts_perf_refusal(const struct ts_sampled_event *event, int cause)
{
    enum { STRICTEST_THAT_ALLOWS = 2 };
    g_autofree char *level = NULL;
    g_file_get_contents("/proc/sys/kernel/perf_event_paranoid", &level, NULL, NULL);
    if (cause == EACCES && level && strtol(level, NULL, 10) > STRICTEST_THAT_ALLOWS)
        return g_strdup_printf("perf events are denied: kernel.perf_event_paranoid is %s; "
                               "set it to 2, or run with CAP_PERFMON",
                               g_strchomp(level));
    if (cause == EACCES || cause == EPERM)
        return g_strdup("perf events are denied by a seccomp filter or a security module; "
                        "in a container, add --cap-add PERFMON");
    if (cause == ENOSYS)
        return g_strdup("this kernel or sandbox has no perf events (CONFIG_PERF_EVENTS)");
    if (event->type != PERF_TYPE_SOFTWARE && cause != EMFILE && cause != ENOMEM)
        return g_strdup_printf("this machine cannot sample %s (virtual machines seldom have "
                               "hardware counters); leave out -e to sample CPU time",
                               event->name);
    return g_strdup_printf("cannot open a perf event for %s: %s", event->name, g_strerror(cause));
}
