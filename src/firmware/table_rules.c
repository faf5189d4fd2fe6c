#include "firmware/table_rules.h"

#include "core/isa/bare_metal.h"
#include "core/isa/riscv.h"
#include "core/rules/compact.h"
#include "firmware/target/truestack_walker.h"

enum { WORD = 4 };

void ts_rule_packer_init(struct ts_rule_packer *packer, const struct ts_abi *abi, uint32_t followed)
{
    *packer = (struct ts_rule_packer){.abi = abi,
                                      .followed = followed,
                                      .programs = g_array_new(false, true, sizeof(uint16_t)),
                                      .starts = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
                                                                      (GDestroyNotify)g_bytes_unref,
                                                                      NULL)};
}

void ts_rule_packer_deinit(struct ts_rule_packer *packer)
{
    g_array_unref(packer->programs);
    g_hash_table_unref(packer->starts);
}

/* The walker's number for a register, or -1 for one whose number it has given to another. */
static int walker_number(const struct ts_abi *abi, unsigned reg)
{
    if (ts_trap_pc_register(abi) == TS_NO_REGISTER)
        return (int)reg;
    if (reg >= TS_RISCV_MEPC)
        return reg == TS_RISCV_MEPC ? TRUESTACK_MEPC : TRUESTACK_MSCRATCH;
    return reg == TRUESTACK_MEPC || reg == TRUESTACK_MSCRATCH || reg == TRUESTACK_MCAUSE ? -1
                                                                                         : (int)reg;
}

static void append(GArray *program, uint32_t halfword)
{
    g_array_append_vals(program, &(uint16_t){(uint16_t)halfword}, 1);
}

/* False, with the program as it was, if the walker has no such form. */
static bool append_expression(GArray *program, const struct ts_abi *abi, struct ts_expression value)
{
    int base = value.base == TS_CFA            ? TRUESTACK_BASE_CFA
               : value.base == TS_ABSOLUTE     ? TRUESTACK_BASE_ABSOLUTE
               : value.base < TS_MAX_REGISTERS ? walker_number(abi, value.base)
                                               : -1;
    bool fits = base >= 0 && (!value.scale || (value.base < TS_MAX_REGISTERS &&
                                               walker_number(abi, value.index) >= 0 &&
                                               value.scale == (int8_t)value.scale));
    for (unsigned i = value.base == TS_ABSOLUTE; i <= value.loads; i++)
        fits &= value.offsets[i] == (int16_t)value.offsets[i];
    if (!fits)
        return false;
    append(program, (uint32_t)base | (value.scale ? TRUESTACK_BASE_INDEXED : 0) |
                        value.loads << TRUESTACK_LOADS_SHIFT);
    if (value.scale)
        append(program, (uint32_t)walker_number(abi, value.index) | (uint32_t)value.scale << 8);
    if (value.base == TS_ABSOLUTE)
        append(program, ((uint32_t)value.offsets[0] - (uint32_t)(int16_t)value.offsets[0]) >> 16);
    for (unsigned i = 0; i <= value.loads; i++)
        append(program, (uint32_t)value.offsets[i]);
    return true;
}

/* `wanted` has a bit for each register to keep or restore. */
static bool append_program(GArray *program, const struct ts_abi *abi,
                           const struct ts_handler_rule *rule, uint64_t wanted, unsigned flags)
{
    enum { HEAD = 4 };
    guint start = program->len;
    uint32_t kept = 0;
    uint16_t restored = 0;
    g_autoptr(GArray) values = g_array_new(false, false, sizeof(uint16_t));
    g_array_set_size(program, start + HEAD);
    if (!append_expression(program, abi, rule->registers[abi->sp]) ||
        !append_expression(program, abi, rule->pc))
        return false;
    TS_EACH_BIT (reg, wanted) {
        struct ts_expression itself = ts_expression_sum((unsigned)reg, 0);
        int number = walker_number(abi, (unsigned)reg);
        if (number < 0)
            continue;
        if (ts_expression_equal(&rule->registers[reg], &itself)) {
            kept |= (uint32_t)TS_BIT(number);
        } else if (append_expression(values, abi, rule->registers[reg])) {
            append(program, (uint32_t)number);
            restored++;
        }
    }
    g_array_append_vals(program, values->data, values->len);
    /* mcause goes with the mepc that the processor still has. */
    if (!(flags & TRUESTACK_PROGRAM_TRAP) && ts_trap_pc_register(abi) != TS_NO_REGISTER &&
        kept & 1 << TRUESTACK_MEPC)
        kept |= 1 << TRUESTACK_MCAUSE;
    if (rule->registers[abi->sp].base == TS_ABSOLUTE)
        flags |= TRUESTACK_PROGRAM_USES_GLOBAL;
    uint16_t *head = &g_array_index(program, uint16_t, start);
    head[0] = (uint16_t)(flags | (program->len - start) << TRUESTACK_PROGRAM_LENGTH_SHIFT);
    head[1] = (uint16_t)kept;
    head[2] = (uint16_t)(kept >> 16);
    head[3] = restored;
    return true;
}

static uint32_t intern_program(struct ts_rule_packer *packer, const GArray *program)
{
    g_autoptr(GBytes) bytes = g_bytes_new(program->data, program->len * sizeof(uint16_t));
    void *start = GUINT_TO_POINTER(packer->programs->len);
    if (!g_hash_table_lookup_extended(packer->starts, bytes, NULL, &start)) {
        if (packer->programs->len > UINT16_MAX)
            return TRUESTACK_RULE_NONE;
        start = GUINT_TO_POINTER(packer->programs->len);
        g_hash_table_insert(packer->starts, g_bytes_ref(bytes), start);
        g_array_append_vals(packer->programs, program->data, program->len);
    }
    return TRUESTACK_RULE_PROGRAM | GPOINTER_TO_UINT(start) << 16;
}

