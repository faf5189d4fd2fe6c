#include "trace/x86/instruction.h"

#include "trace/x86/runtime/shared.h"

#include <Zydis/Zydis.h>

enum {
    OTHER_FLAG_BITS = ZYDIS_CPUFLAG_OF | ZYDIS_CPUFLAG_SF | ZYDIS_CPUFLAG_ZF | ZYDIS_CPUFLAG_AF |
                      ZYDIS_CPUFLAG_PF,
    SHIFT_MASK = 31,
};

struct decoded {
    ZydisDecodedInstruction instruction;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

static bool decode(const uint8_t *bytes, size_t size, struct decoded *out)
{
    static ZydisDecoder decoder;
    static bool ready;
    if (!ready)
        ready = ZYAN_SUCCESS(
            ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64));
    ZydisDecoderContext context;
    return ZYAN_SUCCESS(
               ZydisDecoderDecodeInstruction(&decoder, &context, bytes, size, &out->instruction)) &&
           (!out->instruction.operand_count || ZYAN_SUCCESS(ZydisDecoderDecodeOperands(
                                                   &decoder, &context, &out->instruction,
                                                   out->operands, out->instruction.operand_count)));
}

static unsigned number_of(ZydisRegister reg)
{
    if (reg >= ZYDIS_REGISTER_AX && reg <= ZYDIS_REGISTER_R15)
        return (reg - ZYDIS_REGISTER_AX) % NO_REGISTER;
    if (reg >= ZYDIS_REGISTER_SPL && reg <= ZYDIS_REGISTER_R15B)
        return reg - ZYDIS_REGISTER_SPL + RSP;
    if (reg >= ZYDIS_REGISTER_AL && reg <= ZYDIS_REGISTER_BH)
        return (reg - ZYDIS_REGISTER_AL) % RSP;
    return NO_REGISTER;
}

static uint16_t bit_of(ZydisRegister reg)
{
    return (uint16_t)TS_BIT(number_of(reg));
}

/* Only instructions that write flags whatever their operands are: a shift by cl may not. */
static unsigned flags_replaced(const struct decoded *decoded)
{
    const ZydisDecodedOperand *count = &decoded->operands[1];
    switch (decoded->instruction.mnemonic) {
    case ZYDIS_MNEMONIC_ADC:
    case ZYDIS_MNEMONIC_ADD:
    case ZYDIS_MNEMONIC_AND:
    case ZYDIS_MNEMONIC_CMP:
    case ZYDIS_MNEMONIC_COMISD:
    case ZYDIS_MNEMONIC_COMISS:
    case ZYDIS_MNEMONIC_NEG:
    case ZYDIS_MNEMONIC_OR:
    case ZYDIS_MNEMONIC_SBB:
    case ZYDIS_MNEMONIC_SUB:
    case ZYDIS_MNEMONIC_TEST:
    case ZYDIS_MNEMONIC_UCOMISD:
    case ZYDIS_MNEMONIC_UCOMISS:
    case ZYDIS_MNEMONIC_VCOMISD:
    case ZYDIS_MNEMONIC_VCOMISS:
    case ZYDIS_MNEMONIC_VUCOMISD:
    case ZYDIS_MNEMONIC_VUCOMISS:
    case ZYDIS_MNEMONIC_XOR:
        return TS_ALL_FLAGS;
    case ZYDIS_MNEMONIC_DEC:
    case ZYDIS_MNEMONIC_INC:
        return TS_OTHER_FLAGS;
    case ZYDIS_MNEMONIC_SAR:
    case ZYDIS_MNEMONIC_SHL:
    case ZYDIS_MNEMONIC_SHR:
        return count->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && count->imm.value.u & SHIFT_MASK
                   ? TS_ALL_FLAGS
                   : 0;
    default:
        return 0;
    }
}

/* Whether the bits that would extend a base or an index register are clear. */
static bool has_plain_addressing(const ZydisDecodedInstruction *instruction)
{
    const ZydisDecodedInstructionRaw *raw = &instruction->raw;
    if (instruction->address_width != 64 || instruction->length == TS_LONGEST_X86)
        return false;
    switch (instruction->encoding) {
    case ZYDIS_INSTRUCTION_ENCODING_LEGACY:
        return !(instruction->attributes & ZYDIS_ATTRIB_HAS_REX) || !(raw->rex.B || raw->rex.X);
    case ZYDIS_INSTRUCTION_ENCODING_VEX:
        return raw->vex.B && raw->vex.X;
    case ZYDIS_INSTRUCTION_ENCODING_EVEX:
        return raw->evex.B && raw->evex.X;
    case ZYDIS_INSTRUCTION_ENCODING_XOP:
        return raw->xop.B && raw->xop.X;
    default:
        return false;
    }
}

