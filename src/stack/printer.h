/* Stacks as text, with names, source lines and inlined frames. */
#pragma once

#include "base/reserve.h"
#include "runtimes/jit_names.h"
#include "space/walker.h"
#include "stack/stack.h"

struct ts_stack_printer {
    struct ts_walker *walker;
    struct ts_walked_stack stack; /* The caller unwinds into this with `walker`. */
    /* Optional: the text for a TS_FRAME_EXCEPTION, which then has no address. It is freed. */
    char *(*name_exception)(const struct ts_abi *abi, uint64_t address);
    /* Optional, for frames that are not the walker's: adds a line for each frame of the source. */
    void (*describe)(void *context, const struct ts_walked_frame *frame, GPtrArray *lines);
    void *context;

    /* Private. */
    FILE *out;
    const struct ts_abi *abi;
    bool every_frame, has_printed;
    struct ts_jit_names *jit_names;
    GHashTable *descriptions; /* By frame. */
    GHashTable *missing;      /* The files that have been warned of. */
    GHashTable *codes;        /* struct ts_code, by the binary that names come from. */
    struct ts_arenas arenas;
};

/* It takes `jit_names`, which may be NULL. All its stacks must be unwound with one set of mappings.
 */
void ts_stack_printer_init(struct ts_stack_printer *printer, const struct ts_abi *abi,
                           struct ts_jit_names *jit_names, const struct ts_stack_options *options,
                           FILE *out);
void ts_stack_printer_deinit(struct ts_stack_printer *printer);

void ts_print_heading(struct ts_stack_printer *printer, const char *text);

/* `state` is a few words, or NULL. */
void ts_print_thread_heading(struct ts_stack_printer *printer, int tid, const char *name,
                             const char *state);
void ts_print_walked_stack(struct ts_stack_printer *printer);

/* For `describe`: the lines of a frame in a binary. `remark` follows the function's name. */
void ts_describe_in_binary(GPtrArray *lines, const struct ts_binary *binary,
                           const struct ts_module *module, const struct ts_walked_frame *frame,
                           const char *remark);

/* From frame `first`: the run of `period` frames that, repeated, covers the most of what follows.
 */
struct ts_repeat {
    uint32_t period;
    uint32_t times; /* After the first. 0 if there is nothing worth folding. */
};
struct ts_repeat ts_find_repeat(const struct ts_walked_stack *stack, uint32_t first);
