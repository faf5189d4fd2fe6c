#include "audit/subject.h"

#include "base/progress.h"
#include "core/base/sort.h"
#include "core/flow/callees.h"
#include "core/isa/assembler.h"
#include "core/values/derive.h"

/* Real files take 1 or 2 for a byte. */
enum { SPARE_EFFORT = 6000000, EFFORT_FOR_A_BYTE = 8 };

struct ts_subject *ts_subject_create(const struct ts_binary *binary)
{
    struct ts_subject *subject = g_new0(struct ts_subject, 1);
    subject->binary = binary;
    subject->image = &binary->image;
    subject->abi = binary->image.abi;
    subject->adopters = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, g_free);
    ts_arenas_init(&subject->arenas);
    ts_code_init(&subject->code, subject->image, &subject->arenas.cache, &subject->arenas.scratch);
    subject->code.only_site = &subject->site;
    subject->code.most_effort = SPARE_EFFORT;
    for (unsigned i = 0; i < binary->image.segment_count; i++)
        if (binary->image.segments[i].executable)
            subject->code.most_effort += EFFORT_FOR_A_BYTE * binary->image.segments[i].size;
    return subject;
}

void ts_subject_destroy(struct ts_subject *subject)
{
    if (!subject)
        return;
    g_clear_pointer(&subject->functions, g_array_unref);
    g_hash_table_unref(subject->adopters);
    ts_arenas_deinit(&subject->arenas);
    g_free(subject);
}

bool ts_subject_check_whole(const struct ts_subject *subject, GError **error)
{
    const char *path = subject->binary->path;
    if (subject->code.effort > subject->code.most_effort)
        return ts_fail(error,
                       "%s: its code is too tangled to follow as a whole; \"truestack rules\" and "
                       "\"truestack functions\" may still manage one function by name",
                       path);
    return !subject->arenas.cache.exhausted ||
           ts_fail(error, "%s: has more functions than the analysis has memory for", path);
}

const struct ts_function *ts_subject_functions(struct ts_subject *subject, size_t *count)
{
    if (!subject->functions) {
        subject->functions = g_array_sized_new(FALSE, FALSE, sizeof(struct ts_function), 1);
        struct ts_function function;
        for (uint64_t cursor = 0; ts_function_next(&subject->code, &cursor, &function);)
            if (ts_range_holds(function.part, function.entry.address))
                g_array_append_val(subject->functions, function);
    }
    *count = subject->functions->len;
    return (const void *)subject->functions->data;
}

char *ts_subject_name(struct ts_subject *subject, const struct ts_function *function)
{
    const struct ts_symbol *symbol = ts_symbol_at(subject->image, function->entry.address);
    if (symbol && !function->stub && !ts_is_mangled(symbol->name))
        return g_strndup(symbol->name, 1 + strcspn(symbol->name + 1, "@"));
    return ts_name_of(subject->binary, &subject->code, function).text;
}

