/* What the replay keeps between events. */
#pragma once

#include "trace/qemu/simulate.h"

struct ts_replay_thread;

/* What all threads of all processes share. */
struct ts_replay {
    struct ts_traced_blocks blocks;
    struct ts_channel *channel;
    bool follows_each_block; /* There is a simulation, or jumps are counted. */
    bool damaged;            /* Some event or record made no sense. */

    void *context;
    void (*forked)(void *context, const struct ts_replay_thread *parent, uint32_t origin);
    /* For an enum ts_client_request. `label` may be NULL. */
    void (*requested)(void *context, struct ts_replay_thread *thread, uint32_t request,
                      const char *label);
};

/* Where a thread is, between two blocks. */
struct ts_replay_place {
    struct ts_traced_block *last; /* NULL before the first, and where that is not known. */
    uint64_t sp;                  /* After it, or TS_UNKNOWN_SP. */
    uint64_t earlier_sp;          /* Before it, if it loads sp. */
    uint8_t sp_change;            /* The greatest since the last transfer that went to the model. */
    bool faulted;                 /* The rest of `last` did not run, and has been taken back. */
};

/* The caller sets `model` as core/calls asks, `simulation`, `pid` and `root`, and clears the rest.
 */
struct ts_replay_thread {
    struct ts_calls_thread model;
    struct ts_qemu_simulation simulation;
    pid_t pid;
    uint32_t root; /* TS_ROOT_PROGRAM or TS_ROOT_THREAD */

    struct ts_replay_place place;
    uint32_t label; /* For the next request. */
    GArray *held;   /* Events that wait for later ones. */
};
