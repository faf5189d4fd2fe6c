#include "core/rules/rules.h"

#include "core/flow/callees.h"
#include "core/rules/entry_frames.h"
#include "core/rules/from_returns.h"
#include "core/rules/from_tables.h"
#include "core/rules/interrupt_frame.h"
#include "core/rules/one_path.h"
#include "core/rules/trampolines.h"
#include "core/values/derive.h"

/* One pc, and the candidate rule from each source. */
struct candidates {
    struct ts_code *code;
    struct ts_pc pc;
    struct ts_place place;
    struct ts_site *site; /* The answer. */

    bool has_table, has_function;
    struct ts_function function;

    /* Set by walk_function, for the cases that ask for it. */
    const struct ts_walked *walked;   /* NULL if the function is not known. */
    const struct ts_rule_row *row;    /* NULL if the entry analysis does not reach the pc. */
    const struct ts_rule *from_entry; /* NULL also if the returns contradict the entry. */
    bool table_has_root;              /* `has_table` is then false. */
    bool switches;                    /* The function may leave on another stack. */

    bool tried_returns;
    enum ts_returns_result returns;
    struct ts_rule_buffer table, other; /* `other` is the return analysis's, or a case's own. */
};

static const struct ts_rule root = {.cfa.base = TS_NO_REGISTER,
                                    .return_address.base = TS_NO_REGISTER,
                                    .kind = TS_RULE_ROOT,
                                    .source = TS_FROM_ENTRY};

/* At boot, x86's kernel turns each `call *pv_ops+N` into a direct call and a nop. */
static bool follows_shortened_call(const struct candidates *at)
{
    struct ts_place end = {at->place.address + 1, at->place.mode}, callee;
    return ts_environment_of(at->code->image)->patches_itself &&
           ts_call_before(at->code, end, &callee) && !callee.address;
}

static void look_up(struct candidates *at)
{
    struct ts_site *site = at->site;
    if (at->pc.is_return) {
        struct ts_place callee;
        site->follows_call = ts_call_before(at->code, at->place, &callee);
        site->callee = callee.address;
        site->callee_mode = callee.mode;
        if (!site->follows_call && follows_shortened_call(at)) {
            site->follows_call = true;
            at->place.address++;
        }
    }
    at->has_table = ts_rule_from_tables(at->code, ts_pc_inside(at->pc), &at->table);
}

static void find_function(struct candidates *at)
{
    at->has_function = ts_function_at(at->code, ts_pc_inside(at->pc), &at->function);
    if (at->has_function) {
        at->site->function = at->function.entry.address;
        at->site->certain = at->function.certain;
        at->site->stub = at->function.stub;
    }
}

static void walk_function(struct candidates *at)
{
    const struct ts_walked *walked = at->has_function ? ts_walked(at->code, &at->function) : NULL;
    at->walked = walked;
    at->row = walked ? ts_walked_row(walked, ts_pc_inside(at->pc)) : NULL;
    at->from_entry = at->row && !walked->contradicted ? at->row->rule : NULL;
    at->switches = walked && walked->switches && !(walked->contradicted && walked->confirmed);
    at->table_has_root = at->has_table && at->table.rule.kind == TS_RULE_ROOT;
    at->has_table &= !at->table_has_root;
    if (at->place.mode == TS_MODE_UNKNOWN && at->has_function)
        at->place.mode = at->row ? at->row->mode : at->function.entry.mode;
}

static enum ts_returns_result run_return_analysis(struct candidates *at)
{
    struct ts_range part = at->walked ? at->function.part : (struct ts_range){0};
    /* Nothing follows a call that ends its function. */
    if (at->place.mode == TS_MODE_UNKNOWN ||
        (at->pc.is_return &&
         (at->pc.address == part.end || ts_function_starts_at(at->code, at->pc.address))))
        return TS_RETURNS_NONE;
    /* The code after a call tells of the frame during it only if the callee returns as usual. */
    if (at->pc.is_return && at->site->callee) {
        struct ts_place callee = {at->site->callee, at->site->callee_mode};
        const struct ts_routine *routine = ts_routine_searched(at->code, callee);
        if (!routine || routine->never_returns || routine->pops || routine->kind > TS_ROUTINE_STUB)
            return TS_RETURNS_NONE;
    }
    uint64_t tail_jump = at->walked ? at->walked->tail_jump : 0;
    /* Any call may fail to return, so what lies past one does not outweigh a table. */
    struct ts_returns_request request = {.place = at->place,
                                         .past_calls = !at->has_table || tail_jump,
                                         .is_return = at->pc.is_return,
                                         .bounds = part,
                                         .tail_jump = tail_jump};
    return ts_rule_from_returns(at->code, &request, &at->other);
}

