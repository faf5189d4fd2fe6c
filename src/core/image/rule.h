/* The one form of frame rule, whichever source it came from. */
#pragma once

#include "core/base/range.h"
#include "core/isa/effects.h"

enum { TS_CFA = 0xfc, TS_MAX_LOADS = 3 };

/* base + index * scale + offsets[0], and then `loads` times: the word there + the next offset.
 * Unused fields are 0, so that equal expressions have equal bytes. */
struct ts_expression {
    uint8_t target; /* In ts_rule.saved, the register that this recovers. */
    uint8_t base;   /* A register, TS_CFA, or TS_NO_REGISTER for a value that is not known. */
    uint8_t index;  /* Counts only if scale is not 0. */
    uint8_t loads;
    int32_t scale;
    int32_t offsets[TS_MAX_LOADS + 1];
};

enum ts_rule_source {
    TS_FROM_ENTRY,
    TS_FROM_RETURNS,
    TS_FROM_CFI,
    TS_FROM_EXIDX,
    TS_FROM_ORC,
    TS_FROM_RUNTIME, /* A language runtime's own tables. */
    TS_FROM_FRAME_POINTER,
};

enum ts_rule_kind {
    TS_RULE_CALLED,      /* The return address follows a call to this function. */
    TS_RULE_INTERRUPTED, /* It is an interrupted pc: a signal frame, or an injected call. */
    TS_RULE_SWITCHED,    /* It is where another stack resumes, and need not follow a call. */
    TS_RULE_ROOT,        /* There is no caller. */
    TS_RULE_COROUTINE,   /* There is no caller, and this is a coroutine's stack. */
};

/* How to get the caller's registers. Those in neither `same` nor `saved` are unknown. */
struct ts_rule {
    struct ts_expression cfa; /* The caller's sp before its call. Never based on TS_CFA. */
    struct ts_expression return_address;
    uint64_t same; /* A bit for each register that is unchanged. Never sp. */
    /* In register order. May hold sp, if it is not the CFA, and last TS_SLOT_STATUS. */
    const struct ts_expression *saved;
    uint8_t saved_count;
    uint8_t kind;   /* enum ts_rule_kind */
    uint8_t source; /* enum ts_rule_source */
};

/* Room to build a rule in. `rule.saved` points into it, so do not copy it. */
struct ts_rule_buffer {
    struct ts_rule rule;
    struct ts_expression saved[TS_MAX_REGISTERS];
    /* Only for a rule from CFI: the code that it is given for, and what it took to find. */
    struct ts_range row;
    size_t bytes_read;
};

static inline struct ts_expression ts_expression_sum(unsigned base, int32_t offset)
{
    return (struct ts_expression){.base = (uint8_t)base, .offsets = {offset}};
}

static inline struct ts_expression ts_expression_load(unsigned base, int32_t offset)
{
    return (struct ts_expression){.base = (uint8_t)base, .loads = 1, .offsets = {offset}};
}

/* Whether it is simply a word at some offset from the CFA. */
static inline bool ts_expression_is_in_frame(const struct ts_expression *expression)
{
    return expression->base == TS_CFA && expression->loads == 1 &&
           !(expression->scale | expression->offsets[1]);
}

static inline bool ts_expression_equal(const struct ts_expression *a, const struct ts_expression *b)
{
    return __builtin_memcmp(a, b, sizeof *a) == 0;
}

/* A bit for each register that it reads. */
static inline uint64_t ts_expression_inputs(const struct ts_expression *expression)
{
    return (expression->base < TS_MAX_REGISTERS ? TS_BIT(expression->base) : 0) |
           (expression->scale ? TS_BIT(expression->index) : 0);
}

/* Where a rule recovers a register from, or NULL. */
static inline const struct ts_expression *ts_rule_saved(const struct ts_rule *rule, unsigned reg)
{
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].target == reg)
            return &rule->saved[i];
    return NULL;
}

/* Whether they give the CFA and the return address in the same words. */
static inline bool ts_rules_find_same_caller(const struct ts_rule *a, const struct ts_rule *b)
{
    return ts_expression_equal(&a->cfa, &b->cfa) &&
           ts_expression_equal(&a->return_address, &b->return_address);
}

/* Starts a rule in which nothing is known. */
static inline void ts_rule_begin(struct ts_rule_buffer *buffer, enum ts_rule_kind kind,
                                 enum ts_rule_source source)
{
    buffer->rule = (struct ts_rule){.cfa.base = TS_NO_REGISTER,
                                    .return_address.base = TS_NO_REGISTER,
                                    .saved = buffer->saved,
                                    .kind = (uint8_t)kind,
                                    .source = (uint8_t)source};
}

/* Call this at most once for a register, in register order. */
static inline void ts_rule_save(struct ts_rule_buffer *buffer, unsigned target,
                                struct ts_expression where)
{
    where.target = (uint8_t)target;
    buffer->saved[buffer->rule.saved_count++] = where;
}
