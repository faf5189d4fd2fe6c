/* Programs that would behave differently under ptrace. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* A few words on why this process must not be traced, such as "it uses LeakSanitizer", or NULL. */
const char *ts_exemption(pid_t pid);

bool ts_runs_same_program(pid_t pid, pid_t other);

/* Whether the program that a traced process has just started would have had more privilege if it
 * had not been traced. */
bool ts_privilege_withheld(pid_t pid);
