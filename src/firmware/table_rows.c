#include "firmware/table_rows.h"

#include "base/sort.h"
#include "core/flow/callees.h"
#include "core/isa/bare_metal.h"
#include "core/isa/riscv.h"
#include "firmware/target/truestack_walker.h"

struct table_instruction {
    struct ts_place place;
    uint8_t length;
    bool is_call;
    const struct ts_rule *rule; /* Or NULL. */
    uint64_t function;
};

/* What the walks of all functions find. */
struct table_survey {
    struct ts_firmware *firmware;
    GArray *instructions;
    GHashTable *literals; /* The halfwords of pools and tables. */
    GHashTable *entries;  /* Of functions. The value says whether it returns. */
    GHashTable *called, *pointed_to;
    GHashTable *tasks; /* The entries for which ts_may_start_task holds. */
};

static void note_pointer(struct table_survey *survey, uint64_t pointer)
{
    const struct ts_image *image = survey->firmware->code.image;
    struct ts_place place = ts_place_of_pointer(image->abi, pointer);
    struct ts_code_range range;
    if (place.mode == image->abi->has_modes && ts_image_code_range(image, place.address, &range))
        g_hash_table_add(survey->pointed_to, GUINT_TO_POINTER(place.address));
}

static void note_reference(struct table_survey *survey, const struct ts_reference *reference)
{
    const struct ts_image *image = survey->firmware->code.image;
    struct ts_code_range range;
    uint64_t word;
    if (!ts_image_code_range(image, reference->address, &range))
        return;
    if (reference->kind == TS_REFERENCE_ADDRESS)
        note_pointer(survey, reference->address);
    else if (reference->size == 4 && ts_image_read(image, reference->address, 4, &word))
        note_pointer(survey, word);
    for (uint64_t at = reference->address & ~1U;
         reference->kind != TS_REFERENCE_ADDRESS && at < reference->address + reference->size;
         at += 2)
        g_hash_table_add(survey->literals, GUINT_TO_POINTER(at));
}

static void survey_function(struct table_survey *survey, const struct ts_function *function)
{
    struct ts_code *code = &survey->firmware->code;
    size_t mark = code->scratch->used;
    struct ts_walk walk;
    if (ts_walk_function(code, function, &walk)) {
        g_hash_table_insert(survey->entries, GUINT_TO_POINTER(function->entry.address),
                            GUINT_TO_POINTER(walk.summary.returns));
        for (const struct ts_step *step = walk.steps; step < walk.steps + walk.step_count; step++) {
            struct table_instruction instruction = {{step->address, step->mode},
                                                    step->length,
                                                    .is_call = step->kind == TS_STEP_CALL,
                                                    .function = function->entry.address};
            g_array_append_val(survey->instructions, instruction);
            if (instruction.is_call)
                g_hash_table_add(survey->called, GUINT_TO_POINTER(step->destination));
        }
        for (uint32_t i = 0; i < walk.reference_count; i++)
            note_reference(survey, &walk.references[i]);
    }
    code->scratch->used = mark;
    if (ts_may_start_task(survey->firmware, function->entry.address))
        g_hash_table_add(survey->tasks, GUINT_TO_POINTER(function->entry.address));
}

static int compare_instructions(const void *a, const void *b)
{
    const struct table_instruction *x = a, *y = b;
    if (x->place.address != y->place.address)
        return x->place.address > y->place.address ? 1 : -1;
    return y->is_call - x->is_call;
}

static void survey_all(struct table_survey *survey)
{
    struct ts_firmware *firmware = survey->firmware;
    struct ts_function function;
    for (uint64_t cursor = 0; ts_function_next(&firmware->code, &cursor, &function);)
        if (!g_hash_table_contains(survey->entries, GUINT_TO_POINTER(function.entry.address)))
            survey_function(survey, &function);
    /* A callee that has been taken for part of another function. */
    g_autoptr(GList) callees = g_hash_table_get_keys(survey->called);
    for (const GList *each = callees; each; each = each->next) {
        function =
            (struct ts_function){.entry = {GPOINTER_TO_UINT(each->data), firmware->abi->has_modes}};
        if (each->data && !g_hash_table_contains(survey->entries, each->data))
            survey_function(survey, &function);
    }
    for (guint i = 0; i < firmware->handler_rows->len; i++) {
        const struct ts_handler_row *row =
            &g_array_index(firmware->handler_rows, struct ts_handler_row, i);
        struct table_instruction instruction = {
            {row->address, firmware->abi->has_modes}, row->length, .is_call = row->is_call};
        g_array_append_val(survey->instructions, instruction);
    }
    g_array_sort(survey->instructions, compare_instructions);
}

