#include "core/unwind/unwind.h"

/* A stack may go down, onto another stack, or stand still, in functions that keep their return
 * addresses in registers, only this often. A loop of false frames would do one or the other. */
enum { MAX_DESCENTS = 256, MAX_STANDSTILL = TS_MAX_REGISTERS };

const char *ts_stack_end_name(enum ts_stack_end end)
{
    static const char *const names[] = {
        [TS_END_NOT_YET] = "unfinished",
        [TS_END_ROOT] = "root",
        [TS_END_COROUTINE] = "coroutine",
        [TS_CUT_MEMORY] = "stack not readable",
        [TS_CUT_NO_CODE] = "code not available",
        [TS_CUT_NO_RULE] = "no rule",
        [TS_CUT_DISPUTED] = "rules disagree",
        [TS_CUT_REGISTER] = "register not known",
        [TS_CUT_BAD_RETURN] = "bad return address",
        [TS_CUT_DEPTH] = "too deep",
        [TS_CUT_ARENA] = "out of memory",
    };
    return names[end];
}

static bool read_word(struct ts_unwinder *unwinder, uint64_t address, uint64_t *out)
{
    if (ts_space_word(unwinder->space, address, out))
        return true;
    unwinder->unreadable = address;
    return false;
}

/* TS_END_NOT_YET if it has a value. */
static enum ts_stack_end evaluate_in_full(struct ts_unwinder *unwinder,
                                          const struct ts_expression *expression, uint64_t cfa,
                                          uint64_t *out)
{
    const struct ts_registers *registers = &unwinder->registers;
    uint64_t mask = ts_zero_extend(UINT64_MAX, unwinder->space->abi->word_size * 8), value = cfa;
    if (expression->base != TS_CFA || expression->scale) {
        if (expression->base == TS_NO_REGISTER)
            return TS_CUT_REGISTER;
        uint64_t missing = ts_expression_inputs(expression) & ~registers->known;
        if (missing)
            return missing & unwinder->unread ? TS_CUT_MEMORY : TS_CUT_REGISTER;
        if (expression->base != TS_CFA)
            value = registers->values[expression->base];
        if (expression->scale)
            value += registers->values[expression->index] * (uint64_t)expression->scale;
    }
    value = (value + (uint64_t)expression->offsets[0]) & mask;
    for (unsigned i = 1; i <= expression->loads; i++) {
        if (!read_word(unwinder, value, &value))
            return TS_CUT_MEMORY;
        value = (value + (uint64_t)expression->offsets[i]) & mask;
    }
    *out = value;
    return TS_END_NOT_YET;
}

__attribute__((always_inline)) static inline enum ts_stack_end
evaluate(struct ts_unwinder *unwinder, const struct ts_expression *expression, uint64_t cfa,
         uint64_t *out)
{
    /* Nearly all that a rule loads is a word of the frame, and is in the window. */
    return ts_expression_is_in_frame(expression) &&
                   ts_window_word(unwinder->space, cfa + (uint64_t)expression->offsets[0], out)
               ? TS_END_NOT_YET
               : evaluate_in_full(unwinder, expression, cfa, out);
}

/* Makes the registers the caller's, but for the pc. */
static void restore(struct ts_unwinder *unwinder, const struct ts_rule *rule, uint64_t cfa)
{
    const struct ts_abi *abi = unwinder->space->abi;
    struct ts_registers *registers = &unwinder->registers;
    uint64_t values[TS_MAX_REGISTERS], restored = 0, unread = unwinder->unread & rule->same, status;
    registers->mode = abi->has_modes ? TS_MODE_UNKNOWN : 0;
    for (unsigned i = 0; i < rule->saved_count; i++) {
        const struct ts_expression *saved = &rule->saved[i];
        if (saved->target == TS_SLOT_STATUS) {
            if (!evaluate(unwinder, saved, cfa, &status))
                registers->mode = status & abi->status_mode ? TS_MODE_POINTER_BIT : 0;
            continue;
        }
        enum ts_stack_end failure = evaluate(unwinder, saved, cfa, &values[saved->target]);
        restored |= failure ? 0 : TS_BIT(saved->target);
        unread |= failure == TS_CUT_MEMORY ? TS_BIT(saved->target) : 0;
    }
    uint64_t constant = abi->vector_length == TS_NO_REGISTER ? 0 : TS_BIT(abi->vector_length);
    registers->values[abi->sp] = cfa;
    TS_EACH_BIT (reg, restored)
        registers->values[reg] = values[reg];
    registers->known = (registers->known & (rule->same | constant)) | restored | TS_BIT(abi->sp);
    unwinder->unread = unread;
}

