// stress COUNT LIBRARY...: takes COUNT backtraces from a profiling signal while threads run malloc,
// dlopen, dlclose, exceptions and backtraces of their own. A backtrace that is not cut must hold
// every true frame. One that is cut must hold none of the decoys that the stacks are strewn with.
#include "truth.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <dlfcn.h>
#include <stdexcept>
#include <thread>
#include <truestack.h>
#include <unistd.h>
#include <vector>

static std::atomic<long> taken, cut_short, wrong;
enum { PERIOD = 50000 }; // Nanoseconds

static long wanted;
static char **libraries;
static int library_count;
static void *decoy;
static thread_local volatile bool unwinding;
static thread_local timer_t timer;

// Each period starts when the last sample is done. On a busy machine a sample may take longer than
// a period, and a periodic timer would then take thousands in a row at one instruction.
static void arm_timer()
{
    itimerspec once = {{0, 0}, {0, PERIOD}};
    timer_settime(timer, 0, &once, nullptr);
}

// While an exception is in flight, frames go before their cleanups have run.
static void sample(int, siginfo_t *, void *context)
{
    void *frames[MAX_DEPTH];
    const char *cut;
    if (taken >= wanted)
        return;
#ifdef __SANITIZE_THREAD__
    context = nullptr; // It runs handlers late, with a context whose stack is gone.
#endif
    int count = truestack_backtrace_checked(
        taken++ % 2 ? static_cast<ucontext_t *>(context) : nullptr, frames, MAX_DEPTH, &cut);
    bool is_wrong = std::count(frames, frames + count, decoy) ||
                    (!cut && !unwinding && !holds_truth(frames, count));
    cut_short += cut != nullptr;
    if (is_wrong && wrong++ < 5)
        truestack_print_backtrace(STDERR_FILENO);
    arm_timer();
}

FUNCTION static void allocate(unsigned turn)
{
    ENTER();
    void *volatile blocks[16];
    for (auto &block : blocks)
        block = malloc((turn = turn * 1103515245 + 12345) >> 18);
    for (auto &block : blocks)
        free(block);
}

FUNCTION static void look_around(void *)
{
    ENTER();
    void *frames[MAX_DEPTH];
    REQUIRE(holds_truth(frames, truestack_backtrace(frames, MAX_DEPTH)));
}

FUNCTION static void reload(unsigned turn)
{
    ENTER();
    void *library = dlopen(libraries[turn % library_count], RTLD_NOW);
    REQUIRE(library);
    auto call = reinterpret_cast<void (*)(void (*)(void *), void *)>(dlsym(library, "plugin_call"));
    for (int i = 0; i < 20; i++)
        call(look_around, decoy);
    dlclose(library);
}

FUNCTION static void fail(unsigned depth)
{
    ENTER();
    if (depth)
        return fail(depth - 1);
    unwinding = true;
    throw std::runtime_error("thrown to be caught");
}

FUNCTION static void catch_failure(unsigned turn)
{
    ENTER();
    try {
        fail(turn % 4);
    } catch (const std::runtime_error &) {
        unwinding = false;
    }
}

FUNCTION static void work(int number)
{
    ENTER();
    sigevent event = {};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = SIGPROF;
    event._sigev_un._tid = gettid();
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    arm_timer();
    void (*const tasks[])(unsigned) = {allocate, reload, catch_failure};
    for (unsigned turn = number; taken < wanted; turn++)
        tasks[(turn / 8 + number) % 3](turn);
    timer_delete(timer);
}

FUNCTION static void note_decoy()
{
    decoy = __builtin_return_address(0);
    look_around(nullptr);
    asm volatile("");
}

int main(int count, char **arguments)
{
    wanted = atol(arguments[1]);
    libraries = arguments + 2;
    library_count = count - 2;
    void (*volatile indirect)() = note_decoy;
    indirect();
    struct sigaction action = {};
    action.sa_sigaction = sample;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(SIGPROF, &action, nullptr);
    std::vector<std::thread> threads;
    for (int number = 0; number < 4; number++)
        threads.emplace_back(work, number);
    for (auto &thread : threads)
        thread.join();
    printf("%ld backtraces, %ld cut, %ld wrong\n", taken.load(), cut_short.load(), wrong.load());
    return wrong != 0;
}