/* A function whose address the code takes, or that neither is called nor returns. */
static bool may_be_task_exit(const struct table_survey *survey, uint64_t address)
{
    struct ts_firmware *firmware = survey->firmware;
    void *returns;
    bool is_pointed_to = g_hash_table_contains(survey->pointed_to, GUINT_TO_POINTER(address));
    if (g_hash_table_lookup_extended(survey->entries, GUINT_TO_POINTER(address), NULL, &returns))
        return is_pointed_to ||
               (!returns && !g_hash_table_contains(survey->called, GUINT_TO_POINTER(address)));
    const struct ts_site *site =
        is_pointed_to
            ? ts_site_at(&firmware->code, (struct ts_pc){address, true}, firmware->abi->has_modes)
            : NULL;
    return site && site->starts_coroutine;
}

/* The walker makes no step check, so a rule that needs one is left out. A call's rule serves while
 * the callee runs, when the link that it wrote is no longer the return address. */
static const struct ts_rule *rule_of(const struct table_survey *survey,
                                     const struct table_instruction *each)
{
    struct ts_code *code = &survey->firmware->code;
    uint64_t next = each->place.address + each->length;
    struct ts_pc pc = {each->is_call ? next : each->place.address, each->is_call};
    const struct ts_site *site = ts_site_at(code, pc, each->place.mode & TS_MODE_POINTER_BIT);
    struct ts_instruction call;
    if (!site || !site->rule || site->needs_proof)
        return NULL;
    uint64_t inputs =
        ts_expression_inputs(&site->rule->cfa) | ts_expression_inputs(&site->rule->return_address);
    if (each->is_call && (!ts_image_decode(code->image, each->place, &call) ||
                          inputs & ts_registers_written(&call) || may_be_task_exit(survey, next)))
        return NULL;
    return site->rule;
}

static void count_uses(const struct ts_expression *expression, unsigned weight, uint64_t *uses)
{
    TS_EACH_BIT (reg, ts_expression_inputs(expression))
        uses[reg] += weight;
}

/* The registers that callees save and that rules need during calls: a frame pointer, and perhaps
 * the one in which a handler keeps mepc. Following none makes the table smaller. */
static uint32_t choose_followed(const struct table_survey *survey)
{
    const struct ts_firmware *firmware = survey->firmware;
    uint64_t uses[TS_MAX_REGISTERS] = {0};
    for (guint i = 0; i < survey->instructions->len; i++) {
        const struct table_instruction *each =
            &g_array_index(survey->instructions, struct table_instruction, i);
        const struct ts_handler_row *row =
            ts_handler_row_at(firmware->handler_rows, each->place.address);
        if (row && row->rule_count) {
            count_uses(&row->rules[0].registers[firmware->abi->sp], row->is_call, uses);
            count_uses(&row->rules[0].pc, row->is_call, uses);
            TS_EACH_BIT (reg, ts_system_registers(firmware->abi))
                count_uses(&row->rules[0].registers[reg], row->is_call, uses);
        } else if (each->rule) {
            count_uses(&each->rule->cfa, 1 + each->is_call, uses);
            count_uses(&each->rule->return_address, each->is_call, uses);
        }
    }
    uint64_t saved = firmware->abi->preserved &
                     (ts_is_cortex_m(firmware->abi) ? UINT64_MAX : ~TS_BITS(0, TS_RISCV_TP));
    uint32_t followed = 0;
    for (unsigned i = 0; i < TRUESTACK_MOST_FOLLOWED; i++) {
        unsigned best = 0;
        uses[best] = 0;
        TS_EACH_BIT (reg, saved)
            best = uses[reg] > uses[best] ? (unsigned)reg : best;
        followed |= best << 8 * i;
        uses[best] = 0;
    }
    return followed;
}

/* Whether nothing runs from `start` to `end`. */
static bool is_filler(const struct table_survey *survey, uint64_t start, uint64_t end)
{
    const struct ts_image *image = survey->firmware->code.image;
    struct ts_code_range range;
    struct ts_instruction instruction;
    if (!ts_image_code_range(image, start, &range) || end > range.end)
        return false;
    while (start < end) {
        if (g_hash_table_contains(survey->literals, GUINT_TO_POINTER(start)))
            start += 2;
        else if (ts_image_decode(image, (struct ts_place){start, image->abi->has_modes},
                                 &instruction) &&
                 instruction.flags & TS_PADDING)
            start += instruction.length;
        else
            return false;
    }
    return true;
}

