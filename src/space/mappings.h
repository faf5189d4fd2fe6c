/* A process's executable mappings at one moment. A change makes a new set unless nobody else holds
 * the old one, so a sample can wait for its turn while the process goes on. */
#pragma once

#include "space/mapped_files.h"

struct ts_mapping {
    uint64_t start, end;
    struct ts_mapped_file *file; /* NULL for code that the program wrote. */
    /* As it was first mapped. Later mappings may have covered some of that. */
    uint64_t first_start, first_size, offset;
};

struct ts_mappings {
    gatomicrefcount references;
    uint64_t serial; /* No other set, and no other state of this one, has the same. */
    GArray *items;   /* struct ts_mapping, in address order */
    struct ts_mapped_file *program; /* The first file that was mapped, or NULL. */
};

/* Linux allows a process 65,530 mappings of all kinds unless it is told otherwise. */
enum { TS_MAX_MAPPINGS = 1 << 16 };

/* How many mappings all sets together hold. Each takes some 50 bytes. */
size_t ts_mappings_total(void);

struct ts_mappings *ts_mappings_create(void);
struct ts_mappings *ts_mappings_hold(struct ts_mappings *mappings);
void ts_mappings_release(struct ts_mappings *mappings);

/* Maps `file` over whatever was in the range. Beyond TS_MAX_MAPPINGS it does nothing. */
void ts_mappings_add(struct ts_mappings **mappings, struct ts_range range, uint64_t offset,
                     struct ts_mapped_file *file);

/* Maps each executable segment of an open file, as a loader would. */
void ts_mappings_add_segments(struct ts_mappings **mappings, struct ts_mapped_file *file,
                              uint64_t bias);

/* The executable ones among a live process's mappings, which are struct ts_process_mapping. */
struct ts_mappings *ts_mappings_of_process(struct ts_mapped_files *files, int pid,
                                           const GArray *maps);

/* Adds one mapping that a live process made `age_us` ago. */
void ts_mappings_add_live(struct ts_mappings **mappings, struct ts_mapped_files *files, int pid,
                          const struct ts_process_mapping *mapping, int64_t age_us);

static inline const struct ts_mapping *ts_mapping_at(const struct ts_mappings *mappings,
                                                     uint32_t index)
{
    return &g_array_index(mappings->items, struct ts_mapping, index);
}

/* The ABI of the process, on a machine whose widest programs have `machine`. If that is NULL, or if
 * this may be a 32-bit program on a 64-bit machine, its files tell. NULL if nothing does. */
const struct ts_abi *ts_mappings_abi(const struct ts_mappings *mappings,
                                     const struct ts_abi *machine);

/* The runtime that writes the process's code, if its files tell. */
const struct ts_runtime *ts_mappings_runtime(const struct ts_mappings *mappings);

/* The index of the mapping that holds `address`. If none does, it is that of the one before. */
bool ts_mappings_find(const struct ts_mappings *mappings, uint64_t address, uint32_t *out);
