/* Any bytes as the code and the stack of any architecture: the first byte picks that, and the
 * second where the pc is. */
#include "core/unwind/unwind.h"

#include <stdlib.h>

enum { CODE = 0x10000, STACK = 0x800000, MOST_FRAMES = 64 };

static const struct ts_module *module_at(void *context, uint64_t address)
{
    const struct ts_module *module = context;
    return ts_image_segment(module->code->image, address) ? module : NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    static uint8_t cache_memory[1 << 22], scratch_memory[1 << 24];
    unsigned abi_count = 1;
    if (size < 4)
        return 0;
    while (ts_abis[abi_count])
        abi_count++;
    const struct ts_abi *abi = ts_abis[bytes[0] % abi_count];
    struct ts_image image = {.abi = abi,
                             .segments = {{CODE, size - 2, bytes + 2, .executable = true}},
                             .segment_count = 1};
    struct ts_arena cache, scratch;
    struct ts_code code;
    /* Small arenas too, so that each allocation fails sooner or later. */
    bool small = bytes[0] & 0x80;
    ts_arena_init(&cache, cache_memory,
                  small ? size * 64 % sizeof cache_memory : sizeof cache_memory);
    ts_arena_init(&scratch, scratch_memory,
                  small ? size * 512 % sizeof scratch_memory : sizeof scratch_memory);
    ts_code_init(&code, &image, &cache, &scratch);

    struct ts_module module = {.code = &code};
    struct ts_space space = {
        .abi = abi, .context = &module, .module_at = module_at, .window = {STACK, size, bytes}};
    struct ts_registers registers;
    ts_registers_init(&registers, abi);
    registers.pc = CODE + (uint64_t)bytes[1] * abi->instruction_alignment % (size - 2);
    registers.known = TS_BIT(abi->register_count) - 1;
    for (unsigned reg = 0; reg < abi->register_count; reg++)
        registers.values[reg] =
            reg == abi->sp || reg == abi->frame_pointer ? STACK : CODE + reg * 4;

    struct ts_unwinder unwinder;
    struct ts_frame frame;
    ts_unwinder_init(&unwinder, &space, &registers, false, true);
    for (unsigned count = 0; count < MOST_FRAMES && ts_unwind_next(&unwinder, &frame); count++) {}
    if (scratch.used)
        abort();
    return 0;
}
