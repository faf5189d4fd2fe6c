/* What one function does with the stack: its own frame, and what it calls at which depth. */
#pragma once

#include "audit/subject.h"
#include "depth/target.h"

struct ts_stack_call {
    struct ts_call_target target;
    uint64_t from;
    uint64_t depth; /* What the callee's use adds to. */
    bool through_pointer;
};

/* Sizes count from the caller's sp, so they include a return address that a call pushes. */
struct ts_stack_usage {
    uint64_t frame;
    GArray *calls;         /* struct ts_stack_call */
    GArray *taken;         /* struct ts_call_target: what may be code whose address it uses. */
    const char *unbounded; /* Why its own frame has no bound, or NULL. */
    uint64_t unbounded_at;
};

/* A file's code, and which of its bytes walks have explained as instructions or their literals. */
struct ts_walked_file {
    struct ts_subject *subject;
    uint8_t *explained[TS_MAX_SEGMENTS]; /* A bit for each byte of an executable segment. */
    GArray *constant_sections;           /* struct ts_range */
    bool has_landing_pads;
};

void ts_walked_file_init(struct ts_walked_file *file, const struct ts_binary *binary);
void ts_walked_file_deinit(struct ts_walked_file *file);
bool ts_is_explained(const struct ts_walked_file *file, uint64_t address);

/* `parts` holds the struct ts_range of each part if `entry` starts a function, and is otherwise
 * NULL. */
void ts_stack_usage_init(struct ts_stack_usage *usage, struct ts_walked_file *file,
                         struct ts_place entry, const GArray *parts);
void ts_stack_usage_deinit(struct ts_stack_usage *usage);
