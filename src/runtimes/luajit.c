/* LuaJIT's traces have no frames and never return. They run in the interpreter's frame, a little
 * below it, and leave through a handler that takes sp back from the running Lua thread:
 *
 *     mov  rbp, [r14 + cur_L]
 *     call lj_trace_exit
 *     mov  rcx, [rbp + cframe]
 *     and  rcx, -4
 *     mov  rsp, rcx
 *
 * The offsets differ between builds, and the handler has no symbol. So we follow the code there. */
#include "core/base/reader.h"
#include "core/image/tables.h"
#include "core/rules/claims.h"
#include "runtimes/runtime.h"

enum {
    MOST_STEPS = 1024,
    MOST_HANDLER_STEPS = 128,
    LONGEST_INSTRUCTION = 16,
    LOADS = 2,
    MOST_AREAS = 1 << 16,
    MOST_SEARCHES = 4, /* For the handler, from one mapping. */
    HAS_TRACES = -1,
    STATE_WORDS = 3,        /* The C frame has its lua_State in one of these. */
    SMALLEST_NESTING = 112, /* That frame, and the least that a C function between two takes. */
};

struct exit_handler {
    struct ts_code *code;    /* LuaJIT's file. NULL until it is found. */
    struct ts_range range;   /* In the file. */
    struct ts_expression sp; /* Two loads from a register that traces keep. */
    uint64_t sp_mask;
};

struct luajit {
    struct exit_handler handler;
    GHashTable *areas; /* By the start of a mapping: HAS_TRACES, or how often it was searched. */
    uint64_t lua_state, frame; /* What the two loads gave last. */
};

/* An expression in the registers that the handler starts with. Its base may be TS_NO_REGISTER. */
struct exit_value {
    struct ts_expression expression;
    uint64_t mask;
};

static struct exit_value apply(const struct ts_abi *abi, const struct exit_value *values,
                               const struct ts_op *op)
{
    struct exit_value unknown = {.expression.base = TS_NO_REGISTER};
    if (op->a >= TS_REGISTERS_AND_TEMPS || op->b != TS_NO_REGISTER)
        return unknown;
    struct exit_value value = values[op->a];
    struct ts_expression *expression = &value.expression;
    if (op->kind == TS_OP_ADD && !op->immediate)
        return value;
    if (op->kind == TS_OP_AND) {
        value.mask &= (uint64_t)op->immediate;
        return value;
    }
    if (op->kind != TS_OP_LOAD || op->size != abi->word_size || value.mask != UINT64_MAX ||
        expression->loads == LOADS)
        return unknown;
    expression->offsets[expression->loads++] = (int32_t)op->immediate;
    return value;
}

static void run_instruction(const struct ts_abi *abi, const struct ts_instruction *instruction,
                            struct exit_value *values)
{
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++)
        if (op->kind != TS_OP_STORE && op->kind != TS_OP_COMPARE &&
            op->target < TS_REGISTERS_AND_TEMPS)
            values[op->target] = apply(abi, values, op);
    for (unsigned i = 0; instruction->transfer == TS_TRANSFER_CALL && i < TS_MAX_REGISTERS; i++)
        if (!(abi->preserved & TS_BIT(i)))
            values[i].expression.base = TS_NO_REGISTER;
}

/* Whether the straight code at `entry` ends up loading sp. */
static bool read_handler(const struct ts_image *image, uint64_t entry, struct exit_handler *out)
{
    const struct ts_abi *abi = image->abi;
    struct exit_value values[TS_REGISTERS_AND_TEMPS];
    struct ts_instruction instruction;
    for (unsigned i = 0; i < TS_REGISTERS_AND_TEMPS; i++)
        values[i] = (struct exit_value){ts_expression_sum(i, 0), UINT64_MAX};
    uint64_t address = entry;
    for (unsigned step = 0; step < MOST_HANDLER_STEPS; step++) {
        if (!ts_image_decode(image, (struct ts_place){address, 0}, &instruction) ||
            instruction.condition != TS_ALWAYS || instruction.transfer > TS_TRANSFER_CALL)
            return false;
        run_instruction(abi, &instruction, values);
        address = instruction.transfer == TS_TRANSFER_JUMP ? instruction.destination
                                                           : address + instruction.length;
        struct exit_value sp = values[abi->sp];
        if (sp.expression.loads == LOADS && sp.expression.base < TS_MAX_REGISTERS &&
            abi->preserved & TS_BIT(sp.expression.base)) {
            *out = (struct exit_handler){NULL, {entry, address}, sp.expression, sp.mask};
            return true;
        }
    }
    return false;
}

