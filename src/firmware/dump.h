/* A microcontroller in files: a core that gdb wrote, raw memory, and a list of registers. */
#pragma once

#include "base/error.h"
#include "firmware/target.h"

enum { TS_MAX_REGISTER_FILE = 1 << 20 };

struct ts_dump {
    struct ts_target target;

    /* Private. */
    const struct ts_abi *abi;
    GArray *regions; /* struct ts_table. The first that holds an address counts. */
    GPtrArray *files;
    uint32_t controls[TS_CONTROL_COUNT];
    uint64_t known_controls;
    bool has_pc;
};

/* Whether the file is a core of a microcontroller's kind, with nothing of a process in it. */
bool ts_is_firmware_core(const char *path);

struct ts_dump *ts_dump_create(const struct ts_abi *abi);
void ts_dump_destroy(struct ts_dump *dump);
typedef struct ts_dump ts_dump;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_dump, ts_dump_destroy)

/* What was added first counts. `argument` is ADDRESS:FILE. */
bool ts_dump_add_memory(struct ts_dump *dump, const char *argument, GError **error);
bool ts_dump_add_core(struct ts_dump *dump, const char *path, GError **error);
bool ts_dump_add_register_file(struct ts_dump *dump, const char *path, GError **error);

/* Names and hexadecimal values, as gdb, OpenOCD, pyOCD, QEMU or a fault handler prints them. */
bool ts_dump_add_registers(struct ts_dump *dump, const char *text, size_t size, const char *path,
                           GError **error);

/* Fails unless it has a pc and an sp. `path` is where they should have been. */
bool ts_dump_check(struct ts_dump *dump, const char *path, GError **error);
