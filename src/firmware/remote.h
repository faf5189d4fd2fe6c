/* A microcontroller behind a gdb stub: QEMU, OpenOCD or pyOCD. */
#pragma once

#include "firmware/packets.h"
#include "firmware/target.h"

enum ts_leave { TS_LEAVE_AS_FOUND, TS_LEAVE_RUNNING, TS_LEAVE_HALTED };

struct ts_remote_options {
    const char *address;
    double timeout; /* The seconds that one reply may take, or 0 for the default. */
    enum ts_leave leave;
};

enum { TS_DEFAULT_STUB_TIMEOUT = 5 };

struct ts_remote {
    struct ts_target target; /* Good while it is halted. */
    struct ts_stub stub;
    bool running;
    bool leave_running;

    /* Private. */
    const struct ts_image *image;
    struct ts_remote_register {
        bool exists, fetched, known;
        uint32_t number, offset, value; /* gdb's number, and its place among all the registers. */
    } registers[TS_TARGET_REGISTERS];
    GHashTable *blocks; /* Memory that has been read since it halted. */
    uint32_t block_size;
    bool is_qemu;
};

/* Sets `leave` from the text of --leave, which may be NULL, and checks `timeout`. */
bool ts_check_remote_options(struct ts_remote_options *options, const char *leave, GError **error);

/* Both halt the target. The second takes over the descriptor. `image` is the target's program. */
struct ts_remote *ts_remote_open(const struct ts_remote_options *options,
                                 const struct ts_image *image, GError **error);
struct ts_remote *ts_remote_open_descriptor(int descriptor, const struct ts_remote_options *options,
                                            const struct ts_image *image, GError **error);

/* Leaves the target running or halted, and frees `remote`. False if anything failed since it was
 * opened, in which case what was read may be incomplete. */
bool ts_remote_close(struct ts_remote *remote, GError **error);

bool ts_remote_resume(struct ts_remote *remote);

enum ts_halt {
    TS_HALTED,
    TS_HALTED_ITSELF, /* As at a breakpoint. */
    TS_HALT_EXITED,
    TS_HALT_FAILED,
};
enum ts_halt ts_remote_halt(struct ts_remote *remote);
