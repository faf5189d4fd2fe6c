#include "trace/totals.h"

#include "runtimes/jit_names.h"
#include "space/mapped_files.h"
#include "symbols/demangle.h"

#include <inttypes.h>

enum { WORD = sizeof(uint64_t), FIRST_CELL = sizeof(struct ts_counters) };

void ts_totals_init(struct ts_totals *totals, const struct ts_code_table *code,
                    const struct ts_arc_table *table)
{
    *totals = (struct ts_totals){code, table, g_array_new(false, true, WORD),
                                 g_array_new(false, true, WORD)};
}

void ts_totals_deinit(struct ts_totals *totals)
{
    g_clear_pointer(&totals->code_cells, g_array_unref);
    g_clear_pointer(&totals->table_cells, g_array_unref);
}

/* NULL unless `size` bytes from the cell on are in the totals. */
static void *total_at(const struct ts_totals *totals, uint32_t cell, size_t size)
{
    uint32_t table_cells = totals->code->layout.table_cells;
    const GArray *cells = cell < table_cells ? totals->code_cells : totals->table_cells;
    uint64_t offset = (uint64_t)cell - (cell < table_cells ? FIRST_CELL : table_cells);
    bool inside = cell >= FIRST_CELL && cell % WORD == 0 && offset + size <= cells->len * WORD;
    return inside ? cells->data + offset : NULL;
}

static uint64_t count_at(const struct ts_totals *totals, uint32_t cell)
{
    const uint64_t *count = total_at(totals, cell, WORD);
    return count ? *count : 0;
}

static void add_words(GArray *sum, const uint64_t *words, size_t count, uint64_t factor)
{
    g_array_set_size(sum, MAX(sum->len, count));
    for (size_t i = 0; i < count; i++)
        g_array_index(sum, uint64_t, i) += factor * words[i];
}

static void add_totals(struct ts_totals *totals, const struct ts_totals *other, uint64_t factor)
{
    add_words(totals->code_cells, (void *)other->code_cells->data, other->code_cells->len, factor);
    add_words(totals->table_cells, (void *)other->table_cells->data, other->table_cells->len,
              factor);
}

/* Completes the blocks' counts, and returns how many instructions they come to. */
static uint64_t sum_blocks(const struct ts_totals *totals)
{
    uint64_t instructions = 0;
    for (uint32_t i = totals->code->blocks->len; --i;) {
        const struct ts_counted_block *block = ts_counted_block(totals->code, i);
        uint64_t runs = count_at(totals, block->cell);
        if (runs && block->before)
            *(uint64_t *)total_at(totals, ts_counted_block(totals->code, block->before)->cell,
                                  WORD) += runs;
        instructions += runs * block->count;
    }
    return instructions;
}

/* A thread that is killed between a block's two additions leaves its clock a little ahead. */
static void charge(const struct ts_totals *totals, uint32_t cell, const uint64_t *start,
                   const uint64_t *clock)
{
    const struct ts_count_layout *layout = &totals->code->layout;
    struct ts_arc_counts *counts = total_at(totals, cell, ts_arc_size(layout));
    for (unsigned i = 0; counts && i < layout->width; i++)
        counts->costs[i] += clock[i] > start[i] ? clock[i] - start[i] : 0;
}

void ts_totals_set(struct ts_totals *totals, const struct ts_counters *counters)
{
    const struct ts_count_layout *layout = &totals->code->layout;
    const char *cells = (const char *)counters;
    size_t entries = ts_arc_table_count(totals->table, layout);
    g_array_append_vals(g_array_set_size(totals->code_cells, 0), cells + FIRST_CELL,
                        (totals->code->cells_used - FIRST_CELL) / WORD);
    g_array_append_vals(g_array_set_size(totals->table_cells, 0), cells + layout->table_cells,
                        entries * ts_arc_size(layout) / WORD);

    /* A running thread has its clock of instructions in a register. */
    uint64_t clock[TS_COST_KINDS];
    memcpy(clock, counters->clock, sizeof clock);
    clock[TS_COST_IR] = sum_blocks(totals) + counters->skipped;
    const struct ts_activation *activation;
    size_t left = g_hash_table_size(totals->code->functions);
    for (uint32_t cell = counters->newest;
         left-- && (activation = total_at(totals, cell, ts_activation_size(layout)));
         cell = activation->older)
        charge(totals, activation->arc, activation->start, clock);
    charge(totals, counters->context, counters->context_start, clock);
}

