#include "base/reserve.h"

#include <errno.h>
#include <glib.h>
#include <sys/mman.h>

enum { MEBIBYTE = 1 << 20, SHARE = sizeof(void *) == 8 ? 64 * MEBIBYTE : 16 * MEBIBYTE };

enum { SMALL_PAGES = 2 * MEBIBYTE };

static void reserve(struct ts_arena *arena, size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        g_error("cannot reserve %zu MiB for the analysis: %s", size / MEBIBYTE, g_strerror(errno));
    /* A small analysis stays in small pages. */
    madvise((char *)memory + SMALL_PAGES, size - SMALL_PAGES, MADV_HUGEPAGE);
    ts_arena_init(arena, memory, size);
}

void ts_arenas_init(struct ts_arenas *arenas)
{
    reserve(&arenas->cache, (size_t)4 * SHARE);
    reserve(&arenas->scratch, (size_t)3 * SHARE);
}

void ts_arenas_deinit(struct ts_arenas *arenas)
{
    munmap(arenas->cache.base, arenas->cache.size);
    munmap(arenas->scratch.base, arenas->scratch.size);
}
