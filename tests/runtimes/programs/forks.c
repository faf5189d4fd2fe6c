/* Writes a function, and forks. The child writes another, and runs both. Each process prints the
 * path of its perf map. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

extern const char spin[], end[];
__asm__(".pushsection .rodata\n"
        "spin: mov $1000000, %eax\n"
        "1:    dec %eax\n"
        "      jnz 1b\n"
        "      ret\n"
        "end:  .popsection");

static void generate(char *code, const char *name)
{
    char path[64];
    memcpy(code, spin, end - spin);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %tx %s\n", code, end - spin, name);
    fclose(map);
    puts(path);
    fflush(stdout);
}

int main(void)
{
    char *code =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    generate(code, "inherited");
    if (fork())
        return wait(NULL) < 0;
    generate(code + 64, "own");
    while (clock() < CLOCKS_PER_SEC / 5) {
        ((void (*)(void))code)();
        ((void (*)(void))(code + 64))();
    }
    usleep(300000); /* On a busy machine, the recorder may not have read the code yet. */
}