static enum ts_returns_result returns_say(struct candidates *at)
{
    if (!at->tried_returns)
        at->returns = run_return_analysis(at);
    at->tried_returns = true;
    return at->returns;
}

/* Each case below is false if it does not apply, and otherwise ends in this. */
static bool decide(struct candidates *at, const struct ts_rule *rule)
{
    at->site->rule = rule;
    return true;
}

static bool may_be_in_mode(const struct candidates *at, uint16_t mode)
{
    return at->place.mode == mode || at->place.mode == TS_MODE_UNKNOWN;
}

/* Whether a table's rule is for code that has pushed something of its own. */
static bool has_frame(const struct ts_abi *abi, const struct ts_rule *rule)
{
    return rule->cfa.base == abi->sp && rule->cfa.offsets[0] > (int32_t)ts_abi_pushed_by_call(abi);
}

/*     mov $15, %eax; syscall          rt_sigreturn, with no table under musl */
static bool signal_trampoline(struct candidates *at)
{
    const struct ts_image *image = at->code->image;
    const struct ts_rule *table = &at->table.rule;
    if (at->site->callee || !ts_environment_of(image)->linux_system_calls ||
        (at->has_table && table->source == TS_FROM_CFI && table->kind == TS_RULE_CALLED &&
         has_frame(image->abi, table) && ts_range_holds(at->table.row, at->pc.address)))
        return false;
    for (uint16_t mode = 0; mode <= image->abi->has_modes; mode++)
        if (may_be_in_mode(at, mode) &&
            ts_signal_rule(at->code, (struct ts_place){at->pc.address, mode}, !at->pc.is_return,
                           &at->other))
            return decide(at, &at->other.rule);
    return false;
}

/* Go's own tables, which also know of its stack switches. */
static bool runtime_table(struct candidates *at)
{
    const struct ts_image *image = at->code->image;
    return image->runtime_rule &&
           image->runtime_rule(image->runtime, ts_pc_inside(at->pc), &at->other) &&
           decide(at, &at->other.rule);
}

/*     ret_from_fork: ...; call *%rbx  a kernel thread starts here */
static bool named_root(struct candidates *at)
{
    return ts_is_named_root(at->code->image, ts_pc_inside(at->pc)) && decide(at, &root);
}

/*     .cfi_signal_frame               or ORC's entry for saved registers */
static bool interrupt_table(struct candidates *at)
{
    return at->has_table && at->table.rule.kind == TS_RULE_INTERRUPTED &&
           decide(at, &at->table.rule);
}

/* Whether makecontext may have put a return address on the stack. Its trampoline follows no call,
 * or starts with one, or follows a call that only serves to take its address. */
static bool may_be_planted(const struct candidates *at)
{
    const struct ts_site *site = at->site;
    const struct ts_abi *abi = at->code->image->abi;
    if (!site->follows_call)
        return true;
    if (!site->function || ts_call_pushes_return(abi) ||
        ts_function_starts_at(at->code, at->pc.address))
        return false;
    return site->callee
               ? ts_range_holds(at->function.part, site->callee) && site->callee > at->pc.address
               : at->pc.address - site->function <= 2 * (uint64_t)abi->longest_instruction;
}

/*     lea finish(%rip), %rcx; mov %rcx, 48(%rax); ret
 *     finish: xor %rdi, %rdi; call _exit */
static bool coroutine_end(struct candidates *at)
{
    at->site->starts_coroutine = at->pc.is_return && may_be_planted(at) &&
                                 ts_ends_coroutine(at->code, at->place, at->site->follows_call);
    return at->site->starts_coroutine && decide(at, NULL);
}

/* Compiled code with CFI, in a function that would take long to walk: see one_path.h. */
static bool checked_table(struct candidates *at)
{
    at->site->confirmed = at->has_function && at->has_table &&
                          ts_one_path_rule(at->code, &at->function, at->pc, &at->table, &at->other);
    return at->site->confirmed && decide(at, &at->other.rule);
}

