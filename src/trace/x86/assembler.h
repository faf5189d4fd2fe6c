/* The few x86-64 instructions that translations are made of. None changes the flags unless its
 * real counterpart does. Positions are offsets into the code cache. */
#pragma once

#include "core/base/bits.h"

#include <string.h>

enum ts_register {
    RAX,
    RCX,
    RDX,
    RBX,
    RSP,
    RBP,
    RSI,
    RDI,
    R8,
    R9,
    R10,
    R11,
    NO_REGISTER = 16,
    VIA_EIP
};

enum ts_width { BITS_32, BITS_64, BITS_16, BITS_8 };

/* The low four bits of a conditional jump's opcode. */
enum { IF_NOT_BELOW = 3, IF_EQUAL = 4, IF_NOT_EQUAL = 5, IF_ABOVE = 7, ALWAYS = 16 };

enum ts_opcode {
    OP_ADD_TO_MEMORY = 0x01,
    OP_ADD = 0x03,
    OP_ADD_AL = 0x04,
    OP_TWO_BYTES = 0x0f,
    OP_SUBTRACT_FROM_MEMORY = 0x29,
    OP_SUBTRACT_BYTE = 0x2a,
    OP_SUBTRACT = 0x2b,
    OP_COMPARE_BYTE = 0x3a,
    OP_COMPARE = 0x3b,
    OP_REX = 0x40,
    OP_PUSH = 0x50,
    OP_FS = 0x64,
    OP_GS = 0x65,
    OP_OPERAND_SIZE = 0x66,
    OP_ADDRESS_SIZE = 0x67,
    OP_PUSH_CONSTANT = 0x68,
    OP_JUMP_IF_SHORT = 0x70,
    OP_ARITHMETIC_BYTE = 0x80,
    OP_ARITHMETIC = 0x81,
    OP_ARITHMETIC_SHORT = 0x83,
    OP_TEST_BYTE = 0x84,
    OP_TEST = 0x85,
    OP_STORE_BYTE = 0x88,
    OP_STORE = 0x89,
    OP_LOAD = 0x8b,
    OP_LEA = 0x8d,
    OP_POP_TO_MEMORY = 0x8f,
    OP_NOP = 0x90,
    OP_SAHF = 0x9e,
    OP_LAHF = 0x9f,
    OP_CONSTANT = 0xb8,
    OP_SHIFT = 0xc1,
    OP_STORE_CONSTANT = 0xc7,
    OP_JUMP_IF_RCX_ZERO = 0xe3,
    OP_CALL = 0xe8,
    OP_JUMP = 0xe9,
    OP_JUMP_SHORT = 0xeb,
    OP_NEGATE_BYTE = 0xf6,
    OP_NEGATE_OR_NOT = 0xf7,
    OP_UNARY = 0xff,
    OP_SYSCALL = 0x0f05,
    OP_LONG_NOP = 0x0f1f,
    OP_JUMP_IF = 0x0f80,
    OP_SET_IF = 0x0f90, /* With no condition added, on overflow. */
    OP_LOAD_BYTE = 0x0fb6,
    OP_LOAD_16 = 0x0fb7,
    OP_LOAD_SIGNED_BYTE = 0x0fbe,
};

/* What the register field selects for the opcodes that have several meanings. */
enum { UNARY_INCREMENT = 0, UNARY_CALL = 2, UNARY_JUMP = 4, NOT = 2, NEGATE = 3, SHIFT_RIGHT = 5 };
enum { ARITHMETIC_ADD = 0, ARITHMETIC_AND = 4, ARITHMETIC_COMPARE = 7 };

enum { MODE_NO_OFFSET, MODE_SHORT_OFFSET, MODE_LONG_OFFSET, MODE_REGISTER };
enum { JUMP_SIZE = 5, SHORT_JUMP_SIZE = 2 };

