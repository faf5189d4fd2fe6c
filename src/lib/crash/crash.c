/* The crash reporter. Preloaded, it prints the stack on a fatal signal and lets the signal kill. */
#include "truestack.h"

#include "lib/analyser.h"
#include "lib/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <threads.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* The program's own handlers that ask for an alternate stack get this one too, where before they
 * had the thread's. It is only address space until it is used. */
enum { STACK_SIZE = 256 << 10, GUARD_SIZE = 64 << 10 };

static const char *const fatal_signals[] = {
    [SIGSEGV] = "SIGSEGV", [SIGBUS] = "SIGBUS",   [SIGILL] = "SIGILL", [SIGFPE] = "SIGFPE",
    [SIGABRT] = "SIGABRT", [SIGTRAP] = "SIGTRAP", [SIGSYS] = "SIGSYS"};

static void print_heading(int number, const siginfo_t *info)
{
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    struct ts_text text = {.descriptor = STDERR_FILENO};
    ts_text_add(&text, "truestack: ");
    ts_text_add(&text, fatal_signals[number]);
    if (info->si_code > 0 && info->si_code != SI_KERNEL) {
        ts_text_add(&text, " at address ");
        ts_text_add_number(&text, (uintptr_t)info->si_addr, 16, 1);
    }
    ts_text_add(&text, " in thread ");
    ts_text_add_number(&text, (uint64_t)gettid(), 10, 1);
    ts_text_add(&text, " (");
    ts_text_add(&text, thread);
    ts_text_add(&text, ")");
    ts_text_end_line(&text);
}

static void report(int number, siginfo_t *info, void *context)
{
    /* The first thread to crash ends the process. A child of fork may inherit its parent's claim.
     */
    static _Atomic pid_t reporting;
    if (atomic_exchange(&reporting, getpid()) == getpid())
        for (;;)
            sleep(1);
    print_heading(number, info);
    truestack_print_backtrace_from(context, STDERR_FILENO);

    /* It is delivered as the handler returns, so a core file has the registers of the fault. */
    signal(number, SIG_DFL);
    sigdelset(&((ucontext_t *)context)->uc_sigmask, number);
    raise(number);
}

/* A new thread's work, kept at the top of its alternate stack until it begins. */
struct start {
    void *(*posix)(void *argument);
    thrd_start_t standard;
    void *argument;
};

static pthread_key_t stack_key;
static bool has_stack_key;

static struct start *stack_create(void)
{
    char *memory = mmap(NULL, STACK_SIZE, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    mprotect(memory, GUARD_SIZE, PROT_NONE);
    return (struct start *)(memory + STACK_SIZE) - 1;
}

static char *bottom_of(struct start *stack)
{
    return (char *)(stack + 1) - STACK_SIZE + GUARD_SIZE;
}

static void stack_destroy(void *stack)
{
    stack_t current;
    sigaltstack(NULL, &current);
    if (current.ss_sp != bottom_of(stack) ||
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL) == 0)
        munmap(bottom_of(stack) - GUARD_SIZE, STACK_SIZE);
}

/* A handler cannot run on a stack that has overflowed. */
static struct start adopt_stack(struct start *stack)
{
    struct start start = *stack;
    stack_t current;
    pthread_setspecific(stack_key, stack);
    if (sigaltstack(NULL, &current) == 0 && current.ss_flags & SS_DISABLE)
        sigaltstack(&(stack_t){.ss_sp = bottom_of(stack), .ss_size = STACK_SIZE - GUARD_SIZE},
                    NULL);
    return start;
}

static void *begin_posix_thread(void *stack)
{
    struct start start = adopt_stack(stack);
    return start.posix(start.argument);
}

static int begin_standard_thread(void *stack)
{
    struct start start = adopt_stack(stack);
    return start.standard(start.argument);
}

/* dlsym takes the loader's lock, which making a thread must not need, so it is asked only once. */
static void *next_definition(const char *name, void *_Atomic *known)
{
    if (!*known)
        *known = dlsym(RTLD_NEXT, name);
    return *known;
}

static void *_Atomic posix_creator, *_Atomic standard_creator;

static struct start *stack_for(struct start start)
{
    struct start *stack = has_stack_key ? stack_create() : NULL;
    if (stack)
        *stack = start;
    return stack;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                            void *(*function)(void *), void *argument)
{
    __typeof__(pthread_create) *create = next_definition("pthread_create", &posix_creator);
    struct start *stack = stack_for((struct start){.posix = function, .argument = argument});
    if (!stack)
        return create(thread, attributes, function, argument);
    int error = create(thread, attributes, begin_posix_thread, stack);
    if (error)
        stack_destroy(stack);
    return error;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
EXPORTED int thrd_create(thrd_t *thread, thrd_start_t function, void *argument)
{
    __typeof__(thrd_create) *create = next_definition("thrd_create", &standard_creator);
    struct start *stack = stack_for((struct start){.standard = function, .argument = argument});
    if (!stack)
        return create(thread, function, argument);
    int result = create(thread, begin_standard_thread, stack);
    if (result != thrd_success)
        stack_destroy(stack);
    return result;
}

/* A signal that is ignored, or already has a handler, is left as it is. */
__attribute__((constructor)) static void install(void)
{
    int error = errno;
    struct sigaction action = {.sa_sigaction = report, .sa_flags = SA_SIGINFO | SA_ONSTACK}, old;
    sigfillset(&action.sa_mask);
    for (int number = 0; number < (int)TS_COUNT(fatal_signals); number++)
        if (fatal_signals[number] && sigaction(number, NULL, &old) == 0 &&
            old.sa_handler == SIG_DFL)
            sigaction(number, &action, NULL);
    has_stack_key = pthread_key_create(&stack_key, stack_destroy) == 0;
    struct start *stack = stack_for((struct start){0});
    if (stack)
        adopt_stack(stack);
    next_definition("pthread_create", &posix_creator);
    next_definition("thrd_create", &standard_creator);
    ts_analyser_reserve();
    errno = error;
}
