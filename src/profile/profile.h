/* A profile: a calling-context tree, an exact call graph, or both, over one table of locations.
 *
 * Things refer to each other by index, and TS_NONE is the index of nothing. Every string is
 * interned by ts_profile_string, so equal strings are one pointer, and one that is not known is ""
 * and never NULL. The functions here copy the strings that they are given, and take NULL for "".
 *
 * A producer adds raw locations, then stacks or arcs, and last calls ts_profile_name (naming.h):
 *
 *     uint32_t node = ts_profile_stack_base(profile, thread, unwinder.end);
 *     for (each frame, root first)
 *         node = ts_profile_child(profile, node, ts_profile_location(profile, module, pc, kind));
 *     ts_profile_add_sample(profile, node, metric, time_ns, amount);     (time_log.h)
 *     ts_profile_keep_budget(profile);                                   (budget.h)
 *
 * Nodes, costs and arcs hold no amounts: each metric has a column for each of the three. A view
 * shows the metric `shown`.
 */
#pragma once

#include "base/error.h"
#include "base/intern.h"
#include "core/unwind/unwind.h"
#include "profile/metric.h"

struct ts_binary;

/* The names of frames that are no code. */
#define TS_COROUTINE "[coroutine]"     /* The root of a stack that is not a thread's. */
#define TS_TAIL_CALL "[tail call]"     /* Tail callers that cannot be named. */
#define TS_WAITING "[waiting]"         /* A leaf: the thread slept. */
#define TS_RUNNABLE "[runnable]"       /* A leaf: the thread waited for a CPU. */
#define TS_NOT_SAMPLED "[not sampled]" /* A whole stack: CPU time that no sample stands for. */
#define TS_FOLDED "[folded]"           /* The middle of a stack, which was given up for memory. */
#define TS_OTHER "[other]"             /* Functions that are too small to show. */

/* The ELF file, kernel or JIT area that code belongs to. */
struct ts_profile_module {
    const char *path;     /* As the program saw it, or a name such as "[vdso]" or "[kernel]". */
    const char *build_id; /* In lower-case hex. */

    const char *name; /* The last part of the path. */
    /* Optional, and borrowed until ts_profile_name returns. Without it the file is opened by its
     * path, which fails for the vDSO and for files that were deleted or replaced. */
    struct ts_binary *binary;
    bool named_here; /* Its source paths came from the binary, and not from a saved profile. */
};

struct ts_profile_function {
    const char *name; /* Demangled, as it is shown. */
    const char *file; /* Of its source. */
    uint32_t module;

    uint32_t line;
};

/* A place in a function's source, and the place that this function was inlined into. */
struct ts_profile_frame {
    const char *file;
    uint32_t function, line;
    uint32_t outer; /* A source frame, or TS_NONE in the function that holds the code. */

    uint32_t depth; /* How many lie outside it. */
};

enum ts_location_kind {
    TS_LOCATION_NATIVE,
    TS_LOCATION_KERNEL,
    TS_LOCATION_JIT,
    TS_LOCATION_TAIL,    /* A recovered tail caller, at its entry. */
    TS_LOCATION_INLINED, /* Only from files that do not say what it was inlined into. */
    TS_LOCATION_MARKER,  /* No code: [coroutine], [tail call]. */
    TS_LOCATION_CUT,     /* No code: [cut: REASON]. */
    TS_LOCATION_KINDS,
};

struct ts_location {
    /* The module's own (ELF) address of a byte of the instruction: ts_pc_inside, less the bias. A
     * call graph has first bytes. 0 if it is not known. */
    uint64_t address;
    uint32_t module;
    uint32_t kind;  /* enum ts_location_kind */
    uint32_t frame; /* The innermost source frame. TS_NONE in a raw location. */
};

struct ts_profile_thread {
    uint32_t pid, tid;
    const char *name, *process_name;
    const char *command; /* Its process's command line. */
    uint32_t root;       /* Its node. */
};

/* A thread with no ids, which stands for all that have its names. */
struct ts_shared_thread {
    const char *name, *process_name;

    uint32_t thread;
};

/* A calling context. A parent comes before its children. */
struct ts_node {
    uint32_t parent;   /* TS_NONE at a thread's root. */
    uint32_t location; /* At a thread's root, the thread. */
};

