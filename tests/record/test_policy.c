/* The choice of sources, and what it goes by. */
#include "support/unit.h"

#include "record/kernel_fields.h"
#include "record/policy.h"
#include "record/profiles.h"

#include <bpf/btf.h>

static const struct ts_abilities as_root = {.kernel = true};
static const struct ts_abilities old_kernel = {.bpf_refusal = "no BTF", .kernel = true};
static const struct ts_abilities as_user = {.bpf_refusal = "not root"};
static const struct ts_abilities in_container = {.perf_refusal = "perf is denied"};

/* The sources in a plan, the first one first, or the reason why there is none. */
static const char *choice(struct ts_record_options options, const char *event_list,
                          struct ts_abilities abilities)
{
    static const char *const names[] = {"bpf", "copies", "timers", "stops", "waits", "polls"};
    static char text[256];
    struct ts_sampled_events events;
    struct ts_plan plan;
    g_autoptr(GError) error = NULL;
    options.frequency = TS_DEFAULT_FREQUENCY;
    options.events = (char *[]){(char *)event_list, NULL};
    if (!ts_sampled_events_init(&events, &options, &error) ||
        !ts_policy_choose(&options, &events, &abilities, &plan, &error)) {
        g_strlcpy(text, error->message, sizeof text);
        return text;
    }
    g_strlcpy(text, names[plan.first], sizeof text);
    for (unsigned kind = 0; kind < TS_SOURCE_KINDS; kind++)
        if (plan.uses[kind] && kind != plan.first)
            g_snprintf(text + strlen(text), sizeof text - strlen(text), " %s", names[kind]);
    g_strlcat(text, plan.needs_shield ? ", shielded" : "", sizeof text);
    return text;
}

#define CHOICE(events, abilities, ...)                                                             \
    choice((struct ts_record_options){__VA_ARGS__}, events, abilities)

TEST(fields_are_found_through_nameless_and_named_members)
{
    enum { INT = 1, BITS, EITHER };
    struct btf *types = btf__new_empty();
    btf__add_int(types, "int", 4, 0);
    btf__add_struct(types, "bits", 8);
    btf__add_field(types, "whole", INT, 0, 0);
    btf__add_field(types, "one", INT, 35, 1);
    btf__add_union(types, NULL, 8);
    btf__add_field(types, "inner", BITS, 0, 0);
    btf__add_struct(types, "outer", 32);
    btf__add_field(types, "inner_not", INT, 0, 0);
    btf__add_field(types, NULL, EITHER, 64, 0);
    uint32_t size, offsets[4];
    const void *bytes = btf__raw_data(types, &size);
    g_autoptr(GBytes) btf = g_bytes_new(bytes, size);
    btf__free(types);
    static const char *const paths[] = {"outer.inner.one", "outer.inner", "outer.one", "out.inner"};
    ts_find_kernel_fields(btf, paths, G_N_ELEMENTS(paths), offsets);
    assert_memory_equal(offsets, ((uint32_t[]){99, 64, TS_NO_FIELD, TS_NO_FIELD}), sizeof offsets);
}

TEST(the_default_is_the_best_that_is_permitted)
{
    assert_string_equal(CHOICE("cpu", as_root, 0), "bpf stops");
    assert_string_equal(CHOICE("cpu", old_kernel, 0), "copies timers stops, shielded");
    assert_string_equal(CHOICE("cpu", as_user, 0), "copies timers stops, shielded");
    assert_string_equal(CHOICE("cpu", in_container, 0), "timers, shielded");
    assert_string_equal(CHOICE("cpu", as_root, .scope = TS_SCOPE_PROCESSES), "bpf stops, shielded");
}

TEST(a_way_that_is_asked_for_is_used_alone_or_refused)
{
    assert_string_equal(CHOICE("cpu", as_root, .capture = TS_CAPTURE_BPF), "bpf");
    assert_string_equal(CHOICE("cpu", as_root, .capture = TS_CAPTURE_COPY), "copies");
    assert_string_equal(CHOICE("cpu", as_root, .capture = TS_CAPTURE_TIMER), "timers, shielded");
    assert_non_null(strstr(CHOICE("cpu", old_kernel, .capture = TS_CAPTURE_BPF), "no BTF"));
    assert_string_equal(CHOICE("cpu", in_container, .capture = TS_CAPTURE_COPY), "perf is denied");
    assert_string_equal(CHOICE("page-faults", in_container, 0), "perf is denied");
}

TEST(a_whole_machine_is_never_traced)
{
    assert_string_equal(CHOICE("cpu", as_root, .scope = TS_SCOPE_MACHINE), "bpf");
    assert_string_equal(CHOICE("cpu", old_kernel, .scope = TS_SCOPE_CGROUP, .wall = true),
                        "copies waits");
    assert_non_null(strstr(CHOICE("cpu", as_user, .scope = TS_SCOPE_MACHINE), "need root"));
    assert_string_equal(CHOICE("cpu", in_container, .scope = TS_SCOPE_MACHINE), "perf is denied");
}

