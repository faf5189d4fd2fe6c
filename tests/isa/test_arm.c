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
    static const char *const microcontroller_cases[][2] = {
        {"mrs r0, psp", "r0 = ?"}, {"msr msp, r0", "sp = ?"}, {"msr basepri, r0", ""}};
    check_cases(&thumb, options, cases, TS_COUNT(cases));
    check_cases(&thumb, "-mcpu=cortex-m4", microcontroller_cases, TS_COUNT(microcontroller_cases));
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
    assert_true(ts_arm_decode_thumb(bx_pc, 2, (struct ts_place){0x100, 1}, &instruction));
    assert_int_equal(instruction.transfer, TS_TRANSFER_JUMP);
    assert_int_equal(instruction.destination, 0x104);
    assert_int_equal(instruction.destination_mode, 0);
    assert_false(ts_arm_decode_thumb(bx_pc, 2, (struct ts_place){0x102, 1}, &instruction));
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
