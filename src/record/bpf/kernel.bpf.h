/* The fields of the kernel's structures that the program reads, and what differs between machines.
 * libbpf finds the fields' offsets in the running kernel's BTF. */
#pragma once

#include "record/bpf/messages.h"

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#define RELOCATED __attribute__((preserve_access_index))

struct ns_common {
    unsigned inum;
} RELOCATED;

struct pid_namespace {
    struct ns_common ns;
} RELOCATED;

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned level;
    struct upid numbers[1];
} RELOCATED;

struct mm_struct {
    unsigned long start_stack;
} RELOCATED;

struct vm_area_struct {
    unsigned long vm_start, vm_end;
} RELOCATED;

#ifdef __TARGET_ARCH_x86
struct thread_struct {
    unsigned long fsbase;
} RELOCATED;
#else
struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
    unsigned vl[2];
} RELOCATED;
#endif

struct task_struct {
    unsigned __state, flags;
    int pid, tgid;
    unsigned in_execve : 1;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    unsigned long sas_ss_sp, sas_ss_size;
    struct thread_struct thread;
} RELOCATED;

enum { PF_IO_WORKER = 0x10, PF_KTHREAD = 0x200000 };

/* Registers are named by their place in struct pt_regs, and offsets are into a ucontext_t. */
#ifdef __TARGET_ARCH_x86
enum { REGISTER_R14 = 1 };
enum {
    REGISTER_GOROUTINE = REGISTER_R14,
    TLS_GOROUTINE = -8,
    REGISTER_LUA_DISPATCH = REGISTER_R14
};
enum { RED_ZONE = 128, CONTEXT_SP = 160 };

static __always_inline bool is_kernel_mode(__u64 cs)
{
    return !(cs & 3);
}

static __always_inline __u64 stack_pointer(const __u64 *registers)
{
    return registers[TS_BPF_SP];
}

static __always_inline __u64 thread_pointer(const struct task_struct *task)
{
    return task->thread.fsbase;
}

static __always_inline __u64 vector_bytes(const struct task_struct *task)
{
    (void)task;
    return 0;
}
#else
enum { REGISTER_NARROW_SP = 13, REGISTER_GOROUTINE = 28 };
enum { TLS_GOROUTINE = 16, RED_ZONE = 0, CONTEXT_SP = 432 };

static __always_inline bool is_kernel_mode(__u64 status)
{
    enum { EXCEPTION_LEVEL = 0xc };
    return !ts_bpf_is_narrow(status) && (status & EXCEPTION_LEVEL);
}

static __always_inline __u64 stack_pointer(const __u64 *registers)
{
    return ts_bpf_is_narrow(registers[TS_BPF_STATUS]) ? (__u32)registers[REGISTER_NARROW_SP]
                                                      : registers[TS_BPF_SP];
}

static __always_inline __u64 thread_pointer(const struct task_struct *task)
{
    return task->thread.uw.tp_value;
}

static __always_inline __u64 vector_bytes(const struct task_struct *task)
{
    return bpf_core_field_exists(task->thread.vl) ? task->thread.vl[0] : 0;
}
#endif

/* 0 if it cannot be read. */
static __always_inline __u64 user_word(__u64 address)
{
    __u64 word;
    bpf_probe_read_user(&word, sizeof word, (const void *)address);
    return word;
}

/* A read that fails costs a page fault, so numbers that cannot be pointers are not tried. */
static __always_inline bool may_be_pointer(__u64 word)
{
    return word >= 1 << 16 && !(word >> 48) && !(word & 7);
}