struct ts_child_link {
    uint32_t parent, location;

    uint32_t node;
};

/* An instruction in the exact call graph. In all of that, `thread` may be TS_NONE, or one thread
 * that stands for its process. */
struct ts_cost {
    uint32_t thread, location;
};

struct ts_arc {
    uint32_t thread;
    uint32_t site, target; /* Locations: the call or jump, and the callee's entry. */
    uint32_t is_tail;

    uint64_t calls;
};

/* A jump that is no call. */
struct ts_jump {
    uint32_t thread;
    uint32_t site, target; /* Locations. */
    uint32_t is_conditional;

    uint64_t executed, taken;
};

/* Advice for the stacks that start with one [cut: REASON]. */
struct ts_remedy {
    const char *reason;

    const char *advice;
};

/* What is known of the run. Set strings through ts_profile_string. Zero is "not known". */
struct ts_run {
    const char *command;
    const char *capture;        /* A few words, such as "stack copies, and stops for 2 threads". */
    const char *architecture;   /* A ts_abi's name. */
    const char *partial;        /* A sentence on why some of the run is missing. */
    const char *trigger;        /* Why this part of a trace was written. */
    const char *descriptions;   /* Callgrind's other "desc:" lines, each with its newline. */
    uint64_t pid, thread, part; /* Callgrind's lines of these names. */
    uint64_t repeats_counted;   /* Not 0 if a `rep` instruction counts once for each iteration. */
    uint64_t bare_names;        /* Not 0 if overloads share a name, as in format version 1. */
    uint64_t start_ns;          /* Since 1970. */
    uint64_t duration_ns;
    uint64_t lost_samples;
    uint64_t unsampled_ns;     /* CPU time that no stack stands for, not even [not sampled]. */
    uint64_t calls_unknown;    /* Not 0 if the call graph was made from samples. */
    uint64_t stacks_estimated; /* Not 0 if the stacks were made from a call graph. */
    uint64_t foreign; /* Not 0 if another tool, which does not mark cut stacks, unwound it. */
};

struct ts_profile {
    struct ts_run run;
    GPtrArray *notes; /* Sentences for the summary and the page. */
    TS_INTERNED(struct ts_remedy) remedies;

    TS_INTERNED(struct ts_profile_module) modules;
    TS_INTERNED(struct ts_profile_function) functions;
    TS_INTERNED(struct ts_profile_frame) frames;
    TS_INTERNED(struct ts_location) locations;

    GArray *threads; /* struct ts_profile_thread */
    TS_LIST(struct ts_node) nodes;
    /* Most nodes are added right after their parent, and are found there. This finds the rest. */
    TS_INTERNED(struct ts_child_link) branches;
    bool lacks_branches; /* After a copy or a rebuild, until a node is added. */

    TS_INTERNED(struct ts_cost) costs;
    TS_INTERNED(struct ts_arc) arcs;
    TS_INTERNED(struct ts_jump) jumps;

    TS_LIST(struct ts_metric) metrics;
    uint32_t shown;

    uint64_t slot_ns;              /* Of the time log. 0 while there is none. */
    uint32_t log_count, log_limit; /* Private to time_log.c. */

    /* See budget.h. A producer may change the first. */
    uint32_t node_budget;
    uint32_t folding_step; /* How far the latest folding had to go. */
    TS_INTERNED(struct ts_shared_thread) shared_threads;
    size_t command_bytes;
    TS_LIST(uint32_t) held;     /* Nodes by handle. TS_NONE where the handle is free. */
    TS_LIST(uint32_t) released; /* The free handles. */

    GStringChunk *strings;
};

#define TS_EACH_METRIC(metric, profile)                                                            \
    for (struct ts_metric * (metric) = (profile)->metrics.items;                                   \
         (metric) < (profile)->metrics.items + (profile)->metrics.count; (metric)++)

struct ts_profile *ts_profile_create(void);
void ts_profile_destroy(struct ts_profile *profile);

typedef struct ts_profile ts_profile;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_profile, ts_profile_destroy)

const char *ts_profile_string(struct ts_profile *profile, const char *text);

