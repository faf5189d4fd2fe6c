/* Finds a region's instructions and blocks, and where the flags are free for us to change. */
#include "trace/x86/region.h"

#include "base/sort.h"
#include "core/base/map.h"

enum {
    ENOUGH_STEPS = 1500, /* No new run is begun after so many. */
    MOST_STEPS = 2 * ENOUGH_STEPS,
    WINDOW_SIZE = 2048,
    SEEN_SIZE = 8192,
};

/* Instructions that follow one another. */
struct region_run {
    uint64_t address;
    uint32_t first, end;
};

/* Large, and cleared only as far as it was used. The supervisor has one thread. */
static struct region_search {
    struct ts_x86_step steps[MOST_STEPS];
    struct region_run runs[MOST_STEPS];
    uint64_t pending[MOST_STEPS + 1];
    uint16_t seen[SEEN_SIZE]; /* 1 + a step, by its address. */
    uint32_t run_count, pending_count;

    uint8_t window[WINDOW_SIZE];
    struct ts_range in_window;
} search;

static uint16_t *seen_at(uint64_t address)
{
    for (uint32_t i = (uint32_t)(ts_hash(0, address) >> 40);; i++) {
        uint16_t *seen = &search.seen[i % SEEN_SIZE];
        if (!*seen || search.steps[*seen - 1].instruction.address == address)
            return seen;
    }
}

static void read_instruction(const struct ts_region *region, uint64_t address,
                             struct ts_x86_instruction *out)
{
    struct ts_range *window = &search.in_window;
    uint64_t end = region->module->mapping.end;
    /* A JIT's area may be several mappings, split by its changes of protection. */
    if (end > address && end - address < TS_LONGEST_X86 &&
        ts_module_at(region->space, end, false) != &region->space->nowhere)
        end += TS_LONGEST_X86;
    end = MAX(end, address);
    if (address < window->start || MIN(address + TS_LONGEST_X86, end) > window->end)
        *window =
            (struct ts_range){address, address + ts_read_code(region->space, address, search.window,
                                                              MIN(end - address, WINDOW_SIZE))};
    bool inside = ts_range_holds(*window, address);
    ts_x86_read_instruction(search.window + (inside ? address - window->start : 0),
                            inside ? window->end - address : 0, address, out);
}

static bool is_new(const struct ts_region *region, uint64_t address)
{
    return ts_range_holds(region->function.part, address) && !*seen_at(address) &&
           !ts_table_get(region->space->blocks_by_address, address) &&
           !ts_critical_section_at(region->module, address);
}

/* call 1f; 1: pop %rax, or a retpoline: it pushes an address and stays in its function. */
static bool is_local_call(const struct ts_region *region, const struct ts_x86_instruction *call)
{
    if (call->form != TS_FORM_CALL)
        return false;
    if (!region->module->traced.file)
        return call->target == ts_x86_end(call);
    return ts_range_holds(region->function.part, call->target) &&
           call->target != region->function.entry;
}

static bool has_branch(const struct ts_x86_instruction *instruction)
{
    return instruction->form == TS_FORM_BRANCH || instruction->form == TS_FORM_SHORT_BRANCH ||
           instruction->form == TS_FORM_JUMP || instruction->form == TS_FORM_LOCAL_CALL;
}

static bool is_call(const struct ts_x86_instruction *instruction)
{
    return instruction->form == TS_FORM_CALL || instruction->form == TS_FORM_INDIRECT_CALL;
}

