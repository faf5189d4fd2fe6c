#include "space/walker_private.h"

#include <string.h>

enum { CHAIN_WORD = 8 };

static const char *const flaw_names[TS_FLAW_COUNT] = {
    [TS_FLAW_NO_STACK] = "no call stack",
    [TS_FLAW_CHAIN_ENDS] = "call chain ends",
    [TS_FLAW_CHAIN_BROKEN] = "broken call chain",
};

const char *ts_stack_flaw_name(enum ts_stack_flaw flaw)
{
    return flaw_names[flaw];
}

struct ts_code *ts_walker_code(struct ts_walker *walker, const struct ts_mapped_file *file)
{
    if (file->index >= walker->codes->len)
        g_ptr_array_set_size(walker->codes, (gint)file->index + 1);
    struct ts_code **code = (struct ts_code **)&walker->codes->pdata[file->index];
    if (!*code) {
        *code = g_new(struct ts_code, 1);
        ts_code_init(*code, &file->binary->image, &walker->arenas.cache, &walker->arenas.scratch);
        if (walker->shared)
            (*code)->exchange = ts_shared_analysis_of(walker->shared, &file->binary->image);
    }
    return *code;
}

static void give_up_arenas(struct ts_walker *walker)
{
    if (walker->shared)
        ts_shared_analysis_keep(walker->shared, &walker->arenas);
    else
        ts_arenas_deinit(&walker->arenas);
}

/* Forgets all that was learnt, to make room. It shares no more, or memory would have no bound. */
static void start_afresh(struct ts_walker *walker)
{
    give_up_arenas(walker);
    walker->shared = NULL;
    g_free(walker->shortcuts);
    walker->shortcuts = ts_shortcuts_create();
    ts_arenas_init(&walker->arenas);
    for (guint i = 0; i < walker->codes->len; i++) {
        struct ts_code *code = walker->codes->pdata[i];
        if (code)
            ts_code_init(code, code->image, code->cache, code->scratch);
    }
}

static struct ts_module module_of(struct ts_walker *walker, const struct ts_mapping *mapping)
{
    struct ts_mapped_file *file = mapping->file;
    struct ts_module module = {.jit = !file, .owner = file};
    const struct ts_binary *binary = file ? ts_mapped_file_open(file) : NULL;
    if (binary && binary->image.abi == walker->target.abi &&
        ts_binary_bias(binary, mapping->first_start, mapping->first_size, mapping->offset,
                       &module.bias))
        module.code = ts_walker_code(walker, file);
    else if (file && ts_path_may_be_generated(file->path))
        module.jit = true;
    else if (file)
        module.bias = mapping->first_start - mapping->offset;
    return module;
}

const struct ts_module *ts_walker_module(struct ts_walker *walker, uint32_t index)
{
    const struct ts_mappings *mappings = walker->target.mappings;
    struct ts_walker_module *entry =
        &g_array_index(walker->modules, struct ts_walker_module, index);
    if (entry->serial != mappings->serial) {
        const struct ts_mapping *mapping = ts_mapping_at(mappings, index);
        *entry = (struct ts_walker_module){
            module_of(walker, mapping), {mapping->start, mapping->end}, index, mappings->serial};
    }
    return &entry->module;
}

static const struct ts_module *module_at(void *context, uint64_t address)
{
    struct ts_walker *walker = context;
    if (!walker->latest || !ts_range_holds(walker->latest->range, address)) {
        uint32_t index;
        if (!ts_mappings_find(walker->target.mappings, address, &index)) {
            walker->unmapped = true;
            return NULL;
        }
        walker->latest = (const struct ts_walker_module *)ts_walker_module(walker, index);
    }
    return &walker->latest->module;
}

static bool find_piece(const struct ts_walk_target *target, uint64_t address, size_t size,
                       struct ts_table *out)
{
    for (unsigned i = 0; i <= target->piece_count; i++) {
        const struct ts_table *piece = i ? &target->pieces[i - 1] : &target->stack;
        if (size <= piece->size && address - piece->address <= piece->size - size) {
            *out = *piece;
            return true;
        }
    }
    return false;
}

