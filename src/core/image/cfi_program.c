/* Call frame instructions to a rule: DWARF 5 section 6.4.2. */
#include "core/image/cfi.h"
#include "core/image/dwarf_expression.h"
#include "core/isa/assembler.h"

enum { MAX_REMEMBERED = 64, PACKED_SHIFT = 6, RETURN_ADDRESS = TS_MAX_REGISTERS };

enum action {
    INVALID,
    IGNORE,
    ADVANCE,
    SET_LOCATION,
    REMEMBER,
    RECALL,
    TOGGLE_SIGNED,
    RESTORE,
    CFA_REGISTER,
    CFA_OFFSET,
    CFA_BOTH,
    CFA_EXPRESSION,
    /* These are also what a column can hold. */
    UNDEFINED,
    SAME_VALUE,
    AT_OFFSET,
    IS_OFFSET,
    IN_REGISTER,
    AT_EXPRESSION,
    IS_EXPRESSION,
};

enum operand {
    NONE,
    PACKED, /* The low bits of the opcode. */
    FIXED_1,
    FIXED_2,
    FIXED_4,
    UNSIGNED,
    FACTORED,
    SIGNED_FACTORED,
    NEGATED_FACTORED,
    POINTER,
    BLOCK,
};

struct form {
    uint8_t action, column, operand;
};

static const struct form packed_forms[] = {
    [1] = {ADVANCE, NONE, PACKED},
    [2] = {AT_OFFSET, PACKED, FACTORED},
    [3] = {RESTORE, PACKED, NONE},
};

static const struct form forms[1 << PACKED_SHIFT] = {
    [0x00] = {IGNORE, NONE, NONE},
    [0x01] = {SET_LOCATION, NONE, POINTER},
    [0x02] = {ADVANCE, NONE, FIXED_1},
    [0x03] = {ADVANCE, NONE, FIXED_2},
    [0x04] = {ADVANCE, NONE, FIXED_4},
    [0x05] = {AT_OFFSET, UNSIGNED, FACTORED},
    [0x06] = {RESTORE, UNSIGNED, NONE},
    [0x07] = {UNDEFINED, UNSIGNED, NONE},
    [0x08] = {SAME_VALUE, UNSIGNED, NONE},
    [0x09] = {IN_REGISTER, UNSIGNED, UNSIGNED},
    [0x0a] = {REMEMBER, NONE, NONE},
    [0x0b] = {RECALL, NONE, NONE},
    [0x0c] = {CFA_BOTH, UNSIGNED, UNSIGNED},
    [0x0d] = {CFA_REGISTER, UNSIGNED, NONE},
    [0x0e] = {CFA_OFFSET, NONE, UNSIGNED},
    [0x0f] = {CFA_EXPRESSION, NONE, BLOCK},
    [0x10] = {AT_EXPRESSION, UNSIGNED, BLOCK},
    [0x11] = {AT_OFFSET, UNSIGNED, SIGNED_FACTORED},
    [0x12] = {CFA_BOTH, UNSIGNED, SIGNED_FACTORED},
    [0x13] = {CFA_OFFSET, NONE, SIGNED_FACTORED},
    [0x14] = {IS_OFFSET, UNSIGNED, FACTORED},
    [0x15] = {IS_OFFSET, UNSIGNED, SIGNED_FACTORED},
    [0x16] = {IS_EXPRESSION, UNSIGNED, BLOCK},
    [0x2c] = {TOGGLE_SIGNED, NONE, NONE}, /* DW_CFA_AARCH64_negate_ra_state_with_pc */
    [0x2d] = {TOGGLE_SIGNED, NONE, NONE}, /* DW_CFA_AARCH64_negate_ra_state */
    [0x2e] = {IGNORE, NONE, UNSIGNED},    /* DW_CFA_GNU_args_size */
    [0x2f] = {AT_OFFSET, UNSIGNED, NEGATED_FACTORED},
};

struct instruction {
    uint64_t column, operand; /* A block's operand is its offset in the section. */
    enum action action;
};

/* One row of the table, with our registers for columns. An action of 0 is one never mentioned. */
struct row {
    uint64_t operands[TS_MAX_REGISTERS + 1];
    uint8_t actions[TS_MAX_REGISTERS + 1];
    bool cfa_is_expression, is_signed;
    uint64_t cfa_column, cfa_offset, cfa_expression;
};

struct program {
    const struct ts_cfi_section *section;
    const struct ts_fde *fde;
    struct ts_reader in;
    uint64_t location, goal;
    uint64_t row_start; /* The latest location that was not past the goal. */
    bool of_vectors;    /* The row has vector registers for columns. */
};

