/* Finds out what the machine allows, and sets a recording up. */
#include "record/record.h"

#include "process/bpf_object.h"
#include "record/priority.h"
#include "record/session.h"
#include "record/sources/bpf.h"
#include "record/sources/copies.h"
#include "record/sources/copy_events.h"
#include "record/sources/polls.h"
#include "record/sources/stops.h"
#include "record/sources/timers.h"
#include "record/sources/waits.h"
#include "record/targets.h"
#include "record/tracees.h"
#include "symbols/kallsyms.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

struct setup {
    struct ts_record_options options; /* With the processes that -p stands for. */
    struct ts_recorder recorder;
    struct ts_bpf_program *bpf; /* Until its source takes it over. */
    char *perf_refusal;
    struct ts_launch launch;
};

static void note_plan(struct setup *setup, const GError *bpf_refusal)
{
    struct ts_recorder *recorder = &setup->recorder;
    if (recorder->plan.first == TS_SOURCE_TIMERS && setup->perf_refusal)
        ts_recorder_note(recorder, "Timers were used, and show no kernel frames, because %s.",
                         setup->perf_refusal);
    if (bpf_refusal && recorder->plan.first == TS_SOURCE_COPIES &&
        recorder->options->capture == TS_CAPTURE_AUTO)
        recorder->why_not_bpf = g_strdup(bpf_refusal->message);
}

static bool make_plan(struct setup *setup, GError **error)
{
    struct ts_recorder *recorder = &setup->recorder;
    const struct ts_sampled_events *events = &recorder->events;
    for (unsigned i = 0; i < events->count && !setup->perf_refusal; i++) {
        int cause = ts_copy_events_probe(&events->items[i], false);
        setup->perf_refusal = cause ? ts_perf_refusal(&events->items[i], cause) : NULL;
    }
    g_autoptr(GError) bpf_refusal = NULL;
    bool kernel = !ts_copy_events_probe(&events->items[0], true);
    if (!kernel)
        (void)ts_fail(&bpf_refusal, TS_BPF_NEEDS_PRIVILEGE);
    else if (!setup->perf_refusal && ts_policy_wants_bpf(&setup->options))
        setup->bpf = ts_bpf_program_load(&setup->options, events, &recorder->cpus, &bpf_refusal);
    struct ts_abilities abilities = {.bpf_refusal = bpf_refusal ? bpf_refusal->message : NULL,
                                     .perf_refusal = setup->perf_refusal,
                                     .kernel = kernel,
                                     .is_hybrid = recorder->cpus.is_hybrid};
    if (!ts_policy_choose(&setup->options, events, &abilities, &recorder->plan, error))
        return false;
    note_plan(setup, bpf_refusal);
    return true;
}

/* The work moves to a child, which outlives a SIGKILL of this process and then ends the recording
 * in good order. It has another name, so that `killall -9 truestack` spares it too, and with no
 * command another process group. */
static bool shield(const struct ts_record_options *options, GError **error)
{
    if (!ts_launch_shield(TS_FAREWELL, error))
        return false;
    prctl(PR_SET_NAME, "ts-recorder");
    if (!options->command && !ts_priority_leave_autogroup())
        setpgid(0, 0);
    return true;
}

/* Each thread that we attach to may take descriptors for each CPU. Once we have threads ourselves,
 * the kernel takes some 15 ms whenever the table of descriptors grows, so it is grown now. */
static void make_room_for_descriptors(int any)
{
    enum { USUAL_DESCRIPTORS = 1000 };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    int high = fcntl(any, F_DUPFD_CLOEXEC, USUAL_DESCRIPTORS);
    if (high >= 0)
        close(high);
}

/* Otherwise an output could take the place of a closed standard error, and get the summary. The
 * command finds them closed all the same. */
