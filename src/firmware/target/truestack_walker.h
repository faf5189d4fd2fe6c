/* Backtraces on a Cortex-M or an RV32, by the table that `truestack table` writes. It needs no
 * frame pointers, no C library and no RAM of its own, and may be called from any handler. */
#ifndef TRUESTACK_WALKER_H
#define TRUESTACK_WALKER_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Why a walk ended. All but the first are cuts: the frames are right, but there are more. */
enum truestack_end {
    TRUESTACK_ROOT,
    TRUESTACK_NO_TABLE, /* None is linked in, or it is another build's. */
    TRUESTACK_NO_RULE,
    TRUESTACK_UNKNOWN_REGISTER,
    TRUESTACK_OUTSIDE_RAM,
    TRUESTACK_BAD_RETURN,
    TRUESTACK_TOO_DEEP,
};

/* Memory that holds stacks or a scheduler's variables. A list of them ends with {0, 0}. */
struct truestack_ram {
    uint32_t start, end;
};

/* The registers that are no general ones have the numbers that those leave free. */
enum {
    TRUESTACK_PSP = 15,
    TRUESTACK_MEPC = 0,
    TRUESTACK_MSCRATCH = 3,
    TRUESTACK_MCAUSE = 4,
};

#if defined(__arm__) && !defined(TRUESTACK_CORTEX_M)
#define TRUESTACK_CORTEX_M
#endif
#ifdef TRUESTACK_CORTEX_M
#define TRUESTACK_REGISTERS 16
#else
#define TRUESTACK_REGISTERS 32
#endif

struct truestack_registers {
    uint32_t pc;    /* On Cortex-M it may be EXC_RETURN, with the sp that the handler began with. */
    uint32_t known; /* A bit for each valid one below. */
    uint32_t r[TRUESTACK_REGISTERS];
};

/* A frame from this up is no address, but stands between a handler and what it interrupted. */
#define TRUESTACK_EXCEPTION 0xffffff80u

struct truestack_backtrace {
    uint32_t *frames; /* The pc, and then return addresses, with no Thumb bit. */
    unsigned capacity, count;
};

/* The table that is linked in, or NULL if it is not this build's. It reads a halfword of code for
 * each row, so a caller that walks often should keep the result. */
const uint32_t *truestack_checked_table(void);

/* Walks from `registers`, which it overwrites. `table` may be NULL. It reads only `ram` and the
 * code that the table covers. */
enum truestack_end truestack_walk(const uint32_t *table, const struct truestack_ram *ram,
                                  struct truestack_registers *registers,
                                  struct truestack_backtrace *out);

/* Walks from its caller. The first frame is in this function. */
enum truestack_end truestack_walk_here(const uint32_t *table, const struct truestack_ram *ram,
                                       struct truestack_backtrace *out);

/* You define this if you link truestack_hardfault.c. The first frame is the instruction that
 * faulted. If it returns, the handler waits for ever. */
void truestack_report_fault(const uint32_t *frames, unsigned count, enum truestack_end end);

/* The table's format, which only the walker and `truestack table` need. docs/firmware.md has it. */
enum {
    TRUESTACK_MAGIC_CORTEX_M = 0x314d5354, /* TSM1 */
    TRUESTACK_MAGIC_RV32 = 0x31525354,     /* TSR1 */
    TRUESTACK_HASH_FACTOR = 0x01000193,
    TRUESTACK_MOST_FOLLOWED = 2,

    /* A row's first byte. A length of 1 or 2 halfwords is in it, and a longer one follows. */
    TRUESTACK_ROW_RULE = 0x3f, /* All ones if the rule's number follows, in two bytes. */
    TRUESTACK_ROW_LENGTH_SHIFT = 6,
    TRUESTACK_LENGTH_IN_BYTE = 2,
    TRUESTACK_LENGTH_IN_TWO_BYTES = 3,

    /* A rule. Its top has the CFA's offset in words, or the top half where its program starts. */
    TRUESTACK_RULE_PACKED = 1,
    TRUESTACK_RULE_CHECKED = 2, /* The row's last halfword of code counts in the checksum. */
    TRUESTACK_RULE_FROM_FRAME = 4,
    TRUESTACK_RULE_IN_REGISTER =
        8, /* Or else the return address is that many words below the CFA. */
    TRUESTACK_RULE_RETURN_SHIFT = 4,
    /* Likewise for each followed register, but 0 if it is kept, and all ones if it is lost. */
    TRUESTACK_RULE_FOLLOWED_SHIFT = 9,
    TRUESTACK_RULE_FIELD_BITS = 5,
    TRUESTACK_RULE_FIELD = 0x1f,
    TRUESTACK_RULE_MAY_BE_FIRST =
        1 << 19, /* Nothing calls its function, so 0 may be its return address. */
    TRUESTACK_RULE_OFFSET_SHIFT = 20,
    TRUESTACK_RULE_NONE = 0,
    TRUESTACK_RULE_ROOT = 4,
    TRUESTACK_RULE_PROGRAM = 8,

    /* A program: flags, a mask of the registers that it keeps (two halfwords), and how many it
     * restores. Then expressions for the CFA and the pc, those registers, and an expression for
     * each. */
    TRUESTACK_PROGRAM_TRAP = 1,
    TRUESTACK_PROGRAM_HAS_OTHER = 2, /* The next program is for an EXC_RETURN with floats. */
    TRUESTACK_PROGRAM_USES_GLOBAL = 4,
    TRUESTACK_PROGRAM_RESUMES = 8, /* Its pc is no return address. */
    TRUESTACK_PROGRAM_LENGTH_SHIFT = 8,
    /* An expression: its base and loads, the high half of an absolute base or an index and its
       scale, and the offsets. */
    TRUESTACK_BASE_CFA = 32,
    TRUESTACK_BASE_ABSOLUTE = 33,
    TRUESTACK_BASE_INDEXED = 64, /* Added to a register. */
    TRUESTACK_LOADS_SHIFT = 8,
};

/* The task exits, the rules, the programs and the blocks of rows follow it. */
struct truestack_table_header {
    uint32_t magic, checksum;
    /* The registers that callees save and the walker follows, a byte each, or 0. The first is the
     * frame register. */
    uint16_t followed;
    uint16_t exit_count, rule_count, program_words;
    uint32_t block_count : 24;
    uint32_t block_shift : 8; /* A block has 1 << block_shift bytes. */
};

#ifdef __cplusplus
}
#endif

#endif
