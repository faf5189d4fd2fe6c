/* Time order, mappings and JIT names, each against a model that is too plain to be wrong. */
#include "support/fixture.h"
#include "support/unit.h"

#include "runtimes/jit_names.h"
#include "samples/record_queue.h"
#include "space/mappings.h"

#include <stdio.h>
#include <unistd.h>

enum { SEED = 7, PAGES = 48, PAGE = 4096, RECORDS = 2000, PID = 4242 };

TEST(queue_gives_the_earliest_record_and_keeps_ties_in_order)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    struct ts_record_queue *queue = ts_record_queue_create();
    uint64_t times[RECORDS]; /* 0 once it has come out. */
    for (int32_t pushed = 0; pushed < RECORDS || ts_record_queue_length(queue);) {
        if (pushed < RECORDS && g_rand_int_range(random, 0, 3)) {
            times[pushed] = (uint64_t)g_rand_int_range(random, 1, 50);
            struct ts_perf_record record = {.time = times[pushed], .tid = pushed};
            ts_record_queue_push(queue, &record, &times[pushed++]);
            continue;
        }
        uint64_t until = (uint64_t)g_rand_int_range(random, 0, 60), *earliest = NULL;
        for (int32_t i = 0; i < pushed; i++)
            if (times[i] && times[i] <= until && (!earliest || times[i] < *earliest))
                earliest = &times[i];
        struct ts_perf_record record;
        void *owner = NULL;
        assert_int_equal(ts_record_queue_pop(queue, until, &record, &owner), earliest != NULL);
        assert_ptr_equal(owner, earliest);
        if (earliest) {
            assert_int_equal(record.tid, earliest - times);
            *earliest = 0;
        }
    }
    ts_record_queue_destroy(queue);
}

/* `offsets` has, for each page, the offset that it was mapped with, or 0. */
static void assert_mapped_as(const struct ts_mappings *mappings, const uint64_t *offsets)
{
    for (uint64_t page = 0; page < PAGES; page++) {
        uint32_t index;
        bool found = ts_mappings_find(mappings, page * PAGE + page, &index);
        assert_int_equal(found ? ts_mapping_at(mappings, index)->offset : 0, offsets[page]);
    }
}

TEST(later_mappings_cover_earlier_ones_but_not_in_a_set_that_is_held)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
    struct ts_mapped_file file = {0};
    struct ts_mappings *mappings = ts_mappings_create();
    uint64_t offsets[PAGES] = {0};
    for (uint64_t offset = 1; offset < 500; offset++) {
        g_autofree uint64_t *before = g_memdup2(offsets, sizeof offsets);
        struct ts_mappings *held = offset % 2 ? ts_mappings_hold(mappings) : NULL;
        uint64_t serial = mappings->serial;
        uint64_t start = (uint64_t)g_rand_int_range(random, 0, PAGES - 8);
        uint64_t end = start + (uint64_t)g_rand_int_range(random, 1, 9);
        ts_mappings_add(&mappings, (struct ts_range){start * PAGE, end * PAGE}, offset, &file);
        while (start < end)
            offsets[start++] = offset;
        assert_mapped_as(mappings, offsets);
        assert_int_not_equal(mappings->serial, serial);
        if (held) {
            assert_mapped_as(held, before);
            ts_mappings_release(held);
        }
    }
    ts_mappings_release(mappings);
}

static void append(const char *name, const void *bytes, size_t size)
{
    g_autofree char *folder = fixture_path("tmp");
    g_autofree char *path = g_build_filename(folder, name, NULL);
    g_mkdir_with_parents(folder, 0700);
    FILE *file = fopen(path, "a");
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
}

static const char *name_at(struct ts_jit_names *names, uint64_t address)
{
    const struct ts_jit_name *name = ts_jit_names_find(names, address);
    return name ? name->text : "none";
}

TEST(perf_map_is_read_as_people_save_it_and_new_code_ends_old)
{
    static const char text[] = "1000 100 first one\r\n\nnot a line\n0x2000 0x40 caf\xc3\xa9\n"
                               "3000 100 old\n3080 100 new\n4000 0 empty\n5000 10 last";
    g_autofree char *root = fixture_path("");
    append("perf-4242.map", text, sizeof text - 1);
    struct ts_jit_names *names = ts_jit_names_recorded(PID, root);
    ts_jit_names_update(names);
    assert_string_equal(name_at(names, 0xfff), "none");
    assert_string_equal(name_at(names, 0x10ff), "first one");
    assert_string_equal(name_at(names, 0x1100), "none");
    assert_string_equal(name_at(names, 0x2000), "caf\xc3\xa9");
    assert_string_equal(name_at(names, 0x3000), "none");
    assert_string_equal(name_at(names, 0x3080), "new");
    assert_string_equal(name_at(names, 0x4000), "none");
    assert_string_equal(name_at(names, 0x5000), "last");
    ts_jit_names_release(names);
}

