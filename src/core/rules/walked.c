#include "core/rules/walked.h"

#include "core/base/sort.h"
#include "core/flow/entry_flow.h"
#include "core/rules/entry_frames.h"
#include "core/values/derive.h"

enum { ROW_FLAGS = TS_STEP_AFTER_CLONE | TS_STEP_OVERWRITTEN | TS_STEP_EXPOSED };

bool ts_walk_function(struct ts_code *code, const struct ts_function *function, struct ts_walk *out)
{
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    request.want_rules = true;
    return ts_walk(code, &request, out);
}

static bool extends(const struct ts_rule_row *row, const struct ts_step *step)
{
    return row->start + row->size == step->address && row->rule == step->rule &&
           row->mode == (step->mode & TS_MODE_POINTER_BIT) &&
           row->flags == (step->flags & ROW_FLAGS);
}

static void *keep(struct ts_code *code, const void *items, uint32_t count, size_t size)
{
    void *copy = ts_arena_take(code->cache, count, size);
    return copy && count ? __builtin_memcpy(copy, items, count * size) : copy;
}

static const struct ts_rule *find_body_rule(struct ts_code *code, const struct ts_walk *walk)
{
    struct ts_rule_buffer *common = NULL;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        const struct ts_rule *rule = step->rule;
        if ((step->kind != TS_STEP_CALL && step->kind != TS_STEP_LOST_JUMP) ||
            step->flags & TS_STEP_IN_PLACE)
            continue;
        if (!rule)
            return NULL;
        if (!common) {
            if (!(common = ts_arena_take(code->scratch, 1, sizeof *common)))
                return NULL;
            common->rule = *rule;
            common->rule.same &= code->image->abi->preserved;
            common->rule.saved = __builtin_memcpy(common->saved, rule->saved,
                                                  rule->saved_count * sizeof *rule->saved);
        }
        if (!ts_rules_find_same_caller(rule, &common->rule))
            return NULL;
        ts_rule_keep_common(common, rule);
    }
    return common ? ts_rule_intern(code, &common->rule) : NULL;
}

static bool digest(struct ts_code *code, const struct ts_walk *walk, struct ts_walked *out)
{
    struct ts_rule_row *rows = ts_arena_take(code->scratch, walk->step_count, sizeof *rows);
    struct ts_place *callees =
        ts_arena_take(code->scratch, 2 * (size_t)walk->step_count, sizeof *callees);
    if (!rows || !callees)
        return false;
    bool has_calls = false;
    *out = (struct ts_walked){.confirmed = walk->confirmed,
                              .contradicted = walk->contradicted,
                              .assumes_pops = walk->assumes_pops,
                              .jumps_away = walk->undecodable || walk->contradicted};
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        uint16_t mode = step->mode & TS_MODE_POINTER_BIT;
        bool after_clone = step->flags & TS_STEP_AFTER_CLONE;
        if (out->row_count && extends(&rows[out->row_count - 1], step))
            rows[out->row_count - 1].size += step->length;
        else
            rows[out->row_count++] = (struct ts_rule_row){step->address, step->rule, step->length,
                                                          mode, step->flags & ROW_FLAGS};
        if (step->kind == TS_STEP_TAIL_CALL && step->destination)
            callees[out->tail_callee_count++] =
                (struct ts_place){step->destination, step->destination_mode};
        if (step->flags & TS_STEP_FALLS_OUT) {
            out->falls_into = step->address + step->length;
            callees[out->tail_callee_count++] = (struct ts_place){out->falls_into, mode};
        }
        if (step->kind == TS_STEP_TAIL_CALL && !(step->flags & TS_STEP_FRAMELESS))
            out->tail_jump = step->address;
        has_calls |= step->kind == TS_STEP_CALL;
        out->returns_itself |= step->kind == TS_STEP_RETURN;
        out->jumps_away |= step->kind == TS_STEP_LOST_JUMP ||
                           (step->kind == TS_STEP_TAIL_CALL && !step->destination);
        out->may_miss_cases |= step->flags & TS_STEP_UNBOUNDED;
        out->switches |= step->kind == TS_STEP_SWITCH;
        out->starts_thread |= after_clone && step->kind == TS_STEP_CALL && !step->destination;
    }
    out->only_unwinds = out->switches && !walk->confirmed && !walk->frame_size && !has_calls;
    out->body_rule = walk->contradicted ? NULL : find_body_rule(code, walk);
    out->rows = keep(code, rows, out->row_count, sizeof *rows);
    out->tail_callees = keep(code, callees, out->tail_callee_count, sizeof *callees);
    return out->rows && out->tail_callees;
}

const struct ts_walked *ts_walked_already(struct ts_code *code, const struct ts_function *function)
{
    return (void *)ts_recall(code, TS_LEARNT_WALK, ts_place_key(function->entry));
}

const struct ts_walked *ts_walked_keep(struct ts_code *code, const struct ts_function *function,
                                       const struct ts_walk *walk)
{
    size_t mark = code->scratch->used;
    struct ts_walked *walked = ts_arena_take(code->cache, 1, sizeof *walked);
    if (!walked)
        return NULL;
    if (!walk || !digest(code, walk, walked))
        *walked = (struct ts_walked){.jumps_away = true};
    walked->is_entry_code = !(walked->returns_itself && walked->confirmed) &&
                            ts_is_entry_code(code->image, function->entry.address);
    code->scratch->used = mark;
    return ts_note(code, TS_LEARNT_WALK, ts_place_key(function->entry), (uintptr_t)walked) ? walked
                                                                                           : NULL;
}

const struct ts_walked *ts_walked(struct ts_code *code, const struct ts_function *function)
{
    const struct ts_walked *walked = ts_walked_already(code, function);
    if (walked)
        return walked;
    size_t mark = code->scratch->used;
    struct ts_walk walk;
    walked = ts_walked_keep(code, function, ts_walk_function(code, function, &walk) ? &walk : NULL);
    code->scratch->used = mark;
    return walked;
}

const struct ts_rule_row *ts_walked_row(const struct ts_walked *walked, uint64_t address)
{
    size_t count = ts_count_up_to(walked->rows, walked->row_count, sizeof *walked->rows, address);
    const struct ts_rule_row *row = count ? &walked->rows[count - 1] : NULL;
    return row && address - row->start < row->size ? row : NULL;
}
