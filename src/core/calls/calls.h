/* The tracer's model of calls. An engine counts blocks and reports transfers of control; this
 * decides what each transfer was, and fills the arc table and each thread's counters.
 *
 * A call opens a frame. A jump to another function's entry is a tail call, which closes with the
 * frame that it was made in. A transfer to a deeper frame closes those that it passes. One to
 * another stack suspends this one, whose frames gain no cost until it is resumed. An arc gains
 * inclusive cost only if it opens the callee's outermost activation on its stack.
 *
 * An engine reports, after counting the block that ends with it:
 *   - each instruction that leaves a link, unless it goes to a place in its own function other than
 *     the entry, directly (ts_calls_call);
 *   - each other indirect transfer (ts_calls_jump). It may leave out one that stays in its function
 *     and on its stack, and is no return;
 *   - each direct jump or fall into another function's entry, or made after loading sp (the same).
 *
 * `sp` is the stack pointer at the target, so after a call's push and a return's pop. An engine
 * that does not know it passes TS_UNKNOWN_SP, and addresses alone then decide. */
#pragma once

#include "core/calls/arc_table.h"

enum { TS_UNKNOWN_SP = 0 };

enum ts_edge_flag {
    TS_EDGE_ENTERS = 1,      /* The target is certainly the entry of `to`, or its local entry. */
    TS_EDGE_RETURNS = 2,     /* The instruction has a form that usually returns. */
    TS_EDGE_KEEPS_STACK = 4, /* sp is known not to have been loaded from elsewhere. Optional. */
    /* A call made with an sp that was just loaded, by code that does not put the old one back when
     * the call returns. Optional: without it, the callee is nested in its caller. */
    TS_EDGE_STARTS_STACK = 8,
};

/* A transfer from one place to another. Keep these: each remembers its arcs. */
struct ts_call_edge {
    uint64_t site, target; /* Without a mode bit, as are return addresses. */
    uint32_t from, to;     /* The functions that hold them. */
    uint32_t flags;        /* enum ts_edge_flag */
    uint32_t arcs[2];      /* The cells of a call and of a tail call. 0 at first. */
};

/* Marks in the top bits of a frame's return address. They also make it differ from any real one, so
 * that an engine's own fast path for returns leaves the frame to the model. */
#define TS_SIGNAL_MARK TS_BIT(63)
#define TS_WATCHED_MARK TS_BIT(62)

struct ts_call_frame {
    uint64_t sp;              /* As it will be after the return. */
    uint64_t return_address;  /* 0 if it is not known. */
    uint64_t resume;          /* The engine's. */
    uint32_t newest, context; /* The counters', before the frame was opened. */
};

enum { TS_CALLS_SIZE_CLASSES = 40, TS_COPY_BUCKETS = 64 };

struct ts_calls_thread;

/* What the threads of an address space share. It lives in private memory, which a fork copies. The
 * engine sets the fields down to `alone`, and clears the rest. */
struct ts_calls {
    struct ts_arc_table *table;
    struct ts_count_layout layout;
    unsigned pushed_by_call;        /* ts_abi_pushed_by_call */
    void *(*allocate)(size_t size); /* For 64 KB or more, never freed. It must not fail. */
    void (*yield)(void);            /* Lets another thread run. */
    /* Whether a word of the program's memory can be read in place. NULL unless the model runs in
     * the program, and calls push 8 bytes. */
    bool (*can_read)(uint64_t address);
    /* Before the outermost activation of a function with TS_FUNCTION_TRIGGERS, and after it. */
    void (*trigger)(struct ts_calls_thread *thread, uint32_t cell, bool entering);
    bool paused; /* Nothing is collected. Each thread follows at its next event. */
    bool alone;  /* Until it is cleared, only one thread runs at a time, so no lock is needed. */

    bool locked;
    bool lost_a_copy;             /* One was too deep to keep, or has been dropped. */
    struct ts_call_stack *stacks; /* A search tree. */
    struct ts_call_stack *copies[TS_COPY_BUCKETS];
    void *unused[TS_CALLS_SIZE_CLASSES];
};

/* The engine sets the first four fields and clears the rest. */
struct ts_calls_thread {
    struct ts_calls *calls;
    struct ts_counters *kept;      /* In shared memory. */
    struct ts_counters *discarded; /* Takes the counts while collection is off. */
    bool collecting;

    struct ts_counters *counters; /* The one to count blocks in. Any event may change it. */
    struct ts_call_stack *stack, *home;
    uint64_t previous; /* The base of the stack that it suspended last. */
};

/* The thread starts in `function`. `root` is TS_ROOT_PROGRAM or TS_ROOT_THREAD. */
void ts_calls_start(struct ts_calls_thread *thread, uint32_t root, uint32_t function, uint64_t sp);

/* It starts with a copy of the frames of `parent`, which is not running, as after vfork. */
void ts_calls_start_as(struct ts_calls_thread *thread, const struct ts_calls_thread *parent);

/* For a fork that does not copy the model's memory: gives the child the stacks that are suspended.
 */
void ts_calls_copy_suspended(struct ts_calls *calls, const struct ts_calls *parent);

/* Closes its frames, after which its counters may go to a new thread. A thread that is killed needs
 * no such call: readers close what is open. */
void ts_calls_finish(struct ts_calls_thread *thread);

void ts_calls_call(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp,
                   uint64_t return_address, uint64_t resume);
void ts_calls_jump(struct ts_calls_thread *thread, struct ts_call_edge *edge, uint64_t sp);

/* The common cases of ts_calls_jump, which need no edge: a return from the newest frame of this
 * stack or of a suspended one. If it is that, gives the frame, which lasts until the next event.
 * Otherwise does nothing and gives NULL. */
const struct ts_call_frame *ts_calls_return(struct ts_calls_thread *thread, uint64_t target,
                                            uint64_t sp);

/* Before the return from a function that adds a register to sp, as one does that copies another
 * coroutine's frames onto the running stack. Needs `can_read`. */
void ts_calls_maybe_copied(struct ts_calls_thread *thread, uint64_t target, uint64_t sp);

/* A handler starts. `edge` leads to it from the instruction that was about to run. */
void ts_calls_signal(struct ts_calls_thread *thread, struct ts_call_edge *edge,
                     uint64_t interrupted_sp, uint64_t sp);

/* sigreturn led to edge->target in edge->to, which the handler may have chosen. */
void ts_calls_signal_return(struct ts_calls_thread *thread, const struct ts_call_edge *edge,
                            uint64_t sp);

/* Takes up a change to thread->collecting or calls->paused. */
void ts_calls_select_counters(struct ts_calls_thread *thread);

/* Makes sure that counters->top is below counters->limit, for an engine that opens frames itself.
 */
void ts_calls_make_room(struct ts_calls_thread *thread);

/* Finds the context of a key under the thread's own, and puts it among the recent ones. */
void ts_calls_find_context(struct ts_calls_thread *thread, uint32_t key);

/* After a fork the child needs an arc table and counters of its own. This carries what is open in
 * the forking thread's counters over to the child's empty ones. It trusts nothing in `parent`. */
void ts_counters_inherit(struct ts_counters *counters, const struct ts_counters *parent,
                         const struct ts_count_layout *layout);

/* Then, in the child: whoever held the lock is not in this process. */
void ts_calls_unlock_in_child(struct ts_calls *calls);
