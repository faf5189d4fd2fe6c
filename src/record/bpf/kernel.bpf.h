/* How the program reads the kernel's memory and the thread's, and what differs between machines. */
#pragma once

#include "record/bpf/messages.h"

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_helpers.h>

const volatile struct ts_bpf_settings settings SEC(".rodata.settings");

/* The kernel's structures are named by their addresses. A field that cannot be read is 0. */
static __always_inline __u64 field_address(__u64 structure, enum ts_bpf_field field)
{
    return structure + settings.fields[field] / 8;
}

static __always_inline __u64 long_field(__u64 structure, enum ts_bpf_field field)
{
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof value, (const void *)field_address(structure, field));
    return value;
}

static __always_inline __u32 int_field(__u64 structure, enum ts_bpf_field field)
{
    return (__u32)long_field(structure, field);
}

static __always_inline bool bit_field(__u64 structure, enum ts_bpf_field field)
{
    return long_field(structure, field) >> settings.fields[field] % 8 & 1;
}

static __always_inline __u64 own_field(enum ts_bpf_field field)
{
    return long_field(bpf_get_current_task(), field);
}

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
