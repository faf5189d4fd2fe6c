/* Any bytes as a kernel dump. The address of the module is that of the seeds. */
#include "stack/kernel_modules.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    const uint64_t seeds_module = 0xffffffffc0008008;
    g_autoptr(GBytes) file = g_bytes_new(bytes, size);
    g_autoptr(GError) error = NULL;
    g_autoptr(ts_kernel_dump) dump = ts_kernel_dump_open(file, "vmcore", &error);
    g_assert(!dump == !!error);
    if (!dump)
        return 0;
    /* The list is a ring. From the module, it leads to the head, and on from there. */
    uint64_t head = 0;
    ts_kernel_dump_read(dump, seeds_module, &head, sizeof head);
    g_autoptr(GPtrArray) modules = ts_kernel_modules_list(dump, head);
    static uint64_t room[1 << 16];
    struct ts_arena arena;
    ts_arena_init(&arena, room, sizeof room);
    for (guint i = 0; i < modules->len; i++)
        ts_kernel_module_read(dump, modules->pdata[i], &arena);
    return 0;
}
