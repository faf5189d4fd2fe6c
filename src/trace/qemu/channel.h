/* The memory that the QEMU plugin shares with `trace`.
 *
 * Even an empty callback on each block slows QEMU by up to half, so the plugin does no more than
 * that: it appends the block's number to its thread's stream of events. `trace` replays the streams
 * into core/calls on another CPU. Whatever ends the program, its last events are still here.
 *
 * Any process may be killed at any point, so nothing here is guarded by a lock. */
#pragma once

#include "core/isa/effects.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>

enum {
    TS_CHUNK_WORDS = 1 << 12,
    TS_MAX_BACKLOG = 512, /* With this many chunks queued, the program waits. */
    TS_MAX_STREAMS = 4096,
    TS_MAX_CHUNKS = 2 * TS_MAX_BACKLOG,
    TS_RECORD_UNIT = 64, /* A record's id is its offset in these. No record has id 0. */
    TS_MAX_RECORDS = 1 << 22,
    TS_RECORD_BUCKETS = 1 << 18,
    TS_MAX_BLOCK_INSTRUCTIONS = 512, /* QEMU's own limit. */
    TS_EXEC_PATH_SIZE = 256,
};

/* An event is a block's id, perhaps with TS_EVENT_WATCHED, or one of the others followed by a value
 * in two words, the low one first. */
enum ts_stream_event {
    /* sp is not known at this block's end, and a TS_EVENT_SP follows when the stack is next used.
     */
    TS_EVENT_WATCHED = TS_MAX_RECORDS,
    TS_EVENT_SP = 2 * TS_MAX_RECORDS, /* At the end of the last block, but for taken_sp_step. */
    TS_EVENT_STARTING_SP,             /* At the start of the last block, which was watched. */
    TS_EVENT_HANDLER,                 /* The address of a new signal handler. */
    TS_EVENT_SIGNAL_RETURN,
    TS_EVENT_CONTEXT, /* The sp of a context that a system call has switched to. */
    TS_EVENT_FORK,    /* The origin that the child's stream will have. */
    TS_EVENT_FAULT, /* The index of an instruction of the last block, which ran only up to there. */

    /* The rest may come between any two, and say nothing of sp. */
    TS_EVENT_LABEL,   /* The id of a text, for the request that follows. */
    TS_EVENT_REQUEST, /* A client's, below the index of the instruction that follows it. */
    /* An access by the last block, to this address. The event also holds the index of its
     * instruction, whether it is a write, and the logarithm of its size. */
    TS_EVENT_ACCESS = 4 * TS_MAX_RECORDS,
};
enum { TS_ACCESS_INDEX_SHIFT = 4, TS_ACCESS_WRITES = 8, TS_ACCESS_SIZE_MASK = 7 };
enum { TS_VALUE_EVENT_WORDS = 3 };

/* Equal records are kept once, so a forked child, or code that is translated again, adds none. */
struct ts_record {
    uint32_t next, size; /* The size is of all of it, in bytes. */
};

struct ts_text_record {
    struct ts_record head;
    char text[];
};

struct ts_mapping_record {
    struct ts_record head;
    uint64_t start, end, offset, inode; /* As the emulator's own process has it. */
    uint64_t displacement;              /* How much lower the program sees it. */
    char path[];
};

/* How a block changes sp. Each kind is taken to include those before. */
enum ts_sp_change {
    TS_SP_STEPPED,  /* By a constant. */
    TS_SP_RESTORED, /* From a register that calls preserve, as at the end of a frame. */
    TS_SP_RESIZED,  /* By a variable amount: alloca, or realignment. */
    TS_SP_LOADED,   /* To anything at all: it may be on another stack. */
};

/* An instruction whose first access gives sp away: sp is the address, or with `loads` the word
 * `offset` past it, plus `bias`. */
struct ts_sp_source {
    int32_t bias;
    int16_t instruction; /* Its index in the block, or -1 if there is none. */
    uint8_t loads, offset;
};

