#include "core/flow/callees.h"

#include "core/base/text.h"
#include "core/flow/far_jumps.h"
#include "core/flow/jump_tables.h"

enum {
    MAX_STRAIGHT = 48,
    MAX_LEAF = 48,
    MAX_STUB_LENGTH = 10,
    MAX_SEARCHED = 2000,
    MAX_SEARCH_NESTING = 12,
};

/* Imports whose code we cannot see. A missing name only costs precision. */
static bool import_never_returns(const char *name)
{
    static const char *const names[] = {
        "_Exit",
        "_Unwind_Resume",
        "_ZSt9terminatev",
        "__assert",
        "__assert_fail",
        "__assert_perror_fail",
        "__chk_fail",
        "__cxa_bad_cast",
        "__cxa_bad_typeid",
        "__cxa_call_unexpected",
        "__cxa_end_cleanup",
        "__cxa_rethrow",
        "__cxa_throw",
        "__cxa_throw_bad_array_new_length",
        "__fortify_fail",
        "__libc_start_main",
        "__longjmp_chk",
        "__stack_chk_fail",
        "_exit",
        "_longjmp",
        "abort",
        "err",
        "errx",
        "exit",
        "longjmp",
        "pthread_exit",
        "quick_exit",
        "siglongjmp",
        "verr",
        "verrx",
    };
    for (size_t i = 0; i < TS_COUNT(names); i++)
        if (ts_text_equal(name, names[i]))
            return true;
    const char *in_std = ts_text_after(name, "_ZSt");
    return in_std && in_std[0] && in_std[1] && ts_text_after(in_std + 2, "__throw_");
}

static void describe_import(const struct ts_code *code, const char *name,
                            struct ts_routine *routine)
{
    routine->searched = true;
    routine->never_returns = name && import_never_returns(name);
    const char *popper = code->image->abi->linkage.link_popping_routine;
    routine->restores_link = name && popper && ts_text_equal(name, popper);
}

bool ts_system_call_ends(const struct ts_abi *abi, struct ts_value number)
{
    const struct ts_system_calls *calls = &abi->system_calls;
    return ts_is_constant(number) && number.offset &&
           (number.offset == calls->exit || number.offset == calls->exit_group ||
            number.offset == calls->signal_returns[0].number ||
            number.offset == calls->signal_returns[1].number);
}

/* A stub that loads a descriptor ends with `bnectr`, which falls through only before binding. */
static bool is_straight(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    return instruction->condition == TS_ALWAYS ||
           (abi->has_descriptors && instruction->transfer == TS_TRANSFER_INDIRECT_JUMP);
}

/* Returns how many instructions ran, or 0. */
static unsigned run_straight(struct ts_machine *machine, struct ts_state *state,
                             struct ts_place place, struct ts_instruction *instruction)
{
    for (unsigned count = 1; count <= MAX_STRAIGHT; count++) {
        if (!ts_image_decode(machine->terms.image, place, instruction) ||
            !is_straight(machine->abi, instruction))
            return 0;
        struct ts_place next = ts_place_after(place, instruction);
        ts_state_run(machine, state, instruction, true);
        if (instruction->transfer == TS_TRANSFER_INDIRECT_JUMP ||
            instruction->transfer == TS_TRANSFER_RETURN)
            return count;
        if (instruction->transfer == TS_TRANSFER_NONE)
            place = next;
        else if (instruction->transfer == TS_TRANSFER_JUMP ||
                 (instruction->transfer == TS_TRANSFER_CALL &&
                  instruction->destination == next.address))
            place = ts_destination(instruction);
        else
            return 0;
    }
    return 0;
}

bool ts_run_straight(struct ts_machine *machine, struct ts_state *state, struct ts_place place,
                     struct ts_instruction *buffer)
{
    return run_straight(machine, state, place, buffer) != 0;
}

