/* All the runtimes, for those who open binaries and walk stacks. */
#pragma once

#include "runtimes/runtime.h"

enum { TS_RUNTIME_COUNT = 4 };
extern const struct ts_runtime *const ts_runtimes[TS_RUNTIME_COUNT];

/* As open_tables, for whichever runtime has some. */
bool ts_runtimes_open_tables(const struct ts_runtime_file *file, GArray *symbols,
                             struct ts_runtime_tables *out);

/* Whether a file at this path may show that a process has some runtime. */
bool ts_runtimes_may_be_in(const char *path);

/* What one walker knows of generated code. */
struct ts_runtime_frames {
    struct ts_generated_code code;
    void *states[TS_RUNTIME_COUNT];
    struct ts_site site; /* What the unwinder is given for the frame at hand. */
    const struct ts_site *replaced;
};

void ts_runtime_frames_init(struct ts_runtime_frames *frames, const struct ts_program_view *view);
void ts_runtime_frames_deinit(struct ts_runtime_frames *frames);

/* Call this between steps, in generated code or a runtime's own file. It may replace the site by
 * which the unwinder leaves its frame. `runtime` is that of the file or, for generated code, of the
 * process. It may be NULL. */
void ts_runtime_frames_advise(struct ts_runtime_frames *frames, const struct ts_runtime *runtime,
                              struct ts_unwinder *unwinder);

/* Call this first at each frame. In a recursion the unwinder keeps its site, but advice holds for
 * one frame, and its rule may be freed or overwritten after that. */
static inline void ts_runtime_frames_withdraw(const struct ts_runtime_frames *frames,
                                              struct ts_unwinder *unwinder)
{
    if (unwinder->site == &frames->site)
        unwinder->site = frames->replaced;
}
