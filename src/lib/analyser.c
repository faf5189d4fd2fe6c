#include "lib/analyser.h"

#include "lib/readable.h"
#include "lib/space.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* An analyser's memory is its stack, itself, its cache and its scratch arena. It is only address
 * space until it is touched. Where that much cannot be had, less is tried. */
enum {
    POOL_SIZE = 8,
    STACK_SIZE = 256 << 10,
    LARGEST_SIZE = sizeof(void *) == 8 ? 128 << 20 : 32 << 20,
    SMALLEST_SIZE = 4 << 20,
    CACHE_SHARE = 4,
    SCRATCH_KEPT = 1 << 20,
    LARGEST_PAGE = 64 << 10,
};

static struct slot {
    _Alignas(64) atomic_uint claimed; /* Not every machine can exchange less than a word. */
    struct ts_analyser *analyser;
} pool[POOL_SIZE];

static char *_Atomic reserve;

static void forget_everything(struct ts_analyser *analyser)
{
    analyser->modules = NULL;
    analyser->cache.used = analyser->scratch.used = 0;
    analyser->cache.exhausted = false;
}

static char *map_memory(size_t size)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void ts_analyser_reserve(void)
{
    reserve = map_memory(SMALLEST_SIZE);
}

static struct ts_analyser *analyser_create(void)
{
    size_t size = LARGEST_SIZE;
    char *memory;
    while (!(memory = map_memory(size)) && size > SMALLEST_SIZE)
        size /= 2;
    if (!memory && !(memory = atomic_exchange(&reserve, NULL)))
        return NULL;
    madvise(memory, size, MADV_NOHUGEPAGE);
    mprotect(memory, LARGEST_PAGE, PROT_NONE);
    struct ts_analyser *analyser = (void *)(memory + STACK_SIZE);
    size_t cache_end = STACK_SIZE + size / CACHE_SHARE;
    ts_arena_init(&analyser->cache, analyser + 1, size / CACHE_SHARE - sizeof *analyser);
    ts_arena_init(&analyser->scratch, memory + cache_end, size - cache_end);
    analyser->size = size;
    return analyser;
}

static void analyser_destroy(struct ts_analyser *analyser)
{
    munmap((char *)analyser - STACK_SIZE, analyser->size);
}

struct analyser_call {
    struct ts_analyser *analyser;
    bool (*job)(struct ts_analyser *analyser, void *context);
    void *context;
};

static bool run_once(const struct analyser_call *call)
{
    struct ts_analyser *analyser = call->analyser;
    analyser->job++;
    analyser->scratch.used = 0;
    analyser->scratch.exhausted = false;
    ts_space_of_process(analyser);
    return call->job(analyser, call->context);
}

static void run_job(void *argument)
{
    const struct analyser_call *call = argument;
    struct ts_analyser *analyser = call->analyser;
    size_t learnt = analyser->cache.used;
    if (!run_once(call) && analyser->cache.exhausted && learnt) {
        forget_everything(analyser);
        run_once(call);
    }
    /* Only what had to be learnt can have needed much working memory. */
    if (analyser->cache.used != learnt && analyser->scratch.size > SCRATCH_KEPT)
        madvise(analyser->scratch.base + SCRATCH_KEPT, analyser->scratch.size - SCRATCH_KEPT,
                MADV_DONTNEED);
    if (analyser->cache.exhausted || analyser->cache.used > analyser->cache.size / 4 * 3)
        forget_everything(analyser);
}

/* With all of the pool claimed, the call makes do with an analyser that lasts only as long. */
static bool claim_and_run(struct analyser_call *call)
{
    struct slot *slot = pool, spare = {0};
    while (slot < pool + POOL_SIZE &&
           atomic_exchange_explicit(&slot->claimed, true, memory_order_acquire))
        slot++;
    if (slot == pool + POOL_SIZE)
        slot = &spare;
    if (!slot->analyser)
        slot->analyser = analyser_create();
    call->analyser = slot->analyser;
    if (call->analyser)
        ts_call_on_stack(call, run_job, call->analyser);
    if (spare.analyser)
        analyser_destroy(spare.analyser);
    atomic_store_explicit(&slot->claimed, false, memory_order_release);
    return call->analyser;
}

/* A handler that ran meanwhile would think that the alternate stack is free, and one that left by
 * longjmp would keep the analyser for ever. libc's own signals are blocked too, so not through it.
 */
bool ts_with_analyser(bool (*job)(struct ts_analyser *analyser, void *context), void *context)
{
    uint64_t all = UINT64_MAX, before;
    int error = errno;
    syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, &all, &before, sizeof all);
    bool ran = claim_and_run(&(struct analyser_call){.job = job, .context = context});
    syscall(SYS_rt_sigprocmask, (long)SIG_SETMASK, &before, NULL, sizeof all);
    errno = error;
    return ran;
}

/* The threads that had claimed analysers are not in the child, and have left them half changed. */
static void reclaim_in_child(void)
{
    for (struct slot *slot = pool; slot < pool + POOL_SIZE; slot++) {
        if (slot->claimed && slot->analyser)
            forget_everything(slot->analyser);
        slot->claimed = false;
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, reclaim_in_child);
}
