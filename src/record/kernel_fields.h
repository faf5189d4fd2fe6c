/* Where fields are in the running kernel's structures, by its BTF.
 *
 * libbpf can do this too, but it copies and indexes all 150,000 types and then searches them for
 * each struct, which takes 23 ms of every recording. This is one pass. */
#pragma once

#include "base/error.h"

#include <stdint.h>

/* Each path is a struct's name and those of members within it, such as "task_struct.thread.fsbase".
 * Its offset is in bits, or TS_NO_FIELD. There may be 64. */
void ts_find_kernel_fields(GBytes *btf, const char *const *paths, unsigned count,
                           uint32_t *offsets);
#define TS_NO_FIELD UINT32_MAX

/* The BTF of this kernel, or NULL. */
GBytes *ts_kernel_btf(void);
