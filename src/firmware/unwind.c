#include "firmware/unwind.h"

#include "core/isa/arm.h"
#include "core/isa/bare_metal.h"
#include "core/isa/riscv.h"

enum { WORD = 4, MAX_FRAMES = 1 << 16, MAX_EXCEPTIONS = 256 };

struct firmware_walk {
    struct ts_cortex_m_state cortex_m; /* First, so that it leads to the rest. */
    struct ts_firmware *firmware;
    struct ts_target *target;
    struct ts_firmware_stack *out;
    struct ts_space space;
    struct ts_registers registers;

    /* psp, mepc and mscratch, which callees leave alone. Those in `live` are the target's. */
    struct ts_registers system;
    uint64_t live;

    bool used_globals;
    unsigned exceptions;
    uint32_t replaced_address, replacement; /* A word of memory that reads otherwise, if not 0. */
};

static const struct ts_module *module_at(void *context, uint64_t address)
{
    struct ts_firmware *firmware = ((struct firmware_walk *)context)->firmware;
    struct ts_code_range range;
    bool is_code = ts_image_code_range(firmware->code.image, address, &range) &&
                   !ts_range_holds(firmware->vector_table, address);
    return is_code ? &firmware->module : NULL;
}

static bool read_memory(void *context, uint64_t address, void *out, size_t size)
{
    struct firmware_walk *walk = context;
    return address % WORD == 0 && walk->target->read(walk->target, (uint32_t)address, out, size);
}

static bool read_word(void *context, uint64_t address, uint64_t *out)
{
    struct firmware_walk *walk = context;
    uint32_t word = walk->replacement;
    bool found = (word && address == walk->replaced_address) ||
                 (address % WORD == 0 && ts_target_word(walk->target, (uint32_t)address, &word));
    *out = word;
    return found;
}

static bool read_register(struct firmware_walk *walk, unsigned reg, uint32_t *out)
{
    bool is_system = ts_system_registers(walk->firmware->abi) & TS_BIT(reg);
    const struct ts_registers *registers = is_system ? &walk->system : &walk->registers;
    if (!(walk->live & TS_BIT(reg))) {
        *out = (uint32_t)registers->values[reg];
        return registers->known & TS_BIT(reg);
    }
    enum ts_control control = reg == ARM_PSP         ? TS_PSP
                              : reg == TS_RISCV_MEPC ? TS_MEPC
                                                     : TS_MSCRATCH;
    bool found = ts_target_control(walk->target, control, out);
    if (!found)
        walk->out->missing_register = walk->firmware->abi->register_names[reg];
    return found;
}

static bool read_psp(struct ts_cortex_m_state *state, uint32_t *out)
{
    return read_register((struct firmware_walk *)state, ARM_PSP, out);
}

/* TS_END_NOT_YET if it has a value. */
static enum ts_stack_end evaluate(struct firmware_walk *walk,
                                  const struct ts_expression *expression, uint32_t cfa,
                                  uint32_t *out)
{
    uint32_t value = expression->base == TS_CFA ? cfa : 0, index = 0;
    if (expression->base == TS_NO_REGISTER ||
        (expression->base < TS_MAX_REGISTERS && !read_register(walk, expression->base, &value)))
        return TS_CUT_REGISTER;
    if (expression->scale && !read_register(walk, expression->index, &index))
        return TS_CUT_REGISTER;
    value += index * (uint32_t)expression->scale;
    for (unsigned i = 0; i < expression->loads; i++) {
        uint64_t word;
        if (!read_word(walk, value + (uint32_t)expression->offsets[i], &word))
            return TS_CUT_MEMORY;
        value = (uint32_t)word;
    }
    *out = value + (uint32_t)expression->offsets[expression->loads];
    return TS_END_NOT_YET;
}

static enum ts_stack_end find_caller(struct firmware_walk *walk, const struct ts_handler_rule *rule,
                                     uint32_t *cfa, uint32_t *pointer)
{
    return evaluate(walk, &rule->registers[walk->firmware->abi->sp], 0, cfa)
               ?: evaluate(walk, &rule->pc, *cfa, pointer);
}

