/* Our reading of CFI, against libdw's and against rules that are written out by hand. */
#include "core/image/dwarf_expression.h"
#include "image/opened.h"
#include "support/fixture.h"
#include "support/unit.h"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <inttypes.h>
#include <stdlib.h>

static const struct ts_expression *saved_in(const struct ts_rule *rule, unsigned target)
{
    for (unsigned i = 0; i < rule->saved_count; i++)
        if (rule->saved[i].target == target)
            return &rule->saved[i];
    return NULL;
}

/* Whether libdw has a column in a slot at a plain offset from the CFA. */
static bool slot_of(Dwarf_Frame *frame, int column, int32_t *offset)
{
    Dwarf_Op room[3], *ops;
    size_t count;
    if (dwarf_frame_register(frame, column, room, &ops, &count) || !count || count > 2 ||
        ops[0].atom != DW_OP_call_frame_cfa || (count == 2 && ops[1].atom != DW_OP_plus_uconst))
        return false;
    *offset = count == 2 ? (int32_t)ops[1].number : 0;
    return true;
}

static bool is_slot(const struct ts_expression *value)
{
    return value && value->base == TS_CFA && value->loads == 1 && !value->scale;
}

static void compare_column(Dwarf_Frame *frame, int column, const struct ts_expression *ours,
                           uint64_t address)
{
    int32_t offset;
    bool theirs = slot_of(frame, column, &offset);
    if (theirs != is_slot(ours) || (theirs && ours->offsets[0] != offset))
        fail_msg("column %d differs at %#" PRIx64, column, address);
}

static void compare_row(const struct opened *file, Dwarf_Frame *frame, uint64_t address)
{
    const struct ts_abi *abi = file->image.abi;
    struct ts_rule_buffer ours;
    Dwarf_Op *ops;
    size_t count;
    bool is_signal;
    int return_column = dwarf_frame_info(frame, NULL, NULL, &is_signal);
    if (!ts_tables_rule(file->tables, address, &ours))
        fail_msg("no rule at %#" PRIx64, address);
    if (ours.rule.kind == TS_RULE_ROOT)
        return;
    assert_int_equal(ours.rule.kind == TS_RULE_INTERRUPTED, is_signal);
    assert_int_equal(dwarf_frame_cfa(frame, &ops, &count), 0);
    if (count == 1 && ops[0].atom == DW_OP_bregx) {
        struct ts_expression cfa =
            ts_expression_sum(ts_dwarf_register(abi, ops[0].number), (int32_t)ops[0].number2);
        if (!ts_expression_equal(&cfa, &ours.rule.cfa))
            fail_msg("the CFA differs at %#" PRIx64, address);
    }
    compare_column(frame, return_column, &ours.rule.return_address, address);
    for (int column = 0; column < abi->dwarf.count; column++) {
        unsigned target = ts_dwarf_register(abi, column);
        if (target != TS_NO_REGISTER && column != return_column && target != abi->link)
            compare_column(frame, column, saved_in(&ours.rule, target), address);
    }
}

/* Compares the first and the last byte of every row. Returns how many rows there were. */
static unsigned compare_file(const char *path, bool debug_frame)
{
    struct opened file;
    unsigned rows = 0;
    opened_init(&file, path);
    elf_version(EV_CURRENT);
    Elf *elf = elf_memory((char *)file.elf.bytes, file.elf.size);
    Dwarf *dwarf = debug_frame ? dwarf_begin_elf(elf, DWARF_C_READ, NULL) : NULL;
    Dwarf_CFI *cfi = debug_frame ? dwarf_getcfi(dwarf) : dwarf_getcfi_elf(elf);
    assert_non_null(cfi);
    for (size_t i = 0; i < file.image.code_range_count; i++) {
        const struct ts_code_range *section = &file.image.code_ranges[i];
        for (uint64_t address = section->start, end; address < section->end; address = end) {
            Dwarf_Frame *frame;
            struct ts_table_entry entry;
            bool ours =
                ts_tables_entry(file.tables, address, &entry) && entry.source == TS_FROM_CFI;
            assert_int_equal(ours, dwarf_cfi_addrframe(cfi, address, &frame) == 0);
            end = ts_tables_gap(file.tables, address).end;
            if (!ours)
                continue;
            dwarf_frame_info(frame, NULL, &end, NULL);
            end = MIN(end, entry.range.end);
            compare_row(&file, frame, address);
            compare_row(&file, frame, end - 1);
            free(frame);
            rows++;
        }
    }
    if (dwarf)
        dwarf_end(dwarf);
    else
        dwarf_cfi_end(cfi);
    elf_end(elf);
    opened_deinit(&file);
    return rows;
}