static size_t read_at_hand(const struct ts_walk_target *target, uint64_t address, void *out,
                           size_t size, struct ts_table *run)
{
    if (!find_piece(target, address, size, run) &&
        !(target->bytes_at && target->bytes_at(target->context, address, run)))
        return 0;
    size = MIN(size, run->size - (address - run->address));
    memcpy(out, run->bytes + (address - run->address), size);
    return size;
}

static bool read_stack(void *context, uint64_t address, void *out, size_t size)
{
    struct ts_walker *walker = context;
    struct ts_remote_stack *remote = &walker->remote;
    if (!walker->target.stands_still)
        return read_at_hand(&walker->target, address, out, size, &walker->space.window) == size;
    bool done = ts_remote_stack_read(remote, address, out, size);
    walker->space.window = (struct ts_table){remote->address, remote->size, remote->bytes};
    return done;
}

size_t ts_walker_read_lasting(struct ts_walker *walker, uint64_t address, void *out, size_t size)
{
    const struct ts_walk_target *target = &walker->target;
    struct ts_table run;
    if (!target->tid || find_piece(target, address, size, &run))
        return read_at_hand(target, address, out, size, &run);
    size_t done = ts_remote_read(target->tid, address, out, size);
    if (done || !target->pid || target->pid == target->tid)
        return done;
    return ts_remote_read(target->pid, address, out, size);
}

struct ts_walker *ts_walker_create(struct ts_shared_analysis *shared)
{
    struct ts_walker *walker = g_new0(struct ts_walker, 1);
    walker->space = (struct ts_space){.context = walker,
                                      .module_at = module_at,
                                      .read = read_stack,
                                      .bound_to = ts_walker_bound_to};
    walker->shared = shared;
    ts_remote_stack_init(&walker->remote);
    walker->shortcuts = ts_shortcuts_create();
    ts_jit_frames_init(&walker->jit);
    ts_arenas_init(&walker->arenas);
    walker->codes = g_ptr_array_new_with_free_func(g_free);
    walker->modules = g_array_new(false, true, sizeof(struct ts_walker_module));
    return walker;
}

void ts_walker_destroy(struct ts_walker *walker)
{
    ts_jit_frames_deinit(&walker->jit);
    ts_remote_stack_deinit(&walker->remote);
    give_up_arenas(walker);
    g_ptr_array_unref(walker->codes);
    g_array_unref(walker->modules);
    g_free(walker->shortcuts);
    g_free(walker);
}

static void begin_walk(struct ts_walker *walker, const struct ts_walk_target *target,
                       struct ts_walked_stack *out)
{
    if (walker->arenas.cache.exhausted)
        start_afresh(walker);
    walker->arenas.scratch.exhausted = false;
    if (walker->modules->len < target->mappings->items->len)
        g_array_set_size(walker->modules, target->mappings->items->len);
    walker->target = *target;
    walker->space.abi = target->abi;
    walker->space.window = target->stack;
    walker->latest = NULL;
    walker->callee = NULL;
    walker->jit.now = 0;
    walker->unmapped = false;
    ts_remote_stack_begin(&walker->remote, target->tid);
    *out = (struct ts_walked_stack){.frames = out->frames, .capacity = out->capacity};
}

static inline void push(struct ts_walked_stack *stack, struct ts_pc pc,
                        const struct ts_module *module, unsigned kind)
{
    ts_walked_stack_reserve(stack, 1);
    uint32_t mapping = module ? ((const struct ts_walker_module *)module)->mapping : TS_NO_MAPPING;
    stack->frames[stack->count++] = (struct ts_walked_frame){
        pc.address, mapping, (uint16_t)kind, pc.is_return && kind != TS_FRAME_SIGNAL};
}

static inline bool has_own_ways(const struct ts_walker *walker, const struct ts_module *module)
{
    const struct ts_mapped_file *file = module->owner;
    return module->jit || file->has_v8 || file == walker->jit.host.file;
}

/* At a physical frame. `step` is the one that led here, and becomes the one that leads on. */
static void prepare_step(struct ts_walker *walker, struct ts_unwinder *unwinder,
                         struct ts_shortcut *step, struct ts_walked_stack *out)
{
    step->to = ts_shortcut_key(unwinder);
    if (step->from && step->to) {
        step->frames = out->frames + out->count - step->count;
        ts_shortcuts_learn(walker->shortcuts, walker->space.abi, step);
    }
    ts_shortcuts_take(walker->shortcuts, step->serial, &walker->space, unwinder, out);
    const struct ts_site *site = unwinder->site;
    walker->callee = unwinder->module;
    if (unwinder->module && has_own_ways(walker, unwinder->module))
        ts_jit_frames_advise(walker, unwinder);
    step->rule = site && site == unwinder->site ? site->rule : NULL;
    step->from = step->rule ? ts_shortcut_key(unwinder) : 0;
    step->count = 0;
}

