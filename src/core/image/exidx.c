#include "core/image/exidx.h"

enum { WORD = 4, ENTRY_SIZE = 2 * WORD, CANNOT_UNWIND = 1 };

/* The tables' own register numbers, which are also DWARF's. */
enum { R4 = 4, SP = 13, LR, PC, REGISTERS };

/* An entry's unwinding instructions: bytes packed into words, the most significant first. */
struct exidx_program {
    const struct ts_image *image;
    uint64_t address; /* Of the word being read. */
    uint32_t word;
    unsigned bytes_left, words_left;
    bool has_personality, failed;
};

/* What the instructions so far have made of each register, in terms of those at the start. */
struct exidx_machine {
    struct ts_expression values[REGISTERS];
    uint32_t popped;
    struct ts_vector_slots *vectors; /* Optional. Gets offsets from the base of sp's value. */
    bool failed;
};

static uint32_t entry_word(const struct ts_image *image, size_t index, size_t word)
{
    return (uint32_t)ts_load(image->exidx.bytes + index * ENTRY_SIZE + word * WORD, WORD,
                             image->abi->big_endian);
}

static uint64_t entry_word_address(const struct ts_image *image, size_t index, size_t word)
{
    return image->exidx.address + index * ENTRY_SIZE + word * WORD;
}

/* Where a word of an entry points, as a 31-bit offset from itself. */
static uint64_t entry_pointer(const struct ts_image *image, size_t index, size_t word)
{
    return (uint32_t)(entry_word_address(image, index, word) +
                      (uint64_t)ts_sign_extend(entry_word(image, index, word), 31));
}

static uint64_t entry_start(const struct ts_image *image, size_t index)
{
    return ts_place_of_pointer(image->abi, entry_pointer(image, index, 0)).address;
}

static void load_word(struct exidx_program *program, uint64_t address)
{
    uint64_t word = 0;
    program->failed |= !ts_image_read(program->image, address, WORD, &word);
    program->address = address;
    program->word = (uint32_t)word;
}

static bool is_compact(uint32_t word)
{
    return ts_field(word, 31, 31);
}

static struct exidx_program open_program(const struct ts_image *image, size_t index)
{
    enum { SHORT_FORM = 0, LAST_LONG_FORM = 2 };
    struct exidx_program program = {
        .image = image, .word = entry_word(image, index, 1), .bytes_left = 3};
    bool in_place = is_compact(program.word);
    if (program.word == CANNOT_UNWIND)
        program.failed = true;
    else if (!in_place)
        load_word(&program, entry_pointer(image, index, 1));

    if (!program.failed && !is_compact(program.word)) {
        /* A personality routine's address. Those of C, C++ and Rust all lay out the rest alike. */
        load_word(&program, program.address + WORD);
        program.words_left = ts_field(program.word, 31, 24);
        program.has_personality = true;
    } else if (ts_field(program.word, 30, 24) != SHORT_FORM) {
        program.bytes_left = 2;
        program.words_left = ts_field(program.word, 23, 16);
        program.failed |=
            ts_field(program.word, 30, 24) > LAST_LONG_FORM || (in_place && program.words_left);
    }
    return program;
}

static bool has_more(const struct exidx_program *program)
{
    return !program->failed && (program->bytes_left || program->words_left);
}

static unsigned next_byte(struct exidx_program *program)
{
    if (!has_more(program)) {
        program->failed = true;
        return 0;
    }
    if (!program->bytes_left) {
        load_word(program, program->address + WORD);
        program->words_left--;
        program->bytes_left = WORD;
    }
    return program->word >> 8 * --program->bytes_left & UINT8_MAX;
}

static uint32_t next_uleb(struct exidx_program *program)
{
    uint32_t value = 0;
    for (unsigned shift = 0; shift < 28; shift += 7) {
        unsigned byte = next_byte(program);
        value |= ts_field(byte, 6, 0) << shift;
        if (!ts_field(byte, 7, 7))
            return value;
    }
    program->failed = true;
    return 0;
}

