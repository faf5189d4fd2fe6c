/* What the supervisor and the runtime inside a traced program share.
 *
 * Translated code runs with the program's own registers, flags and stack, except that r11 holds the
 * clock and gs points to the thread's bank. Pointers here are the program's. */
#pragma once

#include "core/calls/calls.h"
#include "core/calls/simulator.h"
#include "trace/x86/runtime/offsets.h"

#include <signal.h>

/* Offsets into the runtime of the routines in routines.S, which says what each expects. */
struct ts_routines {
    uint32_t size;
    /* A list of the places from which the runtime's own address is to be subtracted. */
    uint32_t relocations, relocations_end;
    uint32_t leave_site, missed_target, unlinked_call, grow_stack, find_context, run_command;
    uint32_t quick_return[2][2]; /* By whether there is a simulation, and by whether contexts. */
    uint32_t slow_return;
    uint32_t fetch, access, branch; /* In simulation.c. */
    uint32_t stopped;               /* Where a thread is once it has honoured stop_wanted. */
    uint32_t resumed;               /* Where sigreturn leads. */
    /* From here on, a few single steps lead back to translated code or into the runtime proper. */
    uint32_t brief_start, brief_end;
};

/* A thread has two banks: one whose counts are kept, and one for when collection is off. Its
 * simulator, if it has one, is mapped just below each. */
struct ts_bank {
    uint8_t system_calls[256]; /* By the low byte of its number: whether the runtime sees a call. */
    uint64_t r11;              /* The program's. */
    uint64_t r10, rcx, rax, borrowed, rdx; /* The program's, while we use the register. */
    uint64_t key, target;                  /* Of the link that is wanted. */
    uint64_t next;                         /* Where the runtime leaves to. */
    struct ts_runtime_thread *thread;
    uint64_t rseq;         /* The thread's struct rseq. */
    uint32_t operand;      /* An arc's cell or a site's key. */
    uint32_t maybe_copied; /* The return that is being made needs ts_calls_maybe_copied. */
    uint64_t scratch[2];   /* The program's values of the registers that probes use. */
    uint64_t sp;           /* The program's, during a probe's slow path. */
    uint64_t repeat;       /* rcx before a rep instruction. */
    uint64_t fs;           /* The program's fs base. */
    struct ts_counters counters;
};

/* What the slow path of a probe pushes. */
struct ts_probe {
    uint64_t value; /* The address of an access, a conditional branch's outcome, or a target. */
    uint64_t cell;
    uint8_t size, kind; /* enum ts_cost_kind */
    int16_t detail;     /* An access's time less twice the clock, or a branch's address. */
    uint64_t clock;
};

enum ts_repeat_condition { TS_REPEAT_ALWAYS, TS_REPEAT_IF_EQUAL, TS_REPEAT_IF_NOT_EQUAL };

/* A string instruction with a rep prefix. As Callgrind has it, that runs once for each iteration,
 * and once more to find that rcx is 0, which is the run that its block counts. */
struct ts_x86_repeat {
    uint32_t iterations, stops; /* Cells. The second takes that run back if the condition failed. */
    uint32_t mispredictions, misses[2]; /* Cells, or 0 for what is not simulated. */
    uint16_t address;                   /* The low bits. */
    uint8_t size, condition;
    uint8_t access_count, kinds[2];
    bool uses_rdi[2];
    bool counts_in_ecx;
};

static inline uint64_t ts_repeat_iterations(const struct ts_x86_repeat *repeat, uint64_t before,
                                            uint64_t rcx)
{
    return repeat->counts_in_ecx ? (uint32_t)(before - rcx) : before - rcx;
}

enum ts_link_action {
    TS_LINK_GO,
    TS_LINK_CALL,
    TS_LINK_JUMP,
    TS_LINK_SYSTEM_CALL, /* `code` makes it, `resume` follows it, and `retry` comes back here. */
    TS_LINK_CLIENT_REQUEST,
    TS_LINK_REPEAT, /* After the instruction. */
    TS_LINK_NATIVE, /* The supervisor runs the instruction at `retry` in its own place. */
};

/* What to do when the site with this key leads to this target, which is 0 for a direct one. */
struct ts_link {
    uint64_t key, target;
    uint32_t next;
    uint32_t action; /* enum ts_link_action */
    uint64_t code, resume;
    union {
        uint64_t return_address, retry;
    };
    union {
        struct ts_call_edge edge;
        struct ts_x86_repeat repeat;
    };
};

