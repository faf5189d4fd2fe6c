/* Holds any decoder to other people's: objdump for lengths and targets, Unicorn for effects. */
#pragma once

#include "core/isa/abi.h"

#include <glib.h>
#include <unicorn/unicorn.h>

/* An instruction as objdump lists it. */
struct listed {
    uint64_t address;
    uint8_t bytes[16]; /* In memory order. */
    unsigned length;
    unsigned group;   /* How many bytes objdump printed as one number. */
    const char *text; /* The mnemonic and its operands. */
};

struct subject {
    const char *abi; /* Its name. */
    uint16_t mode;   /* The one to decode in. */

    const char *objdump_options; /* Optional. */
    /* Regular expressions for the text of calls, and of all else that leaves the straight line. */
    const char *calls, *transfers;
    /* Optional: false for a line that is not code in `mode`, or that objdump has wrong. */
    bool (*is_code)(const struct listed *line);

    uc_arch arch;
    uc_mode engine_mode;
    int cpu;                             /* Unicorn's number of the model, or -1 for its default. */
    int pc;                              /* Unicorn's number of the pc. */
    int (*register_id)(unsigned number); /* Or 0 for a pseudo-register: see `constant`. */
    uint64_t constant;                   /* What pseudo-registers hold. */
    void (*prepare)(uc_engine *engine);  /* Optional: turns on the vector unit, for example. */
    /* Both optional where there are no flags. `conditions` has a bit for each that holds. */
    void (*set_flags)(uc_engine *engine, uint32_t random);
    uint32_t (*conditions)(uc_engine *engine, unsigned flag_set);
    unsigned flag_sets;
    /* Optional: the conditions that a comparison decides, where it is not as on x86. */
    uint32_t (*compared)(const struct ts_op *compare, uint32_t conditions);
    uint32_t condition_mask; /* Optional: the only ones to check after a comparison. */
    /* Optional: instructions that Unicorn has wrong, or whose effects are left out on purpose. */
    bool (*is_exempt)(const uint8_t *bytes, const struct ts_instruction *instruction);
};

/* The conditions that hold. `below` is the borrow, which is the opposite of Arm's carry. */
uint32_t conditions_of(bool negative, bool zero, bool below, bool overflow);

uint64_t read_register(uc_engine *engine, int id);
void write_register(uc_engine *engine, int id, uint64_t value);

/* The struct listed of each instruction in a file. It is kept until the program ends. */
const GArray *listing_of(const struct subject *subject, const char *path);

/* Likewise for Debian's C library for the subject's ABI. */
const GArray *listing_of_libc(const struct subject *subject);

/* Assembles `source` with these options, and lists it. */
const GArray *listing_of_source(const struct subject *subject, const char *options,
                                const char *source);

/* Fails the test unless each instruction decodes, with the length, the kind of transfer, the
 * destination and the pc-relative address that objdump gives. */
void check_against_objdump(const struct subject *subject, const GArray *listing);

/* Lists random instructions of four bytes, each assembled by `directive`. Fails the test if
 * the decoder refuses more than `refused` of those that objdump knows, or accepts more than
 * `accepted` of those that it does not. Both are shares of 1. */
void check_refusals(const struct subject *subject, const char *options, const char *directive,
                    double refused, double accepted);

/* Runs `count` instructions, each on random registers and memory: some from the listing, some of
 * those with bits flipped, and some of random bytes. Fails the test unless the operations foretell
 * every change to registers, memory, flags and the pc. $ISA_ROUNDS multiplies the count. */
void check_against_unicorn(const struct subject *subject, const GArray *listing, unsigned count);

/* Fails the test unless the one instruction in `source` is described as `expected`. */
void check_description(const struct subject *subject, const char *options, const char *source,
                       const char *expected);

/* Such as "sp = sp - 8; [sp]:8 = rbp". The caller frees it. */
char *describe_instruction(const struct ts_abi *abi, const struct ts_instruction *instruction);
