/* Programs that use the kernel in ways that a translator must not disturb. */
#define _GNU_SOURCE
#include "x86_cases.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/rseq.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

enum { THREADS = 4, PAGE = 4096 };
static char **arguments;

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags};
    CHECK(!sigaction(signal, &action, NULL));
}

static greg_t *registers_of(void *context)
{
    return ((ucontext_t *)context)->uc_mcontext.gregs;
}

static void run_threads(void *(*body)(void *))
{
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, body, NULL));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

KEEP void *worker(void *unused)
{
    for (int i = 0; i < 100000; i++)
        work(5);
    return unused;
}

KEEP void case_threads(void)
{
    for (int i = 0; i < 3; i++)
        run_threads(worker);
}

static void wait_for(pid_t child, int expected)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == expected);
}

KEEP void case_work(void)
{
    work(1000);
    NO_TAIL();
}

KEEP void case_children(void)
{
    char *again[] = {arguments[0], "work", NULL};
    work(1000);
    pid_t child = fork();
    work(1000);
    if (!child)
        _exit(7);
    wait_for(child, W_EXITCODE(7, 0));
    if (!(child = vfork())) { // NOLINT: it is the case
        work(1000);           // NOLINT
        execv(again[0], again);
        _exit(1);
    }
    wait_for(child, 0);
    CHECK(!posix_spawn(&child, again[0], NULL, NULL, again, environ));
    wait_for(child, 0);
    execv(again[0], again);
}

KEEP void case_orphan(void)
{
    int ends[2];
    CHECK(!pipe(ends));
    if (!fork()) {
        close(ends[1]);
        CHECK(!read(ends[0], ends, 1));
        work(1000);
    }
}

void crash(void);
ASM_FUNCTION(crash, "nop; xor %eax, %eax; nop; movl $1, (%rax); nop; nop; ret");

KEEP void case_crash(void)
{
    work(1000);
    crash();
    NO_TAIL();
}

KEEP void case_killed(void)
{
    work(1000);
    kill(getpid(), SIGKILL);
    NO_TAIL();
}

/* Each faults at `here` with known registers, and its handler goes on at `onward`. */
#define FAULT(name, instruction)                                                                   \
    void name(void);                                                                               \
    extern char name##_here[], name##_onward[];                                                    \
    ASM_FUNCTION(name, "mov $10, %r10d; mov $11, %r11d; mov $12, %ecx; mov $13, %esi\n"            \
                       "xor %eax, %eax; stc\n" #name "_here: " instruction "\n" #name              \
                       "_onward: nop; jnc 2f; cmp $111, %r11; je 1f; 2: hlt; 1: ret")
FAULT(bad_load, "mov (%rax), %r11");
FAULT(bad_store, "mov %eax, work(%rip)");
FAULT(bad_call, "call *(%rax)");
FAULT(bad_division, "div %eax");
FAULT(bad_opcode, "ud2");
FAULT(unknown_opcode, ".byte 0x06");
FAULT(breakpoint, "int3");

static char *fault_pc, *onward;
static int faults;

KEEP void on_fault(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = registers_of(context);
    CHECK(registers[REG_RIP] == (greg_t)fault_pc);
    CHECK(registers[REG_R10] == 10 && registers[REG_R11] == 11);
    CHECK(registers[REG_RCX] == 12 && registers[REG_RSI] == 13 && registers[REG_EFL] & 1);
    CHECK((signal != SIGILL && signal != SIGFPE) || info->si_addr == fault_pc);
    registers[REG_RIP] = (greg_t)onward;
    registers[REG_R11] = 111;
    faults++;
}

static sigjmp_buf escape;

KEEP void on_wild_jump(int signal, siginfo_t *info, void *context)
{
    CHECK(registers_of(context)[REG_RIP] == (greg_t)fault_pc && info->si_addr == fault_pc);
    siglongjmp(escape, signal);
}

