#include "record/kernel_fields.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const paths[] = {"a.b", "a.b.c", "task_struct.pid"};
    uint32_t offsets[G_N_ELEMENTS(paths)];
    g_autoptr(GBytes) btf = g_bytes_new(data, size);
    ts_find_kernel_fields(btf, paths, G_N_ELEMENTS(paths), offsets);
    return 0;
}
