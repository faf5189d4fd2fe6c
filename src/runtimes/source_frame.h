/* One of the frames, inlined or not, that an address stands for. */
#pragma once

/* Its strings last as long as the binary. */
struct ts_source_frame {
    const char *function; /* The name of an inlined function. NULL in the last frame. */
    const char *file;     /* NULL if it is not known. */
    unsigned line;        /* 0 if it is not known. */
};

enum { TS_MAX_SOURCE_FRAMES = 128 };
