#include "space/walker.h"

#include "runtimes/runtimes.h"
#include "space/bindings.h"
#include "space/shortcuts.h"

#include <string.h>

enum { CHAIN_WORD = 8, USUAL_STACK_LIMIT = 8 << 20 };

struct ts_walker {
    struct ts_address_space process; /* It comes first, so the space's context is the walker too. */
    const struct ts_module *callee;  /* Of the frame that is being left. */
    struct ts_shortcuts *shortcuts;
    struct ts_bindings bindings;
    struct ts_runtime_frames runtimes;
    const struct ts_runtime *runtime; /* Of the mappings with this serial. It may be NULL. */
    uint64_t runtime_serial;
};

static const char *const flaw_names[TS_FLAW_COUNT] = {
    [TS_FLAW_NO_STACK] = "no call stack",
    [TS_FLAW_CHAIN_ENDS] = "call chain ends",
    [TS_FLAW_CHAIN_BROKEN] = "broken call chain",
    [TS_FLAW_RETURNED] = "sampled after a return",
};

const char *ts_stack_flaw_name(enum ts_stack_flaw flaw)
{
    return flaw_names[flaw];
}

static bool bound_to(void *context, const struct ts_module *module, uint64_t slot, uint64_t *out)
{
    struct ts_walker *walker = context;
    /* A first call goes to the dynamic linker, whatever the slot comes to hold. */
    const struct ts_mapped_file *callee = walker->callee ? walker->callee->owner : NULL;
    if (!module->code || (callee && callee->is_loader))
        return false;
    *out = ts_bindings_find(&walker->bindings, &walker->process, module, slot);
    return *out;
}

static const struct ts_module *mapping_at(void *process, uint64_t address, struct ts_range *range)
{
    const struct ts_mapped_module *found = ts_address_space_find(process, address);
    if (found)
        *range = found->range;
    return found ? &found->module : NULL;
}

static const struct ts_module *module_at(struct ts_walker *walker, uint64_t address)
{
    return walker->process.space.module_at(walker, address);
}

struct ts_walker *ts_walker_create(struct ts_shared_analysis *shared)
{
    struct ts_walker *walker = g_new0(struct ts_walker, 1);
    struct ts_address_space *process = &walker->process;
    ts_address_space_init(process, shared);
    process->space.bound_to = bound_to;
    walker->shortcuts = ts_shortcuts_create();
    ts_runtime_frames_init(&walker->runtimes,
                           &(struct ts_program_view){.space = &process->space,
                                                     .arenas = &process->arenas,
                                                     .context = process,
                                                     .mapping_at = mapping_at,
                                                     .read = ts_address_space_read});
    return walker;
}

void ts_walker_destroy(struct ts_walker *walker)
{
    ts_runtime_frames_deinit(&walker->runtimes);
    ts_address_space_deinit(&walker->process);
    g_free(walker->shortcuts);
    g_free(walker);
}

const struct ts_module *ts_walker_module(struct ts_walker *walker, uint32_t index)
{
    return &ts_address_space_module(&walker->process, index)->module;
}

static void begin_walk(struct ts_walker *walker, const struct ts_walk_target *target,
                       struct ts_walked_stack *out)
{
    if (walker->process.arenas.cache.exhausted) {
        ts_address_space_forget(&walker->process);
        g_free(walker->shortcuts);
        walker->shortcuts = ts_shortcuts_create();
    }
    ts_address_space_enter(&walker->process, target);
    walker->callee = NULL;
    walker->runtimes.code.now = 0;
    *out = (struct ts_walked_stack){.frames = out->frames, .capacity = out->capacity};
}

static inline void push(struct ts_walked_stack *stack, struct ts_pc pc,
                        const struct ts_module *module, unsigned kind)
{
    ts_walked_stack_reserve(stack, 1);
    uint32_t mapping = module ? ((const struct ts_mapped_module *)module)->mapping : TS_NO_MAPPING;
    stack->frames[stack->count++] = (struct ts_walked_frame){
        pc.address, mapping, (uint16_t)kind, pc.is_return && kind != TS_FRAME_SIGNAL};
}

static const struct ts_runtime *runtime_of_process(struct ts_walker *walker)
{
    const struct ts_mappings *mappings = walker->process.target.mappings;
    if (walker->runtime_serial != mappings->serial) {
        walker->runtime_serial = mappings->serial;
        walker->runtime = ts_mappings_runtime(mappings);
    }
    return walker->runtime;
}

static inline void ask_runtimes(struct ts_walker *walker, struct ts_unwinder *unwinder)
{
    const struct ts_module *module = unwinder->module;
    const struct ts_mapped_file *file = module->owner;
    if (module->jit)
        ts_runtime_frames_advise(&walker->runtimes, runtime_of_process(walker), unwinder);
    else if (module->code && (file->runtime || module->code == walker->runtimes.code.watched))
        ts_runtime_frames_advise(&walker->runtimes, file->runtime, unwinder);
}

