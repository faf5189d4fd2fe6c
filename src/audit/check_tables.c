#include "audit/check_tables.h"

#include "audit/check_extras.h"
#include "audit/rule_text.h"
#include "core/image/tables.h"

/* A wrong frame makes every saved register wrong too, so it outranks them. */
enum step_fault { UNJUDGED, RIGHT, WRONG_REGISTER, WRONG_FRAME, UNCOVERED };

struct step_result {
    enum step_fault fault;
    struct ts_verdict verdict;
    bool claimed;   /* The table gives a rule, and so does the code. */
    uint64_t moved; /* The moved_registers of the table's rule. */
};

struct table_check {
    struct ts_subject *subject;
    const struct ts_body *body;
    enum ts_rule_source table;
    struct step_result *results; /* One for each step. */
    uint64_t mentioned;          /* The moved_registers of all the table's rows. */
    size_t latest;               /* The index of the step that was judged last. */
};

/* Parent and child both go on from a clone, so no one rule fits, and tables stop short of it. */
static bool is_in_clone(const struct ts_body *body, size_t index)
{
    size_t last = MIN(index + 1, body->steps->len - 1);
    return (ts_body_step(body, index)->flags | ts_body_step(body, last)->flags) &
           TS_STEP_AFTER_CLONE;
}

/* A table that declares a root or a signal frame knows what the code cannot show. */
static bool claim(void *context, uint64_t address, struct ts_rule_buffer *out)
{
    enum { BYTES_FOR_A_UNIT = 32 };
    const struct table_check *check = context;
    struct ts_code *code = &check->subject->code;
    return ts_spend(code, 0) && ts_tables_rule_from(code->tables, check->table, address, out) &&
           ts_spend(code, out->bytes_read / BYTES_FOR_A_UNIT) && out->rule.kind == TS_RULE_CALLED;
}

/* A bit for each register that a rule finds elsewhere than in itself. The return address counts as
 * the link register, and the CFA as sp. */
static uint64_t moved_registers(const struct ts_abi *abi, const struct ts_rule *rule)
{
    uint64_t moved = abi->preserved & ~rule->same;
    if (rule->cfa.base != abi->sp || !ts_is_register_sum(&rule->cfa))
        moved |= TS_BIT(abi->sp);
    if (ts_has_link_register(abi) &&
        (rule->return_address.base != abi->link || rule->return_address.loads))
        moved |= TS_BIT(abi->link);
    return moved;
}

/* Whether a slot has been popped. A signal may overwrite it, and a sample does not copy it. */
static bool is_popped(const struct table_check *check, const struct ts_step *step,
                      struct ts_expression where)
{
    const struct ts_abi *abi = check->subject->abi;
    int32_t offset;
    return ts_has_link_register(abi) && ts_is_frame_slot(&where, &offset) &&
           step->depth != TS_DEPTH_UNKNOWN && -(int64_t)offset <= check->body->deepest &&
           -(int64_t)offset > (int64_t)step->depth + abi->red_zone;
}

static void flag_popped_slots(const struct table_check *check, const struct ts_step *step,
                              const struct ts_rule *claimed, struct ts_verdict *verdict)
{
    if (is_popped(check, step, claimed->return_address) &&
        !is_popped(check, step, step->rule->return_address))
        verdict->return_address = TS_DISAGREE;
    TS_EACH_BIT (reg, check->subject->abi->preserved & step->rule->same & ~claimed->same)
        if (is_popped(check, step, ts_rule_register(claimed, reg)))
            verdict->wrong_registers |= TS_BIT(reg);
}

static enum step_fault fault_of(struct ts_verdict verdict)
{
    if (verdict.cfa == TS_DISAGREE || verdict.return_address == TS_DISAGREE)
        return WRONG_FRAME;
    if (verdict.wrong_registers)
        return WRONG_REGISTER;
    return verdict.cfa == TS_AGREE && verdict.return_address == TS_AGREE ? RIGHT : UNJUDGED;
}

