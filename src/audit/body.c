#include "audit/body.h"

#include "core/base/sort.h"
#include "core/flow/entry_flow.h"
#include "core/isa/assembler.h"
#include "core/values/derive.h"

/* Code that no certain entry claims, such as a nameless cold part, goes to the first to run it. */
static bool owns(struct ts_body *body, const struct ts_function *holder)
{
    struct ts_subject *subject = body->subject;
    const struct ts_function *function = body->function;
    uint64_t entry = function->entry.address, key = holder->entry.address;
    if (key == entry || holder->certain || holder->stub || !function->certain)
        return key == entry;
    if (subject->defers_adoption)
        return body->must_wait = true;
    const uint64_t *adopter = g_hash_table_lookup(subject->adopters, &key);
    if (!adopter)
        g_hash_table_insert(subject->adopters, g_memdup2(&key, sizeof key),
                            g_memdup2(&entry, sizeof entry));
    return !adopter || *adopter == entry || subject->shares_adopted;
}

/* In an object file, what such a routine does to the frame cannot be read. */
static bool calls_absent_save_routine(const struct ts_subject *subject, const struct ts_walk *walk)
{
    const char *prefix = subject->abi->assembler->save_routines;
    for (uint32_t i = 0; prefix && subject->binary->relocatable && i < walk->step_count; i++) {
        const char *name = ts_image_import(subject->image, walk->steps[i].destination);
        if (name && g_str_has_prefix(name, prefix))
            return true;
    }
    return false;
}

static void keep_own_steps(struct ts_body *body)
{
    struct ts_subject *subject = body->subject;
    struct ts_step *steps = (void *)body->steps->data;
    struct ts_function holder = {.part = body->function->body};
    bool owned = true;
    unsigned kept = 0;
    for (unsigned i = 0; i < body->steps->len; i++) {
        if (!ts_range_holds(holder.part, steps[i].address))
            owned =
                !ts_function_at(&subject->code, steps[i].address, &holder) || owns(body, &holder);
        body->incomplete |= steps[i].kind == TS_STEP_LOST_JUMP ||
                            (steps[i].kind == TS_STEP_TAIL_CALL && !steps[i].destination);
        body->switches |= steps[i].kind == TS_STEP_SWITCH;
        if (owned)
            steps[kept++] = steps[i];
        else
            g_array_append_val(body->visited, steps[i]);
    }
    g_array_set_size(body->steps, kept);
}

/* Assembly keeps tables among its code, and almost any bytes decode as something. So this wants
 * every path to make sense, and the code to do what chance seldom does: call a function, or run for
 * a while and return by the ABI. */
static bool reads_as_code(struct ts_subject *subject, const struct ts_function *function,
                          const struct ts_walk *walk)
{
    enum { SHORTEST_LEAF = 8 };
    const struct ts_abi *abi = subject->abi;
    bool calls = false;
    for (const struct ts_step *step = walk->steps; step < walk->steps + walk->step_count; step++) {
        struct ts_code_range section;
        uint64_t to = step->destination;
        bool runs_out = step->kind == TS_STEP_PLAIN && ts_step_end(step) >= function->body.end &&
                        step->address < function->body.end;
        if (runs_out || (to && !ts_image_code_range(subject->image, to, &section) &&
                         !ts_image_import(subject->image, to)))
            return false;
        bool leaves = step->kind == TS_STEP_CALL ||
                      (step->kind == TS_STEP_TAIL_CALL && !(step->flags & TS_STEP_CONDITIONAL));
        calls |= leaves && to && ts_function_starts_at(&subject->code, to);
    }
    bool returns_well = walk->confirmed && !(abi->preserved & ~walk->summary.kept) &&
                        (!walk->summary.pops || abi->callee_may_pop);
    if (function->among_data)
        return !walk->undecodable && returns_well && walk->frame_size && calls;
    return !walk->undecodable && (calls || (returns_well && walk->step_count >= SHORTEST_LEAF));
}

void ts_body_init(struct ts_body *body, struct ts_subject *subject,
                  const struct ts_function *function, bool check_callees)
{
    struct ts_code *code = &subject->code;
    *body = (struct ts_body){.subject = subject,
                             .function = function,
                             .steps = g_array_new(FALSE, FALSE, sizeof(struct ts_step)),
                             .visited = g_array_new(FALSE, FALSE, sizeof(struct ts_step)),
                             .scratch_mark = code->scratch->used};
    struct ts_walk_request request = ts_request_for(code, function->entry, function->body);
    request.want_rules = true;
    request.check_callees = check_callees;
    const struct ts_walk *walk = &body->walk;
    if (!ts_walk_keeping_flow(code, &request, &body->walk, &body->flow)) {
        body->flow = NULL;
        body->walk = (struct ts_walk){0};
        code->scratch->used = body->scratch_mark;
        code->scratch->exhausted = false;
        return;
    }
    g_array_append_vals(body->steps, walk->steps, walk->step_count);
    body->may_be_data = function->source == TS_FROM_CODE &&
                        !ts_symbol_at(subject->image, function->entry.address) &&
                        !reads_as_code(subject, function, walk);
    body->deepest = (int32_t)walk->frame_size;
    body->incomplete = walk->undecodable;
    keep_own_steps(body);
    body->proved = body->steps->len && !walk->contradicted &&
                   (function->certain || walk->confirmed) &&
                   !calls_absent_save_routine(subject, walk);
}

