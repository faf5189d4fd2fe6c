#include "core/isa/abi.h"

const struct ts_abi ts_abi_riscv64 = {.name = "riscv64"};
