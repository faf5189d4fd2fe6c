#include "support/fixture.h"
#include "support/unit.h"
#include "symbols/kallsyms.h"
#include "symbols/names.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <link.h>
#include <stdio.h>
#include <unistd.h>

static void assert_plain(const char *symbol, const char *expected)
{
    g_autofree char *plain = ts_plain_name(symbol);
    assert_string_equal(plain, expected);
}

TEST(names_are_plain)
{
    assert_plain("memcpy@@GLIBC_2.14", "memcpy");
    assert_plain("work.cold.12", "work");
    assert_plain("work.constprop.0.isra.0.cold", "work");
    assert_plain("work.part.0.isra.0", "work.part.0");
    assert_plain("main.coldStart", "main.coldStart");
    assert_plain("_ZNSt6vectorIiSaIiEE9push_backERKi.cold",
                 "std::vector<int, std::allocator<int> >::push_back");
    assert_plain("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write");
    assert_plain("_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar");
    assert_plain("_Znot a name", "_Znot a name");
}

/* Each level is a pair of the one before, so the name doubles 30 times. */
TEST(a_name_that_would_fill_memory_stays_mangled)
{
    g_autoptr(GString) symbol = g_string_new("_Z1fI1pIiiE");
    for (const char *level = "123456789ABCDEFGHIJKLMNOPQRSTU"; *level; level++)
        g_string_append_printf(symbol, "S0_IS%c_S%c_E", *level, *level);
    g_string_append(symbol, "Evv");
    assert_plain("_Z1fI1pIiiES0_IS1_S1_EEvv", "f<p<int, int>, p<p<int, int>, p<int, int> > >");
    assert_plain(symbol->str, symbol->str);
}

static const struct link_map *own_libc(void)
{
    void *library = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    struct link_map *map;
    assert_int_equal(dlinfo(library, RTLD_DI_LINKMAP, &map), 0);
    return map;
}

TEST(exports_are_what_the_loader_binds)
{
    void *library = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    g_autoptr(ts_binary) libc = ts_binary_open(own_libc()->l_name, NULL, NULL);
    struct ts_export export;
    /* The last two have an older version too. */
    for (const char *const *name =
             (const char *const[]){"qsort", "realpath", "pthread_cond_wait", NULL};
         *name; name++) {
        assert_true(ts_binary_export(libc, *name, &export));
        assert_int_equal(export.place.address + own_libc()->l_addr,
                         (uintptr_t)dlsym(library, *name));
        assert_false(export.indirect);
    }
    assert_true(ts_binary_export(libc, "strlen", &export) && export.indirect);
    assert_false(ts_binary_export(libc, "__tls_get_addr", &export));
}

/* lld packs segments together in the file, so a page of it may be in two of them. */
TEST(the_bias_is_the_loaders_for_either_linker)
{
    for (const char *const *linker = (const char *const[]){"bfd", "lld", NULL}; *linker; linker++) {
        g_autofree char *path = fixture_path(*linker), *maps = NULL;
        g_free(
            fixture_shell("echo 'int f(void) { return 1; }' | gcc -shared -fuse-ld=%s -xc - -o %s",
                          *linker, path));
        void *library = dlopen(path, RTLD_NOW);
        struct link_map *map;
        assert_int_equal(dlinfo(library, RTLD_DI_LINKMAP, &map), 0);
        assert_true(g_file_get_contents("/proc/self/maps", &maps, NULL, NULL));
        g_autoptr(ts_binary) binary = ts_binary_open(path, NULL, NULL);
        uint64_t start, end, offset, bias = 0, address = 0,
                                     function = (uintptr_t)dlsym(library, "f");
        for (char *rest = maps, *line; (line = strsep(&rest, "\n"));) {
            if (sscanf(line, "%" SCNx64 "-%" SCNx64 " r-xp %" SCNx64, &start, &end, &offset) == 3 &&
                strstr(line, path)) {
                assert_true(ts_binary_bias(binary, start, end - start, offset, &bias));
                assert_true(
                    ts_binary_address_of_offset(binary, function - start + offset, &address));
            }
        }
        assert_int_equal(bias, map->l_addr);
        assert_int_equal(address, function - map->l_addr);
        dlclose(library);
    }
}

TEST(a_file_that_is_cut_short_reads_as_zeroes)
{
    g_autofree char *path = fixture_path("libc.so.6");
    g_free(fixture_shell("cp %s %s", own_libc()->l_name, path));
    g_autoptr(ts_binary) libc =
        ts_binary_open(path, &(struct ts_binary_options){.no_debug_files = true}, NULL);
    struct ts_export export;
    uint64_t word;
    assert_true(ts_binary_export(libc, "qsort", &export));
    assert_true(ts_image_read(&libc->image, export.place.address, 8, &word) && word);
    assert_int_equal(truncate(path, 0), 0);
    assert_true(ts_image_read(&libc->image, export.place.address, 8, &word) && !word);
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    assert_int_equal(ts_source_at(libc, export.place.address, frames), 1);
}

static struct ts_kallsyms *kallsyms_of(const char *text, GError **error)
{
    g_autofree char *path = fixture_path("kallsyms");
    assert_true(g_file_set_contents(path, text, -1, NULL));
    return ts_kallsyms_read(path, error);
}

TEST(kernel_names_cover_only_code)
{
    struct ts_kallsyms *table = kallsyms_of("\xef\xbb\xbf"
                                            "ffffffff81000000 T _text\r\n"
                                            "ffffffff81000000 T startup_64\r\n\r\n"
                                            "ffffffffc0001000 t ext4_read.cold\t[ext4]\r\n"
                                            "ffffffffc0002000 d ext4_table\t[ext4]\r\n"
                                            "ffffffff81000100 T _etext",
                                            NULL);
    struct ts_kernel_symbol symbol;
    assert_true(ts_kallsyms_at(table, 0xffffffff810000ff, &symbol) && !symbol.module);
    assert_string_equal(symbol.name, "startup_64");
    assert_true(ts_kallsyms_at(table, 0xffffffffc0001010, &symbol));
    assert_string_equal(symbol.name, "ext4_read.cold");
    assert_string_equal(symbol.module, "ext4");
    assert_false(ts_kallsyms_at(table, 0xffffffff81000100, &symbol));
    assert_false(ts_kallsyms_at(table, 0xffffffffc0002008, &symbol));
    uint64_t address;
    assert_true(ts_kallsyms_address_of(table, "_text", &address) && address == 0xffffffff81000000);
    ts_kallsyms_destroy(table);
}

TEST(hidden_kernel_addresses_are_an_error)
{
    g_autoptr(GError) error = NULL;
    assert_null(kallsyms_of("0000000000000000 T _text\n0000000000000000 T schedule\n", &error));
    assert_non_null(strstr(error->message, "kptr_restrict"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_are_plain),
        cmocka_unit_test(a_name_that_would_fill_memory_stays_mangled),
        cmocka_unit_test(exports_are_what_the_loader_binds),
        cmocka_unit_test(the_bias_is_the_loaders_for_either_linker),
        cmocka_unit_test(a_file_that_is_cut_short_reads_as_zeroes),
        cmocka_unit_test(kernel_names_cover_only_code),
        cmocka_unit_test(hidden_kernel_addresses_are_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