static void advance(struct exidx_machine *machine, int64_t bytes)
{
    struct ts_expression *sp = &machine->values[SP];
    machine->failed |=
        __builtin_add_overflow(sp->offsets[sp->loads], bytes, &sp->offsets[sp->loads]);
}

static void pop(struct exidx_machine *machine, uint32_t registers)
{
    struct ts_expression popped_sp = machine->values[SP];
    if (!registers || popped_sp.loads == TS_MAX_LOADS) {
        machine->failed = true;
        return;
    }
    TS_EACH_BIT (reg, registers) {
        struct ts_expression value = machine->values[SP];
        value.loads++;
        *(reg == SP ? &popped_sp : &machine->values[reg]) = value;
        advance(machine, WORD);
    }
    if (registers & TS_BIT(SP))
        machine->values[SP] = popped_sp;
    machine->popped |= registers;
}

static void pop_doubles(struct exidx_machine *machine, unsigned first, unsigned count)
{
    for (unsigned vector = first; vector < first + count; vector++) {
        if (machine->vectors && vector < TS_VECTOR_COUNT) {
            machine->vectors->saved |= (uint32_t)TS_BIT(vector);
            machine->vectors->offsets[vector] = machine->values[SP].offsets[0];
        }
        advance(machine, TS_VECTOR_SLOT_SIZE);
    }
}

/* The instructions from 0xb1 up. Wireless MMX registers are popped as if they were past d31. */
static void run_extended(struct exidx_machine *machine, struct exidx_program *program,
                         unsigned code)
{
    enum { POP_LOW = 0xb1, ADD_LONG, POP_FSTMFDX, POP_SIGNATURE, SIGNED_WITH_SP };
    enum { POP_D8_FSTMFDX = 0xb8, POP_WR10 = 0xc0, POP_WR = 0xc6, POP_WCGR, POP_D16, POP_D0 };
    enum { POP_D8 = 0xd0, D8 = 8, D16 = 16, LONG_BIAS = 0x204 };
    unsigned group = code & ~7u;
    if (code == POP_LOW || code == POP_WCGR) {
        unsigned mask = next_byte(program);
        machine->failed |= !mask || mask > 0xf;
        if (code == POP_LOW)
            pop(machine, mask);
        for (; code == POP_WCGR && mask; mask &= mask - 1)
            advance(machine, WORD);
    } else if (code == ADD_LONG) {
        advance(machine, LONG_BIAS + (int64_t)next_uleb(program) * WORD);
    } else if (code == POP_FSTMFDX || code == POP_WR || code == POP_D16 || code == POP_D0) {
        unsigned run = next_byte(program);
        unsigned base = code == POP_WR ? TS_VECTOR_COUNT : code == POP_D16 ? D16 : 0;
        pop_doubles(machine, base + ts_field(run, 7, 4), ts_field(run, 3, 0) + 1);
        advance(machine, code == POP_FSTMFDX ? WORD : 0);
    } else if (group == POP_D8_FSTMFDX || group == POP_WR10 || group == POP_D8) {
        pop_doubles(machine, group == POP_WR10 ? TS_VECTOR_COUNT : D8, ts_field(code, 2, 0) + 1);
        advance(machine, group == POP_D8_FSTMFDX ? WORD : 0);
    } else if (code == POP_SIGNATURE) {
        advance(machine, WORD);
    } else {
        machine->failed |= code != SIGNED_WITH_SP;
    }
}

static void run(struct exidx_machine *machine, struct exidx_program *program)
{
    enum { SUBTRACT = 0x40, POP_MASK = 0x80, SET_SP = 0x90, POP_RANGE = 0xa0, FINISH = 0xb0 };
    while (has_more(program) && !machine->failed) {
        unsigned code = next_byte(program), low = ts_field(code, 3, 0);
        if (code < POP_MASK) {
            advance(machine,
                    ((int64_t)ts_field(code, 5, 0) + 1) * (code < SUBTRACT ? WORD : -WORD));
        } else if (code < SET_SP) {
            pop(machine, (low << 8 | next_byte(program)) << R4);
        } else if (code < POP_RANGE) {
            machine->failed = low == SP || low == PC;
            machine->values[SP] = machine->values[low];
        } else if (code < FINISH) {
            pop(machine, (uint32_t)TS_BITS(R4, R4 + ts_field(code, 2, 0)) | ts_field(code, 3, 3)
                                                                                << LR);
        } else if (code == FINISH) {
            break;
        } else {
            run_extended(machine, program, code);
        }
    }
}

