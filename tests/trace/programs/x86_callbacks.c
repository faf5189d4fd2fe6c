/* Three functions of one shape, so that each calls back with the same sp as the others. */
#define WAY(name)                                                                                  \
    int name(int (*callback)(void))                                                                \
    {                                                                                              \
        return callback() + __LINE__;                                                              \
    }

WAY(first_way)
WAY(second_way)
WAY(third_way)

void spend(long turns)
{
    while (turns--)
        __asm__ volatile("");
}
