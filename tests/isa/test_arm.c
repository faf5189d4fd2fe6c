#include "core/flow/callees.h"
#include "core/isa/arm.h"
#include "isa/subject.h"
#include "support/fixture.h"
#include "support/unit.h"

#define CONDITION "(eq|ne|cs|cc|mi|pl|vs|vc|hi|ls|ge|lt|gt|le)?"
#define WIDTH "(\\.[nw])?"

static const char options[] = "-march=armv8.2-a+fp16+dotprod+crc -mfpu=crypto-neon-fp-armv8";

static int register_id(unsigned number)
{
    return number == ARM_SP   ? UC_ARM_REG_SP
           : number == ARM_LR ? UC_ARM_REG_LR
                              : UC_ARM_REG_R0 + (int)number;
}

/* Turns on VFP and NEON, and drops to user mode. */
static void prepare(uc_engine *engine)
{
    enum { USER_MODE = 0x10 };
    write_register(engine, UC_ARM_REG_C1_C0_2, TS_BITS(20, 23));
    write_register(engine, UC_ARM_REG_FPEXC, TS_BIT(30));
    write_register(engine, UC_ARM_REG_CPSR, USER_MODE);
}

static void set_flags(uc_engine *engine, uint32_t random)
{
    write_register(engine, UC_ARM_REG_APSR_NZCV, random & TS_BITS(28, 31));
}

static uint32_t conditions(uc_engine *engine, unsigned flag_set)
{
    (void)flag_set;
    uint64_t status = read_register(engine, UC_ARM_REG_CPSR);
    return conditions_of(status & TS_BIT(31), status & TS_BIT(30), !(status & TS_BIT(29)),
                         status & TS_BIT(28));
}

static bool is_arm(const struct listed *line)
{
    return line->group == 4 && line->text[0] != '.';
}

/* objdump does not say where `bx pc` goes. */
static bool is_thumb(const struct listed *line)
{
    return line->group == 2 && line->text[0] != '.' && !g_str_equal(line->text, "bx\tpc");
}

/* Unicorn runs an IT block as one step. Nor does it count instructions whose condition fails, so
 * after a short jump it slides over the zeroes between trials and into an old one. */
static bool is_exempt(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    enum { CODE_MEGABYTE = 4 };
    uint64_t destination = instruction->transfer == TS_TRANSFER_INDIRECT_JUMP
                               ? (uint64_t)instruction->ops[instruction->op_count - 1].immediate
                               : instruction->destination;
    (void)bytes;
    return instruction->next_mode > TS_MODE_POINTER_BIT ||
           (!instruction->destination_mode && destination >> 20 == CODE_MEGABYTE);
}

#define SUBJECT                                                                                    \
    .abi = "arm", .calls = "blx?" CONDITION "\\s",                                                 \
    .transfers = "(bx?|cbn?z|tb[bh]|svc|udf|bkpt)" CONDITION WIDTH "\\s|(pop|ldm).*pc}|"           \
                 "(ldr|mov|add|sub)" CONDITION WIDTH "\\spc,",                                     \
    .arch = UC_ARCH_ARM, .cpu = UC_CPU_ARM_MAX, .pc = UC_ARM_REG_PC, .register_id = register_id,   \
    .prepare = prepare, .set_flags = set_flags, .conditions = conditions, .flag_sets = 1,          \
    .is_exempt = is_exempt

static const struct subject arm = {SUBJECT, .is_code = is_arm, .engine_mode = UC_MODE_ARM};
static const struct subject thumb = {SUBJECT, .is_code = is_thumb, .engine_mode = UC_MODE_THUMB,
                                     .mode = TS_MODE_POINTER_BIT};

/* objdump tells ARM, Thumb and data apart by mapping symbols, which only the static libc has. */
static const GArray *listing_of_static_libc(const struct subject *subject)
{
    g_autofree char *path = fixture_path("libc");
    g_free(fixture_shell("arm-linux-gnueabihf-gcc -static -o %s -Wl,--whole-archive -lc "
                         "-Wl,--no-whole-archive,-zmuldefs,--defsym=main=0 2>/dev/null",
                         path));
    return listing_of(subject, path);
}

