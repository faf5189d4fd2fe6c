#include "support/unit.h"

#include "symbols/function_names.h"

#include <glib.h>

TEST(the_bare_name_ends_before_parameters_and_place)
{
    static const char *const cases[][2] = {
        {"score(int) const &", "score"},
        {"helper [a (1).c:3]", "helper"},
        {"f(void (*)(int)) [a.cc]", "f"},
        {"Box::operator()", "Box::operator()"},
        {"Box::operator()(int)", "Box::operator()"},
        {"Box::operator[]", "Box::operator[]"},
        {"(anonymous namespace)::f", "(anonymous namespace)::f"},
        {"main.(*T).run[...]", "main.(*T).run[...]"},
        {"[cut: no rule]", "[cut: no rule]"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++)
        assert_int_equal(ts_bare_name_length(cases[i][0]), strlen(cases[i][1]));
}

TEST(a_bare_name_matches_all_and_a_full_one_matches_one)
{
    assert_true(ts_name_matches("score", "score(int)"));
    assert_true(ts_name_matches("score(int)", "score(int) [a.cc]"));
    assert_false(ts_name_matches("score(int)", "score(double)"));
    assert_true(ts_name_matches("score(int)", "score"));
    assert_false(ts_name_matches("*(int)", "score"));
    assert_true(ts_name_matches("helper", "helper [a.c]"));
    assert_false(ts_name_matches("helper [a.c]", "helper [b.c]"));
    assert_true(ts_name_matches("ri*t", "left | right(int) | wrong"));
    assert_false(ts_name_matches("eft", "left | right"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_bare_name_ends_before_parameters_and_place),
        cmocka_unit_test(a_bare_name_matches_all_and_a_full_one_matches_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
