/* Control flow that is not a tidy nest of calls and returns. */
#include "x86_cases.h"

#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

enum { ROUNDS = 10, STACK_SIZE = 1 << 16, COROUTINES = 3 };

KEEP long ackermann(long m, long n)
{
    long result = !m ? n + 1 : ackermann(m - 1, n ? ackermann(m, n - 1) : 1);
    NO_TAIL();
    return result;
}

KEEP void case_ackermann(void)
{
    CHECK(ackermann(3, 5) == 253);
}

void even(long steps);
ASM_FUNCTION(even, "dec %rdi; jnz odd; ret");
ASM_FUNCTION(odd, "dec %rdi; jmp even");

KEEP void case_tail_cycle(void)
{
    even(1000001);
    NO_TAIL();
}

/* An interpreter whose every operation jumps to the next. */
typedef long operation(const unsigned char *code, long value);
extern operation *const operations[];
#ifdef __clang__
#define NEXT(code, value) __attribute__((musttail)) return operations[*(code)](code, value)
#else
#define NEXT(code, value) return operations[*(code)](code, value)
#endif

KEEP long op_add(const unsigned char *code, long value)
{
    NEXT(code + 1, value + 3);
}

KEEP long op_subtract(const unsigned char *code, long value)
{
    NEXT(code + 1, value - 1);
}

KEEP long op_repeat(const unsigned char *code, long value)
{
    code += value < 20000 ? -2 : 1;
    NEXT(code, value);
}

KEEP long op_stop(const unsigned char *code, long value)
{
    return value + *code;
}

operation *const operations[] = {op_stop, op_add, op_subtract, op_repeat};

KEEP void case_interpreter(void)
{
    static const unsigned char code[] = {1, 2, 3, 0};
    CHECK(op_add(code, 0) == 20000);
}

static sigjmp_buf escape;

KEEP void dive(int depth)
{
    work(1);
    if (depth > 0)
        dive(depth - 1);
    else if (!depth)
        siglongjmp(escape, 1);
    NO_TAIL();
}

KEEP void case_longjmp(void)
{
    for (volatile int i = 0; i < ROUNDS; i++) {
        if (!sigsetjmp(escape, 0))
            dive(99);
        work(100000);
    }
}

/* Its sp at the longjmp is no longer the one that it comes back with. */
KEEP void grow_and_dive(int size)
{
    if (!sigsetjmp(escape, 0)) {
        __asm__ volatile("" : : "r"(__builtin_alloca(size)) : "memory");
        dive(3);
    }
    work(100000);
    NO_TAIL();
}

KEEP void case_longjmp_past_alloca(void)
{
    for (int i = 0; i < ROUNDS; i++)
        grow_and_dive(1 << 2 * i);
}

KEEP void escaping_handler(int signal)
{
    dive(signal ? 29 : -1);
    NO_TAIL();
}

KEEP void raiser(void)
{
    raise(SIGUSR1);
    NO_TAIL();
}

/* The handler's stack lies inside the frame that it jumps back to. */
KEEP void case_longjmp_from_handler(void)
{
    char stack[STACK_SIZE];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = escaping_handler, .sa_flags = SA_ONSTACK},
              NULL);
    for (volatile int i = 0; i < ROUNDS; i++) {
        if (!sigsetjmp(escape, 1))
            raiser();
        work(100000);
    }
}

KEEP void working_handler(int signal)
{
    work(signal ? 1000 : 1);
    NO_TAIL();
}

KEEP void case_handler(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = working_handler}, NULL);
    for (int i = 0; i < ROUNDS; i++)
        raiser();
}

/* Each kind of coroutine runs these bodies, which yield from inside the same function. */
static void (*switch_to)(int from, int to);
static int running;

KEEP void pause_coroutine(void)
{
    switch_to(running, 0);
    NO_TAIL();
}

KEEP void light_body(void)
{
    for (;;) {
        work(1000);
        pause_coroutine();
    }
}

KEEP void heavy_body(void)
{
    for (;;) {
        work(50000);
        pause_coroutine();
    }
}

static void (*const bodies[COROUTINES])(void) = {NULL, light_body, heavy_body};

KEEP void schedule(void)
{
    for (int i = 0; i < ROUNDS; i++)
        for (running = 1; running < COROUTINES; running++)
            switch_to(0, running);
}

static ucontext_t contexts[COROUTINES];

KEEP void switch_by_context(int from, int to)
{
    swapcontext(&contexts[from], &contexts[to]);
    NO_TAIL();
}

static void make_contexts(char *stacks)
{
    for (int i = 1; i < COROUTINES; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks + i * STACK_SIZE, .ss_size = STACK_SIZE};
        makecontext(&contexts[i], bodies[i], 0);
    }
    switch_to = switch_by_context;
}

static _Alignas(16) char stacks[COROUTINES + 1][STACK_SIZE];

KEEP void case_swapcontext(void)
{
    make_contexts(stacks[0]);
    schedule();
    NO_TAIL();
}

KEEP void case_stacks_in_a_frame(void)
{
    char inner_stacks[COROUTINES * STACK_SIZE];
    make_contexts(inner_stacks);
    schedule();
    NO_TAIL();
}

static void *schedule_in_thread(void *unused)
{
    schedule();
    return unused;
}

KEEP void case_migration(void)
{
    make_contexts(stacks[0]);
    for (int i = 0; i < 2; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, schedule_in_thread, NULL);
        pthread_join(thread, NULL);
    }
}