/* At a physical frame. `step` is the one that led here, and becomes the one that leads on. */
static void prepare_step(struct ts_walker *walker, struct ts_unwinder *unwinder,
                         struct ts_shortcut *step, struct ts_walked_stack *out)
{
    ts_runtime_frames_withdraw(&walker->runtimes, unwinder);
    step->to = ts_shortcut_key(unwinder);
    if (step->from && step->to) {
        step->frames = out->frames + out->count - step->count;
        ts_shortcuts_learn(walker->shortcuts, walker->process.space.abi, step);
    }
    ts_shortcuts_take(walker->shortcuts, step->serial, &walker->process.space, unwinder, out);
    const struct ts_site *site = unwinder->site;
    walker->callee = unwinder->module;
    if (unwinder->module)
        ask_runtimes(walker, unwinder);
    step->rule = site && site == unwinder->site ? site->rule : NULL;
    step->from = step->rule ? ts_shortcut_key(unwinder) : 0;
    step->count = 0;
}

bool ts_walk_left_copy(const struct ts_walk_target *target, const struct ts_walked_stack *stack)
{
    return stack->end == TS_CUT_MEMORY && target->stack.size &&
           stack->unreadable - target->stack.address < target->stack.size + USUAL_STACK_LIMIT;
}

static void unwind_once(struct ts_walker *walker, const struct ts_walk_target *target,
                        const struct ts_registers *registers, struct ts_walked_stack *out)
{
    struct ts_unwinder unwinder;
    struct ts_frame frame;
    struct ts_shortcut step = {.serial = target->mappings->serial};
    begin_walk(walker, target, out);
    ts_unwinder_init(&unwinder, &walker->process.space, registers, false, true);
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
    out->unreadable = unwinder.unreadable;
    out->unmapped = walker->process.unmapped;
}

static void unwind(struct ts_walker *walker, const struct ts_walk_target *target,
                   const struct ts_registers *registers, struct ts_walked_stack *out)
{
    unwind_once(walker, target, registers, out);
    if (out->end == TS_CUT_ARENA && walker->process.arenas.cache.exhausted)
        unwind_once(walker, target, registers, out);
}

/* Intel's precise events give the pc of the instruction that retired, and the other registers from
 * after it. So either sp goes back to before a call, or the pc goes on to the next instruction.
 * False if it is best to take the registers as they are. */
static bool unwind_retired(struct ts_walker *walker, const struct ts_walk_target *target,
                           const struct ts_registers *registers, struct ts_walked_stack *out)
{
    const struct ts_abi *abi = target->abi;
    struct ts_registers settled = *registers;
    struct ts_instruction retired;
    begin_walk(walker, target, out);
    const struct ts_module *module = module_at(walker, registers->pc);
    if (!module || !module->code ||
        !ts_image_decode(module->code->image,
                         (struct ts_place){registers->pc - module->bias, registers->mode},
                         &retired))
        return false;
    uint64_t next = registers->pc + retired.length, pushed;
    switch (retired.transfer) {
    case TS_TRANSFER_RETURN:
        push(out, (struct ts_pc){registers->pc, false}, module, TS_FRAME_PHYSICAL);
        out->end = TS_CUT_BAD_RETURN;
        out->flaw = TS_FLAW_RETURNED;
        return true;
    case TS_TRANSFER_CALL:
    case TS_TRANSFER_INDIRECT_CALL:
        if (!ts_window_word(&walker->process.space, registers->values[abi->sp], &pushed) ||
            pushed != next)
            return false;
        settled.values[abi->sp] += abi->word_size;
        break;
    case TS_TRANSFER_NONE:
        settled.pc = next;
        break;
    default:
        return false;
    }
    unwind(walker, target, &settled, out);
    if (!out->count)
        return false;
    out->frames[0].address = registers->pc;
    /* AMD's events are called precise too, and their registers may be from before. */
    return out->count > 1 || out->end == TS_END_ROOT;
}

void ts_walker_unwind(struct ts_walker *walker, const struct ts_walk_target *target,
                      const struct ts_registers *registers, struct ts_walked_stack *out)
{
    if (!target->precise || !ts_call_pushes_return(target->abi) ||
        !unwind_retired(walker, target, registers, out))
        unwind(walker, target, registers, out);
}

void ts_walker_adopt(struct ts_walker *walker, const struct ts_walk_target *target,
                     const struct ts_frame *frames, uint32_t count, enum ts_stack_end end,
                     struct ts_walked_stack *out)
{
    begin_walk(walker, target, out);
    for (const struct ts_frame *frame = frames; frame < frames + count; frame++)
        push(out, frame->pc, frame->module ? module_at(walker, ts_pc_inside(frame->pc)) : NULL,
             frame->kind);
    out->end = end;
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
    return !walker->process.space.abi ||
           (!skips_caller(walker->process.space.abi, rule) &&
            ts_check_link(&walker->process.space, callee, return_address) != TS_DISPROVED);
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
