/* Follows the table that `truestack table` writes. Compile it into the firmware, with -Os. */
#include "truestack_walker.h"

#include <stdbool.h>
#include <stddef.h>

/* A test on another machine defines these. */
#ifndef TRUESTACK_WORD_AT
#define TRUESTACK_ON_TARGET
#define TRUESTACK_WORD_AT(address) (*(const volatile uint32_t *)(address))
#define TRUESTACK_CODE_AT(address) (*(const volatile uint16_t *)(address))
#endif

#define BIT(number) (1u << (number))

#ifdef TRUESTACK_CORTEX_M
enum { MAGIC = TRUESTACK_MAGIC_CORTEX_M, SP = 13, LINK = 14, MODE_BIT = 1 };
#define PRESERVED 0x0ff0u
#else
enum { MAGIC = TRUESTACK_MAGIC_RV32, SP = 2, LINK = 1, MODE_BIT = 0 };
#define PRESERVED 0x0ffc0300u
#endif

/* A walk that nothing else ends has run out of room for frames. */
#define GO_ON TRUESTACK_TOO_DEEP

struct walker {
    const struct truestack_table_header *table;
    const uint32_t *rules, *blocks;
    const struct truestack_ram *ram;
    struct truestack_registers *registers;
    enum truestack_end end;
    bool is_return, used_global;
};

static void open_table(struct walker *walker, const uint32_t *table)
{
    const struct truestack_table_header *header = (const struct truestack_table_header *)table;
    walker->table = header;
    walker->rules = (const uint32_t *)(header + 1) + header->exit_count;
    walker->blocks = walker->rules + header->rule_count + header->program_words;
}

__attribute__((always_inline)) static inline const uint32_t *
block_after(const struct walker *walker, const uint32_t *block, uint32_t count)
{
    return (const uint32_t *)((const uint8_t *)block + (count << walker->table->block_shift));
}

/* Gives the row's rule number, and adds its length in halfwords to `end`. */
__attribute__((always_inline)) static inline unsigned read_row(const uint8_t **next, uint32_t *end)
{
    const uint8_t *row = *next;
    unsigned first = *row++, length = first >> TRUESTACK_ROW_LENGTH_SHIFT;
    unsigned rule = first & TRUESTACK_ROW_RULE;
    if (length < TRUESTACK_LENGTH_IN_BYTE) {
        *end += length + 1;
    } else {
        *end += *row++;
        if (length == TRUESTACK_LENGTH_IN_TWO_BYTES)
            *end += (uint32_t)*row++ << 8;
    }
    if (rule == TRUESTACK_ROW_RULE) {
        rule = row[0] | (unsigned)row[1] << 8;
        row += 2;
    }
    *next = row;
    return rule;
}

static bool fits_code(const uint32_t *table)
{
    struct walker walker;
    uint32_t sum = 0;
    if (*table != MAGIC)
        return false;
    open_table(&walker, table);
    for (uint32_t i = 0; i < walker.table->block_count; i++) {
        const uint32_t *block = block_after(&walker, walker.blocks, i);
        const uint8_t *row = (const uint8_t *)(block + 1);
        for (uint32_t end = *block; row < (const uint8_t *)block_after(&walker, block, 1);)
            if (walker.rules[read_row(&row, &end)] & TRUESTACK_RULE_CHECKED)
                sum = (sum ^ TRUESTACK_CODE_AT(2 * end - 2)) * TRUESTACK_HASH_FACTOR;
    }
    return sum == walker.table->checksum;
}

/* Rule number 0 is for what is not code, and number 1 for code that has no rule. */
__attribute__((noinline)) static unsigned rule_number_at(const struct walker *walker,
                                                         uint32_t address)
{
    const uint32_t *block = walker->blocks;
    uint32_t halfword = address / 2;
    for (uint32_t count = walker->table->block_count; count > 1; count -= count / 2) {
        const uint32_t *middle = block_after(walker, block, count / 2);
        if (*middle <= halfword)
            block = middle;
    }
    const uint8_t *row = (const uint8_t *)(block + 1);
    const uint8_t *limit = (const uint8_t *)block_after(walker, block, 1);
    uint32_t end = *block;
    if (halfword < end)
        return 0;
    do {
        unsigned rule = read_row(&row, &end);
        if (halfword < end)
            return rule;
    } while (row < limit);
    return 0;
}

