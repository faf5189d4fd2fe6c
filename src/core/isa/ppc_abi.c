#include "core/isa/abi.h"

const struct ts_abi ts_abi_ppc = {.name = "ppc"};
const struct ts_abi ts_abi_ppc64 = {.name = "ppc64"};
const struct ts_abi ts_abi_ppc64le = {.name = "ppc64le"};