/*     mov $15, %eax; syscall; HERE    the pc of a sample in the kernel's rt_sigreturn */
static bool signal_return(struct candidates *at)
{
    const struct ts_image *image = at->code->image;
    if (at->pc.is_return || (at->row && at->function.certain) || at->has_table ||
        !ts_environment_of(image)->linux_system_calls)
        return false;
    for (uint16_t mode = 0; mode <= image->abi->has_modes && !at->site->past_end; mode++)
        at->site->past_end =
            may_be_in_mode(at, mode) &&
            ts_signal_rule_past_end(at->code, (struct ts_place){at->pc.address, mode}, &at->other);
    return at->site->past_end && decide(at, &at->other.rule);
}

/*     push $-1; HERE; call error_entry           with no table: see interrupt_frame.h */
static bool interrupt_frame(struct candidates *at)
{
    const struct ts_walked *walked = at->walked;
    if (!ts_environment_of(at->code->image)->patches_itself || at->has_table ||
        at->table_has_root || (walked && walked->confirmed) ||
        (walked && walked->is_entry_code && at->site->follows_call))
        return false;
    bool returns_over_frame = walked && walked->is_entry_code && walked->returns_itself;
    return ts_interrupt_frame_rule(at->code, at->place.address, returns_over_frame, &at->other) &&
           decide(at, &at->other.rule);
}

/*     stp x0, x1, [sp]; ...; mov x0, sp; bl el1h_64_irq_handler; b ret_to_kernel
 *
 * A kernel's entry code calls its handlers with sp at the registers that it has saved. Anywhere
 * else in it, only a table can tell how much of that is done. */
static bool kernel_entry(struct candidates *at)
{
    const struct ts_image *image = at->code->image;
    if (!at->walked || !at->walked->is_entry_code)
        return false;
    if (!at->site->follows_call)
        return decide(at, at->has_table && at->table.rule.source == TS_FROM_ORC ? &at->table.rule
                                                                                : NULL);
    ts_saved_registers_rule(image->abi, &image->abi->core, ts_expression_sum(image->abi->sp, 0),
                            &at->other);
    return decide(at, &at->other.rule);
}

/*     call uw_install_context_1       puts the catcher's registers in this frame
 *     mov %rax, %rcx; ...; lea 8(%rbp,%rcx), %rsp; pop %rcx; jmp *%rcx */
static bool overwritten_frame(struct candidates *at)
{
    return at->row && at->row->flags & TS_STEP_OVERWRITTEN && decide(at, NULL);
}

/* What lies in a root but is not reached from its start, such as a routine that reads the pc, is no
 * root. */
static bool may_be_root(const struct candidates *at)
{
    return at->row || !at->walked || at->pc.is_return;
}

/*     .cfi_undefined rip
 *
 * Before Linux 6.4, ORC marks thunks and other code that it cannot describe as it does a root. */
static bool table_root(struct candidates *at)
{
    if (!at->table_has_root || !may_be_root(at))
        return false;
    bool is_proof = at->table.rule.source != TS_FROM_ORC ||
                    (at->pc.is_return && !(at->walked && at->walked->confirmed));
    return is_proof && decide(at, &at->table.rule);
}

/*     _start: mov %rsp, %rdi; call _dl_start
 *     _dl_start_user: ...
 *
 * The kernel starts the program at the entry point, so nothing called the code there. The loader's
 * runs on into a second label. A library may name any function as its entry point. */
static bool entry_point(struct candidates *at)
{
    uint64_t entry = at->code->image->entry.address, start = at->function.entry.address;
    if (!entry || !at->walked || at->walked->returns_itself || !may_be_root(at))
        return false;
    struct ts_function first;
    const struct ts_walked *walked;
    return (start == entry ||
            (start - entry < TS_ENTRY_CODE_SIZE && ts_function_at(at->code, entry, &first) &&
             (walked = ts_walked(at->code, &first)) &&
             (walked->falls_into == start || ts_walked_row(walked, start)))) &&
           decide(at, &root);
}

/*     mov $56, %eax; syscall; test %rax, %rax; jz 1f; ret
 *     1: pop %rax; pop %rdi; call *%rax
 *
 * Past `clone`, code that can still return is the parent's, and the rest is the new thread's. */
static bool after_clone(struct candidates *at)
{
    if (!at->from_entry || !(at->row->flags & TS_STEP_AFTER_CLONE) || !at->walked->starts_thread)
        return false;
    if (returns_say(at) == TS_RETURNS_NONE)
        return decide(at, &root);
    at->site->may_be_new_thread = !at->pc.is_return;
    return decide(at, at->from_entry);
}

