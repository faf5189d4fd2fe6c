/* What runs inside the traced program when translated code cannot go on by itself. It feeds the
 * call model, watches a few system calls, and asks the supervisor for anything that is missing.
 *
 * No signal is delivered while a thread is here: the supervisor holds it until the thread leaves.
 */
#include "trace/x86/runtime/shared.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>

#define ENTRY __attribute__((used, noinline))

/* As routines.S saves them. The others are kept by the calling convention. */
struct context {
    uint64_t r10, r9, r8, rdi, rsi, rdx, rcx, rax, flags, rsp;
};

/* Each returns the address to leave to. */
typedef uint64_t handler(struct ts_runtime_thread *thread, struct context *context);
handler ts_runtime_follow, ts_runtime_return, ts_runtime_grow, ts_runtime_obey;

_Noreturn void ts_runtime_sigreturn(uint64_t sp);
extern const char ts_runtime_resumed[] __attribute__((visibility("hidden")));

enum { PAGE = 4096, LAST_ERROR = -4095, RSEQ_UNREGISTER = 1, ENABLE_SHADOW_STACK = 0x5001 };

static int64_t system_call(uint64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                           uint64_t e, uint64_t f)
{
    register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return (int64_t)number;
}

static bool failed(int64_t result)
{
    return result < 0 && result >= LAST_ERROR;
}

static uint64_t set_mask(uint64_t mask)
{
    uint64_t old = 0;
    system_call(SYS_rt_sigprocmask, SIG_SETMASK, (uintptr_t)&mask, (uintptr_t)&old, sizeof mask, 0,
                0);
    return old;
}

/* A trap resets the program's own handling of SIGTRAP if that is blocked. */
__attribute__((noinline)) static void ask(struct ts_runtime_thread *thread, enum ts_request request,
                                          uint64_t a, uint64_t b)
{
    uint64_t mask = set_mask(~TS_BIT(SIGTRAP - 1));
    thread->arguments[0] = a;
    thread->arguments[1] = b;
    thread->request = request;
    __asm__ volatile("int3" ::: "memory");
    set_mask(mask);
}

/* So does any trap or step of ours if SIGTRAP is ignored. The supervisor then ignores it in the
 * kernel's place, and the action is put back before the program can look at it or hand it on. */
static void note_trap_action(struct ts_runtime_process *process)
{
    system_call(SYS_rt_sigaction, SIGTRAP, 0, (uintptr_t)process->trap_action, sizeof(uint64_t), 0,
                0);
}

static void restore_trap_action(const struct ts_runtime_process *process)
{
    if (ts_ignores_trap(process))
        system_call(SYS_rt_sigaction, SIGTRAP, (uintptr_t)process->trap_action, 0, sizeof(uint64_t),
                    0, 0);
}

static void *allocate(size_t size)
{
    int64_t memory = system_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, (uint64_t)-1, 0);
    if (failed(memory)) {
        struct ts_runtime_thread *thread;
        __asm__("mov %%gs:%c1, %0" : "=r"(thread) : "i"(TS_GS_THREAD));
        ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_NO_MEMORY, 0);
    }
    return (void *)memory;
}

static void yield(void)
{
    system_call(SYS_sched_yield, 0, 0, 0, 0, 0, 0);
}

static struct ts_bank *bank_of(struct ts_tally *tally)
{
    return (struct ts_bank *)((char *)tally - offsetof(struct ts_bank, tally));
}

/* Moves gs to the tally that the model counts in now, if that is no longer `old`. */
static void follow_tally(struct ts_runtime_thread *thread, struct ts_tally *old)
{
    struct ts_tally *tally = thread->model.tally;
    if (tally == old)
        return;
    __builtin_memcpy(&bank_of(tally)->r11, &bank_of(old)->r11,
                     offsetof(struct ts_bank, tally) - offsetof(struct ts_bank, r11));
    if (thread->process->can_write_gs)
        __asm__ volatile("wrgsbase %0" : : "r"(bank_of(tally)) : "memory");
    else
        system_call(SYS_arch_prctl, ARCH_SET_GS, (uintptr_t)bank_of(tally), 0, 0, 0, 0);
}

static struct ts_link *find_link(struct ts_runtime_thread *thread, uint64_t key, uint64_t target)
{
    struct ts_link *link = ts_link_find(thread->process, key, target);
    if (link)
        return link;
    ask(thread, TS_REQUEST_LINK, key, target);
    return &thread->link;
}

/* Leaves the runtime for the supervisor, unless a signal is waiting: that comes first. */
static uint64_t run_natively(struct ts_runtime_thread *thread, uint64_t retry)
{
    uint64_t mask = set_mask(~TS_BIT(SIGTRAP - 1));
    if (thread->stop_wanted) {
        set_mask(mask);
        return retry;
    }
    thread->native_mask = mask;
    thread->wants_native = true;
    thread->stop_wanted = true;
    return retry;
}

