#include "trace/x86/runtime/system_calls.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/filter.h>
#include <linux/prctl.h>
#include <linux/sched.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/ucontext.h>

_Noreturn void ts_runtime_sigreturn(uint64_t sp);
extern const char ts_runtime_resumed[] __attribute__((visibility("hidden")));

enum { PAGE = 4096, RSEQ_UNREGISTER = 1, ENABLE_SHADOW_STACK = 0x5001 };

/* Any trap or step of ours resets the handling of SIGTRAP if that is ignored. The supervisor then
 * ignores it in the kernel's place, and the action is put back before the program can look at it or
 * hand it on. */
static void note_trap_action(struct ts_runtime_process *process)
{
    ts_own_call(SYS_rt_sigaction, SIGTRAP, 0, (uintptr_t)process->trap_action, sizeof(uint64_t), 0);
}

static void restore_trap_action(const struct ts_runtime_process *process)
{
    if (ts_ignores_trap(process))
        ts_own_call(SYS_rt_sigaction, SIGTRAP, (uintptr_t)process->trap_action, 0, sizeof(uint64_t),
                    0);
}

uint64_t ts_run_natively(struct ts_runtime_thread *thread, uint64_t retry)
{
    uint64_t mask = ts_set_signal_mask(~TS_BIT(SIGTRAP - 1));
    if (thread->stop_wanted) {
        ts_set_signal_mask(mask);
        return retry;
    }
    thread->native_mask = mask;
    thread->wants_native = true;
    thread->stop_wanted = true;
    return retry;
}

static uint64_t return_from_signal(struct ts_runtime_thread *thread,
                                   const struct ts_saved_registers *context, uint64_t retry)
{
    uint64_t mask = ts_set_signal_mask(UINT64_MAX);
    if (thread->stop_wanted) {
        ts_set_signal_mask(mask);
        return retry;
    }
    greg_t *registers = ((ucontext_t *)context->rsp)->uc_mcontext.gregs;
    const struct ts_link *link = ts_find_link(thread, TS_ARRIVAL_KEY, registers[REG_RIP]);
    struct ts_counters *counters = thread->model.counters;
    ts_bank_of(counters)->next = link->code;
    ts_calls_signal_return(&thread->model, &link->edge, registers[REG_RSP]);
    ts_follow_counters(thread, counters);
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
            ts_ask(thread, change, range.start, range.end);
            return;
        }
}

/* Makes a system call that never blocks for the program, and returns the code after it. */
static uint64_t call_for_program(struct ts_runtime_thread *thread,
                                 struct ts_saved_registers *context, const struct ts_link *link)
{
    context->rax = ts_system_call(context->rax, context->rdi, context->rsi, context->rdx,
                                  context->r10, context->r8, context->r9);
    ts_bank_of(thread->model.counters)->r11 = context->flags;
    return link->resume;
}

static uint64_t change_mappings(struct ts_runtime_thread *thread,
                                struct ts_saved_registers *context, const struct ts_link *link)
{
    struct ts_watched_range range = pages(context->rdi, context->rsi);
    uint32_t number = context->rax;
    bool protects = number == SYS_mprotect || number == SYS_pkey_mprotect;
    if (overlaps(range, thread->process->own) || overlaps(range, thread->own))
        ts_ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_OWN_MEMORY, 0);
    uint64_t next = call_for_program(thread, context, link); /* Even a failure may change some. */
    report_change(thread, protects ? TS_REQUEST_PROTECTED : TS_REQUEST_UNMAPPED, range);
    if (number == SYS_mremap && !ts_call_failed((int64_t)context->rax))
        report_change(thread, TS_REQUEST_UNMAPPED, pages(context->rax, context->rdx));
    return next;
}

/* It may land where an earlier run of the program had other code, whose translation is kept. */
static uint64_t map_code(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                         const struct ts_link *link)
{
    uint64_t next = call_for_program(thread, context, link);
    if (!ts_call_failed((int64_t)context->rax))
        report_change(thread, TS_REQUEST_UNMAPPED, pages(context->rax, context->rsi));
    return next;
}

static uint64_t register_rseq(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                              const struct ts_link *link)
{
    struct ts_bank *bank = ts_bank_of(thread->model.counters);
    uint64_t next = call_for_program(thread, context, link);
    if (!context->rax)
        bank->rseq = context->rdx & RSEQ_UNREGISTER ? (uintptr_t)&bank->key : context->rdi;
    return next;
}

/* A child of vfork has actions of its own, in memory that is its parent's. */
static uint64_t exchange_trap_action(struct ts_runtime_thread *thread,
                                     struct ts_saved_registers *context, const struct ts_link *link)
{
    restore_trap_action(thread->process);
    uint64_t next = call_for_program(thread, context, link);
    if (!thread->borrows_memory)
        note_trap_action(thread->process);
    return next;
}

static void report_open(struct ts_runtime_thread *thread, uint64_t path, uint64_t flags)
{
    if ((flags & O_ACCMODE) != O_RDONLY && ts_can_read_word(path) &&
        ts_load((const uint8_t *)path, 6, false) == ts_load((const uint8_t *)"/proc/", 6, false))
        ts_ask(thread, TS_REQUEST_OPENING, path, 0);
}

/* Gives the program a result for a call that is not made. */
static uint64_t answer(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                       const struct ts_link *link, int64_t result)
{
    context->rax = (uint64_t)result;
    ts_bank_of(thread->model.counters)->r11 = context->flags;
    return link->resume;
}

