#include "core/isa/bare_metal.h"
#include "core/isa/riscv.h"
#include "isa/subject.h"
#include "support/fixture.h"
#include "support/unit.h"

static int register_id(unsigned number)
{
    return number == TS_RISCV_VLENB || number >= TS_RISCV_MEPC ? 0 : UC_RISCV_REG_X0 + (int)number;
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

/* A PLT stub jumps by `jalr t1, t3`. */
#define SUBJECT                                                                                    \
    .calls = "jalr?\\s(?!t1,)",                                                                    \
    .transfers = "(jr?|jalr|m?ret|b(eq|ne|lt|ge|le|gt)[uz]?|ecall|ebreak|unimp)(\\s|$)",           \
    .arch = UC_ARCH_RISCV, .pc = UC_RISCV_REG_PC, .register_id = register_id, .prepare = prepare,  \
    .is_exempt = is_exempt

/* picolibc has constants among its code. */
static bool is_listed_code(const struct listed *line)
{
    return line->text[0] != '.';
}

static const struct subject riscv64 = {SUBJECT, .abi = "riscv64", .is_code = is_code,
                                       .engine_mode = UC_MODE_RISCV64, .cpu = UC_CPU_RISCV64_ANY};
static const struct subject riscv32 = {SUBJECT, .abi = "riscv32", .is_code = is_listed_code,
                                       .engine_mode = UC_MODE_RISCV32, .cpu = UC_CPU_RISCV32_ANY};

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

TEST(rv32_agrees_with_objdump_and_unicorn_on_picolibc)
{
    g_autofree char *path = fixture_path("picolibc");
    g_free(fixture_shell(
        "riscv64-unknown-elf-gcc --specs=picolibc.specs -march=rv32imafdc -mabi=ilp32d "
        "-nostartfiles -o %s -Wl,--whole-archive -lc -Wl,--no-whole-archive,-zmuldefs,"
        "--no-gc-sections,--unresolved-symbols=ignore-all,--noinhibit-exec,"
        "--defsym=__flash_size=4M,--defsym=__ram_size=1M 2>/dev/null",
        path));
    const GArray *listing = listing_of(&riscv32, path);
    assert_true(listing->len > 50000);
    check_against_objdump(&riscv32, listing);
    check_against_unicorn(&riscv32, listing, 10000);
}

TEST(rv32_follows_the_registers_of_a_trap)
{
    static const char *const cases[][2] = {
        {"csrr a1, mepc", "T1 = mepc; a1 = T1"},
        {"csrrw sp, mscratch, sp", "T1 = mscratch; mscratch = sp; sp = T1"},
        {"csrs mepc, a0", "T1 = mepc; mepc = ?"},
        {"mret", "T1 = mepc; T0 = ?; return"},
        {"c.jal .+8", "ra = @2 link; call"},
        {"c.fswsp fa0, 12(sp)", "[sp+12]:4 = ? v10"},
        {"zext.h a0, a1", "a0 = a1:2"},
        {".insn i 0x03, 3, a0, 0(sp) # ld", "refused"},
    };
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&(struct subject){.abi = riscv32.abi}, "-march=rv32gc_zbb", cases[i][0],
                          cases[i][1]);
}

/* These assemblers do not know Zcmp, so the encodings are those of its specification. */
TEST(zcmp_pushes_and_pops_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {".insn 2, 0xb866 # cm.push {ra, s0-s1}, -32",
         "sp = sp-32; [sp+20]:4 = ra; [sp+24]:4 = s0; [sp+28]:4 = s1"},
        {".insn 2, 0xbc42 # cm.popretz {ra}, 16",
         "ra = [sp+12]:4; sp = sp+16; a0 = 0; T0 = ra; return"},
        {".insn 2, 0xba52 # cm.pop {ra, s0}, 16", "ra = [sp+8]:4; s0 = [sp+12]:4; sp = sp+16"},
        {".insn 2, 0xac2a # cm.mvsa01 s0, s2", "s0 = a0; s2 = a1"},
        {".insn 2, 0xa002 # cm.jt 0", "refused"},
    };
    static const uint8_t attributes[] = "rv32i2p1_zca1p0_zcmp1p0";
    const struct ts_abi *abi =
        ts_abi_with_attributes(ts_abi_named("riscv32"), attributes, sizeof attributes);
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&(struct subject){.abi = abi->name}, "-march=rv32imac", cases[i][0],
                          cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_objdump_and_unicorn),
        cmocka_unit_test(extensions_and_links_are_followed_exactly),
        cmocka_unit_test(most_unallocated_encodings_are_refused),
        cmocka_unit_test(rv32_agrees_with_objdump_and_unicorn_on_picolibc),
        cmocka_unit_test(rv32_follows_the_registers_of_a_trap),
        cmocka_unit_test(zcmp_pushes_and_pops_are_followed_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
