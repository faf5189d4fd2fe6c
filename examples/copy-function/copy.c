/* Copies checksum() to fresh memory, and calls the copy. The Makefile includes sizes.h. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

typedef uint32_t (*function)(const char *text);
uint32_t checksum(const char *text);

/* A function pointer is not everywhere the address of the code. */
#if defined(__powerpc64__) && _CALL_ELF != 2
static char *code_of(function pointer)
{
    return *(char **)pointer; /* It leads to a descriptor: the code, the TOC and an environment. */
}

static function pointer_to(char *code)
{
    static char *descriptor[3];
    descriptor[0] = code;
    __asm__ volatile("" ::: "memory");
    return (function)descriptor;
}
#else
#ifdef __arm__
#define THUMB_BIT ((uintptr_t)checksum & 1)
#else
#define THUMB_BIT 0
#endif

static char *code_of(function pointer)
{
    return (char *)pointer - THUMB_BIT;
}

static function pointer_to(char *code)
{
    return (function)(code + THUMB_BIT);
}
#endif

int main(void)
{
    size_t size = TRUESTACK_SIZE_checksum, room = size + TRUESTACK_ALIGNMENT_checksum;
    char *memory = mmap(NULL, room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) {
        perror("mmap");
        return 1;
    }
    const char *original = code_of(checksum);
    char *copy = memory + (uintptr_t)original % TRUESTACK_ALIGNMENT_checksum;
    memcpy(copy, original, size);
    __builtin___clear_cache(copy, copy + size);
    if (mprotect(memory, room, PROT_READ | PROT_EXEC)) {
        perror("mprotect");
        return 1;
    }
    printf("copied %zu bytes; the copy gives %08x\n", size, pointer_to(copy)("123456789"));
    return 0;
}
