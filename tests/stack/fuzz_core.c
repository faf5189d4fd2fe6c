#include "stack/stack.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autoptr(GBytes) core = g_bytes_new(bytes, size);
    g_autoptr(GError) error = NULL;
    FILE *out = fopen("/dev/null", "w");
    bool done = ts_print_core_stacks(core, "core", &(struct ts_stack_options){0}, out, &error);
    g_assert(done == !error);
    fclose(out);
    return 0;
}