/* Code that no certain entry claims, such as a nameless cold part, goes to the first to run it. */
static bool owns(struct ts_subject *subject, const struct ts_function *function,
                 const struct ts_function *holder)
{
    uint64_t entry = function->entry.address, key = holder->entry.address;
    if (key == entry || holder->certain || holder->stub || !function->certain)
        return key == entry;
    const uint64_t *adopter = g_hash_table_lookup(subject->adopters, &key);
    if (!adopter)
        g_hash_table_insert(subject->adopters, g_memdup2(&key, sizeof key),
                            g_memdup2(&entry, sizeof entry));
    return !adopter || *adopter == entry;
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

static void keep_own_steps(struct ts_subject *subject, struct ts_body *body)
{
    struct ts_step *steps = (void *)body->steps->data;
    struct ts_function holder = {.part = body->function->body};
    bool owned = true;
    unsigned kept = 0;
    for (unsigned i = 0; i < body->steps->len; i++) {
        if (!ts_range_holds(holder.part, steps[i].address))
            owned = !ts_function_at(&subject->code, steps[i].address, &holder) ||
                    owns(subject, body->function, &holder);
        body->incomplete |= steps[i].kind == TS_STEP_LOST_JUMP ||
                            (steps[i].kind == TS_STEP_TAIL_CALL && !steps[i].destination);
        body->switches |= steps[i].kind == TS_STEP_SWITCH;
        if (owned)
            steps[kept++] = steps[i];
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
                  const struct ts_function *function)
{
    *body = (struct ts_body){.function = function,
                             .steps = g_array_new(FALSE, FALSE, sizeof(struct ts_step))};
    size_t mark = subject->code.scratch->used;
    struct ts_walk walk;
    if (ts_walk_function(&subject->code, function, &walk)) {
        g_array_append_vals(body->steps, walk.steps, walk.step_count);
        body->proved = !walk.contradicted && (function->certain || walk.confirmed) &&
                       !calls_absent_save_routine(subject, &walk);
        const struct ts_symbol *symbol = ts_symbol_at(subject->image, function->entry.address);
        body->may_be_data =
            !symbol && function->source == TS_FROM_CODE && !reads_as_code(subject, function, &walk);
        body->deepest = (int32_t)walk.frame_size;
        body->incomplete = walk.undecodable;
    }
    subject->code.scratch->used = mark;
    subject->code.scratch->exhausted = false;
    keep_own_steps(subject, body);
    body->proved &= body->steps->len > 0;
}

/* A rule that holds whoever the caller is, and that no table gave. */
static const struct ts_rule *rule_from_code(struct ts_subject *subject, struct ts_place place)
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

static void fill_gap(struct ts_subject *subject, struct ts_place place, uint64_t end, GArray *steps)
{
    struct ts_instruction instruction;
    const struct ts_rule *carried = NULL;
    for (; place.address < end && !subject->arenas.cache.exhausted &&
           ts_image_decode(subject->image, place, &instruction) &&
           instruction.length <= end - place.address;
         place = (struct ts_place){place.address + instruction.length, instruction.next_mode}) {
        struct ts_step step = {.address = place.address,
                               .mode = place.mode,
                               .length = instruction.length,
                               .rule = rule_from_code(subject, place),
                               .depth = TS_DEPTH_UNKNOWN,
                               .kind = instruction.transfer ? TS_STEP_LOST_JUMP : TS_STEP_PLAIN};
        step.rule = step.rule ? step.rule : carried;
        carried = rule_after(subject->abi, step.rule, &instruction);
        if (step.rule || !(instruction.flags & TS_PADDING))
            g_array_append_val(steps, step);
    }
}

void ts_body_add_unreached(struct ts_body *body, struct ts_subject *subject)
{
    struct ts_range range = body->function->body;
    GArray *steps = g_array_new(FALSE, FALSE, sizeof(struct ts_step));
    struct ts_place next = {range.start, body->function->entry.mode};
    for (unsigned i = 0; i < body->steps->len; i++) {
        const struct ts_step *step = ts_body_step(body, i);
        fill_gap(subject, next, MIN(step->address, range.end), steps);
        g_array_append_val(steps, *step);
        if (ts_step_end(step) > next.address)
            next = (struct ts_place){ts_step_end(step), step->mode & TS_MODE_POINTER_BIT};
    }
    fill_gap(subject, next, range.end, steps);
    g_array_unref(body->steps);
    body->steps = steps;
}

void ts_body_deinit(struct ts_body *body)
{
    g_clear_pointer(&body->steps, g_array_unref);
}

void ts_subject_visit(struct ts_subject *subject,
                      void (*visit)(void *context, struct ts_body *body), void *context)
{
    size_t count, done = 0;
    const struct ts_function *functions = ts_subject_functions(subject, &count);
    for (int certain = true; certain >= false; certain--) {
        for (const struct ts_function *function = functions;
             function < functions + count && !subject->arenas.cache.exhausted; function++) {
            if (function->certain != certain ||
                g_hash_table_contains(subject->adopters, &function->entry.address))
                continue;
            ts_progress("Following the code", done++, count);
            g_auto(ts_body) body;
            ts_body_init(&body, subject, function);
            visit(context, &body);
        }
    }
    ts_progress_clear();
}

size_t ts_body_find(const struct ts_body *body, uint64_t address)
{
    size_t count =
        ts_count_up_to(body->steps->data, body->steps->len, sizeof(struct ts_step), address);
    return count && ts_body_step(body, count - 1)->address == address ? count - 1 : SIZE_MAX;
}

bool ts_step_goes_on(const struct ts_step *step)
{
    return step->flags & TS_STEP_CONDITIONAL || step->kind == TS_STEP_PLAIN ||
           (step->kind == TS_STEP_CALL && !(step->flags & TS_STEP_NO_RETURN));
}
