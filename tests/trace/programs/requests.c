/* Makes Callgrind's client requests, on any machine. `step(n)` makes n calls of `leaf`. */
#include <pthread.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define KEEP __attribute__((noinline, noclone))

static volatile int sink;

KEEP void leaf(void)
{
    sink++;
}

KEEP void step(int count)
{
    for (int i = 0; i < count; i++)
        leaf();
    sink++;
}

static void *in_thread(void *unused)
{
    step(20);
    return unused;
}

int main(int count, char **arguments)
{
    const char *how = count > 1 ? arguments[1] : "";
    step(1);
    if (!strcmp(how, "requests")) {
        CALLGRIND_ZERO_STATS;
        step(2);
        CALLGRIND_DUMP_STATS_AT("two calls");
        CALLGRIND_TOGGLE_COLLECT;
        step(4);
        CALLGRIND_TOGGLE_COLLECT;
        step(8);
        CALLGRIND_DUMP_STATS;
        CALLGRIND_STOP_INSTRUMENTATION;
        step(16);
        CALLGRIND_START_INSTRUMENTATION;
        step(32);
    } else if (!strcmp(how, "steps")) {
        step(2);
        step(4);
    } else if (!strcmp(how, "ask")) {
        return RUNNING_ON_VALGRIND;
    } else if (!strcmp(how, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, in_thread, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(how, "exec")) {
        if (!fork())
            return execl(arguments[0], arguments[0], "steps", NULL);
        int status;
        return wait(&status) < 0 || status;
    }
    return 0;
}