void ts_totals_add_since(struct ts_totals *totals, struct ts_totals *taken,
                         const struct ts_counters *counters, bool update)
{
    g_auto(ts_totals) now;
    ts_totals_init(&now, totals->code, totals->table);
    ts_totals_set(&now, counters);
    add_totals(totals, &now, 1);
    add_totals(totals, taken, UINT64_MAX);
    if (update) {
        struct ts_totals former = *taken;
        *taken = now;
        now = former;
    }
}

/* Where a function's code is. */
struct function_place {
    const struct ts_counted_function *function;
    uint32_t module;
};

struct conversion {
    const struct ts_totals *totals;
    const struct ts_counted_process *process;
    const uint8_t *kinds;
    struct ts_profile *profile;
    uint32_t thread;
    uint32_t *nodes; /* Of each entry of the arc table that is a context, or 0. */
    uint32_t entry_count;
    GHashTable *modules; /* From files to 1 + the profile's indices. */
    struct function_place latest;
    struct ts_jit_names *jit_names; /* NULL until some code has no file. */
    bool skips_stubs, damaged;
};

static uint32_t add_module(struct ts_profile *profile, struct ts_mapped_file *file)
{
    if (!file)
        return ts_profile_module(profile, "[jit]", NULL);
    g_autofree char *build_id = ts_build_id_text(&file->binary->build_id);
    uint32_t module = ts_profile_module(profile, file->member_path ?: file->binary->path, build_id);
    g_autofree char *damage = ts_mapped_file_damage(file);
    if (damage)
        ts_profile_note(profile, "%s", damage);
    else
        profile->modules.items[module].binary = file->binary;
    return module;
}

static bool find_place(struct conversion *conversion, uint32_t id, struct function_place *out)
{
    if (!conversion->latest.function || conversion->latest.function->id != id) {
        const struct ts_counted_function *function =
            ts_counted_function(conversion->totals->code, id);
        conversion->damaged |= !function;
        if (!function)
            return false;
        uint32_t module =
            GPOINTER_TO_UINT(g_hash_table_lookup(conversion->modules, function->file));
        if (!module) {
            module = 1 + add_module(conversion->profile, function->file);
            g_hash_table_insert(conversion->modules, function->file, GUINT_TO_POINTER(module));
        }
        conversion->latest = (struct function_place){function, module - 1};
    }
    *out = conversion->latest;
    return true;
}

static uint32_t locate(struct conversion *conversion, struct function_place place, uint64_t address)
{
    const struct ts_counted_function *function = place.function;
    if (function->file)
        return ts_profile_location(conversion->profile, place.module, address - function->bias,
                                   TS_LOCATION_NATIVE);
    if (!conversion->jit_names) {
        conversion->jit_names = ts_jit_names_recorded((int)conversion->process->pid, NULL);
        ts_jit_names_update(conversion->jit_names);
    }
    const struct ts_jit_name *given = ts_jit_names_find(conversion->jit_names, function->address);
    g_autofree char *name = given ? ts_generated_name(given->text)
                                  : g_strdup_printf("[jit]+0x%" PRIx64, function->address);
    return ts_profile_named_location(conversion->profile, place.module, address, TS_LOCATION_JIT,
                                     name);
}

/* A thread that ran on while its counts were zeroed or dumped can leave a few of them negative. */
static uint64_t sane(uint64_t count)
{
    return count < TS_MAX_TOTAL ? count : 0;
}

