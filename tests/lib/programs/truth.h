/* The true stack, kept by the functions themselves from what the compiler knows of each one. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(__clang__)
#define FUNCTION __attribute__((noinline))
#else
#define FUNCTION __attribute__((noipa))
#endif

#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not so: %s\n", __FILE__, __LINE__, #condition), exit(1)))

enum { MAX_DEPTH = 256 };

struct truth {
    void *volatile returns[MAX_DEPTH]; /* Outermost first. */
    volatile int depth;
};
static __thread struct truth truth;

static inline void truth_leave(const int *depth)
{
    truth.depth = *depth;
}

/* Starts every function. What it does at the end also keeps a last call from being a jump. */
#define ENTER()                                                                                    \
    __attribute__((cleanup(truth_leave))) const int outer_depth = truth.depth;                     \
    truth.returns[outer_depth] = __builtin_return_address(0);                                      \
    truth.depth = outer_depth + 1

static inline void *without_mode(void *address)
{
#ifdef __arm__
    return (void *)((uintptr_t)address & ~1u);
#else
    return address;
#endif
}

/* Whether the true return addresses are all among the frames, in order. Those of the C library's
 * own functions may lie between. */
static inline int holds_truth(void *const *frames, int count)
{
    int left = truth.depth;
    for (int i = 0; i < count && left; i++)
        left -= frames[i] == without_mode(truth.returns[left - 1]);
    return left == 0;
}