/* Finds the module and the site of the pc. */
static enum ts_stack_end locate(struct ts_unwinder *unwinder)
{
    struct ts_space *space = unwinder->space;
    struct ts_pc pc = unwinder->pc;
    const struct ts_module *module = space->module_at(space->context, pc.address);
    if (!module && pc.is_return) /* The call was the last thing in its module. */
        module = space->module_at(space->context, ts_pc_inside(pc));
    unwinder->module = module;
    unwinder->site = NULL;
    if (!module || !module->code)
        return TS_END_NOT_YET;
    unwinder->environment = ts_environment_of(module->code->image);
    pc.address -= module->bias;
    unwinder->site = ts_site_at(module->code, pc, unwinder->registers.mode);
    return unwinder->site ? TS_END_NOT_YET : TS_CUT_ARENA;
}

void ts_unwinder_init(struct ts_unwinder *unwinder, struct ts_space *space,
                      const struct ts_registers *registers, bool is_return, bool want_tail_callers)
{
    __builtin_memset(unwinder, 0, offsetof(struct ts_unwinder, tails));
    unwinder->registers = *registers;
    unwinder->pc = (struct ts_pc){registers->pc, is_return};
    unwinder->space = space;
    unwinder->want_tail_callers = want_tail_callers;
    unwinder->environment = &ts_linux_process;
    unwinder->frame_due = true;
    unwinder->end = locate(unwinder);
}

const struct ts_rule *ts_frame_pointer_rule(const struct ts_abi *abi, struct ts_rule_buffer *buffer)
{
    struct ts_frame_record record = abi->frame_record;
    /* JIT compilers put the record at the top of the frame, even where the ABI does not ask it. */
    int32_t cfa = record.cfa ? record.cfa : record.return_address + abi->word_size;
    ts_rule_begin(buffer, TS_RULE_CALLED, TS_FROM_FRAME_POINTER);
    buffer->rule.cfa = ts_expression_sum(abi->frame_pointer, cfa);
    buffer->rule.return_address = ts_expression_load(abi->frame_pointer, record.return_address);
    ts_rule_save(buffer, abi->frame_pointer,
                 ts_expression_load(abi->frame_pointer, record.caller_frame));
    return &buffer->rule;
}

static bool makes_progress(struct ts_unwinder *unwinder, uint64_t old_sp, uint64_t new_sp)
{
    unwinder->standstill = new_sp == old_sp ? unwinder->standstill + 1 : 0;
    unwinder->descents += new_sp < old_sp;
    return unwinder->standstill <= MAX_STANDSTILL && unwinder->descents <= MAX_DESCENTS;
}

/* Whether the callee's rule is beyond doubt, so that even a strange return address is its own. */
static bool is_sure(const struct ts_site *site, const struct ts_rule *rule)
{
    return site && site->rule == rule && site->sure;
}

/* What coroutine libraries put where the first function of a stack would return to. */
static bool is_end_marker(const struct ts_abi *abi, uint64_t pointer)
{
    static const uint64_t markers[] = {0,          UINT64_MAX,         0xdeadbeef,
                                       0xdeaddead, 0xdeadbeefdeadbeef, 0xdeaddeaddeaddead};
    for (size_t i = 0; i < TS_COUNT(markers); i++)
        if (pointer == ts_zero_extend(markers[i], abi->word_size * 8U))
            return true;
    return false;
}

