#include "record/sources/bpf_program.h"

#include "process/bpf_object.h"
#include "record/kernel_fields.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

G_STATIC_ASSERT((int)TS_MAX_EVENTS == (int)TS_BPF_EVENTS);

enum { SMALLEST_RING = 8 << 20, LARGEST_RING = 32 << 20, RING_FOR_A_CPU = 1 << 20 };
enum { FIRST_GUESS = 64 << 10 };

extern const struct ts_bpf_image ts_sampler_image;

static uint32_t pid_namespace(void)
{
    static const ino_t FIRST_NAMESPACE = 0xeffffffc;
    struct stat own;
    return stat("/proc/self/ns/pid", &own) || own.st_ino == FIRST_NAMESPACE ? 0 : own.st_ino;
}

static bool find_fields(struct ts_bpf_settings *settings, GError **error)
{
    static const char *const paths[TS_BPF_FIELDS] = {
        [TS_TASK_STATE] = "task_struct.__state",
        [TS_TASK_FLAGS] = "task_struct.flags",
        [TS_TASK_TID] = "task_struct.pid",
        [TS_TASK_PID] = "task_struct.tgid",
        [TS_TASK_IN_EXEC] = "task_struct.in_execve",
        [TS_TASK_MEMORY] = "task_struct.mm",
        [TS_TASK_LEADER] = "task_struct.group_leader",
        [TS_TASK_IDS] = "task_struct.thread_pid",
        [TS_TASK_SIGNAL_STACK] = "task_struct.sas_ss_sp",
        [TS_TASK_SIGNAL_STACK_SIZE] = "task_struct.sas_ss_size",
#ifdef __x86_64__
        [TS_TASK_THREAD_POINTER] = "task_struct.thread.fsbase",
#else
        [TS_TASK_THREAD_POINTER] = "task_struct.thread.uw.tp_value",
#endif
        [TS_MEMORY_FIRST_SP] = "mm_struct.start_stack",
        [TS_AREA_START] = "vm_area_struct.vm_start",
        [TS_AREA_END] = "vm_area_struct.vm_end",
        [TS_IDS_LEVEL] = "pid.level",
        [TS_IDS_NUMBERS] = "pid.numbers",
        [TS_NAMESPACE_INODE] = "pid_namespace.ns.inum",
        [TS_TASK_VECTOR_BYTES] = "task_struct.thread.vl",
    };
    g_autoptr(GBytes) btf = ts_kernel_btf();
    if (!btf)
        return ts_fail(error, "BPF needs /sys/kernel/btf/vmlinux (CONFIG_DEBUG_INFO_BTF)");
    ts_find_kernel_fields(btf, paths, TS_BPF_FIELDS, settings->fields);
    for (unsigned i = 0; i < TS_TASK_VECTOR_BYTES; i++)
        if (settings->fields[i] == TS_NO_FIELD)
            return ts_fail(error, "the BPF program needs %s, which this kernel lacks", paths[i]);
    return true;
}

static struct ts_bpf_settings settings_for(const struct ts_record_options *options,
                                           const struct ts_sampled_events *events,
                                           const struct ts_cpus *cpus)
{
    struct ts_bpf_settings settings = {.scope = options->scope == TS_SCOPE_MACHINE ? TS_BPF_MACHINE
                                                : options->scope == TS_SCOPE_CGROUP
                                                    ? TS_BPF_CGROUP
                                                    : TS_BPF_PROCESSES,
                                       .pid_namespace = pid_namespace(),
                                       .ring_size = SMALLEST_RING};
    while (settings.ring_size < MIN((uint64_t)RING_FOR_A_CPU * cpus->online->len, LARGEST_RING))
        settings.ring_size *= 2;
    for (unsigned i = 0; i < events->count; i++)
        settings.periods[i] = events->items[i].period;
    return settings;
}

static struct bpf_program *part(const struct ts_bpf_program *program, const char *name)
{
    return bpf_object__find_program_by_name(program->object, name);
}

static struct bpf_map *map(const struct ts_bpf_program *program, const char *name)
{
    return bpf_object__find_map_by_name(program->object, name);
}

/* Each part that is loaded is verified, which takes some milliseconds. */
static void choose_parts(struct ts_bpf_program *program, const struct ts_record_options *options,
                         const struct ts_sampled_events *events)
{
    unsigned tracepoints = 0;
    for (unsigned i = 0; i < events->count; i++)
        tracepoints += events->items[i].type == PERF_TYPE_TRACEPOINT;
    bpf_program__set_autoload(part(program, "on_counter"), tracepoints < events->count);
    bpf_program__set_autoload(part(program, "on_tracepoint"), tracepoints);
    bpf_program__set_autoload(part(program, "on_fork"), options->scope != TS_SCOPE_MACHINE);
    bpf_program__set_autoload(part(program, "on_switch"), options->wall);
    bpf_program__set_autoload(part(program, "on_wakeup"), options->wall);
}

