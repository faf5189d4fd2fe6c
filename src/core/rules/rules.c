#include "core/rules/rules.h"

#include "core/flow/callees.h"
#include "core/rules/claims.h"
#include "core/rules/from_returns.h"
#include "core/rules/one_path.h"
#include "core/rules/trampolines.h"
#include "core/rules/walked.h"
#include "core/values/derive.h"

/* One pc, and what each source has to say of it. */
struct hearing {
    struct ts_code *code;
    struct ts_pc pc;
    struct ts_place place;
    struct ts_site *site;
    struct ts_function function;
    const struct ts_walked *walked; /* NULL if the function is not known. */
    const struct ts_rule_row *row;  /* NULL if the entry analysis does not reach the pc. */
    bool has_table;
    struct ts_rule_buffer table, other;
};

static const struct ts_rule root = {.cfa.base = TS_NO_REGISTER,
                                    .return_address.base = TS_NO_REGISTER,
                                    .kind = TS_RULE_ROOT,
                                    .source = TS_FROM_ENTRY};

/* The kernel starts the program at the entry point, so nothing called the code there. The loader's
 * runs on into a second label. A library may name any function as its entry point. */
static bool is_entry_point(const struct hearing *hearing)
{
    struct ts_code *code = hearing->code;
    uint64_t entry = code->image->entry.address;
    if (!entry || !hearing->walked || hearing->walked->returns_itself)
        return false;
    enum { NEXT_LABEL = 128 };
    uint64_t start = hearing->function.entry.address;
    struct ts_function first;
    const struct ts_walked *walked;
    return start == entry || (start - entry < NEXT_LABEL && ts_function_at(code, entry, &first) &&
                              (walked = ts_walked(code, &first)) &&
                              (walked->falls_into == start || ts_walked_row(walked, start)));
}

static enum ts_returns_result try_way_out(struct hearing *hearing)
{
    struct ts_range part = hearing->walked ? hearing->function.part : (struct ts_range){0};
    /* Nothing follows a call that ends its function. */
    if (hearing->place.mode == TS_MODE_UNKNOWN ||
        (hearing->pc.is_return && (hearing->pc.address == part.end ||
                                   ts_function_starts_at(hearing->code, hearing->pc.address))))
        return TS_RETURNS_NONE;
    /* The code after a call tells of the frame during it only if the callee returns as usual. */
    if (hearing->pc.is_return && hearing->site->callee) {
        struct ts_place callee = {hearing->site->callee, hearing->site->callee_mode};
        const struct ts_routine *routine = ts_routine_searched(hearing->code, callee);
        if (!routine || routine->never_returns || routine->pops || routine->kind > TS_ROUTINE_STUB)
            return TS_RETURNS_NONE;
    }
    uint64_t tail_jump = hearing->walked ? hearing->walked->tail_jump : 0;
    /* Any call may fail to return, so what lies past one does not outweigh a table. */
    struct ts_returns_request request = {.place = hearing->place,
                                         .past_calls = !hearing->has_table || tail_jump,
                                         .is_return = hearing->pc.is_return,
                                         .bounds = part,
                                         .tail_jump = tail_jump};
    return ts_rule_from_returns(hearing->code, &request, &hearing->other);
}

/* Past `clone`, code that can still return is the parent's, and the rest is the new thread's. */
static const struct ts_rule *rule_after_clone(struct hearing *hearing)
{
    if (try_way_out(hearing) == TS_RETURNS_NONE)
        return &root;
    hearing->site->may_be_new_thread = !hearing->pc.is_return;
    return hearing->row->rule;
}

/* Few tables follow a switch of stacks. One that does says where the new sp is kept. */
static bool follows_switch(const struct hearing *hearing)
{
    const struct ts_rule *rule = &hearing->table.rule;
    return rule->cfa.loads || ts_rule_saved(rule, hearing->code->image->abi->sp);
}

/* Without symbols, a far part or an epilogue may seem one function's and serve others too, whose
 * frames differ. */
