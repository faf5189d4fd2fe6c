/* backtraces first truestack|libunwind|glibc: microseconds for the first backtrace of a process.
 * backtraces STACKS: nanoseconds a frame, for each method, over that many different stacks taken in
 * random order. Each stack is 32 functions out of a pool that backtrace.py generates.
 * Each backtrace is timed where it is taken, once, and the cost of the timing is taken off. */
#define UNW_LOCAL_ONLY
#include <dlfcn.h>
#include <libunwind.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <truestack.h>
#include <x86intrin.h>

enum { DEPTH = 32, CAPACITY = 64, ROUNDS = 15, TURNS = 8192 };

typedef int (*method)(void **frames, int capacity);
typedef int (*function)(const unsigned short *path);
extern const function functions[]; /* Each calls the one that the path names. The last is leaf. */
extern const int function_count;

static method chosen;
static int frame_count;
static unsigned long long ticks;

static unsigned long long now(void)
{
    _mm_lfence();
    unsigned long long time = __rdtsc();
    _mm_lfence();
    return time;
}

int leaf(const unsigned short *path)
{
    (void)path;
    void *frames[CAPACITY];
    unsigned long long start = now();
    frame_count = chosen(frames, CAPACITY);
    ticks += now() - start;
    return 0;
}

static int nothing(void **frames, int capacity)
{
    (void)frames;
    return capacity;
}

static double seconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double ticks_per_nanosecond(void)
{
    double start = seconds();
    unsigned long long first = now();
    while (seconds() - start < 0.01)
        continue;
    return (double)(now() - first) / (seconds() - start) / 1e9;
}

static void choose_path(unsigned short *path)
{
    for (int i = 0; i < DEPTH; i++)
        path[i] = (unsigned short)(rand() % function_count);
    path[DEPTH] = (unsigned short)function_count;
}

int main(int count, char **arguments)
{
    /* libunwind has a backtrace() of its own, which would hide glibc's. */
    const char *names[] = {"nothing", "truestack", "libunwind", "glibc"};
    const method methods[] = {nothing, truestack_backtrace, unw_backtrace,
                              (method)dlsym(dlopen("libc.so.6", RTLD_LAZY), "backtrace")};
    enum { METHODS = sizeof methods / sizeof *methods };
    int stacks = count == 2 ? atoi(arguments[1]) : 1;
    unsigned short(*paths)[DEPTH + 1] = calloc((size_t)stacks, sizeof *paths);
    for (int i = 0; i < stacks; i++)
        choose_path(paths[i]);

    double best[METHODS] = {0};
    int frames[METHODS] = {0};
    for (int round = 0; round < ROUNDS * METHODS; round++) {
        int which = round % METHODS;
        if (count == 3 && strcmp(names[which], arguments[2]) != 0)
            continue;
        int turns = count == 3 ? 1 : which == METHODS - 1 ? TURNS / 16 : TURNS;
        chosen = methods[which];
        ticks = 0;
        for (int turn = 0; turn < turns; turn++) {
            const unsigned short *path = paths[rand() % stacks];
            functions[*path](path + 1);
        }
        if (count == 3) {
            printf("%.0f\n", (double)ticks / ticks_per_nanosecond() / 1000);
            break;
        }
        if (round < METHODS || (double)ticks / turns < best[which])
            best[which] = (double)ticks / turns;
        frames[which] = frame_count;
    }
    for (int which = 1; count == 2 && which < METHODS; which++)
        printf("%s %d %.2f\n", names[which], frames[which],
               (best[which] - best[0]) / ticks_per_nanosecond() / frames[which]);
    free(paths);
    return 0;
}
