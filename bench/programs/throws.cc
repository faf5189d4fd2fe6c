// Does little but throw, for a few seconds under Callgrind.
static volatile int sink;

__attribute__((noinline)) static void dive(int depth)
{
    if (depth > 0)
        dive(depth - 1);
    else if (depth == 0)
        throw 1;
    sink = depth;
}

int main()
{
    for (int i = 0; i < 30000; i++) {
        try {
            dive(3);
        } catch (int value) {
            sink = value;
        }
    }
}