static void read_run(struct ts_region *region, uint64_t address)
{
    struct region_run *run = &search.runs[search.run_count++];
    *run = (struct region_run){address, region->step_count, region->step_count};
    bool sp_loaded = false, shifted = false, frame_pointer_set = false;
    unsigned marker = 0;
    const struct ts_x86_instruction *last = NULL;
    do {
        struct ts_x86_step *step = &search.steps[run->end++];
        *step = (struct ts_x86_step){.follows_call = last && is_call(last)};
        struct ts_x86_instruction *instruction = &step->instruction;
        read_instruction(region, address, instruction);
        *seen_at(address) = region->step_count = run->end;
        marker = ts_x86_match_client_request(instruction, marker);
        if (is_local_call(region, instruction))
            instruction->form = TS_FORM_LOCAL_CALL;
        else if (instruction->form == TS_FORM_NOTHING && last && last->interrupts)
            instruction->form = TS_FORM_PLAIN; /* So that it has a mark. */
        else if (marker == TS_CLIENT_REQUEST_LENGTH)
            instruction->form = TS_FORM_CLIENT_REQUEST;
        else if (instruction->form == TS_FORM_PLAIN && instruction->target)
            ts_look_for_critical_section(region, instruction);
        if (has_branch(instruction))
            search.pending[search.pending_count++] = instruction->target;

        sp_loaded |=
            instruction->loads_sp || (instruction->sp_from_frame_pointer && frame_pointer_set);
        frame_pointer_set |=
            instruction->written & TS_BIT(RBP) && !(instruction->registers & TS_BIT(RSP));
        step->sp_loaded = sp_loaded;
        if (sp_loaded)
            ts_table_put(region->space->stack_switchers, region->function.id, true);
        shifted |= instruction->shifts_sp;
        if (shifted && is_call(instruction))
            ts_table_put(region->space->stack_copiers, region->function.id, true);
        sp_loaded &= !is_call(instruction);
        address = ts_x86_end(instruction);
        last = instruction;
    } while (ts_x86_goes_on(last) && region->step_count < MOST_STEPS && is_new(region, address));
}

static void find_runs(struct ts_region *region, uint64_t address)
{
    search.run_count = search.pending_count = 0;
    search.in_window = (struct ts_range){0};
    read_run(region, address);
    for (uint32_t i = 0; i < search.pending_count && region->step_count < ENOUGH_STEPS; i++)
        if (is_new(region, search.pending[i]))
            read_run(region, search.pending[i]);
}

static void find_blocks(struct ts_region *region)
{
    for (uint32_t i = 0; i < region->step_count; i++) {
        struct ts_x86_step *step = &search.steps[i];
        const struct ts_x86_instruction *instruction = &step->instruction;
        step->taken = has_branch(instruction) ? *seen_at(instruction->target) : 0;
        if (ts_x86_goes_on(instruction))
            step->next =
                i + 1 < region->step_count && step[1].instruction.address == ts_x86_end(instruction)
                    ? i + 2
                    : *seen_at(ts_x86_end(instruction));
        if (step->taken)
            search.steps[step->taken - 1].starts_block = true;
        if (step->taken)
            search.steps[step->taken - 1].predecessors++;
        if (step->next)
            search.steps[step->next - 1].predecessors++;
        /* Code that can be written to is checked again after each store. */
        if (step->next && (step->next != i + 2 || instruction->form > TS_FORM_NOTHING ||
                           (instruction->stores && region->module->changeable)))
            search.steps[step->next - 1].starts_block = true;
    }
    for (uint32_t i = 0; i < search.run_count; i++)
        search.steps[search.runs[i].first].starts_block = true;
    uint16_t entry = *seen_at(region->function.entry);
    if (entry) {
        search.steps[entry - 1].starts_block = true;
        search.steps[entry - 1].predecessors++;
    }
    search.steps[0].predecessors++;
    for (uint32_t i = 0, length = 0; i < region->step_count; i++, length++) {
        search.steps[i].starts_block |= length == TS_MAX_BLOCK_LENGTH;
        length = search.steps[i].starts_block ? 0 : length;
    }
}

static unsigned flags_live_at(const struct ts_region *region, uint32_t step)
{
    const struct ts_x86_step *to = step ? &search.steps[step - 1] : NULL;
    return !to || (to->starts_block && region->module->changeable) ? TS_ALL_FLAGS : to->flags_live;
}

/* Flags count as live wherever control leaves the region: some code passes and returns them. Going
 * round loops a few times finds nearly all that are dead, and none that is not. */