TEST(every_row_of_each_libc_is_as_libdw_reads_it)
{
    for (const struct ts_abi *const *abi = ts_abis; *abi; abi++) {
        g_autofree char *path = fixture_shell("%s-gcc -print-file-name=libc.so.6", (*abi)->triplet);
        /* ARM's has exidx instead. */
        if (!(*abi)->has_modes)
            assert_true(compare_file(g_strstrip(path), false) > 5000);
    }
}

TEST(debug_frame_is_as_libdw_reads_it)
{
    g_autofree char *path = fixture_path("debug-frame.so");
    for (const struct ts_abi *const *abi = ts_abis; *abi; abi++) {
        g_free(fixture_shell(
            "cd $TRUESTACK_SOURCE/src && %s-gcc -O1 -g -fno-asynchronous-unwind-tables "
            "-fno-unwind-tables "
            "-fPIC -shared -nostdlib -I. core/base/reader.c -fvisibility=hidden -fno-inline -o %s",
            (*abi)->triplet, path));
        assert_true(compare_file(path, true) >= 4);
    }
}

/* Assembles `directives` before a nop at the entry point, and gives the rule there. */
static bool rule_of(const char *triplet, const char *directives, struct ts_rule_buffer *out)
{
    struct opened file;
    g_autofree char *source = fixture_path("rule.s"), *program = fixture_path("rule");
    g_autofree char *text = g_strdup_printf(
        ".cfi_startproc\nnop\n%s\n.globl _start\n_start: nop\n.cfi_endproc\n", directives);
    assert_true(g_file_set_contents(source, text, -1, NULL));
    g_free(fixture_shell("%s-gcc -static -nostdlib %s -o %s", triplet, source, program));
    opened_init(&file, program);
    bool found = ts_tables_rule(file.tables, file.image.entry.address, out);
    opened_deinit(&file);
    return found;
}

static void assert_expression(struct ts_expression actual, struct ts_expression expected)
{
    expected.target = actual.target;
    assert_memory_equal(&actual, &expected, sizeof actual);
}

static const char x86[] = "x86_64-linux-gnu";
enum { RBX = 3, RSP = 4, RBP = 5, R9 = 9 };

TEST(a_cfa_behind_an_indexed_load_is_folded)
{
    struct ts_rule_buffer buffer;
    /* OpenSSL's: breg7 8; breg9 0; lit8; mul; plus; deref; plus_uconst 8 */
    assert_true(rule_of(x86, ".cfi_escape 0x0f,10, 0x77,8, 0x79,0, 0x38, 0x1e, 0x22, 0x06, 0x23,8",
                        &buffer));
    assert_expression(buffer.rule.cfa,
                      (struct ts_expression){
                          .base = RSP, .index = R9, .scale = 8, .loads = 1, .offsets = {8, 8}});
}

TEST(a_realigned_frame_is_found_through_the_frame_pointer)
{
    struct ts_rule_buffer buffer;
    assert_true(rule_of(x86, ".cfi_escape 0x0f,3, 0x76,0x78, 0x06\n.cfi_escape 0x10,3,2, 0x76,0x70",
                        &buffer));
    assert_expression(buffer.rule.cfa, ts_expression_load(RBP, -8));
    assert_expression(*saved_in(&buffer.rule, RBX), ts_expression_load(RBP, -16));
    assert_int_equal(buffer.rule.same & (TS_BIT(RBX) | TS_BIT(RBP) | TS_BIT(R9)), TS_BIT(RBP));
}