static bool is_exception_return(const struct firmware_walk *walk, uint32_t pointer)
{
    return ts_bare_metal.return_kind(walk->firmware->abi, pointer) == TS_RETURN_FROM_EXCEPTION;
}

static enum ts_stack_end choose_rule(struct firmware_walk *walk, const struct ts_handler_row *row,
                                     const struct ts_handler_rule **rule, uint32_t *cfa,
                                     uint32_t *pointer)
{
    enum ts_stack_end failure = TS_CUT_NO_RULE;
    for (unsigned i = 0; i < row->rule_count; i++) {
        *rule = &row->rules[i];
        failure = find_caller(walk, *rule, cfa, pointer);
        uint32_t no_floats = i ? 0 : TS_EXC_NO_FLOATS;
        if (!failure && row->rule_count > 1 &&
            (!is_exception_return(walk, *pointer) || (*pointer & TS_EXC_NO_FLOATS) != no_floats))
            failure = TS_CUT_BAD_RETURN;
        if (!failure)
            break;
    }
    return failure;
}

/* Makes the registers those of the handler's entry. A system register that has stayed as it is need
 * not be read yet. */
static void restore(struct firmware_walk *walk, const struct ts_handler_rule *rule, uint32_t cfa)
{
    const struct ts_abi *abi = walk->firmware->abi;
    struct ts_registers restored = {.mode = walk->registers.mode};
    uint64_t live = 0;
    for (unsigned reg = 0; reg < abi->register_count; reg++) {
        struct ts_expression itself = ts_expression_sum(reg, 0);
        uint32_t value = cfa;
        if (walk->live & TS_BIT(reg) && ts_expression_equal(&rule->registers[reg], &itself))
            live |= TS_BIT(reg);
        else if (reg == abi->sp || !evaluate(walk, &rule->registers[reg], cfa, &value))
            restored.known |= TS_BIT(reg);
        restored.values[reg] = value;
    }
    walk->registers = walk->system = restored;
    walk->live = live;
}

static void add_exception(struct firmware_walk *walk, uint64_t number, uint64_t sp)
{
    struct ts_frame frame = {.pc.address = number, .sp = sp, .kind = TS_FRAME_EXCEPTION};
    g_array_append_val(walk->out->frames, frame);
    walk->exceptions++;
}

/* Call this before the frame is unstacked, which gives the xPSR of the code that it interrupted. */
static void add_cortex_m_exception(struct firmware_walk *walk, uint64_t sp)
{
    bool known = walk->exceptions || ts_target_control(walk->target, TS_XPSR, &walk->cortex_m.xpsr);
    uint32_t number = known ? walk->cortex_m.xpsr & TS_XPSR_EXCEPTION : 0;
    add_exception(walk, number ?: TS_UNKNOWN_EXCEPTION, sp);
}

static enum ts_stack_end unstack(struct firmware_walk *walk, uint32_t exc_return)
{
    struct ts_stopped_machine machine = {walk->firmware->abi, &walk->cortex_m, read_word, walk};
    if (ts_bare_metal.unstack(&machine, exc_return, &walk->registers))
        return TS_END_NOT_YET;
    return walk->out->missing_register ? TS_CUT_REGISTER : TS_CUT_MEMORY;
}

/* mcause and mepc are the latest trap's. Its handler may have stepped over what trapped. */
static void leave_trap(struct firmware_walk *walk, uint32_t pc)
{
    uint32_t cause, mepc;
    bool is_latest = !walk->exceptions && ts_target_control(walk->target, TS_MEPC, &mepc) &&
                     ts_target_control(walk->target, TS_MCAUSE, &cause) &&
                     pc - mepc <= (cause & TS_MCAUSE_INTERRUPT ? 0U : WORD);
    add_exception(walk, is_latest ? cause : TS_UNKNOWN_EXCEPTION,
                  walk->registers.values[TS_RISCV_SP]);
    walk->registers.pc = is_latest ? mepc : pc;
}

