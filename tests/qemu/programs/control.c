/* Each way of passing control, with call counts that are plain from the source.
 * Usage: control SCENARIO [WARM-UP ROUNDS] */
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))

enum { STACK_SIZE = 1 << 16 };

static volatile int sink;

int in_library(int (*callback)(void));

KEEP int leaf(void)
{
    return sink + 1;
}

/* Called by whoever has control after something unusual, to show who the tracer thinks that is. */
KEEP void mark(void)
{
    sink = 0;
}

KEEP void warm_up(long rounds)
{
    for (long i = 0; i < rounds; i++)
        sink = 0;
}

/* The m == 0 case needs no frame. */
KEEP __attribute__((optimize("no-optimize-sibling-calls"))) long ackermann(long m, long n)
{
    if (__builtin_expect(m == 0, 1))
        return n + 1;
    return ackermann(m - 1, n ? ackermann(m, n - 1) : 1);
}

KEEP int is_odd(int n);

KEEP int is_even(int n)
{
    return n ? is_odd(n - 1) : 1;
}

KEEP int is_odd(int n)
{
    return n ? is_even(n - 1) : 0;
}

KEEP int dispatch(int choice, int size)
{
    volatile char room[size];
    room[0] = 0;
    switch (choice) {
    case 0:
        return leaf() + room[0];
    case 1:
        return sink * 3;
    case 2:
        return leaf() * 5;
    case 3:
        return sink ^ 9;
    case 4:
        return leaf() - 7;
    case 5:
        return sink << 3;
    default:
        return 0;
    }
}

KEEP void plain(void)
{
    sink = (int)ackermann(2, 3);
    sink = is_even(100000);
    for (int i = 0; i < 12; i++)
        sink = dispatch(i % 6, 100 + i);
    for (int i = 0; i < 3; i++)
        sink = in_library(leaf);
}

static jmp_buf escape;

KEEP void descend(int depth)
{
    if (depth == 3 && setjmp(escape)) {
        mark();
        return;
    }
    if (!depth)
        longjmp(escape, 1);
    descend(depth - 1);
    sink = leaf();
}

KEEP void jumps(void)
{
    volatile unsigned char room[sink + 3000];
    for (int i = 0; i < 4; i++)
        descend(5);
    room[0] = 0;
    sink = room[0];
}

KEEP void under_array(int jump)
{
    volatile unsigned char room[sink + 3000];
    room[0] = 0;
    if (jump)
        descend(5);
    sink = room[0];
}

/* By the second call its code is not new, so the plugin does not see where the array leaves sp. */
KEEP void late_escape(void)
{
    under_array(0);
    warm_up(20000000);
    under_array(1);
}

static ucontext_t home, contexts[2];

KEEP void pause_in(int index)
{
    swapcontext(&contexts[index], &home);
    sink = 0;
}

KEEP void producer(void)
{
    for (;;) {
        pause_in(0);
        sink = leaf();
    }
}

KEEP void consumer(void)
{
    for (int i = 0; i < 5; i++) {
        pause_in(1);
        mark();
    }
    sink = 0;
}

KEEP void coroutines(void)
{
    static char stacks[2][STACK_SIZE];
    for (int i = 0; i < 2; i++) {
        getcontext(&contexts[i]);
        contexts[i].uc_stack = (stack_t){.ss_sp = stacks[i], .ss_size = STACK_SIZE};
        contexts[i].uc_link = &home;
        makecontext(&contexts[i], i ? consumer : producer, 0);
    }
    for (int i = 0; i < 12; i++)
        swapcontext(&home, &contexts[i % 2]);
    mark();
    sink = 0;
}

static sigjmp_buf rescue;
static volatile int *guarded;
static void (*volatile chained)(int);

KEEP void on_user(int number)
{
    sink = leaf() + number;
}

KEEP void on_fault(int number)
{
    mprotect((void *)guarded, 1, PROT_READ | PROT_WRITE);
    sink = number;
}

KEEP void on_escape(int number)
{
    siglongjmp(rescue, number);
}

KEEP int touch(void)
{
    *guarded = 1;
    return sink * 7 + 3;
}

