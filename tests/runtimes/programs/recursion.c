/* Writes a recursive function into memory and runs it 9 deep. Then it does the same, in the same
 * place, with one whose frame is larger. That keeps a copy of its return address where the first
 * one's rule would look, so a rule that is kept too long gives false frames. */
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

extern const char small[], large[];
__asm__(".macro recursive frame, copy\n"
        "0: sub $\\frame, %rsp\n"
        "   mov \\frame(%rsp), %rax\n"
        "   mov %rax, \\copy(%rsp)\n"
        "   dec %edi\n"
        "   jz 1f\n"
        "   call 0b\n"
        "   add $\\frame, %rsp\n"
        "   ret\n"
        "1: mov $1000000, %edi\n"
        "2: dec %edi\n"
        "   jnz 2b\n"
        "   add $\\frame, %rsp\n"
        "   ret\n"
        ".endm\n"
        ".pushsection .rodata\n"
        "small: recursive 24, 8\n"
        "large: recursive 56, 24\n"
        ".popsection");

__attribute__((noinline)) static void enter(char *place, const char *code)
{
    memcpy(place, code, large - small);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 10; clock() < end;)
        ((void (*)(int))place)(9);
    usleep(300000); /* On a busy machine, the recorder may not have read the code yet. */
}

int main(void)
{
    char *place =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    enter(place, small);
    enter(place, large);
    return 0;
}
