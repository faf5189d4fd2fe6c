/* A quick look for direct calls and long jumps, at every offset where one could start.
 *
 * It takes about a nanosecond a byte, since it does not know where instructions begin. So some of
 * what it finds is data, or the middle of another instruction, and has to be checked. */
#pragma once

#include "core/isa/abi.h"

struct ts_branch {
    struct ts_place from, to;
    bool is_call, conditional;
    bool only_points; /* Found with the calls: it puts the address in a register. */
};

struct ts_branch_search {
    const uint8_t *bytes;
    uint64_t address; /* Of the bytes. */
    size_t size;      /* Branches start among this many bytes, */
    size_t readable;  /* and end among this many. */
    bool calls;       /* Or else jumps. */
    void (*found)(void *context, const struct ts_branch *branch);
    void *context;
};

/* For ts_abi.find_branches. */
typedef void ts_branch_finder(const struct ts_abi *abi, const struct ts_branch_search *search);
ts_branch_finder ts_x86_find_branches, ts_aarch64_find_branches, ts_arm_find_branches,
    ts_ppc_find_branches, ts_riscv_find_branches;