KEEP void signals(void)
{
    static char stack[STACK_SIZE];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    signal(SIGUSR1, chained = on_user);
    sigaction(SIGUSR2, &(struct sigaction){.sa_handler = on_escape, .sa_flags = SA_ONSTACK}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault}, NULL);
    guarded = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (volatile int i = 0; i < 3; i++) {
        raise(SIGUSR1);
        chained(0);
        if (!sigsetjmp(rescue, 1))
            raise(SIGUSR2);
        mark();
        mprotect((void *)guarded, 1, PROT_NONE);
        sink = touch();
    }
}

KEEP void no_fault(void)
{
    static int word;
    guarded = &word;
    for (int i = 0; i < 3; i++)
        sink = touch();
}

static volatile int ticks;

KEEP void on_tick(int number)
{
    ticks += !!number;
}

/* Prints how many rounds and signals there were. */
KEEP void timers(void)
{
    static int (*volatile through)(void) = leaf;
    struct itimerval often = {{0, 200}, {0, 200}};
    long rounds = 0;
    signal(SIGALRM, on_tick);
    setitimer(ITIMER_REAL, &often, NULL);
    for (; ticks < 100; rounds++)
        sink = (int)ackermann(1, 1) + through();
    signal(SIGALRM, SIG_IGN);
    printf("%ld %d\n", rounds, ticks);
}

KEEP void *worker(void *argument)
{
    for (int i = 0; i < 50000; i++)
        leaf();
    return argument;
}

KEEP void threads(void)
{
    pthread_t ids[4];
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 4; i++)
            pthread_create(&ids[i], NULL, worker, NULL);
        for (int i = 0; i < 4; i++)
            pthread_join(ids[i], NULL);
    }
    sink = 0;
}

KEEP void migrant(void)
{
    for (;;) {
        pause_in(0);
        mark();
    }
}

KEEP void *host(void *finished)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    for (int i = 0; i < 200; i++) {
        pthread_mutex_lock(&turn);
        swapcontext(&home, &contexts[0]);
        pthread_mutex_unlock(&turn);
        sched_yield();
    }
    return finished;
}

/* One coroutine, which each of two threads resumes by turns. */
KEEP void migrates(void)
{
    static char stack[STACK_SIZE];
    pthread_t other;
    getcontext(&contexts[0]);
    contexts[0].uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&contexts[0], migrant, 0);
    pthread_create(&other, NULL, host, NULL);
    host(NULL);
    pthread_join(other, NULL);
}

/* Runs long enough to fill the tracer's backlog, once it has been told to. */
KEEP void outlives(void)
{
    puts("ready");
    fflush(stdout);
    getchar();
    warm_up(10000000);
    puts("done");
}

KEEP int split(void)
{
    return fork() == 0;
}

/* The last child outlives its parent. */
KEEP void forks(void)
{
    for (int i = 0; i < 3; i++) {
        if (split()) {
            usleep(i == 2 ? 50000 : 0);
            mark();
            _exit(0);
        }
        if (i < 2)
            wait(NULL);
    }
    sink = leaf();
}

KEEP void forks_with_coroutine(void)
{
    static char stack[STACK_SIZE];
    getcontext(&contexts[1]);
    contexts[1].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    makecontext(&contexts[1], consumer, 0);
    swapcontext(&home, &contexts[1]);
    if (split()) {
        swapcontext(&home, &contexts[1]);
        _exit(0);
    }
    wait(NULL);
}

KEEP void crashes(void)
{
    for (int i = 0; i < 1000; i++)
        leaf();
    raise(SIGKILL);
}

KEEP void execs(void)
{
    execl("/no/such/program", "none", NULL);
    sink = leaf();
    execl("/bin/sh", "sh", "-c", "exit 7", NULL);
}

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"plain", plain},           {"jumps", jumps},
        {"coroutines", coroutines}, {"signals", signals},
        {"timers", timers},         {"threads", threads},
        {"no_fault", no_fault},     {"forks", forks},
        {"crashes", crashes},       {"forks_with_coroutine", forks_with_coroutine},
        {"execs", execs},           {"migrates", migrates},
        {"outlives", outlives},     {"late_escape", late_escape},
    };
    warm_up(count > 2 ? atol(arguments[2]) : 0);
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        if (strstr(arguments[1], scenarios[i].name))
            scenarios[i].run();
    return 0;
}
