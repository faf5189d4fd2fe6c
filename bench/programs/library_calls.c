/* library_calls CALL truestack|peer SIZE TURNS: makes one call of the library, or its peer's, TURNS
 * times. SIZE is the depth of the stack, or for function_at how many of libc's addresses are asked.
 */
#define _GNU_SOURCE
#define UNW_LOCAL_ONLY
#include <execinfo.h>
#include <fcntl.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <truestack.h>

enum { CAPACITY = 4096, SPACING = 97 };

static void *frames[CAPACITY];
static ucontext_t context;
static int size, sink, turn;

static int our_backtrace(void)
{
    return truestack_backtrace(frames, CAPACITY);
}

static int their_backtrace(void)
{
    return unw_backtrace(frames, CAPACITY);
}

static int our_backtrace_from(void)
{
    return truestack_backtrace_from(&context, frames, CAPACITY);
}

static int their_backtrace_from(void)
{
    unw_cursor_t cursor;
    int count = 0;
    unw_init_local2(&cursor, &context, UNW_INIT_SIGNAL_FRAME);
    do
        unw_get_reg(&cursor, UNW_REG_IP, (unw_word_t *)&frames[count++]);
    while (unw_step(&cursor) > 0);
    return count;
}

static int our_return_address(void)
{
    return truestack_return_address((unsigned)size) != NULL;
}

static int their_return_address(void)
{
    return unw_backtrace(frames, size + 2);
}

static int our_print_backtrace(void)
{
    truestack_print_backtrace(sink);
    return 1;
}

static int their_print_backtrace(void)
{
    int count = unw_backtrace(frames, CAPACITY);
    backtrace_symbols_fd(frames, count, sink);
    return count;
}

static const char *address_in_libc(void)
{
    return (const char *)abort + (size_t)(turn % size) * SPACING;
}

static int our_function_at(void)
{
    struct truestack_function function;
    return truestack_function_at(address_in_libc(), &function);
}

static int their_function_at(void)
{
    unw_proc_info_t function;
    return unw_get_proc_info_by_ip(unw_local_addr_space, (unw_word_t)address_in_libc(), &function,
                                   NULL) == 0;
}

static const struct {
    const char *name;
    int (*ours)(void), (*theirs)(void);
} calls[] = {{"backtrace", our_backtrace, their_backtrace},
             {"backtrace_from", our_backtrace_from, their_backtrace_from},
             {"return_address", our_return_address, their_return_address},
             {"print_backtrace", our_print_backtrace, their_print_backtrace},
             {"function_at", our_function_at, their_function_at}};

/* How many of the calls gave an answer. */
__attribute__((noinline)) static int descend(int depth, int (*call)(void), int turns)
{
    volatile int answers = 0;
    if (depth) {
        answers = descend(depth - 1, call, turns);
        return answers;
    }
    getcontext(&context);
    for (turn = 0; turn < turns; turn++)
        answers += call() > 0;
    return answers;
}

int main(int count, char **arguments)
{
    sink = open("/dev/null", O_WRONLY);
    for (size_t i = 0; count == 5 && i < sizeof calls / sizeof *calls; i++) {
        if (strcmp(calls[i].name, arguments[1]) != 0)
            continue;
        size = atoi(arguments[3]);
        int turns = atoi(arguments[4]);
        int depth = calls[i].ours == our_function_at ? 0 : size;
        int (*call)(void) = strcmp(arguments[2], "peer") ? calls[i].ours : calls[i].theirs;
        return descend(depth, call, turns) < turns / 2;
    }
    fputs("Usage: library_calls CALL truestack|peer SIZE TURNS\n", stderr);
    return 2;
}
