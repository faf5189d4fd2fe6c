/* Frames of the common kinds, for compilers to turn into assembly. */
#define APART __attribute__((noinline))

long observe(long value);

APART long leaf(long a, long b)
{
    return a * b + 3;
}

APART long shrink_wrapped(long depth)
{
    return depth ? observe(depth) + shrink_wrapped(depth - 1) * observe(2) : 1;
}

APART long many_registers(long a, long b, long c)
{
    long d = observe(a), e = observe(b), f = observe(c), g = observe(d);
    return observe(a + b + c) + a * d + b * e + c * f + g;
}

APART long variable_frame(long size)
{
    volatile char bytes[(size & 255) + 1];
    bytes[0] = (char)observe(size);
    return observe(bytes[0]) + size;
}

APART long aligned_frame(long value)
{
    _Alignas(64) volatile long cell = value;
    return observe((long)&cell & 63) + cell;
}

APART long large_frame(long index)
{
    volatile char bytes[70000];
    bytes[index] = 1;
    return observe(index) + bytes[index];
}

APART double floating(double a, double b)
{
    long first = observe(1);
    return first ? a * b + (observe(2) ? a : b) : b;
}

APART long by_table(long choice)
{
    switch (choice) {
    case 0:
        return observe(4) + 1;
    case 1:
        return leaf(choice, observe(7)) - 5;
    case 2:
        return observe(choice) * 3;
    case 3:
        return observe(9) ^ choice;
    case 4:
        return observe(observe(1)) << 2;
    case 5:
        return 77 - observe(5);
    default:
        return 0;
    }
}

long all_frames(long one)
{
    long sum = shrink_wrapped(one + 1) + many_registers(one, 2, 3) + variable_frame(one * 40);
    for (long choice = 0; choice < one * 7; choice++)
        sum += by_table(choice);
    return sum + aligned_frame(one) + large_frame(one) + (floating(1.5, one ? 2.5 : 0) > 0);
}