static bool find_handler(struct ts_generated_code *code, uint64_t address, struct exit_handler *out)
{
    const struct ts_abi *abi = code->view.space->abi;
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof address);
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_array_append_val(pending, address);
    for (unsigned step = 0; pending->len && step < MOST_STEPS; step++) {
        address = g_array_index(pending, uint64_t, pending->len - 1);
        g_array_set_size(pending, pending->len - 1);
        struct ts_range unused;
        const struct ts_module *module =
            code->view.mapping_at(code->view.context, address, &unused);
        if (!module || !g_hash_table_add(seen, (void *)(uintptr_t)address))
            continue;
        if (module->code && read_handler(module->code->image, address - module->bias, out)) {
            out->code = module->code;
            return true;
        }
        uint8_t bytes[LONGEST_INSTRUCTION];
        struct ts_instruction instruction;
        size_t size = module->jit
                          ? code->view.read(code->view.context, address, bytes, sizeof bytes, NULL)
                          : 0;
        if (!size || !abi->decode(abi, bytes, size, (struct ts_place){address, 0}, &instruction))
            continue;
        uint64_t next = address + instruction.length;
        if (instruction.condition != TS_ALWAYS || instruction.transfer == TS_TRANSFER_NONE ||
            instruction.transfer == TS_TRANSFER_CALL ||
            instruction.transfer == TS_TRANSFER_INDIRECT_CALL)
            g_array_append_val(pending, next);
        if (instruction.transfer == TS_TRANSFER_JUMP)
            g_array_append_val(pending, instruction.destination);
    }
    return false;
}

static bool is_trace(struct luajit *luajit, struct ts_generated_code *code, struct ts_pc pc)
{
    struct ts_range area = {0};
    code->view.mapping_at(code->view.context, ts_pc_inside(pc), &area);
    int searches = GPOINTER_TO_INT(g_hash_table_lookup(luajit->areas, &area.start));
    if (searches == HAS_TRACES || searches == MOST_SEARCHES)
        return searches == HAS_TRACES;
    searches = find_handler(code, pc.address, &luajit->handler) ? HAS_TRACES : searches + 1;
    code->watched = luajit->handler.code;
    if (g_hash_table_size(luajit->areas) >= MOST_AREAS)
        g_hash_table_remove_all(luajit->areas);
    g_hash_table_replace(luajit->areas, g_memdup2(&area.start, sizeof area.start),
                         GINT_TO_POINTER(searches));
    return searches == HAS_TRACES;
}

static bool read_word(const struct ts_program_view *view, uint64_t address, uint64_t *out,
                      bool *is_late)
{
    const struct ts_abi *abi = view->space->abi;
    uint8_t word[sizeof *out];
    if (view->read(view->context, address, word, abi->word_size, is_late) != abi->word_size)
        return false;
    *out = ts_load(word, abi->word_size, abi->big_endian);
    return true;
}

/* Whether the stack, as it was sampled, has the lua_State among the first words of the frame. */
static bool stack_agrees(const struct luajit *luajit, const struct ts_program_view *view)
{
    bool is_late = false;
    for (uint64_t i = 0, word; i < STATE_WORDS; i++)
        if (read_word(view, luajit->frame + i * view->space->abi->word_size, &word, &is_late) &&
            word == luajit->lua_state)
            return !is_late;
    return false;
}

/* What a trace calls may enter the interpreter anew, as the compiler does for protection. Each such
 * frame points to the one before it. */