/* These two give 0 and end the walk if they fail. */
static uint32_t load(struct walker *walker, uint32_t address)
{
    for (const struct truestack_ram *ram = walker->ram; ram->end; ram++)
        if (address >= ram->start && address < ram->end && address % 4 == 0)
            return TRUESTACK_WORD_AT(address);
    if (walker->end == GO_ON)
        walker->end = TRUESTACK_OUTSIDE_RAM;
    return 0;
}

static uint32_t value_of(struct walker *walker, unsigned reg)
{
    const struct truestack_registers *registers = walker->registers;
    if (registers->known & BIT(reg))
        return registers->r[reg]; // NOLINT(clang-analyzer-core.uninitialized.UndefReturn)
    walker->end = TRUESTACK_UNKNOWN_REGISTER;
    return 0;
}

static void follow_packed_rule(struct walker *walker, uint32_t rule)
{
    struct truestack_registers *registers = walker->registers;
    uint32_t followed = walker->table->followed, known = (registers->known & ~PRESERVED) | BIT(SP);
    uint32_t cfa = value_of(walker, rule & TRUESTACK_RULE_FROM_FRAME ? (uint8_t)followed : SP) +
                   (rule >> TRUESTACK_RULE_OFFSET_SHIFT) * 4;
    unsigned at = rule >> TRUESTACK_RULE_RETURN_SHIFT & TRUESTACK_RULE_FIELD;
    registers->pc =
        rule & TRUESTACK_RULE_IN_REGISTER ? value_of(walker, at) : load(walker, cfa - at * 4);
    for (rule >>= TRUESTACK_RULE_FOLLOWED_SHIFT; followed;
         followed >>= 8, rule >>= TRUESTACK_RULE_FIELD_BITS) {
        unsigned reg = (uint8_t)followed;
        at = rule & TRUESTACK_RULE_FIELD;
        if (!at) {
            known |= registers->known & BIT(reg);
        } else if (at != TRUESTACK_RULE_FIELD) {
            registers->r[reg] = load(walker, cfa - at * 4);
            known |= BIT(reg);
        }
    }
    registers->r[SP] = cfa;
    registers->known = known;
}

static uint32_t evaluate(struct walker *walker, const uint16_t **program, uint32_t cfa)
{
    const uint16_t *next = *program;
    unsigned base = (uint8_t)*next, loads = *next++ >> TRUESTACK_LOADS_SHIFT;
    uint32_t value = base == TRUESTACK_BASE_CFA ? cfa
                     : base == TRUESTACK_BASE_ABSOLUTE
                         ? (uint32_t)*next++ << 16
                         : value_of(walker, base % TRUESTACK_BASE_INDEXED);
    if (base >= TRUESTACK_BASE_INDEXED) {
        value += value_of(walker, (uint8_t)*next) * (uint32_t)(int8_t)(*next >> 8);
        next++;
    }
    for (value += (uint32_t)(int16_t)*next++; loads--; value += (uint32_t)(int16_t)*next++)
        value = load(walker, value);
    *program = next;
    return value;
}