uint32_t ts_pack_handler_row(struct ts_rule_packer *packer, const struct ts_handler_row *row)
{
    const struct ts_abi *abi = packer->abi;
    g_autoptr(GArray) program = g_array_new(false, true, sizeof(uint16_t));
    static const uint8_t flags_of_kinds[] = {[TS_HANDLER_TRAP] =
                                                 TRUESTACK_PROGRAM_TRAP | TRUESTACK_PROGRAM_RESUMES,
                                             [TS_HANDLER_JUMPS] = TRUESTACK_PROGRAM_RESUMES};
    uint64_t wanted = ts_system_registers(abi);
    for (uint32_t followed = packer->followed; followed; followed >>= 8)
        wanted |= TS_BIT((uint8_t)followed);
    if (row->kind != TS_HANDLER_RETURNS)
        wanted |= TS_BIT(abi->link) | TS_BITS(TS_RISCV_T0, TS_RISCV_T1);
    for (unsigned i = 0; i < row->rule_count; i++) {
        unsigned flags =
            flags_of_kinds[row->kind] | (i + 1 < row->rule_count ? TRUESTACK_PROGRAM_HAS_OTHER : 0);
        if (!append_program(program, abi, &row->rules[i], wanted, flags))
            return TRUESTACK_RULE_NONE;
        TS_EACH_BIT (reg, wanted | TS_BIT(abi->sp))
            packer->uses_globals |= row->rules[i].registers[reg].base == TS_ABSOLUTE;
    }
    return row->rule_count ? intern_program(packer, program) : TRUESTACK_RULE_NONE;
}

/* How many words below the CFA, or 0 if a field cannot say. */
static unsigned slot_of(struct ts_compact_place place)
{
    bool fits = place.where == TS_COMPACT_IN_FRAME && place.at < 0 &&
                place.at > -TRUESTACK_RULE_FIELD * WORD;
    return fits ? (unsigned)-place.at / WORD : 0;
}

/* TRUESTACK_RULE_NONE if it needs a program. */
static uint32_t pack_in_word(const struct ts_rule_packer *packer, const struct ts_rule *rule)
{
    const struct ts_abi *abi = packer->abi;
    struct ts_compact_rule compact;
    if (!ts_rule_compact(abi, rule, (uint8_t)packer->followed ?: abi->sp, &compact) ||
        ts_compact_loads_cfa(compact.form) ||
        (uint32_t)compact.offset / WORD > UINT32_MAX >> TRUESTACK_RULE_OFFSET_SHIFT)
        return TRUESTACK_RULE_NONE;
    bool in_register = compact.return_address.where == TS_COMPACT_IN_REGISTER;
    int return_at = in_register ? walker_number(abi, (unsigned)compact.return_address.at)
                                : (int)slot_of(compact.return_address);
    if (return_at < !in_register)
        return TRUESTACK_RULE_NONE;
    uint32_t word = TRUESTACK_RULE_PACKED |
                    (ts_compact_uses_frame(compact.form) ? TRUESTACK_RULE_FROM_FRAME : 0) |
                    (in_register ? TRUESTACK_RULE_IN_REGISTER : 0) |
                    (uint32_t)return_at << TRUESTACK_RULE_RETURN_SHIFT |
                    (uint32_t)compact.offset / WORD << TRUESTACK_RULE_OFFSET_SHIFT;
    unsigned shift = TRUESTACK_RULE_FOLLOWED_SHIFT;
    for (uint32_t followed = packer->followed; followed;
         followed >>= 8, shift += TRUESTACK_RULE_FIELD_BITS) {
        struct ts_compact_place place = ts_compact_place_of(abi, rule, (uint8_t)followed);
        bool is_lost =
            !(rule->same & TS_BIT((uint8_t)followed)) && !ts_rule_saved(rule, (uint8_t)followed);
        if (!is_lost && !slot_of(place) && !ts_compact_is_kept(place, (uint8_t)followed))
            return TRUESTACK_RULE_NONE;
        word |= (is_lost ? TRUESTACK_RULE_FIELD : slot_of(place)) << shift;
    }
    return word;
}

static uint32_t pack_in_program(struct ts_rule_packer *packer, const struct ts_rule *rule)
{
    const struct ts_abi *abi = packer->abi;
    struct ts_handler_row row = {.rule_count = 1, .rules[0].pc = rule->return_address};
    struct ts_expression *registers = row.rules[0].registers;
    for (unsigned reg = 0; reg < TS_MAX_REGISTERS; reg++) {
        const struct ts_expression *saved = ts_rule_saved(rule, reg);
        bool is_kept = (rule->same | ts_system_registers(abi)) & TS_BIT(reg);
        registers[reg] = saved && abi->preserved & TS_BIT(reg)
                             ? *saved
                             : ts_expression_sum(is_kept ? reg : TS_NO_REGISTER, 0);
    }
    registers[abi->sp] = rule->cfa;
    return ts_pack_handler_row(packer, &row);
}

uint32_t ts_pack_rule(struct ts_rule_packer *packer, const struct ts_rule *rule)
{
    if (rule->kind == TS_RULE_ROOT || rule->kind == TS_RULE_COROUTINE)
        return TRUESTACK_RULE_ROOT;
    if (rule->kind != TS_RULE_CALLED || ts_rule_saved(rule, packer->abi->sp))
        return TRUESTACK_RULE_NONE;
    return pack_in_word(packer, rule) ?: pack_in_program(packer, rule);
}
