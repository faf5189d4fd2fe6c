/* Any bytes as a microcontroller's code, with a vector that leads to them. */
#include "base/reserve.h"
#include "core/functions/boundaries.h"
#include "firmware/handler_flow.h"
#include "firmware/handlers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { BASE = 0x1000, LONGEST = 2048 };
    /* A table of sp, reset and NMI. `auipc t0, 0; addi t0, t0, 12; csrw mtvec, t0`. */
    static const uint32_t heads[][3] = {{0x20001000, BASE + 13, BASE + 13},
                                        {0x00000297, 0x00c28293, 0x30529073}};
    static struct ts_arenas arenas;
    if (size > LONGEST)
        return 0;
    if (!arenas.cache.base)
        ts_arenas_init(&arenas);
    arenas.cache.used = arenas.scratch.used = 0;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    g_byte_array_append(bytes, (const uint8_t *)heads[size % 2], sizeof *heads);
    g_byte_array_append(bytes, data, (guint)size);
    struct ts_image image = {.abi = ts_abi_named(size % 2 ? "riscv32" : "cortex-m"),
                             .environment = &ts_bare_metal,
                             .segments = {{BASE, bytes->len, bytes->data, .executable = true}},
                             .segment_count = 1};
    struct ts_code code;
    ts_code_init(&code, &image, &arenas.cache, &arenas.scratch);
    g_autoptr(GHashTable) calls = ts_find_likely_calls(&image);
    g_array_unref(ts_find_handler_rows(&code, calls));
    return 0;
}
