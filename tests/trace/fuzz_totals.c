/* A traced program can write anything to its ledger and tallies. The input is a list of such writes
 * to a small, sound pair, which is then read into a profile. */
#include "trace/totals.h"

static void *allocate(size_t size)
{
    static _Alignas(16) char memory[8][1 << 16];
    static unsigned used;
    g_assert(size == sizeof memory[0]);
    return memory[used++ % G_N_ELEMENTS(memory)];
}

static void fill(struct ts_ledger *ledger, struct ts_tally *tally)
{
    uint32_t module = ts_ledger_intern(ledger, &(struct ts_entry){.kind = TS_ENTRY_MODULE});
    struct ts_calls calls = {.ledger = ledger, .allocate = allocate};
    struct ts_calls_thread thread = {.calls = &calls, .kept = tally, .collecting = true};
    for (uint32_t i = 1, caller = 0, before = 0; i < 5; i++) {
        struct ts_entry function = {.kind = TS_ENTRY_FUNCTION, .from = module, .address = 16 * i};
        struct ts_call_edge edge = {
            i, function.address, caller, ts_ledger_intern(ledger, &function), TS_EDGE_ENTERS, 0};
        if (caller)
            ts_calls_call(&thread, &edge, 1000 - i, i + 1, 0);
        else
            ts_calls_start(&thread, TS_ROOT_PROGRAM, edge.to, 1000);
        struct ts_entry block = {.kind = TS_ENTRY_BLOCK,
                                 .flags = TS_BLOCK_CONTINUES,
                                 .from = caller = edge.to,
                                 .to = before,
                                 .count = 2};
        before = ts_ledger_add(ledger, &block, "\1\2", block.count);
        ++*(uint64_t *)ts_tally_cell(tally, ts_ledger_entry(ledger, before)->cell);
        tally->clock += block.count;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    enum { WRITE_SIZE = 6, REACH = 1024 };
    static struct ts_catalog *catalog;
    if (!catalog)
        catalog = ts_catalog_create(NULL, NULL);
    struct ts_ledger_limits limits = {2 * REACH, REACH, 3, 3};
    g_autofree struct ts_ledger *ledger = g_malloc0(limits.size);
    g_autofree struct ts_tally *tally = g_malloc0(limits.tally_size);
    ts_ledger_init(ledger, &limits);
    uint8_t *targets[] = {(uint8_t *)ledger, (uint8_t *)ledger + ledger->spare, (uint8_t *)tally};
    fill(ledger, tally);
    for (; size >= WRITE_SIZE; data += WRITE_SIZE, size -= WRITE_SIZE)
        memcpy(targets[data[0] % G_N_ELEMENTS(targets)] + data[1] * 4, data + 2, 4);

    g_autoptr(ts_profile) profile = ts_profile_create("instructions");
    struct ts_totals totals;
    ts_totals_init(&totals, ledger, &limits);
    ts_totals_add(&totals, tally);
    ts_totals_to_profile(&totals, catalog, 0, "fuzzed", profile, NULL);
    ts_totals_deinit(&totals);
    return 0;
}