TEST(thumb_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_static_libc(&thumb);
    assert_true(libc->len > 100000);
    check_against_objdump(&thumb, libc);
    check_against_unicorn(&thumb, libc, 20000);
}

TEST(arm_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_static_libc(&arm);
    check_against_objdump(&arm, libc);
    check_against_unicorn(&arm, libc, 20000);
}

static void check_cases(const struct subject *subject, const char *flags,
                        const char *const cases[][2], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        g_autofree char *source = g_strconcat(
            ".syntax unified; ", subject->mode ? ".thumb; " : ".arm; ", cases[i][0], NULL);
        check_description(subject, flags, source, cases[i][1]);
    }
}

/* Unicorn would be content with "unknown" for these, but frames and jump tables need more. */
TEST(arm_frames_and_tables_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {"push {fp, ip, lr, pc}",
         "sp = sp-16; [sp]:4 = r11; [sp+4]:4 = r12; [sp+8]:4 = lr; T2 = @8; [sp+12]:4 = T2"},
        {"ldmdb fp, {fp, sp, pc}",
         "sp = [r11-8]:4; T0 = [r11-4]:4; r11 = [r11-12]:4; return; interworks"},
        {"popne {r4, pc}",
         "if !=; r4 = [sp]:4; T0 = [sp+4]:4; sp = sp+8; return; predicated; interworks"},
        {"ldr pc, [pc, r3, lsl #2]", "T0 = [r3*4+@8]:4; indirect jump; interworks"},
        {"addls pc, pc, r3, lsl #2", "if u<=; T0 = r3*4+@8; indirect jump; predicated; interworks"},
        {"ldr pc, [ip, #8]!", "r12 = r12+8; T0 = [r12]:4; indirect jump; interworks"},
        {"mov pc, lr", "T0 = lr; return; interworks"},
        {"bic sp, sp, #15", "sp = sp&-16"},
        {"vpush {d8-d11}", "sp = sp-32; [sp]:32 = ? v8"},
        {"vld1.64 {d8-d9}, [sp]!", "? = [sp]:16 v8; sp = sp+16"},
        {"vldr d1, [pc, #16]", "? = [@24]:8 v1"},
        {"subs pc, lr, #4", "refused"},
    };
    check_cases(&arm, options, cases, TS_COUNT(cases));
}

TEST(thumb_frames_and_tables_are_followed_exactly)
{
    static const char *const cases[][2] = {

        {"tbh [pc, r3, lsl #1]", "T0 = [r3*2+@4]:2; T0 = T0*2+@4; indirect jump"},
        {"add r3, pc", "r3 = r3+@4"},
        {"movt r3, #2", "r3 = r3:2; r3 = r3+131072"},
        {"strd r4, lr, [sp, #-8]!", "sp = sp-8; [sp]:4 = r4; [sp+4]:4 = lr"},
        {"cbz r1, .+8", "if ==; compare r1,0:4; jump"},
        {"vsdot.s8 q0, q1, q2", ""},
    };
    check_cases(&thumb, options, cases, TS_COUNT(cases));
}

TEST(an_it_block_predicates_what_follows_and_keeps_the_flags)
{
    static const uint8_t expected[] = {TS_ALWAYS, TS_ABOVE,     TS_NOT_ABOVE,
                                       TS_ABOVE,  TS_NOT_ABOVE, TS_ALWAYS};
    const GArray *listing = listing_of_source(&thumb, options,
                                              ".syntax unified; .thumb; itete hi; movhi r0, #1;"
                                              "addls r0, r1, r2; ldrhi.w r8, [sp]; bxls lr;"
                                              "movs r0, #1");
    const struct ts_abi *abi = ts_abi_named("arm");
    uint16_t mode = TS_MODE_POINTER_BIT;
    assert_int_equal(listing->len, TS_COUNT(expected));
    for (unsigned i = 0; i < listing->len; i++) {
        const struct listed *line = &g_array_index(listing, struct listed, i);
        struct ts_instruction instruction;
        assert_true(abi->decode(abi, line->bytes, line->length,
                                (struct ts_place){line->address, mode}, &instruction));
        assert_int_equal(instruction.condition, expected[i]);
        assert_int_equal(!!(instruction.flags & TS_PREDICATED), expected[i] != TS_ALWAYS);
        assert_int_equal(instruction.spoiled_flags, i == listing->len - 1);
        mode = instruction.next_mode;
    }
    assert_int_equal(mode, TS_MODE_POINTER_BIT);
}

