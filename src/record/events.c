#include "record/events.h"

#include "record/clocks.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name
#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define CACHE(name, result)                                                                        \
    PERF_TYPE_HW_CACHE, PERF_COUNT_HW_CACHE_##name | PERF_COUNT_HW_CACHE_OP_READ << 8 |            \
                            PERF_COUNT_HW_CACHE_RESULT_##result << 16

/* A fixed period gives each sample the same weight. `typical` is how many such events a busy thread
 * has in a second, and turns a frequency into a period. */
static const struct named_event {
    const char *name, *alias;
    uint32_t type;
    uint64_t config;
    double typical;
} named_events[] = {
    {"cpu-clock", "cpu", SOFTWARE(CPU_CLOCK), 1e9},
    {"task-clock", NULL, SOFTWARE(TASK_CLOCK), 1e9},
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

static bool find_named(const char *name, const struct ts_record_options *options,
                       struct ts_sampled_event *out, GError **error)
{
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(named_events); i++) {
        const struct named_event *known = &named_events[i];
        g_string_append_printf(names, "%s, ", known->name);
        if (!g_str_equal(name, known->name) && g_strcmp0(name, known->alias) != 0)
            continue;
        *out = (struct ts_sampled_event){
            .type = known->type,
            .config = known->config,
            .period = MAX(known->typical / options->frequency, 1),
            .is_clock =
                known->type == PERF_TYPE_SOFTWARE && known->config <= PERF_COUNT_SW_TASK_CLOCK,
        };
        g_strlcpy(out->name, known->name, sizeof out->name);
        return true;
    }
    return ts_fail(error,
                   "there is no event \"%s\"; choose one of %sor a tracepoint such as "
                   "syscalls:sys_enter_write",
                   name, names->str);
}

/* Where tracefs is not mounted, root can have it without a place in the file system. */
static int open_tracefs(void)
{
    static const char *const places[] = {"/sys/kernel/tracing", "/sys/kernel/debug/tracing"};
    for (size_t i = 0; i < G_N_ELEMENTS(places); i++) {
        g_autofree char *events = g_build_filename(places[i], "events", NULL);
        if (access(events, X_OK) == 0)
            return open(places[i], O_PATH | O_CLOEXEC);
    }
    int context = fsopen("tracefs", FSOPEN_CLOEXEC);
    if (context < 0)
        return -1;
    fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
    int root = fsmount(context, FSMOUNT_CLOEXEC, 0);
    close(context);
    return root;
}

static bool find_tracepoint(const char *name, struct ts_sampled_event *out, GError **error)
{
    int root = open_tracefs();
    if (root < 0)
        return ts_fail(error, "the tracepoint %s needs /sys/kernel/tracing; run as root", name);
    g_autofree char *path = g_strdelimit(g_strdup_printf("events/%s/id", name), ":", '/');
    int file = strpbrk(name, "/.") ? -1 : openat(root, path, O_RDONLY | O_CLOEXEC);
    char id[24] = "";
    close(root);
    bool found = file >= 0 && read(file, id, sizeof id - 1) > 0;
    if (file >= 0)
        close(file);
    if (!found)
        return ts_fail(error, "there is no tracepoint \"%s\"; `perf list tracepoint` lists them",
                       name);
    *out = (struct ts_sampled_event){
        .type = PERF_TYPE_TRACEPOINT, .config = strtoull(id, NULL, 10), .period = 1};
    g_strlcpy(out->name, name, sizeof out->name);
    return true;
}

static bool add_event(struct ts_sampled_events *events, const char *name,
                      const struct ts_record_options *options, GError **error)
{
    struct ts_sampled_event event;
    if (strchr(name, ':') ? !find_tracepoint(name, &event, error)
                          : !find_named(name, options, &event, error))
        return false;
    for (unsigned i = 0; i < events->count; i++)
        if (g_str_equal(events->items[i].name, event.name) ||
            (event.is_clock && events->clock >= 0))
            return true;
    if (events->count == TS_MAX_EVENTS)
        return ts_fail(error, "-e takes at most %d events", TS_MAX_EVENTS);
    if (event.is_clock)
        events->clock = (int)events->count;
    else if (options->count)
        event.period = options->count;
    events->items[events->count++] = event;
    return true;
}

bool ts_sampled_events_init(struct ts_sampled_events *events,
                            const struct ts_record_options *options, GError **error)
{
    g_autofree char *list = options->events ? g_strjoinv(",", (char **)options->events) : NULL;
    g_auto(GStrv) names = g_strsplit(list && *list ? list : named_events[0].name, ",", 0);
    *events = (struct ts_sampled_events){.clock = -1};
    for (char **name = names; *name; name++)
        if (!add_event(events, g_strstrip(*name), options, error))
            return false;
    if (options->wall && events->clock < 0)
        return ts_fail(error, "--wall measures time; leave out -e, or write -e cpu,%s", list);
    if (options->count && events->clock >= 0 && events->count == 1)
        return ts_fail(error, "-c counts the events of -e; for CPU time, set the rate with -F");
    return true;
}

struct perf_event_attr ts_sampled_event_attr(const struct ts_sampled_event *event,
                                             const struct ts_cpu *cpu)
{
    bool of_core = event->type == PERF_TYPE_HARDWARE || event->type == PERF_TYPE_HW_CACHE;
    uint64_t pmu = cpu && of_core ? cpu->pmu : 0;
    struct perf_event_attr attr = ts_dummy_attr();
    attr.type = event->type;
    attr.config = event->config | pmu << PERF_PMU_TYPE_SHIFT;
    attr.sample_period = event->period;
    attr.exclude_kernel = false;
    return attr;
}

struct perf_event_attr ts_dummy_attr(void)
{
    return (struct perf_event_attr){.size = sizeof(struct perf_event_attr),
                                    .type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_DUMMY,
                                    .exclude_kernel = true,
                                    .exclude_hv = true,
                                    .use_clockid = true,
                                    .clockid = CLOCK_MONOTONIC};
}

int ts_perf_open(const struct perf_event_attr *attr, pid_t tid, int cpu, unsigned long flags)
{
    return (int)syscall(SYS_perf_event_open, attr, tid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
}

/* The first event on any thread makes the kernel wait for all CPUs, some 15 ms. An event for a
 * thread that cannot exist fails before that, but after the checks of privilege. */
int ts_perf_probe(const struct perf_event_attr *attr)
{
    int descriptor = ts_perf_open(attr, INT32_MAX, 0, 0);
    if (descriptor >= 0)
        close(descriptor);
    return descriptor >= 0 || errno == ESRCH ? 0 : errno;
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
    if (cause == EMFILE)
        return g_strdup("there are too many threads for the limit on open files; raise it with "
                        "ulimit -n, or run as root");
    if (event->type != PERF_TYPE_SOFTWARE && event->type != PERF_TYPE_TRACEPOINT && cause != ENOMEM)
        return g_strdup_printf("this machine cannot sample %s (virtual machines seldom have "
                               "hardware counters); leave out -e to sample CPU time",
                               event->name);
    return g_strdup_printf("cannot open a perf event for %s: %s", event->name, g_strerror(cause));
}

bool ts_fail_perf(GError **error, const struct ts_sampled_event *event, int cause)
{
    g_autofree char *why = ts_perf_refusal(event, cause);
    return ts_fail(error, "%s", why);
}
