/* The machine's CPUs, as sysfs lists them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct ts_cpu {
    int number;
    uint32_t pmu; /* Where a hardware event must name the kind of core, its type. Otherwise 0. */
};

struct ts_cpus {
    GArray *online; /* struct ts_cpu */
    bool is_hybrid; /* It has cores of several kinds, each with counters of its own. */
};

/* `sysfs` is "/sys" except in tests. */
void ts_cpus_init(struct ts_cpus *cpus, const char *sysfs);
void ts_cpus_deinit(struct ts_cpus *cpus);

static inline const struct ts_cpu *ts_cpu_at(const struct ts_cpus *cpus, unsigned index)
{
    return &g_array_index(cpus->online, struct ts_cpu, index);
}