/* A key is an even number for a site with an exit stub, an odd one for a return, the address after
 * a direct call in the cache, or an indirect site's first slot in its jump table, over 8. */
enum { TS_ARRIVAL_KEY = 0, TS_TABLE_SLOTS = 1 << 16 };

enum { TS_MAX_WATCHED = 4096, TS_LINK_BUCKETS = 1 << 15 };

struct ts_watched_range {
    uint64_t start, end;
};

struct ts_runtime_process {
    struct ts_arc_table *table;
    struct ts_count_layout layout;
    struct ts_cache_shapes caches;
    struct ts_calls *calls;
    struct ts_watched_range own;
    bool can_write_gs, starts_paused, as_callgrind;
    bool must_stay_dumpable; /* The supervisor could not read its code otherwise. */
    bool seems_undumpable;
    uint64_t trap_action[4]; /* The program's for SIGTRAP, as the kernel takes it. */

    /* Changes to these mappings make translations stale. Only the supervisor writes from here. */
    uint32_t watched_count;
    struct ts_watched_range watched[TS_MAX_WATCHED];
    uint32_t buckets[TS_LINK_BUCKETS]; /* Offsets of links from this structure. They follow it. */
};

static inline bool ts_ignores_trap(const struct ts_runtime_process *process)
{
    return process->trap_action[0] == (uintptr_t)SIG_IGN;
}

static inline uint32_t ts_link_bucket(uint64_t key, uint64_t target)
{
    uint64_t hash = (key * UINT64_C(0x10001) + target) * UINT64_C(0x9e3779b97f4a7c15);
    return (hash >> 40) % TS_LINK_BUCKETS;
}

/* Only for the runtime, since it trusts what it finds. */
static inline struct ts_link *ts_link_find(struct ts_runtime_process *process, uint64_t key,
                                           uint64_t target)
{
    uint32_t offset =
        __atomic_load_n(&process->buckets[ts_link_bucket(key, target)], __ATOMIC_ACQUIRE);
    while (offset) {
        struct ts_link *link = (struct ts_link *)((char *)process + offset);
        if (link->key == key && link->target == target)
            return link;
        offset = link->next;
    }
    return NULL;
}

/* What the runtime asks of the supervisor, with two arguments. */
enum ts_request {
    TS_REQUEST_NONE,
    TS_REQUEST_LINK,      /* For a key and a target. One that is not kept comes as `link`. */
    TS_REQUEST_UNMAPPED,  /* What was mapped from one address to another is gone. */
    TS_REQUEST_PROTECTED, /* It is there, but its protection has changed. */
    TS_REQUEST_OPENING,   /* The file whose path is at this address is being opened for writing. */
    TS_REQUEST_ZERO,
    TS_REQUEST_DUMP,       /* With the address of a label, or 0. */
    TS_REQUEST_TRIGGER,    /* For a function's cell, and whether it is being entered. */
    TS_REQUEST_UNDUMPABLE, /* The program believes that it has become so. */
    TS_REQUEST_RECHECK,    /* Make every thread come to the runtime at its next call. */
    TS_REQUEST_REFUSE,     /* For an enum ts_refusal. */
};

enum ts_refusal {
    TS_REFUSE_UNTRACED_CLONE,
    TS_REFUSE_OWN_MEMORY,
    TS_REFUSE_NO_MEMORY,
    TS_REFUSE_STRICT_SECCOMP
};

/* The sixth argument of each system call that is the tracer's own. The program's seccomp filters
 * are made to let those through. It is also a valid offset for mmap. */
#define TS_OWN_CALL UINT64_C(0x7473747261636000)

/* What the supervisor asks of the runtime, along `link`. */
enum ts_runtime_command {
    TS_COMMAND_START_PROGRAM,
    TS_COMMAND_START_THREAD,
    TS_COMMAND_START_AS_PARENT, /* It shares its parent's stack, as after vfork. */
    TS_COMMAND_FORKED,
    TS_COMMAND_SIGNAL,
};

/* Its stack is below it, and its banks above. */
struct ts_runtime_thread {
    uint32_t stop_wanted; /* Trap on leaving the runtime. */
    uint32_t request, command;
    uint64_t arguments[2];
    struct ts_link link;
    uint64_t interrupted_sp;
    const struct ts_runtime_thread *parent;
    bool borrows_memory; /* It shares memory with its parent, but not signal actions. */

