/* A core file of any architecture, as the kernel, gdb or qemu-user writes it. */
#pragma once

#include "base/error.h"
#include "core/base/reader.h"
#include "core/image/image.h"

struct ts_core_thread {
    int32_t tid;
    int signal; /* Or 0. */
    struct ts_registers registers;
};

struct ts_core_segment {
    uint64_t start, end;
    struct ts_table held; /* The first part of it, if any, that the file has. */
    bool executable;
};

struct ts_core_mapping {
    uint64_t start, end, offset;
    const char *path;
};

struct ts_core {
    const struct ts_abi *abi;
    char *name; /* Of the program, or "". */
    int32_t pid;
    bool truncated;
    bool is_machine_dump; /* A vmcore: its threads are CPUs, and its memory is physical. */
    GArray *threads;      /* struct ts_core_thread, the one that was killed first */
    GArray *segments;     /* struct ts_core_segment, by address */
    GArray *mappings;     /* struct ts_core_mapping, by address. qemu-user lists none. */

    /* Private. */
    GBytes *bytes;
    struct ts_table auxiliary;
};

struct ts_core_note {
    const char *owner;
    uint32_t type;
    struct ts_reader content;
};

/* False at the end, or at a note that is cut short. */
bool ts_next_note(struct ts_reader *notes, struct ts_core_note *out);

/* From the bytes of an NT_PRSTATUS note. */
struct ts_core_thread ts_core_thread_of(const struct ts_abi *abi, const void *status, size_t size);

/* It keeps a reference to `bytes`. `path` is for messages. */
struct ts_core *ts_core_open(GBytes *bytes, const char *path, GError **error);
void ts_core_destroy(struct ts_core *core);
typedef struct ts_core ts_core;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_core, ts_core_destroy)

/* The value of AT_ENTRY or the like, or 0. */
uint64_t ts_core_auxiliary(const struct ts_core *core, uint64_t type);

/* The segment that holds `address`, or NULL. */
const struct ts_core_segment *ts_core_segment_at(const struct ts_core *core, uint64_t address);

/* The memory from `address` to the end of its segment. Empty if the file does not have it. */
struct ts_table ts_core_bytes_from(const struct ts_core *core, uint64_t address);