/* Gives the program's flags. */
static unsigned follow_program(struct walker *walker, const uint16_t *program)
{
    enum { HEAD = 4, MOST_RESTORED = 5 + TRUESTACK_MOST_FOLLOWED };
    struct truestack_registers *registers = walker->registers;
    const uint16_t *next = program + HEAD;
    uint32_t cfa = evaluate(walker, &next, 0), pc = evaluate(walker, &next, cfa);
#ifdef TRUESTACK_CORTEX_M
    if (*program & TRUESTACK_PROGRAM_HAS_OTHER && (pc < TRUESTACK_EXCEPTION || !(pc & 0x10))) {
        program += *program >> TRUESTACK_PROGRAM_LENGTH_SHIFT;
        next = program + HEAD;
        walker->end = GO_ON;
        cfa = evaluate(walker, &next, 0);
        pc = evaluate(walker, &next, cfa);
        if (pc < TRUESTACK_EXCEPTION || pc & 0x10)
            walker->end = TRUESTACK_BAD_RETURN;
    }
#endif
    /* A trap inside a handler overwrites the variable that led to the task. */
    if (*program & TRUESTACK_PROGRAM_USES_GLOBAL) {
        if (walker->used_global)
            walker->end = TRUESTACK_UNKNOWN_REGISTER;
        walker->used_global = true;
    }
    enum truestack_end end = walker->end;
    uint32_t values[MOST_RESTORED];
    uint32_t known = (registers->known & (program[1] | (uint32_t)program[2] << 16)) | BIT(SP);
    unsigned count = program[3];
    const uint16_t *targets = next;
    next += count;
    for (unsigned i = 0; i < count; i++) {
        walker->end = GO_ON;
        values[i] = evaluate(walker, &next, cfa);
        known |= (uint32_t)(walker->end == GO_ON) << targets[i];
    }
#ifndef TRUESTACK_CORTEX_M
    /* The handler of the latest exception may have stepped over what trapped. */
    if (*program & TRUESTACK_PROGRAM_TRAP && registers->known & BIT(TRUESTACK_MCAUSE) &&
        (int32_t)registers->r[TRUESTACK_MCAUSE] >= 0 && pc - registers->r[TRUESTACK_MEPC] <= 4)
        pc = registers->r[TRUESTACK_MEPC];
#endif
    for (unsigned i = 0; i < count; i++)
        registers->r[targets[i]] = values[i];
    registers->r[SP] = cfa;
    registers->known = known;
    registers->pc = pc;
    walker->end = end;
    return *program;
}

#ifdef TRUESTACK_CORTEX_M
/* Takes off the frame that the processor stacked. The pc is EXC_RETURN. */
static void unstack(struct walker *walker)
{
    enum {
        TAKEN_SECURE = 1,
        ON_PSP = 0xc,
        THREAD = 8,
        NO_FLOATS = 0x10,
        DEFAULT = 0x20,
        SECURE = 0x40
    };
    enum { XPSR_EXCEPTION = 0x1ff, XPSR_REALIGNED = 0x200, R12 = 12 };
    struct truestack_registers *registers = walker->registers;
    uint32_t how = registers->pc;
    uint32_t sp = value_of(walker, (how & ON_PSP) == ON_PSP ? TRUESTACK_PSP : SP);
    if (!(how & DEFAULT)) { /* A signature, and r4 to r11. */
        sp += 10 * 4;
        registers->known &= ~PRESERVED;
    }
    for (unsigned reg = 0; reg < 4; reg++)
        registers->r[reg] = load(walker, sp + reg * 4);
    registers->r[R12] = load(walker, sp + 16);
    registers->r[LINK] = load(walker, sp + 20);
    registers->pc = load(walker, sp + 24);
    uint32_t xpsr = load(walker, sp + 28);
    sp += (how & NO_FLOATS ? 8 : 26) * 4 + (xpsr & XPSR_REALIGNED ? 4 : 0);
#if __ARM_FEATURE_CMSE & 2
    if (!(how & NO_FLOATS) && TRUESTACK_WORD_AT(0xe000ef34) & BIT(26)) /* FPCCR.TS */
        sp += 16 * 4;
#endif
    registers->r[SP] = sp;
    registers->known |= 0xf | BIT(R12) | BIT(SP) | BIT(LINK);
    if (walker->end == GO_ON &&
        (!(how & SECURE) != !(how & TAKEN_SECURE) || !(xpsr & XPSR_EXCEPTION) == !(how & THREAD)))
        walker->end = TRUESTACK_BAD_RETURN;
}

