/* Rules for the frames of code that a program writes as it runs, and of the hand-made code that
 * such runtimes surround it with. Part of the walker. */
#pragma once

#include "core/unwind/unwind.h"
#include "space/mapped_files.h"

struct ts_walker;

/* Where a runtime keeps the sp of the native frame that its generated code runs in. */
struct ts_host_frame {
    const struct ts_mapped_file *file; /* The runtime's. NULL if nothing is known. */
    struct ts_range handler; /* In the file: the code that goes back to that frame from an exit. */
    struct ts_expression sp; /* Two loads from a register that the generated code keeps. */
    uint64_t sp_mask;
};

enum ts_jit_runtime { TS_JIT_OTHER, TS_JIT_V8, TS_JIT_HOTSPOT };

struct ts_jit_frames {
    enum ts_jit_runtime runtime;
    uint64_t runtime_serial; /* Of the mappings that it was found in. */
    GHashTable *sites;       /* By pc. */
    GHashTable *areas;       /* By the start of a mapping: whether its code has a host frame. */
    struct ts_host_frame host;
    uint64_t host_record, host_sp; /* What its two loads gave last. */
    gint64 now;                    /* 0 until this walk has asked for the time. */
    uint8_t *window;

    /* What the unwinder is given for the frame at hand. */
    struct ts_site site;
    struct ts_rule_buffer rule;
};

void ts_jit_frames_init(struct ts_jit_frames *frames);
void ts_jit_frames_deinit(struct ts_jit_frames *frames);

/* Call this between steps. It may replace the site by which the unwinder leaves its frame. */
void ts_jit_frames_advise(struct ts_walker *walker, struct ts_unwinder *unwinder);

/* In jit_exits.c: looks for a host frame on the ways out of the generated code at `address`. */
bool ts_find_host_frame(struct ts_walker *walker, uint64_t address, struct ts_host_frame *out);