static bool find_slot(struct ts_machine *machine, struct ts_value destination, uint64_t *slot)
{
    const struct ts_image *image = machine->terms.image;
    if (ts_value_slot(&machine->terms, destination, slot))
        return true;
    /* `jmp *12(%ebx)`: the caller brings the table pointer in a preserved register. */
    const struct ts_term *load = ts_compound(&machine->terms, destination.term);
    if (!load || load->kind != TS_OP_LOAD || !image->table_pointer ||
        load->operand.term - TS_TERM_REGISTER >= TS_MAX_REGISTERS ||
        !(machine->abi->preserved & TS_BIT(load->operand.term - TS_TERM_REGISTER)))
        return false;
    *slot = image->table_pointer + (uint64_t)load->operand.offset;
    return ts_image_import(image, *slot) != NULL;
}

static bool bends_convention(struct ts_machine *machine, const struct ts_state *state,
                             uint64_t untouched)
{
    const struct ts_abi *abi = machine->abi;
    struct ts_value sp = ts_state_sp(machine, state);
    if (sp.offset != ts_abi_pushed_by_call(abi) ||
        abi->preserved & ~ts_state_unchanged(machine, state))
        return true;
    for (unsigned reg = 0; ts_call_pushes_return(abi) && reg < abi->register_count; reg++)
        if (state->registers[reg].term == machine->return_address.term)
            return true;
    for (uint32_t i = 0; i < state->slot_count; i++) {
        uint32_t reg = state->slots[i].value.term - TS_TERM_REGISTER;
        if (reg < TS_MAX_REGISTERS && abi->preserved & untouched & TS_BIT(reg))
            return true;
    }
    return false;
}

/* It goes through the link register, which it has changed without loading it from a frame. */
static bool returns_to_a_case(const struct ts_machine *machine, const struct ts_state *state,
                              struct ts_value destination)
{
    const struct ts_abi *abi = machine->abi;
    return abi->linkage.jumps_far_by_call &&
           ts_same(ts_state_sp(machine, state), ts_initial(abi->sp)) &&
           ts_same(destination, state->registers[abi->link]) &&
           !ts_same(destination, machine->return_address) && !ts_is_initial(destination) &&
           !ts_is_blurred(destination);
}

static void classify_straight(struct ts_code *code, struct ts_place place,
                              struct ts_instruction *buffer, uint64_t written,
                              struct ts_routine *routine)
{
    struct ts_machine machine;
    ts_machine_init(&machine, code, true);
    const struct ts_abi *abi = machine.abi;
    struct ts_state *state = ts_state_create(&machine);
    if (!state)
        return;
    ts_state_reset(&machine, state, true);
    unsigned length = run_straight(&machine, state, place, buffer);
    struct ts_value destination = state->registers[TS_TEMP0];
    if (!length)
        return;
    if (!ts_is_in_first_frame(&machine, ts_state_sp(&machine, state))) {
        /* `mr r1, r11; blr`, with nothing saved to come back by. */
        if (buffer->transfer == TS_TRANSFER_RETURN &&
            state->slot_count == (ts_call_pushes_return(abi)))
            routine->kind = TS_ROUTINE_NO_CALL;
        return;
    }
    if (ts_same(destination, machine.return_address)) {
        /* A kernel's __fentry__ only returns, and is called before any frame is built. */
        if (bends_convention(&machine, state, ~written) ||
            (length == 1 && ts_environment_of(code->image)->patches_itself))
            routine->kind = TS_ROUTINE_INLINE;
    } else if (returns_to_a_case(&machine, state, destination)) {
        routine->kind = TS_ROUTINE_SWITCH;
    } else if (ts_has_second_link(abi) && ts_same(destination, ts_initial(abi->second_link))) {
        routine->kind = TS_ROUTINE_INLINE;
    } else if (ts_state_is_frameless(&machine, state)) {
        if (length > MAX_STUB_LENGTH || !find_slot(&machine, destination, &routine->slot))
            return;
        routine->kind = TS_ROUTINE_STUB;
        describe_import(code, ts_image_import(code->image, routine->slot), routine);
    } else if (buffer->transfer == TS_TRANSFER_RETURN &&
               ts_state_sp(&machine, state).offset >= ts_abi_pushed_by_call(abi)) {
        routine->kind = TS_ROUTINE_NO_CALL;
    }
}

/* Reads forward until every branch seen has been passed. False unless that is a small leaf.
 * `straight` says whether its first transfer was one that classify_straight may get past. */
