/* The assembler encodes each entry from directives, which say what its rule must be. */
#include "core/image/elf.h"
#include "core/image/exidx.h"
#include "support/fixture.h"
#include "support/unit.h"

enum { R7 = 7, FP = 11, SP = 13, LR = 14, TEXT = 0x8000, SPACING = 16 };

static uint8_t memory[1 << 20];

/* Links one function for each string of directives, SPACING bytes apart. The image lasts until the
 * next call. */
static void assemble(const char *const *functions, size_t count, struct ts_image *image)
{
    g_autoptr(GString) text = g_string_new(".fpu neon; .globl _start; _start:\n");
    for (size_t i = 0; i < count; i++)
        g_string_append_printf(text, ".fnstart; .space %d; %s; .fnend\n", SPACING, functions[i]);
    g_string_append(text, ".data; .irp n, 0, 1\n.globl __aeabi_unwind_cpp_pr\\n\n"
                          "__aeabi_unwind_cpp_pr\\n:\n.endr\n");
    g_autofree char *source = fixture_path("exidx.s"), *program = fixture_path("exidx");
    assert_true(g_file_set_contents(source, text->str, -1, NULL));
    g_free(fixture_shell("arm-linux-gnueabihf-gcc -nostdlib -static -Wl,--build-id=none,-Ttext=%x "
                         "-o %s %s",
                         TEXT, program, source));
    static char *bytes;
    g_free(bytes);
    gsize size;
    struct ts_elf elf;
    struct ts_arena arena;
    ts_arena_init(&arena, memory, sizeof memory);
    assert_true(g_file_get_contents(program, &bytes, &size, NULL));
    assert_true(ts_elf_open(bytes, size, &elf) && ts_image_of_file(&elf, &arena, image));
}

static size_t index_of(const struct ts_image *image, size_t function)
{
    size_t index;
    assert_true(ts_exidx_find(image, TEXT + function * SPACING + 4, &index));
    assert_int_equal(ts_exidx_entry(image, index).range.start, TEXT + function * SPACING);
    return index;
}

static void assert_expression(struct ts_expression found, struct ts_expression expected)
{
    found.target = 0;
    assert_memory_equal(&found, &expected, sizeof found);
}

TEST(rules_follow_the_directives)
{
    static const struct {
        const char *directives;
        uint8_t base;
        int32_t cfa, return_address;
    } cases[] = {
        {".save {r4-r7, lr}; .pad #20", SP, 40, -4},
        {".save {r4, r6, lr}", SP, 12, -4},
        {".save {r0-r3}; .save {r3, lr}; .pad #400", SP, 424, -20},
        {".save {r4, lr}; .pad #100000", SP, 100008, -4},
        {".save {r4, lr}; .vsave {d8-d11}; .pad #8", SP, 48, -4},
        {".save {r4, lr}; .vsave {d16-d18}; .vsave {d1-d2}", SP, 48, -4},
        {".save {r4, lr}; .save {d8-d9}; .save {d2}", SP, 40, -4},
        {".save {r4, r7, lr}; .pad #12; .setfp r7, sp, #8; .pad #64", R7, 16, -4},
        {".save {fp, lr}; .setfp fp, sp, #4", FP, 4, -4},
        {".save {r4-r11, lr}; .pad #8; .personality _start", SP, 44, -4},
    };
    const char *functions[TS_COUNT(cases)];
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        functions[i] = cases[i].directives;
    struct ts_image image;
    assemble(functions, TS_COUNT(cases), &image);
    for (size_t i = 0; i < TS_COUNT(cases); i++) {
        struct ts_rule_buffer buffer;
        assert_true(ts_exidx_rule(&image, index_of(&image, i), &buffer));
        assert_int_equal(buffer.rule.kind, TS_RULE_CALLED);
        assert_expression(buffer.rule.cfa, ts_expression_sum(cases[i].base, cases[i].cfa));
        assert_expression(buffer.rule.return_address,
                          ts_expression_load(TS_CFA, cases[i].return_address));
    }
}

TEST(registers_are_saved_or_the_same)
{
    struct ts_image image;
    struct ts_rule_buffer buffer;
    assemble((const char *[]){".save {r5, r9}"}, 1, &image);
    assert_true(ts_exidx_rule(&image, index_of(&image, 0), &buffer));
    assert_expression(buffer.rule.return_address, ts_expression_sum(LR, 0));
    assert_int_equal(buffer.rule.same, TS_BITS(4, 11) & ~TS_BIT(5) & ~TS_BIT(9));
    assert_int_equal(buffer.rule.saved_count, 2);
    assert_int_equal(buffer.saved[1].target, 9);
    assert_expression(buffer.saved[0], ts_expression_load(TS_CFA, -8));
}

TEST(a_signal_trampoline_restores_sp_and_pc)
{
    struct ts_image image;
    struct ts_rule_buffer buffer;
    assemble((const char *[]){".save {r0-r15}; .pad #32"}, 1, &image);
    assert_true(ts_exidx_rule(&image, index_of(&image, 0), &buffer));
    assert_int_equal(buffer.rule.kind, TS_RULE_INTERRUPTED);
    assert_expression(buffer.rule.cfa, ts_expression_load(SP, 32 + 13 * 4));
    assert_expression(buffer.rule.return_address, ts_expression_load(SP, 32 + 15 * 4));
}

TEST(cannot_unwind_and_refusal_give_no_rule)
{
    struct ts_image image;
    struct ts_rule_buffer buffer;
    size_t index;
    assemble((const char *[]){".cantunwind", ".unwind_raw 0, 0x80, 0", ".unwind_raw 0, 0xff"}, 3,
             &image);
    assert_false(ts_exidx_entry(&image, index_of(&image, 0)).can_unwind);
    for (size_t i = 0; i < 3; i++)
        assert_false(ts_exidx_rule(&image, index_of(&image, i), &buffer));
    assert_false(ts_exidx_find(&image, TEXT - 4, &index));
}

TEST(the_exception_table_follows_the_instructions)
{
    struct ts_image image;
    uint64_t word;
    assemble((const char *[]){".save {r4, r6, lr}; .vsave {d9}; .pad #2000; .personality _start;"
                              ".handlerdata; .word 0x12345678; .text"},
             1, &image);
    uint64_t table = ts_exidx_entry(&image, index_of(&image, 0)).exception_table;
    assert_true(ts_image_read(&image, table, 4, &word));
    assert_int_equal(word, 0x12345678);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_follow_the_directives),
        cmocka_unit_test(registers_are_saved_or_the_same),
        cmocka_unit_test(a_signal_trampoline_restores_sp_and_pc),
        cmocka_unit_test(cannot_unwind_and_refusal_give_no_rule),
        cmocka_unit_test(the_exception_table_follows_the_instructions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
