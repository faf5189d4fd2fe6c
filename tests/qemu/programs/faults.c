/* For AArch64. Faults after two instructions of `crash`: three times with a handler that does not
 * resume it, and then for good. */
#include <setjmp.h>
#include <signal.h>
#include <sys/resource.h>

void crash(void);
__asm__(".text; .type crash, %function; crash: mov x0, 0; nop; ldr x0, [x0]; nop; nop; ret;"
        ".size crash, . - crash");

static sigjmp_buf back;
static volatile int faults;

static void on_fault(int number)
{
    siglongjmp(back, number);
}

int main(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGSEGV, on_fault);
    if (sigsetjmp(back, 1) && ++faults == 3)
        signal(SIGSEGV, SIG_DFL);
    crash();
    return 0;
}