static bool scan_leaf(const struct ts_image *image, struct ts_place place,
                      struct ts_instruction *instruction, uint64_t *written, bool *straight)
{
    uint64_t start = place.address, furthest = start;
    bool branched = false;
    *written = 0;
    *straight = false;
    for (unsigned count = 0; count < MAX_LEAF; count++) {
        if (!ts_image_decode(image, place, instruction))
            return false;
        *written |= ts_registers_written(instruction);
        place = ts_place_after(place, instruction);
        if (instruction->transfer == TS_TRANSFER_NONE ||
            (ts_is_call(instruction) && instruction->destination == place.address))
            continue;
        bool always = instruction->condition == TS_ALWAYS;
        if (!branched)
            *straight = is_straight(image->abi, instruction) && !ts_is_call(instruction);
        branched = true;
        if (instruction->transfer == TS_TRANSFER_JUMP && instruction->destination >= start) {
            if (instruction->destination > furthest)
                furthest = instruction->destination;
            if (furthest - start > (uint64_t)MAX_LEAF * image->abi->longest_instruction / 2)
                return false;
        } else if (instruction->transfer != TS_TRANSFER_RETURN) {
            return false;
        }
        if (always && place.address > furthest)
            return true;
    }
    return false;
}

struct ts_routine *ts_routine_at(struct ts_code *code, struct ts_place place)
{
    struct ts_routine *routine = (void *)ts_map_get(&code->routines, ts_place_key(place));
    if (routine)
        return routine;
    size_t mark = code->scratch->used;
    struct ts_instruction *buffer = ts_arena_take(code->scratch, 1, sizeof *buffer);
    routine = TS_NEW(code->cache, struct ts_routine, 1);
    if (!buffer || !routine ||
        !ts_map_put(&code->routines, code->cache, ts_place_key(place), (uintptr_t)routine))
        return NULL;
    uint64_t written;
    bool straight;
    routine->kept = code->image->abi->preserved;
    if (!ts_image_segment(code->image, place.address)) { /* An object file's undefined symbol. */
        describe_import(code, ts_image_import(code->image, place.address), routine);
    }
    if (scan_leaf(code->image, place, buffer, &written, &straight))
        routine->kept |= ~written;
    if (straight)
        classify_straight(code, place, buffer, written, routine);
    code->scratch->used = mark;
    return routine;
}

bool ts_stub_slot(struct ts_code *code, struct ts_place place, uint64_t *slot)
{
    const struct ts_routine *routine = ts_routine_at(code, place);
    if (!routine || routine->kind != TS_ROUTINE_STUB)
        return false;
    *slot = routine->slot;
    return true;
}

/* Where a path goes on if `callee`, when there is one, returns. */
struct pending_path {
    struct ts_place place, callee;
};

/* The search for a return. Paths through calls wait, since each costs a search of its own. */
struct callee_search {
    struct ts_code *code;
    struct ts_map seen;
    TS_LIST(struct pending_path) open, waiting;
    struct ts_instruction instruction;
    int32_t pops;
    bool has_frame, saw_return;
};

int32_t ts_extra_pops(const struct ts_abi *abi, const struct ts_instruction *instruction)
{
    if (!ts_abi_pushed_by_call(abi) || instruction->transfer != TS_TRANSFER_RETURN)
        return 0;
    return (int32_t)-ts_pushed_by(abi, instruction) - (int32_t)ts_abi_pushed_by_call(abi);
}