TEST(waits_are_polled_only_without_perf_events)
{
    assert_string_equal(CHOICE("cpu", as_root, .wall = true), "bpf stops waits");
    assert_string_equal(CHOICE("cpu", in_container, .wall = true), "timers waits polls, shielded");
    assert_non_null(strstr(CHOICE("faults", as_root, .wall = true), "-e cpu,faults"));
}

TEST(an_event_that_would_give_nothing_is_refused)
{
    assert_non_null(
        strstr(CHOICE("cpu, cs", as_user, 0), "context-switches happens in the kernel"));
    assert_string_equal(CHOICE("cycles", as_user, 0), "copies stops");
    assert_string_equal(
        CHOICE("cycles", ((struct ts_abilities){.is_hybrid = true}), .capture = TS_CAPTURE_STOP),
        "copies");
}

TEST(threads_change_sources_only_for_a_share_that_matters)
{
    assert_false(ts_policy_leaves_bpf(3, 3));
    assert_false(ts_policy_leaves_bpf(100000, 100));
    assert_true(ts_policy_leaves_bpf(10, 10));
    assert_false(ts_policy_times_kernel(0, 0));
    assert_false(ts_policy_times_kernel(990, 10));
    assert_true(ts_policy_times_kernel(900, 100));
}

TEST(a_hybrid_machine_has_each_online_core_counted_by_its_own_kind)
{
    static const char *const files[][2] = {
        {"devices/system/cpu/online", "0-1,16\n"},
        {"devices/system/cpu/possible", "0-127\n"},
        {"bus/event_source/devices/cpu_core/cpus", "0-15\n"},
        {"bus/event_source/devices/cpu_core/type", "4\n"},
        {"bus/event_source/devices/cpu_atom/cpus", "16-23\n"},
        {"bus/event_source/devices/cpu_atom/type", "10\n"},
        {"bus/event_source/devices/software/type", "1\n"},
    };
    g_autofree char *root = g_dir_make_tmp(NULL, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = g_build_filename(root, files[i][0], NULL);
        g_autofree char *folder = g_path_get_dirname(path);
        g_mkdir_with_parents(folder, 0700);
        assert_true(g_file_set_contents(path, files[i][1], -1, NULL));
    }
    struct ts_cpus cpus;
    ts_cpus_init(&cpus, root);
    g_spawn_sync(NULL, (char *[]){"rm", "-r", root, NULL}, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL,
                 NULL, NULL, NULL, NULL);
    assert_true(cpus.is_hybrid);
    assert_int_equal(cpus.online->len, 3);
    assert_int_equal(ts_cpu_at(&cpus, 2)->number, 16);

    struct ts_sampled_event misses = {.type = PERF_TYPE_HARDWARE,
                                      .config = PERF_COUNT_HW_CACHE_MISSES};
    struct ts_sampled_event faults = {.type = PERF_TYPE_SOFTWARE,
                                      .config = PERF_COUNT_SW_PAGE_FAULTS};
    assert_int_equal(ts_sampled_event_attr(&misses, ts_cpu_at(&cpus, 1)).config, 0x400000003);
    assert_int_equal(ts_sampled_event_attr(&misses, ts_cpu_at(&cpus, 2)).config, 0xa00000003);
    assert_int_equal(ts_sampled_event_attr(&faults, ts_cpu_at(&cpus, 2)).config, 2);
    ts_cpus_deinit(&cpus);
}

TEST(the_time_goes_before_a_file_s_ending)
{
    static const char *const cases[][2] = {
        {"a.b/host.pb.gz", "a.b/host-20010909T014640.250Z.pb.gz"},
        {"v1.2.html", "v1.2-20010909T014640.250Z.html"},
        {"a.b/.plain", "a.b/.plain-20010909T014640.250Z"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = ts_path_with_time(cases[i][0], INT64_C(1000000000250000));
        assert_string_equal(path, cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fields_are_found_through_nameless_and_named_members),
        cmocka_unit_test(the_default_is_the_best_that_is_permitted),
        cmocka_unit_test(a_way_that_is_asked_for_is_used_alone_or_refused),
        cmocka_unit_test(a_whole_machine_is_never_traced),
        cmocka_unit_test(waits_are_polled_only_without_perf_events),
        cmocka_unit_test(an_event_that_would_give_nothing_is_refused),
        cmocka_unit_test(threads_change_sources_only_for_a_share_that_matters),
        cmocka_unit_test(a_hybrid_machine_has_each_online_core_counted_by_its_own_kind),
        cmocka_unit_test(the_time_goes_before_a_file_s_ending),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