/* Whether the frame just arrived at, by a return to `pointer`, really is the caller of `callee`. */
static enum ts_stack_end check_call(struct ts_unwinder *unwinder,
                                    const struct ts_end_of_link *callee, const struct ts_rule *rule,
                                    uint64_t pointer)
{
    const struct ts_abi *abi = unwinder->space->abi;
    const struct ts_site *site = unwinder->site;
    bool needs_proof = callee->site && callee->site->rule == rule && callee->site->needs_proof;
    bool sure = is_sure(callee->site, rule);
    enum ts_stack_end refusal =
        needs_proof || rule->source == TS_FROM_FRAME_POINTER ? TS_CUT_NO_RULE : TS_CUT_BAD_RETURN;
    if ((!pointer || !unwinder->module) && is_end_marker(abi, pointer)) {
        /* A link register is cleared to mark the root. A pushed 0 is a coroutine's. */
        bool is_root = !pointer && ts_has_link_register(abi);
        return !sure ? TS_CUT_NO_RULE : is_root ? TS_END_ROOT : TS_END_COROUTINE;
    }
    if (!unwinder->module)
        return refusal;
    /* A function that never returns may read the pc without saving its link: PowerPC's _exit. */
    if (site && site->starts_coroutine)
        return sure && (unwinder->module != callee->module ||
                        site->function != callee->site->function)
                   ? TS_END_COROUTINE
                   : refusal;
    /* A kernel's boot code pushes a return address and jumps. */
    if (sure && site && site->rule && site->rule->kind == TS_RULE_ROOT && !site->follows_call &&
        unwinder->environment->roots)
        return TS_END_NOT_YET;
    if (ts_site_is_signal(site) ||
        (site && site->rule && site->rule->source == TS_FROM_RUNTIME && !site->follows_call))
        return needs_proof ? refusal : TS_END_NOT_YET;
    struct ts_end_of_link caller = {unwinder->module, site, unwinder->pc};
    enum ts_proof proof =
        ts_link_check(unwinder->space, callee, &caller,
                      unwinder->want_tail_callers ? unwinder->tails : NULL, &unwinder->tail_count);
    return proof == TS_DISPROVED || (needs_proof && proof != TS_PROVED) ? refusal : TS_END_NOT_YET;
}

static bool read_machine_word(void *unwinder, uint64_t address, uint64_t *out)
{
    return read_word(unwinder, address, out);
}

static enum ts_stack_end leave_exception(struct ts_unwinder *unwinder)
{
    struct ts_space *space = unwinder->space;
    struct ts_stopped_machine machine = {space->abi, space->system_registers, read_machine_word,
                                         unwinder};
    unwinder->at_exception = false;
    unwinder->unreadable = 0;
    if (!unwinder->environment->unstack(&machine, unwinder->pc.address, &unwinder->registers))
        return unwinder->unreadable ? TS_CUT_MEMORY : TS_CUT_REGISTER;
    unwinder->pc = (struct ts_pc){unwinder->registers.pc, false};
    return locate(unwinder);
}

/* Code that uses the frame pointer for something else leaves it pointing anywhere. A longer copy of
 * the stack would not help then. */
static bool has_no_frame_record(const struct ts_unwinder *unwinder, const struct ts_rule *rule)
{
    enum { LARGEST_GENERATED_FRAME = 1 << 20 };
    const struct ts_abi *abi = unwinder->space->abi;
    const struct ts_registers *registers = &unwinder->registers;
    uint64_t frame = registers->values[abi->frame_pointer];
    return rule->source == TS_FROM_FRAME_POINTER && registers->known & TS_BIT(abi->frame_pointer) &&
           (frame % abi->word_size || frame - registers->values[abi->sp] > LARGEST_GENERATED_FRAME);
}

static enum ts_stack_end apply(struct ts_unwinder *unwinder, const struct ts_rule *rule)
{
    const struct ts_abi *abi = unwinder->space->abi;
    struct ts_registers *registers = &unwinder->registers;
    struct ts_end_of_link callee = {unwinder->module, unwinder->site, unwinder->pc};
    uint64_t cfa, pointer, old_sp = registers->values[abi->sp];
    enum ts_stack_end failure;
    if ((failure = evaluate(unwinder, &rule->cfa, 0, &cfa)) &&
        rule->cfa.base == abi->frame_pointer && abi->frame_record.chains_sp &&
        unwinder->pc.is_return && read_word(unwinder, old_sp, &cfa))
        failure = TS_END_NOT_YET;
    if (failure || (failure = evaluate(unwinder, &rule->return_address, cfa, &pointer)))
        return has_no_frame_record(unwinder, rule) ? TS_CUT_NO_RULE : failure;
    restore(unwinder, rule, cfa);
    if (!makes_progress(unwinder, old_sp, registers->values[abi->sp]))
        return TS_CUT_BAD_RETURN;

