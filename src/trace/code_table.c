#include "trace/code_table.h"

#include "core/base/map.h"

static unsigned hash_function(const void *function)
{
    return (unsigned)(ts_hash(0, ((const struct ts_counted_function *)function)->address) >> 32);
}

static gboolean is_same_function(const void *first, const void *second)
{
    const struct ts_counted_function *a = first, *b = second;
    return a->address == b->address && a->file == b->file && a->bias == b->bias;
}

static void init_functions(struct ts_code_table *table)
{
    table->functions = g_hash_table_new_full(hash_function, is_same_function, g_free, NULL);
    table->functions_by_cell = g_hash_table_new(NULL, NULL);
}

void ts_code_table_init(struct ts_code_table *table, const struct ts_count_layout *layout)
{
    *table = (struct ts_code_table){
        .layout = *layout,
        .cells_used = sizeof(struct ts_counters),
        .blocks = g_array_set_size(g_array_new(false, true, sizeof(struct ts_counted_block)), 1),
        .instructions = g_array_sized_new(false, false, sizeof(struct ts_counted_instruction), 1),
        .arcs = g_array_set_size(g_array_new(false, true, sizeof(struct ts_counted_arc)), 1),
        .miss_sites = g_array_new(false, false, sizeof(struct ts_miss_site)),
        .jumps = g_array_new(false, false, sizeof(struct ts_counted_jump)),
    };
    init_functions(table);
}

static void insert_function(void *function, void *unused G_GNUC_UNUSED, void *pointer)
{
    struct ts_code_table *table = pointer;
    struct ts_counted_function *copy = g_memdup2(function, sizeof *copy);
    g_hash_table_add(table->functions, copy);
    g_hash_table_insert(table->functions_by_cell, GUINT_TO_POINTER(ts_function_cell(copy->id)),
                        copy);
}

void ts_code_table_init_copy(struct ts_code_table *table, const struct ts_code_table *parent)
{
    *table = *parent;
    GArray **arrays[] = {&table->blocks, &table->instructions, &table->arcs, &table->miss_sites,
                         &table->jumps};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        *arrays[i] = g_array_copy(*arrays[i]);
    init_functions(table);
    g_hash_table_foreach(parent->functions, insert_function, table);
}

void ts_code_table_deinit(struct ts_code_table *table)
{
    GArray *arrays[] = {table->blocks, table->instructions, table->arcs, table->miss_sites,
                        table->jumps};
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(arrays[i]);
    g_hash_table_unref(table->functions_by_cell);
    g_hash_table_unref(table->functions);
}

uint32_t ts_code_table_cells(struct ts_code_table *table, size_t size)
{
    uint32_t cell = table->cells_used;
    table->overflowed |=
        size + ts_activation_size(&table->layout) > table->layout.table_cells - cell;
    table->cells_used += table->overflowed ? 0 : size;
    return cell;
}

const struct ts_counted_function *ts_code_table_find(const struct ts_code_table *table,
                                                     const struct ts_counted_function *key)
{
    return g_hash_table_lookup(table->functions, key);
}

uint32_t ts_code_table_add_function(struct ts_code_table *table,
                                    const struct ts_counted_function *function)
{
    struct ts_counted_function added = *function;
    added.id |= ts_code_table_cells(table, ts_activation_size(&table->layout));
    insert_function(&added, NULL, table);
    return added.id;
}

const struct ts_counted_function *ts_counted_function(const struct ts_code_table *table,
                                                      uint32_t id)
{
    return g_hash_table_lookup(table->functions_by_cell, GUINT_TO_POINTER(ts_function_cell(id)));
}

uint32_t ts_code_table_add_block(struct ts_code_table *table, struct ts_counted_block block,
                                 const struct ts_counted_instruction *instructions)
{
    if (instructions) {
        block.first_instruction = table->instructions->len;
        g_array_append_vals(table->instructions, instructions, block.count);
    }
    block.cell = block.cell ?: ts_code_table_cells(table, sizeof(uint64_t));
    return g_array_append_val(table->blocks, block)->len - 1;
}

uint32_t ts_code_table_add_arc(struct ts_code_table *table, struct ts_counted_arc arc,
                               bool has_cell)
{
    arc.cell = has_cell ? ts_code_table_cells(table, ts_arc_size(&table->layout)) : 0;
    return g_array_append_val(table->arcs, arc)->len - 1;
}

uint32_t ts_code_table_add_misses(struct ts_code_table *table, struct ts_miss_site site)
{
    site.cell = ts_code_table_cells(table, (site.counts_itself        ? TS_SITE_RUNS + 1
                                            : site.kind >= TS_COST_BC ? 1
                                                                      : 2) *
                                               sizeof(uint64_t));
    g_array_append_val(table->miss_sites, site);
    return site.cell;
}

void ts_add_instruction_costs(uint64_t costs[TS_COST_KINDS],
                              const struct ts_counted_instruction *instructions, size_t count,
                              uint64_t runs)
{
    costs[TS_COST_IR] += count * runs;
    for (size_t i = 0; i < count; i++) {
        costs[TS_COST_DR] += instructions[i].reads * runs;
        costs[TS_COST_DW] += instructions[i].writes * runs;
        costs[TS_COST_BC] += instructions[i].conditionals * runs;
        costs[TS_COST_BI] += instructions[i].indirects * runs;
    }
}