#define PUSH_ALL "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
#define POP_ALL "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n"
enum { SAVED_REGISTERS = 6 };
typedef void switcher(void **from, void **to);
switcher swap_and_return, swap_and_jump;
ASM_FUNCTION(swap_and_return, PUSH_ALL "mov %rsp, (%rdi); mov (%rsi), %rsp\n" POP_ALL "ret");
ASM_FUNCTION(swap_and_jump,
             PUSH_ALL "mov %rsp, (%rdi); mov (%rsi), %rsp\n" POP_ALL "pop %r8; jmp *%r8");

static switcher *swap;
static void *stack_pointers[COROUTINES];

KEEP void switch_by_hand(int from, int to)
{
    swap(&stack_pointers[from], &stack_pointers[to]);
    NO_TAIL();
}

static void run_by_hand(switcher *how)
{
    for (int i = 1; i < COROUTINES; i++) {
        void **top = (void **)stacks[i + 1] - 2;
        *top = (void *)bodies[i];
        stack_pointers[i] = top - SAVED_REGISTERS;
    }
    swap = how;
    switch_to = switch_by_hand;
    schedule();
    NO_TAIL();
}

KEEP void case_switch_by_return(void)
{
    run_by_hand(swap_and_return);
}

KEEP void case_switch_by_jump(void)
{
    run_by_hand(swap_and_jump);
}

/* Both bodies run on one stack, and the scheduler copies them in and out of it. */
KEEP void switch_on_shared_stack(int from, int to)
{
    static char copies[COROUTINES][STACK_SIZE];
    if (to && !stack_pointers[to]) {
        void **top = (void **)stacks[1] - 2;
        *top = (void *)bodies[to];
        stack_pointers[to] = top - SAVED_REGISTERS;
    } else if (to) {
        memcpy(stacks[0], copies[to], STACK_SIZE);
    }
    swap_and_return(&stack_pointers[from], &stack_pointers[to]);
    if (to)
        memcpy(copies[to], stacks[0], STACK_SIZE);
    NO_TAIL();
}

KEEP void case_shared_stack(void)
{
    switch_to = switch_on_shared_stack;
    schedule();
    NO_TAIL();
}

static jmp_buf buffers[COROUTINES];
static int started[COROUTINES] = {1};
void start_on(void *stack, void (*body)(void));
ASM_FUNCTION(start_on, "mov %rdi, %rsp; call *%rsi; ud2");

KEEP void switch_by_longjmp(int from, int to)
{
    if (_setjmp(buffers[from]))
        return;
    if (!started[to]++)
        start_on(stacks[to + 1], bodies[to]);
    _longjmp(buffers[to], 1);
}

KEEP void case_switch_by_longjmp(void)
{
    switch_to = switch_by_longjmp;
    schedule();
    NO_TAIL();
}

KEEP void short_body(void)
{
    work(1000);
    NO_TAIL();
}

KEEP void case_coroutines_that_end(void)
{
    for (int i = 0; i < ROUNDS; i++) {
        getcontext(&contexts[1]);
        contexts[1].uc_stack = (stack_t){.ss_sp = stacks[1], .ss_size = STACK_SIZE};
        contexts[1].uc_link = &contexts[0];
        makecontext(&contexts[1], short_body, 0);
        swapcontext(&contexts[0], &contexts[1]);
        work(100000);
    }
}

void call_on(void *stack, void (*body)(void));
ASM_FUNCTION(call_on, "push %rbx; mov %rsp, %rbx; mov %rdi, %rsp; call *%rsi\n"
                      "mov %rbx, %rsp; pop %rbx; ret");

KEEP void case_borrowed_stack(void)
{
    for (int i = 0; i < ROUNDS; i++)
        call_on(stacks[1], short_body);
}

KEEP void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        work(1000);
    NO_TAIL();
}

KEEP void case_deep(void)
{
    descend(100000);
    NO_TAIL();
}

KEEP __attribute__((cold)) void complain(void)
{
    work(1);
    NO_TAIL();
}

KEEP int has_cold_part(int value)
{
    if (value % 2) {
        complain();
        work(value);
        return value * 3;
    }
    return value;
}

KEEP void case_cold_part(void)
{
    for (int i = 0; i < ROUNDS; i++)
        CHECK(has_cold_part(i) >= 0);
}

KEEP int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

KEEP void case_library(void)
{
    char words[64][4];
    for (int i = 0; i < 64; i++)
        snprintf(words[i], sizeof words[i], "%d", i * 37 % 64);
    qsort(words, 64, sizeof *words, compare);
    CHECK(!strcmp(words[63], "9"));
}

int main(int count, char **arguments)
{
    static const struct test_case cases[] = {
        {"ackermann", case_ackermann},
        {"tail_cycle", case_tail_cycle},
        {"interpreter", case_interpreter},
        {"longjmp", case_longjmp},
        {"longjmp_from_handler", case_longjmp_from_handler},
        {"longjmp_past_alloca", case_longjmp_past_alloca},
        {"handler", case_handler},
        {"swapcontext", case_swapcontext},
        {"stacks_in_a_frame", case_stacks_in_a_frame},
        {"migration", case_migration},
        {"switch_by_return", case_switch_by_return},
        {"shared_stack", case_shared_stack},
        {"switch_by_jump", case_switch_by_jump},
        {"switch_by_longjmp", case_switch_by_longjmp},
        {"coroutines_that_end", case_coroutines_that_end},
        {"borrowed_stack", case_borrowed_stack},
        {"deep", case_deep},
        {"cold_part", case_cold_part},
        {"library", case_library},
        {0},
    };
    return run_case(cases, arguments[count > 1]);
}
