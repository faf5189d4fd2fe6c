/* What the bounds on stacks and on the time log keep exact, against sums made here. */
#include "profile/budget.h"
#include "profile/time_log.h"
#include "support/unit.h"

enum { ROOTS = 3, LEAVES = 5, MIDDLES = 2, BUDGET = 20000, MS = 1000000 };

static uint32_t location(struct ts_profile *profile, uint64_t address)
{
    return ts_profile_location(profile, TS_NONE, address, TS_LOCATION_NATIVE);
}

static uint32_t add_stack(struct ts_profile *profile, GRand *chance, uint32_t thread, unsigned root,
                          unsigned depth, unsigned leaf)
{
    uint32_t node = ts_profile_child(profile, ts_profile_thread(profile, thread)->root,
                                     location(profile, root));
    while (depth--)
        node =
            ts_profile_child(profile, node, location(profile, 100 + g_rand_int(chance) % MIDDLES));
    return ts_profile_child(profile, node, location(profile, leaf));
}

static uint64_t address_of(const struct ts_profile *profile, uint32_t node)
{
    return profile->locations.items[profile->nodes.items[node].location].address;
}

static uint32_t first_frame(const struct ts_profile *profile, uint32_t node)
{
    const struct ts_node *nodes = profile->nodes.items;
    while (nodes[nodes[node].parent].parent != TS_NONE)
        node = nodes[node].parent;
    return node;
}

static void check_folding(unsigned stacks, unsigned depth, unsigned stacks_per_thread)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(stacks);
    g_autoptr(ts_profile) profile = ts_profile_create();
    uint32_t metric = ts_profile_metric(profile, "faults", NULL, 0), thread = 0;
    profile->node_budget = BUDGET;
    ts_profile_add_thread(profile, 1, 1, "first", "first");
    uint32_t handle = ts_profile_hold(profile, add_stack(profile, chance, 0, 2, 1000, 4));
    uint64_t expected[ROOTS][LEAVES] = {0}, found[ROOTS][LEAVES] = {0}, logged[ROOTS][LEAVES] = {0};
    for (unsigned i = 0; i < stacks; i++) {
        if (i % stacks_per_thread == 0)
            thread = ts_profile_add_thread(profile, i + 2, i + 2, "job", "job");
        unsigned root = g_rand_int(chance) % ROOTS, leaf = g_rand_int(chance) % LEAVES;
        uint32_t node = add_stack(profile, chance, thread, root, g_rand_int(chance) % depth, leaf);
        ts_profile_add_sample(profile, node, metric, (uint64_t)i * MS, i);
        expected[root][leaf] += i;
        ts_profile_keep_budget(profile);
        assert_true(profile->nodes.count <= BUDGET + profile->threads->len);
    }
    const struct ts_metric *faults = ts_shown_metric(profile);
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        if (ts_column_at(&faults->weights, i))
            found[address_of(profile, first_frame(profile, i))][address_of(profile, i)] +=
                faults->weights.items[i];
    for (uint32_t i = 0; i < faults->log.count; i++) {
        uint32_t node = faults->log.items[i].node;
        logged[address_of(profile, first_frame(profile, node))][address_of(profile, node)] +=
            faults->log.items[i].amount;
    }
    assert_memory_equal(found, expected, sizeof expected);
    assert_memory_equal(logged, expected, sizeof expected);
    assert_int_equal(address_of(profile, ts_profile_held(profile, handle)), 4);
    assert_int_equal(address_of(profile, first_frame(profile, ts_profile_held(profile, handle))),
                     2);
    assert_int_not_equal(ts_find_marker(profile, TS_FOLDED), TS_NONE);
}

TEST(deep_varied_stacks_are_folded_with_their_roots_and_leaves_exact)
{
    check_folding(3000, 600, 1000);
}

TEST(a_costly_stack_is_not_folded_however_deep)
{
    enum { DEPTH = 900 };
    g_autoptr(GRand) chance = g_rand_new_with_seed(4);
    g_autoptr(ts_profile) profile = ts_profile_create();
    ts_profile_metric(profile, "faults", NULL, 0);
    ts_profile_add_thread(profile, 1, 1, NULL, NULL);
    uint32_t costly = ts_profile_hold(profile, add_stack(profile, chance, 0, 0, DEPTH, 0));
    ts_profile_add_weights(profile, ts_profile_held(profile, costly), (uint64_t[]){50});
    for (unsigned i = 0; i < 1000; i++)
        ts_profile_add_weights(profile, add_stack(profile, chance, 0, 0, DEPTH, 1),
                               (uint64_t[]){1});
    ts_profile_fold(profile, BUDGET);
    uint32_t deepest;
    g_autofree uint32_t *depths = ts_node_depths(profile, &deepest);
    assert_true(profile->nodes.count <= BUDGET + 1);
    assert_int_equal(depths[ts_profile_held(profile, costly)], DEPTH + 2);
}