struct ts_x86_emitter {
    uint8_t *code;
    uint32_t at;
    uint32_t origin; /* The low half of the address that position 0 has in the program. */
};

struct ts_memory {
    uint8_t base, index, scale_bits;
    uint8_t segment; /* OP_FS, OP_GS or 0. */
    int32_t offset;
};

static inline struct ts_memory based(unsigned base, int32_t offset)
{
    return (struct ts_memory){base, NO_REGISTER, 0, 0, offset};
}

static inline struct ts_memory summed(unsigned base, unsigned index)
{
    return (struct ts_memory){base, index, 0, 0, 0};
}

static inline struct ts_memory gs_based(unsigned base, int32_t offset)
{
    return (struct ts_memory){base, NO_REGISTER, 0, OP_GS, offset};
}

/* This is encoded as gs:[eip + distance], where the sum wraps round to the offset. It is no longer
 * than gs:[offset], but AMD processors pass a value from a store to a load in one cycle with it,
 * and in seven with that. */
static inline struct ts_memory gs(uint32_t offset)
{
    return gs_based(VIA_EIP, (int32_t)offset);
}

static inline bool fits_8(int64_t value)
{
    return value == (int8_t)value;
}

static inline bool fits_32(int64_t value)
{
    return value == (int32_t)value;
}

static inline void put_bytes(struct ts_x86_emitter *a, const void *bytes, size_t size)
{
    memcpy(a->code + a->at, bytes, size);
    a->at += size;
}

static inline void put_number(struct ts_x86_emitter *a, uint64_t value, size_t size)
{
    put_bytes(a, &value, size);
}

static inline void put_opcode(struct ts_x86_emitter *a, unsigned opcode)
{
    if (opcode >> 8)
        put_number(a, opcode >> 8, 1);
    put_number(a, opcode, 1);
}

/* A ModRM or SIB byte. */
static inline uint8_t fields(unsigned top, unsigned middle, unsigned bottom)
{
    return top << 6 | (middle & 7) << 3 | (bottom & 7);
}

static inline void put_prefixes(struct ts_x86_emitter *a, enum ts_width width, unsigned reg,
                                unsigned index, unsigned base)
{
    unsigned rex = (width == BITS_64) << 3 | (reg & 8) >> 1 | (index & 8) >> 2 | (base & 8) >> 3;
    if (width == BITS_16)
        put_opcode(a, OP_OPERAND_SIZE);
    if (rex || width == BITS_8) /* Without it, some registers would mean ah and the like. */
        put_opcode(a, OP_REX | rex);
}

/* An instruction with a register, or an opcode extension, and a memory operand. */
static inline void emit_before_constant(struct ts_x86_emitter *a, unsigned opcode,
                                        enum ts_width width, unsigned reg, struct ts_memory memory,
                                        unsigned constant_size)
{
    bool has_base = memory.base != NO_REGISTER;
    unsigned mode = !has_base || (!memory.offset && (memory.base & 7) != RBP) ? MODE_NO_OFFSET
                    : fits_8(memory.offset)                                   ? MODE_SHORT_OFFSET
                                                                              : MODE_LONG_OFFSET;
    if (memory.segment)
        put_opcode(a, memory.segment);
    if (memory.base == VIA_EIP)
        put_opcode(a, OP_ADDRESS_SIZE);
    put_prefixes(a, width, reg, memory.index, memory.base);
    put_opcode(a, opcode);
    if (memory.base == VIA_EIP) {
        put_number(a, fields(MODE_NO_OFFSET, reg, RBP), 1);
        put_number(a, memory.offset - (a->origin + a->at + 4 + constant_size), 4);
        return;
    }
    /* In these fields rsp stands for "a SIB byte follows" and "no index", and rbp for "no base". */
    if (has_base && memory.index == NO_REGISTER && (memory.base & 7) != RSP) {
        put_number(a, fields(mode, reg, memory.base), 1);
    } else {
        unsigned index = memory.index == NO_REGISTER ? RSP : memory.index;
        put_number(a, fields(mode, reg, RSP), 1);
        put_number(a, fields(memory.scale_bits, index, has_base ? memory.base : RBP), 1);
    }
    if (mode == MODE_SHORT_OFFSET)
        put_number(a, memory.offset, 1);
    else if (mode == MODE_LONG_OFFSET || !has_base)
        put_number(a, memory.offset, 4);
}

