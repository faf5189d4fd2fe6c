/* What a decoder makes of one instruction. Everything above this folder sees only this. */
#pragma once

#include "core/base/bits.h"

/* Each ABI numbers its general registers from 0. The pc, vector registers and a register that
 * always reads as zero are not among them. */
enum {
    TS_MAX_REGISTERS = 36,
    TS_TEMP0 = TS_MAX_REGISTERS, /* Temporaries live for one instruction. */
    TS_TEMP1,
    TS_TEMP2,
    TS_REGISTERS_AND_TEMPS,
    TS_NO_REGISTER = 0xff, /* Reads as 0. */
};

/* The decoder state at an instruction: 0 on most instruction sets. Bit 0 is the bit that code
 * pointers carry (Thumb); higher bits are state that only falls through (an IT block). */
enum { TS_MODE_POINTER_BIT = 1, TS_MODE_UNKNOWN = 0xffff };

/* Where and how to decode. The address never has a mode bit. */
struct ts_place {
    uint64_t address;
    uint16_t mode;
};

/* X stands for b * scale + immediate. Arithmetic wraps at the ABI's word size, so a narrower
 * operation is the full one followed by TS_OP_EXTEND. */
enum ts_op_kind {
    TS_OP_ADD,         /* target = a + X: also move, constant, subtract, shift left, multiply. */
    TS_OP_AND,         /* target = a & X */
    TS_OP_OR,          /* target = a | X */
    TS_OP_SHIFT_RIGHT, /* target = a >> immediate, arithmetic with TS_OP_SIGNED */
    TS_OP_EXTEND,      /* target = the low `size` bytes of a, with their sign if TS_OP_SIGNED */
    TS_OP_LOAD,        /* target = `size` bytes at a + X, extended likewise. May have no target. */
    TS_OP_STORE,       /* `size` bytes at a + X = target. With no target, something unknown. */
    TS_OP_COMPARE,     /* Flag set number `target` = the low `size` bytes of a against X. */
    TS_OP_UNKNOWN,     /* target = something unknown */
};

enum ts_op_flag {
    TS_OP_SIGNED = 1,
    TS_OP_PC_RELATIVE = 2, /* `immediate` is an address that the decoder worked out from the pc. */
    TS_OP_PAGE = 4,        /* With TS_OP_PC_RELATIVE: only the high part of one (adrp, auipc). */
    TS_OP_LINK = 8,        /* One of the operations by which a call leaves its return address. */
};

struct ts_op {
    uint8_t kind; /* enum ts_op_kind */
    uint8_t target, a, b;
    uint8_t flags;  /* enum ts_op_flag */
    uint8_t vector; /* For a load or store of vector registers, 1 + the first one's number. */
    uint16_t size;  /* 0 for an access whose extent is not known. */
    int32_t scale;
    int64_t immediate;
};

/* In pairs: `condition ^ 1` is the opposite. "Below" and "above" are unsigned, unless the
 * comparison has TS_OP_SIGNED. */
enum ts_condition {
    TS_ALWAYS,
    TS_OPAQUE, /* Depends on something that no flag set describes (bdnz, tbz, jrcxz). */
    TS_EQUAL,
    TS_NOT_EQUAL,
    TS_BELOW,
    TS_NOT_BELOW,
    TS_ABOVE,
    TS_NOT_ABOVE,
    TS_LESS,
    TS_NOT_LESS,
    TS_GREATER,
    TS_NOT_GREATER,
    TS_NEGATIVE,
    TS_NOT_NEGATIVE,
    TS_OVERFLOW,
    TS_NOT_OVERFLOW,
};

/* Flag sets 0 to 7 are the machine's: just 0, except for PowerPC's condition register fields.
 * A branch that compares for itself (cbz, beq a0, a1) does so in TS_OWN_FLAGS. */
enum { TS_OWN_FLAGS = 8 };

/* What the instruction is called. Only the analysis decides what it is. */
enum ts_transfer {
    TS_TRANSFER_NONE,
    TS_TRANSFER_JUMP,          /* To `destination`. */
    TS_TRANSFER_CALL,          /* To `destination`, leaving a link. */
    TS_TRANSFER_INDIRECT_JUMP, /* To the value of TS_TEMP0 after the operations. */
    TS_TRANSFER_INDIRECT_CALL, /* Likewise, leaving a link. */
    TS_TRANSFER_RETURN,        /* Likewise, in a form that usually returns: ret, bx lr, blr. */
    TS_TRANSFER_SYSTEM_CALL,   /* The operations say which registers the kernel changes. */
    TS_TRANSFER_TRAP,          /* Does not go on to the next instruction: ud2, hlt, int3, brk. */
};

enum ts_instruction_flag {
    TS_PREDICATED = 1, /* The operations, not just the transfer, depend on the condition. */
    TS_PADDING = 2,    /* A form that assemblers and linkers align code with. */
    TS_LANDING = 4,    /* Marks where an indirect transfer may land: endbr64, bti, paciasp. */
    TS_INTERWORKS = 8, /* Bit 0 of an indirect destination sets the mode. Otherwise it stays. */
    TS_REPEATS = 16,   /* Runs many times in place: rep movs. */
    TS_ENDS_INTERRUPT = 32, /* Takes the pc and sp from the frame at sp: iretq. */
};

enum { TS_MAX_OPS = 36 };

/* Operations apply in order. They name every general register that the instruction changes, and
 * every store through a general register. Signing and authenticating a pointer leave it as it is:
 * the unwinder strips signatures. */
struct ts_instruction {
    uint64_t destination;      /* Of a direct transfer, or a kernel's thunk. No mode bit. */
    uint16_t destination_mode; /* The mode there. */
    uint16_t next_mode;        /* The mode of the instruction that follows. */
    uint16_t spoiled_flags;    /* A bit for each flag set changed other than by TS_OP_COMPARE. */
    uint8_t length;
    uint8_t transfer;  /* enum ts_transfer */
    uint8_t condition; /* enum ts_condition. A predicate is tested before the operations. */
    uint8_t flag_set;  /* The one that the condition reads. */
    uint8_t flags;     /* enum ts_instruction_flag */
    uint8_t op_count;
    struct ts_op ops[TS_MAX_OPS]; /* Only the first op_count are written. */
};
