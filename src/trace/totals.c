#include "trace/totals.h"

#include "space/jit_names.h"
#include "symbols/binary.h"

#include <inttypes.h>

enum { CELL = sizeof(uint64_t) };

void ts_totals_init(struct ts_totals *totals, const struct ts_ledger *ledger,
                    const struct ts_ledger_limits *limits)
{
    *totals = (struct ts_totals){ledger, *limits, g_array_new(false, true, CELL)};
}

void ts_totals_deinit(struct ts_totals *totals)
{
    g_clear_pointer(&totals->cells, g_array_unref);
}

/* NULL unless all of it is in the ledger, and its cells are in the totals. */
static const struct ts_entry *entry_at(const struct ts_totals *totals, uint32_t id)
{
    if (id < sizeof(struct ts_ledger) || id % CELL ||
        id > totals->limits.size - sizeof(struct ts_entry))
        return NULL;
    const struct ts_entry *entry = ts_ledger_entry(totals->ledger, id);
    size_t room = totals->limits.size - id - offsetof(struct ts_entry, data);
    bool fits = entry->kind != TS_ENTRY_BLOCK || entry->count <= room;
    return fits && entry->cell / CELL <= totals->cells->len && totals->cells->len ? entry : NULL;
}

static const struct ts_entry *entry_of_kind(const struct ts_totals *totals, uint32_t id,
                                            enum ts_entry_kind kind)
{
    const struct ts_entry *entry = entry_at(totals, id);
    return entry && entry->kind == kind ? entry : NULL;
}

/* No list is longer, unless it loops. */
static size_t most_entries(const struct ts_totals *totals)
{
    return MIN(totals->ledger->used, totals->limits.size) / offsetof(struct ts_entry, data);
}

static uint64_t *total_at(const struct ts_totals *totals, uint32_t cell)
{
    return &g_array_index(totals->cells, uint64_t, cell / CELL);
}

/* Completes the blocks' counts, and returns how many instructions they come to. */
static uint64_t sum_blocks(const struct ts_totals *totals, uint64_t *cells)
{
    uint64_t clock = 0;
    size_t left = most_entries(totals);
    for (const struct ts_entry *block = entry_at(totals, totals->ledger->newest_block);
         block && left--; block = entry_at(totals, block->next)) {
        uint64_t runs = cells[block->cell / CELL];
        const struct ts_entry *before =
            runs && block->flags & TS_BLOCK_CONTINUES ? entry_at(totals, block->to) : NULL;
        if (before)
            cells[before->cell / CELL] += runs;
        clock += runs * block->count;
    }
    return clock;
}

/* A thread that is killed between a block's two additions leaves its clock a little ahead. */
static uint64_t since(uint64_t start, uint64_t clock)
{
    return clock > start ? clock - start : 0;
}

static void accumulate(struct ts_totals *totals, const struct ts_tally *tally, uint64_t sign)
{
    /* Room to spare, so that an entry's later cells are there if its first is. */
    enum { SPARE = sizeof(struct ts_activation) / CELL };
    size_t count = MIN(totals->ledger->tally_used, totals->limits.tally_size - SPARE * CELL) / CELL;
    count = MAX(count, totals->cells->len);
    g_array_set_size(totals->cells, count + SPARE);
    g_array_set_size(totals->cells, count);

    g_autofree uint64_t *cells = g_memdup2(tally, (count + SPARE) * CELL);
    uint64_t clock = sum_blocks(totals, cells);
    for (size_t i = 0; i < count; i++)
        g_array_index(totals->cells, uint64_t, i) += sign * cells[i];

    size_t left = count;
    for (uint32_t cell = tally->newest; cell && cell / CELL < count && left--;) {
        const struct ts_activation *activation = (const void *)&cells[cell / CELL];
        if (activation->arc && activation->arc / CELL < count)
            ((struct ts_arc_counts *)total_at(totals, activation->arc))->inclusive +=
                sign * since(activation->start, clock);
        cell = activation->older;
    }
    const struct ts_entry *context = entry_at(totals, tally->context);
    if (context)
        *total_at(totals, context->cell) += sign * since(tally->context_start, clock);
}

void ts_totals_add(struct ts_totals *totals, const struct ts_tally *tally)
{
    accumulate(totals, tally, 1);
}

void ts_totals_subtract(struct ts_totals *totals, const struct ts_tally *tally)
{
    accumulate(totals, tally, UINT64_MAX);
}

