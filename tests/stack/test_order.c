/* The rule at a pc does not depend on what was asked before. */
#include "base/reserve.h"
#include "core/rules/compact.h"
#include "core/rules/rules.h"
#include "support/fixture.h"
#include "support/unit.h"
#include "symbols/binary.h"

/* Large enough for the one-path check. Its table has the body's rule for the early return too. */
static const char SOURCE[] = ".globl f; .type f, @function\n"
                             "f: .cfi_startproc; test %edi, %edi; je 2f\n"
                             "  push %rbx; .cfi_def_cfa_offset 16; .cfi_offset rbx, -16\n"
                             "  .fill 600, 1, 0x90; test %esi, %esi; je 1f\n"
                             "  .cfi_remember_state; pop %rbx; .cfi_def_cfa_offset 8; ret\n"
                             "1: .cfi_restore_state; nop; nop; jmp 3f\n"
                             "2: nop; ret\n"
                             "3: pop %rbx; .cfi_def_cfa_offset 8; ret\n"
                             "  .cfi_endproc; .size f, . - f\n";

/* Where each instruction of the function has its CFA, when they are asked about in a shuffled
 * order.
 */
static GArray *offsets_in_order(const struct ts_binary *binary, guint32 seed)
{
    struct ts_arenas arenas;
    struct ts_code code;
    struct ts_export export;
    struct ts_function function;
    struct ts_instruction instruction;
    ts_arenas_init(&arenas);
    ts_code_init(&code, &binary->image, &arenas.cache, &arenas.scratch);
    assert_true(ts_binary_export(binary, "f", &export));
    assert_true(ts_function_at(&code, export.place.address, &function));

    /* The filling is left out. */
    g_autoptr(GArray) places = g_array_new(false, false, sizeof(uint64_t));
    for (uint64_t at = function.body.start; at < function.body.end; at += instruction.length) {
        assert_true(ts_image_decode(&binary->image, (struct ts_place){at, 0}, &instruction));
        if (at - function.body.start < 12 || function.body.end - at < 16)
            g_array_append_val(places, at);
    }
    GArray *offsets = g_array_new(false, true, sizeof(int32_t));
    g_array_set_size(offsets, places->len);
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (guint left = places->len; left;) {
        guint index = (guint)g_rand_int_range(random, 0, (gint32)places->len);
        struct ts_pc pc = {g_array_index(places, uint64_t, index), false};
        const struct ts_site *site = ts_site_at(&code, pc, 0);
        struct ts_compact_rule rule;
        g_assert(site && site->rule);
        assert_true(ts_rule_compact(binary->image.abi, site->rule, binary->image.abi->frame_pointer,
                                    &rule));
        assert_int_equal(rule.form, TS_COMPACT_SP);
        assert_int_equal(rule.return_address.at, -8);
        left -= !g_array_index(offsets, int32_t, index);
        g_array_index(offsets, int32_t, index) = rule.offset;
    }
    ts_arenas_deinit(&arenas);
    return offsets;
}

TEST(a_wrong_row_is_refused_whatever_was_asked_before)
{
    g_autofree char *source = fixture_path("order.s"), *library = fixture_path("order.so");
    assert_true(g_file_set_contents(source, SOURCE, -1, NULL));
    g_free(fixture_shell("x86_64-linux-gnu-gcc -shared -nostdlib -o '%s' '%s'", library, source));
    g_autoptr(ts_binary) binary = ts_binary_open(library, NULL, NULL);
    /* nop; nop; jmp 3f; 2: nop; ret; 3: pop; ret */
    static const int32_t last[] = {16, 16, 16, 8, 8, 16, 8};
    for (guint32 seed = 0; seed < 50; seed++) {
        g_autoptr(GArray) offsets = offsets_in_order(binary, seed);
        assert_memory_equal(&g_array_index(offsets, int32_t, offsets->len - G_N_ELEMENTS(last)),
                            last, sizeof last);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wrong_row_is_refused_whatever_was_asked_before),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
