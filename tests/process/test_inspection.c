/* Looking into processes: this one, and children whose state the test arranged. */
#include "support/unit.h"

#include "process/maps.h"
#include "process/memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

TEST(maps_keep_odd_paths_and_tell_deleted_files)
{
    g_autoptr(GArray) maps =
        ts_maps_parse("1000-3000 r-xp 00002000 fe:01 77      /a b/caf\xc3\xa9\\012.so (deleted)\n"
                      "not a mapping\n"
                      "5000-6000 rw-s 00000000 00:00 0\n");
    assert_int_equal(maps->len, 2);
    const struct ts_process_mapping *code = ts_maps_find(maps, 0x2fff);
    assert_string_equal(code->path, "/a b/caf\xc3\xa9\n.so");
    assert_true(code->deleted && code->executable && !code->writable && !code->shared);
    assert_int_equal(code->offset, 0x2000);
    assert_int_equal(code->inode, 77);
    assert_null(ts_maps_find(maps, 0x3000));
    assert_string_equal(ts_maps_find(maps, 0x5000)->path, "");
}

TEST(a_file_that_took_the_path_of_a_mapped_one_is_not_opened)
{
    g_autofree char *path = NULL;
    int file = g_file_open_tmp(NULL, &path, NULL);
    struct stat mapped, opened;
    assert_int_equal(ftruncate(file, 1), 0);
    assert_int_equal(fstat(file, &mapped), 0);
    void *bytes = mmap(NULL, 1, PROT_READ, MAP_SHARED, file, 0);
    assert_true(g_file_set_contents(path, "another", -1, NULL));

    g_autoptr(GArray) maps = ts_maps_read(getpid(), NULL);
    int found = ts_mapping_open(getpid(), ts_maps_find(maps, (uintptr_t)bytes));
    unlink(path);
    /* Only a privileged user can still reach it. */
    assert_true(found < 0 || (fstat(found, &opened) == 0 && opened.st_ino == mapped.st_ino));
}

TEST(a_remote_stack_gives_the_bytes_that_are_there_and_no_others)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), size = 200 * page;
    uint8_t *bytes =
        mmap(NULL, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(bytes + size, page, PROT_NONE);
    g_autoptr(GRand) chance = g_rand_new_with_seed(1);
    for (size_t i = 0; i < size; i++)
        bytes[i] = (uint8_t)g_rand_int(chance);

    struct ts_remote_stack stack;
    ts_remote_stack_init(&stack);
    ts_remote_stack_begin(&stack, getpid());
    uint64_t word;
    for (size_t at = page; at < size - sizeof word; at += g_rand_int_range(chance, -200, 1000)) {
        assert_true(ts_remote_stack_read(&stack, (uintptr_t)bytes + at, &word, sizeof word));
        assert_memory_equal(&word, bytes + at, sizeof word);
    }
    assert_false(ts_remote_stack_read(&stack, (uintptr_t)bytes + size - 4, &word, sizeof word));
    ts_remote_stack_deinit(&stack);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(maps_keep_odd_paths_and_tell_deleted_files),
        cmocka_unit_test(a_file_that_took_the_path_of_a_mapped_one_is_not_opened),
        cmocka_unit_test(a_remote_stack_gives_the_bytes_that_are_there_and_no_others),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
