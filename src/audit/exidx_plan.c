#include "audit/exidx_plan.h"

#include "audit/cfi_writer.h"
#include "audit/rule_text.h"

enum { WORD = 4, VECTOR_SIZE = TS_VECTOR_SLOT_SIZE, EXIDX_REGISTERS = 16 };

/* The frame as it is when whole. */
struct frame {
    const struct ts_body *body;
    const struct ts_abi *abi;
    size_t step; /* One at which it is so. */
    const struct ts_plan_row *row;
    int32_t depth;
    int32_t slots[EXIDX_REGISTERS], vector_slots[TS_VECTOR_COUNT]; /* From the CFA, or 0. */
    size_t placed; /* The step that the latest directive follows. */
    GArray *directives;
};

/* The deepest call, or in a leaf the deepest instruction. A frame of no fixed size is deepest. Of
 * two that are as deep, the one that has saved more. */
static void find_whole_step(struct frame *frame, const struct ts_frame_plan *plan)
{
    int64_t best_rank = INT64_MIN;
    for (size_t i = 0; i < frame->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(frame->body, i);
        const struct ts_plan_row *row = ts_plan_row_at(plan, step->address);
        if (!row)
            continue;
        int64_t rank = (step->kind == TS_STEP_CALL ? (int64_t)1 << 32 : 0) +
                       (step->depth == TS_DEPTH_UNKNOWN ? INT32_MAX : step->depth);
        rank = rank * UINT8_MAX + row->rule.saved_count + __builtin_popcount(row->vectors.saved);
        if (rank > best_rank) {
            frame->step = i;
            frame->row = row;
            best_rank = rank;
        }
    }
}

static const char *find_slots(struct frame *frame)
{
    const struct ts_rule *rule = frame->row ? &frame->row->rule : NULL;
    if (!rule || !ts_is_register_sum(&rule->cfa))
        return "its frame is not found from a register";
    for (size_t i = 0; i < frame->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(frame->body, i);
        if (step->kind == TS_STEP_CALL && rule->cfa.base == frame->abi->sp &&
            (!step->rule || !ts_expression_equal(&step->rule->cfa, &rule->cfa)))
            return "its frame is not the same at every call";
    }
    int32_t offset;
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (ts_is_frame_slot(&rule->saved[i], &offset) && rule->saved[i].target < EXIDX_REGISTERS)
            frame->slots[rule->saved[i].target] = offset;
    TS_EACH_BIT (vector, frame->row->vectors.saved)
        frame->vector_slots[vector] = frame->row->vectors.offsets[vector];
    if (ts_is_frame_slot(&rule->return_address, &offset))
        frame->slots[frame->abi->link] = offset;
    else if (ts_body_step(frame->body, frame->step)->kind == TS_STEP_CALL ||
             rule->return_address.base != frame->abi->link)
        return "its return address is neither on the stack nor in the link register";
    frame->depth = rule->cfa.offsets[0];
    if (rule->cfa.base == frame->abi->sp)
        return NULL;
    for (unsigned reg = 0; reg < EXIDX_REGISTERS; reg++)
        frame->depth = MAX(frame->depth, -frame->slots[reg]);
    for (unsigned vector = 0; vector < TS_VECTOR_COUNT; vector++)
        frame->depth = MAX(frame->depth, -frame->vector_slots[vector]);
    return NULL;
}

/* Puts a directive after the first instruction that makes the frame `depth` deep. */
static void add_directive(struct frame *frame, int32_t depth, struct ts_exidx_directive directive)
{
    const struct ts_body *body = frame->body;
    while (frame->placed + 1 < frame->step &&
           ts_body_step(body, frame->placed + 1)->depth < depth &&
           ts_body_step(body, frame->placed + 1)->depth != TS_DEPTH_UNKNOWN)
        frame->placed++;
    directive.address = ts_step_end(ts_body_step(body, frame->placed));
    g_array_append_val(frame->directives, directive);
}

/* The highest-numbered register below `limit` whose slot is `offset`, or -1. */
static int register_in(const int32_t *slots, int limit, int32_t offset)
{
    while (--limit >= 0 && slots[limit] != offset) {}
    return limit;
}

/* Each of these describes the run that ends `depth` below the CFA, and returns its size. */
static int32_t save_registers(struct frame *frame, int32_t depth)
{
    int32_t size = 0;
    uint32_t list = 0;
    for (int reg = EXIDX_REGISTERS;
         depth + size + WORD <= frame->depth &&
         (reg = register_in(frame->slots, reg, -depth - size - WORD)) >= 0;
         size += WORD)
        list |= (uint32_t)TS_BIT(reg);
    if (size)
        add_directive(frame, depth + size,
                      (struct ts_exidx_directive){.kind = TS_EXIDX_SAVE, .registers = list});
    return size;
}

static int32_t save_vectors(struct frame *frame, int32_t depth)
{
    const int32_t *slots = frame->vector_slots;
    int last = register_in(slots, TS_VECTOR_COUNT, -depth - VECTOR_SIZE), count = 0;
    while (last - count >= 0 && depth + (count + 1) * VECTOR_SIZE <= frame->depth &&
           slots[last - count] == -depth - (count + 1) * VECTOR_SIZE)
        count++;
    if (count)
        add_directive(frame, depth + count * VECTOR_SIZE,
                      (struct ts_exidx_directive){.kind = TS_EXIDX_VSAVE,
                                                  .registers = TS_BITS(last - count + 1, last)});
    return count * VECTOR_SIZE;
}

