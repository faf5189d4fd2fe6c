/* Samples that perf events copy: the registers and the top 64 KB of the stack. A thread whose stack
 * does not fit goes to stops, and time in the kernel that copies cannot have goes to timers. */
#pragma once

#include "record/recorder.h"

struct ts_sampler *ts_copies_create(struct ts_recorder *recorder);