static void find_live_flags(struct ts_region *region)
{
    enum { PASSES = 3 };
    for (uint32_t i = 0; i < region->step_count; i++)
        search.steps[i].flags_live = TS_ALL_FLAGS;
    for (unsigned pass = 0; pass < PASSES; pass++)
        for (uint32_t i = region->step_count; i--;) {
            struct ts_x86_step *step = &search.steps[i];
            const struct ts_x86_instruction *instruction = &step->instruction;
            unsigned after = TS_ALL_FLAGS;
            if (instruction->form <= TS_FORM_NOTHING)
                after = flags_live_at(region, step->next);
            else if (instruction->form == TS_FORM_JUMP)
                after = flags_live_at(region, step->taken);
            else if (instruction->form <= TS_FORM_SHORT_BRANCH)
                after = flags_live_at(region, step->next) | flags_live_at(region, step->taken);
            step->flags_live_after = after;
            step->flags_live = (after & ~instruction->flags_replaced) | instruction->flags_read;
        }
}

static bool needs_entry(const struct ts_region *region, const struct ts_x86_step *step)
{
    return step->instruction.address == region->function.entry &&
           !(region->function.id & TS_FUNCTION_NEEDS_MODEL) &&
           !ts_table_get(region->space->entries, region->function.id);
}

/* In the order of the program's own code, which its compiler chose with care. */
static void emit_runs(struct ts_region *region)
{
    ts_sort_items(search.runs, search.run_count, sizeof *search.runs);
    for (uint32_t i = 0; i < search.run_count; i++) {
        const struct region_run *run = &search.runs[i];
        for (uint32_t first = run->first, end; first < run->end; first = end) {
            for (end = first + 1; end < run->end && !search.steps[end].starts_block;)
                end++;
            const struct ts_x86_step *following = end < run->end ? &search.steps[end]
                                                  : i + 1 < search.run_count
                                                      ? &search.steps[run[1].first]
                                                      : NULL;
            if (needs_entry(region, &search.steps[first]))
                ts_emit_entry(region->space, region->function.id,
                              search.steps[first].flags_live || !region->module->traced.file ||
                                  region->module->changeable);
            ts_emit_block(region, &search.steps[first], end - first,
                          following && !needs_entry(region, following) ? following : NULL);
        }
    }
}

static void tie_loose_ends(const struct ts_region *region)
{
    struct ts_x86_emitter *a = &region->space->assembler;
    for (unsigned i = 0; i < region->loose_ends->len; i++) {
        const struct ts_loose_end *end = &g_array_index(region->loose_ends, struct ts_loose_end, i);
        aim(a, end->branch, end->step ? region->steps[end->step - 1].code : a->at);
        if (end->site)
            ts_emit_exit(region->space, end->site);
    }
}

static void forget_steps(const struct ts_region *region)
{
    for (uint32_t i = region->step_count; i--;)
        *seen_at(search.steps[i].instruction.address) = 0;
}

uint32_t ts_translate(struct ts_x86_space *space, struct ts_code_module *module, uint64_t address,
                      const struct ts_traced_function *function)
{
    uint32_t block = ts_table_get(space->blocks_by_address, address);
    if (block || !ts_has_room(space))
        return block;
    g_autoptr(GArray) loose_ends = g_array_sized_new(false, false, sizeof(struct ts_loose_end), 64);
    struct ts_region region = {
        .space = space,
        .module = module,
        .function = *function,
        .steps = search.steps,
        .first_block = space->blocks->len,
        .loose_ends = loose_ends,
    };
    ts_probes_init(&region.probes, space, function->id);
    const struct ts_critical_section *section = ts_critical_section_at(module, address);
    if (section) {
        ts_emit_critical_section(&region, section);
    } else {
        find_runs(&region, address);
        find_blocks(&region);
        find_live_flags(&region);
        forget_steps(&region);
        ts_reserve_slots(space, region.step_count);
        emit_runs(&region);
    }
    tie_loose_ends(&region);
    ts_probes_finish(&region.probes);
    if (ts_table_get(space->entries, function->id))
        ts_release_waiting_calls(space, function->id);
    return ts_has_room(space) ? ts_table_get(space->blocks_by_address, address) : 0;
}
