/* Costs inside functions: by source line, or by instruction. */
#pragma once

#include "profile/graph.h"

struct ts_spot {
    uint64_t address; /* 0 unless they are by address. */
    const char *file;
    uint32_t function, line;

    uint32_t location;   /* One that it stands for. */
    uint32_t seen_until; /* Private. */
    uint64_t self;
    uint64_t inclusive; /* With what was called from here, or inlined here. */
};

enum ts_spot_grain { TS_BY_LINE, TS_BY_ADDRESS };

/* An array of struct ts_spot, in the order of function, address, file and line. It leaves out what
 * has no line or, by address, no address. */
GArray *ts_spots_of(const struct ts_graph *graph, enum ts_spot_grain grain);
