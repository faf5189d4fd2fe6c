// A throw through destructors and recursion, caught part of the way up, and thrown again.
#define KEEP extern "C" __attribute__((noipa))

static volatile int sink;

KEEP void cleanup()
{
    sink = 0;
}
KEEP void mark()
{
    sink = 0;
}
KEEP void leaf()
{
    sink = 0;
}

struct guard {
    __attribute__((always_inline)) ~guard()
    {
        cleanup();
    }
};

KEEP void descend(int depth)
{
    guard held;
    if (!depth)
        throw depth;
    try {
        descend(depth - 1);
    } catch (int) {
        if (depth < 3)
            throw;
        mark();
    }
    leaf();
}

int main()
{
    for (int i = 0; i < 3; i++)
        descend(5);
    mark();
}