    /* The runtime itself wants the stop, for TS_LINK_NATIVE, and has blocked signals for it. */
    bool wants_native;
    uint64_t native_mask;

    struct ts_runtime_process *process;
    struct ts_watched_range own;
    struct ts_simulator *simulator, *second_mapping; /* NULL with no simulation. */
    uint64_t simulator_size;                         /* In whole pages. */
    struct ts_calls_thread model;
};

/* It ends in mid-page, where it does not share cache sets with the tops of other stacks. */
enum { TS_RUNTIME_STACK_SIZE = 30 << 10 };

/* Signals that an instruction raises. Blocking one of them would make it fatal. */
#define TS_FAULT_SIGNALS                                                                           \
    (TS_BIT(SIGSEGV - 1) | TS_BIT(SIGBUS - 1) | TS_BIT(SIGILL - 1) | TS_BIT(SIGFPE - 1) |          \
     TS_BIT(SIGSYS - 1) | TS_BIT(SIGTRAP - 1))

#define TS_CHECK_OFFSET(type, member, offset)                                                      \
    _Static_assert(offsetof(struct type, member) == (offset), #member)
#define TS_CHECK_GS(member, offset) TS_CHECK_OFFSET(ts_bank, member, offset)
TS_CHECK_GS(counters, TS_GS_COUNTERS);
TS_CHECK_GS(system_calls, TS_GS_SYSTEM_CALLS);
TS_CHECK_GS(r11, TS_GS_R11);
TS_CHECK_GS(r10, TS_GS_R10);
TS_CHECK_GS(rcx, TS_GS_RCX);
TS_CHECK_GS(rax, TS_GS_RAX);
TS_CHECK_GS(borrowed, TS_GS_BORROWED);
TS_CHECK_GS(rdx, TS_GS_RDX);
TS_CHECK_GS(operand, TS_GS_OPERAND);
TS_CHECK_GS(maybe_copied, TS_GS_MAYBE_COPIED);
TS_CHECK_GS(key, TS_GS_KEY);
TS_CHECK_GS(target, TS_GS_TARGET);
TS_CHECK_GS(next, TS_GS_NEXT);
TS_CHECK_GS(thread, TS_GS_THREAD);
TS_CHECK_GS(rseq, TS_GS_RSEQ);
TS_CHECK_GS(scratch, TS_GS_SCRATCH);
TS_CHECK_GS(sp, TS_GS_SP);
TS_CHECK_GS(repeat, TS_GS_REPEAT);
TS_CHECK_GS(fs, TS_GS_FS);
TS_CHECK_GS(counters.context, TS_GS_CONTEXT);
TS_CHECK_GS(counters.context_start, TS_GS_CONTEXT_START);
TS_CHECK_GS(counters.recent, TS_GS_RECENT);
TS_CHECK_GS(counters.clock, TS_GS_CLOCK);
TS_CHECK_GS(counters.top, TS_GS_TOP);
TS_CHECK_GS(counters.limit, TS_GS_LIMIT);
TS_CHECK_GS(counters.newest, TS_GS_NEWEST);
TS_CHECK_OFFSET(ts_runtime_thread, stop_wanted, TS_THREAD_STOP_WANTED);
TS_CHECK_OFFSET(ts_call_frame, sp, TS_FRAME_SP);
TS_CHECK_OFFSET(ts_call_frame, return_address, TS_FRAME_RETURN_ADDRESS);
TS_CHECK_OFFSET(ts_call_frame, resume, TS_FRAME_RESUME);
TS_CHECK_OFFSET(ts_call_frame, newest, TS_FRAME_NEWEST);
TS_CHECK_OFFSET(ts_call_frame, context, TS_FRAME_CONTEXT);
_Static_assert(sizeof(struct ts_call_frame) == TS_FRAME_SIZE && TS_WIDEST == TS_COST_KINDS,
               "sizes");
TS_CHECK_OFFSET(ts_activation, arc, TS_ACTIVATION_ARC);
TS_CHECK_OFFSET(ts_activation, older, TS_ACTIVATION_OLDER);
TS_CHECK_OFFSET(ts_activation, start, TS_ACTIVATION_START);
TS_CHECK_OFFSET(ts_arc_counts, costs, TS_ARC_COSTS);
