/* Whether stopping a thread for a moment would show. */
#pragma once

#include "process/tasks.h"

/* Whether the call that a thread waits in would go on after a stop and ts_restart_detach as if
 * nothing had happened. A write may return early, and some timeouts would start again. */
bool ts_wait_survives_stop(pid_t tid, const struct ts_task_wait *wait);
