#include "core/isa/environment.h"

const struct ts_environment ts_linux_kernel = {
    .name = "Linux kernel",
    .privileged = true,
    .patches_itself = true,
};
