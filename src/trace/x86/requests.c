/* Serves what the runtime asks for. Nothing that it says is trusted. */
#include "process/memory.h"
#include "trace/x86/task.h"

static void refuse(struct ts_x86_space *space, uint64_t refusal)
{
    static const char *const causes[] = {
        [TS_REFUSE_UNTRACED_CLONE] = ("starts a thread with CLONE_UNTRACED, which cannot be traced "
                                      "(for LeakSanitizer, set ASAN_OPTIONS=detect_leaks=0)"),
        [TS_REFUSE_OWN_MEMORY] = "maps, unmaps or protects memory that the tracer has there",
        [TS_REFUSE_NO_MEMORY] = "has no memory left for the tracer's record of its stacks",
        [TS_REFUSE_STRICT_SECCOMP] = ("enters seccomp's strict mode, which would kill it at the "
                                      "tracer's next system call"),
    };
    (void)ts_fail(&space->error, "%s %s", space->name, causes[refusal % G_N_ELEMENTS(causes)]);
}

/* With no room on its stack, a thread's next call goes to the runtime. */
static void recheck_threads(const struct ts_x86_space *space)
{
    for (unsigned i = 0; i < space->areas->len; i++) {
        struct ts_area *area = space->areas->pdata[i];
        area->kept->counters.limit = area->discarded->counters.limit = NULL;
    }
}

static void dump(struct ts_x86_space *space, uint64_t label_address)
{
    char label[TS_LONGEST_LABEL + 1] = "";
    ts_remote_read(space->reader, label_address, label, sizeof label - 1);
    ts_trace_client_dump(space->request, &space->counts, label_address ? label : NULL);
}

void ts_serve_request(struct ts_x86_space *space, struct ts_runtime_thread *thread)
{
    struct ts_trace_outputs *outputs = space->request->outputs;
    enum ts_request request =
        __atomic_exchange_n(&thread->request, TS_REQUEST_NONE, __ATOMIC_RELAXED);
    uint64_t first = __atomic_load_n(&thread->arguments[0], __ATOMIC_RELAXED);
    uint64_t second = __atomic_load_n(&thread->arguments[1], __ATOMIC_RELAXED);
    struct ts_link link;
    switch (request) {
    case TS_REQUEST_LINK:
        if (ts_link_site(space, first, second, &link))
            thread->link = link;
        break;
    case TS_REQUEST_UNMAPPED:
    case TS_REQUEST_PROTECTED:
        ts_forget_mappings(space, (struct ts_range){first, second}, request == TS_REQUEST_UNMAPPED);
        break;
    case TS_REQUEST_OPENING:
        ts_note_opening(space, first);
        break;
    case TS_REQUEST_ZERO:
        ts_process_counts_zero(&space->counts);
        break;
    case TS_REQUEST_DUMP:
        dump(space, first);
        break;
    case TS_REQUEST_TRIGGER:
        ts_outputs_trigger(outputs, &space->counts, (uint32_t)first, second);
        break;
    case TS_REQUEST_UNDUMPABLE:
        ts_outputs_note(
            outputs,
            "%s asked to be undumpable, but was kept dumpable so that its code could be read; "
            "trace it as root to avoid that.",
            space->name);
        break;
    case TS_REQUEST_RECHECK:
        recheck_threads(space);
        break;
    default:
        refuse(space, first);
    }
}
