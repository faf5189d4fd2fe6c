/* An engine runs a program, feeds core/calls, and hands the counts to the outputs. */
#pragma once

#include "core/calls/simulator.h"
#include "core/isa/abi.h"
#include "process/launch.h"
#include "trace/outputs.h"
#include "trace/resolver.h"

struct ts_trace_request {
    char **arguments;         /* The command as it was typed. */
    const char *path;         /* Its program's file. */
    const struct ts_abi *abi; /* That file's, or for a script this machine's. */
    const char *sysroot;      /* Or NULL. */
    const char *qemu;         /* Or NULL. */

    struct ts_count_layout layout;
    struct ts_cache_shapes caches;
    struct ts_resolver *resolver; /* It holds the binaries that the outputs borrow. */
    struct ts_trace_outputs *outputs;
    bool simulates_caches, simulates_branches, counts_jumps;
    bool follows_exec;
    bool as_callgrind; /* RUNNING_ON_VALGRIND is 1, where an engine can answer it. */
    bool collecting;   /* How each thread starts. */
    bool paused;       /* How each program starts. */
};

static inline bool ts_simulates(const struct ts_trace_request *request)
{
    return request->layout.width > 1;
}

struct ts_trace_outcome {
    int status;  /* As from wait(2). */
    int failure; /* After a failure, 126 or 127 if the program is to blame, and otherwise 0. */
};

/* Each fails only if the program never ran. Later failures go to the outputs. */
typedef bool ts_trace_engine(const struct ts_trace_request *request,
                             struct ts_trace_outcome *outcome, GError **error);

enum { TS_LONGEST_LABEL = 255 };

/* A part for a client's request. `label` may be NULL. */
void ts_trace_client_dump(const struct ts_trace_request *request, struct ts_process_counts *counts,
                          const char *label);

/* Sizes that suit this process's limit on address space. */
struct ts_count_layout ts_trace_layout(bool simulates, uint32_t max_contexts, uint32_t max_depth);

/* How much of an engine's usual reservation fits under that limit: all, or this fraction of it. */
unsigned ts_trace_space_divisor(void);

/* The command, and the shield: the parent process that the user started. If that is killed, this
 * one still writes the counts. */
struct ts_trace_launch {
    struct ts_launch command;
    pid_t shield;
};

/* Forks, and readies the command. If it succeeds, call ts_launch_deinit. */
bool ts_trace_launch_init(struct ts_trace_launch *launch, const struct ts_trace_request *request,
                          char *const *command, GError **error);

/* Ask after a wait for command.signals. True once, when it has also told the outputs. */
bool ts_trace_was_killed(struct ts_trace_launch *launch, const struct ts_trace_request *request);