struct conversion {
    const struct ts_totals *totals;
    struct ts_catalog *catalog;
    struct ts_profile *profile;
    uint32_t root;               /* The node that contexts stand on. */
    GHashTable *modules, *nodes; /* From ids to 1 + the profile's indices. */
    uint32_t pid;
    struct ts_jit_names *jit_names; /* NULL until some code has no file. */
    bool damaged;
};

static uint32_t remembered(GHashTable *table, uint32_t id)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(table, GUINT_TO_POINTER(id))) - 1;
}

static uint32_t remember(GHashTable *table, uint32_t id, uint32_t index)
{
    g_hash_table_insert(table, GUINT_TO_POINTER(id), GUINT_TO_POINTER(index + 1));
    return index;
}

static uint32_t add_module(struct conversion *conversion, struct ts_binary *binary)
{
    if (!binary)
        return ts_profile_module(conversion->profile, "[jit]", NULL);
    g_autofree char *build_id = ts_build_id_text(&binary->build_id);
    uint32_t module = ts_profile_module(conversion->profile, binary->path, build_id);
    conversion->profile->modules.items[module].binary = binary;
    return module;
}

/* Where a function's code is. */
struct home {
    uint32_t module;
    uint64_t bias, entry;
    bool has_file;
};

static bool find_home(struct conversion *conversion, uint32_t function_id, struct home *out)
{
    const struct ts_totals *totals = conversion->totals;
    const struct ts_entry *function = entry_of_kind(totals, function_id, TS_ENTRY_FUNCTION);
    const struct ts_entry *module =
        function ? entry_of_kind(totals, function->from, TS_ENTRY_MODULE) : NULL;
    conversion->damaged |= !module;
    if (!module)
        return false;
    struct ts_binary *binary = ts_catalog_binary(conversion->catalog, module);
    uint32_t index = remembered(conversion->modules, function->from);
    if (index == UINT32_MAX)
        index = remember(conversion->modules, function->from, add_module(conversion, binary));
    *out = (struct home){index, module->address, function->address, binary};
    return true;
}

static uint32_t locate(struct conversion *conversion, const struct home *home, uint64_t address,
                       enum ts_location_kind kind)
{
    if (home->has_file)
        return ts_profile_location(conversion->profile, home->module, address - home->bias, kind);
    if (!conversion->jit_names) {
        conversion->jit_names = ts_jit_names_recorded((int)conversion->pid, NULL);
        ts_jit_names_update(conversion->jit_names);
    }
    const struct ts_jit_name *given = ts_jit_names_find(conversion->jit_names, home->entry);
    char name[sizeof "[jit]+0x" + 16];
    g_snprintf(name, sizeof name, "[jit]+0x%" PRIx64, home->entry);
    return ts_profile_named_location(conversion->profile, home->module, address, TS_LOCATION_JIT,
                                     given ? given->text : name);
}

static void add_arc(struct conversion *conversion, const struct ts_entry *arc,
                    struct ts_arc_counts counts)
{
    static const char *const roots[TS_MARKERS] = {
        [TS_ROOT_THREAD] = "[thread]", [TS_ROOT_COROUTINE] = "[coroutine]"};
    struct home from, to;
    uint32_t site;
    if (arc->from < TS_MARKERS ? !roots[arc->from] : !find_home(conversion, arc->from, &from))
        return;
    if (!find_home(conversion, arc->to, &to))
        return;
    site = arc->from < TS_MARKERS ? ts_profile_marker(conversion->profile, roots[arc->from])
                                  : locate(conversion, &from, arc->address, TS_LOCATION_NATIVE);
    ts_profile_add_arc(conversion->profile, site,
                       locate(conversion, &to, to.entry, TS_LOCATION_NATIVE),
                       arc->kind == TS_ENTRY_TAIL_ARC, counts.calls, counts.inclusive);
}

static void add_block(struct conversion *conversion, const struct ts_entry *block)
{
    uint64_t runs = *total_at(conversion->totals, block->cell), address = block->address;
    struct home home;
    if (!runs || !find_home(conversion, block->from, &home))
        return;
    for (unsigned i = 0; i < block->count; address += block->data[i++])
        ts_profile_add_cost(conversion->profile,
                            locate(conversion, &home, address, TS_LOCATION_NATIVE), runs);
    const struct ts_entry *arc = entry_at(conversion->totals, block->to);
    if (arc && !(block->flags & TS_BLOCK_CONTINUES))
        add_arc(conversion, arc, (struct ts_arc_counts){runs, runs * block->count});
}

