#include "process/memory.h"

#include <fcntl.h>
#include <glib.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SMALLEST_PAGE = 4096, FIRST_RUN = 2 * SMALLEST_PAGE, LONGEST_RUN = 256 << 10 };

size_t ts_remote_read(pid_t tid, uint64_t address, void *out, size_t size)
{
    if (address != (uintptr_t)address)
        return 0;
    struct iovec here = {out, size}, there = {(void *)(uintptr_t)address, size};
    ssize_t count = process_vm_readv(tid, &here, 1, &there, 1, 0);
    /* Some container profiles and small kernels leave that call out. */
    if (count < 0 && (errno == ENOSYS || errno == EPERM))
        return ts_remote_peek(tid, address, out, size);
    return MAX(count, 0);
}

static int open_memory(pid_t tid, int access)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/mem", tid);
    return open(path, access | O_CLOEXEC);
}

size_t ts_remote_peek(pid_t tid, uint64_t address, void *out, size_t size)
{
    int file = open_memory(tid, O_RDONLY);
    if (file < 0)
        return 0;
    ssize_t count = pread(file, out, size, (off_t)address);
    close(file);
    return MAX(count, 0);
}

bool ts_remote_poke(pid_t tid, uint64_t address, const void *bytes, size_t size)
{
    int file = open_memory(tid, O_WRONLY);
    if (file < 0)
        return false;
    ssize_t count = pwrite(file, bytes, size, (off_t)address);
    close(file);
    return count == (ssize_t)size;
}

void ts_remote_stack_init(struct ts_remote_stack *stack)
{
    *stack = (struct ts_remote_stack){.bytes = g_malloc(LONGEST_RUN)};
}

void ts_remote_stack_deinit(struct ts_remote_stack *stack)
{
    g_free(stack->bytes);
}

void ts_remote_stack_begin(struct ts_remote_stack *stack, pid_t tid)
{
    stack->tid = tid;
    stack->address = stack->size = 0;
}

static bool holds(const struct ts_remote_stack *stack, uint64_t address, size_t size)
{
    return size <= stack->size && address - stack->address <= stack->size - size;
}

/* A run starts a little below the word that was asked for, because a frame's saved registers are
 * not read in address order. */
static void fetch(struct ts_remote_stack *stack, uint64_t address)
{
    bool climbing = stack->size && address - stack->address < stack->size + SMALLEST_PAGE;
    stack->next_size = climbing ? MIN(2 * stack->next_size, LONGEST_RUN) : FIRST_RUN;
    stack->address = address - address % SMALLEST_PAGE;
    stack->size = ts_remote_read(stack->tid, stack->address, stack->bytes, stack->next_size);
}

bool ts_remote_stack_read(void *context, uint64_t address, void *out, size_t size)
{
    struct ts_remote_stack *stack = context;
    if (!holds(stack, address, size)) {
        bool just_below = stack->size && stack->address - address <= SMALLEST_PAGE;
        if (just_below || size > SMALLEST_PAGE)
            return ts_remote_read(stack->tid, address, out, size) == size;
        fetch(stack, address);
        if (!holds(stack, address, size))
            return false;
    }
    memcpy(out, stack->bytes + (address - stack->address), size);
    return true;
}