/* The register that the call before `address` went through, DIRECT, or NO_CALL. */
enum { DIRECT = 32, NO_CALL };
static unsigned call_before(uint32_t address)
{
    unsigned last = TRUESTACK_CODE_AT(address - 2);
    if ((last & 0xff83) == 0x4780) /* blx, blxns */
        return last >> 3 & 15;
    return (last & 0xd000) == 0xd000 && TRUESTACK_CODE_AT(address - 4) >> 11 == 0x1e ? DIRECT
                                                                                     : NO_CALL;
}
#else
enum { DIRECT = 32, NO_CALL };
static unsigned call_before(uint32_t address)
{
    unsigned last = TRUESTACK_CODE_AT(address - 2);
    if ((last & 0xf07f) == 0x9002 && last != 0x9002) /* c.jalr */
        return last >> 7 & 31;
    if ((last & 0xe003) == 0x2001) /* c.jal */
        return DIRECT;
    unsigned first = TRUESTACK_CODE_AT(address - 4);
    if ((first & 0xdf7) != 0xe7) /* jal and jalr, with ra or t0 */
        return NO_CALL;
    return first & 8 || last >> 4 ? DIRECT : (last << 1 | first >> 15);
}
#endif

/* A task starts with a return address that is a function's entry. */
static bool is_task_exit(const struct walker *walker, uint32_t address)
{
    for (const uint32_t *exit = (const uint32_t *)(walker->table + 1); exit < walker->rules; exit++)
        if (*exit == address / 2)
            return true;
    return false;
}

/* Gives the rule at the pc, and ends the walk if the pc cannot be a frame. */
static uint32_t find_rule(struct walker *walker)
{
    struct truestack_registers *registers = walker->registers;
    uint32_t pointer = registers->pc, pc = registers->pc = pointer & ~1u;
    unsigned number = rule_number_at(walker, pc - 2 * walker->is_return);
    if (walker->is_return) {
        bool follows_call = number && pointer % 2 == MODE_BIT && call_before(pc) != NO_CALL;
        if (!follows_call)
            walker->end = is_task_exit(walker, pc) ? TRUESTACK_ROOT : TRUESTACK_BAD_RETURN;
        else if (number == 1 && is_task_exit(walker, pc))
            walker->end = TRUESTACK_NO_RULE;
    } else if (!number && registers->known & BIT(LINK)) {
        /* A call through a wild pointer has run nothing, and its register still holds that. Where
         * the register is not known, only a null pointer counts. */
        uint32_t back = registers->r[LINK] & ~1u;
        unsigned reg = rule_number_at(walker, back - 2) ? call_before(back) : NO_CALL;
        if (reg < DIRECT && (registers->known & BIT(reg) ? registers->r[reg] & ~1u : 0) == pc)
            return TRUESTACK_RULE_PACKED | TRUESTACK_RULE_IN_REGISTER |
                   LINK << TRUESTACK_RULE_RETURN_SHIFT;
    }
    return walker->rules[number];
}

static void add_frame(struct walker *walker, struct truestack_backtrace *out, uint32_t frame)
{
    if (walker->end == GO_ON && out->count < out->capacity)
        out->frames[out->count++] = frame;
}