static uint32_t context_location(struct conversion *conversion, const struct ts_entry *context)
{
    struct home home;
    if (context->to == TS_ROOT_COROUTINE)
        return ts_profile_marker(conversion->profile, "[coroutine]");
    if (context->to != TS_OVER_BUDGET && find_home(conversion, context->to, &home))
        return locate(conversion, &home, home.entry, TS_LOCATION_NATIVE);
    ts_profile_note(conversion->profile,
                    "Stacks that end in [over budget] go on beyond %u frames or %u contexts; "
                    "--max-depth and --max-contexts raise those limits. The call graph is whole.",
                    conversion->totals->limits.max_depth, conversion->totals->limits.max_contexts);
    return ts_profile_marker(conversion->profile, "[over budget]");
}

static uint32_t node_of(struct conversion *conversion, uint32_t id)
{
    g_autoptr(GArray) path = g_array_new(false, false, sizeof id);
    uint32_t node = conversion->root;
    while (id && (node = remembered(conversion->nodes, id)) == UINT32_MAX) {
        const struct ts_entry *context = entry_at(conversion->totals, id);
        node = conversion->root;
        conversion->damaged |= !context || context->from >= id;
        if (conversion->damaged)
            return node;
        g_array_append_val(path, id);
        id = context->from;
    }
    for (unsigned i = path->len; i--;) {
        id = g_array_index(path, uint32_t, i);
        uint32_t location = context_location(conversion, entry_at(conversion->totals, id));
        node =
            remember(conversion->nodes, id, ts_profile_child(conversion->profile, node, location));
    }
    return node;
}

static void add_entry(struct conversion *conversion, uint32_t id, const struct ts_entry *entry)
{
    const uint64_t *total = total_at(conversion->totals, entry->cell);
    if (entry->kind == TS_ENTRY_BLOCK)
        add_block(conversion, entry);
    else if ((entry->kind == TS_ENTRY_ARC || entry->kind == TS_ENTRY_TAIL_ARC) &&
             (total[0] || total[1]))
        add_arc(conversion, entry, (struct ts_arc_counts){total[0], total[1]});
    else if ((entry->kind == TS_ENTRY_CONTEXT || entry->kind == TS_ENTRY_TAIL_CONTEXT) && *total)
        ts_profile_add_weight(conversion->profile, node_of(conversion, id), *total);
}

static void list_entries(struct conversion *conversion, uint32_t id, GArray *ids)
{
    const struct ts_totals *totals = conversion->totals;
    while (id && !conversion->damaged) {
        conversion->damaged = id % CELL || id > totals->limits.size - sizeof(struct ts_entry) ||
                              ids->len > most_entries(totals);
        if (conversion->damaged)
            return;
        g_array_append_val(ids, id);
        id = ts_ledger_entry(totals->ledger, id)->next;
    }
}

bool ts_totals_to_profile(const struct ts_totals *totals, struct ts_catalog *catalog, uint32_t pid,
                          const char *name, struct ts_profile *profile, GError **error)
{
    const struct ts_ledger *ledger = totals->ledger;
    if (ledger->overflowed)
        return ts_fail(error, "%s ran more code than can be counted in %u MB a thread%s", name,
                       totals->limits.tally_size >> 20,
                       totals->limits.max_contexts ? "; lower --max-contexts" : "");
    g_autoptr(GHashTable) modules = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) nodes = g_hash_table_new(NULL, NULL);
    g_autoptr(GArray) ids = g_array_new(false, false, sizeof(uint32_t));
    struct conversion conversion = {totals, catalog, profile, 0, modules, nodes, pid, NULL, false};
    if (totals->limits.max_contexts) {
        uint32_t thread = ts_profile_add_thread(profile, pid, pid, name, name);
        conversion.root = ts_profile_thread(profile, thread)->root;
    }
    conversion.damaged = ledger->bucket_count > (totals->limits.size - sizeof *ledger) / sizeof pid;
    for (uint32_t i = 0; !conversion.damaged && i < ledger->bucket_count; i++)
        list_entries(&conversion, ledger->buckets[i], ids);
    list_entries(&conversion, ledger->newest_block, ids);
    for (unsigned i = ids->len; i-- && !conversion.damaged;) {
        uint32_t id = g_array_index(ids, uint32_t, i);
        const struct ts_entry *entry = entry_at(totals, id);
        if (entry)
            add_entry(&conversion, id, entry);
    }
    g_clear_pointer(&conversion.jit_names, ts_jit_names_release);
    return !conversion.damaged ||
           ts_fail(error, "%s overwrote its counts; it writes to memory that is not its own", name);
}
