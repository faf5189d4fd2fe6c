/* What a call or a function pointer leads to. */
#pragma once

#include "core/values/code.h"

enum ts_target_kind {
    TS_TARGET_CODE,     /* At `place`. */
    TS_TARGET_IMPORT,   /* The symbol `name`. */
    TS_TARGET_RESOLVED, /* Whatever the IFUNC resolver at `place` returns. */
    TS_TARGET_ANY,      /* Any function whose address is taken. */
    TS_TARGET_THREAD,   /* Taken only to be started on a stack of its own, or as main. */
};

struct ts_call_target {
    struct ts_place place;
    const char *name;
    enum ts_target_kind kind;
    bool is_inside; /* No function is known to start at `place`: it may be a label, or data. */
};

/* What a call through the word at `slot` reaches, if the loader fills that in. */
bool ts_bound_target(const struct ts_image *image, uint64_t slot, struct ts_call_target *out);

/* What a direct call of `place` reaches, past any stub. */
struct ts_call_target ts_target_at(struct ts_code *code, struct ts_place place);

/* False unless `pointer` leads into a function. */
bool ts_target_of_pointer(struct ts_code *code, uint64_t pointer, struct ts_call_target *out);
