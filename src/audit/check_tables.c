/* Missing and wrong unwind tables. */
#include "audit/check.h"
#include "audit/plan.h"
#include "audit/rule_text.h"
#include "core/image/exidx.h"
#include "core/image/tables.h"
#include "core/rules/claims.h"

/* A wrong frame makes every saved register wrong too, so it outranks them. */
enum fault { UNJUDGED, RIGHT, WRONG_REGISTER, WRONG_FRAME, UNCOVERED };

struct judgement {
    enum fault fault;
    struct ts_verdict verdict;
    bool claimed;   /* The table gives a rule, and so does the code. */
    uint64_t moved; /* The moved_registers of the table's rule. */
};

struct trial {
    struct ts_subject *subject;
    const struct ts_body *body;
    enum ts_rule_source table;
    struct judgement *judgements; /* One for each step. */
    uint64_t mentioned;           /* The moved_registers of all the table's rows. */
};

static bool cfi_covers(struct ts_subject *subject, uint64_t address)
{
    struct ts_table_entry entry;
    return ts_tables_entry(subject->code.tables, address, &entry) && entry.source == TS_FROM_CFI;
}

static bool exidx_covers(const struct ts_image *image, uint64_t address)
{
    size_t index;
    return ts_exidx_find(image, address, &index) && ts_exidx_entry(image, index).can_unwind;
}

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
    const struct trial *trial = context;
    const struct ts_image *image = trial->subject->image;
    size_t index;
    bool found = trial->table == TS_FROM_EXIDX
                     ? ts_exidx_find(image, address, &index) && ts_exidx_rule(image, index, out)
                     : ts_claimed_rule(&trial->subject->code, address, out);
    return found && out->rule.source == trial->table && out->rule.kind == TS_RULE_CALLED;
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
static bool is_popped(const struct trial *trial, const struct ts_step *step,
                      struct ts_expression where)
{
    const struct ts_abi *abi = trial->subject->abi;
    int32_t offset;
    /* Where calls push, compilers do not say that a popped register is back in itself. */
    return ts_has_link_register(abi) && ts_is_frame_slot(&where, &offset) &&
           step->depth != TS_DEPTH_UNKNOWN && -(int64_t)offset <= trial->body->deepest &&
           -(int64_t)offset > (int64_t)step->depth + abi->red_zone;
}

static void accuse_popped_slots(const struct trial *trial, const struct ts_step *step,
                                const struct ts_rule *claimed, struct ts_verdict *verdict)
{
    if (is_popped(trial, step, claimed->return_address) &&
        !is_popped(trial, step, step->rule->return_address))
        verdict->return_address = TS_DISAGREE;
    TS_EACH_BIT (reg, trial->subject->abi->preserved & step->rule->same)
        if (is_popped(trial, step, ts_rule_register(claimed, reg)))
            verdict->wrong_registers |= TS_BIT(reg);
}

static enum fault fault_of(struct ts_verdict verdict)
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
    struct trial *trial = context;
    const struct ts_abi *abi = trial->subject->abi;
    size_t index = ts_body_find(trial->body, audited->address);
    if (index == SIZE_MAX)
        return;
    const struct ts_step *step = ts_body_step(trial->body, index);
    uint64_t moved = moved_registers(abi, claimed);
    trial->mentioned |= moved;
    /* longjmp's table describes the frame that it is about to resume, through a pointer to that. */
    bool looks_ahead = trial->body->switches && claimed->cfa.base != abi->sp &&
                       claimed->cfa.base != abi->frame_pointer;
    if (!step->rule || looks_ahead || is_in_clone(trial->body, index))
        return;
    accuse_popped_slots(trial, step, claimed, &verdict);
    trial->judgements[index] = (struct judgement){fault_of(verdict), verdict, true, moved};
}

/* A changed register whose value the analysis does not know might have got its old one back. But
 * not at a call, and not so that a table is right in never saying that it is saved. */