static void fill_standard_streams(void)
{
    int spare;
    while ((spare = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && spare <= STDERR_FILENO) {}
    if (spare >= 0)
        close(spare);
}

/* The large arrays that each save frees go back to the kernel. The memory of samples, which is
 * wanted again at once, does not. */
static void tune_allocator(void)
{
    mallopt(M_MMAP_THRESHOLD, 1 << 20);
    mallopt(M_TRIM_THRESHOLD, 16 << 20);
}

static char *describe_command(const struct ts_record_options *options)
{
    if (options->scope == TS_SCOPE_MACHINE)
        return g_strdup_printf("all of %s", g_get_host_name());
    if (options->scope == TS_SCOPE_CGROUP)
        return g_strdup_printf("the cgroup %s", options->cgroup);
    if (options->command)
        return g_strjoinv(" ", (char **)options->command);
    g_autofree char *first = ts_targets_command_line(g_array_index(options->pids, pid_t, 0));
    return options->pids->len > 1
               ? g_strdup_printf("%s, and %u more", first ?: "", options->pids->len - 1)
               : g_steal_pointer(&first);
}

static void create_sources(struct setup *setup)
{
    static struct ts_sampler *(*const makers[TS_SOURCE_KINDS])(struct ts_recorder *) = {
        [TS_SOURCE_COPIES] = ts_copies_create, [TS_SOURCE_TIMERS] = ts_timers_create,
        [TS_SOURCE_STOPS] = ts_stops_create,   [TS_SOURCE_WAITS] = ts_waits_create,
        [TS_SOURCE_POLLS] = ts_polls_create,
    };
    struct ts_recorder *recorder = &setup->recorder;
    for (unsigned kind = 0; kind < TS_SOURCE_KINDS; kind++)
        if (recorder->plan.uses[kind])
            recorder->sources[kind] = makers[kind]
                                          ? makers[kind](recorder)
                                          : ts_bpf_create(recorder, g_steal_pointer(&setup->bpf));
}

static void destroy_sources(struct ts_recorder *recorder)
{
    recorder->ending = true;
    ts_unwinders_finish(recorder->unwinders);
    g_autoptr(GPtrArray) threads = ts_threads_list(recorder);
    for (guint i = 0; i < threads->len; i++)
        ts_thread_forget(threads->pdata[i]);
    ts_unwinders_finish(recorder->unwinders);
    for (unsigned kind = 0; kind < TS_SOURCE_KINDS; kind++)
        if (recorder->sources[kind])
            recorder->sources[kind]->source.type->destroy(&recorder->sources[kind]->source);
}

static bool run(struct setup *setup, struct ts_launch *launch, GError **error)
{
    struct ts_recorder *recorder = &setup->recorder;
    int signals = ts_session_watch_signals(launch, error);
    if (signals < 0)
        return false;
    make_room_for_descriptors(signals);
    recorder->launch = launch;
    recorder->command = launch ? launch->pid : 0;
    struct ts_kallsyms *kernel_names =
        setup->bpf ? ts_kallsyms_on_demand(ts_bpf_program_describe, setup->bpf) : NULL;
    struct ts_profiles profiles;
    bool recorded = ts_profiles_init(&profiles, recorder, describe_command(&setup->options),
                                     kernel_names, error);
    if (recorded) {
        create_sources(setup);
        recorded = ts_session_run(&profiles, signals, error);
        if (!recorded && setup->perf_refusal && !recorder->ending)
            g_prefix_error(error, "%s. Sampling without them failed too: ", setup->perf_refusal);
        destroy_sources(recorder);
    }
    ts_profiles_deinit(&profiles);
    close(signals);
    return recorded;
}

static bool launch_and_run(struct setup *setup, struct ts_record_outcome *outcome, GError **error)
{
    if (!setup->options.command)
        return run(setup, NULL, error);
    bool recorded = ts_launch_init(&setup->launch, setup->options.command, error) &&
                    run(setup, &setup->launch, error);
    *outcome = (struct ts_record_outcome){setup->launch.status, setup->launch.failure};
    ts_launch_deinit(&setup->launch);
    return recorded;
}

bool ts_record(const struct ts_record_options *options, struct ts_record_outcome *outcome,
               GError **error)
{
    struct setup setup = {.options = *options};
    struct ts_recorder *recorder = &setup.recorder;
    *outcome = (struct ts_record_outcome){0};
    fill_standard_streams();
    tune_allocator();
    g_autoptr(GArray) pids = options->pids ? ts_targets_resolve(options->pids, error) : NULL;
    setup.options.pids = pids;
    if (options->pids && !pids)
        return false;
    ts_recorder_init(recorder, &setup.options);
    recorder->tracees = ts_tracees_create();
    bool recorded = (!options->cgroup ||
                     (recorder->cgroup = ts_targets_open_cgroup(options->cgroup, error)) >= 0) &&
                    ts_sampled_events_init(&recorder->events, options, error) &&
                    make_plan(&setup, error) &&
                    (!recorder->plan.needs_shield || shield(options, error)) &&
                    launch_and_run(&setup, outcome, error);
    ts_bpf_program_destroy(setup.bpf);
    g_free(setup.perf_refusal);
    ts_tracees_destroy(recorder->tracees);
    ts_recorder_deinit(recorder);
    return recorded;
}
