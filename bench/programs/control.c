/* Control flow that profilers lose. Each true stack gets about the same time:
 *
 *   main;via_tail;burn                        via_tail jumps to burn
 *   main;untouched_array;burn                 the stack has a hole in it
 *   main;recurse (20,001 times);burn
 *   main;interrupted;...;on_alternate_stack;burn
 *   [coroutine];coroutine_body;burn
 *   main;wrong_cfi
 */
#include <signal.h>
#include <stddef.h>
#include <ucontext.h>

#define KEEP __attribute__((noipa))
enum { WORK = 20000000, ROUNDS = 20 };

static volatile int sink;
static ucontext_t scheduler, coroutine;
static char signal_stack[1 << 16], coroutine_stack[1 << 16];

/* Its CFI omits both changes to rsp. */
void wrong_cfi(long count);
__asm__(".text; .type wrong_cfi, @function\n"
        "wrong_cfi: .cfi_startproc\n"
        "  push %rbx; sub $16, %rsp; movq $0, (%rsp)\n"
        "  .p2align 4; 1: dec %rdi; jnz 1b\n"
        "  add $16, %rsp; pop %rbx; ret\n"
        "  .cfi_endproc; .size wrong_cfi, . - wrong_cfi");

KEEP void burn(long count)
{
    while (count--)
        __asm__ volatile("");
}

KEEP void via_tail(long count)
{
    burn(count + 1);
}

KEEP void untouched_array(void)
{
    volatile char array[1 << 20];
    array[0] = 1;
    burn(WORK);
    sink = (unsigned char)array[0];
}

KEEP void recurse(int depth)
{
    if (depth)
        recurse(depth - 1);
    else
        burn(WORK);
    sink++;
}

KEEP void on_alternate_stack(int signal)
{
    burn(WORK);
    sink = signal;
}

KEEP void interrupted(void)
{
    raise(SIGUSR1);
    sink++;
}

KEEP void coroutine_body(void)
{
    for (;;) {
        burn(WORK);
        swapcontext(&coroutine, &scheduler);
    }
}

int main(void)
{
    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    sigaction(SIGUSR1,
              &(struct sigaction){.sa_handler = on_alternate_stack, .sa_flags = SA_ONSTACK}, NULL);
    getcontext(&coroutine);
    coroutine.uc_stack = (stack_t){.ss_sp = coroutine_stack, .ss_size = sizeof coroutine_stack};
    makecontext(&coroutine, coroutine_body, 0);
    for (int round = 0; round < ROUNDS; round++) {
        via_tail(WORK);
        untouched_array();
        recurse(20000);
        interrupted();
        swapcontext(&scheduler, &coroutine);
        wrong_cfi(WORK);
    }
    return 0;
}
