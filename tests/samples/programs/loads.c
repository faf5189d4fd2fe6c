/* Runs main > outer > inner, from code that is not simply mapped from its own file.
 *
 *     loads moved               its own text, once that is in anonymous memory
 *     loads FILE OFFSET ENTRY   the function at ENTRY in what is mapped from OFFSET in FILE
 *
 * It is also the library for the second form. It prints a line once the code is in place. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { PAGE = 4096, IMAGE_SIZE = 2 * PAGE };

__attribute__((noinline)) static int inner(int n)
{
    for (volatile int i = 0; i < n;)
        i++;
    return n;
}

__attribute__((noinline)) int outer(int n)
{
    return inner(n) + 1;
}

#ifndef LIBRARY
extern char _init[], etext[]; // NOLINT(bugprone-reserved-identifier)

static void move_text(void)
{
    char *text = _init - (uintptr_t)_init % PAGE;
    size_t size = (etext - text + PAGE - 1) / PAGE * PAGE;
    char *copy =
        mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mremap(memcpy(copy, text, size), size, size, MREMAP_MAYMOVE | MREMAP_FIXED, text);
    mprotect(text, size, PROT_READ | PROT_EXEC);
}

int main(int count, char **words)
{
    int (*run)(int) = outer;
    if (count == 2) {
        move_text();
    } else {
        char *image = mmap(NULL, IMAGE_SIZE, PROT_READ | PROT_EXEC, MAP_PRIVATE,
                           open(words[1], O_RDONLY), strtol(words[2], NULL, 0));
        run = (int (*)(int))(image + strtol(words[3], NULL, 0));
    }
    if (write(STDOUT_FILENO, "\n", 1) != 1)
        return 1;
    while (getenv("FOREVER") || clock() < CLOCKS_PER_SEC / 8)
        run(1000000);
    usleep(200000); /* On a busy machine, the recorder may not have read the code yet. */
}
#endif
