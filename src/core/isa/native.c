#include "core/isa/native.h"

void ts_registers_of_capture(const struct ts_capture *capture, struct ts_registers *out)
{
    const struct ts_abi *abi = ts_abi_native();
    struct ts_place place = ts_place_of_pointer(abi, capture->pc);
    *out = (struct ts_registers){
        .pc = place.address, .mode = place.mode, .known = abi->preserved | TS_BIT(abi->sp)};
    if (abi->vector_length != TS_NO_REGISTER)
        out->known &= ~TS_BIT(abi->vector_length);
    TS_EACH_BIT (name, out->known)
        out->values[name] = capture->registers[name];
}

void ts_registers_add_vector_length(struct ts_registers *registers, unsigned long hardware)
{
    uintptr_t length = 0;
#if defined(__aarch64__)
    enum { HAS_SVE = 1 << 22 };
    if (hardware & HAS_SVE)
        __asm__ volatile(".arch_extension sve; cntd %0" : "=r"(length));
#elif defined(__riscv)
    enum { HAS_VECTORS = 1 << ('V' - 'A') };
    if (hardware & HAS_VECTORS)
        __asm__ volatile("csrr %0, vlenb" : "=r"(length));
#else
    (void)hardware;
#endif
    if (length) {
        registers->values[ts_abi_native()->vector_length] = length;
        registers->known |= TS_BIT(ts_abi_native()->vector_length);
    }
}

/* The argument is already where `function` wants it, except on i386. */
/* clang-format off */
#if defined(__x86_64__)
#define SWITCH "push %rbp; mov %rsp, %rbp; mov %rdx, %rsp; call *%rsi; leave; ret"
#elif defined(__i386__)
#define SWITCH                                                                                     \
    "push %ebp; mov %esp, %ebp; mov 16(%ebp), %esp; sub $12, %esp; push 8(%ebp)\n"                 \
    "call *12(%ebp); leave; ret"
#elif defined(__aarch64__)
#define SWITCH                                                                                     \
    "stp x29, x30, [sp, -16]!; mov x29, sp; mov sp, x2; blr x1\n"                                  \
    "mov sp, x29; ldp x29, x30, [sp], 16; ret"
#elif defined(__arm__)
#define SWITCH "push {r4, lr}; mov r4, sp; mov sp, r2; blx r1; mov sp, r4; pop {r4, pc}"
#elif defined(__powerpc64__)
#if _CALL_ELF == 2
#define ENTRY_OF_FUNCTION "mr 12, 4"
#else
#define ENTRY_OF_FUNCTION "ld 12, 0(4)"
#define DESCRIPTOR                                                                                 \
    ".pushsection .opd, \"aw\"; .balign 8\n"                                                       \
    "ts_call_on_stack: .quad .Lswitch, .TOC.@tocbase, 0; .popsection\n"
#endif
#define SWITCH                                                                                     \
    "mflr 0; std 0, 16(1); stdu 1, -112(5); mr 1, 5; " ENTRY_OF_FUNCTION "; mtctr 12; bctrl\n"     \
    "ld 1, 0(1); ld 0, 16(1); mtlr 0; blr"
#elif defined(__powerpc__)
#define SWITCH                                                                                     \
    "mflr 0; stw 0, 4(1); stwu 1, -16(5); mr 1, 5; mtctr 4; bctrl\n"                               \
    "lwz 1, 0(1); lwz 0, 4(1); mtlr 0; blr"
#elif defined(__riscv)
#define SWITCH                                                                                     \
    "addi sp, sp, -16; sd ra, 8(sp); sd s0, 0(sp); mv s0, sp; mv sp, a2; jalr a1\n"                \
    "mv sp, s0; ld s0, 0(sp); ld ra, 8(sp); addi sp, sp, 16; ret"
#endif
#ifndef DESCRIPTOR
#define DESCRIPTOR "ts_call_on_stack:\n"
#endif

__asm__(".pushsection .text.ts_call_on_stack, \"ax\", %progbits; .balign 4\n"
        ".globl ts_call_on_stack; .hidden ts_call_on_stack; .type ts_call_on_stack, %function\n"
        DESCRIPTOR ".Lswitch: " SWITCH "\n"
        ".size ts_call_on_stack, . - .Lswitch; .popsection");
/* clang-format on */
