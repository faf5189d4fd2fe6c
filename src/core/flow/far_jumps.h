/* Tells a call from a jump that is made with a call instruction, as gcc does in large Thumb-1
 * functions once it has saved the link:
 *
 *       push {r4, lr};  ...  bl 1f;  ...
 *   1:  ldr r0, [sp, #12];  add sp, #108;  pop {r4, pc}
 *
 * libgcc's soft float likewise has `bleq` to code that returns on one path, and on the others pops
 * the frame of the function around it. */
#pragma once

#include "core/values/code.h"

enum ts_link_use {
    TS_LINK_USED,     /* Or may be: the code starts as a function does. */
    TS_LINK_IGNORED,  /* It never returns through the link, but may be a function all the same. */
    TS_LINK_NO_FRAME, /* It works in a frame that it did not build. */
};

/* What the code at `place` does with the link that a call leaves. */
enum ts_link_use ts_link_use_at(struct ts_code *code, struct ts_place place);