/* Follows one path. True if it returns, or may. */
static bool path_returns(struct callee_search *search, struct ts_place place)
{
    struct ts_code *code = search->code;
    const struct ts_abi *abi = code->image->abi;
    struct ts_instruction *instruction = &search->instruction;
    while (!ts_map_get(&search->seen, place.address)) {
        if (search->seen.count > MAX_SEARCHED ||
            !ts_map_put(&search->seen, code->scratch, place.address, true) ||
            !ts_image_decode(code->image, place, instruction))
            return true;
        struct ts_place next = ts_place_after(place, instruction);
        struct pending_path *path;
        bool always = instruction->condition == TS_ALWAYS;
        switch (instruction->transfer) {
        case TS_TRANSFER_JUMP:
            if (!(path = TS_APPEND(code->scratch, search->open)))
                return true;
            path->place = ts_destination(instruction);
            if (always && code->boundaries->starts_function(code, instruction->destination)) {
                search->open.count--;
                if (!(path = TS_APPEND(code->scratch, search->waiting)))
                    return true;
                *path = (struct pending_path){.callee = ts_destination(instruction)};
            }
            break;
        case TS_TRANSFER_CALL:
            if (ts_link_use_at(code, ts_destination(instruction)) == TS_LINK_NO_FRAME)
                return true;
            always &= instruction->destination != next.address ||
                      code->boundaries->starts_function(code, next.address);
            if (!always)
                break;
            if (!(path = TS_APPEND(code->scratch, search->waiting)))
                return true;
            *path = (struct pending_path){next, ts_destination(instruction)};
            break;
        case TS_TRANSFER_INDIRECT_JUMP:
        case TS_TRANSFER_RETURN:
            search->pops = ts_extra_pops(abi, instruction);
            search->saw_return = instruction->transfer == TS_TRANSFER_RETURN;
            return true;
        case TS_TRANSFER_TRAP:
            break;
        case TS_TRANSFER_INDIRECT_CALL:
            if (!search->has_frame) /* Most likely a return or a jump with a link: `blrl`. */
                return true;
            always &= code->boundaries->starts_function(code, next.address);
            break;
        default:
            always = instruction->transfer != TS_TRANSFER_NONE &&
                     code->boundaries->starts_function(code, next.address);
            search->has_frame |= ts_registers_written(instruction) & TS_BIT(abi->sp);
        }
        if (always)
            return false;
        place = next;
    }
    return false;
}

/* Whether nothing but padding lies between a call and another function, or the end of the code. */
static bool ends_function(struct callee_search *search, struct ts_place place)
{
    for (unsigned count = 0; count < MAX_STRAIGHT; count++) {
        if (search->code->boundaries->starts_function(search->code, place.address) ||
            search->code->boundaries->starts_part(search->code, place.address) ||
            !ts_image_decode(search->code->image, place, &search->instruction))
            return true;
        if (!(search->instruction.flags & TS_PADDING))
            break;
        place = ts_place_after(place, &search->instruction);
    }
    return false;
}

static bool goes_on(struct callee_search *search, struct ts_place place)
{
    return !ends_function(search, place) &&
           ts_image_decode(search->code->image, place, &search->instruction) &&
           search->instruction.transfer != TS_TRANSFER_TRAP;
}

static bool some_path_returns(struct callee_search *search, struct ts_place entry)
{
    if (path_returns(search, entry))
        return true;
    while (search->open.count || search->waiting.count) {
        struct pending_path path;
        if (search->open.count) {
            path = search->open.items[--search->open.count];
        } else {
            path = search->waiting.items[--search->waiting.count];
            /* A call of code just ahead may be a jump with a link. */
            bool may_jump = path.callee.address - path.place.address < MAX_STRAIGHT;
            if (path.place.address && !may_jump && ends_function(search, path.place))
                continue;
            const struct ts_routine *callee = ts_routine_searched(search->code, path.callee);
            if (callee && callee->kind >= TS_ROUTINE_NO_CALL)
                return true;
            if (callee && callee->never_returns)
                continue;
            if (!path.place.address ||
                (may_jump && !goes_on(search, path.place))) { /* A tail call. */
                search->pops = callee ? callee->pops : 0;
                search->saw_return = callee && callee->saw_return;
                return true;
            }
        }
        if (path_returns(search, path.place))
            return true;
    }
    return false;
}

struct ts_routine *ts_routine_searched(struct ts_code *code, struct ts_place place)
{
    struct ts_routine *routine = ts_routine_at(code, place);
    if (!routine || routine->searched || code->search_nesting == MAX_SEARCH_NESTING)
        return routine;
    size_t mark = code->scratch->used;
    struct callee_search *search = TS_NEW(code->scratch, struct callee_search, 1);
    if (!search)
        return NULL;
    search->code = code;
    routine->searched = true; /* A recursive call is taken to return. */
    code->search_nesting++;
    routine->never_returns = !some_path_returns(search, place);
    code->search_nesting--;
    ts_spend(code, search->seen.count);
    routine->pops = search->pops;
    routine->saw_return = search->saw_return;
    code->scratch->used = mark;
    return routine;
}