TEST(a_scalable_frame_depends_on_the_vector_length)
{
    struct ts_rule_buffer buffer;
    const struct ts_abi *abi = ts_abi_named("aarch64");
    /* breg31 0; consts 16; plus; consts 8; bregx 46 0; mul; plus */
    assert_true(rule_of(abi->triplet,
                        ".cfi_escape 0x0f,12, 0x8f,0, 0x11,16, 0x22, 0x11,8, 0x92,46,0, 0x1e, 0x22",
                        &buffer));
    assert_expression(buffer.rule.cfa, (struct ts_expression){.base = abi->sp,
                                                              .index = abi->vector_length,
                                                              .scale = 8,
                                                              .offsets = {16}});
    assert_expression(buffer.rule.return_address, ts_expression_sum(abi->link, 0));
}

TEST(a_lazy_stub_has_pushed_one_word_by_its_last_jump)
{
    enum { HEADER = 16, LAST_JUMP = 11 };
    struct opened file;
    struct ts_elf_section plt;
    struct ts_rule_buffer buffer;
    g_autofree char *path = fixture_path("lazy.so");
    g_free(fixture_shell("echo 'void f(void); void g(void) { f(); }' | %s-gcc -x c -shared -fPIC "
                         "-fcf-protection=none -o %s -",
                         x86, path));
    opened_init(&file, path);
    assert_true(ts_elf_section_named(&file.elf, ".plt", &plt));
    for (unsigned offset = 0; offset < HEADER; offset++) {
        assert_true(ts_tables_rule(file.tables, plt.address + HEADER + offset, &buffer));
        assert_expression(buffer.rule.cfa, ts_expression_sum(RSP, offset < LAST_JUMP ? 8 : 16));
    }
    opened_deinit(&file);
}

TEST(nested_states_are_recalled_in_order)
{
    struct ts_rule_buffer buffer;
    assert_true(rule_of(x86,
                        ".cfi_def_cfa_offset 16\n.cfi_remember_state\nnop\n.cfi_def_cfa_offset 24\n"
                        ".cfi_remember_state\nnop\n.cfi_def_cfa_offset 32\n.cfi_offset "
                        "rbx,-32\nnop\n.cfi_restore_state",
                        &buffer));
    assert_expression(buffer.rule.cfa, ts_expression_sum(RSP, 24));
    assert_null(saved_in(&buffer.rule, RBX));
}

TEST(roots_and_signal_frames_are_told_apart)
{
    struct ts_rule_buffer buffer;
    assert_true(rule_of(x86, ".cfi_undefined rip", &buffer));
    assert_int_equal(buffer.rule.kind, TS_RULE_ROOT);
    assert_true(rule_of(x86, ".cfi_signal_frame", &buffer));
    assert_int_equal(buffer.rule.kind, TS_RULE_INTERRUPTED);
}

TEST(what_a_rule_cannot_express_is_unknown)
{
    struct ts_rule_buffer buffer;
    /* rsp & -32, for the CFA and then for where rbx is. */
    assert_false(rule_of(x86, ".cfi_escape 0x0f,5, 0x77,0, 0x11,0x60, 0x1a", &buffer));
    assert_true(rule_of(x86, ".cfi_escape 0x10,3,5, 0x77,0, 0x11,0x60, 0x1a", &buffer));
    assert_null(saved_in(&buffer.rule, RBX));
    assert_false(buffer.rule.same & TS_BIT(RBX));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_of_each_libc_is_as_libdw_reads_it),
        cmocka_unit_test(debug_frame_is_as_libdw_reads_it),
        cmocka_unit_test(a_cfa_behind_an_indexed_load_is_folded),
        cmocka_unit_test(a_realigned_frame_is_found_through_the_frame_pointer),
        cmocka_unit_test(a_scalable_frame_depends_on_the_vector_length),
        cmocka_unit_test(a_lazy_stub_has_pushed_one_word_by_its_last_jump),
        cmocka_unit_test(nested_states_are_recalled_in_order),
        cmocka_unit_test(roots_and_signal_frames_are_told_apart),
        cmocka_unit_test(what_a_rule_cannot_express_is_unknown),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