static void unwind_once(struct ts_walker *walker, const struct ts_walk_target *target,
                        const struct ts_registers *registers, struct ts_walked_stack *out)
{
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    struct ts_shortcut step = {.serial = target->mappings->serial};
    begin_walk(walker, target, out);
    ts_unwinder_init(&unwinder, &walker->space, registers, false, true);
    while (ts_unwind_next(&unwinder, &frame)) {
        push(out, frame.pc, frame.module, frame.kind);
        step.count++;
        if (frame.kind == TS_FRAME_PHYSICAL) {
            prepare_step(walker, &unwinder, &step, out);
        } else if (frame.kind == TS_FRAME_SIGNAL) {
            walker->callee = frame.module;
            step.from = 0;
        }
    }
    out->end = unwinder.end;
    out->unmapped = walker->unmapped;
}

void ts_walker_unwind(struct ts_walker *walker, const struct ts_walk_target *target,
                      const struct ts_registers *registers, struct ts_walked_stack *out)
{
    unwind_once(walker, target, registers, out);
    if (out->end == TS_CUT_ARENA && walker->arenas.cache.exhausted)
        unwind_once(walker, target, registers, out);
}

static const struct ts_rule *rule_at(const struct ts_module *module, struct ts_place place,
                                     bool is_return)
{
    if (!module || !module->code)
        return NULL;
    struct ts_pc pc = {place.address - module->bias, is_return};
    const struct ts_site *site = ts_site_at(module->code, pc, place.mode);
    return site ? site->rule : NULL;
}

/* A chain goes from one frame record to the next. So it leaves out the caller of a function that
 * has made no record, as a leaf or a prologue has not. Where calls leave a link, the kernel may
 * have put that in, and only the link itself can be judged. */
static bool skips_caller(const struct ts_abi *abi, const struct ts_rule *rule)
{
    return rule && rule->kind == TS_RULE_CALLED && ts_call_pushes_return(abi) &&
           rule->same & TS_BIT(abi->frame_pointer);
}

static bool link_holds(struct ts_walker *walker, const struct ts_rule *rule, struct ts_pc callee,
                       uint64_t return_address)
{
    if (!module_at(walker, return_address - 1))
        return false;
    return !walker->space.abi ||
           (!skips_caller(walker->space.abi, rule) &&
            ts_check_link(&walker->space, callee, return_address) != TS_DISPROVED);
}

void ts_walker_follow_chain(struct ts_walker *walker, const struct ts_walk_target *target,
                            struct ts_reader chain, struct ts_walked_stack *out)
{
    begin_walk(walker, target, out);
    struct ts_pc pc = {ts_read(&chain, CHAIN_WORD), false};
    const struct ts_module *module = module_at(walker, pc.address);
    const struct ts_abi *abi = target->abi;
    struct ts_place place = {pc.address, abi && abi->has_modes ? TS_MODE_UNKNOWN : 0};

    for (;;) {
        push(out, pc, module, TS_FRAME_PHYSICAL);
        walker->callee = module;
        const struct ts_rule *rule = rule_at(module, place, pc.is_return);
        if (rule && (rule->kind == TS_RULE_ROOT || rule->kind == TS_RULE_COROUTINE)) {
            out->end = rule->kind == TS_RULE_ROOT ? TS_END_ROOT : TS_END_COROUTINE;
            return;
        }
        uint64_t pointer = ts_read(&chain, CHAIN_WORD);
        if (!pointer || !link_holds(walker, rule, pc, pointer)) {
            out->end = TS_CUT_BAD_RETURN;
            out->flaw = pointer ? TS_FLAW_CHAIN_BROKEN : TS_FLAW_CHAIN_ENDS;
            return;
        }
        place = abi ? ts_place_of_pointer(abi, pointer) : (struct ts_place){pointer, 0};
        pc = (struct ts_pc){place.address, true};
        module = module_at(walker, ts_pc_inside(pc));
    }
}
