/* What the BPF program and the recorder share. It is compiled for both. */
#pragma once

#include "process/bpf/registers.h"

#include <linux/types.h>

enum {
    TS_BPF_PAGE = 4096,          /* Memory is copied in pieces that lie within one of these. */
    TS_BPF_RANGES = 8,           /* The most separate ranges of memory in one sample. */
    TS_BPF_KERNEL_FRAMES = 127,  /* The default of kernel.perf_event_max_stack. */
    TS_BPF_PID_LIMIT = 1 << 22,  /* The most that kernel.pid_max can be. */
    TS_BPF_DEPTH_UNIT = 8 << 10, /* A class of stacks is twice as deep as the last, from this up. */
    TS_BPF_EVENTS = 16,
};

/* A sample is a TS_BPF_BEGIN, its pieces, and a TS_BPF_END. The other kinds stand alone. */
enum ts_bpf_kind {
    TS_BPF_BEGIN,        /* struct ts_bpf_begin */
    TS_BPF_MEMORY,       /* struct ts_bpf_piece */
    TS_BPF_KERNEL_CHAIN, /* struct ts_bpf_piece, with addresses for bytes */
    TS_BPF_END,          /* struct ts_bpf_head */
    TS_BPF_NO_COPY,      /* struct ts_bpf_moment, as are the rest. No room, or a deep stack. */
    TS_BPF_WOKEN,
    TS_BPF_SWITCHED_IN,
};

/* Why a thread's stack was taken. One cause can interrupt another on the same CPU. */
enum ts_bpf_cause { TS_BPF_COUNTER, TS_BPF_TRACEPOINT, TS_BPF_SWITCH, TS_BPF_CAUSES };

enum ts_bpf_flags {
    TS_BPF_IN_KERNEL = 1,
    TS_BPF_NO_USER_STACK = 2, /* A kernel thread, or one in the middle of exec or exit. */
    TS_BPF_PREEMPTED = 4,     /* It left its CPU, but could have run on. */
    TS_BPF_THINNED = 8,       /* Not every sample at this depth gets a copy. */
    TS_BPF_TOO_DEEP = 16,     /* Only the innermost frames were copied. */
    TS_BPF_END_UNKNOWN = 32,  /* Where the stack ends is not known, so `guess` bytes were copied. */
};

struct ts_bpf_head {
    __u8 kind, cause;
    __u16 cpu;
};

struct ts_bpf_moment {
    struct ts_bpf_head head;
    __u16 flags, event;
    __u32 pid, tid; /* In the recorder's PID namespace. */
    __u64 time;     /* CLOCK_MONOTONIC */
    __u64 depth;    /* The bytes to be copied. */
};

struct ts_bpf_begin {
    struct ts_bpf_moment moment;
    __u64 registers[TS_BPF_REGISTERS]; /* The thread's in user mode. */
    __u64 vector_bytes;                /* SVE's length, or 0. */
};

struct ts_bpf_piece {
    struct ts_bpf_head head;
    __u32 size;
    __u64 address;
    __u8 bytes[];
};

enum ts_bpf_scope { TS_BPF_PROCESSES, TS_BPF_CGROUP, TS_BPF_MACHINE };

/* The fields of the kernel's structures that the program reads. */
enum ts_bpf_field {
    TS_TASK_STATE,
    TS_TASK_FLAGS,
    TS_TASK_TID,
    TS_TASK_PID,
    TS_TASK_IN_EXEC,
    TS_TASK_MEMORY,
    TS_TASK_LEADER,
    TS_TASK_IDS,
    TS_TASK_SIGNAL_STACK,
    TS_TASK_SIGNAL_STACK_SIZE,
    TS_TASK_THREAD_POINTER,
    TS_MEMORY_FIRST_SP,
    TS_AREA_START,
    TS_AREA_END,
    TS_IDS_LEVEL,
    TS_IDS_NUMBERS,
    TS_NAMESPACE_INODE,
    TS_TASK_VECTOR_BYTES, /* The only one that a kernel may lack. */
    TS_BPF_FIELDS,
};

/* Fixed before the program is loaded, so that the verifier leaves out what is not needed. */
struct ts_bpf_settings {
    __u32 scope;
    __u32 pid_namespace; /* Its inode, or 0 for the first one. */
    __u64 ring_size;
    __u32 fields[TS_BPF_FIELDS];  /* Their offsets in bits, or all ones. */
    __u64 periods[TS_BPF_EVENTS]; /* Of tracepoints, which the program counts by itself. */
};

/* Both sides read and write it while the program runs. */
struct ts_bpf_shared {
    __u64 followed[TS_BPF_PID_LIMIT / 64]; /* A bit for each process. */
    __u64 unreported[TS_BPF_EVENTS];       /* Samples for which the ring had no room at all. */
    char symbol[256];                      /* The answer of name_address. */
    __u64 budget; /* A stack of more bytes is copied at only some of its samples. */
    __u64 guess;  /* The bytes to copy of a stack with no known end. */
};