static void accuse_silence(struct trial *trial)
{
    const struct ts_abi *abi = trial->subject->abi;
    for (unsigned i = 0; i < trial->body->steps->len; i++) {
        struct judgement *judgement = &trial->judgements[i];
        const struct ts_rule *proved = ts_body_step(trial->body, i)->rule;
        if (!judgement->claimed)
            continue;
        bool is_call = ts_body_step(trial->body, i)->kind == TS_STEP_CALL;
        uint64_t unmentioned =
            moved_registers(abi, proved) & ~(is_call ? judgement->moved : trial->mentioned);
        struct ts_verdict *verdict = &judgement->verdict;
        if (verdict->cfa == TS_INCOMPARABLE && unmentioned & TS_BIT(abi->sp))
            verdict->cfa = TS_DISAGREE;
        if ((verdict->return_address == TS_INCOMPARABLE || is_call) && ts_has_link_register(abi) &&
            unmentioned & TS_BIT(abi->link))
            verdict->return_address = TS_DISAGREE;
        for (unsigned j = 0; j < proved->saved_count; j++)
            verdict->wrong_registers |=
                unmentioned & abi->preserved & TS_BIT(proved->saved[j].target);
        judgement->fault = fault_of(*verdict);
    }
}

/* Where a callee may take arguments off the stack, a table that says so knows what the code does
 * not show of a callee in another file. Then the code proves nothing of this function's frame. */
static void excuse_popping_callees(struct trial *trial)
{
    const struct ts_body *body = trial->body;
    for (unsigned i = 1; trial->subject->abi->callee_may_pop && i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        struct ts_rule_buffer claimed;
        if (trial->judgements[i].verdict.cfa != TS_DISAGREE ||
            trial->judgements[i - 1].verdict.cfa != TS_AGREE || step[-1].kind != TS_STEP_CALL ||
            step[-1].flags & TS_STEP_IN_PLACE || !ts_step_goes_on(step - 1) ||
            !claim(trial, step->address, &claimed) ||
            claimed.rule.cfa.offsets[0] >= step->rule->cfa.offsets[0])
            continue;
        memset(trial->judgements, 0, body->steps->len * sizeof *trial->judgements);
        return;
    }
}

static void hold_trial(struct trial *trial)
{
    ts_audit_function(&trial->subject->code, trial->body->function,
                      &(struct ts_audit){trial, claim, judged});
    accuse_silence(trial);
    excuse_popping_callees(trial);
}

/* An exidx entry speaks only for the calls, or in a leaf for where the frame is whole. */
static void excuse_prologues(struct trial *trial)
{
    const struct ts_body *body = trial->body;
    bool has_calls = false, right_when_whole = false;
    for (unsigned i = 0; i < body->steps->len; i++) {
        has_calls |= ts_body_step(body, i)->kind == TS_STEP_CALL;
        int32_t depth = ts_body_step(body, i)->depth;
        right_when_whole |= (depth == body->deepest || depth == TS_DEPTH_UNKNOWN) &&
                            trial->judgements[i].fault == RIGHT;
    }
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        /* With -pg, a function starts by calling a counter that pops what it is given. */
        bool pops =
            i + 1 < body->steps->len && ts_step_goes_on(step) && step[1].depth < step->depth;
        bool counts = has_calls ? step->kind == TS_STEP_CALL && !pops
                                : !right_when_whole && step->depth == body->deepest;
        if (!counts && trial->judgements[i].fault != UNJUDGED)
            trial->judgements[i].fault = RIGHT;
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

static void mark_uncovered(struct trial *trial)
{
    for (unsigned i = 0; i < trial->body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(trial->body, i);
        if (trial->judgements[i].fault == UNJUDGED && step->rule &&
            step->rule->kind == TS_RULE_CALLED && step->rule->source != TS_FROM_RUNTIME &&
            !(step->flags & TS_STEP_PADDING) && !is_in_clone(trial->body, i) &&
            !cfi_covers(trial->subject, step->address) &&
            !exidx_covers(trial->subject->image, step->address) && !is_in_detour(trial->body, i))
            trial->judgements[i].fault = UNCOVERED;
    }
}

static char *describe_wrong(struct trial *trial, size_t index, size_t count)
{
    const struct ts_abi *abi = trial->subject->abi;
    const struct ts_step *step = ts_body_step(trial->body, index);
    struct ts_verdict verdict = trial->judgements[index].verdict;
    struct ts_rule_buffer claimed;
    claim(trial, step->address, &claimed);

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
        trial->table == TS_FROM_CFI ? "the CFI" : ".ARM.exidx", what, says,
        is_popped(trial, step, said) ? ", below the stack pointer" : "", does, count,
        count == 1 ? "" : "s");
}