static inline void emit(struct ts_x86_emitter *a, unsigned opcode, enum ts_width width,
                        unsigned reg, struct ts_memory memory)
{
    emit_before_constant(a, opcode, width, reg, memory, 0);
}

static inline void emit_with_constant(struct ts_x86_emitter *a, unsigned opcode, unsigned extension,
                                      struct ts_memory memory, uint32_t value, unsigned size)
{
    emit_before_constant(a, opcode, BITS_32, extension, memory, size);
    put_number(a, value, size);
}

static inline void emit_between_registers(struct ts_x86_emitter *a, unsigned opcode,
                                          enum ts_width width, unsigned reg, unsigned other)
{
    put_prefixes(a, width, reg, 0, other);
    put_opcode(a, opcode);
    put_number(a, fields(MODE_REGISTER, reg, other), 1);
}

/* With the memory operand [rip + ...] at the position `target`. */
static inline void emit_relative(struct ts_x86_emitter *a, unsigned opcode, unsigned reg,
                                 int64_t target)
{
    put_prefixes(a, BITS_64, reg, 0, 0);
    put_opcode(a, opcode);
    put_number(a, fields(MODE_NO_OFFSET, reg, RBP), 1);
    put_number(a, target - (a->at + 4), 4);
}

static inline void load(struct ts_x86_emitter *a, unsigned reg, struct ts_memory memory)
{
    emit(a, OP_LOAD, BITS_64, reg, memory);
}

static inline void store(struct ts_x86_emitter *a, struct ts_memory memory, unsigned reg)
{
    emit(a, OP_STORE, BITS_64, reg, memory);
}

static inline void lea(struct ts_x86_emitter *a, unsigned reg, struct ts_memory memory)
{
    emit(a, OP_LEA, BITS_64, reg, memory);
}

static inline void move(struct ts_x86_emitter *a, unsigned to, unsigned from)
{
    emit_between_registers(a, OP_LOAD, BITS_64, to, from);
}

static inline void move_constant(struct ts_x86_emitter *a, unsigned reg, uint64_t value)
{
    put_prefixes(a, value >> 32 ? BITS_64 : BITS_32, 0, 0, reg);
    put_opcode(a, OP_CONSTANT | (reg & 7));
    put_number(a, value, value >> 32 ? 8 : 4);
}

static inline void store_constant_32(struct ts_x86_emitter *a, struct ts_memory memory,
                                     uint32_t value)
{
    emit_with_constant(a, OP_STORE_CONSTANT, 0, memory, value, 4);
}

static inline void compare_constant_32(struct ts_x86_emitter *a, struct ts_memory memory,
                                       int32_t value)
{
    emit_with_constant(a, fits_8(value) ? OP_ARITHMETIC_SHORT : OP_ARITHMETIC, ARITHMETIC_COMPARE,
                       memory, value, fits_8(value) ? 1 : 4);
}

static inline void compare_constant_8(struct ts_x86_emitter *a, struct ts_memory memory,
                                      uint8_t value)
{
    emit_with_constant(a, OP_ARITHMETIC_BYTE, ARITHMETIC_COMPARE, memory, value, 1);
}

static inline void arithmetic_on_register(struct ts_x86_emitter *a, unsigned extension,
                                          enum ts_width width, unsigned reg, int32_t value)
{
    emit_between_registers(a, fits_8(value) ? OP_ARITHMETIC_SHORT : OP_ARITHMETIC, width, extension,
                           reg);
    put_number(a, value, fits_8(value) ? 1 : 4);
}

