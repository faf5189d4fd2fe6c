#include "trace/x86/runtime/services.h"

#include <asm/prctl.h>
#include <linux/errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

uint64_t ts_set_signal_mask(uint64_t mask)
{
    uint64_t old = 0;
    ts_own_call(SYS_rt_sigprocmask, SIG_SETMASK, (uintptr_t)&mask, (uintptr_t)&old, sizeof mask, 0);
    return old;
}

/* A trap resets the program's own handling of SIGTRAP if that is blocked. */
__attribute__((noinline)) void ts_ask(struct ts_runtime_thread *thread, enum ts_request request,
                                      uint64_t a, uint64_t b)
{
    uint64_t mask = ts_set_signal_mask(~TS_BIT(SIGTRAP - 1));
    thread->arguments[0] = a;
    thread->arguments[1] = b;
    thread->request = request;
    __asm__ volatile("int3" ::: "memory");
    ts_set_signal_mask(mask);
}

void ts_follow_counters(struct ts_runtime_thread *thread, struct ts_counters *old)
{
    struct ts_counters *counters = thread->model.counters;
    if (counters == old)
        return;
    __builtin_memcpy(&ts_bank_of(counters)->r11, &ts_bank_of(old)->r11,
                     offsetof(struct ts_bank, counters) - offsetof(struct ts_bank, r11));
    if (thread->process->can_write_gs)
        __asm__ volatile("wrgsbase %0" : : "r"(ts_bank_of(counters)) : "memory");
    else
        ts_own_call(SYS_arch_prctl, ARCH_SET_GS, (uintptr_t)ts_bank_of(counters), 0, 0, 0);
}

struct ts_link *ts_find_link(struct ts_runtime_thread *thread, uint64_t key, uint64_t target)
{
    struct ts_link *link = ts_link_find(thread->process, key, target);
    if (link)
        return link;
    ts_ask(thread, TS_REQUEST_LINK, key, target);
    return &thread->link;
}

void *ts_runtime_allocate(size_t size)
{
    int64_t memory = ts_own_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE,
                                 MAP_PRIVATE | MAP_ANONYMOUS, (uint64_t)-1);
    if (ts_call_failed(memory))
        ts_ask(ts_this_thread(), TS_REQUEST_REFUSE, TS_REFUSE_NO_MEMORY, 0);
    return (void *)memory;
}

/* sigprocmask reads its set before it finds fault with what it is asked to do. */
bool ts_can_read_word(uint64_t address)
{
    return ts_own_call(SYS_rt_sigprocmask, UINT64_MAX, address, 0, sizeof address, 0) == -EINVAL;
}