const struct ts_rule *ts_rule_from_code(struct ts_subject *subject, struct ts_place place)
{
    const struct ts_site *site =
        ts_site_at(&subject->code, (struct ts_pc){.address = place.address}, place.mode);
    return site && site->rule &&
                   (site->rule->source == TS_FROM_ENTRY || site->rule->source == TS_FROM_RETURNS) &&
                   !site->needs_proof
               ? site->rule
               : NULL;
}

/* The rule for the next instruction, if this one goes on to it and leaves the frame alone. */
static const struct ts_rule *rule_after(const struct ts_abi *abi, const struct ts_rule *rule,
                                        const struct ts_instruction *instruction)
{
    bool goes_on = !instruction->transfer || (instruction->transfer == TS_TRANSFER_JUMP &&
                                              instruction->condition != TS_ALWAYS);
    return rule && goes_on &&
                   !(ts_registers_written(instruction) &
                     (ts_rule_inputs(rule) | (rule->same & abi->preserved)))
               ? rule
               : NULL;
}

/* A helper that is told where else to go on does so with the frame that its caller has at the call:
 *
 *     adr r9, 1f;  bl helper;  ...  bx ip;  1: ...  bx ip
 */
static const struct ts_rule *rule_of_continuation(const struct ts_body *body, uint64_t address)
{
    enum { MOST_BETWEEN = 4 };
    const struct ts_walk *walk = &body->walk;
    for (uint32_t i = 0; body->proved && i < walk->reference_count; i++) {
        struct ts_reference reference = walk->references[i];
        if (reference.kind != TS_REFERENCE_ADDRESS ||
            ts_place_of_pointer(body->subject->abi, reference.address).address != address)
            continue;
        size_t from = ts_body_find_walked(body, reference.from);
        for (size_t at = from; at < walk->step_count && at - from <= MOST_BETWEEN; at++)
            if (walk->steps[at].kind == TS_STEP_CALL)
                return walk->steps[at].rule;
    }
    return NULL;
}

static void fill_gap(const struct ts_body *body, struct ts_place place, uint64_t end, GArray *steps)
{
    struct ts_subject *subject = body->subject;
    struct ts_instruction instruction;
    const struct ts_rule *carried = NULL;
    bool is_after_transfer = true;
    for (; place.address < end && !subject->arenas.cache.exhausted &&
           ts_image_decode(subject->image, place, &instruction) &&
           instruction.length <= end - place.address;
         place = (struct ts_place){place.address + instruction.length, instruction.next_mode}) {
        struct ts_step step = {.address = place.address,
                               .mode = place.mode,
                               .length = instruction.length,
                               .rule = ts_rule_from_code(subject, place),
                               .depth = TS_DEPTH_UNKNOWN,
                               .kind = instruction.transfer ? TS_STEP_LOST_JUMP : TS_STEP_PLAIN};
        step.rule = step.rule ? step.rule : carried;
        if (!step.rule && is_after_transfer)
            step.rule = rule_of_continuation(body, place.address);
        is_after_transfer = instruction.transfer;
        carried = rule_after(subject->abi, step.rule, &instruction);
        if (step.rule || !(instruction.flags & TS_PADDING))
            g_array_append_val(steps, step);
    }
}

void ts_body_add_unreached(struct ts_body *body)
{
    struct ts_range range = body->function->body;
    GArray *steps = g_array_new(FALSE, FALSE, sizeof(struct ts_step));
    struct ts_place next = {range.start, body->function->entry.mode};
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        fill_gap(body, next, MIN(step->address, range.end), steps);
        g_array_append_val(steps, *step);
        if (ts_step_end(step) > next.address)
            next = (struct ts_place){ts_step_end(step), step->mode & TS_MODE_POINTER_BIT};
    }
    fill_gap(body, next, range.end, steps);
    g_array_unref(body->steps);
    body->steps = steps;
}

void ts_body_deinit(struct ts_body *body)
{
    g_clear_pointer(&body->steps, g_array_unref);
    g_clear_pointer(&body->visited, g_array_unref);
    body->subject->code.scratch->used = body->scratch_mark;
    body->subject->code.scratch->exhausted = false;
}

static size_t find_step(const struct ts_step *steps, size_t count, uint64_t address)
{
    count = ts_count_up_to(steps, count, sizeof *steps, address);
    return count && steps[count - 1].address == address ? count - 1 : SIZE_MAX;
}

size_t ts_body_find_walked(const struct ts_body *body, uint64_t address)
{
    return find_step(body->walk.steps, body->walk.step_count, address);
}

size_t ts_body_find(const struct ts_body *body, uint64_t address)
{
    return find_step((const void *)body->steps->data, body->steps->len, address);
}

bool ts_step_goes_on(const struct ts_step *step)
{
    return step->flags & TS_STEP_CONDITIONAL || step->kind == TS_STEP_PLAIN ||
           (step->kind == TS_STEP_CALL && !(step->flags & TS_STEP_NO_RETURN));
}