static uint64_t read_operand(struct program *program, enum operand operand, unsigned opcode)
{
    struct ts_reader *in = &program->in;
    uint64_t factor = (uint64_t)program->fde->data_alignment;
    switch (operand) {
    case NONE:
        return 0;
    case PACKED:
        return ts_field(opcode, PACKED_SHIFT - 1, 0);
    case FIXED_1 ... FIXED_4:
        return ts_read(in, 1U << (operand - FIXED_1));
    case UNSIGNED:
        return ts_read_uleb(in);
    case FACTORED:
        return ts_read_uleb(in) * factor;
    case SIGNED_FACTORED:
        return (uint64_t)ts_read_sleb(in) * factor;
    case NEGATED_FACTORED:
        return -ts_read_uleb(in) * factor;
    case POINTER:
        return ts_cfi_read_pointer(program->section, in, program->fde->pointer_encoding);
    default: {
        uint64_t offset = (uint64_t)(in->at - program->section->table.bytes);
        ts_read_bytes(in, ts_read_uleb(in));
        return offset;
    }
    }
}

/* False at the end, on a fault, and on moving past the goal. */
static bool next(struct program *program, struct instruction *out)
{
    if (!ts_reader_left(&program->in))
        return false;
    unsigned opcode = *program->in.at++, packed = opcode >> PACKED_SHIFT;
    const struct form *form = packed ? &packed_forms[packed] : &forms[opcode];
    out->action = form->action;
    out->column = read_operand(program, form->column, opcode);
    out->operand = read_operand(program, form->operand, opcode);
    if (out->action == ADVANCE)
        program->location += out->operand * program->fde->code_alignment;
    else if (out->action == SET_LOCATION)
        program->location = out->operand;
    if (program->location <= program->goal)
        program->row_start = program->location;
    program->in.failed |= out->action == INVALID;
    return !program->in.failed && program->location <= program->goal;
}

/* If the state being remembered is recalled before the goal, nothing in between matters, and if it
 * is not, it is never needed. So there is no stack of states. */
static bool skip_to_recall(struct program *program)
{
    struct program ahead = *program;
    struct instruction instruction;
    for (unsigned depth = 1; depth; depth += instruction.action == REMEMBER) {
        if (!next(&ahead, &instruction))
            return false;
        depth -= instruction.action == RECALL;
    }
    *program = ahead;
    return true;
}

/* A pair of halves counts by its first. AArch64's RA_SIGN_STATE takes the return address's place.
 */
static unsigned vector_column(const struct ts_assembler *assembler, uint64_t number)
{
    enum { RA_SIGN_STATE = 34 };
    uint64_t whole = number - assembler->first_vector_column;
    uint64_t half = number - assembler->first_half_column;
    if (whole < TS_VECTOR_COUNT)
        return (unsigned)whole;
    if (assembler->first_half_column && half < TS_VECTOR_COUNT && half % 2 == 0)
        return (unsigned)half / 2;
    return assembler->signings && number == RA_SIGN_STATE ? RETURN_ADDRESS : TS_NO_REGISTER;
}

static void set_column(const struct program *program, const struct instruction *instruction,
                       const struct row *initial, struct row *row)
{
    const struct ts_abi *abi = program->section->abi;
    unsigned column = program->of_vectors ? vector_column(abi->assembler, instruction->column)
                      : instruction->column == program->fde->return_column
                          ? RETURN_ADDRESS
                          : ts_dwarf_register(abi, instruction->column);
    if (column == TS_NO_REGISTER)
        return;
    bool restores = instruction->action == RESTORE;
    row->actions[column] = restores ? initial->actions[column] : instruction->action;
    row->operands[column] = restores ? initial->operands[column] : instruction->operand;
}

static void set_cfa(const struct instruction *instruction, struct row *row)
{
    enum action action = instruction->action;
    if (action == CFA_REGISTER || action == CFA_BOTH)
        row->cfa_column = instruction->column;
    if (action == CFA_OFFSET || action == CFA_BOTH)
        row->cfa_offset = instruction->operand;
    if (action == CFA_EXPRESSION)
        row->cfa_expression = instruction->operand;
    if (action != CFA_OFFSET)
        row->cfa_is_expression = action == CFA_EXPRESSION;
}

static bool run(struct program *program, const struct row *initial, struct row *row)
{
    struct instruction instruction;
    for (unsigned remembered = 0; next(program, &instruction);) {
        enum action action = instruction.action;
        if (action == RECALL ||
            (action == REMEMBER && !skip_to_recall(program) && ++remembered > MAX_REMEMBERED))
            return false;
        if (action == RESTORE || action >= UNDEFINED)
            set_column(program, &instruction, initial, row);
        else if (action >= CFA_REGISTER)
            set_cfa(&instruction, row);
        row->is_signed ^= action == TOGGLE_SIGNED;
    }
    return !program->in.failed;
}

static struct ts_expression fold(const struct program *program, uint64_t offset,
                                 enum ts_dwarf_use use)
{
    struct ts_reader in = ts_cfi_reader(program->section, offset);
    uint64_t size = ts_read_uleb(&in);
    return ts_dwarf_fold(program->section->abi, ts_read_part(&in, size), use, program->goal);
}

static struct ts_expression sum(const struct ts_abi *abi, unsigned base, uint64_t offset)
{
    bool fits =
        base != TS_NO_REGISTER && (int32_t)offset == ts_sign_extend(offset, abi->word_size * 8);
    return fits ? ts_expression_sum(base, (int32_t)offset) : ts_expression_sum(TS_NO_REGISTER, 0);
}

