/* The containers under a profile, against plain arrays and qsort. */
#include "base/radix.h"
#include "profile/merge.h"
#include "profile/preorder.h"
#include "support/unit.h"

#include <stdlib.h>

enum { COUNT = 3000 };

static int compare_stably(const void *left, const void *right)
{
    const struct ts_keyed *a = left, *b = right;
    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : (int)(a->index - b->index);
}

TEST(radix_sort_is_stable_whichever_bits_vary)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    const uint64_t masks[] = {0, 1, 0xff00, UINT64_MAX, 0x8000000100000003};
    for (size_t m = 0; m < G_N_ELEMENTS(masks); m++) {
        struct ts_keyed ours[COUNT], theirs[COUNT];
        for (uint32_t i = 0; i < COUNT; i++)
            ours[i] = theirs[i] = (struct ts_keyed){
                ((uint64_t)g_rand_int(chance) << 32 | g_rand_int(chance)) & masks[m], i};
        ts_radix_sort(ours, COUNT);
        qsort(theirs, COUNT, sizeof *theirs, compare_stably);
        for (size_t i = 0; i < COUNT; i++)
            assert_int_equal(ours[i].index, theirs[i].index);
    }
}

TEST(a_context_is_added_once_whether_or_not_it_follows_its_parent)
{
    g_autoptr(GRand) chance = g_rand_new_with_seed(2);
    g_autoptr(ts_profile) profile = ts_profile_create();
    ts_profile_metric(profile, TS_SAMPLES, NULL, 0);
    for (uint64_t address = 0; address < 3; address++)
        ts_profile_location(profile, TS_NONE, address, TS_LOCATION_NATIVE);
    for (unsigned i = 0; i < COUNT; i++) {
        if (i % 1000 == 0)
            ts_profile_add_thread(profile, 1, i, NULL, NULL);
        if (i % 700 == 699) {
            g_autoptr(ts_profile) original = profile;
            profile = ts_profile_copy(original);
        }
        uint32_t count = profile->nodes.count, expected = 0;
        uint32_t parent = g_rand_boolean(chance) ? count - 1 : g_rand_int(chance) % count;
        uint32_t location = g_rand_int(chance) % 3;
        while (expected < count && (profile->nodes.items[expected].parent != parent ||
                                    profile->nodes.items[expected].location != location))
            expected++;
        assert_int_equal(ts_profile_child(profile, parent, location), expected);
        ts_profile_add_weights(profile, expected, (uint64_t[]){1});
    }
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    uint64_t total = 0;
    for (uint32_t root = 0; root < tree.count; root = tree.contexts[root].end)
        total += tree.contexts[root].total;
    assert_int_equal(total, COUNT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(radix_sort_is_stable_whichever_bits_vary),
        cmocka_unit_test(a_context_is_added_once_whether_or_not_it_follows_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