KEEP void case_faults(void)
{
    const int signals[] = {SIGSEGV, SIGFPE, SIGILL, SIGTRAP};
    for (int i = 0; i < 4; i++)
        handle(signals[i], on_fault, SA_NODEFER);
#define TRY(name, where) (fault_pc = name##_##where, onward = name##_onward, name())
    for (int i = 0; i < 2; i++) {
        TRY(bad_load, here);
        TRY(bad_store, here);
        TRY(bad_call, here);
        TRY(bad_division, here);
        TRY(bad_opcode, here);
        TRY(unknown_opcode, here);
        TRY(breakpoint, onward);
    }
    CHECK(faults == 14);
    handle(SIGSEGV, on_wild_jump, 0);
    char *volatile targets[] = {NULL, (char *)&faults};
    for (volatile int i = 0; i < 2; i++)
        if (!sigsetjmp(escape, 1))
            ((void (*)(void))(fault_pc = targets[i]))();
}

KEEP int overflow(volatile int depth)
{
    return depth < 0 ? 0 : overflow(depth + 1) + depth;
}

KEEP void on_overflow(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = registers_of(context);
    CHECK((uintptr_t)(registers[REG_RIP] - (greg_t)overflow) < 100);
    CHECK(labs(registers[REG_RSP] - (greg_t)info->si_addr) < 100);
    siglongjmp(escape, signal);
}

KEEP void case_stack_overflow(void)
{
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    handle(SIGSEGV, on_overflow, SA_ONSTACK);
    if (!sigsetjmp(escape, 1))
        overflow(0);
    work(1000);
    NO_TAIL();
}

/* Runs every kind of transfer, and checks its registers and flags after each. */
long spin(volatile int *ticks, int enough);
extern char spin_end[];
ASM_FUNCTION(spin, "mov $10, %r10d; mov $11, %r11d; mov $12, %ecx; xor %eax, %eax\n"
                   "1: stc; call spin_leaf; jnc 3f\n"
                   "lea spin_hop(%rip), %rdx; call *%rdx; jnc 3f\n"
                   "lea 2f(%rip), %rdx; jmp *%rdx\n"
                   "2: push %rsi; call spin_popping; jnc 3f\n"
                   "lea (%r10, %r11), %rdx; add %rcx, %rdx; cmp $33, %rdx; jne 3f\n"
                   "inc %rax; cmp %esi, (%rdi); jl 1b; ret; 3: hlt");
ASM_FUNCTION(spin_hop, "jmp spin_leaf");
ASM_FUNCTION(spin_popping, "ret $8");
ASM_FUNCTION(spin_leaf, "nop; ret; spin_end:");

static volatile int ticks, ticks_in_spin;

KEEP void on_tick(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = registers_of(context);
    char *pc = (char *)registers[REG_RIP];
    if (pc > (char *)spin + 20 && pc < spin_end) {
        CHECK(registers[REG_R10] == 10 && registers[REG_R11] == 11 && registers[REG_RCX] == 12);
        ticks_in_spin++;
    }
    ticks += signal == info->si_signo;
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 100 + ticks % 50}, NULL);
}

KEEP void case_timer(void)
{
    handle(SIGALRM, on_tick, 0);
    raise(SIGALRM);
    long rounds = spin(&ticks_in_spin, 300);
    signal(SIGALRM, SIG_IGN);
    printf("%ld %d\n", rounds, ticks);
}

KEEP void on_fast_tick(int signal, siginfo_t *info, void *context)
{
    ticks += signal && info && context;
}

KEEP void case_fast_timer(void)
{
    handle(SIGALRM, on_fast_tick, SA_RESTART);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 20}, {0, 20}}, NULL);
    work(100000000);
    sigset_t blocked;
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &blocked) && !sigismember(&blocked, SIGALRM));
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    CHECK(ticks > 1);
}

static volatile int order[8], received;

KEEP void on_queued(int signal, siginfo_t *info, void *context)
{
    CHECK(signal && context);
    order[received++] = info->si_value.sival_int;
}