/* Linking the table in moves data, which changes the instructions that hold addresses. */
static bool holds_no_address(const struct ts_image *image, struct ts_place place)
{
    struct ts_instruction instruction;
    if (!ts_image_decode(image, place, &instruction))
        return false;
    return instruction.transfer || (instruction.op_count && instruction.ops[0].a == image->abi->sp);
}

/* A pool or padding joins the row after it, so that each row ends with an instruction. */
static void add_instruction(struct ts_table_rows *out, const struct table_survey *survey,
                            const struct table_instruction *each, uint32_t rule)
{
    struct ts_table_row *last =
        out->rows->len ? &g_array_index(out->rows, struct ts_table_row, out->rows->len - 1) : NULL;
    struct ts_table_row row = {(uint32_t)each->place.address,
                               (uint32_t)each->place.address + each->length, rule,
                               rule & TRUESTACK_RULE_PACKED &&
                                   holds_no_address(survey->firmware->code.image, each->place)};
    if (last && row.start < last->end)
        return;
    if (last && (row.start == last->end || is_filler(survey, last->end, row.start)))
        row.start = last->end;
    if (last && row.start == last->end && last->rule == rule) {
        row.start = last->start;
        *last = row;
    } else {
        g_array_append_val(out->rows, row);
    }
}

/* A task's entry, to which a scheduler may give the return address 0. */
static bool may_be_first(const struct table_survey *survey, uint64_t function)
{
    return !g_hash_table_contains(survey->called, GUINT_TO_POINTER(function)) &&
           g_hash_table_contains(survey->tasks, GUINT_TO_POINTER(function));
}

static void find_rows(struct ts_table_rows *out, const struct table_survey *survey)
{
    const struct ts_firmware *firmware = survey->firmware;
    struct table_instruction *first = (struct table_instruction *)survey->instructions->data;
    for (guint i = 0; i < survey->instructions->len; i++)
        first[i].rule = rule_of(survey, &first[i]);
    ts_rule_packer_init(&out->packer, firmware->abi, choose_followed(survey));
    for (guint i = 0; i < survey->instructions->len; i++) {
        const struct table_instruction *each = &first[i];
        uint32_t address = (uint32_t)each->place.address;
        const struct ts_handler_row *handler = ts_handler_row_at(firmware->handler_rows, address);
        if (i && address == each[-1].place.address)
            continue;
        uint32_t rule = handler      ? ts_pack_handler_row(&out->packer, handler)
                        : each->rule ? ts_pack_rule(&out->packer, each->rule)
                                     : TRUESTACK_RULE_NONE;
        if (rule & TRUESTACK_RULE_PACKED && may_be_first(survey, each->function))
            rule |= TRUESTACK_RULE_MAY_BE_FIRST;
        add_instruction(out, survey, each, rule);
    }
}

static void append_address(void *address, void *value G_GNUC_UNUSED, void *addresses)
{
    uint64_t key = GPOINTER_TO_UINT(address);
    g_array_append_val(addresses, key);
}

static void find_exits(GArray *exits, const struct table_survey *survey)
{
    g_autoptr(GArray) candidates = g_array_new(false, false, sizeof(uint64_t));
    g_hash_table_foreach(survey->entries, append_address, candidates);
    g_hash_table_foreach(survey->pointed_to, append_address, candidates);
    ts_sort_array(candidates);
    for (guint i = 0; i < candidates->len; i++) {
        uint32_t address = (uint32_t)g_array_index(candidates, uint64_t, i);
        if ((!i || g_array_index(candidates, uint64_t, i - 1) != address) &&
            may_be_task_exit(survey, address))
            g_array_append_val(exits, address);
    }
}

void ts_table_rows_init(struct ts_table_rows *out, struct ts_firmware *firmware)
{
    g_autoptr(GArray) instructions = g_array_new(false, false, sizeof(struct table_instruction));
    g_autoptr(GHashTable) literals = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) entries = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) called = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) pointed_to = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) tasks = g_hash_table_new(NULL, NULL);
    struct table_survey survey = {firmware, instructions, literals, entries,
                                  called,   pointed_to,   tasks};
    out->rows = g_array_new(false, false, sizeof(struct ts_table_row));
    out->exits = g_array_new(false, false, sizeof(uint32_t));
    survey_all(&survey);
    find_rows(out, &survey);
    find_exits(out->exits, &survey);
}

void ts_table_rows_deinit(struct ts_table_rows *rows)
{
    ts_rule_packer_deinit(&rows->packer);
    g_array_unref(rows->rows);
    g_array_unref(rows->exits);
}