static void judged(void *context, const struct ts_step *audited, const struct ts_rule *claimed,
                   struct ts_verdict verdict)
{
    struct table_check *check = context;
    const struct ts_abi *abi = check->subject->abi;
    size_t index = check->latest + 1;
    if (index >= check->body->steps->len ||
        ts_body_step(check->body, index)->address != audited->address)
        index = ts_body_find(check->body, audited->address);
    check->latest = index;
    if (index == SIZE_MAX)
        return;
    const struct ts_step *step = ts_body_step(check->body, index);
    uint64_t moved = moved_registers(abi, claimed);
    check->mentioned |= moved;
    /* longjmp's table describes the frame that it is about to resume, through a pointer to that. */
    bool looks_ahead = check->body->switches && claimed->cfa.base != abi->sp &&
                       claimed->cfa.base != abi->frame_pointer;
    if (!step->rule || looks_ahead || is_in_clone(check->body, index))
        return;
    /* Where calls push, compilers do not say that a popped register is back in itself. */
    if (ts_has_link_register(abi))
        flag_popped_slots(check, step, claimed, &verdict);
    check->results[index] = (struct step_result){fault_of(verdict), verdict, true, moved};
}

/* A changed register whose value the analysis does not know might have got its old one back. But
 * not at a call, and not so that a table is right in never saying that it is saved. */
static void flag_unmentioned_saves(struct table_check *check)
{
    const struct ts_abi *abi = check->subject->abi;
    for (unsigned i = 0; i < check->body->steps->len; i++) {
        struct step_result *result = &check->results[i];
        const struct ts_rule *proved = ts_body_step(check->body, i)->rule;
        if (!result->claimed)
            continue;
        bool is_call = ts_body_step(check->body, i)->kind == TS_STEP_CALL;
        uint64_t unmentioned =
            moved_registers(abi, proved) & ~(is_call ? result->moved : check->mentioned);
        struct ts_verdict *verdict = &result->verdict;
        if (verdict->cfa == TS_INCOMPARABLE && unmentioned & TS_BIT(abi->sp))
            verdict->cfa = TS_DISAGREE;
        if ((verdict->return_address == TS_INCOMPARABLE || is_call) && ts_has_link_register(abi) &&
            unmentioned & TS_BIT(abi->link))
            verdict->return_address = TS_DISAGREE;
        for (unsigned j = 0; j < proved->saved_count; j++)
            verdict->wrong_registers |=
                unmentioned & abi->preserved & TS_BIT(proved->saved[j].target);
        result->fault = fault_of(*verdict);
    }
}

/* Where a callee may take arguments off the stack, a table that says so knows what the code does
 * not show of a callee in another file. Then the code proves nothing of this function's frame. */
static void allow_popping_callees(struct table_check *check)
{
    const struct ts_body *body = check->body;
    for (unsigned i = 1; check->subject->abi->callee_may_pop && i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        struct ts_rule_buffer claimed;
        if (check->results[i].verdict.cfa != TS_DISAGREE ||
            check->results[i - 1].verdict.cfa != TS_AGREE || step[-1].kind != TS_STEP_CALL ||
            step[-1].flags & TS_STEP_IN_PLACE || !ts_step_goes_on(step - 1) ||
            !claim(check, step->address, &claimed) ||
            claimed.rule.cfa.offsets[0] >= step->rule->cfa.offsets[0])
            continue;
        memset(check->results, 0, body->steps->len * sizeof *check->results);
        return;
    }
}

static void compare_table(struct table_check *check)
{
    ts_audit_flow(check->body->flow, &(struct ts_audit){check, claim, judged});
    flag_unmentioned_saves(check);
    allow_popping_callees(check);
}

