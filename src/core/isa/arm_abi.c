#include "core/isa/abi.h"

const struct ts_abi ts_abi_arm = {.name = "arm"};
