/* An engine runs a program, feeds core/calls, and adds the counts to a profile (totals.h). */
#pragma once

#include "core/calls/ledger.h"
#include "core/isa/abi.h"
#include "profile/profile.h"

struct ts_trace_request {
    char **arguments;         /* The command as it was typed. */
    const char *path;         /* Its program's file. */
    const struct ts_abi *abi; /* That file's, or for a script this machine's. */
    const char *sysroot;      /* Or NULL. */
    const char *qemu;         /* Or NULL. */

    struct ts_ledger_limits limits;
    struct ts_catalog *catalog; /* It will hold the binaries that the profile borrows. */
    bool collecting;            /* How each thread starts. */
    bool paused;                /* How each program starts. */
};

struct ts_trace_outcome {
    int status;  /* As from wait(2). */
    int failure; /* After a failure, 126 or 127 if the program is to blame, and otherwise 0. */
};

/* Each fills `profile` with raw locations, which the caller names. */
typedef bool ts_trace_engine(const struct ts_trace_request *request, struct ts_profile *profile,
                             struct ts_trace_outcome *outcome, GError **error);

ts_trace_engine ts_trace_x86; /* Only on x86-64. */
ts_trace_engine ts_trace_qemu;

/* Sets request->abi from the program's ELF header, and picks the engine. */
ts_trace_engine *ts_trace_choose_engine(struct ts_trace_request *request, GError **error);

/* Sizes for a ledger and its tallies that suit this process's limit on address space. */
struct ts_ledger_limits ts_trace_limits(uint32_t max_contexts, uint32_t max_depth);

/* How much of an engine's usual reservation fits under that limit: all, or this fraction of it. */
unsigned ts_trace_space_divisor(void);