/* An exidx entry speaks only for the calls, or in a leaf for where the frame is whole. */
static void ignore_prologues(struct table_check *check)
{
    const struct ts_body *body = check->body;
    bool has_calls = false, right_when_whole = false;
    for (unsigned i = 0; i < body->steps->len; i++) {
        has_calls |= ts_body_step(body, i)->kind == TS_STEP_CALL;
        int32_t depth = ts_body_step(body, i)->depth;
        right_when_whole |= (depth == body->deepest || depth == TS_DEPTH_UNKNOWN) &&
                            check->results[i].fault == RIGHT;
    }
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        /* With -pg, a function starts by calling a counter that pops what it is given. */
        bool pops =
            i + 1 < body->steps->len && ts_step_goes_on(step) && step[1].depth < step->depth;
        bool counts = has_calls ? step->kind == TS_STEP_CALL && !pops
                                : !right_when_whole && step->depth == body->deepest;
        if (!counts && check->results[i].fault != UNJUDGED)
            check->results[i].fault = RIGHT;
    }
}

/* To avoid a processor's erratum, a linker moves one instruction away and jumps there and back. */
static bool is_in_detour(const struct ts_body *body, size_t index)
{
    size_t last = index + (ts_body_step(body, index)->kind != TS_STEP_JUMP);
    if (!last || last == body->steps->len)
        return false;
    const struct ts_step *back = ts_body_step(body, last);
    size_t away = ts_body_find(body, back->destination - back->length);
    return back->kind == TS_STEP_JUMP && away != SIZE_MAX &&
           ts_body_step(body, away)->destination == back[-1].address &&
           !ts_range_holds(body->function->body, back->address);
}

static void mark_uncovered(struct table_check *check)
{
    struct ts_table_entry entry;
    for (unsigned i = 0; i < check->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(check->body, i);
        if (check->results[i].fault == UNJUDGED && step->rule &&
            step->rule->kind == TS_RULE_CALLED && step->rule->source != TS_FROM_RUNTIME &&
            !(step->flags & TS_STEP_PADDING) && !is_in_clone(check->body, i) &&
            !ts_tables_entry(check->subject->code.tables, step->address, &entry) &&
            !is_in_detour(check->body, i))
            check->results[i].fault = UNCOVERED;
    }
}

static char *describe_wrong(struct table_check *check, size_t index, size_t count)
{
    const struct ts_abi *abi = check->subject->abi;
    const struct ts_step *step = ts_body_step(check->body, index);
    struct ts_verdict verdict = check->results[index].verdict;
    struct ts_rule_buffer claimed;
    claim(check, step->address, &claimed);

    g_autofree char *what = NULL;
    struct ts_expression said, done;
    if (verdict.cfa == TS_DISAGREE) {
        what = g_strdup("the CFA");
        said = claimed.rule.cfa;
        done = step->rule->cfa;
    } else if (verdict.return_address == TS_DISAGREE) {
        what = g_strdup("the return address");
        said = claimed.rule.return_address;
        done = step->rule->return_address;
    } else {
        unsigned reg = (unsigned)__builtin_ctzll(verdict.wrong_registers);
        what = g_strconcat("the caller's ", abi->register_names[reg], NULL);
        said = ts_rule_register(&claimed.rule, reg);
        done = ts_rule_register(step->rule, reg);
    }
    g_autofree char *says = ts_expression_text(abi, &said), *does = ts_expression_text(abi, &done);
    return g_strdup_printf(
        "%s says that %s is %s%s, but the code has it in %s (wrong at %zu instruction%s)",
        ts_table_name(check->table), what, says,
        is_popped(check, step, said) ? ", below the stack pointer" : "", does, count,
        count == 1 ? "" : "s");
}

static char *describe_missing(struct table_check *check, size_t index, size_t count)
{
    const struct ts_body *body = check->body;
    bool has_some = false;
    for (unsigned i = 0; i < body->steps->len; i++)
        has_some |= check->results[i].fault != UNJUDGED && check->results[i].fault != UNCOVERED;
    if (!has_some)
        return g_strdup("no unwind table covers this function");
    g_autofree char *rule = ts_rule_text(check->subject->abi, ts_body_step(body, index)->rule);
    return g_strdup_printf(
        "no unwind table covers %zu instruction%s of this function; here the code has %s", count,
        count == 1 ? "" : "s", rule);
}

