/* The containers under a profile, against plain arrays. */
#include "profile/merge.h"
#include "profile/preorder.h"
#include "support/unit.h"

enum { COUNT = 3000 };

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
        cmocka_unit_test(a_context_is_added_once_whether_or_not_it_follows_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
