/* Runs the hand-written cases in hard-TARGET.S, and calls in every shape that leaves a tail caller.
 */
#include <stdlib.h>

#define KEEP __attribute__((noipa))

void run_cases(void);
void work(void);
void maybe_exit(long really);

static volatile int sink;

KEEP void work(void)
{
    for (int i = 0; i < 3; i++)
        sink++;
}

KEEP void maybe_exit(long really)
{
    if (really)
        exit(0);
    sink++;
}

KEEP static void left(void)
{
    sink = 1;
    work();
}

KEEP static void right(void)
{
    sink = 2;
    work();
}

KEEP static void one_route(void)
{
    sink = 3;
    left();
}

KEEP static void two_routes(int which)
{
    if (which)
        left();
    else
        right();
}

KEEP static void direct_or_indirect(void (*other)(void))
{
    if (other)
        other();
    else
        left();
}

KEEP static void ends_in_a_call(void)
{
    sink++;
    maybe_exit(1);
    __builtin_unreachable();
}

int main(void)
{
    run_cases();
    one_route();
    two_routes(0);
    two_routes(1);
    direct_or_indirect(NULL);
    direct_or_indirect(right);
    ends_in_a_call();
}