static bool may_be_shared(const struct hearing *hearing)
{
    if (hearing->function.source != TS_FROM_CODE || hearing->pc.is_return)
        return false;
    const struct ts_routine *rest = ts_call_pushes_return(hearing->code->image->abi)
                                        ? NULL
                                        : ts_routine_at(hearing->code, hearing->place);
    return !ts_range_holds(hearing->function.body, hearing->pc.address) ||
           (rest && rest->kind == TS_ROUTINE_NO_CALL);
}

/* One table entry may cover a whole interpreter, from a place where it has its frame already. A
 * walk from there tells nothing. */
static bool starts_in_frame(struct hearing *hearing)
{
    const struct ts_abi *abi = hearing->code->image->abi;
    const struct ts_expression *cfa = &hearing->other.rule.cfa;
    return !hearing->function.certain &&
           ts_claimed_rule(hearing->code, hearing->function.entry.address, &hearing->other) &&
           cfa->base == abi->sp && cfa->offsets[0] > (int32_t)ts_abi_pushed_by_call(abi);
}

static const struct ts_rule *weigh_code(struct hearing *hearing)
{
    struct ts_site *site = hearing->site;
    const struct ts_walked *walked = hearing->walked;
    const struct ts_rule *way_in =
        hearing->row && !walked->contradicted ? hearing->row->rule : NULL;
    if (hearing->row && hearing->row->flags & TS_STEP_OVERWRITTEN)
        return NULL;
    site->switches = walked && walked->switches && !(walked->contradicted && walked->confirmed);
    bool table_has_root = hearing->has_table && hearing->table.rule.kind == TS_RULE_ROOT;
    /* What lies in a root but is not reached from its start, such as a routine that reads the pc,
     * is no root. */
    if ((table_has_root || is_entry_point(hearing)) &&
        (hearing->row || !walked || hearing->pc.is_return))
        return table_has_root ? &hearing->table.rule : &root;
    hearing->has_table &= !table_has_root;
    if (way_in && hearing->row->flags & TS_STEP_AFTER_CLONE && walked->starts_thread)
        return rule_after_clone(hearing);
    if (hearing->has_table && walked && walked->assumes_pops && !walked->switches)
        return &hearing->table.rule;
    if (way_in && (walked->only_unwinds || may_be_shared(hearing)) &&
        try_way_out(hearing) == TS_RETURNS_FOUND && !hearing->other.rule.cfa.loads &&
        !ts_expression_equal(&way_in->cfa, &hearing->other.rule.cfa))
        return &hearing->other.rule;
    if (way_in && (hearing->function.certain || walked->confirmed)) {
        site->confirmed = walked->confirmed;
        /* Unnamed code that only jumps on through a pointer may as well be a case of an
         * interpreter. */
        bool may_be_case = !walked->confirmed && !walked->body_rule && walked->jumps_away &&
                           hearing->function.source == TS_FROM_CODE && !hearing->function.stub;
        site->needs_proof = may_be_case || hearing->row->flags & TS_STEP_EXPOSED;
        return way_in;
    }
    enum ts_returns_result way_out = try_way_out(hearing);
    if (way_out == TS_RETURNS_FOUND)
        return &hearing->other.rule;
    if (hearing->has_table &&
        (!site->switches || !hearing->row || follows_switch(hearing) || starts_in_frame(hearing)))
        return &hearing->table.rule;
    site->disputed = way_out == TS_RETURNS_AMBIGUOUS;
    site->needs_proof = true;
    if (site->disputed || !walked)
        return NULL;
    return hearing->row || !hearing->function.certain ? way_in : walked->body_rule;
}

/* Whether makecontext may have put a return address on the stack. Its trampoline follows no call,
 * or starts with one, or follows a call that only serves to take its address. */
static bool may_be_planted(const struct hearing *hearing)
{
    const struct ts_site *site = hearing->site;
    const struct ts_abi *abi = hearing->code->image->abi;
    if (!site->follows_call)
        return true;
    if (!site->function || ts_call_pushes_return(abi) ||
        ts_function_starts_at(hearing->code, hearing->pc.address))
        return false;
    return site->callee
               ? ts_range_holds(hearing->function.part, site->callee) &&
                     site->callee > hearing->pc.address
               : hearing->pc.address - site->function <= 2 * (uint64_t)abi->longest_instruction;
}

