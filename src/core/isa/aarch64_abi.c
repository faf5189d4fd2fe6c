#include "core/isa/abi.h"

const struct ts_abi ts_abi_aarch64 = {.name = "aarch64"};