static struct ts_memory place_of(const ZydisDecodedOperand *operand)
{
    return (struct ts_memory){
        .base = number_of(operand->mem.base),
        .index = number_of(operand->mem.index),
        .scale_bits = operand->mem.scale ? __builtin_ctz(operand->mem.scale) : 0,
        .segment = operand->mem.segment == ZYDIS_REGISTER_FS ? OP_FS : 0,
        .offset = (int32_t)operand->mem.disp.value,
    };
}

static bool touches_memory(const ZydisDecodedInstruction *instruction)
{
    switch (instruction->meta.category) {
    case ZYDIS_CATEGORY_NOP:
    case ZYDIS_CATEGORY_WIDENOP:
    case ZYDIS_CATEGORY_PREFETCH:
    case ZYDIS_CATEGORY_PREFETCHWT1:
    case ZYDIS_CATEGORY_CLFLUSHOPT:
    case ZYDIS_CATEGORY_CLWB:
    case ZYDIS_CATEGORY_INTERRUPT:
        return false;
    default:
        return instruction->mnemonic != ZYDIS_MNEMONIC_CLFLUSH;
    }
}

/* Reads come first. */
static void add_access(struct ts_x86_instruction *out, struct ts_x86_access access,
                       enum ts_cost_kind kind)
{
    if (out->access_count == TS_COUNT(out->accesses))
        return;
    unsigned at = out->access_count++;
    if (at && kind == TS_COST_DR && out->accesses[0].kind == TS_COST_DW)
        out->accesses[at--] = out->accesses[0];
    access.kind = kind;
    out->accesses[at] = access;
}

/* As Callgrind has it, an update is one write. A locked one is a read and then a compare-and-swap.
 */
static void read_access(const struct decoded *decoded, const ZydisDecodedOperand *operand,
                        struct ts_x86_instruction *out)
{
    const ZydisDecodedInstruction *instruction = &decoded->instruction;
    bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB && !writes)
        out->gathered = (uint8_t)(decoded->operands[0].size / operand->size);
    if (operand->mem.type != ZYDIS_MEMOP_TYPE_MEM || !touches_memory(instruction))
        return;
    struct ts_x86_access access = {.memory = place_of(operand),
                                   .size = CLAMP(operand->size / 8, 1, UINT8_MAX),
                                   .is_relative = operand->mem.base == ZYDIS_REGISTER_RIP};
    if (writes && operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN &&
        access.memory.base == RSP)
        access.memory.offset = -access.size;
    bool swaps = instruction->mnemonic == ZYDIS_MNEMONIC_CMPXCHG ||
                 instruction->mnemonic == ZYDIS_MNEMONIC_CMPXCHG8B ||
                 instruction->mnemonic == ZYDIS_MNEMONIC_CMPXCHG16B;
    out->retries = !swaps && (instruction->attributes & ZYDIS_ATTRIB_HAS_LOCK ||
                              instruction->mnemonic == ZYDIS_MNEMONIC_XCHG);
    if (!writes || out->retries)
        add_access(out, access, TS_COST_DR);
    if (writes)
        add_access(out, access, TS_COST_DW);
}

static void read_memory_operand(const struct decoded *decoded, const ZydisDecodedOperand *operand,
                                struct ts_x86_instruction *out)
{
    const ZydisDecodedOperandMem *memory = &operand->mem;
    out->registers |= bit_of(memory->base) | bit_of(memory->index);
    out->stores |=
        operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE && memory->base != ZYDIS_REGISTER_RSP;
    if (memory->segment == ZYDIS_REGISTER_GS)
        out->form = TS_FORM_NATIVE;
    if (memory->base != ZYDIS_REGISTER_RIP && memory->base != ZYDIS_REGISTER_EIP)
        return;
    out->relative_modrm = decoded->instruction.raw.modrm.offset;
    out->target = ts_x86_end(out) + memory->disp.value;
    if (!has_plain_addressing(&decoded->instruction))
        out->form = TS_FORM_NATIVE;
    if (decoded->instruction.mnemonic == ZYDIS_MNEMONIC_LEA &&
        decoded->instruction.operand_width == 64)
        out->reg = number_of(decoded->operands[0].reg.value);
}

static void read_operands(const struct decoded *decoded, struct ts_x86_instruction *out)
{
    for (unsigned i = 0; i < decoded->instruction.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        bool writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
            read_memory_operand(decoded, operand, out);
            read_access(decoded, operand, out);
        } else if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
            out->registers |= bit_of(operand->reg.value);
            out->written |= writes ? bit_of(operand->reg.value) : 0;
            if (operand->reg.value == ZYDIS_REGISTER_GS)
                out->form = TS_FORM_NATIVE;
        } else if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && operand->imm.is_relative) {
            out->target = ts_x86_end(out) + operand->imm.value.s;
        } else if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && !out->relative_modrm &&
                   decoded->instruction.mnemonic == ZYDIS_MNEMONIC_MOV) {
            out->target = operand->imm.value.u;
        }
    }
}

