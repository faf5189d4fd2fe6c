#include "record/priority.h"

#include "process/tasks.h"

#include <sched.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { HIGHEST = -20, CROWD_FOR_A_CPU = 8, LOOK_MS = 50 };

/* The kernel's struct sched_attr, whose header clashes with the C library's. */
struct scheduling {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice, deadline, period;
};

/* From Linux 6.12, a thread that asks for short slices runs as soon as it wakes, where it would
 * wait for each of a crowd to have its turn. Anyone may ask. */
bool ts_priority_raise_thread(void)
{
    enum { RESET_ON_FORK = 1, SLICE_US = 100 };
    bool privileged = setpriority(PRIO_PROCESS, (id_t)gettid(), HIGHEST) == 0;
    struct scheduling wish = {.size = sizeof wish,
                              .policy = SCHED_OTHER,
                              .flags = RESET_ON_FORK,
                              .nice = getpriority(PRIO_PROCESS, (id_t)gettid()),
                              .slice = SLICE_US * TS_NS_PER_US};
    if (sched_getscheduler(0) == SCHED_OTHER)
        syscall(SYS_sched_setattr, 0, &wish, 0);
    return privileged;
}

static unsigned crowd_size(const struct ts_recorder *recorder)
{
    return CROWD_FOR_A_CPU * recorder->cpus.online->len;
}

bool ts_threads_are_many(const struct ts_recorder *recorder)
{
    return g_hash_table_size(recorder->threads) >= crowd_size(recorder);
}

bool ts_cpus_are_crowded(const struct ts_recorder *recorder)
{
    if (!ts_threads_are_many(recorder))
        return false;
    g_autofree char *text = NULL;
    unsigned count = 0;
    if (g_file_get_contents("/proc/loadavg", &text, NULL, NULL))
        sscanf(text, "%*s %*s %*s %u", &count);
    return count >= crowd_size(recorder);
}

static void raise_all_threads(void)
{
    g_autoptr(GArray) threads = ts_task_list(getpid(), NULL);
    for (guint i = 0; threads && i < threads->len; i++)
        setpriority(PRIO_PROCESS, (id_t)g_array_index(threads, pid_t, i), HIGHEST);
}

bool ts_priority_leave_autogroup(void)
{
    g_autofree char *name = NULL;
    return g_file_get_contents("/proc/self/autogroup", &name, NULL, NULL) && *name && setsid() > 0;
}

void ts_priority_review(struct ts_priority *priority, const struct ts_recorder *recorder)
{
    if (!ts_threads_are_many(recorder))
        return;
    if (!priority->privileged && !priority->raised && recorder->plan.needs_shield) {
        ts_priority_leave_autogroup();
        priority->raised = true;
    }
    if (!priority->privileged || recorder->now < priority->next_look)
        return;
    priority->next_look = recorder->now + LOOK_MS * TS_NS_PER_MS;
    if (ts_cpus_are_crowded(recorder))
        raise_all_threads();
}
