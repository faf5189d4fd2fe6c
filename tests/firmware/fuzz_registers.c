/* The file of --registers. */
#include "firmware/dump.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(ts_dump) dump = ts_dump_create(ts_abi_named(size % 2 ? "cortex-m" : "riscv32"));
    if (ts_dump_add_registers(dump, (const char *)data, size, "registers", NULL))
        ts_dump_check(dump, "registers", NULL);
    return 0;
}
