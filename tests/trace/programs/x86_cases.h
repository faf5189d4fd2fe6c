/* What the x86-64 engine's test programs share. Each runs the case that its argument names. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif

/* Keeps the call before it from becoming a jump. */
#define NO_TAIL() __asm__ volatile("")

#define CHECK(condition)                                                                           \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(99)))

#define ASM_FUNCTION(name, body)                                                                   \
    __asm__(".pushsection .text; .globl " #name "; .type " #name ", @function\n" #name ":\n" body  \
            "\n.size " #name ", . - " #name "; .popsection")

/* Exactly 2 * count + 1 instructions. */
#ifdef __cplusplus
extern "C"
#endif
    void
    work(long count);
ASM_FUNCTION(work, "1: dec %rdi; jnz 1b; ret");

struct test_case {
    const char *name;
    void (*run)(void);
};

static inline int run_case(const struct test_case *cases, const char *name)
{
    while (cases->name && (!name || strcmp(cases->name, name) != 0))
        cases++;
    CHECK(cases->name);
    cases->run();
    return 0;
}
