/* Another process's memory. It needs the right to trace the process, but not that we do. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* Returns how many bytes were read: fewer than `size` where readable memory ends. */
size_t ts_remote_read(pid_t tid, uint64_t address, void *out, size_t size);

/* These two go through /proc/PID/mem, which is slower but ignores page protections. */
size_t ts_remote_peek(pid_t tid, uint64_t address, void *out, size_t size);
bool ts_remote_poke(pid_t tid, uint64_t address, const void *bytes, size_t size);

/* Reads the stack of a thread that is not running in few system calls. It keeps one run of bytes,
 * and fetches longer runs as long as the reads keep climbing. */
struct ts_remote_stack {
    pid_t tid;
    uint64_t address; /* Of the run at hand, which can serve as a struct ts_space's window. */
    size_t size;
    uint8_t *bytes;
    size_t next_size; /* Private. */
};

void ts_remote_stack_init(struct ts_remote_stack *stack);
void ts_remote_stack_deinit(struct ts_remote_stack *stack);

/* Forgets what was read: call this at each stop. */
void ts_remote_stack_begin(struct ts_remote_stack *stack, pid_t tid);

/* `stack` is a struct ts_remote_stack. This fits `read` in struct ts_space. */
bool ts_remote_stack_read(void *stack, uint64_t address, void *out, size_t size);
