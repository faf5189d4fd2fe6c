/* subject SCENE [ARGUMENT...]: one small program for each of the recorder's tests. */
#include "work.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define AFTER() __asm__ volatile("") /* Keeps the call before it from being a jump. */

static volatile sig_atomic_t caught;

static void count_signal(int signal)
{
    (void)signal;
    caught++;
}

static void say(const char *text)
{
    puts(text);
    fflush(stdout);
}

static KEEP int shallow(char **arguments)
{
    burn(strtod(arguments[0], NULL));
    return 0;
}

static KEEP int deep(char **arguments)
{
    burn_deep(strtod(arguments[0], NULL));
    return 0;
}

static KEEP int holed(char **arguments)
{
    volatile char untouched[48 << 10];
    burn(0.02);
    untouched[0] = 0;
    burn(strtod(arguments[0], NULL));
    return untouched[0];
}

static KEEP void recurse(long levels)
{
    if (levels)
        recurse(levels - 1);
    else
        burn(0.3);
    AFTER();
}

static KEEP void *million(void *unused)
{
    recurse(1000000);
    AFTER();
    return unused;
}

static int very_deep(char **arguments)
{
    pthread_attr_t large;
    pthread_t thread;
    pthread_attr_init(&large);
    pthread_attr_setstacksize(&large, 64 << 20);
    pthread_create(&thread, &large, million, arguments);
    return pthread_join(thread, NULL);
}

/* A thread with a deep stack replaces the whole process. */
static void *exec_from_thread(void *arguments)
{
    burn_deep(0.1);
    execv(*(char **)arguments, arguments);
    exit(3);
}

static int deep_then_exec(char **arguments)
{
    pthread_t thread;
    pthread_create(&thread, NULL, exec_from_thread, arguments);
    return pthread_join(thread, NULL);
}

static int deep_then_fork(char **arguments)
{
    int status;
    burn_deep(0.1);
    if (!fork())
        _exit(execv(arguments[0], arguments));
    return wait(&status) < 0 || status;
}

static KEEP int plugins(char **arguments)
{
    for (; *arguments; arguments += 2) {
        void *library = dlopen(arguments[0], RTLD_NOW);
        void (*work)(void) = (void (*)(void))dlsym(library, arguments[1]);
        printf("%p\n", (void *)work);
        work();
        dlclose(library);
    }
    return 0;
}

static KEEP int crash(char **arguments)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    burn_deep(0.1);
    return raise(SIGSEGV) + !arguments;
}

/* Counts the SIGINTs that come while it works, and a little after. */
static int count_interrupts(char **arguments)
{
    signal(SIGINT, count_signal);
    burn_deep(0.05);
    say("ready");
    while (!caught)
        burn_deep(0.01);
    burn_deep(0.1);
    printf("%d\n", caught);
    return 7 + !arguments;
}

static int keep_continue_pending(char **arguments)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGCONT);
    signal(SIGCONT, count_signal);
    burn_deep(0.05);
    sigprocmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGCONT);
    burn_deep(0.05);
    sigprocmask(SIG_UNBLOCK, &set, NULL);
    burn_deep(0.2);
    return caught != 1 || !arguments;
}

static KEEP int forever(char **arguments)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    int levels = arguments[0] ? 0 : DEEP_BYTES / FRAME_BYTES;
    descend(levels, 0.03);
    printf("%d\n", getpid());
    fflush(stdout);
    for (;;)
        descend(levels, 1);
    return 0;
}

static KEEP void *nap(void *unused)
{
    struct rusage before, after;
    double start = seconds_on(CLOCK_MONOTONIC);
    getrusage(RUSAGE_THREAD, &before);
    usleep(400000);
    getrusage(RUSAGE_THREAD, &after);
    printf("%f %ld\n", seconds_on(CLOCK_MONOTONIC) - start, after.ru_nvcsw - before.ru_nvcsw);
    return unused;
}

static int nap_and_work(char **arguments)
{
    pthread_t thread;
    pthread_create(&thread, NULL, nap, arguments);
    burn(0.1);
    return pthread_join(thread, NULL);
}

static KEEP int touch_pages(char **arguments)
{
    long count = strtol(arguments[0], NULL, 10), size = sysconf(_SC_PAGESIZE);
    volatile char *pages =
        mmap(NULL, count * size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise((void *)pages, count * size, MADV_NOHUGEPAGE);
    for (long i = 0; i < count; i++) {
        pages[i * size] = 1;
        if (i % 16 == 0)
            usleep(100);
    }
    return 0;
}

static int in_kernel(char **arguments)
{
    static char block[1 << 20];
    FILE *zeroes = fopen("/dev/zero", "r");
    while (seconds_on(CLOCK_THREAD_CPUTIME_ID) < strtod(arguments[0], NULL))
        if (read(fileno(zeroes), block, sizeof block) != sizeof block)
            return 1;
    return fclose(zeroes);
}

/* As a crash reporter does. It makes the call by its number, which leaves no sign in the file. */
static int traced_by_child(char **arguments)
{
    int status;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    burn_deep(0.1);
    if (!fork())
        _exit(syscall(SYS_ptrace, PTRACE_SEIZE, getppid(), 0, 0) != 0);
    return wait(&status) < 0 || status || !arguments;
}

static void *outlive_main(void *arguments)
{
    forever(arguments);
    return NULL;
}

static int without_main(char **arguments)
{
    pthread_t thread;
    pthread_create(&thread, NULL, outlive_main, arguments);
    pthread_exit(NULL);
}

static int show_user(char **arguments)
{
    printf("%d %s\n", geteuid(), arguments[0]);
    return 0;
}

static int leak(char **arguments)
{
    burn_deep(0.1);
    for (int i = 0; i < 10; i++)
        arguments[0] = malloc(100); // NOLINT(clang-analyzer-unix.Malloc): the point of the scene
    return 0;
}

#define SCENE(name)                                                                                \
    {                                                                                              \
#name, name                                                                                \
    }

int main(int count, char **arguments)
{
    static const struct {
        const char *name;
        int (*play)(char **arguments);
    } scenes[] = {
        SCENE(shallow),
        SCENE(deep),
        SCENE(holed),
        SCENE(very_deep),
        SCENE(deep_then_exec),
        SCENE(deep_then_fork),
        SCENE(plugins),
        SCENE(crash),
        SCENE(count_interrupts),
        SCENE(keep_continue_pending),
        SCENE(forever),
        SCENE(nap_and_work),
        SCENE(touch_pages),
        SCENE(in_kernel),
        SCENE(show_user),
        SCENE(leak),
        SCENE(traced_by_child),
        SCENE(without_main),
    };
    for (size_t i = 0; count > 1 && i < sizeof scenes / sizeof *scenes; i++)
        if (strcmp(arguments[1], scenes[i].name) == 0)
            exit(scenes[i].play(arguments + 2));
    return 2;
}
