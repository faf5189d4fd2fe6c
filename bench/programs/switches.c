/* switches swapcontext|switch-ret|switch-jmp|longjmp: does little but that. */
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#define KEEP __attribute__((noinline))
enum { STACK_WORDS = 8192, SAVED_REGISTERS = 6 };

static _Alignas(16) void *stack[STACK_WORDS];
static ucontext_t caller, callee;
static void *caller_sp, *callee_sp;
static jmp_buf escape;
static volatile int sink;

typedef void switcher(void **from, void **to);
switcher swap_and_return, swap_and_jump;
static switcher *swap;
#define SWITCHER(name, ending)                                                                     \
    __asm__(".text; .type " #name ", @function\n" #name                                            \
            ": push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"                 \
            "mov %rsp, (%rdi); mov (%rsi), %rsp\n"                                                 \
            "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\n" ending "; .size " #name \
            ", . - " #name)
SWITCHER(swap_and_return, "ret");
SWITCHER(swap_and_jump, "pop %r8; jmp *%r8");

KEEP static void context_body(void)
{
    for (;;)
        swapcontext(&callee, &caller);
}

KEEP static void switch_body(void)
{
    for (;;)
        swap(&callee_sp, &caller_sp);
}

KEEP static void dive(int depth)
{
    if (depth > 0)
        dive(depth - 1);
    else if (!depth)
        longjmp(escape, 1);
    sink++;
}

int main(int count, char **arguments)
{
    const char *kind = arguments[count - 1];
    if (!strcmp(kind, "swapcontext")) {
        getcontext(&callee);
        callee.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
        makecontext(&callee, context_body, 0);
        for (int i = 0; i < 1000000; i++)
            swapcontext(&caller, &callee);
    } else if (strstr(kind, "switch")) {
        swap = strstr(kind, "ret") ? swap_and_return : swap_and_jump;
        stack[STACK_WORDS - 2] = (void *)switch_body;
        callee_sp = &stack[STACK_WORDS - 2 - SAVED_REGISTERS];
        for (int i = 0; i < 10000000; i++)
            swap(&caller_sp, &callee_sp);
    } else {
        for (volatile int i = 0; i < 3000000; i++)
            if (!setjmp(escape))
                dive(3);
    }
    return 0;
}
