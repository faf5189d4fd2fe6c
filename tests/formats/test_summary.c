/* The summary of profiles that only a recording of a whole machine gives. */
#include "formats/summary.h"
#include "profile/time_log.h"
#include "support/unit.h"

static void a_sleeping_kernel_thread_is_named_as_one(void **state)
{
    (void)state;
    g_autoptr(ts_profile) profile = ts_profile_create();
    uint32_t metric = ts_profile_metric(profile, "wall", "nanoseconds", 0);
    uint32_t thread = ts_profile_add_thread(profile, 2, 2, "kthreadd", "kthreadd");
    uint32_t node = ts_profile_child(profile, ts_profile_thread(profile, thread)->root,
                                     ts_profile_marker(profile, TS_WAITING));
    ts_profile_add_sample(profile, node, metric, 1, 1000);
    g_autofree char *summary = ts_summary_of(profile, stderr);
    assert_non_null(strstr(summary, "a kernel thread waits\n"));
    assert_null(strstr(summary, TS_WAITING));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sleeping_kernel_thread_is_named_as_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
