#include "core/isa/riscv.h"
#include "isa/subject.h"
#include "support/unit.h"

static int register_id(unsigned number)
{
    return number == TS_RISCV_VLENB ? 0 : UC_RISCV_REG_X0 + (int)number;
}

/* Turns on the floating-point unit. */
static void prepare(uc_engine *engine)
{
    write_register(engine, UC_RISCV_REG_MSTATUS, TS_BITS(13, 14));
}

/* Writing control registers changes the machine for good. Unicorn has no Zcb, and does not say so.
 */
static bool is_exempt(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    (void)instruction;
    uint32_t half = (uint32_t)ts_load(bytes, 2, false);
    return ts_field(half, 6, 0) == RISCV_SYSTEM || (half & 0xe003) == 0x8000 ||
           (half & 0xfc43) == 0x9c41;
}

/* objdump lists reserved rounding modes, and takes some junk for the macro vmsge. */
static bool is_code(const struct listed *line)
{
    return !g_str_has_suffix(line->text, "unknown") && !g_str_has_prefix(line->text, "vmsge");
}

static const struct subject riscv64 = {
    .abi = "riscv64",
    .calls = "jalr?\\s(?!t1,)", /* A PLT stub jumps so. */
    .transfers = "(jr?|jalr|ret|b(eq|ne|lt|ge|le|gt)[uz]?|ecall|ebreak|unimp)(\\s|$)",
    .is_code = is_code,
    .arch = UC_ARCH_RISCV,
    .engine_mode = UC_MODE_RISCV64,
    .cpu = UC_CPU_RISCV64_ANY,
    .pc = UC_RISCV_REG_PC,
    .register_id = register_id,
    .prepare = prepare,
    .is_exempt = is_exempt,
};

TEST(agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&riscv64);
    check_against_objdump(&riscv64, libc);
    check_against_unicorn(&riscv64, libc, 30000);
}

/* Unicorn has none of the extensions beyond RV64GC. */
TEST(extensions_and_links_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {"jalr t0, 16(t1)", "T0 = t1+16; t0 = @4 link; indirect call"},
        {"jr t0", "T0 = t0; return"},
        {"sh2add a0, a1, a2", "a0 = a2+a1*4"},
        {"sh3add.uw a0, a1, a2", "T1 = a1:4; a0 = a2+T1*8"},
        {"slli.uw a0, a1, 2", "T1 = a1:4; a0 = T1*4"},
        {"zext.h a0, a1", "a0 = a1:2"},
        {"sext.b a0, a1", "a0 = signed a1:1"},
        {"rev8 a0, a1", "a0 = ?"},
        {"cpopw a0, a1", "a0 = ?"},
        {"bseti a0, a1, 40", "a0 = ?"},
        {".insn r 0x33, 5, 7, a0, a1, a2 # czero.eqz", "a0 = ?"},
        {".insn 2, 0x81a8 # c.lbu a0, 2(a1)", "a0 = [a1+2]:1"},
        {"csrr t0, vlenb", "t0 = vlenb"},
        {"vsetvli t0, a2, e8, m8, ta, ma", "t0 = ?"},
        {"vmv.x.s a0, v1", "a0 = ?"},
        {"vadd.vx v1, v2, a0", ""},
        {"vs1r.v v1, (sp)", "[sp] = ?"},
        {"fsd fs0, 8(sp)", "[sp+8]:8 = ? v8"},
    };
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&riscv64, "-march=rv64gcv_zba_zbb_zbs", cases[i][0], cases[i][1]);
}

TEST(most_unallocated_encodings_are_refused)
{
    check_refusals(&riscv64, "-march=rv64gcv_zba_zbb_zbc_zbs_zfh", ".insn", 0.005, 0.15);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_objdump_and_unicorn),
        cmocka_unit_test(extensions_and_links_are_followed_exactly),
        cmocka_unit_test(most_unallocated_encodings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
