/* Signal frames, longjmp, coroutines and threads. */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdlib.h>
#include <ucontext.h>

#define KEEP __attribute__((noinline))

static volatile int sink;
static sigjmp_buf escape;
static char signal_stack[1 << 16];

KEEP static void work(void)
{
    for (int i = 0; i < 50; i++)
        sink++;
}

KEEP static void handler_inner(int signal)
{
    work();
    sink = signal;
}

KEEP static void handler_outer(int signal, siginfo_t *information, void *context)
{
    raise(SIGUSR2);
    sink = signal + !information + !context;
}

KEEP static void handler_escaping(int signal)
{
    work();
    siglongjmp(escape, signal);
}

/* Built with optimisation, it faults at its first instruction. */
KEEP static int fault_at_entry(const volatile int *nowhere)
{
    return *nowhere; /* NOLINT(clang-analyzer-core.NullDereference) */
}

KEEP static void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else if (sink >= 0)
        siglongjmp(escape, 1);
    sink++;
}

#ifdef __GLIBC__
static ucontext_t scheduler, coroutine;
static char coroutine_stack[1 << 16];

KEEP static void coroutine_body(void)
{
    for (;;) {
        work();
        swapcontext(&coroutine, &scheduler);
    }
}

KEEP static void switch_stacks(void)
{
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof coroutine_stack};
    makecontext(&coroutine, coroutine_body, 0);
    for (int i = 0; i < 3; i++)
        swapcontext(&scheduler, &coroutine);
}
#endif

KEEP static void *thread_body(void *unused)
{
    work();
    return unused;
}

int main(void)
{
    static const int *volatile nowhere;
    pthread_t thread;
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(
        SIGUSR1,
        &(struct sigaction){.sa_sigaction = handler_outer, .sa_flags = SA_ONSTACK | SA_SIGINFO},
        NULL);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = handler_inner}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler_escaping}, NULL);
    raise(SIGUSR2);
    raise(SIGUSR1);
    if (!sigsetjmp(escape, 1))
        sink = fault_at_entry(nowhere);
    if (!sigsetjmp(escape, 0))
        descend(5);
#ifdef __GLIBC__
    switch_stacks();
#endif
#ifdef __i386__
    (void)thread; /* QEMU 7.2 hangs on threads. */
    return thread_body(NULL) != NULL;
#else
    return pthread_create(&thread, NULL, thread_body, NULL) || pthread_join(thread, NULL);
#endif
}
