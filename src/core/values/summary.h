/* What code does, as seen from outside: the data that it refers to, and its effect on a caller. */
#pragma once

#include "core/base/bits.h"

enum ts_reference_kind {
    TS_REFERENCE_ADDRESS, /* An address in the image, put in a register or stored. */
    TS_REFERENCE_DATA,    /* `size` bytes loaded or stored: a literal, a variable, a GOT slot. */
    TS_REFERENCE_TABLE,   /* A jump table of `size` bytes. */
    TS_REFERENCE_SLOT,    /* The word that a call or tail call takes its destination from. */
};

struct ts_reference {
    uint64_t from; /* The instruction that completes the address. */
    uint64_t address;
    uint32_t size;
    uint8_t kind;     /* enum ts_reference_kind */
    bool pc_relative; /* Worked out from the pc, and so moves with the code. */
};

/* What a call of a function does to its caller. */
struct ts_summary {
    uint64_t kept; /* A bit for each register that it leaves, or puts back, as it was. */
    int32_t pops;  /* Bytes that it takes off the stack, beyond the return address. */
    bool returns;  /* False only if no path can. */
};
