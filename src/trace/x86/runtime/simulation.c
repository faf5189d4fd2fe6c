#include "trace/x86/runtime/simulation.h"

#include <sys/mman.h>
#include <sys/syscall.h>

/* The slow paths of probes call these on the runtime's stack, and lose only the flags. The
 * supervisor steps through them when it holds a signal. */
#define SLOW_PATH __attribute__((used, flatten, no_caller_saved_registers, section(".text.brief")))

SLOW_PATH void ts_runtime_fetch(struct ts_probe probe)
{
    const struct ts_runtime_thread *thread = ts_this_thread();
    unsigned levels =
        ts_simulate_access(thread->simulator, true, probe.value, probe.size, probe.clock);
    ts_count_misses(thread->model.counters, probe.cell, TS_COST_IR, levels);
}

SLOW_PATH void ts_runtime_access(struct ts_probe probe)
{
    const struct ts_runtime_thread *thread = ts_this_thread();
    unsigned levels = ts_simulate_access(thread->simulator, false, probe.value, probe.size,
                                         2 * probe.clock + (uint64_t)probe.detail);
    ts_count_misses(thread->model.counters, probe.cell, probe.kind, levels);
}

SLOW_PATH void ts_runtime_branch(struct ts_probe probe)
{
    const struct ts_runtime_thread *thread = ts_this_thread();
    uint16_t address = (uint16_t)probe.detail;
    if (probe.kind == TS_COST_BI)
        ts_count_branch(thread->model.counters, probe.cell, TS_COST_BI,
                        ts_simulate_indirect(thread->simulator, address, probe.value));
    else
        ts_count_branch(thread->model.counters, probe.cell, TS_COST_BC,
                        ts_simulate_branch(thread->simulator, address, probe.value & 1));
}

/* With an old size of 0, mremap makes a second mapping of shared memory. */
void ts_map_simulator(const struct ts_runtime_thread *thread)
{
    if (thread->simulator &&
        ts_call_failed(ts_own_call(SYS_mremap, (uintptr_t)thread->simulator, 0,
                                   thread->simulator_size, MREMAP_MAYMOVE | MREMAP_FIXED,
                                   (uintptr_t)thread->second_mapping)))
        ts_ask(ts_this_thread(), TS_REQUEST_REFUSE, TS_REFUSE_NO_MEMORY, 0);
}

void ts_clear_simulator(const struct ts_runtime_thread *thread)
{
    if (!thread->simulator)
        return;
    ts_own_call(SYS_madvise, (uintptr_t)thread->simulator, thread->simulator_size, MADV_REMOVE, 0,
                0);
    ts_simulator_init(thread->simulator, &thread->process->caches);
}

enum { ZERO_FLAG = 1 << 6, DIRECTION_FLAG = 1 << 10 };

/* An iteration has a branch on rcx, and another if there is a condition. All are taken but the
 * last.
 */
static void simulate_repeat(const struct ts_runtime_thread *thread,
                            const struct ts_saved_registers *context,
                            const struct ts_x86_repeat *repeat, uint64_t iterations, bool stopped)
{
    struct ts_counters *counters = thread->model.counters;
    uint64_t taken = iterations * (repeat->condition ? 2 : 1) - stopped;
    int step = context->flags & DIRECTION_FLAG ? -repeat->size : repeat->size;
    struct ts_string_access accesses[2];
    for (unsigned i = 0; i < repeat->access_count; i++) {
        uint64_t end = repeat->uses_rdi[i] ? context->rdi : context->rsi;
        accesses[i] = (struct ts_string_access){end - iterations * (uint64_t)step,
                                                repeat->misses[i], repeat->kinds[i]};
        counters->clock[repeat->kinds[i]] += iterations;
    }
    if (repeat->misses[0])
        ts_simulate_string(thread->simulator, counters, accesses, repeat->access_count, step,
                           iterations, 2 * counters->clock[TS_COST_IR] - 2);
    counters->clock[TS_COST_BC] += taken;
    if (repeat->mispredictions) {
        unsigned misses = ts_simulate_loop(thread->simulator, repeat->address, taken);
        misses += ts_simulate_branch(thread->simulator, repeat->address, false);
        ts_count_branch(counters, repeat->mispredictions, TS_COST_BC, misses);
    }
}

void ts_count_repeat(struct ts_runtime_thread *thread, const struct ts_saved_registers *context,
                     const struct ts_x86_repeat *repeat)
{
    struct ts_counters *counters = thread->model.counters;
    uint64_t iterations = ts_repeat_iterations(repeat, ts_bank_of(counters)->repeat, context->rcx);
    bool stopped = repeat->condition && iterations &&
                   !(context->flags & ZERO_FLAG) == (repeat->condition == TS_REPEAT_IF_EQUAL);
    *(uint64_t *)ts_counters_cell(counters, repeat->iterations) += iterations;
    if (stopped)
        --*(uint64_t *)ts_counters_cell(counters, repeat->stops);
    if (thread->simulator)
        simulate_repeat(thread, context, repeat, iterations, stopped);
    counters->clock[TS_COST_IR] += iterations - stopped;
}