static void add_finding(struct table_check *check, size_t index, GArray *findings)
{
    const struct ts_body *body = check->body;
    enum step_fault fault = check->results[index].fault;
    size_t count = 0;
    for (size_t i = index; i < body->steps->len; i++)
        count += check->results[i].fault == fault;
    const struct ts_step *step = ts_body_step(body, index);
    struct ts_finding *finding =
        fault == UNCOVERED ? ts_findings_add(findings, body->function, TS_FINDING_MISSING,
                                             step->address, describe_missing(check, index, count))
                           : ts_findings_add(findings, body->function, TS_FINDING_WRONG,
                                             step->address, describe_wrong(check, index, count));
    finding->table = check->table;
    /* A directive belongs after the instruction that changes the frame. */
    bool follows = index && ts_step_end(step - 1) == step->address && ts_step_goes_on(step - 1);
    if (fault != UNCOVERED)
        finding->shown = follows && check->table != TS_FROM_EXIDX ? step[-1] : *step;
}

/* One mistake spoils many rows, and often in several runs. So a function gets at most one finding
 * of each fault, and none for a fault that only carries on from another. */
static void add_findings(struct table_check *check, GArray *findings)
{
    enum step_fault previous = RIGHT;
    uint64_t seen = TS_BIT(RIGHT);
    for (unsigned i = 0; i < check->body->steps->len; i++) {
        enum step_fault fault = check->results[i].fault;
        if (fault == UNJUDGED)
            continue;
        if (!(seen & TS_BIT(fault)) &&
            (previous == RIGHT || (previous == WRONG_REGISTER && fault == WRONG_FRAME)))
            add_finding(check, i, findings);
        seen |= TS_BIT(fault);
        previous = fault;
    }
}

/* A shared body has a function's symbol, but others jump to it with their frames built. Where no
 * return shows that it is called, a table that says so is believed. */
static bool starts_in_frame(struct table_check *check)
{
    const struct ts_body *body = check->body;
    size_t entry = ts_body_find(body, body->function->entry.address);
    const struct ts_rule *ours = entry == SIZE_MAX ? NULL : ts_body_step(body, entry)->rule;
    struct ts_rule_buffer claimed;
    return !body->walk.confirmed && ours && claim(check, body->function->entry.address, &claimed) &&
           !ts_rules_find_same_caller(&claimed.rule, ours);
}

static void report_table(struct table_check *check, const struct ts_saves *saves, GArray *findings)
{
    unsigned before = findings->len;
    add_findings(check, findings);
    if (findings->len == before)
        ts_check_extras(saves, check->table, findings);
}

size_t ts_check_tables(const struct ts_saves *saves, GArray *findings)
{
    const struct ts_body *body = saves->body;
    struct ts_subject *subject = body->subject;
    struct ts_code *code = &subject->code;
    unsigned count = body->steps->len;
    if (!ts_tables_open(subject->image, code->cache, code->scratch, &code->tables))
        return count;
    g_autofree struct step_result *results = g_new0(struct step_result, 2 * (size_t)count);
    /* A kernel with ORC unwinds by nothing else, and its inline assembly carries no CFI. */
    uint64_t entry = body->function->entry.address;
    bool by_orc = ts_subject_covers(subject, TS_FROM_ORC, entry);
    struct table_check exact = {subject, body, by_orc ? TS_FROM_ORC : TS_FROM_CFI,
                                .results = results};
    struct table_check exidx = {subject, body, TS_FROM_EXIDX, .results = results + count};

    if (starts_in_frame(&exact))
        return count;
    compare_table(&exact);
    mark_uncovered(&exact);
    report_table(&exact, saves, findings);
    if (ts_subject_covers(subject, TS_FROM_EXIDX, entry)) {
        compare_table(&exidx);
        ignore_prologues(&exidx);
        report_table(&exidx, saves, findings);
    }
    size_t unjudged = 0;
    for (unsigned i = 0; i < count; i++)
        unjudged += exact.results[i].fault == UNJUDGED && exidx.results[i].fault == UNJUDGED;
    return unjudged;
}
