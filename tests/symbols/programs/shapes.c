/* One function of each shape that needs a relocation to be followed. */
#include <stdio.h>
#include <stdlib.h>

static inline __attribute__((always_inline)) int scaled(int value)
{
    return rand() * value;
}

static __attribute__((noinline)) int hidden(int value)
{
    return scaled(value) + 1;
}

__attribute__((noinline)) int by_table(int choice, int value)
{
    switch (choice) {
    case 0:
        return hidden(value) + 3;
    case 1:
        return hidden(value + 1) * 5;
    case 2:
        return printf("%d\n", value) - 1;
    case 3:
        return rand() ^ value;
    case 4:
        return hidden(rand()) - value;
    case 5:
        return putchar(value) << 2;
    case 6:
        return hidden(hidden(value)) | 9;
    default:
        return 0;
    }
}

__attribute__((noinline)) int with_alloca(int size)
{
    char bytes[size];
    if (!fgets(bytes, size, stdin))
        abort();
    return by_table(bytes[0], size) + 1;
}

int main(int count, char **arguments)
{
    return arguments[1] ? with_alloca(count) + 1 : 0;
}
