/* Runs the scenes that its arguments name. Each is run twice, since the second time is warm. */
#define _GNU_SOURCE
#include "truth.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <truestack.h>
#include <unistd.h>

typedef void (*action)(void);

static volatile int sink = 40;

FUNCTION static void use(volatile char *bytes)
{
    bytes[0] = 1;
}

FUNCTION static void plain(action last)
{
    ENTER();
#ifdef __ARM_FEATURE_SVE
    __SVInt8_t vector;
    use((char *)&vector);
#endif
    last();
}

FUNCTION static void large(action last)
{
    ENTER();
    char bytes[70000];
    use(bytes);
    plain(last);
}

FUNCTION static void aligned(action last)
{
    ENTER();
    _Alignas(128) char bytes[64];
    use(bytes);
    large(last);
}

FUNCTION static void varying(action last)
{
    ENTER();
    use(__builtin_alloca(sink));
    aligned(last);
}

FUNCTION static void recursive(action last, int count)
{
    ENTER();
    char bytes[count + 1];
    use(bytes);
    if (count)
        recursive(last, count - 1);
    else
        varying(last);
}

FUNCTION static void expect_exact_levels(void)
{
    ENTER();
    void *frames[MAX_DEPTH];
    errno = EDOM;
    int count = truestack_backtrace(frames, MAX_DEPTH);
    REQUIRE(errno == EDOM && count > truth.depth);
    for (int level = 0; level < truth.depth; level++) {
        void *expected = truth.returns[truth.depth - 1 - level];
        REQUIRE(frames[level + 1] == without_mode(expected));
        REQUIRE(truestack_return_address(level) == expected);
    }
    REQUIRE(truestack_return_address(count - 2) && !truestack_return_address(count - 1));
    REQUIRE(!truestack_return_address(-1u));

    const char *cut;
    REQUIRE(truestack_backtrace_checked(NULL, frames, count, &cut) == count && !cut);
    frames[3] = NULL;
    REQUIRE(truestack_backtrace_checked(NULL, frames, 3, &cut) == 3 && cut && !frames[3]);
    REQUIRE(truestack_backtrace(NULL, 0) == 0 && truestack_backtrace(NULL, -1) == 0);
}

FUNCTION static void expect_whole(void)
{
    ENTER();
    void *frames[MAX_DEPTH];
    const char *cut;
    int count = truestack_backtrace_checked(NULL, frames, MAX_DEPTH, &cut);
    if (cut || !holds_truth(frames, count))
        truestack_print_backtrace(STDERR_FILENO);
    REQUIRE(!cut && holds_truth(frames, count));
}

/* Would be a jump, but for the header. */
FUNCTION static void *own_return_address(void **expected)
{
    *expected = __builtin_return_address(0);
    return truestack_return_address(0);
}

FUNCTION static void levels(void)
{
    ENTER();
    void *expected, *found = own_return_address(&expected);
    REQUIRE(found == expected);
    recursive(expect_exact_levels, 5);
}

FUNCTION static int compare(const void *a, const void *b)
{
    ENTER();
    varying(expect_whole);
    return *(const int *)a - *(const int *)b;
}

FUNCTION static void callback(void)
{
    ENTER();
    int keys[] = {3, 1, 2, 0};
    qsort(keys, 4, sizeof *keys, compare);
}

FUNCTION static void *thread_main(void *unused)
{
    ENTER();
    recursive(expect_whole, 2);
    return unused;
}

FUNCTION static void thread(void)
{
    pthread_t other;
    REQUIRE(pthread_create(&other, NULL, thread_main, NULL) == 0);
    pthread_join(other, NULL);
}

FUNCTION static void forked(void)
{
    ENTER();
    int status;
    if (fork() == 0) {
        recursive(expect_whole, 1);
        _exit(0);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
}

FUNCTION static void handler(int number, siginfo_t *info, void *context)
{
    (void)info;
    void *frames[MAX_DEPTH];
    REQUIRE(holds_truth(frames, truestack_backtrace_from(context, frames, MAX_DEPTH)));
    ENTER();
    expect_whole();
    if (number == SIGUSR1)
        raise(SIGUSR2);
}

FUNCTION static void interrupt(void)
{
    ENTER();
    raise(SIGUSR1);
}

static char alternate[1 << 17];

static void handle(int number, void (*function)(int, siginfo_t *, void *), int flags)
{
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    sigaction(number, &(struct sigaction){.sa_sigaction = function, .sa_flags = SA_SIGINFO | flags},
              NULL);
}

/* One handler inside another, which is on the alternate stack. */
FUNCTION static void signals(void)
{
    ENTER();
    handle(SIGUSR1, handler, 0);
    handle(SIGUSR2, handler, SA_ONSTACK);
    recursive(interrupt, 1);
}

#ifdef __GLIBC__ /* musl has no makecontext. */
FUNCTION static void coroutine_main(void)
{
    plain(expect_whole);
    (void)sink;
}

FUNCTION static void coroutine(void)
{
    static ucontext_t outer, inner;
    struct truth saved = truth;
    truth.depth = 0;
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = alternate, .ss_size = sizeof alternate};
    inner.uc_link = &outer;
    makecontext(&inner, coroutine_main, 0);
    swapcontext(&outer, &inner);
    truth = saved;
}
#else
FUNCTION static void coroutine(void)
{
    abort();
}
#endif

enum { PAINT = 0x5a };

FUNCTION static size_t painted(void)
{
    size_t count = 0;
    while (alternate[count] == PAINT)
        count++;
    return count;
}

