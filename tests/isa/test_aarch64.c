#include "core/isa/aarch64.h"
#include "isa/subject.h"
#include "support/unit.h"

static int register_id(unsigned number)
{
    static const int last[] = {UC_ARM64_REG_X29, UC_ARM64_REG_X30, UC_ARM64_REG_SP, 0};
    return number < TS_AARCH64_FP ? UC_ARM64_REG_X0 + (int)number : last[number - TS_AARCH64_FP];
}

/* SVE is on, with the shortest vectors. */
static void prepare(uc_engine *engine)
{
    write_register(engine, UC_ARM64_REG_CPACR_EL1, TS_BITS(16, 17) | TS_BITS(20, 21));
    uc_arm64_cp_reg trap = {.op0 = 3, .op1 = 6, .crn = 1, .crm = 1, .op2 = 2, .val = TS_BIT(8)};
    uc_reg_write(engine, UC_ARM64_REG_CP_REG, &trap);
}

static void set_flags(uc_engine *engine, uint32_t random)
{
    write_register(engine, UC_ARM64_REG_NZCV, random & TS_BITS(28, 31));
}

static uint32_t conditions(uc_engine *engine, unsigned flag_set)
{
    (void)flag_set;
    uint32_t flags = (uint32_t)read_register(engine, UC_ARM64_REG_NZCV);
    return conditions_of(bit_at(flags, 31), bit_at(flags, 30), !bit_at(flags, 29),
                         bit_at(flags, 28));
}

/* Stripping a signature is left out. Writing system registers changes the machine for good. Unicorn
 * aborts on unallocated half-precision arithmetic. */
static bool is_exempt(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    (void)instruction;
    uint32_t word = (uint32_t)ts_load(bytes, 4, false);
    return matches(word, 0xfffffbe0, 0xdac143e0) || matches(word, 0xffe00000, 0xd5000000) ||
           matches(word, 0xffff0000, 0xd69f0000) || matches(word, 0x8f400000, 0x0e400000);
}

static const struct subject aarch64 = {
    .abi = "aarch64",
    .calls = "bl(r\\w*)?\\s",
    .transfers = "(b|b\\.\\w+|br\\w*|[ct]bn?z|ret\\w*|svc|udf)(\\s|$)",
    .arch = UC_ARCH_ARM64,
    .cpu = UC_CPU_ARM64_MAX,
    .pc = UC_ARM64_REG_PC,
    .register_id = register_id,
    .constant = 2,
    .prepare = prepare,
    .set_flags = set_flags,
    .conditions = conditions,
    .flag_sets = 1,
    .is_exempt = is_exempt,
};

TEST(agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&aarch64);
    check_against_objdump(&aarch64, libc);
    check_against_unicorn(&aarch64, libc, 30000);
}

TEST(frames_and_jump_tables_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {"stp x29, x30, [sp, -32]!", "sp = sp-32; [sp]:8 = x29; [sp+8]:8 = x30"},
        {"ldp x0, x1, [x0]", "x1 = [x0+8]:8; x0 = [x0]:8"},
        {"stp d8, d9, [sp, 16]", "[sp+16]:8 = ? v8; [sp+24]:8 = ? v9"},
        {"addvl sp, sp, -3", "sp = sp+vg*-24"},
        {"addpl x0, sp, 7", "x0 = sp+vg*7"},
        {"cntb x16, all, mul 2", "x16 = vg*16"},
        {"str z8, [sp, 2, mul vl]", "[sp+vg*16] = ?"},
        {"movk x12, 1, lsl 16", "x12 = x12&-4294901761; x12 = x12|65536"},
        {"add x1, x1, w0, sxtb 2", "T1 = signed x0:1; x1 = x1+T1*4"},
        {"ldrh w0, [x1, w0, uxtw 1]", "T1 = x0:4; x0 = [x1+T1*2]:2"},
        {"blr x30", "T0 = x30; x30 = @4 link; indirect call"},
        {"paciasp", "landing"},
        {"autiasp", ""},
        {"retaa", "T0 = x30; return"},
        {"bti c", "landing"},
        {"casp x0, x1, x2, x3, [x4]", "[x4]:16 = ?; x0 = ?; x1 = ?"},
        {".inst 0xffffffff", "refused"},
    };
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&aarch64, "-march=armv8.5-a+sve", cases[i][0], cases[i][1]);
}

TEST(most_unallocated_encodings_are_refused)
{
    /* objdump takes encodings that the manual calls unpredictable. */
    check_refusals(&aarch64, "", ".inst", 0.03, 0.15);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_objdump_and_unicorn),
        cmocka_unit_test(frames_and_jump_tables_are_followed_exactly),
        cmocka_unit_test(most_unallocated_encodings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
