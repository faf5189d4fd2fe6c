#include "core/isa/kernel_call.h"

const struct ts_kernel_call ts_kernel_call = {
#if defined(__x86_64__)
    .pc = 16,
    .sp = 19,
    .number = 10,                       /* rax */
    .arguments = {14, 13, 12, 7, 9, 8}, /* rdi, rsi, rdx, r10, r8, r9 */
    .result = 10,
    .kept_number = 15, /* orig_rax */
    .kept_for_signals = true,
    .instructions = {{2, 0x050f, 0}}, /* syscall */
#elif defined(__i386__)
    .pc = 12,
    .sp = 15,
    .number = 6,                     /* eax */
    .arguments = {0, 1, 2, 3, 4, 5}, /* ebx, ecx, edx, esi, edi, ebp */
    .result = 6,
    .kept_number = 11, /* orig_eax */
    .kept_for_signals = true,
    .instructions = {{2, 0x80cd, 0}}, /* int $0x80 */
#elif defined(__aarch64__)
    .pc = 32,
    .sp = 31,
    .number = 8,
    .arguments = {0, 1, 2, 3, 4, 5},
    .result = 0,
    .kept_number = 8,
    .instructions = {{4, 0xd4000001, 0}}, /* svc #0 */
#elif defined(__arm__)
    .pc = 15,
    .sp = 13,
    .number = 7,
    .arguments = {0, 1, 2, 3, 4, 5},
    .result = 0,
    .kept_number = 7,
    .kept_for_signals = true,
    .status = 16,
    .mode_mask = 0x0600fc20,                                 /* The IT state and the Thumb bit. */
    .instructions = {{2, 0xdf00, 0x20}, {4, 0xef000000, 0}}, /* svc #0, in Thumb and in ARM */
#elif defined(__powerpc__)
    .pc = 32,
    .sp = 1,
    .number = 0,
    .arguments = {3, 4, 5, 6, 7, 8},
    .result = 3,
    .kept_number = 0,
    .kept_for_signals = true,
    .status = 38,
    .failure_bit = 0x10000000,                                /* cr0.SO */
    .instructions = {{4, 0x44000002, 0}, {4, 0x44000001, 0}}, /* sc; scv 0 */
#elif defined(__riscv)
    .pc = 0,
    .sp = 2,
    .number = 17,                          /* a7 */
    .arguments = {10, 11, 12, 13, 14, 15}, /* a0 to a5 */
    .result = 10,
    .kept_number = 17,
    .instructions = {{4, 0x00000073, 0}}, /* ecall */
#endif
};
