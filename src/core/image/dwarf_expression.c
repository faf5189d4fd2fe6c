/* What the expressions in real CFI need:
 *     a PLT entry         rsp + 8 + (((rip & 15) >= 11) << 3)
 *     OpenSSL             *(rsp + 8 + r9 * 8) + 8
 *     a realigned frame   *(rbp - 8)
 *     an SVE frame        sp + 16 + 8 * VG
 * The pc is known, so the first is a matter of folding constants. */
#include "core/image/dwarf_expression.h"

enum {
    OP_DEREF = 0x06,
    OP_CONST1U = 0x08,
    OP_CONST8S = 0x0f,
    OP_CONSTU = 0x10,
    OP_CONSTS,
    OP_DUP,
    OP_DROP,
    OP_OVER,
    OP_PICK,
    OP_SWAP,
    OP_AND = 0x1a,
    OP_MINUS = 0x1c,
    OP_MUL = 0x1e,
    OP_NEG,
    OP_OR = 0x21,
    OP_PLUS,
    OP_PLUS_UCONST,
    OP_SHL,
    OP_SHR,
    OP_XOR = 0x27,
    OP_EQ = 0x29,
    OP_GE,
    OP_GT,
    OP_LE,
    OP_LT,
    OP_NE,
    OP_LIT0 = 0x30,
    OP_LIT31 = 0x4f,
    OP_BREG0 = 0x70,
    OP_BREG31 = 0x8f,
    OP_BREGX = 0x92,
    OP_DEREF_SIZE = 0x94,
    OP_NOP = 0x96,
};
enum { MAX_DEPTH = 6, MAX_TERMS = 2 };

/* A ts_expression in which both registers may be scaled. With no terms it is a constant. */
struct dwarf_value {
    uint64_t scales[MAX_TERMS], offsets[TS_MAX_LOADS + 1];
    uint8_t registers[MAX_TERMS];
    uint8_t terms, loads;
};

struct machine {
    const struct ts_abi *abi;
    uint64_t pc;
    struct dwarf_value stack[MAX_DEPTH];
    unsigned depth;
};

static struct dwarf_value constant(uint64_t number)
{
    return (struct dwarf_value){.offsets = {number}};
}

static struct dwarf_value register_plus(unsigned base, uint64_t offset)
{
    return (struct dwarf_value){
        .scales = {1}, .offsets = {offset}, .registers = {base}, .terms = 1};
}

static bool push(struct machine *machine, struct dwarf_value value)
{
    if (machine->depth == MAX_DEPTH)
        return false;
    machine->stack[machine->depth++] = value;
    return true;
}

static bool push_register(struct machine *machine, uint64_t number, struct ts_reader *program)
{
    const struct ts_abi *abi = machine->abi;
    uint64_t offset = (uint64_t)ts_read_sleb(program);
    unsigned base = ts_dwarf_register(abi, number);
    if (base != TS_NO_REGISTER)
        return push(machine, register_plus(base, offset));
    bool is_pc = (ts_call_pushes_return(abi) && number == abi->dwarf_return_address) ||
                 (number < abi->dwarf.count && abi->dwarf.slots[number] == TS_SLOT_PC);
    return is_pc && push(machine, constant(machine->pc + offset));
}

static bool load(struct dwarf_value *value)
{
    if (!value->terms || value->loads == TS_MAX_LOADS)
        return false;
    value->offsets[++value->loads] = 0;
    return true;
}

static bool multiply(struct dwarf_value *value, uint64_t factor)
{
    value->offsets[0] *= factor;
    for (unsigned i = 0; i < value->terms; i++)
        value->scales[i] *= factor;
    return !value->loads;
}

static bool add(struct dwarf_value *sum, struct dwarf_value other)
{
    if (!sum->terms) {
        other.offsets[other.loads] += sum->offsets[0];
        *sum = other;
        return true;
    }
    if (other.terms && (sum->loads || other.loads))
        return false;
    sum->offsets[sum->loads] += other.offsets[0];
    for (unsigned i = 0; i < other.terms; i++) {
        unsigned term = 0;
        while (term < sum->terms && sum->registers[term] != other.registers[i])
            term++;
        if (term == MAX_TERMS)
            return false;
        sum->terms += term == sum->terms;
        sum->registers[term] = other.registers[i];
        sum->scales[term] += other.scales[i];
    }
    return true;
}

static bool fold_constants(unsigned opcode, uint64_t *left, uint64_t right)
{
    int64_t a = (int64_t)*left, b = (int64_t)right;
    switch (opcode) {
    case OP_AND:
        *left &= right;
        return true;
    case OP_OR:
        *left |= right;
        return true;
    case OP_XOR:
        *left ^= right;
        return true;
    case OP_SHR:
        *left = right < 64 ? *left >> right : 0;
        return true;
    default:
        if (opcode < OP_EQ || opcode > OP_NE)
            return false;
        const bool comparisons[] = {a == b, a >= b, a > b, a <= b, a < b, a != b};
        *left = comparisons[opcode - OP_EQ];
        return true;
    }
}

