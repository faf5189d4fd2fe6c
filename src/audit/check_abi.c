#include "audit/check_abi.h"

#include "audit/toolchain.h"
#include "core/flow/passes.h"
#include "core/image/elf.h"
#include "core/isa/assembler.h"

#include <elf.h>

enum { MOST_ROUNDS = 16, MOST_SEARCHES = 8, DEEPEST_HELPER = 16, UNKNOWN_MISALIGNMENT = 0xff };

/* A call, a jump to another function, or the taking of one's address. */
struct abi_call {
    uint64_t address;
    uint64_t callee; /* Its entry, or the slot that a call through the GOT reads, or 0. */
    uint16_t mode;
    uint8_t length;
    uint8_t misalignment; /* Of the callee's CFA, if this function's is aligned. */
    bool only_refers;
};

struct ts_abi_facts {
    const struct ts_function *function;
    bool is_exported, is_stale;
    struct ts_register_set left_changed;
    struct ts_step last_change;
    uint64_t exit;
    /* A bit for each misalignment of its CFA: that was tried, and that leads to a misaligned call.
     */
    uint16_t tried, misaligns;
    size_t call_count;
    struct abi_call calls[];
};

struct abi_check {
    struct ts_subject *subject;
    GHashTable *by_entry; /* -> struct ts_abi_facts */
    GHashTable *hidden;   /* The names of the symbols with hidden visibility, once needed. */
    const struct ts_abi_facts *judged; /* The exported function whose calls are being followed. */
};

static void take_changes(struct ts_abi_facts *facts, const struct ts_saves *saves)
{
    const struct ts_body *body = saves->body;
    facts->left_changed = body->switches ? (struct ts_register_set){0} : saves->left_changed;
    /* Kernel code borrows the whole vector unit from the task that it interrupts. */
    if (ts_environment_of(body->subject->image) == &ts_linux_kernel)
        facts->left_changed.vectors = 0;
    if (ts_register_set_is_empty(facts->left_changed))
        return;
    facts->last_change = *ts_saves_last_change(saves);
    facts->exit = body->walk.steps[saves->first_exit].address;
}

/* The kernel on x86 aligns only to a word. */
static bool checks_alignment(const struct ts_subject *subject)
{
    return ts_has_link_register(subject->abi) ||
           ts_environment_of(subject->image) != &ts_linux_kernel;
}

static bool passes_control(const struct ts_step *step)
{
    return step->kind == TS_STEP_CALL || (step->kind == TS_STEP_TAIL_CALL && step->destination) ||
           step->flags & TS_STEP_FALLS_OUT;
}

struct callback_search {
    struct ts_machine *machine;
    uint64_t address;
    bool found;
};

static void find_callback(void *context, struct ts_flow_node *node, const struct ts_state *state)
{
    struct callback_search *search = context;
    struct ts_machine *machine = search->machine;
    struct ts_state *after =
        node->step.address == search->address ? ts_state_create(machine) : NULL;
    if (!after)
        return;
    ts_state_copy(machine, state, after);
    ts_state_run(machine, after, node->instruction, false);
    struct ts_value callee = after->registers[TS_TEMP0];
    search->found =
        ts_is_initial(callee) || (callee.term & TS_TERM_OPAQUE && !ts_is_blurred(callee));
}

/* Whether an indirect call is of an import, or of what the caller chose. Assembly also calls its
 * own helpers through pointers that it works out. */
static bool calls_outside(const struct ts_body *body, const struct ts_step *step, uint64_t *slot)
{
    const struct ts_walk *walk = &body->walk;
    for (uint32_t i = 0; i < walk->reference_count; i++) {
        if (walk->references[i].from == step->address &&
            walk->references[i].kind == TS_REFERENCE_SLOT) {
            *slot = walk->references[i].address;
            return true;
        }
    }
    struct callback_search search = {&body->flow->machine, step->address, false};
    ts_flow_replay(body->flow, &(struct ts_observer){.context = &search, .before = find_callback});
    return search.found;
}

static struct abi_call describe_call(const struct ts_body *body, const struct ts_step *step,
                                     unsigned *searches)
{
    const struct ts_abi *abi = body->subject->abi;
    struct abi_call call = {step->address, step->destination, step->mode, step->length, 0, false};
    if (step->kind != TS_STEP_CALL) {
        call.callee = step->kind == TS_STEP_TAIL_CALL ? step->destination : ts_step_end(step);
        return call;
    }
    /* Nothing calls a function that never returns, such as _start, so its own sp is not known. */
    call.misalignment =
        step->depth == TS_DEPTH_UNKNOWN || !body->walk.confirmed ||
                step->flags & (TS_STEP_IN_PLACE | TS_STEP_AFTER_CLONE)
            ? UNKNOWN_MISALIGNMENT
            : ((uint32_t)step->depth + ts_abi_pushed_by_call(abi)) % abi->assembler->call_alignment;
    if (!call.callee && (!call.misalignment || call.misalignment == UNKNOWN_MISALIGNMENT ||
                         ++*searches > MOST_SEARCHES || !calls_outside(body, step, &call.callee)))
        call.misalignment = UNKNOWN_MISALIGNMENT;
    return call;
}