static uint64_t return_from_signal(struct ts_runtime_thread *thread, const struct context *context,
                                   uint64_t retry)
{
    uint64_t mask = set_mask(UINT64_MAX);
    if (thread->stop_wanted) {
        set_mask(mask);
        return retry;
    }
    greg_t *registers = ((ucontext_t *)context->rsp)->uc_mcontext.gregs;
    const struct ts_link *link = find_link(thread, TS_ARRIVAL_KEY, registers[REG_RIP]);
    struct ts_tally *tally = thread->model.tally;
    bank_of(tally)->next = link->code;
    ts_calls_signal_return(&thread->model, &link->edge, registers[REG_RSP]);
    follow_tally(thread, tally);
    registers[REG_RIP] = (greg_t)ts_runtime_resumed;
    ts_runtime_sigreturn(context->rsp);
}

static bool overlaps(struct ts_watched_range a, struct ts_watched_range b)
{
    return a.start < b.end && b.start < a.end;
}

static struct ts_watched_range pages(uint64_t start, uint64_t size)
{
    return (struct ts_watched_range){start, (start + size + PAGE - 1) & -(uint64_t)PAGE};
}

static void report_change(struct ts_runtime_thread *thread, enum ts_request change,
                          struct ts_watched_range range)
{
    const struct ts_runtime_process *process = thread->process;
    for (uint32_t i = 0; i < process->watched_count; i++)
        if (overlaps(range, process->watched[i])) {
            ask(thread, change, range.start, range.end);
            return;
        }
}

/* Makes a system call that never blocks for the program, and returns the code after it. */
static uint64_t call_for_program(struct ts_runtime_thread *thread, struct context *context,
                                 const struct ts_link *link)
{
    context->rax = system_call(context->rax, context->rdi, context->rsi, context->rdx, context->r10,
                               context->r8, context->r9);
    bank_of(thread->model.tally)->r11 = context->flags;
    return link->resume;
}

static uint64_t change_mappings(struct ts_runtime_thread *thread, struct context *context,
                                const struct ts_link *link)
{
    struct ts_watched_range range = pages(context->rdi, context->rsi);
    uint32_t number = context->rax;
    bool protects = number == SYS_mprotect || number == SYS_pkey_mprotect;
    if (overlaps(range, thread->process->own) || overlaps(range, thread->own))
        ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_OWN_MEMORY, 0);
    uint64_t next = call_for_program(thread, context, link); /* Even a failure may change some. */
    report_change(thread, protects ? TS_REQUEST_PROTECTED : TS_REQUEST_UNMAPPED, range);
    if (number == SYS_mremap && !failed((int64_t)context->rax))
        report_change(thread, TS_REQUEST_UNMAPPED, pages(context->rax, context->rdx));
    return next;
}

static uint64_t register_rseq(struct ts_runtime_thread *thread, struct context *context,
                              const struct ts_link *link)
{
    struct ts_bank *bank = bank_of(thread->model.tally);
    uint64_t next = call_for_program(thread, context, link);
    if (!context->rax)
        bank->rseq = context->rdx & RSEQ_UNREGISTER ? (uintptr_t)&bank->key : context->rdi;
    return next;
}

/* A child of vfork has actions of its own, in memory that is its parent's. */
static uint64_t exchange_trap_action(struct ts_runtime_thread *thread, struct context *context,
                                     const struct ts_link *link)
{
    restore_trap_action(thread->process);
    uint64_t next = call_for_program(thread, context, link);
    if (!thread->borrows_memory)
        note_trap_action(thread->process);
    return next;
}

/* sigprocmask reads its set before it finds fault with what it is asked to do. */
static bool can_read_word(uint64_t address)
{
    return system_call(SYS_rt_sigprocmask, UINT64_MAX, address, 0, sizeof address, 0, 0) == -EINVAL;
}

static void report_open(struct ts_runtime_thread *thread, uint64_t path, uint64_t flags)
{
    if ((flags & O_ACCMODE) != O_RDONLY && can_read_word(path) &&
        ts_load((const uint8_t *)path, 6, false) == ts_load((const uint8_t *)"/proc/", 6, false))
        ask(thread, TS_REQUEST_OPENING, path, 0);
}

static uint64_t watch_system_call(struct ts_runtime_thread *thread, struct context *context,
                                  const struct ts_link *link)
{
    switch ((uint32_t)context->rax) {
    case SYS_rt_sigreturn:
        return return_from_signal(thread, context, link->retry);
    case SYS_mmap:
        return context->r10 & MAP_FIXED ? change_mappings(thread, context, link) : link->code;
    case SYS_mprotect:
    case SYS_pkey_mprotect:
    case SYS_munmap:
    case SYS_mremap:
        return change_mappings(thread, context, link);
    case SYS_open:
        report_open(thread, context->rdi, context->rsi);
        return link->code;
    case SYS_openat:
        report_open(thread, context->rsi, context->rdx);
        return link->code;
    case SYS_rt_sigaction:
        return (int)context->rdi == SIGTRAP ? exchange_trap_action(thread, context, link)
                                            : link->code;
    case SYS_execve:
    case SYS_execveat:
        restore_trap_action(thread->process);
        return link->code;
    case SYS_rseq:
        return register_rseq(thread, context, link);
    case SYS_arch_prctl:
        if ((int)context->rdi == ARCH_SET_GS || (int)context->rdi == ARCH_GET_GS)
            return run_natively(thread, link->retry);
        if ((int)context->rdi != ENABLE_SHADOW_STACK)
            return link->code;
        context->rax = (uint64_t)-EOPNOTSUPP; /* As on a processor that has none. */
        return link->resume;
    case SYS_clone:
    case SYS_clone3:
        thread->model.calls->alone = false;
        if ((uint32_t)context->rax == SYS_clone && context->rdi & CLONE_UNTRACED)
            ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_UNTRACED_CLONE, 0);
        return link->code;
    default:
        return link->code;
    }
}