/* Leaves the frame at `pc` by a handler's rule, and sets `pc` to that of the next. */
static enum ts_stack_end leave_handler(struct firmware_walk *walk, const struct ts_handler_row *row,
                                       struct ts_pc *pc)
{
    const struct ts_abi *abi = walk->firmware->abi;
    const struct ts_handler_rule *rule;
    uint32_t cfa, pointer;
    enum ts_stack_end failure = choose_rule(walk, row, &rule, &cfa, &pointer);
    if (failure)
        return failure;
    /* A trap inside a handler overwrites the variable that led to the task. */
    if (rule->registers[abi->sp].base == TS_ABSOLUTE) {
        if (walk->used_globals)
            return TS_CUT_REGISTER;
        walk->used_globals = true;
    }
    restore(walk, rule, cfa);
    if (row->kind == TS_HANDLER_TRAP) {
        leave_trap(walk, pointer);
    } else if (row->kind == TS_HANDLER_JUMPS) {
        walk->registers.pc = pointer;
    } else if (is_exception_return(walk, pointer)) {
        add_cortex_m_exception(walk, cfa);
        failure = unstack(walk, pointer);
    } else {
        struct ts_pc callee = {pc->address | walk->registers.mode, pc->is_return};
        walk->registers.pc = ts_place_of_pointer(abi, pointer).address;
        *pc = (struct ts_pc){walk->registers.pc, true};
        return ts_check_link(&walk->space, callee, pointer) == TS_DISPROVED ? TS_CUT_BAD_RETURN
                                                                            : TS_END_NOT_YET;
    }
    *pc = (struct ts_pc){walk->registers.pc, false};
    return failure;
}

/* A task starts with a return address of 0, or of the function that catches its return. In a
 * function that others call, such a word is more likely an overwritten stack's. So is 0 in one that
 * returns, such as a callback. `last` may be NULL. */
static enum ts_stack_end end_after(struct ts_firmware *firmware, const struct ts_site *last,
                                   const struct ts_unwinder *unwinder)
{
    if (unwinder->end != TS_END_ROOT && unwinder->end != TS_END_COROUTINE)
        return unwinder->end;
    if (!last || !last->rule || last->rule->kind != TS_RULE_CALLED)
        return TS_END_ROOT;
    bool is_overwritten = ts_is_called(&firmware->code, firmware->calls, last->function) ||
                          (!unwinder->pc.address && !ts_may_start_task(firmware, last->function));
    return is_overwritten ? TS_CUT_BAD_RETURN : TS_END_ROOT;
}

/* Follows the general rules until they end, or come to code that has a handler's. */
static const struct ts_handler_row *unwind_functions(struct firmware_walk *walk, struct ts_pc *pc)
{
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    const struct ts_site *last = NULL;
    ts_unwinder_init(&unwinder, &walk->space, &walk->registers, pc->is_return, true);
    while (ts_unwind_next(&unwinder, &frame)) {
        if (walk->out->frames->len == MAX_FRAMES || walk->exceptions == MAX_EXCEPTIONS) {
            walk->out->end = TS_CUT_DEPTH;
            return NULL;
        }
        last = unwinder.site;
        if (frame.kind == TS_FRAME_EXCEPTION)
            add_cortex_m_exception(walk, frame.sp);
        else
            g_array_append_val(walk->out->frames, frame);
        const struct ts_handler_row *row =
            frame.kind == TS_FRAME_PHYSICAL
                ? ts_handler_row_at(walk->firmware->handler_rows, ts_pc_inside(frame.pc))
                : NULL;
        if (row) {
            walk->registers = unwinder.registers;
            *pc = frame.pc;
            return row;
        }
    }
    walk->out->end = end_after(walk->firmware, last, &unwinder);
    return NULL;
}

