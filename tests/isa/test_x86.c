#include "core/isa/x86.h"
#include "isa/subject.h"
#include "support/fixture.h"
#include "support/unit.h"

#include <Zydis/Decoder.h>

static int register_id_64(unsigned number)
{
    static const int ids[] = {UC_X86_REG_RAX, UC_X86_REG_RCX, UC_X86_REG_RDX, UC_X86_REG_RBX,
                              UC_X86_REG_RSP, UC_X86_REG_RBP, UC_X86_REG_RSI, UC_X86_REG_RDI};
    return number < TS_X86_R8 ? ids[number] : UC_X86_REG_R8 + (int)number - TS_X86_R8;
}

static int register_id_32(unsigned number)
{
    static const int ids[] = {UC_X86_REG_EAX, UC_X86_REG_ECX, UC_X86_REG_EDX, UC_X86_REG_EBX,
                              UC_X86_REG_ESP, UC_X86_REG_EBP, UC_X86_REG_ESI, UC_X86_REG_EDI};
    return ids[number];
}

enum { CF = ZYDIS_CPUFLAG_CF, ZF = ZYDIS_CPUFLAG_ZF, SF = ZYDIS_CPUFLAG_SF, OF = ZYDIS_CPUFLAG_OF };

static void set_flags(uc_engine *engine, uint32_t random)
{
    write_register(engine, UC_X86_REG_EFLAGS, random & (CF | ZF | SF | OF | ZYDIS_CPUFLAG_PF));
}

static uint32_t conditions(uc_engine *engine, unsigned flag_set)
{
    (void)flag_set;
    uint64_t flags = read_register(engine, UC_X86_REG_EFLAGS);
    return conditions_of(flags & SF, flags & ZF, flags & CF, flags & OF);
}

/* It heeds a REX prefix that is not the last, takes ah as spl in lahf and ret's count as signed,
 * stores too much in a wide fnsave, takes a pause with REX.B for xchg, sizes branches as AMD does,
 * and runs VEX forms as if they were SSE. */
static bool unicorn_differs(const ZydisDecodedInstruction *decoded)
{
    for (unsigned i = 0; i + 1 < decoded->raw.prefix_count; i++)
        if (decoded->raw.prefixes[i].value >> 4 == 4)
            return true;
    return decoded->mnemonic == ZYDIS_MNEMONIC_LAHF ||
           (decoded->mnemonic == ZYDIS_MNEMONIC_FNSAVE && decoded->raw.rex.W) ||
           (decoded->mnemonic == ZYDIS_MNEMONIC_PAUSE && decoded->raw.rex.B) ||
           (decoded->mnemonic == ZYDIS_MNEMONIC_RET && (int16_t)decoded->raw.imm[0].value.u < 0) ||
           (decoded->meta.branch_type && decoded->attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) ||
           decoded->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY;
}

static bool is_exempt(const uint8_t *bytes, ZydisMachineMode mode, ZydisStackWidth width)
{
    ZydisDecoder decoder;
    ZydisDecodedInstruction decoded;
    ZydisDecoderInit(&decoder, mode, width);
    ZydisDecoderDecodeInstruction(&decoder, NULL, bytes, ZYDIS_MAX_INSTRUCTION_LENGTH, &decoded);
    /* Left out on purpose: segments, and the stores of probes, which change nothing. */
    bool is_probe = decoded.opcode >> 2 == 0x80 >> 2 && decoded.raw.imm[0].value.u == 0;
    return decoded.attributes & (ZYDIS_ATTRIB_HAS_SEGMENT_FS | ZYDIS_ATTRIB_HAS_SEGMENT_GS |
                                 ZYDIS_ATTRIB_IS_PRIVILEGED) ||
           decoded.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR || is_probe ||
           unicorn_differs(&decoded);
}

static bool is_exempt_64(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    (void)instruction;
    return is_exempt(bytes, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
}

static bool is_exempt_32(const uint8_t *bytes, const struct ts_instruction *instruction)
{
    (void)instruction;
    return is_exempt(bytes, ZYDIS_MACHINE_MODE_LEGACY_32, ZYDIS_STACK_WIDTH_32);
}

/* objdump joins fwait to the instruction after it. */
static bool is_code(const struct listed *line)
{
    enum { FWAIT = 0x9b };
    return line->bytes[0] != FWAIT || line->length == 1;
}

#define PREFIXES "((notrack|bnd|repz|addr32|data16|rex.W) +)*"
#define COMMON                                                                                     \
    .calls = PREFIXES "call", .is_code = is_code,                                                  \
    .transfers = PREFIXES "(j|ret|loop|xbegin|syscall|sysenter|int|hlt|ud2)", .arch = UC_ARCH_X86, \
    .cpu = UC_CPU_X86_HASWELL, .set_flags = set_flags, .conditions = conditions, .flag_sets = 1

static const struct subject x86_64 = {.abi = "x86-64",
                                      .engine_mode = UC_MODE_64,
                                      .pc = UC_X86_REG_RIP,
                                      .register_id = register_id_64,
                                      .is_exempt = is_exempt_64,
                                      COMMON};
static const struct subject i386 = {.abi = "i386",
                                    .engine_mode = UC_MODE_32,
                                    .pc = UC_X86_REG_EIP,
                                    .register_id = register_id_32,
                                    .is_exempt = is_exempt_32,
                                    COMMON};

TEST(x86_64_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&x86_64);
    check_against_objdump(&x86_64, libc);
    check_against_unicorn(&x86_64, libc, 20000);
}