static bool leave_inner_frames(struct luajit *luajit, const struct ts_program_view *view,
                               uint64_t sp)
{
    enum { PREVIOUS_FRAME = 32 };
    bool is_late = false;
    for (uint64_t word; luajit->frame < sp;) {
        if (!read_word(view, luajit->frame + PREVIOUS_FRAME, &word, &is_late) || is_late ||
            (word & luajit->handler.sp_mask) <= luajit->frame)
            return false;
        luajit->frame = word & luajit->handler.sp_mask;
        if (luajit->frame >= sp)
            return stack_agrees(luajit, view);
    }
    return true;
}

enum frame_search { FRAME_FOUND, FRAME_NOT_SAMPLED, FRAME_LOST };

/* A process that has run on since the sample may be in another C frame by now. Its answer counts
 * only if the stack agrees, and it is so near that no other such frame fits in between. */
static enum frame_search find_frame(struct luajit *luajit, const struct ts_program_view *view,
                                    const struct ts_registers *registers)
{
    const struct ts_expression *loads = &luajit->handler.sp;
    uint64_t lua_state, word, sp = registers->values[view->space->abi->sp];
    bool is_late = false;
    if (!(registers->known & TS_BIT(loads->base)))
        return FRAME_LOST;
    if (read_word(view, registers->values[loads->base] + (uint64_t)loads->offsets[0], &lua_state,
                  &is_late) &&
        read_word(view, lua_state + (uint64_t)loads->offsets[1], &word, &is_late)) {
        luajit->lua_state = lua_state;
        luajit->frame = word & luajit->handler.sp_mask;
        if (!is_late)
            return leave_inner_frames(luajit, view, sp) ? FRAME_FOUND : FRAME_LOST;
    }
    return luajit->frame - sp < SMALLEST_NESTING && stack_agrees(luajit, view) ? FRAME_FOUND
                                                                               : FRAME_NOT_SAMPLED;
}

/* The rule that holds once the handler has gone back to the C frame, moved to this sp. */
static const struct ts_rule *frame_rule(struct luajit *luajit, struct ts_generated_code *code,
                                        const struct ts_registers *registers)
{
    static const struct ts_rule lost = {.cfa.base = TS_NO_REGISTER};
    struct ts_rule *rule = &code->rule.rule;
    unsigned sp = code->view.space->abi->sp;
    if (!ts_claimed_rule(luajit->handler.code, luajit->handler.range.end, &code->rule) ||
        rule->cfa.base != sp || rule->cfa.loads)
        return &lost;
    rule->same = 0;
    enum frame_search search = find_frame(luajit, &code->view, registers);
    if (search == FRAME_NOT_SAMPLED)
        rule->cfa = luajit->handler.sp; /* The unwinder will find what is missing, and say so. */
    else if (search == FRAME_FOUND && luajit->frame - registers->values[sp] < INT16_MAX)
        rule->cfa.offsets[0] += (int32_t)(luajit->frame - registers->values[sp]);
    else
        return &lost;
    return rule;
}

static const struct ts_rule *generated_rule(void *state, struct ts_generated_code *code,
                                            const struct ts_unwinder *unwinder)
{
    return is_trace(state, code, unwinder->pc) ? frame_rule(state, code, &unwinder->registers)
                                               : NULL;
}

static const struct ts_rule *native_rule(void *state, struct ts_generated_code *code,
                                         const struct ts_unwinder *unwinder)
{
    const struct exit_handler *handler = &((struct luajit *)state)->handler;
    const struct ts_module *module = unwinder->module;
    return module->code == handler->code &&
                   ts_range_holds(handler->range, ts_pc_inside(unwinder->pc) - module->bias)
               ? frame_rule(state, code, &unwinder->registers)
               : NULL;
}

static void *create_state(void)
{
    struct luajit *luajit = g_new0(struct luajit, 1);
    luajit->areas = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return luajit;
}

static void destroy_state(void *state)
{
    g_hash_table_unref(((struct luajit *)state)->areas);
    g_free(state);
}

/* It is often linked in with nothing exported, so it is known by its handler alone. */
const struct ts_runtime ts_luajit = {.create_state = create_state,
                                     .destroy_state = destroy_state,
                                     .generated_rule = generated_rule,
                                     .native_rule = native_rule};
