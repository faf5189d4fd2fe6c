/* RV32 and RV64. Registers 1 to 31 are x1 to x31. The rest of this file is private to its decoder.
 */
#pragma once

#include "core/isa/abi.h"
#include "core/isa/emit.h"

enum {
    TS_RISCV_VLENB, /* x0 needs no number, so the length of a vector in bytes has it. */
    TS_RISCV_RA,
    TS_RISCV_SP,
    TS_RISCV_GP,
    TS_RISCV_TP,
    TS_RISCV_T0,
    TS_RISCV_T1,
    TS_RISCV_S0 = 8,
    TS_RISCV_A0 = 10,
    TS_RISCV_A7 = 17,
    /* RV32 only: the control registers that trap handlers find the interrupted code by. */
    TS_RISCV_MEPC = 32,
    TS_RISCV_MSCRATCH,
};

bool ts_riscv_decode(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                     struct ts_place place, struct ts_instruction *out);

/* As ts_riscv_decode, for RV32 with Zcmp's pushes and pops in place of c.fsdsp. */
bool ts_riscv_decode_with_zcmp(const struct ts_abi *abi, const uint8_t *bytes, size_t size,
                               struct ts_place place, struct ts_instruction *out);

enum ts_riscv_opcode {
    RISCV_LOAD = 0x03,
    RISCV_LOAD_FP = 0x07,
    RISCV_MISC_MEM = 0x0f,
    RISCV_OP_IMM = 0x13,
    RISCV_AUIPC = 0x17,
    RISCV_OP_IMM_32 = 0x1b,
    RISCV_STORE = 0x23,
    RISCV_STORE_FP = 0x27,
    RISCV_AMO = 0x2f,
    RISCV_OP = 0x33,
    RISCV_LUI = 0x37,
    RISCV_OP_32 = 0x3b,
    RISCV_MADD = 0x43,
    RISCV_MSUB = 0x47,
    RISCV_NMSUB = 0x4b,
    RISCV_NMADD = 0x4f,
    RISCV_OP_FP = 0x53,
    RISCV_OP_V = 0x57,
    RISCV_BRANCH = 0x63,
    RISCV_JALR = 0x67,
    RISCV_JAL = 0x6f,
    RISCV_SYSTEM = 0x73,
    RISCV_OP_VECTOR_CRYPTO = 0x77,
};

/* funct3 of OP and OP-IMM. */
enum { RISCV_ADD, RISCV_SLL, RISCV_SLT, RISCV_SLTU, RISCV_XOR, RISCV_SRL, RISCV_OR, RISCV_AND };

/* funct7 of OP, which for shifts by a constant is the top of the immediate. */
enum { RISCV_BASE, RISCV_MULTIPLY, RISCV_UNSIGNED_WORD = 0x04, RISCV_ALTERNATE = 0x20 };

enum { RISCV_ECALL = 0x00000073, RISCV_EBREAK = 0x00100073 };

/* An instruction in fields. A compressed one has those of the instruction that it stands for. */
struct ts_riscv_fields {
    uint8_t opcode, funct3, funct7;
    uint8_t rd, rs1, rs2;
    int32_t immediate;
    bool rv32;
};

/* The opcode is 0 for a reserved encoding. */
struct ts_riscv_fields ts_riscv_expand(uint32_t half, bool rv32);