static char *describe_missing(struct trial *trial, size_t index, size_t count)
{
    const struct ts_body *body = trial->body;
    bool has_some = false;
    for (unsigned i = 0; i < body->steps->len; i++)
        has_some |=
            trial->judgements[i].fault != UNJUDGED && trial->judgements[i].fault != UNCOVERED;
    if (!has_some)
        return g_strdup("no unwind table covers this function");
    g_autofree char *rule = ts_rule_text(trial->subject->abi, ts_body_step(body, index)->rule);
    return g_strdup_printf(
        "no unwind table covers %zu instruction%s of this function; here the code has %s", count,
        count == 1 ? "" : "s", rule);
}

static void add_finding(struct trial *trial, size_t index, GArray *findings)
{
    const struct ts_body *body = trial->body;
    enum fault fault = trial->judgements[index].fault;
    size_t count = 0;
    for (size_t i = index; i < body->steps->len; i++)
        count += trial->judgements[i].fault == fault;
    const struct ts_step *step = ts_body_step(body, index);
    struct ts_finding *finding =
        fault == UNCOVERED ? ts_findings_add(findings, body, TS_FINDING_MISSING, step->address,
                                             describe_missing(trial, index, count))
                           : ts_findings_add(findings, body, TS_FINDING_WRONG, step->address,
                                             describe_wrong(trial, index, count));
    finding->table = trial->table;
    /* A directive belongs after the instruction that changes the frame. */
    bool follows = index && ts_step_end(step - 1) == step->address && ts_step_goes_on(step - 1);
    if (fault != UNCOVERED)
        finding->culprit = follows && trial->table == TS_FROM_CFI ? step[-1] : *step;
}

/* One mistake spoils many rows, and often in several runs. So a function gets at most one finding
 * of each fault, and none for a fault that only carries on from another. */
static void add_findings(struct trial *trial, GArray *findings)
{
    enum fault previous = RIGHT;
    uint64_t seen = TS_BIT(RIGHT);
    for (unsigned i = 0; i < trial->body->steps->len; i++) {
        enum fault fault = trial->judgements[i].fault;
        if (fault == UNJUDGED)
            continue;
        if (!(seen & TS_BIT(fault)) &&
            (previous == RIGHT || (previous == WRONG_REGISTER && fault == WRONG_FRAME)))
            add_finding(trial, i, findings);
        seen |= TS_BIT(fault);
        previous = fault;
    }
}

size_t ts_check_tables(struct ts_subject *subject, const struct ts_body *body, GArray *findings)
{
    struct ts_code *code = &subject->code;
    unsigned count = body->steps->len;
    if (!ts_tables_open(subject->image, code->cache, code->scratch, &code->tables))
        return count;
    g_autofree struct judgement *judgements = g_new0(struct judgement, 2 * (size_t)count);
    struct trial cfi = {subject, body, TS_FROM_CFI, judgements, 0};
    struct trial exidx = {subject, body, TS_FROM_EXIDX, judgements + count, 0};

    hold_trial(&cfi);
    mark_uncovered(&cfi);
    unsigned before = findings->len;
    add_findings(&cfi, findings);
    if (findings->len == before)
        ts_check_vectors(subject, body, findings);
    if (exidx_covers(subject->image, body->function->entry.address)) {
        hold_trial(&exidx);
        excuse_prologues(&exidx);
        add_findings(&exidx, findings);
    }
    size_t unjudged = 0;
    for (unsigned i = 0; i < count; i++)
        unjudged += cfi.judgements[i].fault == UNJUDGED && exidx.judgements[i].fault == UNJUDGED;
    return unjudged;
}
