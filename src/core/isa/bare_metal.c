#include "core/isa/environment.h"

const struct ts_environment ts_bare_metal = {
    .name = "bare metal",
    .privileged = true,
};