    const struct ts_environment *environment = unwinder->environment;
    if (rule->kind == TS_RULE_INTERRUPTED && environment->came_from_user &&
        environment->came_from_user(pointer, cfa))
        return TS_END_ROOT;
    switch (environment->return_kind ? environment->return_kind(abi, pointer) : TS_RETURN_TO_CODE) {
    case TS_RETURN_TO_NOTHING:
        return is_sure(callee.site, rule) ? TS_END_ROOT : TS_CUT_BAD_RETURN;
    case TS_RETURN_FROM_EXCEPTION:
        unwinder->at_exception = true;
        unwinder->pc = (struct ts_pc){pointer, false};
        unwinder->module = NULL;
        unwinder->site = NULL;
        return TS_END_NOT_YET;
    case TS_RETURN_TO_CODE:
        break;
    }

    struct ts_place place = ts_place_of_pointer(abi, pointer);
    unwinder->pc = (struct ts_pc){place.address, rule->kind != TS_RULE_INTERRUPTED};
    registers->pc = place.address;
    if (unwinder->pc.is_return)
        registers->mode = place.mode;
    bool recurses =
        callee.pc.is_return && unwinder->pc.is_return && callee.pc.address == place.address;
    if (!recurses && (failure = locate(unwinder)))
        return failure;
    if (rule->kind == TS_RULE_CALLED && rule->source != TS_FROM_RUNTIME)
        return check_call(unwinder, &callee, rule, pointer);
    return unwinder->module || rule->kind == TS_RULE_INTERRUPTED ? TS_END_NOT_YET
                                                                 : TS_CUT_BAD_RETURN;
}

/* Kept apart for the size of its buffer. */
__attribute__((noinline)) static enum ts_stack_end step_through_jit(struct ts_unwinder *unwinder)
{
    struct ts_rule_buffer buffer;
    return apply(unwinder, ts_frame_pointer_rule(unwinder->space->abi, &buffer));
}

/* Whether the thread was stopped at an address that holds no code that we know of. */
static bool is_astray(const struct ts_unwinder *unwinder)
{
    const struct ts_module *module = unwinder->module;
    if (unwinder->pc.is_return || (module && (module->jit || !module->code)))
        return false;
    const struct ts_segment *segment =
        module ? ts_image_segment(module->code->image, unwinder->pc.address - module->bias) : NULL;
    return !segment || !segment->executable;
}

/* A call through a bad pointer faults before anything runs, so it can simply be taken back. */
static enum ts_stack_end step_from_stray(struct ts_unwinder *unwinder)
{
    const struct ts_abi *abi = unwinder->space->abi;
    uint64_t stray = unwinder->pc.address;
    struct ts_rule rule = {.cfa = ts_expression_sum(abi->sp, (int32_t)ts_abi_pushed_by_call(abi)),
                           .return_address = ts_expression_load(abi->sp, 0),
                           .same = (TS_BIT(abi->register_count) - 1) & ~TS_BIT(abi->sp),
                           .kind = TS_RULE_SWITCHED};
    if (ts_has_link_register(abi)) {
        rule.return_address = ts_expression_sum(abi->link, 0);
        rule.same &= ~TS_BIT(abi->link);
    }
    if (apply(unwinder, &rule) || unwinder->at_exception)
        return TS_CUT_NO_CODE;
    struct ts_end_of_link caller = {unwinder->module, unwinder->site, unwinder->pc};
    return ts_link_check_stray(unwinder->space, stray, &caller, &unwinder->registers,
                               unwinder->want_tail_callers ? unwinder->tails : NULL,
                               &unwinder->tail_count) == TS_PROVED
               ? TS_END_NOT_YET
               : TS_CUT_NO_CODE;
}