static void unwind(struct firmware_walk *walk)
{
    struct ts_pc pc = {walk->registers.pc, false};
    const struct ts_handler_row *row;
    while (!walk->out->end && (row = unwind_functions(walk, &pc)))
        walk->out->end = leave_handler(walk, row, &pc);
    if (walk->out->end != TS_CUT_REGISTER)
        walk->out->missing_register = NULL;
}

static void begin(struct firmware_walk *walk, struct ts_firmware *firmware,
                  struct ts_target *target, struct ts_firmware_stack *out)
{
    *walk = (struct firmware_walk){.cortex_m.read_psp = read_psp,
                                   .firmware = firmware,
                                   .target = target,
                                   .out = out,
                                   .space = {.abi = firmware->abi,
                                             .context = walk,
                                             .module_at = module_at,
                                             .read = read_memory,
                                             .system_registers = &walk->cortex_m}};
    g_array_set_size(out->frames, 0);
    *out = (struct ts_firmware_stack){.frames = out->frames};
}

void ts_firmware_unwind(struct ts_firmware *firmware, struct ts_target *target,
                        struct ts_firmware_stack *out)
{
    struct firmware_walk walk;
    begin(&walk, firmware, target, out);
    walk.registers = target->registers;
    walk.live = ts_system_registers(firmware->abi);
    unwind(&walk);
}

/* The call of the scheduler, during which all of a task is found through the variable `current`. */
static const struct ts_handler_row *find_switch(const struct ts_firmware *firmware,
                                                uint32_t current)
{
    unsigned task_sp = ts_is_cortex_m(firmware->abi) ? ARM_PSP : TS_RISCV_SP;
    for (guint i = 0; i < firmware->handler_rows->len; i++) {
        const struct ts_handler_row *row =
            &g_array_index(firmware->handler_rows, struct ts_handler_row, i);
        const struct ts_expression *sp = &row->rules[0].registers[task_sp];
        if (row->is_call && row->rule_count && sp->base == TS_ABSOLUTE &&
            (uint32_t)sp->offsets[0] == current)
            return row;
    }
    return NULL;
}

static enum ts_stack_end resume_task(struct firmware_walk *walk, const struct ts_handler_row *row)
{
    const uint32_t to_task_without_floats = 0xfffffffd;
    const struct ts_handler_rule *rule = &row->rules[0];
    uint32_t cfa = 0, pointer = to_task_without_floats;
    enum ts_stack_end failure = TS_END_NOT_YET;
    /* The handler's own stack is not there. A port that keeps EXC_RETURN on it has only one. */
    walk->registers.known = ts_is_cortex_m(walk->firmware->abi) ? TS_BIT(ARM_SP) : 0;
    if (row->kind == TS_HANDLER_TRAP || rule->pc.base == TS_ABSOLUTE)
        failure = choose_rule(walk, row, &rule, &cfa, &pointer);
    if (failure)
        return failure;
    restore(walk, rule, cfa);
    walk->registers.pc = pointer;
    if (row->kind == TS_HANDLER_TRAP)
        return TS_END_NOT_YET;
    return is_exception_return(walk, pointer) ? unstack(walk, pointer) : TS_CUT_BAD_RETURN;
}

void ts_firmware_unwind_task(struct ts_firmware *firmware, struct ts_target *target,
                             uint32_t current, uint32_t task, struct ts_firmware_stack *out)
{
    struct firmware_walk walk;
    const struct ts_handler_row *row = find_switch(firmware, current);
    begin(&walk, firmware, target, out);
    walk.replaced_address = current;
    walk.replacement = task;
    out->end = row ? resume_task(&walk, row) : TS_CUT_NO_RULE;
    unwind(&walk);
}

void ts_firmware_stack_init(struct ts_firmware_stack *stack)
{
    *stack =
        (struct ts_firmware_stack){.frames = g_array_new(false, false, sizeof(struct ts_frame))};
}

void ts_firmware_stack_deinit(struct ts_firmware_stack *stack)
{
    g_array_unref(stack->frames);
}
