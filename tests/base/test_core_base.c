#include "core/base/map.h"
#include "core/base/reader.h"
#include "core/base/sort.h"
#include "support/unit.h"

#include <glib.h>
#include <stdlib.h>

static uint8_t memory[1 << 20];

TEST(sort_orders_by_key_and_keeps_equal_keys_in_order)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    struct ts_arena arena;
    ts_arena_init(&arena, memory, sizeof memory);
    for (size_t count = 0; count < 300; count++) {
        uint64_t items[300][2], sum = 0;
        for (size_t i = 0; i < count; i++) {
            items[i][0] = g_rand_int_range(random, 0, 40);
            items[i][1] = i;
            sum += items[i][0] * i;
        }
        assert_true(ts_sort(items, count, sizeof items[0], &arena));
        for (size_t i = 0; i < count; i++) {
            sum -= items[i][0] * items[i][1];
            if (i)
                assert_true(items[i - 1][0] * 300 + items[i - 1][1] <
                            items[i][0] * 300 + items[i][1]);
        }
        assert_int_equal(sum, 0);
        assert_int_equal(arena.used, 0);
    }
}

static int compare_pairs(const void *left, const void *right)
{
    const uint64_t *a = left, *b = right;
    return a[0] != b[0] ? (a[0] > b[0]) - (a[0] < b[0]) : (a[1] > b[1]) - (a[1] < b[1]);
}

/* With room for only the items there is none for a radix sort's counts. */
TEST(sort_of_many_items_is_stable_whichever_bits_vary_and_however_little_room_there_is)
{
    enum { COUNT = 3000 };
    static uint64_t ours[COUNT][3], theirs[COUNT][3];
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    const uint64_t masks[] = {0, 1, 0xff00, UINT64_MAX, 0x8000000100000003};
    for (size_t round = 0; round < 2 * G_N_ELEMENTS(masks); round++) {
        struct ts_arena arena;
        ts_arena_init(&arena, memory, round % 2 ? sizeof ours : sizeof memory);
        for (size_t i = 0; i < COUNT; i++) {
            uint64_t bits = (uint64_t)g_rand_int(random) << 32 | g_rand_int(random);
            ours[i][0] = theirs[i][0] = bits & masks[round / 2];
            ours[i][1] = theirs[i][1] = i;
            ours[i][2] = theirs[i][2] = bits;
        }
        assert_true(ts_sort(ours, COUNT, sizeof *ours, &arena));
        qsort(theirs, COUNT, sizeof *theirs, compare_pairs);
        assert_memory_equal(ours, theirs, sizeof ours);
        assert_false(arena.exhausted);
    }
}

TEST(map_keeps_what_it_has_when_the_arena_fills)
{
    struct ts_arena arena;
    struct ts_map map = {0};
    ts_arena_init(&arena, memory, sizeof memory);
    uint64_t count = 0;
    while (ts_map_put(&map, &arena, count * 4096, count + 1))
        count++;
    assert_true(arena.exhausted);
    assert_true(count > 1000);
    for (uint64_t i = 0; i < count; i++)
        assert_int_equal(ts_map_get(&map, i * 4096), i + 1);
    assert_int_equal(ts_map_get(&map, 1), 0);
}

/* The numbers are examples from the DWARF standard. */
TEST(reader_reads_leb128_and_stays_failed_past_the_end)
{
    const uint8_t bytes[] = {0xb9, 0x64, 0xff, 0x7e, 0x12, 0x34, 0x80};
    struct ts_reader reader = ts_reader_of(bytes, sizeof bytes, true);
    assert_int_equal(ts_read_uleb(&reader), 12857);
    assert_int_equal(ts_read_sleb(&reader), -129);
    assert_int_equal(ts_read(&reader, 2), 0x1234);
    assert_false(reader.failed);
    ts_read_uleb(&reader);
    assert_true(reader.failed);
    assert_null(ts_read_string(&reader));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sort_orders_by_key_and_keeps_equal_keys_in_order),
        cmocka_unit_test(
            sort_of_many_items_is_stable_whichever_bits_vary_and_however_little_room_there_is),
        cmocka_unit_test(map_keeps_what_it_has_when_the_arena_fills),
        cmocka_unit_test(reader_reads_leb128_and_stays_failed_past_the_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