enum truestack_end truestack_walk(const uint32_t *table, const struct truestack_ram *ram,
                                  struct truestack_registers *registers,
                                  struct truestack_backtrace *out)
{
    struct walker walker;
    out->count = 0;
    if (!table)
        return TRUESTACK_NO_TABLE;
    open_table(&walker, table);
    walker.ram = ram;
    walker.registers = registers;
    walker.end = GO_ON;
    walker.is_return = walker.used_global = false;
    while (walker.end == GO_ON) {
#ifdef TRUESTACK_CORTEX_M
        if (registers->pc == UINT32_MAX) /* The link that a reset leaves. */
            return TRUESTACK_ROOT;
        if (registers->pc >= TRUESTACK_EXCEPTION && (walker.is_return || !out->count)) {
            add_frame(&walker, out, registers->pc);
            unstack(&walker);
            walker.is_return = false;
        }
#endif
        uint32_t rule = walker.end == GO_ON ? find_rule(&walker) : TRUESTACK_RULE_NONE;
        if (walker.end != GO_ON || out->count == out->capacity)
            break;
        add_frame(&walker, out, registers->pc);
        walker.is_return = true;
        if (rule & TRUESTACK_RULE_PACKED) {
            follow_packed_rule(&walker, rule);
            if (!registers->pc && rule & TRUESTACK_RULE_MAY_BE_FIRST && walker.end == GO_ON)
                return TRUESTACK_ROOT;
        } else if (!(rule & TRUESTACK_RULE_PROGRAM)) {
            return rule == TRUESTACK_RULE_ROOT ? TRUESTACK_ROOT : TRUESTACK_NO_RULE;
        } else {
            const uint16_t *programs = (const uint16_t *)(walker.rules + walker.table->rule_count);
            unsigned flags = follow_program(&walker, programs + (rule >> 16));
            if (flags & TRUESTACK_PROGRAM_TRAP)
                add_frame(&walker, out, UINT32_MAX);
            walker.is_return = !(flags & TRUESTACK_PROGRAM_RESUMES);
        }
    }
    return walker.end;
}

#ifdef TRUESTACK_ON_TARGET
/* The first link has this one. */
__attribute__((weak)) const uint32_t truestack_table[1] = {0};

const uint32_t *truestack_checked_table(void)
{
    const uint32_t *table = truestack_table;
    __asm__("" : "+r"(table)); /* The code must be the same whichever table is linked. */
    return fits_code(table) ? table : NULL;
}

__attribute__((noinline)) enum truestack_end truestack_walk_here(const uint32_t *table,
                                                                 const struct truestack_ram *ram,
                                                                 struct truestack_backtrace *out)
{
    struct truestack_registers here;
    uint32_t scratch;
#ifdef TRUESTACK_CORTEX_M
    here.known = BIT(7) | BIT(11) | BIT(SP) | BIT(TRUESTACK_PSP);
    __asm__ volatile("str r7, [%2, #7 * 4]; mov %1, r11; str %1, [%2, #11 * 4]\n"
                     "mov %1, sp; str %1, [%2, #13 * 4]; mrs %1, psp; str %1, [%2, #15 * 4]\n"
                     "mov %0, pc; nop; nop"
                     : "=&l"(here.pc), "=&l"(scratch)
                     : "l"(here.r)
                     : "lr", "memory");
#else
    here.known = (PRESERVED & 0xffff) | BIT(SP) | BIT(TRUESTACK_MEPC) | BIT(TRUESTACK_MSCRATCH) |
                 BIT(TRUESTACK_MCAUSE);
#ifndef __riscv_32e
    here.known |= PRESERVED;
    __asm__ volatile(".irp n, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27; sw x\\n, \\n * 4(%0); .endr"
                     :
                     : "r"(here.r)
                     : "memory");
#endif
    /* csrr, for assemblers that are not told of Zicsr. */
    __asm__ volatile("sw s0, 8 * 4(%2); sw s1, 9 * 4(%2); sw sp, 2 * 4(%2)\n"
                     ".insn i 0x73, 2, %1, zero, 0x341; sw %1, 0 * 4(%2)\n"
                     ".insn i 0x73, 2, %1, zero, 0x340; sw %1, 3 * 4(%2)\n"
                     ".insn i 0x73, 2, %1, zero, 0x342; sw %1, 4 * 4(%2)\n"
                     "auipc %0, 0"
                     : "=&r"(here.pc), "=&r"(scratch)
                     : "r"(here.r)
                     : "ra", "memory");
#endif
    return truestack_walk(table, ram, &here, out);
}
#endif