TEST(very_many_threads_are_joined_by_name)
{
    check_folding(20000, 6, 1);
}

TEST(threads_past_the_budget_are_shared_and_follow_a_change_of_name)
{
    g_autoptr(ts_profile) profile = ts_profile_create();
    profile->node_budget = BUDGET;
    uint32_t shell = 0;
    for (uint32_t i = 1; i < BUDGET; i++)
        shell = ts_profile_add_thread_in_budget(profile, i, i, "sh", "sh");
    assert_true(profile->threads->len < BUDGET / 10);
    uint32_t compiler = ts_profile_rename_thread(profile, shell, "cc", "cc");
    assert_string_equal(ts_profile_thread(profile, shell)->name, "sh");
    assert_string_equal(ts_profile_thread(profile, compiler)->name, "cc");
    assert_int_equal(ts_profile_thread(profile, compiler)->pid, 0);
}

TEST(the_time_log_stays_bounded_and_keeps_each_amount_in_its_slot)
{
    enum { THREADS = 1000, SECONDS = 3600, STEP = 900 };
    g_autoptr(ts_profile) profile = ts_profile_create();
    uint32_t metric = ts_profile_metric(profile, "wall", TS_NANOSECONDS, MS);
    for (uint32_t i = 0; i < THREADS; i++)
        ts_profile_add_thread(profile, 1, i, NULL, NULL);
    const uint64_t second = UINT64_C(1000) * MS;
    for (uint64_t end = STEP; end <= SECONDS; end += STEP)
        for (uint32_t i = 0; i < THREADS; i++) {
            ts_profile_add_sample(profile, ts_profile_thread(profile, i)->root, metric,
                                  end * second, STEP * second);
            assert_true(ts_shown_metric(profile)->log.count <= TS_MAX_LOG_ENTRIES);
        }
    uint64_t slot = profile->slot_ns;
    assert_true(slot * 400 < SECONDS * second);
    ts_profile_keep_times(profile, 7 * slot, 300 * slot);
    assert_int_equal(ts_profile_total(profile), 293 * slot * THREADS);
}

TEST(a_long_run_of_varied_stacks_keeps_its_slots_and_their_shares)
{
    enum { STACKS = 200000, SAMPLES = 2000000, STALL = 1200000 };
    g_autoptr(GRand) chance = g_rand_new_with_seed(5);
    g_autoptr(ts_profile) profile = ts_profile_create();
    uint32_t metric = ts_profile_metric(profile, "cpu", TS_NANOSECONDS, MS);
    uint32_t root =
        ts_profile_thread(profile, ts_profile_add_thread(profile, 1, 1, NULL, NULL))->root;
    for (uint32_t i = 0; i < STACKS; i++)
        ts_profile_child(profile, root, i);
    for (uint64_t ms = 0; ms < SAMPLES; ms++)
        if (ms < STALL || ms >= STALL + SAMPLES / 10)
            ts_profile_add_sample(profile, 1 + g_rand_int(chance) % STACKS, metric, ms * MS, MS);
    assert_true(ts_shown_metric(profile)->log.count <= TS_MAX_LOG_ENTRIES);
    assert_true(ts_log_end_ns(profile) / profile->slot_ns > 400);
    /* The range holds 100 s of running, and most of the stall. */
    ts_profile_keep_times(profile, (uint64_t)(STALL - 100000) * MS,
                          (uint64_t)(STALL + 190000) * MS);
    assert_in_range(ts_profile_total(profile) / MS, 95000, 105000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(deep_varied_stacks_are_folded_with_their_roots_and_leaves_exact),
        cmocka_unit_test(very_many_threads_are_joined_by_name),
        cmocka_unit_test(threads_past_the_budget_are_shared_and_follow_a_change_of_name),
        cmocka_unit_test(a_long_run_of_varied_stacks_keeps_its_slots_and_their_shares),
        cmocka_unit_test(a_costly_stack_is_not_folded_however_deep),
        cmocka_unit_test(the_time_log_stays_bounded_and_keeps_each_amount_in_its_slot),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
