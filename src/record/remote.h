/* `truestack record --remote`: a profile of running firmware. */
#pragma once

#include "firmware/remote.h"

enum { TS_DEFAULT_REMOTE_FREQUENCY = 99 };

struct ts_remote_recording {
    struct ts_remote_options stub;
    const char *executable;
    const char *output; /* Or NULL for the default files. */
    unsigned frequency; /* For each second that the target runs. */
    double seconds;     /* Or 0 to go on until a signal. */
};

/* What was sampled before a stub failed is still written. Call it before starting any thread. */
bool ts_record_remote(const struct ts_remote_recording *recording, GError **error);
