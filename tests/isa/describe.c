/* Effects as text, for expected values and for messages. */
#include "isa/subject.h"

#include <inttypes.h>

static const char *name_of(const struct ts_abi *abi, unsigned name)
{
    static const char *const temporaries[] = {"T0", "T1", "T2"};
    if (name == TS_NO_REGISTER)
        return "?";
    return name >= TS_TEMP0 ? temporaries[name - TS_TEMP0] : abi->register_names[name];
}

/* `joint` goes between a and X. */
static void append_operands(GString *text, const struct ts_abi *abi, const struct ts_op *op,
                            const char *joint)
{
    bool has_a = op->a != TS_NO_REGISTER, has_b = op->b != TS_NO_REGISTER;
    if (has_a)
        g_string_append(text, name_of(abi, op->a));
    if (has_b)
        g_string_append_printf(text, "%s%s", has_a ? joint : "", name_of(abi, op->b));
    if (has_b && op->scale != 1)
        g_string_append_printf(text, "*%d", op->scale);
    if (op->immediate || (!has_b && (!has_a || *joint != '+')))
        g_string_append_printf(text, "%s%s%" PRId64,
                               has_b   ? "+"
                               : has_a ? joint
                                       : "",
                               op->flags & TS_OP_PC_RELATIVE ? "@" : "", op->immediate);
}

static void append_op(GString *text, const struct ts_abi *abi, const struct ts_op *op)
{
    static const char *const joints[] = {
        [TS_OP_ADD] = "+", [TS_OP_AND] = "&", [TS_OP_OR] = "|", [TS_OP_SHIFT_RIGHT] = ">>"};
    if (op->kind == TS_OP_COMPARE)
        g_string_append(text, "compare ");
    else if (op->kind != TS_OP_STORE)
        g_string_append_printf(text, "%s = ", name_of(abi, op->target));
    if (op->flags & TS_OP_SIGNED)
        g_string_append(text, "signed ");
    if (op->kind == TS_OP_LOAD || op->kind == TS_OP_STORE) {
        g_string_append_c(text, '[');
        append_operands(text, abi, op, "+");
        g_string_append_c(text, ']');
    } else if (op->kind == TS_OP_UNKNOWN) {
        g_string_append_c(text, '?');
    } else {
        append_operands(text, abi, op,
                        op->kind == TS_OP_COMPARE  ? ","
                        : op->kind == TS_OP_EXTEND ? "+"
                                                   : joints[op->kind]);
    }
    if (op->size)
        g_string_append_printf(text, ":%u", op->size);
    if (op->kind == TS_OP_STORE)
        g_string_append_printf(text, " = %s", name_of(abi, op->target));
    if (op->vector)
        g_string_append_printf(text, " v%u", op->vector - 1u);
    if (op->flags & TS_OP_LINK)
        g_string_append(text, " link");
    g_string_append(text, "; ");
}

char *describe_instruction(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    static const char *const transfers[] = {
        "", "jump", "call", "indirect jump", "indirect call", "return", "system call", "trap"};
    static const char *const conditions[] = {"",  "opaque", "==", "!=", "u<", "u>=", "u>", "u<=",
                                             "<", ">=",     ">",  "<=", "-",  "+",   "v",  "!v"};
    static const char *const flags[] = {"predicated", "padding", "landing", "interworks",
                                        "repeats"};
    GString *text = g_string_new("");
    if (instruction->condition != TS_ALWAYS)
        g_string_append_printf(text, "if %s; ", conditions[instruction->condition]);
    for (unsigned i = 0; i < instruction->op_count; i++)
        append_op(text, abi, &instruction->ops[i]);
    if (instruction->transfer != TS_TRANSFER_NONE)
        g_string_append_printf(text, "%s; ", transfers[instruction->transfer]);
    TS_EACH_BIT (flag, instruction->flags & TS_BITS(0, TS_COUNT(flags) - 1))
        g_string_append_printf(text, "%s; ", flags[flag]);
    g_string_truncate(text, text->len ? text->len - 2 : 0);
    g_string_replace(text, "+-", "-", 0);
    return g_string_free(text, false);
}