/* A run of instructions that QEMU translated together. Only the last can transfer control. */
struct ts_block_record {
    struct ts_record head;
    uint64_t address;
    uint64_t destination;    /* Of a direct transfer. */
    uint64_t return_address; /* That a call leaves. */
    uint32_t mapping;
    int32_t sp_step;       /* For TS_SP_STEPPED. */
    int32_t taken_sp_step; /* More, if a conditional transfer is taken: popeq {r4, pc}. */
    /* For sp at its end and, if it does more than step sp, at its start. */
    struct ts_sp_source end, start;
    uint16_t count;
    int16_t pops;      /* Bytes of arguments that a return takes off the stack. */
    uint8_t sp_change; /* enum ts_sp_change */
    uint8_t transfer;  /* enum ts_transfer */
    uint8_t conditional;
    uint8_t repeats;        /* Its last instruction has a rep prefix. */
    uint8_t abandons_stack; /* It loads sp and calls, and does not put sp back after the call. */
    uint8_t lengths[];
};

enum ts_stream_state { TS_STREAM_FREE, TS_STREAM_CLAIMED, TS_STREAM_OPEN };

/* Where a stream's first block comes from. Each fork has a value above these. */
enum { TS_ORIGIN_THREAD, TS_ORIGIN_PROGRAM };

struct ts_stream {
    uint32_t *at, *end; /* In its draft, as the plugin maps it. The reader uses their difference. */

    uint32_t state; /* enum ts_stream_state */
    uint32_t pid, origin;
    uint32_t command; /* The id of a text. */
    uint32_t leaves;  /* It is in an exec that is not followed. */
    pthread_mutex_t alive;
} __attribute__((aligned(128)));

struct ts_chunk_state {
    uint32_t next; /* In the queue: 1 + a chunk's number, or 0. */
    uint32_t stream, words;
};

#define TS_NEWEST_API_OPTION "api=7"

/* Why tracing had to stop. */
enum ts_overflow { TS_NO_OVERFLOW, TS_TOO_MANY_THREADS, TS_TOO_MUCH_CODE };

struct ts_channel {
    char abi[16];
    pthread_mutex_t reader_alive;
    char path[64]; /* By which the channel can be opened again. */
    bool reports_accesses, follows_exec;
    uint32_t attached; /* How often the plugin was installed. */
    uint32_t followed_execs;
    uint32_t needs_sp; /* The reader has seen a longjmp, a throw or a switch of stacks. */
    uint32_t reader_gone;
    uint32_t overflow; /* enum ts_overflow */
    uint32_t forks;
    /* Faults that a handler has not resumed, and whose place in their block is not known. */
    uint32_t unplaced_faults;
    uint32_t placed_last_fault;        /* The program died of a fault whose place is known. */
    uint32_t execs;                    /* That were not followed. */
    char exec_path[TS_EXEC_PATH_SIZE]; /* Of the latest. */

    uint32_t queue; /* Full chunks, the newest first. */
    uint32_t backlog;
    uint32_t streams_used, records_used; /* Each only grows. */

    bool chunk_taken[TS_MAX_CHUNKS];
    struct ts_chunk_state chunk_states[TS_MAX_CHUNKS];
    struct ts_stream streams[TS_MAX_STREAMS];
    uint32_t buckets[TS_RECORD_BUCKETS];
    /* Each stream's newest events. The reader looks at them only once the thread has ended. */
    uint32_t drafts[TS_MAX_STREAMS][TS_CHUNK_WORDS] __attribute__((aligned(128)));
    uint32_t chunks[TS_MAX_CHUNKS][TS_CHUNK_WORDS] __attribute__((aligned(128)));
    uint8_t records[TS_MAX_RECORDS][TS_RECORD_UNIT];
};

/* These have the same numbers on every machine that is emulated. */
static inline bool ts_is_fault_signal(int number)
{
    return number == SIGSEGV || number == SIGBUS || number == SIGILL || number == SIGFPE;
}

/* A robust mutex is a sign of life: the kernel marks it when its thread ends or execs. */
static inline void ts_life_begin(pthread_mutex_t *alive)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(alive, &attributes);
    pthread_mutexattr_destroy(&attributes);
    pthread_mutex_lock(alive);
}

/* It only reads the futex, which comes first: locking would follow pointers in shared memory. */
static inline bool ts_life_ended(const pthread_mutex_t *alive)
{
    uint32_t futex = __atomic_load_n((const uint32_t *)alive, __ATOMIC_ACQUIRE);
    return !(futex & FUTEX_TID_MASK) || futex & FUTEX_OWNER_DIED;
}
