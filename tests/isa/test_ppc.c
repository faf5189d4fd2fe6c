#include "core/isa/ppc.h"
#include "isa/subject.h"
#include "support/unit.h"

static const uint32_t orders = TS_BITS(TS_EQUAL, TS_NOT_ABOVE);

static int register_id(unsigned number)
{
    return number == PPC_LR    ? UC_PPC_REG_LR
           : number == PPC_CTR ? UC_PPC_REG_CTR
                               : UC_PPC_REG_0 + (int)number;
}

/* Turns on floating point and AltiVec. */
static void prepare(uc_engine *engine)
{
    write_register(engine, UC_PPC_REG_MSR, TS_BIT(13) | TS_BIT(25));
}

/* Unicorn starts POWER10 as a guest with no memory, and ignores writes to the hypervisor bit. So
 * set that bit in a saved copy of the machine state register. */
static void prepare_64(uc_engine *engine)
{
    const uint64_t state = TS_BIT(63) | TS_BIT(25) | TS_BIT(23) | TS_BIT(13);
    uc_context *context;
    write_register(engine, UC_PPC_REG_MSR, state);
    assert_false(uc_context_alloc(engine, &context));
    assert_false(uc_context_save(engine, context));
    uint64_t *saved = memmem(context, uc_context_size(engine), &state, sizeof state);
    assert_non_null(saved);
    *saved |= TS_BIT(60);
    assert_false(uc_context_restore(engine, context));
    uc_context_free(context);
    write_register(engine, UC_PPC_REG_MSR, state);
}

static void set_flags(uc_engine *engine, uint32_t random)
{
    for (int field = 0; field < 8; field++)
        write_register(engine, UC_PPC_REG_CR0 + field, random >> 4 * field & 0xf);
}

static uint32_t conditions(uc_engine *engine, unsigned flag_set)
{
    uint64_t field = read_register(engine, UC_PPC_REG_CR0 + (int)flag_set);
    return 1u << (TS_BELOW + !(field & 8)) | 1u << (TS_ABOVE + !(field & 4)) |
           1u << (TS_EQUAL + !(field & 2));
}

static uint32_t compared(const struct ts_op *compare, uint32_t holding)
{
    if (!(compare->flags & TS_OP_SIGNED))
        return holding & orders;
    return (holding & TS_BITS(TS_EQUAL, TS_NOT_EQUAL)) |
           (holding & TS_BITS(TS_LESS, TS_NOT_GREATER)) >> (TS_LESS - TS_BELOW);
}

/* What objdump lists as attn is a word of a traceback table. */
static bool is_code(const struct listed *line)
{
    return line->text[0] != '.' && !g_str_equal(line->text, "attn");
}

/* Unicorn has no time base, and crashes on reading it. */
static bool is_exempt(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    enum { EXTENDED = 31, MFSPR = 339, MFTB = 371, MTSPR = 467 };
    uint32_t word = (uint32_t)ts_load(bytes, 4, true), opcode = ts_field(word, 10, 1);
    bool is_followed = instruction->op_count && instruction->ops[0].kind == TS_OP_ADD;
    return word >> 26 == EXTENDED && !is_followed &&
           (opcode == MFSPR || opcode == MFTB || opcode == MTSPR);
}

#define TEST_NAME "(lt|le|eq|ge|gt|ne|so|ns|dn?z[tf]?|c)?"
#define SUBJECT                                                                                    \
    .objdump_options = "-Mpower10", .calls = "b" TEST_NAME "(lr|ctr)?la?[+-]?(\\s|$)",             \
    .transfers = "(b" TEST_NAME "(lr|ctr|a)?[+-]?|scv?|trap|tweq(?= +r0,r0))(\\s|$)",              \
    .is_code = is_code, .arch = UC_ARCH_PPC, .pc = UC_PPC_REG_PC, .register_id = register_id,      \
    .set_flags = set_flags, .conditions = conditions, .flag_sets = 8, .compared = compared,        \
    .is_exempt = is_exempt

static const struct subject ppc = {SUBJECT, .abi = "ppc", .prepare = prepare,
                                   .cpu = UC_CPU_PPC32_7457A_V1_2,
                                   .engine_mode = UC_MODE_PPC32 | UC_MODE_BIG_ENDIAN};
/* The default model is POWER10. Asked for that by number, Unicorn gives a 32-bit one. */
static const struct subject ppc64 = {SUBJECT, .abi = "ppc64", .prepare = prepare_64, .cpu = -1,
                                     .engine_mode = UC_MODE_PPC64 | UC_MODE_BIG_ENDIAN};
static const struct subject ppc64le = {SUBJECT, .abi = "ppc64le"};

TEST(ppc_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&ppc);
    check_against_objdump(&ppc, libc);
    check_against_unicorn(&ppc, libc, 20000);
}

TEST(ppc64_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&ppc64);
    check_against_objdump(&ppc64, libc);
    check_against_unicorn(&ppc64, libc, 20000);
}

/* Unicorn runs PowerPC big-endian only. */
TEST(ppc64le_agrees_with_objdump)
{
    check_against_objdump(&ppc64le, listing_of_libc(&ppc64le));
}

/* Unicorn has no prefixed instructions, and would be content with "unknown" for the others. */
TEST(frames_tables_and_power10_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {"stdux 1, 1, 0", "T1 = r1; r1 = r1+r0; [r1]:8 = T1"},
        {"bcl 20, 31, .+4", "lr = @4 link; call"},
        {"bgel 7, .+16", "if u>=; lr = @4 link; call"},
        {"blrl", "T0 = lr; lr = @4 link; indirect call"},
        {"bdnzlr", "if opaque; T0 = lr; ctr = ctr-1; return"},
        {"rldic 9, 3, 2, 30", "r9 = r3:4; r9 = r9*4"},
        {"clrrdi 1, 1, 5", "r1 = r1&-32"},
        {"pld 12, 12345678(0), 1", "r12 = [@12345678]:8"},
        {"paddi 1, 1, -100000, 0", "r1 = r1-100000"},
        {"pstxv 40, 64(1), 0", "[r1+64]:16 = ? v40"},
        {"hashst 0, -8(1)", "[r1-8]:8 = ?"},
        {"setbc 3, 2", "r3 = ?"},
        {"vextractbm 3, 2", "r3 = ?"},
        {"xvf32gerpp 0, 34, 35", ""},
    };
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&ppc64le, "-mpower10", cases[i][0], cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ppc_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(ppc64_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(ppc64le_agrees_with_objdump),
        cmocka_unit_test(frames_tables_and_power10_are_followed_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
