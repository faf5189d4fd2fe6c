#include "trace/engine.h"

#include <sys/personality.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MEBIBYTE = 1 << 20, MOST_ARCS = 1 << 21, USUAL_ARCS = 1 << 15 };

void ts_trace_client_dump(const struct ts_trace_request *request, struct ts_process_counts *counts,
                          const char *label)
{
    g_autofree char *trigger = g_strconcat("Client Request", label ? ": " : "", label, NULL);
    ts_outputs_dump(request->outputs, counts, trigger);
}

unsigned ts_trace_space_divisor(void)
{
    struct rlimit limit;
    bool tight = !getrlimit(RLIMIT_AS, &limit) && limit.rlim_cur / MEBIBYTE < 32 << 10;
    return tight || sizeof(void *) < 8 ? 8 : 1;
}

struct ts_count_layout ts_trace_layout(bool simulates, uint32_t max_contexts, uint32_t max_depth)
{
    uint32_t divisor = ts_trace_space_divisor();
    return (struct ts_count_layout){
        .width = simulates ? TS_COST_KINDS : 1,
        .table_cells = (simulates ? 120 : 64) * MEBIBYTE / divisor,
        /* Each context may have one more under it, which says that the budget ran out. */
        .max_entries = MOST_ARCS / (simulates ? 4 : 1) / divisor + 2 * max_contexts,
        .bucket_count = 1U << g_bit_storage((USUAL_ARCS + max_contexts) / 4),
        .max_contexts = max_contexts,
        .max_depth = max_depth,
    };
}

/* Addresses decide a few counts, in hash tables and aligned copies, so they are the same each run
 * where the system allows it. */
bool ts_trace_launch_init(struct ts_trace_launch *launch, const struct ts_trace_request *request,
                          char *const *command, GError **error)
{
    launch->shield = getpid();
    if (!ts_launch_shield(SIGCHLD, error))
        return false;
    int persona = personality(UINT32_MAX);
    personality((unsigned)persona | ADDR_NO_RANDOMIZE);
    bool ready = ts_launch_init(&launch->command, command, error);
    personality((unsigned)persona);
    if (ready)
        ts_outputs_start(request->outputs, (uint32_t)launch->command.pid);
    else
        ts_launch_deinit(&launch->command);
    return ready;
}

bool ts_trace_was_killed(struct ts_trace_launch *launch, const struct ts_trace_request *request)
{
    if (!launch->shield || getppid() == launch->shield)
        return false;
    GError *error = NULL;
    (void)ts_fail(&error, "truestack was killed before the program ended");
    ts_outputs_fail(request->outputs, error);
    launch->shield = 0;
    return true;
}
