/* What all of the runtime needs: system calls of its own, memory, and the supervisor's help. */
#pragma once

#include "trace/x86/runtime/shared.h"

/* The program's registers, as routines.S saves them. The calling convention keeps the others. */
struct ts_saved_registers {
    uint64_t r10, r9, r8, rdi, rsi, rdx, rcx, rax, flags, rsp;
};

static inline int64_t ts_system_call(uint64_t number, uint64_t a, uint64_t b, uint64_t c,
                                     uint64_t d, uint64_t e, uint64_t f)
{
    register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return (int64_t)number;
}

static inline int64_t ts_own_call(uint64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                                  uint64_t e)
{
    return ts_system_call(number, a, b, c, d, e, TS_OWN_CALL);
}

static inline bool ts_call_failed(int64_t result)
{
    enum { LAST_ERROR = -4095 };
    return result < 0 && result >= LAST_ERROR;
}

static inline struct ts_runtime_thread *ts_this_thread(void)
{
    struct ts_runtime_thread *thread;
    __asm__("mov %%gs:%c1, %0" : "=r"(thread) : "i"(TS_GS_THREAD));
    return thread;
}

static inline struct ts_bank *ts_bank_of(struct ts_counters *counters)
{
    return (struct ts_bank *)((char *)counters - offsetof(struct ts_bank, counters));
}

/* Gives the mask as it was. */
uint64_t ts_set_signal_mask(uint64_t mask);

void ts_ask(struct ts_runtime_thread *thread, enum ts_request request, uint64_t a, uint64_t b);

/* It asks the supervisor for one that is missing. */
struct ts_link *ts_find_link(struct ts_runtime_thread *thread, uint64_t key, uint64_t target);

/* Moves gs to the counters that the model counts in now, if those are no longer `old`. */
void ts_follow_counters(struct ts_runtime_thread *thread, struct ts_counters *old);

/* Private memory, which is never freed. */
void *ts_runtime_allocate(size_t size);

bool ts_can_read_word(uint64_t address);
