/* How the readers add metrics, threads and stacks to a profile, within the limits. */
#pragma once

#include "formats/input.h"

enum {
    TS_MAX_TREE_FRAMES = 30 * 1000 * 1000, /* In the merged stacks, inlined ones included. */
    /* In stacks that were seen before, as a decompression bomb's are. Each counts as at least 16.
     */
    TS_MAX_REPEATED_FRAMES = 200 * 1000 * 1000,
    TS_MAX_LOCATIONS = 8 * 1000 * 1000,
    TS_MAX_THREADS = 4 * 1000 * 1000,
    TS_MAX_AMOUNTS = 1 << 27,    /* Nodes, costs and arcs, times metrics. */
    TS_MAX_NAME_BYTES = 1 << 29, /* Of all distinct names together. */
};

/* Always a new metric: one whose name is taken gets a number after it. TS_NONE past the limit. */
uint32_t ts_input_add_metric(struct ts_input *input, struct ts_profile *profile, const char *name,
                             const char *unit, uint64_t period);

/* Leaves out, with a note, the metrics for which `is_bad` is true. Fails if the shown one is. */
void ts_input_drop_metrics(struct ts_input *input, struct ts_profile *profile, const bool *is_bad);

/* Fails if the profile's columns could take more than the limit. */
bool ts_input_check_amounts(struct ts_input *input, const struct ts_profile *profile);

/* Equal strings must be one pointer. Any may be NULL. */
struct ts_thread_key {
    const char *name, *process_name, *command;
    uint32_t pid, tid;
};

struct ts_thread_table {
    TS_INTERNED(struct ts_thread_key) known;
};

/* The thread of these ids and names. It must be the only way that the profile gets threads. */
uint32_t ts_input_thread(struct ts_input *input, struct ts_thread_table *table,
                         struct ts_profile *profile, struct ts_thread_key key);

struct ts_frame_text {
    uint64_t hash; /* Texts whose hashes collide take the next free one. */

    const char *text;
    uint32_t length, location;
};

/* The locations that the texts of frames stand for. All zeroes is empty. */
struct ts_frame_texts {
    TS_INTERNED(struct ts_frame_text) known;
    GStringChunk *strings;
    size_t bytes;
};

/* Where the location of a text is kept, until the next call. It is TS_NONE for a new text. */
uint32_t *ts_frame_of_text(struct ts_frame_texts *texts, struct ts_input *input, const char *text,
                           size_t length);
void ts_frame_texts_deinit(struct ts_frame_texts *texts);

/* The locations of a stack that is being read. All zeroes is empty. */
typedef TS_LIST(uint32_t) ts_read_stack;

/* Appends a location, within the limit. */
static inline void ts_input_push_frame(struct ts_input *input, ts_read_stack *stack,
                                       uint32_t location)
{
    if (stack->count == stack->capacity)
        stack->items = ts_double_array(stack->items, &stack->capacity, sizeof *stack->items);
    stack->items[stack->count++] = location;
    if (stack->count > TS_MAX_TREE_FRAMES)
        ts_input_fail(input, "the stack has more than the limit of 30 million frames");
}

/* Adds stacks to a profile within the limits. A stack shares work with the one before it. */
struct ts_stack_adder {
    struct ts_profile *profile;
    struct ts_input *input;
    bool expects_repeats; /* The format has a stack for each sample. */

    /* Private. */
    GArray *path;            /* The nodes of the latest stack, from its thread's root. */
    GArray *ended;           /* By node: whether a stack has ended there. */
    struct ts_column totals; /* By metric. */
    uint64_t frames, repeated_frames;
};

void ts_stack_adder_init(struct ts_stack_adder *adder, struct ts_profile *profile,
                         struct ts_input *input);
void ts_stack_adder_deinit(struct ts_stack_adder *adder);

/* Returns the leaf's node, or TS_NONE past a limit. `locations` are root first. An empty stack
 * becomes [unknown]. */
uint32_t ts_add_stack(struct ts_stack_adder *adder, uint32_t thread, const uint32_t *locations,
                      size_t count);

/* Call it before adding an amount to a node. Fails if the metric's total would pass the limit. */
bool ts_count_amount(struct ts_stack_adder *adder, uint32_t metric, uint64_t amount);

/* The kind of frame that a name such as [cut: REASON] or [coroutine] stands for, else `otherwise`.
 */
enum ts_location_kind ts_kind_of_name(const char *name, enum ts_location_kind otherwise);

/* The kind that ts_location_kind_names calls `word`. One from a later version is native. */
enum ts_location_kind ts_kind_called(const char *word);
