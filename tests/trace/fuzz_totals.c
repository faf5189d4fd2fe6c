/* A traced program can write anything to its arc table and counters. The input is a list of such
 * writes to a small, sound pair, which is then copied as for a fork, and read into a profile. */
#include "core/calls/calls.h"
#include "trace/totals.h"

static void *allocate(size_t size)
{
    static _Alignas(16) char memory[8][1 << 16];
    static unsigned used;
    g_assert(size == sizeof memory[0]);
    return memory[used++ % G_N_ELEMENTS(memory)];
}

static void fill(struct ts_code_table *code, struct ts_arc_table *table,
                 struct ts_counters *counters)
{
    static const struct ts_counted_instruction instructions[] = {{.length = 1, .reads = 1},
                                                                 {.length = 2}};
    struct ts_calls calls = {.table = table, .layout = code->layout, .allocate = allocate};
    struct ts_calls_thread thread = {.calls = &calls, .kept = counters, .collecting = true};
    for (uint32_t i = 1, caller = 0, before = 0; i < 5; i++) {
        struct ts_counted_function function = {.address = 16 * i};
        struct ts_call_edge edge = {i,
                                    function.address,
                                    caller,
                                    ts_code_table_add_function(code, &function),
                                    TS_EDGE_ENTERS,
                                    {0}};
        if (caller)
            ts_calls_call(&thread, &edge, 1000 - i, i + 1, 0);
        else
            ts_calls_start(&thread, TS_ROOT_PROGRAM, edge.to, 1000);
        struct ts_counted_block block = {
            .function = caller = edge.to, .count = 2, .before = before};
        before = ts_code_table_add_block(code, block, instructions);
        ts_code_table_add_misses(code,
                                 (struct ts_miss_site){.function = caller, .kind = TS_COST_DR});
        ++*(uint64_t *)ts_counters_cell(counters, ts_counted_block(code, before)->cell);
        counters->clock[TS_COST_IR] += block.count;
    }
}

static void convert(const struct ts_code_table *code, const struct ts_arc_table *table,
                    const struct ts_counters *counters)
{
    static const uint8_t kinds[] = {TS_COST_IR, TS_COST_D1MR};
    g_autoptr(ts_profile) profile = ts_profile_create();
    ts_profile_metric(profile, "Ir", NULL, 0);
    ts_profile_metric(profile, "D1mr", NULL, 0);
    g_auto(ts_totals) totals;
    ts_totals_init(&totals, code, table);
    ts_totals_set(&totals, counters);
    ts_totals_to_profile(&totals, &(struct ts_counted_process){0, "fuzzed", ""}, kinds, true,
                         profile, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { WRITE_SIZE = 6, REACH = 1024 };
    struct ts_count_layout layout = {.width = size % 2 ? TS_COST_KINDS : 1,
                                     .table_cells = sizeof(struct ts_counters) + REACH,
                                     .max_entries = 64,
                                     .bucket_count = 4,
                                     .max_contexts = 3,
                                     .max_depth = 3};
    struct ts_code_table code;
    ts_code_table_init(&code, &layout);
    g_autofree struct ts_arc_table *table = g_malloc0(ts_arc_table_size(&layout));
    g_autofree struct ts_arc_table *child_table = g_malloc0(ts_arc_table_size(&layout));
    g_autofree struct ts_counters *counters = g_malloc0(ts_counters_size(&layout));
    g_autofree struct ts_counters *child = g_malloc0(ts_counters_size(&layout));
    uint8_t *targets[] = {(uint8_t *)table, (uint8_t *)counters, (uint8_t *)(counters + 1),
                          ts_counters_cell(counters, layout.table_cells)};
    fill(&code, table, counters);
    for (; size >= WRITE_SIZE; data += WRITE_SIZE, size -= WRITE_SIZE)
        memcpy(targets[data[0] % G_N_ELEMENTS(targets)] + data[1] * 4, data + 2, 4);

    ts_arc_table_copy(child_table, table, &layout);
    ts_counters_inherit(child, counters, &layout);
    convert(&code, table, counters);
    convert(&code, child_table, child);
    ts_code_table_deinit(&code);
    return 0;
}
