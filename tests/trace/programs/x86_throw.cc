// An exception that is rethrown through destructors, ten times.
#include "x86_cases.h"

struct Guard {
    KEEP ~Guard()
    {
        work(10);
        NO_TAIL();
    }
};

KEEP void thrower(int depth)
{
    Guard guard;
    if (depth == 0)
        throw depth;
    if (depth > 0)
        thrower(depth - 1);
}

KEEP void rethrower()
{
    Guard guard;
    try {
        thrower(4);
    } catch (...) {
        work(100);
        throw;
    }
}

int main()
{
    for (int i = 0; i < 10; i++) {
        try {
            rethrower();
        } catch (int) {
            work(1000000);
        }
    }
}