/* The numbers of valgrind/callgrind.h. Every request gives the program its default answer. */
enum { DUMP_STATS = 'C' << 24 | 'T' << 16, ZERO_STATS, TOGGLE_COLLECT, DUMP_STATS_AT, START, STOP };

static void serve_client(struct ts_runtime_thread *thread, const struct context *context)
{
    uint64_t request = *(const uint64_t *)context->rax;
    if (request == ZERO_STATS) {
        ask(thread, TS_REQUEST_ZERO, 0, 0);
    } else if (request == TOGGLE_COLLECT) {
        thread->model.collecting = !thread->model.collecting;
    } else if (request == START || request == STOP) {
        __atomic_store_n(&thread->model.calls->paused, request == STOP, __ATOMIC_SEQ_CST);
        ask(thread, TS_REQUEST_NUDGE, 0, 0);
    }
    ts_calls_select_tally(&thread->model);
}

ENTRY uint64_t ts_runtime_follow(struct ts_runtime_thread *thread, struct context *context)
{
    struct ts_tally *tally = thread->model.tally;
    struct ts_link *link = find_link(thread, bank_of(tally)->key, bank_of(tally)->target);
    uint64_t next = link->code;
    if (link->action == TS_LINK_CALL) {
        *(uint64_t *)context->rsp = link->return_address;
        ts_calls_call(&thread->model, &link->edge, context->rsp, link->return_address,
                      link->resume);
    } else if (link->action == TS_LINK_JUMP) {
        ts_calls_jump(&thread->model, &link->edge, context->rsp);
    } else if (link->action == TS_LINK_SYSTEM_CALL) {
        struct ts_link copy = *link; /* The thread's own is overwritten by the next request. */
        return watch_system_call(thread, context, &copy);
    } else if (link->action == TS_LINK_NATIVE) {
        return run_natively(thread, link->retry);
    } else if (link->action == TS_LINK_CLIENT_REQUEST) {
        serve_client(thread, context);
    }
    follow_tally(thread, tally);
    return next;
}

ENTRY __attribute__((flatten)) uint64_t ts_runtime_return(struct ts_runtime_thread *thread,
                                                          struct context *context)
{
    struct ts_tally *tally = thread->model.tally;
    struct ts_bank *bank = bank_of(tally);
    if (bank->maybe_copied) {
        bank->maybe_copied = false;
        ts_calls_maybe_copied(&thread->model, bank->target, context->rsp);
    }
    const struct ts_call_frame *frame = ts_calls_return(&thread->model, bank->target, context->rsp);
    if (!frame) {
        bank->key = bank->operand;
        return ts_runtime_follow(thread, context);
    }
    follow_tally(thread, tally);
    return frame->resume ? frame->resume : find_link(thread, TS_ARRIVAL_KEY, bank->target)->code;
}

ENTRY uint64_t ts_runtime_grow(struct ts_runtime_thread *thread, struct context *context)
{
    struct ts_tally *tally = thread->model.tally;
    ts_calls_make_room(&thread->model);
    ts_calls_select_tally(&thread->model);
    follow_tally(thread, tally);
    return context->rcx;
}

/* A child gets memory of its own in its place, and a core file is better without it. */
static void keep_to_ourselves(struct ts_watched_range range)
{
    system_call(SYS_madvise, range.start, range.end - range.start, MADV_DONTFORK, 0, 0, 0);
    system_call(SYS_madvise, range.start, range.end - range.start, MADV_DONTDUMP, 0, 0, 0);
}

static void start_program(struct ts_runtime_process *process)
{
    process->calls = allocate(sizeof *process->calls);
    process->calls->ledger = process->ledger;
    process->calls->pushed_by_call = sizeof(uint64_t);
    process->calls->allocate = allocate;
    process->calls->yield = yield;
    process->calls->can_read = can_read_word;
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

ENTRY uint64_t ts_runtime_obey(struct ts_runtime_thread *thread, struct context *context)
{
    struct ts_tally *tally = thread->model.tally;
    if (thread->command == TS_COMMAND_SIGNAL) {
        ts_calls_signal(&thread->model, &thread->link.edge, thread->interrupted_sp, context->rsp);
    } else {
        keep_to_ourselves(thread->process->own);
        keep_to_ourselves(thread->own);
        if (thread->command == TS_COMMAND_START_PROGRAM)
            start_program(thread->process);
        if (thread->command == TS_COMMAND_FORKED)
            ts_calls_forked(&thread->model);
        else
            start_thread(thread, context->rsp);
    }
    follow_tally(thread, tally);
    return thread->link.code;
}
