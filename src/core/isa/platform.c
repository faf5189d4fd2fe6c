#include "core/isa/platform.h"

#include "core/base/text.h"

static const struct ts_platform platforms[] = {
    {"x86-64", "amd64", 0, 13, 59, 322, 0, 0},
    {"i386", "i386", 67, 174, 11, 358, 0, 0},
    {"arm", "armhf", 67, 174, 11, 387, 0, 0},
    {"aarch64", "arm64", 0, 134, 221, 281, 0, 0},
    {"ppc", "powerpc", 67, 173, 11, 362, 249, 48},
    {"ppc64", "ppc64", 0, 173, 11, 362, 249, 224},
    {"ppc64le", "ppc64el", 0, 173, 11, 362, 249, 224},
    {"riscv64", "riscv64", 0, 134, 221, 281, 0, 0},
};

const struct ts_platform *ts_platform_of(const struct ts_abi *abi)
{
    for (size_t i = 0; i < TS_COUNT(platforms); i++)
        if (ts_text_equal(platforms[i].abi, abi->name))
            return &platforms[i];
    return NULL;
}