struct ts_bpf_program *ts_bpf_program_load(const struct ts_record_options *options,
                                           const struct ts_sampled_events *events,
                                           const struct ts_cpus *cpus, GError **error)
{
    struct bpf_object *object = ts_bpf_open(&ts_sampler_image, error);
    if (!object)
        return NULL;
    struct ts_bpf_program *program = g_new(struct ts_bpf_program, 1);
    *program =
        (struct ts_bpf_program){.object = object, .links = g_array_new(false, false, sizeof(int))};
    struct ts_bpf_settings settings = settings_for(options, events, cpus);
    if (!find_fields(&settings, error)) {
        ts_bpf_program_destroy(program);
        return NULL;
    }
    bpf_map__set_initial_value(map(program, ".rodata.settings"), &settings, sizeof settings);
    bpf_map__set_max_entries(map(program, "ring"), (uint32_t)settings.ring_size);
    choose_parts(program, options, events);
    if (!ts_bpf_load(object, error)) {
        ts_bpf_program_destroy(program);
        return NULL;
    }
    program->ring = bpf_map__fd(map(program, "ring"));
    return program;
}

void ts_bpf_program_destroy(struct ts_bpf_program *program)
{
    if (!program)
        return;
    ts_bpf_program_detach(program);
    if (program->shared)
        munmap(program->shared, sizeof *program->shared);
    g_array_unref(program->links);
    bpf_object__close(program->object);
    g_free(program);
}

static bool keep_link(struct ts_bpf_program *program, int link, const char *to, GError **error)
{
    if (link < 0)
        return ts_fail_errno(error, "cannot attach the BPF program to %s (try --capture copy)", to);
    g_array_append_val(program->links, link);
    return true;
}

static bool attach_to_scheduler(struct ts_bpf_program *program, const char *name,
                                const char *tracepoint, GError **error)
{
    const struct bpf_program *code = part(program, name);
    return !bpf_program__autoload(code) ||
           keep_link(program, bpf_raw_tracepoint_open(tracepoint, bpf_program__fd(code)),
                     tracepoint, error);
}

bool ts_bpf_program_start(struct ts_bpf_program *program, int cgroup, GError **error)
{
    void *shared = mmap(NULL, sizeof *program->shared, PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_map__fd(map(program, ".bss")), 0);
    if (shared == MAP_FAILED)
        return ts_fail_errno(error, "cannot map the BPF program's memory");
    program->shared = shared;
    program->shared->budget = TS_BPF_USUAL_BUDGET;
    program->shared->guess = FIRST_GUESS;
    if (cgroup >= 0 &&
        bpf_map_update_elem(bpf_map__fd(map(program, "cgroup")), &(int){0}, &cgroup, BPF_ANY))
        return ts_fail_errno(error, "cannot give the cgroup to the BPF program");
    return attach_to_scheduler(program, "on_fork", "sched_process_fork", error);
}

bool ts_bpf_program_watch_switches(struct ts_bpf_program *program, GError **error)
{
    return attach_to_scheduler(program, "on_wakeup", "sched_wakeup", error) &&
           attach_to_scheduler(program, "on_switch", "sched_switch", error);
}

bool ts_bpf_program_attach(struct ts_bpf_program *program, int descriptor,
                           const struct ts_sampled_event *event, unsigned index, GError **error)
{
    const char *name = event->type == PERF_TYPE_TRACEPOINT ? "on_tracepoint" : "on_counter";
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = index);
    return keep_link(
        program,
        bpf_link_create(bpf_program__fd(part(program, name)), descriptor, BPF_PERF_EVENT, &options),
        event->name, error);
}

void ts_bpf_program_detach(struct ts_bpf_program *program)
{
    for (guint i = 0; i < program->links->len; i++)
        close(g_array_index(program->links, int, i));
    g_array_set_size(program->links, 0);
}

const char *ts_bpf_program_describe(void *context, uint64_t address)
{
    struct ts_bpf_program *program = context;
    LIBBPF_OPTS(bpf_test_run_opts, run, .ctx_in = &address, .ctx_size_in = sizeof address);
    bool named =
        !bpf_prog_test_run_opts(bpf_program__fd(part(program, "name_address")), &run) && run.retval;
    return named ? program->shared->symbol : NULL;
}

static __u64 *word_of(const struct ts_bpf_program *program, pid_t pid)
{
    return &program->shared->followed[(unsigned)pid % TS_BPF_PID_LIMIT / 64];
}

void ts_bpf_program_follow(struct ts_bpf_program *program, pid_t pid)
{
    __atomic_fetch_or(word_of(program, pid), 1ULL << pid % 64, __ATOMIC_SEQ_CST);
}

bool ts_bpf_program_follows(const struct ts_bpf_program *program, pid_t pid)
{
    return pid > 0 && __atomic_load_n(word_of(program, pid), __ATOMIC_RELAXED) >> pid % 64 & 1;
}
