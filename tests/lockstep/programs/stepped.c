/* Linked with -Wl,-e,stepped_start, this has an x86-64 program trap after each instruction, and
 * take its own backtrace. The program may not block signals, as making a thread does. */
#include "stepped.h"

#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <truestack.h>

enum { HANDLER_FRAMES = 2 }; /* The handler and the trampoline. */

/* With no libc, whose errno and lazy binding are the program's. */
static void transfer(long call, void *bytes, size_t size)
{
    __asm__ volatile("syscall"
                     : "+a"(call)
                     : "D"(STEPPED_SOCKET), "S"(bytes), "d"(size)
                     : "rcx", "r11", "memory");
}

/* From the context, the core finds the interrupted frame. From here, it must pass the signal's.
 * Both hand over to the warm path where they can. */
static void on_step(int number, siginfo_t *information, void *context)
{
    static struct stepped_report report;
    static void *from_here[HANDLER_FRAMES + STEPPED_FRAMES];
    const char *cut, *cut_here;
    (void)number, (void)information;
    int count = truestack_backtrace_checked(context, report.frames, STEPPED_FRAMES, &cut);
    int count_here =
        truestack_backtrace_checked(NULL, from_here, HANDLER_FRAMES + STEPPED_FRAMES, &cut_here);
    int agree = count_here == HANDLER_FRAMES + count && cut == cut_here &&
                !memcmp(from_here + HANDLER_FRAMES, report.frames, count * sizeof(void *));
    memcpy(report.registers, &((ucontext_t *)context)->uc_mcontext, sizeof report.registers);
    report.count = agree ? (uint32_t)count : 0;
    report.is_whole = !cut;
    transfer(SYS_write, &report, offsetof(struct stepped_report, frames) + count * sizeof(void *));
    transfer(SYS_read, &report, 1);
}

void stepped_install(void);

void stepped_install(void)
{
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_step, .sa_flags = SA_SIGINFO}, NULL);
}

/* Sets the trap flag, which first acts after the jump. */
__asm__(".text; .globl stepped_start\n"
        "stepped_start: push %rdx; push %rdx; call stepped_install; pop %rdx; pop %rdx\n"
        "  pushf; orl $0x100, (%rsp); popf; jmp _start");