TEST(bx_pc_goes_to_the_arm_code_in_the_next_word)
{
    static const uint8_t bx_pc[] = {0x78, 0x47};
    struct ts_instruction instruction;
    assert_true(
        ts_arm_decode_thumb(bx_pc, 2, (struct ts_place){0x100, 1}, ARM_A_PROFILE, &instruction));
    assert_int_equal(instruction.transfer, TS_TRANSFER_JUMP);
    assert_int_equal(instruction.destination, 0x104);
    assert_int_equal(instruction.destination_mode, 0);
    assert_false(
        ts_arm_decode_thumb(bx_pc, 2, (struct ts_place){0x102, 1}, ARM_A_PROFILE, &instruction));
}

static const struct subject cortex_m = {
    .abi = "cortex-m",
    .mode = TS_MODE_POINTER_BIT,
    .calls = "blx?(ns)?" CONDITION "\\s",
    .transfers = "(bx?|bxns|cbn?z|tb[bh]|svc|udf|bkpt)" CONDITION WIDTH "\\s|(pop|ldm).*pc}|"
                 "(ldr|mov|add|sub)" CONDITION WIDTH "\\spc,",
    .is_code = is_thumb,
};

TEST(the_m_profile_agrees_with_objdump_on_newlib)
{
    g_autofree char *path = fixture_path("newlib");
    g_free(fixture_shell("arm-none-eabi-gcc -mcpu=cortex-m33 -mfloat-abi=hard -nostartfiles -o %s "
                         "-Wl,--whole-archive -lc -lm -lgcc -Wl,--no-whole-archive,-zmuldefs,"
                         "--unresolved-symbols=ignore-all 2>/dev/null",
                         path));
    const GArray *listing = listing_of(&cortex_m, path);
    assert_true(listing->len > 50000);
    check_against_objdump(&cortex_m, listing);
}

static const char m_options[] = "-march=armv8.1-m.main+mve.fp+fp.dp+pacbti";

TEST(what_only_the_m_profile_has_is_followed_exactly)
{
    static const char *const cases[][2] = {
        {"mrs r0, psp", "r0 = psp"},
        {"msr psp, r1", "psp = r1"},
        {"msr msp, r0", "sp = ?"},
        {"msr control, r0", "sp = ?"},
        {"msr msp_ns, r0", ""},
        {"msr psplim, r0", ""},
        {"sg", "landing"},
        {"bxns lr", "T0 = lr; return; interworks"},
        {"blxns r4", "T0 = r4; lr = @3 link; indirect call; interworks"},
        {"clrm {r1, ip, APSR}", "r1 = 0; r12 = 0"},
        {"vscclrm {s0-s15, VPR}", ""},
        {"vlstm sp", "[sp]:136 = ?"},
        {"vstr FPCXTNS, [sp, #-4]!", "sp = sp-4; [sp]:4 = ?"},
        {"vldr FPCXTNS, [sp], #4", "? = [sp]:4; sp = sp+4"},
        {"pacbti ip, lr, sp", "r12 = ?; landing"},
        {"aut ip, lr, sp", ""},
        {"bxaut ip, lr, sp", "T0 = lr; return; interworks"},
        {"dls lr, r2", "lr = r2"},
        {"dlstp.8 lr, r2", "lr = r2"},
        {"wls lr, r2, 1f; nop; 1:", "if ==; compare r2,0:4; lr = ?; jump"},
        {"1: le lr, 1b", "if opaque; lr = ?; jump"},
        {"1: letp lr, 1b", "if opaque; lr = ?; jump"},
        {"1: le 1b", "jump"},
        {"csinc r3, r1, zr, eq", "r3 = ?"},
        {"lsll r2, r5, #3", "r2 = ?; r5 = ?"},
        {"sqrshr r3, r1", "r3 = ?"},
        {"vstrw.32 q4, [sp, #-16]!", "sp = sp-16; [sp]:16 = ? v8"},
        {"vldrb.u32 q0, [r1], #4", "? = [r1]:4; r1 = r1+4"},
        {"vld43.8 {q0,q1,q2,q3}, [r4]!", "? = [r4]:64; r4 = r4+64"},
        {"vstrw.32 q0, [r1, q2]", "[r1] = ?"},
        {"mrrc p4, 0, r2, r3, c8", "r2 = ?; r3 = ?"},
        {".inst.w 0xf000e800 @ blx", "refused"},
    };
    check_cases(&cortex_m, m_options, cases, TS_COUNT(cases));
}