TEST(i386_agrees_with_objdump_and_unicorn)
{
    const GArray *libc = listing_of_libc(&i386);
    check_against_objdump(&i386, libc);
    check_against_unicorn(&i386, libc, 20000);
}

TEST(frames_and_jump_tables_are_followed_exactly)
{
    static const char *const cases[][2] = {
        {"push %rsp", "T0 = rsp; rsp = rsp-8; [rsp]:8 = T0"},
        {"leave", "rsp = rbp; rbp = [rsp]:8; rsp = rsp+8"},
        {"ret $16", "T0 = [rsp]:8; rsp = rsp+24; return"},
        {"call *8(%rax)",
         "T0 = [rax+8]:8; T1 = @3 link; rsp = rsp-8 link; [rsp]:8 = T1 link; indirect call"},
        {"and $-32, %rsp", "rsp = rsp&-32"},
        {"orq $0, (%rsp)", "? = [rsp]:8"},
        {"xor %ebp, %ebp", "rbp = 0"},
        {"movslq (%rdx,%rax,4), %rax", "rax = signed [rdx+rax*4]:4"},
        {"cmpb $0x85, (%rdi)", "T0 = [rdi]:1; compare T0,133:1"},
        {"cmova %rcx, %rax", "if u>; rax = rcx; predicated"},
        {"mov %fs:0x28, %rax", "rax = ?"},
        {"vmovdqu64 %zmm16, 128(%rsp)", "[rsp+128]:64 = ?"},
        {"vaddps 8(%rip), %ymm0, %ymm1", "? = [@16]:32"},
        {"rep stosq", "[rdi] = ?; rdi = ?; rcx = ?; rdi = ?; repeats"},
        {"xbegin .", "if opaque; rax = ?; jump"},
        {"endbr64", "landing"},
        {"int3", "trap; padding"},
    };
    for (size_t i = 0; i < TS_COUNT(cases); i++)
        check_description(&x86_64, "", cases[i][0], cases[i][1]);
}

/* The registers that the operations change, and at bit TS_TEMP0 whether they store. */
static uint64_t changed_by(const struct ts_instruction *instruction)
{
    uint64_t changed = 0;
    for (const struct ts_op *op = instruction->ops; op < instruction->ops + instruction->op_count;
         op++)
        if (op->kind == TS_OP_STORE)
            changed |= TS_BIT(TS_TEMP0);
        else if (op->target < TS_TEMP0)
            changed |= TS_BIT(op->target);
    return changed;
}

static uint64_t written_by(const ZydisDecodedInstruction *decoded, const ZydisDecodedOperand *all)
{
    uint64_t written = 0;
    for (const ZydisDecodedOperand *operand = all; operand < all + decoded->operand_count;
         operand++) {
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            written |= TS_BIT(TS_TEMP0);
            continue;
        }
        ZydisRegister whole =
            ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, operand->reg.value);
        if (ZydisRegisterGetClass(whole) == ZYDIS_REGCLASS_GPR64)
            written |= TS_BIT(ZydisRegisterGetId(whole));
    }
    return written;
}

/* Unicorn has no AVX, so the short cuts past operand decoding are held to Zydis's full answer. */
TEST(vector_instructions_name_all_that_they_write)
{
    static const uint8_t starts[][3] = {{1, 0xc4},       {1, 0xc5},       {1, 0x62},      {1, 0x8f},
                                        {2, 0x66, 0x0f}, {2, 0xf2, 0x0f}, {2, 0xf3, 0x0f}};
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    ZydisDecoder decoder;
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    unsigned writers = 0;
    for (unsigned trial = 0; trial < 2000000; trial++) {
        uint32_t bytes[4] = {g_rand_int(random), g_rand_int(random)};
        const uint8_t *start = starts[trial % TS_COUNT(starts)];
        memcpy(bytes, start + 1, start[0]);
        struct ts_instruction instruction;
        if (!ts_x86_decode(&ts_abi_x86_64, (uint8_t *)bytes, sizeof bytes, (struct ts_place){0},
                           &instruction))
            continue;
        ZydisDecodedInstruction decoded;
        ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
        ZydisDecoderDecodeFull(&decoder, bytes, sizeof bytes, &decoded, operands);
        if (decoded.meta.exception_class == ZYDIS_EXCEPTION_CLASS_NONE)
            continue;
        assert_int_equal(changed_by(&instruction), written_by(&decoded, operands));
        writers += changed_by(&instruction) != 0;
    }
    assert_true(writers > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(x86_64_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(i386_agrees_with_objdump_and_unicorn),
        cmocka_unit_test(frames_and_jump_tables_are_followed_exactly),
        cmocka_unit_test(vector_instructions_name_all_that_they_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
