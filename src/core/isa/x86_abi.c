#include "core/isa/abi.h"

const struct ts_abi ts_abi_x86_64 = {.name = "x86_64"};
const struct ts_abi ts_abi_i386 = {.name = "i386"};