/*     push %eax; call *%edx           may return with `ret $4`, as for a struct on i386 */
static bool unseen_pops(struct candidates *at)
{
    return at->has_table && at->walked && at->walked->assumes_pops && !at->walked->switches &&
           decide(at, &at->table.rule);
}

/* Without symbols, a far part or an epilogue may seem one function's and serve others too. */
static bool may_be_shared(const struct candidates *at)
{
    if (at->function.source != TS_FROM_CODE || at->pc.is_return)
        return false;
    const struct ts_routine *rest =
        ts_call_pushes_return(at->code->image->abi) ? NULL : ts_routine_at(at->code, at->place);
    return !ts_range_holds(at->function.body, at->pc.address) ||
           (rest && rest->kind == TS_ROUTINE_NO_CALL);
}

/*     _restgpr_31_x: lwz r0, 4(r11); lwz r31, -4(r11); mtlr r0; mr r1, r11; blr
 *
 * The functions that jump here have frames of different sizes. */
static bool shared_epilogue(struct candidates *at)
{
    return at->from_entry && (at->walked->only_unwinds || may_be_shared(at)) &&
           returns_say(at) == TS_RETURNS_FOUND && !at->other.rule.cfa.loads &&
           !ts_expression_equal(&at->from_entry->cfa, &at->other.rule.cfa) &&
           decide(at, &at->other.rule);
}

/*     f: push %rbx; sub $16, %rsp; HERE          nearly all code */
static bool known_entry(struct candidates *at)
{
    const struct ts_walked *walked = at->walked;
    if (!at->from_entry || !(at->function.certain || walked->confirmed))
        return false;
    /* Unnamed code that only jumps on through a pointer may as well be a case of an interpreter. */
    bool may_be_case = !walked->confirmed && !walked->body_rule && walked->jumps_away &&
                       at->function.source == TS_FROM_CODE && !at->function.stub;
    at->site->confirmed = walked->confirmed;
    at->site->needs_proof = may_be_case || at->row->flags & TS_STEP_EXPOSED;
    return decide(at, at->from_entry);
}

/*     HERE; add $16, %rsp; pop %rbx; ret         reached by no path from a known entry */
static bool agreeing_returns(struct candidates *at)
{
    return returns_say(at) == TS_RETURNS_FOUND && decide(at, &at->other.rule);
}

/* Few tables follow a switch of stacks. One that does says where the new sp is kept. */
static bool follows_switch(const struct candidates *at)
{
    const struct ts_rule *rule = &at->table.rule;
    return rule->cfa.loads || ts_rule_saved(rule, at->code->image->abi->sp);
}

/* One table entry may cover a whole interpreter, from a place where it has its frame already. A
 * walk from there tells nothing. */
static bool starts_in_frame(struct candidates *at)
{
    return !at->function.certain &&
           ts_rule_from_tables(at->code, at->function.entry.address, &at->other) &&
           has_frame(at->code->image->abi, &at->other.rule);
}

/*     HERE; call _Unwind_Resume                  a landing pad that never returns */
static bool unchecked_table(struct candidates *at)
{
    if (!at->has_table || (at->switches && at->row && !follows_switch(at) && !starts_in_frame(at)))
        return false;
    at->site->needs_proof =
        !at->pc.is_return && ts_row_misses_push(at->code, at->place, &at->table);
    return decide(at, &at->table.rule);
}

/*     HERE; je 1f; pop %rbx; 1: ret */
static bool disagreeing_returns(struct candidates *at)
{
    at->site->disputed = returns_say(at) == TS_RETURNS_AMBIGUOUS;
    return at->site->disputed && decide(at, NULL);
}

/*     int3; int3; push %rbx; HERE; call abort    nothing is seen to call it */
static bool guessed_entry(struct candidates *at)
{
    at->site->needs_proof = at->from_entry;
    return at->from_entry && decide(at, at->from_entry);
}

/* A landing pad with no table, or a case of a jump table that was not found. It has the frame that
 * all its function's calls have. */
static bool unreached_block(struct candidates *at)
{
    at->site->needs_proof = at->walked && !at->row && at->function.certain && at->walked->body_rule;
    return at->site->needs_proof && decide(at, at->walked->body_rule);
}

static bool no_rule(struct candidates *at)
{
    return decide(at, NULL);
}

