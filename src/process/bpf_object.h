/* The BPF programs that are built into truestack: see bpf.cmake. */
#pragma once

#include "base/error.h"
#include "core/isa/abi.h"
#include "process/bpf/registers.h"

struct bpf_object;

struct ts_bpf_image {
    uint32_t size; /* 0 on machines that have no such program. */
    _Alignas(uint64_t) uint8_t bytes[];
};

#define TS_BPF_NEEDS_PRIVILEGE "BPF needs root, or CAP_BPF and CAP_PERFMON"

/* Each error says why BPF cannot be used, in a clause such as "BPF needs ...". */
struct bpf_object *ts_bpf_open(const struct ts_bpf_image *image, GError **error);
bool ts_bpf_load(struct bpf_object *object, GError **error);

/* Returns the ABI of the thread that had these registers, or NULL if this build lacks it. */
const struct ts_abi *ts_bpf_registers(const uint64_t words[TS_BPF_REGISTERS],
                                      struct ts_registers *out);
