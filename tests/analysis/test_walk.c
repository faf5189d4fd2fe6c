#include "base/reserve.h"
#include "core/flow/walk.h"
#include "core/functions/boundaries.h"
#include "support/fixture.h"
#include "support/unit.h"
#include "symbols/binary.h"

/* Assembles x86-64 code, walks it from its start, and gives the verdict and the number of steps. */
static struct ts_walk walk_of(const char *assembly)
{
    g_autofree char *source = fixture_path("code.s"), *program = fixture_path("code");
    g_autofree char *text = g_strconcat(".globl _start; _start:\n", assembly, "\n", NULL);
    assert_true(g_file_set_contents(source, text, -1, NULL));
    g_free(fixture_shell("cc -nostdlib -static -s -o %s %s", program, source));
    g_autoptr(ts_binary) binary = ts_binary_open(program, NULL, NULL);
    struct ts_arenas arenas;
    struct ts_code code;
    struct ts_walk walk;
    ts_arenas_init(&arenas);
    ts_code_init(&code, &binary->image, &arenas.cache, &arenas.scratch);
    const struct ts_segment *text_segment =
        ts_image_segment(&binary->image, binary->image.entry.address);
    struct ts_walk_request request = {
        .entry = binary->image.entry,
        .bounds = {text_segment->address, text_segment->address + text_segment->size}};
    assert_true(ts_walk(&code, &request, &walk));
    ts_arenas_deinit(&arenas);
    walk.steps = NULL;
    walk.references = NULL;
    return walk;
}

TEST(a_loop_that_joins_only_where_instructions_overlap_converges)
{
    struct ts_walk walk = walk_of("lock\n 1: incl (%rdi); inc %rax; jnz 1b; ret");
    assert_true(walk.confirmed);
    assert_int_equal(walk.step_count, 5);
}

TEST(nested_loops_that_move_sp_converge)
{
    struct ts_walk walk = walk_of("mov %rsp, %rax; and $-64, %rsp; push %rax\n"
                                  "1: push %rcx\n 2: sub $8, %rsp; dec %edx; jnz 2b\n"
                                  "add $88, %rsp; dec %ecx; jnz 1b; pop %rsp; ret");
    assert_int_equal(walk.step_count, 12);
}

TEST(a_table_with_no_bound_ends_at_an_entry_that_has_the_wrong_frame)
{
    struct ts_walk walk = walk_of("push %rbx; lea 8f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax\n"
                                  "add %rdx, %rax; jmp *%rax\n"
                                  "1: inc %eax\n 2: pop %rbx\n 3: ret\n"
                                  ".section .rodata\n 8: .long 1b - 8b, 2b - 8b, 3b - 8b");
    assert_true(walk.confirmed);
    assert_false(walk.contradicted);
    assert_int_equal(walk.step_count, 8);
}

TEST(cases_that_cannot_happen_do_not_end_a_table)
{
    struct ts_walk walk =
        walk_of("lea 8f(%rip), %rdx; movslq (%rdx,%rdi,4), %rax\n"
                "add %rdx, %rax; jmp *%rax\n"
                "1: ret\n 2: ret\n 3: .section .rodata\n"
                "8: .long 1b - 8b\n .rept 20\n .long 3b - 8b\n .endr\n .long 2b - 8b");
    assert_int_equal(walk.step_count, 6);
}

TEST(a_call_that_runs_on_into_the_next_function_is_taken_not_to_return)
{
    struct ts_walk walk = walk_of("test %edi, %edi; jnz 1f; ret\n"
                                  "1: sub $24, %rsp; call *%rsi\n"
                                  "push %rbx; pop %rbx; ret");
    assert_false(walk.contradicted);
    assert_int_equal(walk.step_count, 5);
}

TEST(the_middle_of_a_function_is_contradicted_as_an_entry)
{
    assert_true(walk_of("add $16, %rsp; pop %rbx; ret").contradicted);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_that_joins_only_where_instructions_overlap_converges),
        cmocka_unit_test(nested_loops_that_move_sp_converge),
        cmocka_unit_test(a_table_with_no_bound_ends_at_an_entry_that_has_the_wrong_frame),
        cmocka_unit_test(cases_that_cannot_happen_do_not_end_a_table),
        cmocka_unit_test(a_call_that_runs_on_into_the_next_function_is_taken_not_to_return),
        cmocka_unit_test(the_middle_of_a_function_is_contradicted_as_an_entry),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
