/* Gets the recorder the little CPU time that it needs when the program has hundreds of busy
 * threads, among which it would otherwise be one. */
#pragma once

#include "record/recorder.h"

/* Set `privileged`, and zero the rest. */
struct ts_priority {
    bool privileged, raised;
    uint64_t next_look;
};

/* For the calling thread alone, and not those that it starts. Returns whether it is `privileged`.
 */
bool ts_priority_raise_thread(void);

/* Autogroups share a CPU among sessions before their threads, so this starts a session. Call it
 * only behind a shield: see ts_launch_shield. It does nothing, and returns false, where we are in
 * no autogroup, as in init's session. There each of our threads has a share, and a session only
 * one. */
bool ts_priority_leave_autogroup(void);

/* Whether we follow enough threads to crowd the CPUs, were they all busy. */
bool ts_threads_are_many(const struct ts_recorder *recorder);

/* Whether many threads now wait for each CPU. */
bool ts_cpus_are_crowded(const struct ts_recorder *recorder);

/* After each round. */
void ts_priority_review(struct ts_priority *priority, const struct ts_recorder *recorder);