/* Adds a sentence, unless it is there already. */
void ts_profile_note(struct ts_profile *profile, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Sets the advice for a reason. Each ts_stack_end has some already, which this replaces. */
void ts_profile_set_remedy(struct ts_profile *profile, const char *reason, const char *advice);
const char *ts_profile_remedy(const struct ts_profile *profile, const char *reason);

/* Metrics. */

/* The metric of this name, which is added if there is none. Amounts are in the event's own unit,
 * and time is in TS_NANOSECONDS. A `unit` of NULL is the name's own: "instructions" for Ir, and
 * "cycles" for cycles:u. `period` is what a sample usually stands for, or 0. */
uint32_t ts_profile_metric(struct ts_profile *profile, const char *name, const char *unit,
                           uint64_t period);

/* The length of a perf event's name without modifiers such as ":u". */
size_t ts_event_length(const char *name);

/* The later ones move down. */
void ts_profile_remove_metric(struct ts_profile *profile, uint32_t metric);

/* In a profile with no metrics, one that has no amounts. */
static inline struct ts_metric *ts_shown_metric(const struct ts_profile *profile)
{
    return &profile->metrics.items[profile->shown];
}

/* Of the call graph if there is one, and otherwise of the stacks. */
uint64_t ts_metric_total(const struct ts_profile *profile, const struct ts_metric *metric);

static inline uint64_t ts_profile_total(const struct ts_profile *profile)
{
    return ts_metric_total(profile, ts_shown_metric(profile));
}

/* Locations. Each call gives the same index for the same arguments. */

uint32_t ts_profile_module(struct ts_profile *profile, const char *path, const char *build_id_hex);

/* A raw location, to be named later. `module` may be TS_NONE. One hash probe. */
static inline uint32_t ts_profile_location(struct ts_profile *profile, uint32_t module,
                                           uint64_t address, enum ts_location_kind kind)
{
    struct ts_location location = {address, module, kind, TS_NONE};
    return ts_intern(&profile->locations, &location, frame);
}

/* A location whose name the producer knows, as in the kernel or JIT code. It hashes the name, so
 * keep the result. Give the kernel's the address 0: its layout is a secret. */
uint32_t ts_profile_named_location(struct ts_profile *profile, uint32_t module, uint64_t address,
                                   enum ts_location_kind kind, const char *name);

/* The frame of a stack that has none. */
static inline uint32_t ts_profile_unknown(struct ts_profile *profile)
{
    return ts_profile_named_location(profile, TS_NONE, 0, TS_LOCATION_NATIVE, "[unknown]");
}

/* A frame that is no code, such as TS_COROUTINE. */
uint32_t ts_profile_marker(struct ts_profile *profile, const char *name);

/* The location of a marker, or TS_NONE if the profile has none of that name. */
uint32_t ts_find_marker(const struct ts_profile *profile, const char *name);

/* The REASON of a name of the form [cut: REASON], which the caller frees, or NULL. */
char *ts_cut_reason(const char *name);

/* The location of the frame [cut: `reason`]. */
uint32_t ts_profile_cut(struct ts_profile *profile, const char *reason);

/* The parts of a named location, for readers of files. */
uint32_t ts_profile_function(struct ts_profile *profile, uint32_t module, const char *name,
                             const char *file, uint32_t line);
/* `file` must be interned already. */
uint32_t ts_profile_frame(struct ts_profile *profile, uint32_t outer, uint32_t function,
                          const char *file, uint32_t line);

/* Stacks. */

/* Always a new thread, since ids are reused. One that gets no weight is never shown. */
uint32_t ts_profile_add_thread(struct ts_profile *profile, uint32_t pid, uint32_t tid,
                               const char *name, const char *process_name);

/* The one thread, with no ids, that stands for all of these names. */
uint32_t ts_profile_shared_thread(struct ts_profile *profile, const char *name,
                                  const char *process_name);

/* NULL leaves a name as it is. Returns the thread to use from now on: another, if it was shared. */
uint32_t ts_profile_rename_thread(struct ts_profile *profile, uint32_t thread, const char *name,
                                  const char *process_name);

/* It keeps the first 1 KiB, and no more once all of them come to 16 MiB. */
void ts_profile_set_command(struct ts_profile *profile, uint32_t thread, const char *command);

static inline struct ts_profile_thread *ts_profile_thread(const struct ts_profile *profile,
                                                          uint32_t thread)
{
    return &g_array_index(profile->threads, struct ts_profile_thread, thread);
}

/* The node that a stack which ended for the reason `end` stands on: the thread's root, or the
 * frame [coroutine] or [cut: REASON] on it. */
uint32_t ts_profile_stack_base(struct ts_profile *profile, uint32_t thread, enum ts_stack_end end);

/* As ts_profile_child, for a context that does not follow its parent. */
uint32_t ts_profile_other_child(struct ts_profile *profile, uint32_t parent, uint32_t location);

/* The context of `location` when called from the context `parent`. At most one hash probe. */
static inline uint32_t ts_profile_child(struct ts_profile *profile, uint32_t parent,
                                        uint32_t location)
{
    uint32_t next = parent + 1;
    if (next < profile->nodes.count && profile->nodes.items[next].parent == parent &&
        profile->nodes.items[next].location == location)
        return next;
    return ts_profile_other_child(profile, parent, location);
}

/* Leaves only the threads' roots, with no weight, no time log and no held nodes. */
void ts_profile_clear_stacks(struct ts_profile *profile);

/* For rebuild.c: leaves only the threads' roots, and the metrics as they are. */
void ts_profile_reset_nodes(struct ts_profile *profile);

/* Adds a weight of no known time to each metric. */
void ts_profile_add_weights(struct ts_profile *profile, uint32_t node, const uint64_t *amounts);

/* The exact call graph. Each call adds to what is there. A function's inclusive cost is the sum of
 * the arcs into it, so give an arc to whatever starts running other than at a root: from
 * TS_COROUTINE to a coroutine's entry, say. An arc through a PLT stub should go to the real callee.
 */

/* These two give the row in the metrics' columns. */
uint32_t ts_profile_cost(struct ts_profile *profile, uint32_t thread, uint32_t location);
uint32_t ts_profile_arc(struct ts_profile *profile, struct ts_arc arc);

/* There is an amount for each metric. */
void ts_profile_add_costs(struct ts_profile *profile, uint32_t thread, uint32_t location,
                          const uint64_t *amounts);
void ts_profile_add_calls(struct ts_profile *profile, struct ts_arc arc, const uint64_t *amounts);

void ts_profile_add_jump(struct ts_profile *profile, struct ts_jump jump);

/* The innermost source frame of a named location. */
static inline const struct ts_profile_frame *ts_location_frame(const struct ts_profile *profile,
                                                               uint32_t location)
{
    return &profile->frames.items[profile->locations.items[location].frame];
}

/* The frame that `frame` was inlined into, or NULL. */
static inline const struct ts_profile_frame *ts_outer_frame(const struct ts_profile *profile,
                                                            const struct ts_profile_frame *frame)
{
    return frame->outer == TS_NONE ? NULL : &profile->frames.items[frame->outer];
}

/* The function whose code holds a named location. */
uint32_t ts_location_function(const struct ts_profile *profile, uint32_t location);

/* The name of a function's module, or "". */
const char *ts_function_module_name(const struct ts_profile *profile, uint32_t function);

/* The shown metric's total for each thread. The caller frees it. */
uint64_t *ts_thread_totals(const struct ts_profile *profile);

/* By node, whether it has weight in `only`, or if that is NULL in some metric. The caller frees it.
 */
bool *ts_stack_ends(const struct ts_profile *profile, const struct ts_metric *only);

/* How many frames each node's stack has, and the most that any has. The caller frees it. */
uint32_t *ts_node_depths(const struct ts_profile *profile, uint32_t *most);

/* The thread of each node. The caller frees it. */
uint32_t *ts_node_threads(const struct ts_profile *profile);

/* "native", "kernel", "jit", "tail", "inlined", "marker" and "cut". */
extern const char *const ts_location_kind_names[TS_LOCATION_KINDS];

static inline bool ts_profile_has_graph(const struct ts_profile *profile)
{
    return profile->costs.count || profile->arcs.count;
}

/* Whether the call graph tells its processes apart. */
static inline bool ts_graph_has_threads(const struct ts_profile *profile)
{
    return profile->costs.count && profile->costs.items[0].thread != TS_NONE;
}

static inline bool ts_profile_has_stacks(const struct ts_profile *profile)
{
    return profile->nodes.count > profile->threads->len;
}
