/* What gcc does only for Thumb-1: far jumps by bl, and switches by a routine or a spilled table. */
volatile int sink;

#define STORE sink = x * 3, sink = sink ^ y;
#define STORES_8 STORE STORE STORE STORE STORE STORE STORE STORE
#define STORES_64 STORES_8 STORES_8 STORES_8 STORES_8 STORES_8 STORES_8 STORES_8 STORES_8

__attribute__((noinline)) int helper(int x)
{
    return sink + x;
}

__attribute__((noinline)) int far_jumps(int x, int y)
{
    while (helper(x)) {
        if (helper(y) == 1)
            break;
        STORES_64 STORES_64 STORES_64 STORES_64 STORES_64
    }
    return x + y;
}

#define CASE(n)                                                                                    \
    case n:                                                                                        \
        a += helper(b + (n)), b ^= c + d * (n), c -= e, d += a, e ^= f, f += b;                    \
        break;

__attribute__((noinline)) int switches(const char *text, int a, int b, int c)
{
    int d = sink, e = sink, f = sink;
    while (*text) {
        switch (*text++) {
            CASE(1)
            CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) default : sink = a;
        }
    }
    return a + b + c + d + e + f;
}

void _start(void)
{
    for (;;)
        sink = far_jumps(sink, sink) + switches((const char *)&sink, sink, 2, 3);
}
