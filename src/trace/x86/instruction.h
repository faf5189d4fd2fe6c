/* What the translator needs to know of one instruction. */
#pragma once

#include "trace/code_table.h"
#include "trace/x86/assembler.h"

enum ts_form {
    TS_FORM_PLAIN,
    TS_FORM_NOTHING, /* A nop, which is counted and left out. */
    /* The rest end a block. */
    TS_FORM_BRANCH,       /* On `condition`. */
    TS_FORM_SHORT_BRANCH, /* loop and jrcxz, which have no long form. */
    TS_FORM_SYSTEM_CALL,
    TS_FORM_CLIENT_REQUEST, /* The last instruction of Valgrind's marker. */
    TS_FORM_REPEAT, /* A string instruction with rep. `condition` is an enum ts_repeat_condition. */
    TS_FORM_CALL,
    TS_FORM_INDIRECT_CALL,
    /* The rest do not go on to the next instruction. */
    TS_FORM_JUMP,
    TS_FORM_LOCAL_CALL, /* A call that is no more than a push and a jump. */
    TS_FORM_INDIRECT_JUMP,
    TS_FORM_RETURN,
    TS_FORM_ABORTED_TRANSACTION, /* xbegin, which is allowed to fail at once. */
    TS_FORM_TRAP,                /* Always faults. */
    TS_FORM_NATIVE,              /* Cannot be copied: the supervisor runs it where it is. */
};

/* Sets of arithmetic flags. An increment changes only the others. */
enum { TS_CARRY_FLAG = 1, TS_OTHER_FLAGS = 2, TS_ALL_FLAGS = 3 };

enum { TS_LONGEST_X86 = 15 };

/* Its place is as it is before the instruction. A relative one is at `target`. */
struct ts_x86_access {
    struct ts_memory memory;
    uint8_t size, kind; /* TS_COST_DR or TS_COST_DW */
    bool is_relative;
};

struct ts_x86_instruction {
    uint64_t address;
    uint64_t target; /* Of a direct transfer or a rip-relative operand, or a constant moved. */
    uint8_t bytes[TS_LONGEST_X86];
    uint8_t length;
    uint8_t form; /* enum ts_form */
    uint8_t condition;
    uint8_t flags_read, flags_replaced;
    uint16_t registers, written; /* A bit for each general register. */

    uint8_t relative_modrm; /* If it has a rip-relative operand, where the ModRM byte is. */
    /* For an indirect transfer, the register that holds the target, or else its place. For lea with
     * a rip-relative operand and a 64-bit result, the register that gets it. */
    uint8_t reg;
    struct ts_memory memory;
    uint16_t popped; /* By ret N. */
    bool stores;     /* To memory other than the stack. */
    bool loads_sp;   /* From something other than sp or the frame pointer. */
    bool sp_from_frame_pointer;
    bool shifts_sp; /* It adds a register to sp. */
    struct ts_x86_access accesses[2];
    uint8_t access_count;
    uint8_t gathered; /* Reads of a gather, whose addresses we cannot see. */
    bool retries;     /* Callgrind counts a branch in it, which would try a locked update again. */
    bool counts_in_ecx;
    bool interrupts; /* int3 and the like, whose signal comes with the pc after them. */
};

/* Bytes that are no instruction that we know give TS_FORM_NATIVE. */
void ts_x86_read_instruction(const uint8_t *bytes, size_t size, uint64_t address,
                             struct ts_x86_instruction *out);

static inline uint64_t ts_x86_end(const struct ts_x86_instruction *instruction)
{
    return instruction->address + instruction->length;
}

static inline bool ts_x86_goes_on(const struct ts_x86_instruction *instruction)
{
    return instruction->form < TS_FORM_JUMP;
}

/* What each run of its block counts for it. */
struct ts_counted_instruction ts_x86_costs(const struct ts_x86_instruction *instruction);

/* Valgrind's marker of a client request is five instructions. Given how many of them came just
 * before this one, returns how many end with it. */
enum { TS_CLIENT_REQUEST_LENGTH = 5 };
unsigned ts_x86_match_client_request(const struct ts_x86_instruction *instruction,
                                     unsigned matched);
