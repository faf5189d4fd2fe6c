/* The program's system calls that the tracer must see. */
#pragma once

#include "trace/x86/runtime/services.h"

/* Gives the address to leave to: the call itself, or the code after it if it has been made. */
uint64_t ts_watch_system_call(struct ts_runtime_thread *thread, struct ts_saved_registers *context,
                              const struct ts_link *link);

/* Leaves the runtime for the supervisor, unless a signal is waiting: that comes first. */
uint64_t ts_run_natively(struct ts_runtime_thread *thread, uint64_t retry);
