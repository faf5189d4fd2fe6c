/* Functions that a copy would and would not run as. Those that say so take and give an unsigned. */
extern unsigned counter;
unsigned elsewhere(unsigned value);

unsigned moves_arithmetic(unsigned value)
{
    unsigned sum = 0x12345678;
    for (unsigned i = 0; i < value; i++)
        sum = sum * 0x9e3779b1 + (i ^ sum >> 7);
    return sum;
}

unsigned moves_frame(unsigned value)
{
    volatile unsigned table[100];
    for (unsigned i = 0; i < 100; i++)
        table[i] = i * value;
    return table[value % 64];
}

unsigned indirect(unsigned (*callback)(unsigned))
{
    return callback(1) + 1;
}

unsigned grows(unsigned count, unsigned (*use)(char *))
{
    return use(__builtin_alloca(count)) + 1;
}

unsigned calls(unsigned value)
{
    return elsewhere(value) + 1;
}

unsigned reads_variable(unsigned value)
{
    return counter + value;
}

const char *gives_string(void)
{
    return "text";
}
