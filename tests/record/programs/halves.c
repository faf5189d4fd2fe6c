/* halves HOW COUNT SECONDS [LEVELS]: does COUNT pieces of work of SECONDS each in `second`, under
 * LEVELS frames of 1 KB, and as much in `first`. Prints the CPU time of each by its own clock. */
#include "work.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static _Atomic long *spent_ns; /* Shared with child processes. */
static double each, rounds_per_second;
static int levels;
static void (*work)(double seconds);
static pthread_barrier_t start;

static KEEP void spin(double seconds)
{
    for (long i = (long)(seconds * rounds_per_second); i > 0; i--)
        __asm__ volatile("");
}

static KEEP void read_zeroes(double seconds)
{
    static char block[1 << 20];
    int zeroes = open("/dev/zero", O_RDONLY);
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds;
         seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;)
        if (read(zeroes, block, sizeof block) != sizeof block)
            abort();
    close(zeroes);
}

static KEEP void fault_pages(double seconds)
{
    enum { SIZE = 1 << 20, PAGE = 4096 };
    for (double end = seconds_on(CLOCK_THREAD_CPUTIME_ID) + seconds;
         seconds_on(CLOCK_THREAD_CPUTIME_ID) < end;) {
        volatile char *pages =
            mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int at = 0; at < SIZE; at += PAGE)
            pages[at] = 1;
        munmap((void *)pages, SIZE);
    }
}

#define PART(name, index, doing)                                                                   \
    static KEEP void name(double seconds)                                                          \
    {                                                                                              \
        double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);                                       \
        doing(seconds);                                                                            \
        spent_ns[index] += (long)((seconds_on(CLOCK_THREAD_CPUTIME_ID) - before) * 1e9);           \
    }
PART(first, 0, spin)
PART(second, 1, work)

static KEEP void *under_frames(void *left)
{
    volatile char frame[FRAME_BYTES];
    frame[0] = 0;
    if ((long)left < levels)
        under_frames((char *)left + 1);
    else
        second(each);
    frame[1] = frame[0];
    return NULL;
}

static void *in_crowd(void *unused)
{
    pthread_barrier_wait(&start);
    return under_frames(unused);
}

static void run_crowd(int count)
{
    pthread_t *threads = calloc(count, sizeof *threads);
    pthread_barrier_init(&start, NULL, count);
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, in_crowd, NULL);
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    free(threads);
    first(count * each);
}

static void run_piece(const char *how)
{
    pthread_t thread;
    if (!strcmp(how, "threads")) {
        pthread_create(&thread, NULL, under_frames, NULL);
        pthread_join(thread, NULL);
    } else if (strcmp(how, "processes") != 0) {
        under_frames(NULL);
    } else if (fork()) {
        wait(NULL);
    } else {
        _exit(under_frames(NULL) != NULL);
    }
}

/* HOW is threads, processes, crowd, calls or faults. */
int main(int count, char **arguments)
{
    const char *how = arguments[1];
    int pieces = (int)argument(count, arguments, 2, 100);
    each = argument(count, arguments, 3, 0.01);
    levels = (int)argument(count, arguments, 4, 0);
    work = !strcmp(how, "calls") ? read_zeroes : !strcmp(how, "faults") ? fault_pages : spin;
    spent_ns =
        mmap(NULL, 2 * sizeof *spent_ns, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    rounds_per_second = 1e9;
    double before = seconds_on(CLOCK_THREAD_CPUTIME_ID);
    spin(0.01);
    rounds_per_second *= 0.01 / (seconds_on(CLOCK_THREAD_CPUTIME_ID) - before);

    if (!strcmp(how, "crowd"))
        run_crowd(pieces);
    for (int i = 0; i < pieces && strcmp(how, "crowd") != 0; i++) {
        run_piece(how);
        first(each);
    }
    printf("first %f\nsecond %f\n", (double)spent_ns[0] / 1e9, (double)spent_ns[1] / 1e9);
    return 0;
}
