/* The parts of the simulation that translated code does not do in line. */
#pragma once

#include "trace/x86/runtime/services.h"

/* Makes the thread's simulator appear below its second bank too. */
void ts_map_simulator(const struct ts_runtime_thread *thread);

/* Empties its caches and its predictors. */
void ts_clear_simulator(const struct ts_runtime_thread *thread);

/* Counts and simulates a rep instruction that has just run. */
void ts_count_repeat(struct ts_runtime_thread *thread, const struct ts_saved_registers *context,
                     const struct ts_x86_repeat *repeat);
