/* The registers of a thread that is asleep, read without waking it. /proc gives its pc and sp,
 * which are enough for most stacks. With privilege, BPF gives them all. */
#pragma once

#include "process/tasks.h"

/* Zero it to start. BPF is loaded when it is first needed, which takes some 20 ms. */
struct ts_sleeper_reader {
    bool tried;
    struct bpf_object *object;
};

void ts_sleeper_reader_deinit(struct ts_sleeper_reader *reader);

/* The pc and sp of `wait`. */
void ts_sleeper_pc_and_sp(const struct ts_abi *abi, const struct ts_task_wait *wait,
                          struct ts_registers *out);

/* Adds the other registers to those of ts_sleeper_pc_and_sp. False, with `registers` as they were,
 * without privilege or if the thread has moved. */
bool ts_sleeper_complete(struct ts_sleeper_reader *reader, pid_t tid,
                         struct ts_registers *registers);
