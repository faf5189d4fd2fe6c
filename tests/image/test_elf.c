/* Images of files and of this process's modules, against binutils and the loader. */
#include "core/image/symbols.h"
#include "image/opened.h"
#include "support/fixture.h"
#include "support/unit.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

static const char library[] = "static int hidden(void) { return 1; }\n"
                              "extern int imported(void);\n"
                              "int (*const to_hidden)(void) = hidden;\n"
                              "int (*const to_imported)(void) = imported;\n"
                              "int exported(void) { return imported() + 1; }\n";

static char *build(const char *compiler, const char *flags)
{
    g_autofree char *source = fixture_path("library.c");
    char *path = fixture_path("library.so");
    assert_true(g_file_set_contents(source, library, -1, NULL));
    g_free(fixture_shell("%s -O1 -fPIC -shared -nostdlib -Wl,--build-id=0xc0ffee01 %s %s -o %s",
                         compiler, flags, source, path));
    return path;
}

static uint64_t address_by_nm(const char *triplet, const char *path, const char *name)
{
    g_autofree char *line = fixture_shell("%s-nm %s | grep ' %s$'", triplet, path, name);
    return strtoull(line, NULL, 16);
}

static void check_library(const char *triplet, const char *path)
{
    struct opened file;
    struct ts_place place;
    uint64_t pointer, to_imported = address_by_nm(triplet, path, "to_imported");
    opened_init(&file, path);
    const struct ts_image *image = &file.image;
    assert_string_equal(image->abi->triplet, triplet);
    assert_int_equal(image->build_id_size, 4);
    assert_memory_equal(image->build_id, "\xc0\xff\xee\x01", 4);
    assert_string_equal(ts_image_import(image, to_imported), "imported");
    assert_false(ts_image_pointer(image, to_imported, &pointer));
    assert_true(ts_image_pointer(image, address_by_nm(triplet, path, "to_hidden"), &pointer));
    assert_int_equal(pointer & ~(uint64_t)image->abi->has_modes,
                     address_by_nm(triplet, path, "hidden"));
    assert_true(ts_image_function_pointer(image, pointer, &place));
    assert_int_equal(place.address != pointer,
                     image->abi->has_descriptors || image->abi->has_modes);
    opened_deinit(&file);
}

TEST(pointers_and_imports_are_read_on_every_architecture)
{
    for (const struct ts_abi *const *abi = ts_abis; *abi; abi++) {
        g_autofree char *compiler = g_strconcat((*abi)->triplet, "-gcc", NULL),
                        *path = build(compiler, "");
        check_library((*abi)->triplet, path);
    }
}

TEST(other_layouts_and_packed_relocations_read_the_same)
{
    static const char *const flags[] = {"-fuse-ld=lld", "-fuse-ld=lld -Wl,--pack-dyn-relocs=relr",
                                        "-Wl,-z,nocombreloc", "-Wl,--hash-style=sysv"};
    for (size_t i = 0; i < TS_COUNT(flags); i++) {
        g_autofree char *path = build("clang", flags[i]);
        check_library("x86_64-linux-gnu", path);
    }
}

TEST(the_table_pointer_is_what_the_linker_chose)
{
    static const char *const cases[][2] = {{"powerpc64le-linux-gnu", ".TOC."},
                                           {"riscv64-linux-gnu", "__global_pointer\\$"},
                                           {"i686-linux-gnu", "_GLOBAL_OFFSET_TABLE_"}};
    g_autofree char *path = fixture_path("program");
    for (size_t i = 0; i < TS_COUNT(cases); i++) {
        struct opened file;
        g_free(fixture_shell("echo 'int main() {}' | %s-gcc -x c - -o %s", cases[i][0], path));
        opened_init(&file, path);
        assert_int_equal(file.image.table_pointer, address_by_nm(cases[i][0], path, cases[i][1]));
        opened_deinit(&file);
    }
}

TEST(cfi_is_found_in_a_static_program_that_has_no_section_headers)
{
    struct opened file;
    struct ts_image bare;
    g_autofree char *path = fixture_path("static");
    g_free(fixture_shell("echo 'int main() {}' | gcc -x c -static -Wl,--no-eh-frame-hdr - -o %s",
                         path));
    opened_init(&file, path);
    file.elf.section_count = 0;
    assert_true(ts_image_of_file(&file.elf, &file.arenas.cache, &bare));
    assert_int_equal(bare.eh_frame_hdr.size, 0);
    assert_int_not_equal(bare.eh_frame.address, 0);
    assert_int_equal(bare.eh_frame.address, file.image.eh_frame.address);
    opened_deinit(&file);
}

/* Counts the modules whose every exported function is where the loader says, and has a rule. */
static int check_module(struct dl_phdr_info *module, size_t size G_GNUC_UNUSED, void *checked)
{
    struct ts_image image;
    struct ts_arenas arenas;
    struct ts_tables *tables = NULL;
    struct ts_rule_buffer buffer;
    const char *wanted = strstr(module->dlpi_name, "vdso")      ? "__vdso_time"
                         : strstr(module->dlpi_name, "libc.so") ? "gnu_get_libc_version"
                                                                : NULL;
    if (!wanted)
        return 0;
    ts_arenas_init(&arenas);
    ts_image_of_module(module->dlpi_phdr, module->dlpi_phnum, module->dlpi_addr, &image);
    assert_true(ts_image_set_symbols(&image, &image.dynamic_symbols, 1, &arenas.cache));
    assert_true(ts_tables_open(&image, &arenas.cache, &arenas.scratch, &tables));
    assert_non_null(image.build_id);
    void *handle = dlopen(module->dlpi_name, RTLD_LAZY | RTLD_NOLOAD);
    for (size_t i = 0; i < image.symbol_count; i++) {
        if (strcmp(image.symbols[i].name, wanted) != 0)
            continue;
        assert_int_equal(image.symbols[i].address + image.bias, (uintptr_t)dlsym(handle, wanted));
        assert_true(ts_tables_rule(tables, image.symbols[i].address, &buffer));
        ++*(int *)checked;
    }
    dlclose(handle);
    ts_arenas_deinit(&arenas);
    return 0;
}

TEST(libc_and_the_vdso_are_read_where_they_are_loaded)
{
    int checked = 0;
    dl_iterate_phdr(check_module, &checked);
    assert_int_equal(checked, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pointers_and_imports_are_read_on_every_architecture),
        cmocka_unit_test(other_layouts_and_packed_relocations_read_the_same),
        cmocka_unit_test(the_table_pointer_is_what_the_linker_chose),
        cmocka_unit_test(cfi_is_found_in_a_static_program_that_has_no_section_headers),
        cmocka_unit_test(libc_and_the_vdso_are_read_where_they_are_loaded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