/* A table counts from the frame pointer wherever there is one. A sleeping thread may have given
 * only its sp, and the code may well tell the frame's size. */
static const struct ts_rule *usable_rule(const struct ts_unwinder *unwinder)
{
    const struct ts_site *site = unwinder->site;
    uint64_t known = unwinder->registers.known;
    if (!(ts_expression_inputs(&site->rule->cfa) & ~known) || !site->confirmed || !unwinder->module)
        return site->rule;
    const struct ts_rule *rule =
        ts_entry_rule(unwinder->module->code, ts_pc_inside(unwinder->pc) - unwinder->module->bias);
    return rule && !(ts_expression_inputs(&rule->cfa) & ~known) ? rule : site->rule;
}

static enum ts_stack_end step(struct ts_unwinder *unwinder)
{
    const struct ts_site *site = unwinder->site;
    const struct ts_registers *registers = &unwinder->registers;
    unsigned result = unwinder->space->abi->system_calls.result_register;
    if (++unwinder->depth >= TS_MAX_FRAMES)
        return TS_CUT_DEPTH;
    if (unwinder->at_exception)
        return leave_exception(unwinder);
    if ((!site || !site->rule) && is_astray(unwinder))
        return step_from_stray(unwinder);
    if (unwinder->module && unwinder->module->jit && (!site || !site->rule || site->needs_proof))
        return step_through_jit(unwinder);
    if (!site)
        return TS_CUT_NO_CODE;
    if (!site->rule)
        return site->disputed ? TS_CUT_DISPUTED : TS_CUT_NO_RULE;
    if (site->rule->kind == TS_RULE_ROOT ||
        (site->may_be_new_thread && registers->known & TS_BIT(result) &&
         !registers->values[result]))
        return TS_END_ROOT;
    return site->rule->kind == TS_RULE_COROUTINE ? TS_END_COROUTINE
                                                 : apply(unwinder, usable_rule(unwinder));
}

void ts_unwinder_skip(struct ts_unwinder *unwinder, const struct ts_plain_step *steps,
                      unsigned count, uint64_t pointer)
{
    /* Only the last step that changes a register matters to it. */
    const struct ts_plain_step *needed[TS_MAX_REGISTERS + 1];
    unsigned needed_count = 0;
    uint64_t open = TS_BIT(TS_MAX_REGISTERS) - 1;
    for (const struct ts_plain_step *step = steps + count; step-- > steps;) {
        if (open & ~step->rule->same)
            needed[needed_count++] = step;
        open &= step->rule->same;
    }
    while (needed_count--)
        restore(unwinder, needed[needed_count]->rule, needed[needed_count]->cfa);

    struct ts_place place = ts_place_of_pointer(unwinder->space->abi, pointer);
    unwinder->pc = (struct ts_pc){place.address, true};
    unwinder->registers.pc = place.address;
    unwinder->registers.mode = place.mode;
    unwinder->depth += count;
    unwinder->standstill = 0;
    unwinder->end = locate(unwinder);
}

bool ts_unwind_next(struct ts_unwinder *unwinder, struct ts_frame *out)
{
    if (!unwinder->frame_due) {
        if (unwinder->end || (unwinder->end = step(unwinder)))
            return false;
        unwinder->frame_due = true;
    }
    uint64_t sp = unwinder->registers.values[unwinder->space->abi->sp];
    if (unwinder->tail_count) {
        *out = unwinder->tails[--unwinder->tail_count];
        out->sp = sp;
        return true;
    }
    unwinder->frame_due = false;
    *out = (struct ts_frame){
        .pc = unwinder->pc,
        .module = unwinder->module,
        .sp = sp,
        .kind = ts_site_is_signal(unwinder->site) ? TS_FRAME_SIGNAL : TS_FRAME_PHYSICAL,
    };
    if (unwinder->at_exception)
        out->kind = TS_FRAME_EXCEPTION;
    /* A trampoline is returned to, but no call stands before it. */
    out->pc.is_return &= out->kind != TS_FRAME_SIGNAL || unwinder->site->follows_call;
    out->pc.address -= unwinder->site && unwinder->site->past_end;
    return true;
}