static void read_change_of_sp(const struct decoded *decoded, struct ts_x86_instruction *out)
{
    const ZydisDecodedOperand *source = &decoded->operands[1];
    bool named = decoded->operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
                 decoded->operands[0].reg.value == ZYDIS_REGISTER_RSP;
    switch (decoded->instruction.mnemonic) {
    case ZYDIS_MNEMONIC_LEAVE:
        out->sp_from_frame_pointer = true;
        break;
    case ZYDIS_MNEMONIC_MOV:
        out->sp_from_frame_pointer =
            source->type == ZYDIS_OPERAND_TYPE_REGISTER && source->reg.value == ZYDIS_REGISTER_RBP;
        out->loads_sp = !out->sp_from_frame_pointer;
        break;
    case ZYDIS_MNEMONIC_LEA:
        out->sp_from_frame_pointer = source->mem.base == ZYDIS_REGISTER_RBP;
        out->loads_sp = !out->sp_from_frame_pointer && source->mem.base != ZYDIS_REGISTER_RSP;
        break;
    case ZYDIS_MNEMONIC_ADD:
        out->shifts_sp = named && source->type != ZYDIS_OPERAND_TYPE_IMMEDIATE;
        break;
    case ZYDIS_MNEMONIC_POP:
    case ZYDIS_MNEMONIC_XOR:
        out->loads_sp = named;
        break;
    default:
        out->loads_sp = decoded->instruction.mnemonic == ZYDIS_MNEMONIC_XCHG ||
                        decoded->instruction.meta.category == ZYDIS_CATEGORY_CMOV;
    }
}

static enum ts_form read_transfer(const struct decoded *decoded, enum ts_form direct,
                                  enum ts_form indirect, struct ts_x86_instruction *out)
{
    const ZydisDecodedOperand *operand = &decoded->operands[0];
    if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return direct;
    if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
        out->reg = number_of(operand->reg.value);
        return indirect;
    }
    out->memory = place_of(operand);
    bool ordinary =
        decoded->instruction.address_width == 64 && !(out->relative_modrm && out->memory.segment);
    return ordinary ? indirect : TS_FORM_NATIVE;
}

static enum ts_form read_string(const ZydisDecodedInstruction *instruction,
                                struct ts_x86_instruction *out)
{
    bool compares = instruction->attributes & ZYDIS_ATTRIB_ACCEPTS_REPE;
    out->counts_in_ecx = instruction->address_width != 64;
    out->condition = !compares                                          ? TS_REPEAT_ALWAYS
                     : instruction->attributes & ZYDIS_ATTRIB_HAS_REPNE ? TS_REPEAT_IF_NOT_EQUAL
                                                                        : TS_REPEAT_IF_EQUAL;
    /* Callgrind reads the second operand of cmps first. */
    if (compares && out->access_count == 2 && out->accesses[0].memory.base == RSI) {
        out->accesses[0].memory.base = RDI;
        out->accesses[1].memory.base = RSI;
    }
    return instruction->attributes &
                   (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)
               ? TS_FORM_REPEAT
               : TS_FORM_PLAIN;
}