/* Puts costs in the order of the profile's metrics. False if all are 0. */
static bool select_amounts(const struct conversion *conversion, const uint64_t *costs,
                           uint64_t amounts[TS_COST_KINDS])
{
    uint64_t any = 0;
    for (uint32_t i = 0; i < conversion->profile->metrics.count; i++)
        any |= amounts[i] = costs[conversion->kinds[i]];
    return any;
}

static bool is_skipped(const struct conversion *conversion, uint32_t function)
{
    return conversion->skips_stubs && function & TS_FUNCTION_STUB;
}

static void add_costs(struct conversion *conversion, struct function_place place, uint64_t address,
                      const uint64_t *costs)
{
    uint64_t amounts[TS_COST_KINDS];
    if (!is_skipped(conversion, place.function->id) && select_amounts(conversion, costs, amounts))
        ts_profile_add_costs(conversion->profile, conversion->thread,
                             locate(conversion, place, address), amounts);
}

static void add_arc(struct conversion *conversion, const struct ts_counted_arc *arc, uint64_t calls,
                    const uint64_t *costs)
{
    static const char *const roots[TS_MARKERS] = {
        [TS_ROOT_THREAD] = "[thread]", [TS_ROOT_COROUTINE] = TS_COROUTINE};
    struct function_place from, to;
    uint64_t amounts[TS_COST_KINDS];
    if ((!select_amounts(conversion, costs, amounts) && !calls) ||
        (arc->from < TS_MARKERS ? !roots[arc->from] : !find_place(conversion, arc->from, &from)) ||
        !find_place(conversion, arc->to, &to))
        return;
    if (arc->from >= TS_MARKERS && is_skipped(conversion, arc->to)) {
        add_costs(conversion, from, arc->site, costs);
        return;
    }
    struct ts_arc added = {.thread = conversion->thread,
                           .site = arc->from < TS_MARKERS
                                       ? ts_profile_marker(conversion->profile, roots[arc->from])
                                       : locate(conversion, from, arc->site),
                           .target = locate(conversion, to, to.function->address),
                           .is_tail = arc->is_tail,
                           .calls = calls};
    ts_profile_add_calls(conversion->profile, added, amounts);
}

/* The calls that a cell of an arc or a context holds, and its costs. */
static uint64_t read_counts(const struct ts_totals *totals, uint32_t cell,
                            uint64_t costs[TS_COST_KINDS])
{
    const struct ts_count_layout *layout = &totals->code->layout;
    const struct ts_arc_counts *counts = total_at(totals, cell, ts_arc_size(layout));
    for (unsigned i = 0; i < TS_COST_KINDS; i++)
        costs[i] = counts && i < layout->width ? sane(counts->costs[i]) : 0;
    return counts ? sane(counts->calls) : 0;
}

static void add_counted_arc(struct conversion *conversion, const struct ts_counted_arc *arc)
{
    uint64_t costs[TS_COST_KINDS];
    add_arc(conversion, arc, read_counts(conversion->totals, arc->cell, costs), costs);
}

static void add_block(struct conversion *conversion, const struct ts_counted_block *block)
{
    const struct ts_code_table *code = conversion->totals->code;
    const struct ts_counted_instruction *instructions = ts_block_instructions(code, block);
    uint64_t runs = count_at(conversion->totals, block->cell), address = block->address;
    struct function_place place;
    if (!runs || !find_place(conversion, block->function, &place))
        return;
    for (unsigned i = 0; i < block->count; address += instructions[i++].length) {
        uint64_t costs[TS_COST_KINDS] = {0};
        ts_add_instruction_costs(costs, &instructions[i], 1, runs);
        add_costs(conversion, place, address, costs);
    }
    if (block->whole_call) {
        uint64_t costs[TS_COST_KINDS] = {0};
        ts_add_instruction_costs(costs, instructions, block->count, runs);
        add_arc(conversion, ts_counted_arc(code, block->whole_call), runs, costs);
    }
}