/* The first that applies decides. `gather` finds what this case and the later ones look at. */
static const struct rule_case {
    const char *name;
    bool (*applies)(struct candidates *at);
    void (*gather)(struct candidates *at);
} cases[] = {
    {"signal-trampoline", signal_trampoline, look_up},
    {"runtime-table", runtime_table, find_function},
    {"named-root", named_root, NULL},
    {"interrupt-table", interrupt_table, NULL},
    {"coroutine-end", coroutine_end, NULL},
    {"checked-table", checked_table, NULL},
    {"signal-return", signal_return, walk_function},
    {"interrupt-frame", interrupt_frame, NULL},
    {"kernel-entry", kernel_entry, NULL},
    {"overwritten-frame", overwritten_frame, NULL},
    {"table-root", table_root, NULL},
    {"entry-point", entry_point, NULL},
    {"after-clone", after_clone, NULL},
    {"unseen-pops", unseen_pops, NULL},
    {"shared-epilogue", shared_epilogue, NULL},
    {"known-entry", known_entry, NULL},
    {"agreeing-returns", agreeing_returns, NULL},
    {"unchecked-table", unchecked_table, NULL},
    {"disagreeing-returns", disagreeing_returns, NULL},
    {"guessed-entry", guessed_entry, NULL},
    {"unreached-block", unreached_block, NULL},
    {"no-rule", no_rule, NULL},
};

const char *ts_rule_case_name(const struct ts_site *site)
{
    return cases[site->decided_by].name;
}

/* Whether the function shows that it was entered with a return address. GHC's code does not: it
 * only ever jumps, keeps its frames elsewhere, and leaves sp at some word of C's. */
static bool keeps_calling_convention(const struct candidates *at)
{
    const struct ts_walked *walked = at->walked;
    const struct ts_rule *rule = at->site->rule;
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (ts_expression_is_in_frame(&rule->saved[i]) && rule->saved[i].offsets[0] < 0)
            return true;
    if (at->has_table || !walked)
        return at->has_table;
    if (ts_has_link_register(at->code->image->abi) && rule->return_address.loads)
        return true;
    return walked->returns_itself ? walked->confirmed
                                  : !walked->tail_callee_count && !walked->jumps_away;
}

static bool is_sure(const struct candidates *at)
{
    const struct ts_rule *rule = at->site->rule;
    return rule && !at->site->needs_proof && rule->source != TS_FROM_RETURNS &&
           (rule->source == TS_FROM_ENTRY || !at->switches) && keeps_calling_convention(at);
}

static void choose(struct candidates *at)
{
    struct ts_site *site = at->site;
    for (const struct rule_case *next = cases;; next++, site->decided_by++) {
        if (next->gather)
            next->gather(at);
        if (next->applies(at))
            break;
    }
    site->sure = is_sure(at);
    if (site->rule)
        site->rule = ts_rule_intern(at->code, site->rule);
}

static const struct ts_site *make_site(struct ts_code *code, struct ts_pc pc, uint16_t mode,
                                       uint64_t key)
{
    size_t mark = code->scratch->used;
    struct candidates *at = ts_arena_take(code->scratch, 1, sizeof *at);
    struct ts_site *site = code->only_site ?: ts_arena_take(code->cache, 1, sizeof *site);
    if (at && site) {
        *site = (struct ts_site){0};
        __builtin_memset(at, 0, offsetof(struct candidates, table));
        at->code = code;
        at->pc = pc;
        at->place = (struct ts_place){pc.address, mode};
        at->site = site;
        choose(at);
    }
    code->scratch->used = mark;
    bool is_whole = code->only_site ? !code->cache->exhausted
                                    : ts_note(code, TS_LEARNT_SITE, key, (uintptr_t)site);
    return at && is_whole ? site : NULL;
}

const struct ts_site *ts_site_at(struct ts_code *code, struct ts_pc pc, uint16_t mode)
{
    uint64_t key = pc.address << 3 | (mode & 3U) << 1 | pc.is_return;
    const struct ts_site *site = (void *)ts_recall(code, TS_LEARNT_SITE, key);
    return site ? site : make_site(code, pc, mode, key);
}

const struct ts_rule *ts_entry_rule(struct ts_code *code, uint64_t address)
{
    struct ts_function function;
    const struct ts_walked *walked =
        ts_function_at(code, address, &function) ? ts_walked(code, &function) : NULL;
    const struct ts_rule_row *row =
        walked && !walked->contradicted ? ts_walked_row(walked, address) : NULL;
    return row ? row->rule : NULL;
}