/* `itself` is the register that holds the value if the column is unchanged. */
static struct ts_expression express(const struct program *program, const struct row *row,
                                    unsigned column, unsigned itself)
{
    const struct ts_abi *abi = program->section->abi;
    uint64_t operand = row->operands[column];
    enum action action = row->actions[column];
    switch (action) {
    case AT_OFFSET:
    case IS_OFFSET: {
        struct ts_expression value = sum(abi, TS_CFA, operand);
        value.loads = action == AT_OFFSET && value.base == TS_CFA;
        return value;
    }
    case IN_REGISTER:
        return sum(abi, ts_dwarf_register(abi, operand), 0);
    case AT_EXPRESSION:
        return fold(program, operand, TS_DWARF_LOCATION);
    case IS_EXPRESSION:
        return fold(program, operand, TS_DWARF_VALUE);
    default:
        return ts_expression_sum(action == UNDEFINED ? TS_NO_REGISTER : itself, 0);
    }
}

static void express_registers(const struct program *program, const struct row *row,
                              struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = program->section->abi;
    const struct ts_expression cfa = ts_expression_sum(TS_CFA, 0);
    for (unsigned i = 0; i < abi->register_count; i++) {
        if (!row->actions[i]) {
            out->rule.same |= abi->preserved & TS_BIT(i);
            continue;
        }
        struct ts_expression value = express(program, row, i, i), itself = ts_expression_sum(i, 0);
        if (ts_expression_equal(&value, &itself))
            out->rule.same |= i == abi->sp ? 0 : TS_BIT(i);
        else if (value.base != TS_NO_REGISTER &&
                 (i != abi->sp || !ts_expression_equal(&value, &cfa)))
            ts_rule_save(out, i, value);
    }
    if (abi->vector_length != TS_NO_REGISTER && !row->actions[abi->vector_length])
        out->rule.same |= TS_BIT(abi->vector_length);
}

static bool has_expression(const struct row *row)
{
    bool found = row->cfa_is_expression;
    for (unsigned i = 0; i < TS_COUNT(row->actions); i++)
        found |= row->actions[i] >= AT_EXPRESSION;
    return found;
}

/* Leaves in `row` the one for the program's goal, and in `range` the code that it is for. */
static bool find_row(struct program *program, struct row *row, struct ts_range *range)
{
    const struct ts_fde *fde = program->fde;
    struct row initial = {.cfa_column = UINT64_MAX};
    program->in = fde->initial_instructions;
    program->location = program->row_start = fde->range.start;
    if (!run(program, &initial, &initial))
        return false;
    *row = initial;
    program->in = fde->instructions;
    if (!run(program, &initial, row))
        return false;
    bool has_next = program->location > program->goal && program->location < fde->range.end;
    *range = (struct ts_range){program->row_start, has_next ? program->location : fde->range.end};
    return true;
}

bool ts_cfi_extras(const struct ts_cfi_section *section, const struct ts_fde *fde, uint64_t address,
                   struct ts_table_extras *out)
{
    struct program program = {section, fde, .goal = address, .of_vectors = true};
    struct row row;
    *out = (struct ts_table_extras){.uses_second_key = fde->uses_second_key};
    if (!find_row(&program, &row, &out->row))
        return false;
    for (unsigned i = 0; i < TS_VECTOR_COUNT; i++) {
        out->vectors.offsets[i] = (int32_t)row.operands[i];
        if (row.actions[i] == AT_OFFSET)
            out->vectors.saved |= (uint32_t)TS_BIT(i);
        else if (row.actions[i] && row.actions[i] != SAME_VALUE)
            out->other_vectors |= (uint32_t)TS_BIT(i);
    }
    out->is_signed = row.is_signed;
    out->signing_is_computed = row.actions[RETURN_ADDRESS];
    return true;
}

bool ts_cfi_rule(const struct ts_cfi_section *section, const struct ts_fde *fde, uint64_t address,
                 struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = section->abi;
    struct program program = {section, fde, .goal = address};
    struct row row;
    if (!find_row(&program, &row, &out->row))
        return false;

    bool is_root = row.actions[RETURN_ADDRESS] == UNDEFINED;
    enum ts_rule_kind kind = fde->signal_frame ? TS_RULE_INTERRUPTED : TS_RULE_CALLED;
    ts_rule_begin(out, is_root ? TS_RULE_ROOT : kind, TS_FROM_CFI);
    if (has_expression(&row))
        out->row = (struct ts_range){address, address + 1}; /* An expression may read the pc. */
    out->bytes_read = (size_t)(program.in.at - fde->instructions.at);
    out->rule.cfa = row.cfa_is_expression
                        ? fold(&program, row.cfa_expression, TS_DWARF_CFA)
                        : sum(abi, ts_dwarf_register(abi, row.cfa_column), row.cfa_offset);
    unsigned link = ts_dwarf_register(abi, fde->return_column);
    if (link == TS_NO_REGISTER && fde->return_column == abi->dwarf_return_address)
        link = abi->link;
    out->rule.return_address = express(&program, &row, RETURN_ADDRESS, link);
    express_registers(&program, &row, out);
    return is_root || out->rule.cfa.base != TS_NO_REGISTER;
}