static size_t free_before;

FUNCTION static void call_everything(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    static void *frames[MAX_DEPTH];
    static struct truestack_function function;
    free_before = painted();
    truestack_backtrace(frames, MAX_DEPTH);
    truestack_backtrace_from(context, frames, MAX_DEPTH);
    truestack_return_address(3);
    truestack_function_at(frames[0], &function);
    truestack_print_backtrace(-1);
}

FUNCTION static void stack_use(void)
{
    handle(SIGUSR1, call_everything, SA_ONSTACK);
    memset(alternate, PAINT, sizeof alternate);
    raise(SIGUSR1);
    printf("stack use: %zu\n", free_before - painted());
    REQUIRE(free_before - painted() <= TRUESTACK_STACK_USE);
}

static void *stale;

FUNCTION static void note_return_address(void)
{
    stale = __builtin_return_address(0);
    expect_whole();
    sink = sink + 0;
}

/* Finds its caller's return address in the stack, and puts other things there for a moment. */
FUNCTION static void smash(void)
{
    ENTER();
    void *frames[MAX_DEPTH], *volatile *slot = frames + MAX_DEPTH;
    __asm__("" : "+r"(slot)); /* It goes beyond the array on purpose. */
    const char *cut;
    for (int found = 0; !found; slot++) {
        void *victim = *slot; /* Its top bits may be a signature. */
        if ((uint64_t)((uintptr_t)victim ^ (uintptr_t)truth.returns[truth.depth - 2]) << 16)
            continue;
        void *const junk[] = {(void *)8, (void *)-8L, frames, &truth, stale};
        for (size_t i = 0; i < sizeof junk / sizeof *junk; i++) {
            *slot = junk[i];
            int count = truestack_backtrace_checked(NULL, frames, MAX_DEPTH, &cut);
            *slot = victim;
            REQUIRE(cut ? count == 2 : holds_truth(frames, count));
            found += cut != NULL;
        }
        REQUIRE(found == 0 || found == sizeof junk / sizeof *junk);
    }
}

/* Real return addresses among junk, on a stack that ends at a hole, with junk in the registers. */
FUNCTION static void unwind_junk(int number, siginfo_t *info, void *context)
{
    (void)number, (void)info;
    enum { SIZE = 1 << 16, WORDS = SIZE / sizeof(void *) };
    void *real[MAX_DEPTH], *frames[MAX_DEPTH];
    int count = truestack_backtrace(real, MAX_DEPTH);
    void **junk = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(junk + WORDS, SIZE);
    for (int trial = 0; trial < 300; trial++) {
        ucontext_t copy = *(ucontext_t *)context;
        void *choices[4];
        for (int i = 1; i <= 64; i++) {
            choices[0] = real[rand() % count];
            choices[1] = junk + WORDS - rand() % 64;
            choices[2] = (char *)real[rand() % count] + rand() % 64;
            choices[3] = (void *)((uintptr_t)rand() << 12);
            junk[WORDS - i] = choices[rand() % 4];
#if !defined(__powerpc__) || defined(__powerpc64__) /* There it holds a pointer to the registers.  \
                                                     */
            if (i * sizeof(void *) <= sizeof copy.uc_mcontext)
                ((void **)&copy.uc_mcontext)[i - 1] = choices[rand() % 4];
#endif
        }
        REQUIRE(truestack_backtrace_from(&copy, frames, MAX_DEPTH) >= 1);
    }
}

FUNCTION static void corrupt(void)
{
    ENTER();
    note_return_address();
    large(expect_whole);
    large(smash);
    handle(SIGUSR1, unwind_junk, 0);
    recursive(interrupt, 1);
}

FUNCTION static void print_stack(void)
{
    ENTER();
    fflush(stdout);
    for (volatile int turn = 0; turn < 2;
         turn++) /* The names that are checked are remembered ones. */
        truestack_print_backtrace(turn ? STDOUT_FILENO : -1);
}

FUNCTION static void print(void)
{
    ENTER();
    recursive(print_stack, 100);
}

FUNCTION int triple(int value)
{
    return 3 * value;
}

FUNCTION static void describe(const char *name, const void *pointer)
{
    struct truestack_function function, again;
    REQUIRE(truestack_function_at(pointer, &function));
    REQUIRE(truestack_function_at((const char *)function.start + function.size / 2, &again));
    REQUIRE(again.start == function.start && again.size == function.size);
    printf("%s %zu %d\n", name, function.size, function.movable);
}

FUNCTION static void functions(void)
{
    struct truestack_function function;
    REQUIRE(!truestack_function_at(NULL, &function) &&
            !truestack_function_at(alternate, &function));
    describe("triple", triple);
    describe("recursive", recursive);
    describe("callback", callback);
    sink = triple(sink) / 3;
}

#define SCENE(name)                                                                                \
    {                                                                                              \
#name, name                                                                                \
    }
static const struct {
    const char *name;
    action run;
} scenes[] = {SCENE(levels),    SCENE(callback), SCENE(thread), SCENE(forked),    SCENE(signals),
              SCENE(coroutine), SCENE(corrupt),  SCENE(print),  SCENE(stack_use), SCENE(functions)};

int main(int count, char **names)
{
    ENTER();
    for (int i = 1; i < count; i++) {
        size_t scene = 0;
        while (strcmp(scenes[scene].name, names[i]) != 0)
            scene++;
        for (volatile int round = 0; round < 3; round++) /* The third is warm. */
            scenes[scene].run();
    }
    return 0;
}