static bool is_code_address(const struct ts_body *body, const struct ts_reference *reference)
{
    const struct ts_segment *segment = ts_image_segment(body->subject->image, reference->address);
    return reference->kind == TS_REFERENCE_ADDRESS && segment && segment->executable;
}

struct ts_abi_facts *ts_abi_facts_create(const struct ts_saves *saves)
{
    const struct ts_body *body = saves->body;
    const struct ts_walk *walk = &body->walk;
    size_t count = 0;
    for (uint32_t i = 0; i < walk->step_count; i++)
        count += passes_control(&walk->steps[i]);
    for (uint32_t i = 0; i < walk->reference_count; i++)
        count += is_code_address(body, &walk->references[i]);
    struct ts_abi_facts *facts = g_malloc0(sizeof *facts + count * sizeof *facts->calls);
    const struct ts_symbol *symbol =
        ts_symbol_at(body->subject->image, body->function->entry.address);
    facts->function = body->function;
    facts->is_exported = symbol && symbol->global && !ts_has_own_convention(symbol->name);
    take_changes(facts, saves);
    /* Only an exported function can be given a callback by code that expects the ABI. */
    unsigned searches = facts->is_exported && checks_alignment(body->subject) ? 0 : MOST_SEARCHES;
    for (uint32_t i = 0; i < walk->step_count; i++)
        if (passes_control(&walk->steps[i]))
            facts->calls[facts->call_count++] = describe_call(body, &walk->steps[i], &searches);
    for (uint32_t i = 0; i < walk->reference_count; i++)
        if (is_code_address(body, &walk->references[i]))
            facts->calls[facts->call_count++] = (struct abi_call){
                .callee =
                    ts_place_of_pointer(body->subject->abi, walk->references[i].address).address,
                .misalignment = UNKNOWN_MISALIGNMENT,
                .only_refers = true};
    return facts;
}

static struct ts_abi_facts *facts_at(const struct abi_check *check, uint64_t entry)
{
    return g_hash_table_lookup(check->by_entry, &entry);
}

/* An exported function answers for itself. */
static struct ts_register_set changes_of_helper(void *context, uint64_t entry)
{
    const struct ts_abi_facts *facts = facts_at(context, entry);
    return facts && !facts->is_exported ? facts->left_changed : (struct ts_register_set){0};
}

static bool calls_stale_helper(const struct abi_check *check, const struct ts_abi_facts *facts)
{
    for (size_t i = 0; i < facts->call_count; i++) {
        const struct ts_abi_facts *callee = facts_at(check, facts->calls[i].callee);
        if (callee && callee->is_stale && !callee->is_exported && !facts->calls[i].only_refers)
            return true;
    }
    return false;
}

/* Follows again each caller of a helper that leaves more changed than the caller was told. Compiled
 * code has no such helpers, so this seldom has anything to do. */
static void spread_changes(struct abi_check *check, GPtrArray *all)
{
    bool any_stale = false;
    for (unsigned i = 0; i < all->len; i++) {
        struct ts_abi_facts *facts = all->pdata[i];
        any_stale |= facts->is_stale = !ts_register_set_is_empty(facts->left_changed);
    }
    for (unsigned round = 0; any_stale && round < MOST_ROUNDS; round++) {
        g_autoptr(GPtrArray) callers = g_ptr_array_new();
        for (unsigned i = 0; i < all->len; i++)
            if (calls_stale_helper(check, all->pdata[i]))
                g_ptr_array_add(callers, all->pdata[i]);
        for (unsigned i = 0; i < all->len; i++)
            ((struct ts_abi_facts *)all->pdata[i])->is_stale = any_stale = false;
        for (unsigned i = 0; i < callers->len; i++) {
            struct ts_abi_facts *facts = callers->pdata[i];
            struct ts_register_set before = facts->left_changed;
            g_auto(ts_body) body;
            ts_body_init(&body, check->subject, facts->function, true);
            if (!body.flow)
                continue;
            g_auto(ts_saves) saves;
            ts_saves_init(&saves, &body, &(struct ts_callee_changes){check, changes_of_helper});
            take_changes(facts, &saves);
            any_stale |= facts->is_stale = before.general != facts->left_changed.general ||
                                           before.vectors != facts->left_changed.vectors;
        }
    }
}

