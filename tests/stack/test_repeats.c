#include "support/unit.h"

#include "stack/printer.h"

#include <string.h>

/* A frame for each character. */
static struct ts_repeat repeat_in(const char *text, uint32_t first)
{
    struct ts_walked_stack stack = {.count = (uint32_t)strlen(text)};
    g_autofree struct ts_walked_frame *frames = g_new0(struct ts_walked_frame, stack.count);
    for (uint32_t i = 0; i < stack.count; i++)
        frames[i].address = (uint8_t)text[i];
    stack.frames = frames;
    return ts_find_repeat(&stack, first);
}

TEST(the_period_that_covers_most_wins)
{
    struct ts_repeat repeat = repeat_in("aaaaabaaaaabaaaaabaaaaabaaz", 0);
    assert_int_equal(repeat.period, 6);
    assert_int_equal(repeat.times, 3);
    assert_int_equal(repeat_in("aaaaaaaaaaaaz", 0).times, 11);
    assert_int_equal(repeat_in("aaaaz", 0).times, 0);
}

TEST(what_is_folded_away_is_an_exact_repeat)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    unsigned folds = 0;
    for (int round = 0; round < 300; round++) {
        char text[64] = {0};
        for (size_t i = 0; i + 1 < sizeof text; i++)
            text[i] = g_rand_boolean(random) ? 'a' : 'b';
        for (uint32_t first = 0; text[first]; first++) {
            struct ts_repeat repeat = repeat_in(text, first);
            assert_memory_equal(text + first, text + first + repeat.period,
                                repeat.period * repeat.times);
            folds += repeat.times > 0;
        }
    }
    assert_true(folds > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_period_that_covers_most_wins),
        cmocka_unit_test(what_is_folded_away_is_an_exact_repeat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