/* A bit for each general register that objdump lists before any vector, or shows as written back.
 */
static uint64_t written_by_text(const char *text)
{
    static const char *const aliases[] = {"sl", "fp", "ip", "sp", "lr"};
    bool counts_along = g_regex_match_simple("^v([id]w?dup|shlc)", text, 0, 0);
    g_autoptr(GRegex) pattern =
        g_regex_new(counts_along ? "^\\S+\\sq\\d, (\\w+)"
                                 : "^\\S+\\s(\\w+), (?:(\\w+), )?q|\\[(\\w+)(?:[^]]*\\]!|\\], #)",
                    0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    uint64_t written = 0;
    for (g_regex_match(pattern, text, 0, &match); g_match_info_matches(match);
         g_match_info_next(match, NULL)) {
        g_auto(GStrv) names = g_match_info_fetch_all(match);
        for (char **name = names + 1; *name && **name != 'q'; name++) {
            written |= **name == 'r' ? TS_BIT(g_ascii_strtoull(*name + 1, NULL, 10)) : 0;
            for (unsigned i = 0; i < TS_COUNT(aliases); i++)
                written |= g_str_equal(*name, aliases[i]) ? TS_BIT(10 + i) : 0;
        }
    }
    return written;
}

TEST(mve_writes_the_registers_that_llvm_lists_as_results)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GString) words = g_string_new("");
    g_autofree char *path = fixture_path("words");
    for (unsigned i = 0; i < 20000; i++) {
        uint32_t word = g_rand_int(random) | 0xec000000 | (i % 4 ? 0xe00 : 0x800);
        g_string_append_printf(words, "[%u %u %u %u]\n", word >> 16 & 255, word >> 24, word & 255,
                               word >> 8 & 255);
    }
    assert_true(g_file_set_contents(path, words->str, -1, NULL));
    g_autofree char *output = fixture_shell(
        "llvm-mc --disassemble --show-encoding -triple=thumbv8.1m.main -mattr=+mve.fp %s "
        "2>/dev/null"
        " | grep -P '^\\tv.*\\bq\\d' | grep -vP '\\b(pc|sp|zr|q(8|9|1\\d))\\b|^\\tvpt'",
        path);
    const struct ts_abi *abi = ts_abi_named(cortex_m.abi);
    g_auto(GStrv) lines = g_strsplit(g_strchomp(output), "\n", -1);
    unsigned faults = 0;
    assert_true(g_strv_length(lines) > 1000);
    for (char **line = lines; *line; line++) {
        uint8_t bytes[4];
        char *at = strstr(*line, "encoding: [") + strlen("encoding: ");
        for (unsigned i = 0; i < sizeof bytes; i++)
            bytes[i] = (uint8_t)g_ascii_strtoull(at + 1, &at, 16);
        struct ts_instruction instruction;
        if ((!abi->decode(abi, bytes, 4, (struct ts_place){0, cortex_m.mode}, &instruction) ||
             ts_registers_written(&instruction) != written_by_text(*line + 1)) &&
            faults++ < 20)
            print_error("%s\n", *line);
    }
    print_message("MVE: %u of %u instructions agree with LLVM\n", g_strv_length(lines) - faults,
                  g_strv_length(lines));
    assert_int_equal(faults, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(thumb_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(arm_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(arm_frames_and_tables_are_followed_exactly),
        cmocka_unit_test(thumb_frames_and_tables_are_followed_exactly),
        cmocka_unit_test(an_it_block_predicates_what_follows_and_keeps_the_flags),
        cmocka_unit_test(bx_pc_goes_to_the_arm_code_in_the_next_word),
        cmocka_unit_test(the_m_profile_agrees_with_objdump_on_newlib),
        cmocka_unit_test(what_only_the_m_profile_has_is_followed_exactly),
        cmocka_unit_test(mve_writes_the_registers_that_llvm_lists_as_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