KEEP void case_signal_state(void)
{
    sigset_t all, now;
    sigfillset(&all);
    handle(SIGRTMIN, on_queued, 0);
    handle(SIGTRAP, on_queued, 0);
    sigprocmask(SIG_BLOCK, &all, NULL);
    for (int i = 0; i < 8; i++)
        sigqueue(getpid(), SIGRTMIN, (union sigval){i});
    struct sigaction action;
    CHECK(!sigaction(SIGTRAP, NULL, &action) && action.sa_sigaction == on_queued);
    CHECK(!sigprocmask(SIG_UNBLOCK, &all, &now) && sigismember(&now, SIGTRAP));
    for (int i = 0; i < 8; i++)
        CHECK(order[i] == i);
    /* Signals that arrive in mid-block are stepped to, and each step is a trap. */
    signal(SIGTRAP, SIG_IGN);
    received = 0;
    handle(SIGPROF, on_queued, 0);
    for (int i = 0; i < 8; i++) {
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_usec = 100}, NULL);
        while (received == i)
            work(1);
    }
    raise(SIGTRAP);
    CHECK(!sigaction(SIGTRAP, NULL, &action) && action.sa_handler == SIG_IGN);
    CHECK(system("kill -TRAP $$") == 0);
}

static int pipe_ends[2];

KEEP void on_alarm(int signal, siginfo_t *info, void *context)
{
    CHECK(signal && info && context && write(pipe_ends[1], "x", 1) == 1);
}

KEEP void case_interrupted_calls(void)
{
    char byte;
    struct itimerval soon = {.it_value.tv_usec = 30000};
    CHECK(!pipe(pipe_ends));
    handle(SIGALRM, on_alarm, SA_RESTART);
    setitimer(ITIMER_REAL, &soon, NULL);
    CHECK(read(pipe_ends[0], &byte, 1) == 1);

    sigset_t alarm, none;
    sigemptyset(&none);
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    sigprocmask(SIG_BLOCK, &alarm, NULL);
    setitimer(ITIMER_REAL, &soon, NULL);
    CHECK(sigsuspend(&none) == -1 && errno == EINTR);
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &alarm) && sigismember(&alarm, SIGALRM));

    /* An ignored SIGCHLD does not cut a wait short. */
    if (!fork())
        _exit(usleep(50000));
    struct epoll_event event;
    CHECK(epoll_wait(epoll_create1(0), &event, 1, 300) == 0);
}

KEEP void case_stopped_child(void)
{
    pid_t child = fork();
    if (!child) {
        raise(SIGSTOP);
        raise(SIGTSTP);
        work(1000);
        _exit(0);
    }
    int status, stops = 0;
    while (waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status))
        stops += !kill(child, SIGCONT);
    CHECK(stops >= 1 && status == 0);
}

KEEP void check_backtrace(void *caller)
{
    void *frames[8];
    CHECK(backtrace(frames, 8) >= 3);
    CHECK(frames[1] == __builtin_return_address(0) && frames[2] == caller);
}

KEEP void case_backtrace(void)
{
    check_backtrace(__builtin_return_address(0));
    NO_TAIL();
}

KEEP void case_dlclose(void)
{
    void *first_address = NULL;
    for (int i = 0; i < 6; i++) {
        void *library = dlopen(arguments[2 + i % 2], RTLD_NOW);
        int (*function)(void) = (int (*)(void))dlsym(library, i % 2 ? "second" : "first");
        CHECK(function() == 1 + i % 2);
        first_address = i ? first_address : (void *)function;
        CHECK(first_address == (void *)function);
        dlclose(library);
    }
}

static void write_function(unsigned char *code, int value)
{
    enum { MOV_EAX = 0xb8, RET = 0xc3 };
    code[0] = MOV_EAX;
    memcpy(code + 1, &value, sizeof value);
    code[1 + sizeof value] = RET;
}