static const char *name_of(const struct abi_check *check, const struct ts_abi_facts *facts)
{
    const struct ts_symbol *symbol =
        ts_symbol_at(check->subject->image, facts->function->entry.address);
    return symbol ? symbol->name : "";
}

static bool is_hidden(struct abi_check *check, const struct ts_abi_facts *facts)
{
    if (!check->hidden) {
        struct ts_symbol_table table =
            ts_elf_symbol_table(ts_binary_elf(check->subject->binary), SHT_SYMTAB);
        check->hidden = g_hash_table_new(g_str_hash, g_str_equal);
        for (size_t i = 0; i < table.count; i++) {
            struct ts_elf_symbol symbol = ts_elf_symbol(check->subject->abi, &table, i);
            if (ELF64_ST_VISIBILITY(symbol.other) == STV_HIDDEN)
                g_hash_table_add(check->hidden, (char *)symbol.name);
        }
    }
    return g_hash_table_contains(check->hidden, name_of(check, facts));
}

/* Whether two names start with one library's prefix, such as x264_. */
static bool share_prefix(const char *a, const char *b)
{
    enum { SHORTEST_PREFIX = 3 };
    size_t length = strcspn(a, "_");
    return length >= SHORTEST_PREFIX && a[length] && !strncmp(a, b, length + 1);
}

/* Whether a function stores all of these registers somewhere. */
static bool stores_all(const struct abi_check *check, const struct ts_abi_facts *facts,
                       struct ts_register_set registers)
{
    g_auto(ts_body) body;
    ts_body_init(&body, check->subject, facts->function, true);
    if (!body.flow)
        return false;
    g_auto(ts_saves) saves;
    ts_saves_init(&saves, &body, NULL);
    for (uint32_t i = 0; saves.states && i < body.walk.step_count; i++)
        registers.vectors &= ~(saves.states[i].vectors.saved | saves.states[i].copied_vectors);
    for (uint32_t i = 0; i < body.flow->nodes.count; i++) {
        const struct ts_instruction *instruction = body.flow->nodes.items[i]->instruction;
        for (unsigned j = 0; instruction && j < instruction->op_count; j++)
            if (instruction->ops[j].kind == TS_OP_STORE &&
                instruction->ops[j].target < TS_MAX_REGISTERS)
                registers.general &= ~TS_BIT(instruction->ops[j].target);
    }
    return ts_register_set_is_empty(registers);
}

/* A helper is global so that a library's other assembly, or a profiler, can see it. What shows that
 * is a user in the same library which saves for it what it changes, or is a helper too. */
static bool is_helper_of(struct abi_check *check, const struct ts_abi_facts *facts,
                         const struct ts_abi_facts *user, const struct abi_call *use)
{
    bool hidden = is_hidden(check, facts);
    bool is_near = use->only_refers ? hidden && (check->subject->binary->relocatable ||
                                                 facts->left_changed.vectors)
                                    : hidden || !*name_of(check, user) ||
                                          share_prefix(name_of(check, facts), name_of(check, user));
    return is_near && user != facts &&
           ((hidden && !user->is_exported && !use->only_refers) ||
            stores_all(check, user, facts->left_changed));
}

/* True if it finds any. */
static bool find_global_helpers(struct abi_check *check, GPtrArray *all)
{
    bool any_suspect = false, found = false;
    for (unsigned i = 0; i < all->len; i++) {
        const struct ts_abi_facts *facts = all->pdata[i];
        any_suspect |= facts->is_exported && !ts_register_set_is_empty(facts->left_changed);
    }
    for (unsigned i = 0; any_suspect && i < all->len; i++) {
        const struct ts_abi_facts *user = all->pdata[i];
        for (const struct abi_call *use = user->calls; use < user->calls + user->call_count;
             use++) {
            struct ts_abi_facts *facts = facts_at(check, use->callee);
            if (facts && facts->is_exported && !ts_register_set_is_empty(facts->left_changed) &&
                is_helper_of(check, facts, user, use)) {
                facts->is_exported = false;
                found = true;
            }
        }
    }
    return found;
}

static void report_changes(const struct abi_check *check, const struct ts_abi_facts *facts,
                           GArray *findings)
{
    const struct ts_abi *abi = check->subject->abi;
    g_autoptr(GString) names = g_string_new(NULL);
    TS_EACH_BIT (reg, facts->left_changed.general)
        g_string_append_printf(names, ", %s", abi->register_names[reg]);
    TS_EACH_BIT (vector, facts->left_changed.vectors)
        g_string_append_printf(names, ", %c%u", abi->assembler->vector_letter, (unsigned)vector);
    char *detail = g_strdup_printf(
        "the function changes the callee-saved %s, and leaves at +0x%" G_GINT64_MODIFIER
        "x without restoring %s",
        names->str + strlen(", "), facts->exit - MIN(facts->exit, facts->function->entry.address),
        strchr(names->str + 1, ',') ? "them" : "it");
    ts_findings_add(findings, facts->function, TS_FINDING_ABI, facts->last_change.address, detail)
        ->shown = facts->last_change;
}