static const struct ts_rule *weigh(struct hearing *hearing)
{
    struct ts_code *code = hearing->code;
    const struct ts_image *image = code->image;
    struct ts_site *site = hearing->site;
    uint64_t inside = ts_pc_inside(hearing->pc);
    if (hearing->pc.is_return) {
        struct ts_place callee;
        site->follows_call = ts_call_before(code, hearing->place, &callee);
        site->callee = callee.address;
        site->callee_mode = callee.mode;
    }
    for (uint16_t mode = 0; mode <= image->abi->has_modes && !site->callee; mode++)
        if ((hearing->place.mode == mode || hearing->place.mode == TS_MODE_UNKNOWN) &&
            ts_signal_rule(code, (struct ts_place){hearing->pc.address, mode},
                           !hearing->pc.is_return, &hearing->other))
            return &hearing->other.rule;

    bool has_function = ts_function_at(code, inside, &hearing->function);
    site->function = has_function ? hearing->function.entry.address : 0;
    site->certain = has_function && hearing->function.certain;
    site->stub = has_function && hearing->function.stub;
    if (image->runtime_rule && image->runtime_rule(image->runtime, inside, &hearing->other))
        return &hearing->other.rule;
    hearing->has_table = ts_claimed_rule(code, inside, &hearing->table);
    if (hearing->pc.is_return && may_be_planted(hearing) &&
        !(hearing->has_table && hearing->table.rule.kind == TS_RULE_INTERRUPTED)) {
        site->starts_coroutine = ts_ends_coroutine(code, hearing->place);
        if (site->starts_coroutine)
            return NULL;
    }
    if (hearing->has_table && hearing->table.rule.kind == TS_RULE_INTERRUPTED)
        return &hearing->table.rule;

    site->confirmed =
        has_function && hearing->has_table &&
        ts_one_path_rule(code, &hearing->function, hearing->pc, &hearing->table, &hearing->other);
    if (site->confirmed)
        return &hearing->other.rule;

    if (has_function && (hearing->walked = ts_walked(code, &hearing->function)))
        hearing->row = ts_walked_row(hearing->walked, inside);
    if (hearing->place.mode == TS_MODE_UNKNOWN && has_function)
        hearing->place.mode = hearing->row ? hearing->row->mode : hearing->function.entry.mode;
    return weigh_code(hearing);
}

static const struct ts_site *make_site(struct ts_code *code, struct ts_pc pc, uint16_t mode,
                                       uint64_t key)
{
    size_t mark = code->scratch->used;
    struct hearing *hearing = ts_arena_take(code->scratch, 1, sizeof *hearing);
    struct ts_site *site = code->only_site ?: ts_arena_take(code->cache, 1, sizeof *site);
    if (hearing && site) {
        *site = (struct ts_site){0};
        __builtin_memset(hearing, 0, offsetof(struct hearing, table));
        hearing->code = code;
        hearing->pc = pc;
        hearing->place = (struct ts_place){pc.address, mode};
        hearing->site = site;
        const struct ts_rule *rule = weigh(hearing);
        site->rule = rule ? ts_rule_intern(code, rule) : NULL;
    }
    code->scratch->used = mark;
    bool is_whole = code->only_site ? !code->cache->exhausted
                                    : ts_note(code, TS_LEARNT_SITE, key, (uintptr_t)site);
    return hearing && is_whole ? site : NULL;
}

const struct ts_site *ts_site_at(struct ts_code *code, struct ts_pc pc, uint16_t mode)
{
    uint64_t key = pc.address << 3 | (mode & 3U) << 1 | pc.is_return;
    const struct ts_site *site = (void *)ts_recall(code, TS_LEARNT_SITE, key);
    return site ? site : make_site(code, pc, mode, key);
}
