/* Writes two functions into memory and runs them: main > enter > outer > inner. Neither makes a
 * frame record, and the frame pointer leads to main's, so only their bytes tell the true stack. It
 * prints the path of its perf map. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern const char outer[], inner[], end[];
__asm__(".pushsection .rodata\n"
        "outer: sub $40, %rsp\n"
        "       call inner\n"
        "       add $40, %rsp\n"
        "       ret\n"
        "inner: push %rbx\n"
        "       mov $1000000, %ebx\n"
        "1:     dec %ebx\n"
        "       jnz 1b\n"
        "       pop %rbx\n"
        "       ret\n"
        "end:   .popsection");

__attribute__((noinline)) static void enter(void (*code)(void))
{
    while (clock() < CLOCKS_PER_SEC / 5)
        code();
}

int main(void)
{
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, outer, end - outer);
    mprotect(code, 4096, PROT_READ | PROT_EXEC);
    enter((void (*)(void))code);

    usleep(300000); /* On a busy machine, the recorder may not have read the code yet. */

    /* The names come last, as a JVM's do. */
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%p %tx outer\n", code, inner - outer);
    fprintf(map, "%p %tx inner\n", code + (inner - outer), end - inner);
    puts(path);
    return fclose(map);
}
