/* The names that a JIT compiler gives its code, in /tmp/perf-PID.map and in jitdump files. The
 * files are read as they grow. Any thread may hold and release these, but only one at a time uses
 * them. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

struct ts_jit_names;

struct ts_jit_name {
    uint64_t start, end;
    uint64_t version;              /* Private. */
    uint32_t location, generation; /* For the caller to keep. They start as 0. */
    char text[];
};

/* For a process that is running, perhaps in other namespaces. */
struct ts_jit_names *ts_jit_names_live(int pid);
/* Its files are looked for under `sysroot`, which may be NULL, and then in place. */
struct ts_jit_names *ts_jit_names_recorded(int pid, const char *sysroot);
/* For a child. It has the names that its parent has now, under those in its own files. This counts
 * as using the parent's, and so does every later use of the child's. */
struct ts_jit_names *ts_jit_names_fork(struct ts_jit_names *parent, int pid);
struct ts_jit_names *ts_jit_names_hold(struct ts_jit_names *names);
void ts_jit_names_release(struct ts_jit_names *names);

/* No other has the same. */
uint32_t ts_jit_names_number(const struct ts_jit_names *names);

/* A runtime announces its jitdump file by mapping it. */
bool ts_is_jit_dump(const char *path);
void ts_jit_names_add_dump(struct ts_jit_names *names, const char *path);
/* Adds those among `maps`, an array of struct ts_process_mapping. */
void ts_jit_names_add_mapped(struct ts_jit_names *names, const GArray *maps);

/* Reads what the files have gained. */
void ts_jit_names_update(struct ts_jit_names *names);
/* Does so if it is time to, and returns a number that changes when the names do. */
uint64_t ts_jit_names_poll(struct ts_jit_names *names);

/* The latest name for the code at `address`, or NULL. It lasts until the next update. */
struct ts_jit_name *ts_jit_names_find(struct ts_jit_names *names, uint64_t address);