static enum ts_form read_form(const struct decoded *decoded, struct ts_x86_instruction *out)
{
    const ZydisDecodedInstruction *instruction = &decoded->instruction;
    if (instruction->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
        return TS_FORM_NATIVE;
    if (instruction->meta.category == ZYDIS_CATEGORY_STRINGOP)
        return read_string(instruction, out);
    switch (instruction->mnemonic) {
    case ZYDIS_MNEMONIC_JMP:
        return read_transfer(decoded, TS_FORM_JUMP, TS_FORM_INDIRECT_JUMP, out);
    case ZYDIS_MNEMONIC_CALL:
        return read_transfer(decoded, TS_FORM_CALL, TS_FORM_INDIRECT_CALL, out);
    case ZYDIS_MNEMONIC_RET:
        out->popped = instruction->operand_count_visible ? decoded->operands[0].imm.value.u : 0;
        return TS_FORM_RETURN;
    case ZYDIS_MNEMONIC_LOOP:
    case ZYDIS_MNEMONIC_LOOPE:
    case ZYDIS_MNEMONIC_LOOPNE:
    case ZYDIS_MNEMONIC_JRCXZ:
    case ZYDIS_MNEMONIC_JECXZ:
        return TS_FORM_SHORT_BRANCH;
    case ZYDIS_MNEMONIC_XBEGIN:
        return TS_FORM_ABORTED_TRANSACTION;
    case ZYDIS_MNEMONIC_XEND:
    case ZYDIS_MNEMONIC_XABORT:
        return TS_FORM_PLAIN;
    case ZYDIS_MNEMONIC_SYSCALL:
        return TS_FORM_SYSTEM_CALL;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_HLT:
        return TS_FORM_TRAP;
    case ZYDIS_MNEMONIC_RDGSBASE:
    case ZYDIS_MNEMONIC_WRGSBASE:
    case ZYDIS_MNEMONIC_IRET:
    case ZYDIS_MNEMONIC_IRETD:
    case ZYDIS_MNEMONIC_IRETQ:
    case ZYDIS_MNEMONIC_SYSENTER:
        return TS_FORM_NATIVE;
    case ZYDIS_MNEMONIC_ENDBR64:
        return TS_FORM_NOTHING;
    case ZYDIS_MNEMONIC_NOP: /* Others may be instructions that are newer than the decoder. */
        return instruction->opcode == OP_NOP || instruction->opcode == (uint8_t)OP_LONG_NOP
                   ? TS_FORM_NOTHING
                   : TS_FORM_PLAIN;
    default:
        out->condition = instruction->opcode % ALWAYS;
        return instruction->meta.category == ZYDIS_CATEGORY_COND_BR ? TS_FORM_BRANCH
                                                                    : TS_FORM_PLAIN;
    }
}

void ts_x86_read_instruction(const uint8_t *bytes, size_t size, uint64_t address,
                             struct ts_x86_instruction *out)
{
    struct decoded decoded;
    *out = (struct ts_x86_instruction){.address = address, .length = 1, .reg = NO_REGISTER};
    if (!decode(bytes, size, &decoded)) {
        out->bytes[0] = size ? bytes[0] : 0;
        out->form = TS_FORM_NATIVE;
        out->flags_read = TS_ALL_FLAGS;
        return;
    }
    const ZydisDecodedInstruction *instruction = &decoded.instruction;
    out->length = instruction->length;
    memcpy(out->bytes, bytes, out->length);
    read_operands(&decoded, out);
    if (out->form != TS_FORM_NATIVE)
        out->form = read_form(&decoded, out);
    if (out->form == TS_FORM_NATIVE)
        out->access_count = out->retries = 0;
    if (out->written & TS_BIT(RSP))
        read_change_of_sp(&decoded, out);

    unsigned tested = instruction->cpu_flags ? instruction->cpu_flags->tested : 0;
    out->flags_read = (tested & ZYDIS_CPUFLAG_CF ? TS_CARRY_FLAG : 0) |
                      (tested & OTHER_FLAG_BITS ? TS_OTHER_FLAGS : 0);
    out->interrupts = instruction->meta.category == ZYDIS_CATEGORY_INTERRUPT;
    if (out->interrupts || out->form == TS_FORM_SYSTEM_CALL)
        out->flags_read = TS_ALL_FLAGS;
    out->flags_replaced = flags_replaced(&decoded);
}

struct ts_counted_instruction ts_x86_costs(const struct ts_x86_instruction *instruction)
{
    enum ts_form form = instruction->form;
    struct ts_counted_instruction costs = {
        .length = instruction->length,
        .reads = instruction->gathered,
        .conditionals = form == TS_FORM_BRANCH || form == TS_FORM_SHORT_BRANCH ||
                        form == TS_FORM_REPEAT || instruction->retries,
        .indirects = form == TS_FORM_INDIRECT_CALL || form == TS_FORM_INDIRECT_JUMP};
    for (unsigned i = 0; i < instruction->access_count && form != TS_FORM_REPEAT; i++)
        ++*(instruction->accesses[i].kind == TS_COST_DR ? &costs.reads : &costs.writes);
    return costs;
}

/* rol $3, %rdi; rol $13, %rdi; rol $61, %rdi; rol $51, %rdi; xchg %rbx, %rbx */
unsigned ts_x86_match_client_request(const struct ts_x86_instruction *instruction, unsigned matched)
{
    static const uint8_t turns[] = {3, 13, 61, 51};
    bool last = matched == TS_COUNT(turns);
    struct decoded decoded;
    if (matched > TS_COUNT(turns) || instruction->registers != TS_BIT(last ? RBX : RDI) ||
        instruction->length != (last ? 3 : 4) || instruction->flags_replaced ||
        !decode(instruction->bytes, instruction->length, &decoded))
        return 0;
    bool matches = last ? decoded.instruction.mnemonic == ZYDIS_MNEMONIC_XCHG
                        : decoded.instruction.mnemonic == ZYDIS_MNEMONIC_ROL &&
                              decoded.operands[1].imm.value.u == turns[matched];
    return matches ? matched + 1 : 0;
}
