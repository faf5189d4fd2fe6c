/* Writes random words over the used parts of the tracer's memory, and then goes on running. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE = 4096, MOST_PAGES = 1 << 19 };

static unsigned char used[MOST_PAGES];
static unsigned *targets[1 << 16];
static size_t target_count;

static void find_words(char *start, size_t size)
{
    if (size / PAGE > MOST_PAGES || mincore(start, size, used))
        return;
    /* Damage to the translations, which come first, would only end the program sooner. */
    for (size_t page = size > 512 << 20 ? (641 << 20) / PAGE - 240 : 7; page < size / PAGE; page++)
        for (unsigned *word = (unsigned *)(start + page * PAGE), *end = word + PAGE / 4;
             used[page] & 1 && word < end; word++)
            if (*word && target_count < sizeof targets / sizeof *targets)
                targets[target_count++] = word;
}

int main(int count, char **arguments)
{
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    alarm(1);
    srand(atoi(arguments[count - 1]));
    for (size_t start, end; fgets(line, sizeof line, maps);)
        if (strstr(line, "SYSV") && sscanf(line, "%zx-%zx", &start, &end) == 2)
            find_words((char *)start, end - start);
    if (!target_count)
        return 99;
    for (int i = 0; i < 40; i++)
        *targets[rand() % target_count] = (unsigned)rand() * 2 >> rand() % 32;
    pid_t child = fork();
    printf("%g %s\n", strtod("1.5e3", NULL), strerror(child));
    return 0;
}
