/* A thread's registers as BPF programs pass them on: the first words of struct pt_regs. */
#pragma once

enum { TS_BPF_REGISTERS = 34 }; /* Room for either machine's. */

#if defined(__TARGET_ARCH_x86) || defined(__x86_64__)
enum { TS_BPF_USED_REGISTERS = 21, TS_BPF_SP = 19, TS_BPF_STATUS = 17 };

/* Whether they are those of a 32-bit program. `status` is the word TS_BPF_STATUS: here, cs. */
static inline int ts_bpf_is_narrow(unsigned long long status)
{
    enum { USER32_CS = 0x23 };
    return (unsigned short)status == USER32_CS;
}
#else
enum { TS_BPF_USED_REGISTERS = 34, TS_BPF_SP = 31, TS_BPF_STATUS = 33 };

static inline int ts_bpf_is_narrow(unsigned long long status)
{
    enum { MODE_AARCH32 = 0x10 };
    return (status & MODE_AARCH32) != 0;
}
#endif