TEST(perf_map_that_is_written_afresh_is_read_from_its_start)
{
    static const char *const texts[] = {"1000 10 one\n", "1000 10 two\n2000 10 more\n",
                                        "3000 10 3\n"};
    static const char *const expected[][2] = {{"one", "none"}, {"two", "more"}, {"none", "none"}};
    g_autofree char *root = fixture_path(""), *path = fixture_path("tmp/perf-7.map");
    struct ts_jit_names *names = ts_jit_names_recorded(7, root);
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        assert_true(!i || truncate(path, 0) == 0);
        append("perf-7.map", texts[i], strlen(texts[i]));
        ts_jit_names_update(names);
        assert_string_equal(name_at(names, 0x1000), expected[i][0]);
        assert_string_equal(name_at(names, 0x2000), expected[i][1]);
    }
    ts_jit_names_release(names);
}

TEST(live_process_takes_no_map_of_another_user)
{
    enum { STRANGER = 61234 };
    g_autofree char *path = g_strdup_printf("/tmp/perf-%d.map", getpid());
    const char *seen[2];
    assert_true(g_file_set_contents(path, "1000 10 ours\n", -1, NULL));
    for (int given_away = 0; given_away < 2; given_away++) {
        if (given_away && chown(path, STRANGER, STRANGER)) {
            unlink(path);
            print_message("only root can give a file away\n");
            skip();
        }
        struct ts_jit_names *names = ts_jit_names_live(getpid());
        ts_jit_names_update(names);
        seen[given_away] = g_intern_string(name_at(names, 0x1000));
        ts_jit_names_release(names);
    }
    unlink(path);
    assert_string_equal(seen[0], "ours");
    assert_string_equal(seen[1], "none");
}

/* Each character of `sizes` is that of one number. */
static void put(GByteArray *bytes, bool big_endian, const char *sizes, const uint64_t *numbers)
{
    for (; *sizes; sizes++, numbers++)
        for (int size = *sizes - '0', i = 0; i < size; i++)
            g_byte_array_append(bytes, &(guint8){*numbers >> 8 * (big_endian ? size - 1 - i : i)},
                                1);
}

TEST(jitdump_is_read_as_it_grows_in_either_byte_order)
{
    enum { CODE_SIZE = 100000, LOAD_SIZE = 56 + sizeof "hot" + CODE_SIZE };
    g_autofree char *root = fixture_path("");
    for (int big = 0; big < 2; big++) {
        g_autoptr(GByteArray) dump = g_byte_array_new();
        g_autofree uint8_t *code = g_malloc0(CODE_SIZE);
        put(dump, big, "44444488", (uint64_t[]){0x4a695444, 1, 40, 62, 0, 1, 0, 0});
        put(dump, big, "448448888",
            (uint64_t[]){0, LOAD_SIZE, 1, 1, 1, 0x1000, 0x1000, CODE_SIZE, 1});
        g_byte_array_append(dump, (const guint8 *)"hot", sizeof "hot");
        g_byte_array_append(dump, code, CODE_SIZE);
        put(dump, big, "4484488888",
            (uint64_t[]){1, 64, 2, 1, 1, 0x900000, 0x1000, 0x900000, CODE_SIZE, 1});

        const char *path = big ? "/tmp/jit-1.dump" : "/tmp/jit-2.dump", *file = path + 5;
        size_t in_the_name = 40 + 56 + 2;
        append(file, dump->data, in_the_name);
        struct ts_jit_names *names = ts_jit_names_recorded(PID + 1, root);
        assert_true(ts_is_jit_dump(path));
        ts_jit_names_add_dump(names, path);
        ts_jit_names_update(names);
        assert_string_equal(name_at(names, 0x1000), "none");
        append(file, dump->data + in_the_name, dump->len - in_the_name);
        ts_jit_names_update(names);
        assert_string_equal(name_at(names, 0x1000), "hot");
        assert_string_equal(name_at(names, 0x900000 + CODE_SIZE - 1), "hot");
        ts_jit_names_release(names);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(queue_gives_the_earliest_record_and_keeps_ties_in_order),
        cmocka_unit_test(later_mappings_cover_earlier_ones_but_not_in_a_set_that_is_held),
        cmocka_unit_test(perf_map_is_read_as_people_save_it_and_new_code_ends_old),
        cmocka_unit_test(perf_map_that_is_written_afresh_is_read_from_its_start),
        cmocka_unit_test(live_process_takes_no_map_of_another_user),
        cmocka_unit_test(jitdump_is_read_as_it_grows_in_either_byte_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
