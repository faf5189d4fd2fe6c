/* Any bytes as an object file to fix. What comes out must open again. */
#include "audit/fix.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autoptr(ts_binary) binary = ts_binary_open_memory(bytes, size, "input", NULL, NULL);
    if (!binary || !binary->relocatable)
        return 0;
    g_autoptr(GBytes) file = g_bytes_new(bytes, size);
    g_auto(ts_fix_result) result = {0};
    if (ts_fix_object("input", file, &result, NULL)) {
        g_autoptr(ts_binary) fixed =
            ts_binary_open_memory(g_bytes_get_data(result.output, NULL),
                                  g_bytes_get_size(result.output), "output", NULL, NULL);
        g_assert_nonnull(fixed);
    }
    return 0;
}
