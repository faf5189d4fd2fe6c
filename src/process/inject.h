/* Makes system calls in a traced thread, and leaves it as it was. If we die in between, its
 * registers stay wrong: see ts_launch_shield. */
#pragma once

#include "process/call_state.h"
#include "process/supervisor.h"

/* A system call instruction in a process. */
struct ts_call_site {
    uint64_t address;
    const struct ts_call_instruction *instruction;
};

struct ts_injection {
    struct ts_event *event;
    struct ts_call_site site;
    struct ts_call_state saved;
    uint64_t mask;
    bool moved;
};

/* `event` is a TS_EVENT_PAUSED, or a TS_EVENT_SIGNAL whose signal is to be dropped. */
bool ts_injection_begin(struct ts_injection *injection, struct ts_event *event);

/* Copies `bytes` to free room on the thread's stack, over what was put there before. 0 on failure.
 */
uint64_t ts_injection_put(struct ts_injection *injection, const void *bytes, size_t size);

/* The call's result, or minus its errno. */
long ts_injection_call(struct ts_injection *injection, long number,
                       const unsigned long arguments[TS_CALL_ARGUMENTS]);

/* Restores the thread. `event` becomes its latest event, which is still to be passed or, if the
 * thread was killed meanwhile, is TS_EVENT_EXITING or TS_EVENT_ENDED. */
void ts_injection_end(struct ts_injection *injection);

/* Instead of ts_injection_end, in a program that has not run yet: detaches, and has the thread exec
 * the same command again. That gives a set-user-ID program the privilege that ptrace withheld. */
void ts_injection_exec_again(struct ts_injection *injection);