static int32_t pad(struct frame *frame, int32_t depth)
{
    int32_t end = frame->depth;
    for (unsigned reg = 0; reg < EXIDX_REGISTERS; reg++)
        if (-frame->slots[reg] - WORD > depth)
            end = MIN(end, -frame->slots[reg] - WORD);
    for (unsigned vector = 0; vector < TS_VECTOR_COUNT; vector++)
        if (-frame->vector_slots[vector] - VECTOR_SIZE > depth)
            end = MIN(end, -frame->vector_slots[vector] - VECTOR_SIZE);
    add_directive(frame, end,
                  (struct ts_exidx_directive){.kind = TS_EXIDX_PAD, .bytes = end - depth});
    return end - depth;
}

GArray *ts_plan_exidx(const struct ts_frame_plan *plan, const struct ts_body *body,
                      const char **reason)
{
    size_t entry = ts_body_find(body, body->function->entry.address);
    struct frame frame = {body, body->subject->abi, .placed = entry == SIZE_MAX ? 0 : entry};
    find_whole_step(&frame, plan);
    *reason = find_slots(&frame);
    if (!*reason && (frame.depth % WORD || frame.depth < 0))
        *reason = "its frame is not a whole number of words";
    if (*reason)
        return NULL;
    frame.directives = g_array_new(FALSE, FALSE, sizeof(struct ts_exidx_directive));
    for (int32_t depth = 0, size; depth < frame.depth; depth += size) {
        size = save_registers(&frame, depth);
        size = size ? size : save_vectors(&frame, depth);
        size = size ? size : pad(&frame, depth);
    }
    const struct ts_expression *cfa = &frame.row->rule.cfa;
    if (cfa->base != frame.abi->sp)
        add_directive(&frame, INT32_MAX,
                      (struct ts_exidx_directive){.kind = TS_EXIDX_SETFP,
                                                  .registers = (uint32_t)TS_BIT(cfa->base),
                                                  .bytes = frame.depth - cfa->offsets[0]});
    return frame.directives;
}

char *ts_exidx_directive_text(const struct ts_abi *abi, const struct ts_exidx_directive *directive)
{
    uint32_t registers = directive->registers;
    if (directive->kind == TS_EXIDX_PAD)
        return g_strdup_printf(".pad #%d", directive->bytes);
    int first = __builtin_ctz(registers), count = __builtin_popcount(registers);
    if (directive->kind == TS_EXIDX_SETFP)
        return g_strdup_printf(".setfp %s, sp, #%d", abi->register_names[first], directive->bytes);
    if (directive->kind == TS_EXIDX_VSAVE)
        return count == 1 ? g_strdup_printf(".vsave {d%d}", first)
                          : g_strdup_printf(".vsave {d%d-d%d}", first, first + count - 1);
    GString *text = g_string_new(".save {");
    TS_EACH_BIT (reg, registers)
        g_string_append_printf(text, "%s%s", (int)reg == first ? "" : ", ",
                               abi->register_names[reg]);
    return g_string_free(g_string_append_c(text, '}'), FALSE);
}

static void append_code(GByteArray *codes, unsigned code)
{
    g_byte_array_append(codes, &(uint8_t){(uint8_t)code}, 1);
}

static void append_sp_change(GByteArray *codes, int32_t bytes)
{
    enum { ADD = 0x00, SUBTRACT = 0x40, ADD_LONG = 0xb2, MOST = 0x100, LONG_BIAS = 0x204 };
    if (bytes >= LONG_BIAS) {
        append_code(codes, ADD_LONG);
        ts_append_leb(codes, (bytes - LONG_BIAS) / WORD, false);
        return;
    }
    for (int32_t left = ABS(bytes); left >= WORD; left -= MOST)
        append_code(codes, (bytes < 0 ? SUBTRACT : ADD) | (MIN(left, MOST) / WORD - 1));
}

GByteArray *ts_exidx_codes(const GArray *directives)
{
    enum { POP_MASK = 0x80, SET_SP = 0x90, POP_LOW = 0xb1, POP_DOUBLES = 0xc9 };
    GByteArray *codes = g_byte_array_new();
    for (unsigned i = directives->len; i--;) {
        struct ts_exidx_directive directive =
            g_array_index(directives, struct ts_exidx_directive, i);
        uint32_t registers = directive.registers;
        if (directive.kind == TS_EXIDX_SETFP)
            append_code(codes, SET_SP | __builtin_ctz(registers));
        append_sp_change(codes,
                         directive.kind == TS_EXIDX_SETFP ? -directive.bytes : directive.bytes);
        if (directive.kind == TS_EXIDX_VSAVE) {
            append_code(codes, POP_DOUBLES);
            append_code(codes, __builtin_ctz(registers) << 4 | (__builtin_popcount(registers) - 1));
        }
        if (directive.kind == TS_EXIDX_SAVE && ts_field(registers, 3, 0)) {
            append_code(codes, POP_LOW);
            append_code(codes, ts_field(registers, 3, 0));
        }
        if (directive.kind == TS_EXIDX_SAVE && ts_field(registers, 15, 4)) {
            append_code(codes, POP_MASK | ts_field(registers, 15, 12));
            append_code(codes, ts_field(registers, 11, 4));
        }
    }
    return codes;
}