static void add_misses(struct conversion *conversion, const struct ts_miss_site *site)
{
    uint64_t misses = sane(count_at(conversion->totals, site->cell)), costs[TS_COST_KINDS] = {0};
    struct function_place place;
    if (site->counts_itself)
        costs[site->kind] = count_at(conversion->totals, site->cell + TS_SITE_RUNS * WORD);
    if ((!misses && !costs[site->kind]) || !find_place(conversion, site->function, &place))
        return;
    if (site->kind >= TS_COST_BC) {
        costs[site->kind + 1] = misses;
    } else {
        costs[site->kind + TS_MISS_STRIDE] = misses;
        costs[site->kind + 2 * TS_MISS_STRIDE] =
            sane(count_at(conversion->totals, site->cell + WORD));
    }
    add_costs(conversion, place, site->address, costs);
    if (site->whole_call)
        add_arc(conversion, ts_counted_arc(conversion->totals->code, site->whole_call), 0, costs);
}

static void add_jump(struct conversion *conversion, const struct ts_counted_jump *jump)
{
    struct ts_jump added = {.thread = conversion->thread,
                            .is_conditional = jump->executed != jump->taken,
                            .executed = sane(count_at(conversion->totals, jump->executed)),
                            .taken = sane(count_at(conversion->totals, jump->taken))};
    struct function_place from, to;
    if (!added.executed || !find_place(conversion, jump->from, &from) ||
        !find_place(conversion, jump->to, &to))
        return;
    added.site = locate(conversion, from, jump->site);
    added.target = locate(conversion, to, jump->target);
    ts_profile_add_jump(conversion->profile, added);
}

static uint32_t context_location(struct conversion *conversion, uint32_t function)
{
    const struct ts_count_layout *layout = &conversion->totals->code->layout;
    struct function_place place;
    if (function == TS_ROOT_COROUTINE)
        return ts_profile_marker(conversion->profile, TS_COROUTINE);
    if (function != TS_OVER_BUDGET && find_place(conversion, function, &place))
        return locate(conversion, place, place.function->address);
    ts_profile_note(conversion->profile,
                    "Stacks that end in [over budget] go on beyond %u frames or %u contexts; "
                    "--max-depth and --max-contexts raise those limits. The call graph is whole.",
                    layout->max_depth, layout->max_contexts);
    return ts_profile_marker(conversion->profile, "[over budget]");
}

/* A context comes after its parent. Only those that lead to some cost become nodes. */
static uint32_t node_of(struct conversion *conversion, uint32_t index)
{
    const struct ts_count_layout *layout = &conversion->totals->code->layout;
    const struct ts_entry *entries = ts_arc_table_entries(conversion->totals->table, layout);
    g_autoptr(GArray) path = g_array_new(false, false, sizeof index);
    uint32_t node = ts_profile_thread(conversion->profile, conversion->thread)->root;
    while (!conversion->nodes[index]) {
        uint32_t from = __atomic_load_n(&entries[index].from, __ATOMIC_RELAXED);
        uint32_t parent = (from - layout->table_cells) / ts_arc_size(layout);
        g_array_append_val(path, index);
        conversion->damaged |= from && parent >= index;
        if (!from || parent >= index)
            break;
        index = parent;
    }
    node = conversion->nodes[index] ?: node;
    for (unsigned i = path->len; i--;) {
        index = g_array_index(path, uint32_t, i);
        node = conversion->nodes[index] = ts_profile_child(
            conversion->profile, node, context_location(conversion, entries[index].to));
    }
    return node;
}

static void add_entry(struct conversion *conversion, uint32_t index)
{
    const struct ts_count_layout *layout = &conversion->totals->code->layout;
    struct ts_entry entry = ts_arc_table_entries(conversion->totals->table, layout)[index];
    struct ts_counted_arc arc = {entry.address, entry.from, entry.to,
                                 layout->table_cells + index * ts_arc_size(layout),
                                 entry.kind == TS_ENTRY_TAIL_ARC};
    if (entry.kind == TS_ENTRY_ARC || entry.kind == TS_ENTRY_TAIL_ARC) {
        add_counted_arc(conversion, &arc);
    } else if (entry.kind == TS_ENTRY_CONTEXT || entry.kind == TS_ENTRY_TAIL_CONTEXT) {
        uint64_t costs[TS_COST_KINDS], amounts[TS_COST_KINDS];
        read_counts(conversion->totals, arc.cell, costs);
        if (layout->max_contexts && select_amounts(conversion, costs, amounts))
            ts_profile_add_weights(conversion->profile, node_of(conversion, index), amounts);
    } else {
        conversion->damaged |= entry.kind != TS_ENTRY_UNFINISHED;
    }
}