/* Whether a call goes to code in another file, or of the caller's choice, that expects the ABI. In
 * an object, an import may be a helper in the library's other assembly: NASM's f.label is one. */
static bool leaves_file(struct abi_check *check, const struct abi_call *call)
{
    struct ts_subject *subject = check->subject;
    const char *import = call->callee ? ts_image_import(subject->image, call->callee) : NULL;
    struct ts_function stub;
    if (import)
        return !ts_has_own_convention(import) && !strchr(import, '.') &&
               !(share_prefix(import, name_of(check, check->judged)) &&
                 is_hidden(check, check->judged));
    if (!call->callee || !ts_function_at(&subject->code, call->callee, &stub) || !stub.stub)
        return !call->callee;
    g_autofree char *name = ts_subject_name(subject, &stub);
    return !ts_has_own_convention(name);
}

static const struct abi_call *misaligned_call(struct abi_check *check,
                                              const struct ts_abi_facts *facts, unsigned own,
                                              unsigned depth);

static bool misaligns(struct abi_check *check, struct ts_abi_facts *facts, unsigned own,
                      unsigned depth)
{
    if (!(facts->tried & TS_BIT(own)) && depth < DEEPEST_HELPER) {
        facts->tried |= TS_BIT(own);
        facts->misaligns |= misaligned_call(check, facts, own, depth + 1) ? TS_BIT(own) : 0;
    }
    return facts->misaligns & TS_BIT(own);
}

/* Compilers leave sp unaligned for a callee that they have seen not to care. So a call counts only
 * if it leads out of the file. `own` is how far the function's CFA is from aligned. */
static const struct abi_call *misaligned_call(struct abi_check *check,
                                              const struct ts_abi_facts *facts, unsigned own,
                                              unsigned depth)
{
    for (const struct abi_call *call = facts->calls; call < facts->calls + facts->call_count;
         call++) {
        if (call->misalignment == UNKNOWN_MISALIGNMENT)
            continue;
        unsigned total =
            (own + call->misalignment) % check->subject->abi->assembler->call_alignment;
        struct ts_abi_facts *callee = facts_at(check, call->callee);
        if (total && leaves_file(check, call))
            return call;
        /* A linked file has the compiler's helpers too, and ARM's call raise() as they please. */
        bool is_own_helper = callee && !callee->is_exported && check->subject->binary->relocatable;
        if (callee && (total || is_own_helper) && misaligns(check, callee, total, depth))
            return call;
    }
    return NULL;
}

static void report_misalignment(struct abi_check *check, const struct ts_abi_facts *facts,
                                GArray *findings)
{
    check->judged = facts;
    const struct abi_call *call = misaligned_call(check, facts, 0, 0);
    if (!call)
        return;
    unsigned alignment = check->subject->abi->assembler->call_alignment;
    char *detail =
        call->misalignment
            ? g_strdup_printf("the stack pointer is %u bytes below a multiple of %u, which the ABI "
                              "needs at a call",
                              call->misalignment, alignment)
            : g_strdup_printf("the callee goes on to call with a stack pointer that is not a "
                              "multiple of %u",
                              alignment);
    ts_findings_add(findings, facts->function, TS_FINDING_ABI, call->address, detail)->shown =
        (struct ts_step){.address = call->address,
                         .destination = call->callee,
                         .mode = call->mode,
                         .length = call->length};
}

void ts_check_abi(struct ts_subject *subject, GPtrArray *facts, GArray *findings)
{
    if (subject->image->runtime_rule) /* Go has a convention of its own. */
        return;
    g_autoptr(GHashTable) by_entry = g_hash_table_new(g_int64_hash, g_int64_equal);
    for (unsigned i = 0; i < facts->len; i++) {
        struct ts_abi_facts *each = facts->pdata[i];
        g_hash_table_insert(by_entry, (void *)&each->function->entry.address, each);
    }
    struct abi_check check = {subject, by_entry, NULL, NULL};
    unsigned round = 0;
    do
        spread_changes(&check, facts);
    while (++round < MOST_ROUNDS && find_global_helpers(&check, facts));
    for (unsigned i = 0; i < facts->len; i++) {
        const struct ts_abi_facts *each = facts->pdata[i];
        if (each->is_exported && !ts_register_set_is_empty(each->left_changed))
            report_changes(&check, each, findings);
        if (each->is_exported && checks_alignment(subject))
            report_misalignment(&check, each, findings);
    }
    g_clear_pointer(&check.hidden, g_hash_table_unref);
}
