/* A microcontroller's program, with all that has been learnt about it. */
#pragma once

#include "base/reserve.h"
#include "core/unwind/unwind.h"
#include "firmware/handler_flow.h"
#include "firmware/handlers.h"
#include "symbols/binary.h"

struct ts_firmware {
    struct ts_binary *binary;
    const struct ts_abi *abi;
    struct ts_arenas arenas;
    struct ts_code code;
    struct ts_module module;
    /* Often in a section of code, at the address of a null pointer. */
    struct ts_range vector_table;
    GHashTable *calls;    /* For ts_is_called. */
    GArray *handler_rows; /* struct ts_handler_row */
};

/* Whether the file is for a Cortex-M or an RV32 with no operating system. */
bool ts_is_firmware(const char *path);

/* `options` may be NULL. */
struct ts_firmware *ts_firmware_open(const char *path, const struct ts_binary_options *options,
                                     GError **error);
void ts_firmware_destroy(struct ts_firmware *firmware);
typedef struct ts_firmware ts_firmware;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ts_firmware, ts_firmware_destroy)

static inline bool ts_is_cortex_m(const struct ts_abi *abi)
{
    return abi->has_modes;
}

/* Whether a function may be a task's own, to which a scheduler gives the return address 0. A task
 * must not return: it loops, or deletes itself. This does not ask whether anything calls it. */
bool ts_may_start_task(struct ts_firmware *firmware, uint64_t function);

/* Where a variable is. Empty if no symbol has that name. */
struct ts_range ts_firmware_variable(const struct ts_firmware *firmware, const char *name);
