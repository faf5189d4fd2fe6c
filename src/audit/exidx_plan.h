/* The .save, .vsave, .pad and .setfp directives that describe a function's frame. */
#pragma once

#include "audit/plan.h"

enum ts_exidx_kind { TS_EXIDX_SAVE, TS_EXIDX_VSAVE, TS_EXIDX_PAD, TS_EXIDX_SETFP };

struct ts_exidx_directive {
    uint64_t address; /* The end of the instruction that it is about. These never go back. */
    enum ts_exidx_kind kind;
    uint32_t registers;
    int32_t bytes;
};

/* An array of struct ts_exidx_directive, or NULL with the reason why the frame has no such form. */
GArray *ts_plan_exidx(const struct ts_frame_plan *plan, const struct ts_body *body,
                      const char **reason);

char *ts_exidx_directive_text(const struct ts_abi *abi, const struct ts_exidx_directive *directive);

/* The unwinding instructions that an assembler would make of them. */
GByteArray *ts_exidx_codes(const GArray *directives);
