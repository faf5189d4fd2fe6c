/* One sample, whatever took it: who ran, when, what it stands for, and a way to its stack. */
#pragma once

#include "core/unwind/unwind.h"
#include "samples/perf_record.h"

/* A thread at one moment: its name and its process's mappings. It never changes. */
struct ts_task;

enum ts_payload {
    TS_PAYLOAD_NONE,    /* No user stack: a kernel thread, or only a marker. */
    TS_PAYLOAD_COPY,    /* `registers`, a copy of the `stack`, and perhaps `pieces`. */
    TS_PAYLOAD_STOPPED, /* `registers` of a thread that stays still until the sample is done. */
    TS_PAYLOAD_CHAIN,   /* `user_chain`, which someone else has unwound. */
    TS_PAYLOAD_FRAMES,  /* `frames`, which the source has unwound itself. */
    TS_PAYLOAD_PC,      /* Only `pc`. The stack is shown as cut. */
};

struct ts_amount {
    uint32_t metric; /* Its index in the profile. */
    uint64_t amount; /* In the metric's own unit, such as nanoseconds or page faults. */
};

struct ts_unwound {
    enum ts_stack_end end;  /* TS_END_ROOT for a kernel thread. */
    uint32_t depth;         /* User frames. */
    bool copy_failed;       /* It was cut for want of memory that a stop could have read. */
    bool left_copy;         /* That memory is more of the same stack. */
    bool ends_in_generated; /* Its outermost frame is in code that the program wrote. */
    bool unmapped;          /* It met code that is in no known mapping. */
};

/* Whatever it points to must stay until it is done. */
struct ts_sample {
    struct ts_task *task;
    uint64_t
        time; /* In nanoseconds, on the clock of ts_samples_set_origin. 0 if it is not known. */
    uint32_t metric;
    uint64_t amount;
    const struct ts_amount *others; /* The other events of a group, for the same stack. */
    unsigned other_count;

    enum ts_payload payload;
    const struct ts_abi *abi; /* Of `registers`. */
    struct ts_registers registers;
    struct ts_table stack;
    const struct ts_table *pieces; /* Other runs of its memory, in any order. They may overlap. */
    unsigned piece_count;
    struct ts_reader user_chain;   /* 8-byte words: a pc, then return addresses. */
    const struct ts_frame *frames; /* Leaf first, as for ts_walker_adopt. */
    uint32_t frame_count;
    enum ts_stack_end frames_end;
    uint64_t pc;
    bool in_kernel; /* `pc` is the kernel's, and stands for `kernel_chain` if that is empty. */
    bool precise;   /* The pc is of an instruction that the other registers are already past. */
    struct ts_reader kernel_chain; /* Likewise. PERF_CONTEXT_* words are skipped. */
    const char *marker;            /* Optional: a leaf such as "[waiting]", on top of it all. */

    /* Optional: called on the submitting thread, once the results below are in. */
    void (*done)(const struct ts_sample *sample);
    void *owner;  /* For `done`. */
    uint64_t tag; /* Likewise. */
    bool urgent;  /* `done` is wanted soon if the copy fails. A stopped thread's always is. */
    bool keep;

    struct ts_unwound unwound;
    uint32_t context; /* With `keep`: a handle on its calling context, for ts_samples_add_to. */
};