static bool run_binary(struct machine *machine, unsigned opcode)
{
    if (machine->depth < 2)
        return false;
    struct dwarf_value right = machine->stack[--machine->depth];
    struct dwarf_value *left = &machine->stack[machine->depth - 1];
    if (opcode == OP_SWAP || (opcode == OP_MUL && right.terms)) {
        struct dwarf_value held = *left;
        *left = right;
        right = held;
    }
    switch (opcode) {
    case OP_SWAP:
        return push(machine, right);
    case OP_PLUS:
        return add(left, right);
    case OP_MINUS:
        return multiply(&right, UINT64_MAX) && add(left, right);
    case OP_MUL:
        return !right.terms && multiply(left, right.offsets[0]);
    case OP_SHL:
        return !right.terms && right.offsets[0] < 64 && multiply(left, TS_BIT(right.offsets[0]));
    default:
        return !left->terms && !right.terms &&
               fold_constants(opcode, &left->offsets[0], right.offsets[0]);
    }
}

static bool pick(struct machine *machine, uint64_t below)
{
    return below < machine->depth && push(machine, machine->stack[machine->depth - 1 - below]);
}

static bool run_on_top(struct machine *machine, unsigned opcode, struct ts_reader *program)
{
    if (!machine->depth)
        return false;
    struct dwarf_value *top = &machine->stack[machine->depth - 1];
    switch (opcode) {
    case OP_DEREF:
        return load(top);
    case OP_DEREF_SIZE:
        return ts_read(program, 1) == machine->abi->word_size && load(top);
    case OP_DUP:
    case OP_OVER:
        return pick(machine, opcode == OP_OVER);
    case OP_PICK:
        return pick(machine, ts_read(program, 1));
    case OP_DROP:
        machine->depth--;
        return true;
    case OP_NEG:
        return multiply(top, UINT64_MAX);
    case OP_PLUS_UCONST:
        return add(top, constant(ts_read_uleb(program)));
    default:
        return run_binary(machine, opcode);
    }
}

/* Forms come in pairs, unsigned and then signed, of 1, 2, 4 and 8 bytes. */
static uint64_t read_fixed(struct ts_reader *program, unsigned form)
{
    unsigned size = form < 2 ? 1 : form < 4 ? 2 : form < 6 ? 4 : 8;
    return form % 2 ? (uint64_t)ts_read_signed(program, size) : ts_read(program, size);
}

static bool run(struct machine *machine, struct ts_reader *program)
{
    unsigned opcode = ts_read(program, 1);
    switch (opcode) {
    case OP_LIT0 ... OP_LIT31:
        return push(machine, constant(opcode - OP_LIT0));
    case OP_CONST1U ... OP_CONST8S:
        return push(machine, constant(read_fixed(program, opcode - OP_CONST1U)));
    case OP_CONSTU:
        return push(machine, constant(ts_read_uleb(program)));
    case OP_CONSTS:
        return push(machine, constant((uint64_t)ts_read_sleb(program)));
    case OP_BREG0 ... OP_BREG31:
        return push_register(machine, opcode - OP_BREG0, program);
    case OP_BREGX:
        return push_register(machine, ts_read_uleb(program), program);
    case OP_NOP:
        return true;
    default:
        return run_on_top(machine, opcode, program);
    }
}

static bool narrow(const struct ts_abi *abi, uint64_t wide, int32_t *out)
{
    *out = (int32_t)wide;
    return *out == ts_sign_extend(wide, abi->word_size * 8);
}

static bool express(const struct ts_abi *abi, const struct dwarf_value *value,
                    struct ts_expression *out)
{
    unsigned base = value->terms == 2 && (value->scales[0] != 1 || value->registers[1] == TS_CFA);
    *out = (struct ts_expression){.base = value->registers[base], .loads = value->loads};
    bool fits = value->terms && value->scales[base] == 1;
    if (value->terms == 2 && value->scales[!base]) {
        out->index = value->registers[!base];
        fits &= out->index != TS_CFA && narrow(abi, value->scales[!base], &out->scale);
    }
    for (unsigned i = 0; i <= value->loads; i++)
        fits &= narrow(abi, value->offsets[i], &out->offsets[i]);
    return fits;
}

struct ts_expression ts_dwarf_fold(const struct ts_abi *abi, struct ts_reader program,
                                   enum ts_dwarf_use use, uint64_t address)
{
    struct machine machine = {.abi = abi, .pc = address};
    struct ts_expression result;
    bool good = use == TS_DWARF_CFA || push(&machine, register_plus(TS_CFA, 0));
    while (good && ts_reader_left(&program))
        good = run(&machine, &program);
    if (good && use == TS_DWARF_LOCATION)
        good = run_on_top(&machine, OP_DEREF, &program);
    good = good && !program.failed && machine.depth &&
           express(abi, &machine.stack[machine.depth - 1], &result);
    return good ? result : ts_expression_sum(TS_NO_REGISTER, 0);
}
