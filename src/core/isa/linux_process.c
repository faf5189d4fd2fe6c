#include "core/isa/environment.h"

const struct ts_environment ts_linux_process = {
    .name = "Linux process",
    .linux_system_calls = true,
};
