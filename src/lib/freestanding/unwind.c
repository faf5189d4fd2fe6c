#include "truestack_freestanding.h"

#include "core/unwind/unwind.h"

_Static_assert(TRUESTACK_MAX_CODE_RANGES == TS_MAX_SEGMENTS, "a range is a segment");

/* All of it is in the arena, to spare the caller's stack. */
struct unwind_job {
    const struct truestack_machine *machine;
    struct ts_arena cache, scratch;
    struct ts_image image;
    struct ts_code code;
    struct ts_module module;
    struct ts_space space;
    struct ts_registers registers;
    struct ts_unwinder unwinder;
};

static const struct ts_module *module_at(void *context, uint64_t address)
{
    const struct unwind_job *job = context;
    return ts_image_segment(&job->image, address) ? &job->module : NULL;
}

static bool read_stack(void *context, uint64_t address, void *out, size_t size)
{
    const struct truestack_machine *machine = ((const struct unwind_job *)context)->machine;
    for (unsigned i = 0; i < machine->stack_count; i++) {
        struct ts_range stack = {(uintptr_t)machine->stacks[i].start,
                                 (uintptr_t)machine->stacks[i].end};
        if (ts_range_holds(stack, address) && stack.end - address >= size) {
            __builtin_memcpy(out, (const void *)(uintptr_t)address, size);
            return true;
        }
    }
    return false;
}

static void describe_code(const struct truestack_machine *machine, struct ts_image *image)
{
    image->abi = ts_abi_native();
    image->loaded = true;
#ifndef __linux__
    image->environment = &ts_bare_metal;
#endif
    image->entry = ts_place_of_pointer(image->abi, machine->entry);
    for (unsigned i = 0; i < machine->code_count && i < TS_MAX_SEGMENTS; i++) {
        uintptr_t start = (uintptr_t)machine->code[i].start;
        image->segments[image->segment_count++] =
            (struct ts_segment){start, (uintptr_t)machine->code[i].end - start,
                                machine->code[i].start, .executable = true};
    }
}

static struct unwind_job *job_create(const struct truestack_machine *machine)
{
    struct ts_arena arena;
    ts_arena_init(&arena, machine->arena, machine->arena_size);
    struct unwind_job *job = TS_NEW(&arena, struct unwind_job, 1);
    if (!job)
        return NULL;
    size_t left = arena.size - arena.used, cache_size = left / 4;
    ts_arena_init(&job->cache, arena.base + arena.used, cache_size);
    ts_arena_init(&job->scratch, arena.base + arena.used + cache_size, left - cache_size);
    describe_code(machine, &job->image);
    ts_code_init(&job->code, &job->image, &job->cache, &job->scratch);
    job->machine = machine;
    job->module.code = &job->code;
    job->space = (struct ts_space){
        .abi = job->image.abi, .context = job, .module_at = module_at, .read = read_stack};
    return job;
}

static void load_registers(const struct truestack_machine *machine, const struct ts_abi *abi,
                           struct ts_registers *out)
{
    ts_registers_load(out, abi, &abi->dwarf, machine->registers,
                      machine->register_count * sizeof *machine->registers);
    struct ts_place place = ts_place_of_pointer(abi, machine->pc);
    out->pc = place.address;
    out->mode = place.mode;
}

int truestack_unwind(const struct truestack_machine *machine, void **frames, int capacity,
                     const char **cut)
{
    struct unwind_job *job = job_create(machine);
    *cut = ts_stack_end_name(TS_CUT_ARENA);
    if (!job)
        return 0;
    load_registers(machine, job->image.abi, &job->registers);
    ts_unwinder_init(&job->unwinder, &job->space, &job->registers, false, false);
    int count = 0;
    struct ts_frame frame;
    bool more;
    while ((more = ts_unwind_next(&job->unwinder, &frame)) && count < capacity)
        frames[count++] = (void *)(uintptr_t)frame.pc.address;
    enum ts_stack_end end = more ? TS_CUT_DEPTH : job->unwinder.end;
    if (end == TS_END_ROOT || end == TS_END_COROUTINE)
        *cut = NULL;
    else if (!job->scratch.exhausted)
        *cut = ts_stack_end_name(end);
    return count;
}
