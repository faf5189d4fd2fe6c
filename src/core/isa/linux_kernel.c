#include "core/isa/environment.h"

static const char *const roots[] = {
    /* A new task. */
    "ret_from_fork", "ret_from_fork_asm",
    /* A CPU's idle task, on x86-64. */
    "secondary_startup_64", "secondary_startup_64_no_verify", "common_startup_64", "start_cpu0",
    /* And on arm64. */
    "__primary_switched", "__secondary_switched", NULL};

/* The kernel has the upper half of the addresses. Its own pc is in the lower one after a call
 * through a null pointer, and so is sp in the first instructions of a system call. */
static bool came_from_user(uint64_t pc, uint64_t sp)
{
    return (int64_t)(pc | sp) >= 0;
}

const struct ts_environment ts_linux_kernel = {
    .name = "Linux kernel",
    .privileged = true,
    .patches_itself = true,
    .roots = roots,
    .entry_code_start = "__entry_text_start",
    .entry_code_end = "__entry_text_end",
    .came_from_user = came_from_user,
};
