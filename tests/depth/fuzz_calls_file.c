#include "depth/calls_file.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    G_GNUC_UNUSED g_autoptr(GArray) statements =
        ts_calls_file_parse("calls", (const char *)bytes, size, NULL);
    return 0;
}
