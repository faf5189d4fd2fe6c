/* What a program needs to know of the machine that it runs on in order to unwind itself. */
#pragma once

#include "core/isa/abi.h"

/* The registers that a callee keeps, and sp, by their numbers. The others are not written. */
struct ts_capture {
    uintptr_t registers[32];
    uintptr_t pc; /* With its mode bit. */
};

/* TS_CAPTURE stores the registers at operand 1 and puts the pc in operand 0. It names the link
 * register as changed, so that the function that it is in has saved its return address.
 * TS_NATIVE_FRAME is the register that compilers keep a frame of varying size in. */
/* clang-format off */
#if defined(__x86_64__)
enum { TS_NATIVE_SP = 4, TS_NATIVE_FRAME = 5 };
#define TS_CAPTURE                                                                                 \
    "mov %%rbx, 3*8(%1); mov %%rsp, 4*8(%1); mov %%rbp, 5*8(%1)\n"                                 \
    ".irp n, 12, 13, 14, 15; mov %%r\\n, \\n*8(%1); .endr\n"                                       \
    "1: lea 1b(%%rip), %0"
#define TS_CAPTURE_LINK "cc"
#elif defined(__i386__)
enum { TS_NATIVE_SP = 4, TS_NATIVE_FRAME = 5 };
#define TS_CAPTURE                                                                                 \
    "mov %%ebx, 3*4(%1); mov %%esp, 4*4(%1); mov %%ebp, 5*4(%1)\n"                                 \
    "mov %%esi, 6*4(%1); mov %%edi, 7*4(%1)\n"                                                     \
    "call 1f; 1: pop %0; add $2f-1b, %0; 2:"
#define TS_CAPTURE_LINK "cc"
#elif defined(__aarch64__)
enum { TS_NATIVE_SP = 31, TS_NATIVE_FRAME = 29 };
#define TS_CAPTURE                                                                                 \
    ".irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29; str x\\n, [%1, \\n*8]; .endr\n"           \
    "mov x30, sp; str x30, [%1, 31*8]; adr %0, ."
#define TS_CAPTURE_LINK "x30"
#elif defined(__thumb__)
enum { TS_NATIVE_SP = 13, TS_NATIVE_FRAME = 7 };
#define TS_CAPTURE "add lr, %1, #4*4; stm lr, {r4-r11}; str sp, [%1, #13*4]; mov %0, pc; adds %0, #1; nop"
#define TS_CAPTURE_LINK "lr", "cc"
#elif defined(__arm__)
enum { TS_NATIVE_SP = 13, TS_NATIVE_FRAME = 11 };
#define TS_CAPTURE "add lr, %1, #4*4; stm lr, {r4-r11}; str sp, [%1, #13*4]; sub %0, pc, #8"
#define TS_CAPTURE_LINK "lr"
#elif defined(__powerpc__)
enum { TS_NATIVE_SP = 1, TS_NATIVE_FRAME = 31 };
#ifdef __powerpc64__
#define TS_CAPTURE_ONE "std \\n, \\n*8(%1)"
#else
#define TS_CAPTURE_ONE "stw \\n, \\n*4(%1)"
#endif
#define TS_CAPTURE                                                                                 \
    ".irp n, 1, 2, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"   \
    TS_CAPTURE_ONE "; .endr; bcl 20, 31, 1f; 1: mflr %0"
#define TS_CAPTURE_LINK "lr"
#elif defined(__riscv)
enum { TS_NATIVE_SP = 2, TS_NATIVE_FRAME = 8 };
#define TS_CAPTURE                                                                                 \
    ".irp n, 2, 3, 4, 8, 9, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27; sd x\\n, \\n*8(%1); .endr\n"   \
    "auipc %0, 0"
#define TS_CAPTURE_LINK "ra"
#endif
/* clang-format on */

/* The native ABI's address_mask and mode bit, as constants. */
#ifdef __aarch64__
#define TS_NATIVE_ADDRESS_MASK TS_BITS(0, 47)
#else
#define TS_NATIVE_ADDRESS_MASK UINTPTR_MAX
#endif
#ifdef __arm__
enum { TS_NATIVE_MODE_BIT = TS_MODE_POINTER_BIT };
#else
enum { TS_NATIVE_MODE_BIT = 0 };
#endif

/* Where compilers save the return address, in words from the CFA, or 0 if that varies. */
#if defined(__aarch64__)
#define TS_NATIVE_RETURN_SLOT 0
#elif defined(__powerpc64__)
#define TS_NATIVE_RETURN_SLOT 2
#elif defined(__powerpc__)
#define TS_NATIVE_RETURN_SLOT 1
#else
#define TS_NATIVE_RETURN_SLOT (-1)
#endif

/* The words of a ucontext_t that the ABI's `signal` layout describes. */
#if defined(__powerpc64__)
#define TS_NATIVE_CONTEXT_WORDS(context) ((const void *)(context)->uc_mcontext.gp_regs)
#elif defined(__powerpc__)
#define TS_NATIVE_CONTEXT_WORDS(context) ((const void *)(context)->uc_mcontext.uc_regs)
#else
#define TS_NATIVE_CONTEXT_WORDS(context) ((const void *)&(context)->uc_mcontext)
#endif

#ifdef __powerpc__
#define TS_BASE_REGISTER "b"
#else
#define TS_BASE_REGISTER "r"
#endif

/* The registers of the function that this is in. Its frame must outlive their use. */
__attribute__((always_inline)) static inline void ts_capture(struct ts_capture *out)
{
    uintptr_t pc;
    __asm__ volatile(TS_CAPTURE
                     : "=r"(pc)
                     : TS_BASE_REGISTER(out->registers)
                     : "memory", TS_CAPTURE_LINK);
    out->pc = pc;
}

void ts_registers_of_capture(const struct ts_capture *capture, struct ts_registers *out);

/* Sets the ABI's vector_length register, if `hardware`, the value of AT_HWCAP, says there is one.
 */
void ts_registers_add_vector_length(struct ts_registers *registers, unsigned long hardware);

/* Calls `function` with its stack just below `top`, which is aligned to 16 bytes. */
void ts_call_on_stack(void *argument, void (*function)(void *argument), void *top);