static void convert(struct conversion *conversion)
{
    const struct ts_code_table *code = conversion->totals->code;
    for (uint32_t i = 1; i < code->blocks->len; i++)
        add_block(conversion, ts_counted_block(code, i));
    for (uint32_t i = 1; i < code->arcs->len; i++)
        add_counted_arc(conversion, ts_counted_arc(code, i));
    for (uint32_t i = 0; i < code->miss_sites->len; i++)
        add_misses(conversion, &g_array_index(code->miss_sites, struct ts_miss_site, i));
    for (uint32_t i = 0; i < code->jumps->len; i++)
        add_jump(conversion, &g_array_index(code->jumps, struct ts_counted_jump, i));
    for (uint32_t i = 0; i < conversion->entry_count; i++)
        add_entry(conversion, i);
}

/* A process has its own row for each instruction, so past the first few, those with one name share.
 */
static uint32_t thread_for(struct ts_profile *profile, const struct ts_counted_process *process)
{
    enum { MOST_APART = 32 };
    bool apart = profile->threads->len < MOST_APART;
    const char *name = ts_profile_string(profile, process->name);
    for (uint32_t i = MOST_APART; i < profile->threads->len; i++)
        if (ts_profile_thread(profile, i)->name == name)
            return i;
    uint32_t pid = apart ? process->pid : 0;
    uint32_t thread = ts_profile_add_thread(profile, pid, pid, name, name);
    g_autofree char *later = g_strdup_printf("all later runs of %s", name);
    ts_profile_set_command(profile, thread, apart ? process->command : later);
    return thread;
}

static void note_guesses(uint32_t guesses, struct ts_profile *profile)
{
    if (guesses & TS_GUESSED_LANDING)
        ts_profile_note(profile, "A longjmp or a throw landed in a recursive function while sp was "
                                 "not known, so stacks and inclusive costs after it may be wrong.");
    if (guesses & TS_GUESSED_COPY)
        ts_profile_note(profile,
                        "Coroutines that share a stack were too many or too deep to tell apart, so "
                        "their stacks and inclusive costs may be wrong.");
}

bool ts_totals_to_profile(const struct ts_totals *totals, const struct ts_counted_process *process,
                          const uint8_t *kinds, bool skips_stubs, struct ts_profile *profile,
                          GError **error)
{
    const struct ts_count_layout *layout = &totals->code->layout;
    uint32_t entry_count = totals->table_cells->len * WORD / ts_arc_size(layout);
    g_autofree uint32_t *nodes = g_new0(uint32_t, entry_count);
    g_autoptr(GHashTable) modules = g_hash_table_new(NULL, NULL);
    struct conversion conversion = {.totals = totals,
                                    .process = process,
                                    .kinds = kinds,
                                    .skips_stubs = skips_stubs,
                                    .profile = profile,
                                    .thread = thread_for(profile, process),
                                    .nodes = nodes,
                                    .entry_count = entry_count,
                                    .modules = modules};

    convert(&conversion);
    note_guesses(totals->table->guesses, profile);
    g_clear_pointer(&conversion.jit_names, ts_jit_names_release);
    if (conversion.damaged)
        return ts_fail(error, "%s overwrote its counts; it writes to memory that is not its own",
                       process->name);
    return !(totals->code->overflowed || totals->table->overflowed) ||
           ts_fail(error, "%s ran more code than can be counted in %" PRIu64 " MB a thread",
                   process->name, ts_counters_size(layout) >> 20);
}
