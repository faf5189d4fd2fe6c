/* Loads the program of ../bpf/ into the kernel, and attaches it. Nothing is pinned, so all of it
 * goes when we do, however we end. */
#pragma once

#include "record/bpf/messages.h"
#include "record/events.h"

/* Copying this much adds about half to the cost of the interrupt. */
enum { TS_BPF_USUAL_BUDGET = 256 << 10 };

struct ts_bpf_program {
    struct bpf_object *object;
    struct ts_bpf_shared *shared; /* Once it is mapped. */
    int ring;
    GArray *links; /* int */
};

/* NULL if we may not, with an error such as "BPF needs root". It runs only once it is attached. */
struct ts_bpf_program *ts_bpf_program_load(const struct ts_record_options *options,
                                           const struct ts_sampled_events *events,
                                           const struct ts_cpus *cpus, GError **error);
/* Takes NULL. */
void ts_bpf_program_destroy(struct ts_bpf_program *program);

/* Maps `shared`, and has the program follow forks. `cgroup` is the folder of --cgroup. */
bool ts_bpf_program_start(struct ts_bpf_program *program, int cgroup, GError **error);

/* Has the program tell of context switches, if it was loaded for --wall. */
bool ts_bpf_program_watch_switches(struct ts_bpf_program *program, GError **error);

/* Has it take the samples of a perf event, which is number `index` of those it was loaded for. */
bool ts_bpf_program_attach(struct ts_bpf_program *program, int descriptor,
                           const struct ts_sampled_event *event, unsigned index, GError **error);

void ts_bpf_program_detach(struct ts_bpf_program *program);

/* A ts_kernel_describer, once the program has started. `context` is the program. */
const char *ts_bpf_program_describe(void *context, uint64_t address);

void ts_bpf_program_follow(struct ts_bpf_program *program, pid_t pid);
bool ts_bpf_program_follows(const struct ts_bpf_program *program, pid_t pid);
