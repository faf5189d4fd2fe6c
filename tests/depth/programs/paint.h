/* Measures how much of a painted stack a call overwrites. It needs no C library but `write`. */
#pragma once

#include <stdint.h>

enum { PAINTED = 1 << 16, PAINT = 0xa5 };

#if defined(__linux__)
#include <unistd.h>
#define put(bytes, size) (void)!write(1, bytes, size)
#define DIVIDE(a, b) 0 /* The C library may be called if it fails. */
#else
/* Firmware, run as a Linux program by qemu-user. */
static long system_call(long number, long first, long second, long third)
{
#if defined(__riscv)
    register long a __asm__("a0") = first, b __asm__("a1") = second, c __asm__("a2") = third;
    register long n __asm__("a7") = number;
    __asm__ volatile("ecall" : "+r"(a) : "r"(b), "r"(c), "r"(n) : "memory");
#else
    register long a __asm__("r0") = first, b __asm__("r1") = second, c __asm__("r2") = third;
    __asm__ volatile("push {r7}; mov r7, %3; svc 0; pop {r7}"
                     : "+r"(a)
                     : "r"(b), "r"(c), "r"(number)
                     : "memory");
#endif
    return a;
}
#if defined(__riscv)
enum { WRITE = 64, EXIT = 93 };
#else
enum { WRITE = 4, EXIT = 1 };
#endif
#define put(bytes, size) system_call(WRITE, 1, (long)(bytes), size)
#define DIVIDE(a, b) ((a) / (b))

int main(void);
void _start(void)
{
    system_call(EXIT, main(), 0, 0);
}
#endif

__attribute__((noinline)) static volatile uint8_t *callers_sp(void)
{
    return __builtin_dwarf_cfa();
}

__attribute__((noinline)) static void print_number(uint32_t number)
{
    char text[9];
    for (int i = 0; i < 8; i++)
        text[i] = "0123456789abcdef"[number >> (28 - 4 * i) & 15];
    text[8] = '\n';
    put(text, sizeof text);
}

/* The loops are inline, so that nothing else uses the stack meanwhile. */
#define MEASURE(call)                                                                              \
    do {                                                                                           \
        volatile uint8_t *top = callers_sp(), *at;                                                 \
        for (at = top - PAINTED; at < top; at++)                                                   \
            *at = PAINT;                                                                           \
        call;                                                                                      \
        for (at = top - PAINTED; *at == PAINT; at++) {}                                            \
        print_number((uint32_t)(top - at));                                                        \
    } while (0)
