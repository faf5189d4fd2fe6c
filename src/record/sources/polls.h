/* For --wall where there are no perf events, and so no records of context switches: asks /proc of
 * each thread in turn, and takes it to stay as it is found until the next turn. */
#pragma once

#include "record/recorder.h"

struct ts_sampler *ts_polls_create(struct ts_recorder *recorder);
