/* Backtraces that need no frame pointers and no unwind tables: truestack reads the machine code.
 *
 * Every call is thread-safe and async-signal-safe from the first one on. None needs a set-up call,
 * takes a lock, calls malloc or changes errno, and none faults on a corrupt stack. */
#ifndef TRUESTACK_H
#define TRUESTACK_H

#include <stddef.h>
#include <ucontext.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

/* No call needs more than this many bytes of its caller's stack, if the program is linked with
 * -z now. Otherwise the loader may take several kilobytes more for the first call. */
#define TRUESTACK_STACK_USE 2048

/* As backtrace(3): stores return addresses, from the one in the caller outwards, and returns how
 * many. They have no Thumb bit and no signature. */
int truestack_backtrace(void **frames, int capacity);

/* Likewise from the context that a signal handler is given. frames[0] is the interrupted pc. */
int truestack_backtrace_from(const ucontext_t *context, void **frames, int capacity);

/* As truestack_backtrace_from, or with no context as truestack_backtrace. Sets *cut to NULL if the
 * last frame is the root of its stack, and otherwise to a few words that say why it is not. */
int truestack_backtrace_checked(const ucontext_t *context, void **frames, int capacity,
                                const char **cut);

/* As __builtin_return_address, at any level; NULL past the root. Levels count physical frames. */
void *truestack_return_address(unsigned level);

/* Writes the caller's stack to a file descriptor, one frame a line, with names. */
void truestack_print_backtrace(int fd);

/* Likewise from the context that a signal handler is given. */
void truestack_print_backtrace_from(const ucontext_t *context, int fd);

struct truestack_function {
    const void *start; /* Of its code: no Thumb bit, and not a descriptor's address. */
    size_t size;       /* Of the part that holds `start`, with its literals. */
    int movable;       /* Whether a copy of those bytes would run at another address... */
    size_t alignment;  /* ...that differs from `start` by a multiple of this. */
    int thumb;         /* Whether a pointer to it needs bit 0 set. */
};

/* Finds the function that holds `pc`, which may also be a function pointer. Returns 1, or 0 if
 * there is none. It needs no symbols. */
int truestack_function_at(const void *pc, struct truestack_function *function);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

/* A tail call would take the caller's frame off the stack before it could be seen. So each call is
 * followed by one of these, which the compiler cannot see to do nothing. */
#ifndef TRUESTACK_IMPLEMENTATION
static __inline__ __attribute__((__always_inline__)) int truestack_pass_count(int count)
{
    __asm__ __volatile__("" : "+r"(count));
    return count;
}

static __inline__ __attribute__((__always_inline__)) void *truestack_pass_address(void *address)
{
    __asm__ __volatile__("" : "+r"(address));
    return address;
}

static __inline__ __attribute__((__always_inline__)) void truestack_pass_nothing(int nothing)
{
    __asm__ __volatile__("" : : "r"(nothing) : "memory");
}

#define truestack_backtrace(...) truestack_pass_count(truestack_backtrace(__VA_ARGS__))
#define truestack_backtrace_checked(...)                                                           \
    truestack_pass_count(truestack_backtrace_checked(__VA_ARGS__))
#define truestack_return_address(...) truestack_pass_address(truestack_return_address(__VA_ARGS__))
#define truestack_print_backtrace(...)                                                             \
    truestack_pass_nothing((truestack_print_backtrace(__VA_ARGS__), 0))
#endif

#endif