static bool can_read(const void *start, size_t size)
{
    for (size_t offset = 0; offset < size; offset += PAGE)
        if (!ts_can_read_word((uintptr_t)start + offset))
            return false;
    return start && ts_can_read_word((uintptr_t)start + size - sizeof(uint64_t));
}

/* Installs the filter in rdx, after instructions that let the tracer's own calls through. */
static uint64_t install_filter(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                               const struct ts_link *link)
{
    enum { ALLOW = 15, OTHER, LAST_ARGUMENT = offsetof(struct seccomp_data, args[5]) };
#define ALLOW_CALL(at, number) BPF_JUMP(BPF_JMP | BPF_JEQ, number, ALLOW - (at)-1, 0)
    static const struct sock_filter prefix[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, LAST_ARGUMENT),
        BPF_JUMP(BPF_JMP | BPF_JEQ, (uint32_t)TS_OWN_CALL, 0, OTHER - 2),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, LAST_ARGUMENT + sizeof(uint32_t)),
        BPF_JUMP(BPF_JMP | BPF_JEQ, TS_OWN_CALL >> 32, 0, OTHER - 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        ALLOW_CALL(5, SYS_rt_sigprocmask),
        ALLOW_CALL(6, SYS_rt_sigaction),
        ALLOW_CALL(7, SYS_mmap),
        ALLOW_CALL(8, SYS_mremap),
        ALLOW_CALL(9, SYS_madvise),
        ALLOW_CALL(10, SYS_sched_yield),
        ALLOW_CALL(11, SYS_arch_prctl),
        ALLOW_CALL(12, SYS_shmat),
        ALLOW_CALL(13, SYS_memfd_create),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_close, 0, 1),
        [ALLOW] = BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
        [OTHER] = BPF_STMT(BPF_LD | BPF_IMM, 0),
    };
    const struct sock_fprog *own = (const void *)context->rdx;
    if (!can_read(own, sizeof *own) || !own->len || own->len > BPF_MAXINSNS - TS_COUNT(prefix) ||
        !can_read(own->filter, own->len * sizeof *prefix))
        return link->code;
    struct sock_fprog amended = {(unsigned short)(own->len + TS_COUNT(prefix)),
                                 ts_runtime_allocate(BPF_MAXINSNS * sizeof *prefix)};
    __builtin_memcpy(amended.filter, prefix, sizeof prefix);
    __builtin_memcpy(amended.filter + TS_COUNT(prefix), own->filter,
                     (amended.len - TS_COUNT(prefix)) * sizeof *prefix);
    context->rdx = (uintptr_t)&amended;
    uint64_t next = call_for_program(thread, context, link);
    context->rdx = (uintptr_t)own;
    return next;
}

static uint64_t enter_seccomp(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                              const struct ts_link *link, bool is_strict, bool is_filter)
{
    if (is_strict)
        ts_ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_STRICT_SECCOMP, 0);
    return is_filter ? install_filter(thread, context, link) : link->code;
}

static uint64_t watch_prctl(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                            const struct ts_link *link)
{
    struct ts_runtime_process *process = thread->process;
    int option = (int)context->rdi;
    if (option == PR_SET_SECCOMP)
        return enter_seccomp(thread, context, link, context->rsi == SECCOMP_MODE_STRICT,
                             context->rsi == SECCOMP_MODE_FILTER);
    if (option == PR_GET_DUMPABLE && process->seems_undumpable)
        return answer(thread, context, link, 0);
    if (option != PR_SET_DUMPABLE || context->rsi > 1 || !process->must_stay_dumpable)
        return link->code;
    process->seems_undumpable = !context->rsi;
    if (process->seems_undumpable)
        ts_ask(thread, TS_REQUEST_UNDUMPABLE, 0, 0);
    return answer(thread, context, link, 0);
}

static uint64_t watch_arch_prctl(struct ts_runtime_thread *thread,
                                 struct ts_saved_registers *context, const struct ts_link *link)
{
    int option = (int)context->rdi;
    if (option == ARCH_SET_GS || option == ARCH_GET_GS)
        return ts_run_natively(thread, link->retry);
    if (option == ARCH_SET_FS)
        ts_bank_of(thread->model.counters)->fs = context->rsi;
    /* As on a processor that has none. */
    return option == ENABLE_SHADOW_STACK ? answer(thread, context, link, -EOPNOTSUPP) : link->code;
}

uint64_t ts_watch_system_call(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                              const struct ts_link *link)
{
    switch ((uint32_t)context->rax) {
    case SYS_rt_sigreturn:
        return return_from_signal(thread, context, link->retry);
    case SYS_mmap:
        if (context->r10 & MAP_FIXED)
            return change_mappings(thread, context, link);
        return context->rdx & PROT_EXEC ? map_code(thread, context, link) : link->code;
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
        return watch_arch_prctl(thread, context, link);
    case SYS_prctl:
        return watch_prctl(thread, context, link);
    case SYS_seccomp: /* Libraries ask whether it is there with a flag that strict mode refuses. */
        return enter_seccomp(thread, context, link,
                             context->rdi == SECCOMP_SET_MODE_STRICT && !context->rsi &&
                                 !context->rdx,
                             context->rdi == SECCOMP_SET_MODE_FILTER);
    case SYS_clone:
    case SYS_clone3:
        thread->model.calls->alone = false;
        if ((uint32_t)context->rax == SYS_clone && context->rdi & CLONE_UNTRACED)
            ts_ask(thread, TS_REQUEST_REFUSE, TS_REFUSE_UNTRACED_CLONE, 0);
        return link->code;
    default:
        return link->code;
    }
}