/* A slot in the frame is given from the CFA, as CFI gives it. */
static struct ts_expression from_cfa(struct ts_expression value, const struct ts_expression *cfa)
{
    int32_t offset;
    if (value.loads == 1 && !cfa->loads && value.base == cfa->base &&
        !__builtin_sub_overflow(value.offsets[0], cfa->offsets[0], &offset))
        return ts_expression_load(TS_CFA, offset);
    return value;
}

size_t ts_exidx_count(const struct ts_image *image)
{
    return (size_t)(image->exidx.size / ENTRY_SIZE);
}

static struct ts_range entry_range(const struct ts_image *image, size_t index)
{
    uint64_t start = entry_start(image, index);
    const struct ts_segment *segment = ts_image_segment(image, start);
    uint64_t end = segment && segment->executable ? segment->address + segment->size : start;
    if (index + 1 < ts_exidx_count(image) && entry_start(image, index + 1) < end)
        end = entry_start(image, index + 1);
    return (struct ts_range){start, end < start ? start : end};
}

struct ts_exidx_entry ts_exidx_entry(const struct ts_image *image, size_t index)
{
    struct exidx_program program = open_program(image, index);
    uint64_t after = program.address + ((uint64_t)program.words_left + 1) * WORD;
    return (struct ts_exidx_entry){.range = entry_range(image, index),
                                   .exception_table =
                                       program.has_personality && !program.failed ? after : 0,
                                   .can_unwind = !program.failed};
}

bool ts_exidx_find(const struct ts_image *image, uint64_t address, size_t *index)
{
    size_t low = 0;
    for (size_t high = ts_exidx_count(image); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (entry_start(image, middle) <= address)
            low = middle + 1;
        else
            high = middle;
    }
    *index = low - 1;
    return low && ts_range_holds(entry_range(image, *index), address);
}

static bool run_entry(const struct ts_image *image, size_t index, struct exidx_machine *machine)
{
    struct exidx_program program = open_program(image, index);
    for (unsigned reg = 0; reg < PC; reg++)
        machine->values[reg] = ts_expression_sum(reg, 0);
    run(machine, &program);
    return !program.failed && !machine->failed;
}

bool ts_exidx_extras(const struct ts_image *image, size_t index, struct ts_table_extras *out)
{
    *out = (struct ts_table_extras){.row = entry_range(image, index)};
    struct exidx_machine machine = {.vectors = &out->vectors};
    if (!run_entry(image, index, &machine) || machine.values[SP].loads)
        return false;
    TS_EACH_BIT (vector, out->vectors.saved)
        out->vectors.offsets[vector] = (int32_t)((uint32_t)out->vectors.offsets[vector] -
                                                 (uint32_t)machine.values[SP].offsets[0]);
    return true;
}

bool ts_exidx_rule(const struct ts_image *image, size_t index, struct ts_rule_buffer *out)
{
    struct exidx_machine machine = {0};
    if (!run_entry(image, index, &machine))
        return false;
    out->row = entry_range(image, index);
    out->bytes_read = 0;

    /* Only a signal trampoline has saved every register. */
    bool interrupted = machine.popped == TS_BITS(0, PC);
    const struct ts_expression *cfa = &machine.values[SP];
    ts_rule_begin(out, interrupted ? TS_RULE_INTERRUPTED : TS_RULE_CALLED, TS_FROM_EXIDX);
    out->rule.cfa = *cfa;
    out->rule.return_address = from_cfa(machine.values[machine.popped & TS_BIT(PC) ? PC : LR], cfa);
    out->rule.same = image->abi->preserved & ~(uint64_t)machine.popped;
    TS_EACH_BIT (reg, machine.popped & ~(TS_BIT(SP) | TS_BIT(PC)))
        ts_rule_save(out, (unsigned)reg, from_cfa(machine.values[reg], cfa));
    return true;
}
