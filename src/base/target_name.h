/* Names a target for a message, whether or not we read its code. */
#pragma once

#include "core/isa/abi.h"

/* Such as "32-bit big-endian MIPS". The caller frees it. */
char *ts_target_name(const struct ts_abi *abi);
