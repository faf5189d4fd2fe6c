/* A file under analysis, and what its bytes are known to be. */
#pragma once

#include "audit/subject.h"

struct ts_walked_file {
    struct ts_subject *subject;
    uint8_t *explained[TS_MAX_SEGMENTS];       /* A bit for each byte of an executable segment. */
    GArray *constant_sections, *unread_tables; /* struct ts_range */
    struct ts_range got;
    bool has_landing_pads;
};

void ts_walked_file_init(struct ts_walked_file *file, const struct ts_binary *binary);
void ts_walked_file_deinit(struct ts_walked_file *file);

/* Bytes that a walk has found to be an instruction, a literal or a jump table. */
void ts_explain(struct ts_walked_file *file, uint64_t address, uint32_t size);
bool ts_is_explained(const struct ts_walked_file *file, uint64_t address);

/* Whether the program cannot change what is at `address`. */
bool ts_is_constant_memory(const struct ts_walked_file *file, uint64_t address);

/* Whether `address` is in a table for the hardware, the loader or ftrace. The program takes no
 * function pointers from those. */
bool ts_is_in_unread_table(const struct ts_walked_file *file, uint64_t address);
