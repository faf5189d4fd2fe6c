/* The model of each process and thread that runs under QEMU. */
#pragma once

#include "trace/qemu/replay.h"

struct ts_emulation {
    const struct ts_trace_request *request;
    struct ts_channel *channel;
    /* All processes share these, since they run much the same code. */
    struct ts_code_table code;
    struct ts_arc_table *table;
    struct ts_replay replay;

    struct emulated_thread *threads[TS_MAX_STREAMS];
    GHashTable *processes; /* By pid. */
    GHashTable *expected;  /* By origin, the threads of forks that have sent no event yet. */
    int64_t latest_fork;
    bool out_of_memory;
};

/* False, with errno set, if there is no address space. */
bool ts_emulation_init(struct ts_emulation *emulation, const struct ts_trace_request *request,
                       struct ts_channel *channel);
void ts_emulation_deinit(struct ts_emulation *emulation);

/* As ts_replay_events, for the thread of a stream, which is new if this is the first of them. */
void ts_emulation_replay(struct ts_emulation *emulation, uint32_t stream, const uint32_t *events,
                         size_t count, bool is_end);

/* A process's counts go to the outputs when its last thread ends. */
void ts_emulation_end_stream(struct ts_emulation *emulation, uint32_t stream);
void ts_emulation_end_threads(struct ts_emulation *emulation);

/* During a save. */
void ts_emulation_add_running(const struct ts_emulation *emulation);