static int call(void *code)
{
    return ((int (*)(void))code)();
}

static void *map(int protection, int flags, int file)
{
    void *memory = mmap(NULL, PAGE, protection, flags | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

extern const unsigned char patches_itself[], patches_itself_end[];
__asm__(".pushsection .rodata; patches_itself: incb 1f + 1(%rip); 1: mov $0, %eax; ret\n"
        "patches_itself_end: .popsection");

KEEP void case_jit(void)
{
    enum { WRITE = PROT_READ | PROT_WRITE, RUN = PROT_READ | PROT_EXEC };
    int file = memfd_create("code", 0);
    CHECK(!ftruncate(file, PAGE));
    unsigned char *open = map(WRITE | RUN, MAP_PRIVATE, -1), *flipped = map(WRITE, MAP_PRIVATE, -1);
    unsigned char *written = map(WRITE, MAP_SHARED, file), *run = map(RUN, MAP_SHARED, file);
    for (int i = 0; i < 20; i++) {
        write_function(open, i);
        CHECK(call(open) == i);
        write_function(written, i);
        CHECK(call(run) == i);
        mprotect(flipped, PAGE, WRITE);
        write_function(flipped, i / 2);
        mprotect(flipped, PAGE, RUN);
        CHECK(call(flipped) == i / 2);
        unsigned char *fresh = map(WRITE, MAP_PRIVATE, -1);
        write_function(fresh, i);
        mprotect(fresh, PAGE, RUN);
        CHECK(call(fresh) == i);
        munmap(fresh, PAGE);
    }
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *names = fopen(path, "w");
    CHECK(names && fprintf(names, "%lx 100 announced\n", (long)open) > 0 && !fclose(names));
    puts(path);
    memcpy(open, patches_itself, patches_itself_end - patches_itself);
    for (int i = 1; i <= 20; i++)
        CHECK(call(open) == i);

    handle(SIGSEGV, on_wild_jump, 0);
    mprotect(flipped, PAGE, WRITE);
    fault_pc = (char *)flipped;
    if (!sigsetjmp(escape, 1))
        CHECK(call(flipped) < 0);
}

int constant(void);
ASM_FUNCTION(constant, "mov $0, %eax; ret");

KEEP void case_patched_text(void)
{
    char *page = (char *)((uintptr_t)constant & -(uintptr_t)PAGE);
    CHECK(constant() == 0);
    CHECK(!mprotect(page, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC));
    write_function((unsigned char *)constant, 1);
    CHECK(constant() == 1);
    CHECK(!mprotect(page, 2 * PAGE, PROT_READ | PROT_EXEC));
    CHECK(constant() == 1);
    int memory = open("/proc/self/mem", O_RDWR);
    for (int value = 2; value < 5; value++) {
        /* A kernel may be set to refuse this. */
        bool written = pwrite(memory, &value, sizeof value, (off_t)constant + 1) > 0;
        CHECK(constant() == (written ? value : 1));
    }
}

/* Adds 1 with no lock, taking its time between the load and the store. False if it was aborted. */
int add_in_sequence(struct rseq *area, long *counter);
ASM_FUNCTION(add_in_sequence,
             ".pushsection .data; .balign 32; 9: .long 0, 0; .quad 1f, 2f - 1f, 3f; .popsection\n"
             "lea 9b(%rip), %rax; mov %rax, 8(%rdi)\n"
             "1: mov (%rsi), %r11; test %r11, %r11; js 3f; .rept 20; pause; .endr\n"
             "inc %r11; mov %r11, (%rsi)\n"
             "2: mov $1, %eax; ret; .long 0x53053053; 3: xor %eax, %eax; ret");

static long counter, aborts, additions;

KEEP void *add_until_aborted(void *unused)
{
    struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
    CHECK(__rseq_size && (int)area->cpu_id == sched_getcpu());
    while (__atomic_load_n(&aborts, __ATOMIC_RELAXED) < 20)
        __atomic_fetch_add(add_in_sequence(area, &counter) ? &additions : &aborts, 1,
                           __ATOMIC_RELAXED);
    return unused;
}

KEEP void case_rseq(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    run_threads(add_until_aborted);
    CHECK(counter == additions);
}

KEEP void measured(void)
{
    work(100);
    NO_TAIL();
}

KEEP void case_measured(void)
{
    for (int i = 0; i < 5; i++) {
        work(1000);
        measured();
    }
}

KEEP void case_requests(void)
{
    work(1000000);
    CALLGRIND_ZERO_STATS;
    work(1);
    CALLGRIND_TOGGLE_COLLECT;
    work(10);
    CALLGRIND_TOGGLE_COLLECT;
    work(100);
    CALLGRIND_STOP_INSTRUMENTATION;
    work(1000);
    CALLGRIND_START_INSTRUMENTATION;
    work(10000);
    CHECK(!RUNNING_ON_VALGRIND);
}

static pthread_barrier_t turn;

KEEP void *take_turns(void *unused)
{
    for (long count = 1; count < 10000; count *= 10) {
        pthread_barrier_wait(&turn);
        work(count);
        pthread_barrier_wait(&turn);
    }
    return unused;
}

KEEP void case_requests_for_others(void)
{
    pthread_t thread;
    pthread_barrier_init(&turn, NULL, 2);
    pthread_create(&thread, NULL, take_turns, NULL);
    for (int i = 0; i < 4; i++) {
        if (i % 2)
            CALLGRIND_STOP_INSTRUMENTATION;
        else
            CALLGRIND_START_INSTRUMENTATION;
        pthread_barrier_wait(&turn);
        pthread_barrier_wait(&turn);
    }
    pthread_join(thread, NULL);
}

KEEP void case_broken_pipe(void)
{
    static char plenty[1 << 20];
    signal(SIGPIPE, SIG_IGN);
    CHECK(!pipe(pipe_ends));
    if (!fork())
        _exit(read(pipe_ends[0], plenty, 1) < 0);
    close(pipe_ends[0]);
    ssize_t written = write(pipe_ends[1], plenty, sizeof plenty);
    CHECK(written > 0 && written < (ssize_t)sizeof plenty);
    work(1);
    NO_TAIL();
}

KEEP void case_untraced_clone(void)
{
    syscall(SYS_clone, CLONE_UNTRACED | SIGCHLD, 0, 0, 0, 0);
}

KEEP void case_undumpable(void)
{
    prctl(PR_SET_DUMPABLE, 0);
    work(1);
    NO_TAIL();
}

KEEP void case_trap_flag(void)
{
    __asm__ volatile("sub $128, %rsp; pushf; orl $0x100, (%rsp); popf; nop; nop; add $128, %rsp");
}

int main(int count, char **all_arguments)
{
    static const struct test_case cases[] = {
        {"threads", case_threads},
        {"work", case_work},
        {"children", case_children},
        {"orphan", case_orphan},
        {"crash", case_crash},
        {"killed", case_killed},
        {"faults", case_faults},
        {"stack_overflow", case_stack_overflow},
        {"timer", case_timer},
        {"fast_timer", case_fast_timer},
        {"signal_state", case_signal_state},
        {"interrupted_calls", case_interrupted_calls},
        {"stopped_child", case_stopped_child},
        {"backtrace", case_backtrace},
        {"dlclose", case_dlclose},
        {"jit", case_jit},
        {"patched_text", case_patched_text},
        {"rseq", case_rseq},
        {"measured", case_measured},
        {"requests", case_requests},
        {"untraced_clone", case_untraced_clone},
        {"requests_for_others", case_requests_for_others},
        {"broken_pipe", case_broken_pipe},
        {"undumpable", case_undumpable},
        {"trap_flag", case_trap_flag},
        {0},
    };
    arguments = all_arguments;
    return run_case(cases, arguments[count > 1]);
}