static inline void add_constant(struct ts_x86_emitter *a, struct ts_memory memory, int32_t value)
{
    unsigned size = fits_8(value) ? 1 : 4;
    emit_before_constant(a, size == 1 ? OP_ARITHMETIC_SHORT : OP_ARITHMETIC, BITS_64,
                         ARITHMETIC_ADD, memory, size);
    put_number(a, value, size);
}

static inline void push_constant(struct ts_x86_emitter *a, uint32_t value)
{
    put_opcode(a, OP_PUSH_CONSTANT);
    put_number(a, value, sizeof value);
}

/* Leaves the carry flag alone, but not the others. */
static inline void increment(struct ts_x86_emitter *a, struct ts_memory memory)
{
    emit(a, OP_UNARY, BITS_64, UNARY_INCREMENT, memory);
}

static inline void push(struct ts_x86_emitter *a, unsigned reg)
{
    put_prefixes(a, BITS_32, 0, 0, reg);
    put_opcode(a, OP_PUSH | (reg & 7));
}

/* lahf; seto al */
static inline void flags_to_rax(struct ts_x86_emitter *a)
{
    put_opcode(a, OP_LAHF);
    emit_between_registers(a, OP_SET_IF, BITS_32, 0, RAX);
}

/* add al, 127, which overflows if al is 1; sahf */
static inline void flags_from_rax(struct ts_x86_emitter *a)
{
    put_opcode(a, OP_ADD_AL);
    put_number(a, INT8_MAX, 1);
    put_opcode(a, OP_SAHF);
}

/* One instruction of 1 to 3 bytes that does nothing. */
static inline void nop(struct ts_x86_emitter *a, unsigned size)
{
    while (--size)
        put_opcode(a, OP_OPERAND_SIZE);
    put_opcode(a, OP_NOP);
}

/* Branches return the position of their distance, by which they can be aimed later. */

static inline uint32_t branch(struct ts_x86_emitter *a, unsigned opcode, uint32_t target)
{
    put_opcode(a, opcode);
    put_number(a, target - (a->at + 4), 4);
    return a->at - 4;
}

static inline unsigned jump_opcode(unsigned condition)
{
    return condition == ALWAYS ? OP_JUMP : OP_JUMP_IF | condition;
}

static inline uint32_t jump(struct ts_x86_emitter *a, uint32_t target)
{
    return branch(a, OP_JUMP, target);
}

/* For one that is aimed while other threads run it: its distance must be fetched all at once. */
static inline void align_branch(struct ts_x86_emitter *a, unsigned opcode)
{
    enum { FETCH_SIZE = 32 };
    unsigned room = FETCH_SIZE - (a->at + (opcode >> 8 ? 2 : 1)) % FETCH_SIZE;
    if (room < 4)
        nop(a, room);
}

static inline uint32_t live_branch(struct ts_x86_emitter *a, unsigned opcode, uint32_t target)
{
    align_branch(a, opcode);
    return branch(a, opcode, target);
}

static inline void aim(struct ts_x86_emitter *a, uint32_t distance, uint32_t target)
{
    typedef volatile uint32_t __attribute__((aligned(1))) one_store;
    __atomic_thread_fence(__ATOMIC_RELEASE);
    *(one_store *)(a->code + distance) = target - (distance + 4);
}

/* Returns the position after it, for land_short. */
static inline uint32_t short_branch(struct ts_x86_emitter *a, unsigned opcode)
{
    put_opcode(a, opcode);
    put_number(a, 0, 1);
    return a->at;
}

static inline void land_short(struct ts_x86_emitter *a, uint32_t after_branch)
{
    a->code[after_branch - 1] = a->at - after_branch;
}

static inline void short_branch_back(struct ts_x86_emitter *a, unsigned opcode, uint32_t target)
{
    put_opcode(a, opcode);
    put_number(a, target - (a->at + 1), 1);
}
