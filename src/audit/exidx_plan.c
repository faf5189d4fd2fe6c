#include "audit/exidx_plan.h"

#include "audit/rule_text.h"

enum { VECTOR_SIZE = 8, MAX_VECTOR_RUN = 16 };

/* The frame as it is when whole. */
struct frame {
    const struct ts_plan *plan;
    const struct ts_abi *abi;
    size_t step; /* One at which it is so. */
    int32_t depth;
    int32_t slots[TS_MAX_REGISTERS]; /* From the CFA, or 0. */
    size_t placed;                   /* The step that the latest directive follows. */
    GArray *directives;
};

/* The deepest call, or in a leaf the deepest instruction. A frame of no fixed size is deepest. */
static size_t whole_step(const struct ts_plan *plan)
{
    size_t best = 0;
    int64_t best_rank = INT64_MIN;
    for (size_t i = 0; i < plan->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(plan->body, i);
        int64_t rank = (step->kind == TS_STEP_CALL ? (int64_t)1 << 32 : 0) +
                       (step->depth == TS_DEPTH_UNKNOWN ? INT32_MAX : step->depth);
        if (plan->rows[i].rule && rank > best_rank) {
            best = i;
            best_rank = rank;
        }
    }
    return best;
}

static const char *find_slots(struct frame *frame)
{
    const struct ts_plan *plan = frame->plan;
    const struct ts_rule *rule = plan->rows[frame->step].rule;
    const struct ts_step *whole = ts_body_step(plan->body, frame->step);
    if (!rule || !ts_is_register_sum(&rule->cfa))
        return "its frame is not found from a register";
    memcpy(frame->slots, plan->register_slots, sizeof frame->slots);
    int32_t offset;
    for (size_t i = 0; i < plan->body->steps->len; i++) {
        const struct ts_rule *other = plan->rows[i].rule;
        if (!other || !ts_expression_equal(&other->cfa, &rule->cfa)) {
            if (ts_body_step(plan->body, i)->kind == TS_STEP_CALL &&
                rule->cfa.base == frame->abi->sp)
                return "its frame is not the same at every call";
            continue;
        }
        for (unsigned j = 0; j < other->saved_count; j++)
            if (ts_is_frame_slot(&other->saved[j], &offset))
                frame->slots[other->saved[j].target] = offset;
    }
    if (ts_is_frame_slot(&rule->return_address, &offset))
        frame->slots[frame->abi->link] = offset;
    else if (whole->kind == TS_STEP_CALL || rule->return_address.base != frame->abi->link)
        return "its return address is neither on the stack nor in the link register";
    frame->depth = rule->cfa.offsets[0];
    for (unsigned reg = 0; rule->cfa.base != frame->abi->sp && reg < TS_MAX_REGISTERS; reg++)
        frame->depth = MAX(frame->depth, -frame->slots[reg]);
    for (unsigned vector = 0; rule->cfa.base != frame->abi->sp && vector < TS_VECTOR_COUNT;
         vector++)
        frame->depth = MAX(frame->depth, -plan->vector_slots[vector]);
    return NULL;
}

/* Puts a directive after the first instruction that makes the frame `depth` deep. Takes `text`. */
static void add_directive(struct frame *frame, int32_t depth, char *text)
{
    const struct ts_body *body = frame->plan->body;
    while (frame->placed + 1 < frame->step &&
           ts_body_step(body, frame->placed + 1)->depth < depth &&
           ts_body_step(body, frame->placed + 1)->depth != TS_DEPTH_UNKNOWN)
        frame->placed++;
    g_array_append_val(frame->directives, ((struct ts_exidx_directive){frame->placed, text}));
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
    int32_t word = frame->abi->word_size, size = 0;
    g_autoptr(GString) list = g_string_new(NULL);
    for (int reg = TS_MAX_REGISTERS;
         depth + size + word <= frame->depth &&
         (reg = register_in(frame->slots, reg, -depth - size - word)) >= 0;
         size += word)
        g_string_prepend(g_string_prepend(list, size ? ", " : ""), frame->abi->register_names[reg]);
    if (size)
        add_directive(frame, depth + size, g_strdup_printf(".save {%s}", list->str));
    return size;
}

static int32_t save_vectors(struct frame *frame, int32_t depth)
{
    const int32_t *slots = frame->plan->vector_slots;
    int last = register_in(slots, TS_VECTOR_COUNT, -depth - VECTOR_SIZE), count = 0;
    while (last - count >= 0 && depth + (count + 1) * VECTOR_SIZE <= frame->depth &&
           slots[last - count] == -depth - (count + 1) * VECTOR_SIZE)
        count++;
    if (count)
        add_directive(frame, depth + count * VECTOR_SIZE,
                      count == 1 ? g_strdup_printf(".vsave {d%d}", last)
                                 : g_strdup_printf(".vsave {d%d-d%d}", last - count + 1, last));
    return count * VECTOR_SIZE;
}

static int32_t pad(struct frame *frame, int32_t depth)
{
    int32_t end = frame->depth;
    for (unsigned reg = 0; reg < TS_MAX_REGISTERS; reg++)
        if (-frame->slots[reg] - frame->abi->word_size > depth)
            end = MIN(end, -frame->slots[reg] - frame->abi->word_size);
    for (unsigned vector = 0; vector < TS_VECTOR_COUNT; vector++)
        if (-frame->plan->vector_slots[vector] - VECTOR_SIZE > depth)
            end = MIN(end, -frame->plan->vector_slots[vector] - VECTOR_SIZE);
    add_directive(frame, end, g_strdup_printf(".pad #%d", end - depth));
    return end - depth;
}

static void clear_directive(void *directive)
{
    g_free(((struct ts_exidx_directive *)directive)->text);
}

GArray *ts_plan_exidx(const struct ts_plan *plan, const struct ts_abi *abi, const char **reason)
{
    struct frame frame = {plan, abi, .step = whole_step(plan),
                          .placed = ts_body_find(plan->body, plan->body->function->entry.address)};
    *reason = find_slots(&frame);
    if (!*reason && frame.depth % abi->word_size)
        *reason = "its frame is not a whole number of words";
    if (*reason)
        return NULL;
    frame.directives = g_array_new(FALSE, FALSE, sizeof(struct ts_exidx_directive));
    g_array_set_clear_func(frame.directives, clear_directive);
    for (int32_t depth = 0, size; depth < frame.depth; depth += size) {
        size = save_registers(&frame, depth);
        size = size ? size : save_vectors(&frame, depth);
        size = size ? size : pad(&frame, depth);
    }
    const struct ts_expression *cfa = &plan->rows[frame.step].rule->cfa;
    if (cfa->base != abi->sp)
        add_directive(&frame, INT32_MAX,
                      g_strdup_printf(".setfp %s, sp, #%d", abi->register_names[cfa->base],
                                      frame.depth - cfa->offsets[0]));
    return frame.directives;
}
