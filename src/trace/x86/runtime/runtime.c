/* What runs inside the traced program when translated code cannot go on by itself. It feeds the
 * call model, watches a few system calls, and asks the supervisor for anything that is missing.
 *
 * No signal is delivered while a thread is here: the supervisor holds it until the thread leaves.
 */
#include "trace/client_requests.h"
#include "trace/x86/runtime/simulation.h"
#include "trace/x86/runtime/system_calls.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#define ENTRY __attribute__((used, noinline))

/* Each returns the address to leave to. */
typedef uint64_t handler(struct ts_runtime_thread *thread, struct ts_saved_registers *context);
handler ts_runtime_follow, ts_runtime_return, ts_runtime_grow, ts_runtime_find_context,
    ts_runtime_run_command;

static void yield(void)
{
    ts_own_call(SYS_sched_yield, 0, 0, 0, 0, 0);
}

static void trigger(struct ts_calls_thread *model, uint32_t cell, bool entering)
{
    (void)model;
    ts_ask(ts_this_thread(), TS_REQUEST_TRIGGER, cell, entering);
}

static void serve_client(struct ts_runtime_thread *thread, struct ts_saved_registers *context)
{
    const uint64_t *words = (const uint64_t *)context->rax;
    uint64_t request = words[0];
    if (request == TS_CLIENT_IS_VALGRIND && thread->process->as_callgrind) {
        context->rdx = 1;
    } else if (request == TS_CLIENT_ZERO) {
        ts_ask(thread, TS_REQUEST_ZERO, 0, 0);
    } else if (request == TS_CLIENT_DUMP || request == TS_CLIENT_DUMP_AT) {
        ts_ask(thread, TS_REQUEST_DUMP, request == TS_CLIENT_DUMP ? 0 : words[1], 0);
    } else if (request == TS_CLIENT_TOGGLE) {
        thread->model.collecting = !thread->model.collecting;
    } else if (request == TS_CLIENT_START || request == TS_CLIENT_STOP) {
        bool pauses = request == TS_CLIENT_STOP;
        if (__atomic_exchange_n(&thread->model.calls->paused, pauses, __ATOMIC_SEQ_CST) != pauses) {
            ts_clear_simulator(thread);
            ts_ask(thread, TS_REQUEST_RECHECK, 0, 0);
        }
    }
    ts_calls_select_counters(&thread->model);
}

ENTRY uint64_t ts_runtime_follow(struct ts_runtime_thread *thread,
                                 struct ts_saved_registers *context)
{
    struct ts_counters *counters = thread->model.counters;
    struct ts_link *link =
        ts_find_link(thread, ts_bank_of(counters)->key, ts_bank_of(counters)->target);
    uint64_t next = link->code;
    if (link->action == TS_LINK_CALL) {
        *(uint64_t *)context->rsp = link->return_address;
        ts_calls_call(&thread->model, &link->edge, context->rsp, link->return_address,
                      link->resume);
    } else if (link->action == TS_LINK_JUMP) {
        ts_calls_jump(&thread->model, &link->edge, context->rsp);
    } else if (link->action == TS_LINK_REPEAT) {
        ts_count_repeat(thread, context, &link->repeat);
    } else if (link->action == TS_LINK_SYSTEM_CALL) {
        struct ts_link copy = *link; /* The thread's own is overwritten by the next request. */
        return ts_watch_system_call(thread, context, &copy);
    } else if (link->action == TS_LINK_NATIVE) {
        return ts_run_natively(thread, link->retry);
    } else if (link->action == TS_LINK_CLIENT_REQUEST) {
        serve_client(thread, context);
    }
    ts_follow_counters(thread, counters);
    return next;
}

ENTRY __attribute__((flatten)) uint64_t ts_runtime_return(struct ts_runtime_thread *thread,
                                                          struct ts_saved_registers *context)
{
    struct ts_counters *counters = thread->model.counters;
    struct ts_bank *bank = ts_bank_of(counters);
    if (bank->maybe_copied) {
        bank->maybe_copied = false;
        ts_calls_maybe_copied(&thread->model, bank->target, context->rsp);
    }
    const struct ts_call_frame *frame = ts_calls_return(&thread->model, bank->target, context->rsp);
    if (!frame) {
        bank->key = bank->operand;
        return ts_runtime_follow(thread, context);
    }
    ts_follow_counters(thread, counters);
    return frame->resume;
}

ENTRY uint64_t ts_runtime_grow(struct ts_runtime_thread *thread, struct ts_saved_registers *context)
{
    struct ts_counters *counters = thread->model.counters;
    ts_calls_make_room(&thread->model);
    ts_calls_select_counters(&thread->model);
    ts_follow_counters(thread, counters);
    return context->rcx;
}

ENTRY uint64_t ts_runtime_find_context(struct ts_runtime_thread *thread,
                                       struct ts_saved_registers *context)
{
    ts_calls_find_context(&thread->model, ts_bank_of(thread->model.counters)->key >> 32);
    return context->rcx;
}

/* A child gets memory of its own in its place, and a core file is better without it. */
static void exclude_from_copies(struct ts_watched_range range)
{
    ts_own_call(SYS_madvise, range.start, range.end - range.start, MADV_DONTFORK, 0, 0);
    ts_own_call(SYS_madvise, range.start, range.end - range.start, MADV_DONTDUMP, 0, 0);
}

static void start_program(struct ts_runtime_process *process)
{
    process->calls = ts_runtime_allocate(sizeof *process->calls);
    process->calls->table = process->table;
    process->calls->layout = process->layout;
    process->calls->trigger = trigger;
    process->calls->pushed_by_call = sizeof(uint64_t);
    process->calls->allocate = ts_runtime_allocate;
    process->calls->yield = yield;
    process->calls->can_read = ts_can_read_word;
    process->calls->alone = true; /* A child of vfork never runs beside its parent. */
    process->calls->paused = process->starts_paused;
}

static void start_thread(struct ts_runtime_thread *thread, uint64_t sp)
{
    struct ts_calls_thread *model = &thread->model;
    if (model->stack)
        ts_calls_finish(model); /* For the thread that had this memory before. */
    model->calls = thread->process->calls;
    model->collecting = thread->arguments[0];
    if (thread->command == TS_COMMAND_START_AS_PARENT)
        ts_calls_start_as(model, &thread->parent->model);
    else
        ts_calls_start(
            model, thread->command == TS_COMMAND_START_THREAD ? TS_ROOT_THREAD : TS_ROOT_PROGRAM,
            thread->link.edge.to, sp);
}

ENTRY uint64_t ts_runtime_run_command(struct ts_runtime_thread *thread,
                                      struct ts_saved_registers *context)
{
    struct ts_counters *counters = thread->model.counters;
    if (thread->command == TS_COMMAND_SIGNAL) {
        ts_calls_signal(&thread->model, &thread->link.edge, thread->interrupted_sp, context->rsp);
    } else {
        ts_map_simulator(thread);
        exclude_from_copies(thread->process->own);
        exclude_from_copies(thread->own);
        if (thread->command == TS_COMMAND_START_PROGRAM)
            start_program(thread->process);
        if (thread->command == TS_COMMAND_FORKED)
            ts_calls_unlock_in_child(thread->model.calls);
        else
            start_thread(thread, context->rsp);
    }
    ts_follow_counters(thread, counters);
    return thread->link.code;
}
