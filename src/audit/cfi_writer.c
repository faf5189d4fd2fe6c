#include "audit/cfi_writer.h"

#include "audit/rule_text.h"
#include "audit/spilled_adjustment.h"
#include "core/isa/assembler.h"

#include <dwarf.h>

static void append_byte(GByteArray *bytes, unsigned value)
{
    g_byte_array_append(bytes, &(uint8_t){(uint8_t)value}, 1);
}

void ts_append_integer(GByteArray *bytes, const struct ts_abi *abi, uint64_t value, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        append_byte(bytes, (uint8_t)(value >> 8 * (abi->big_endian ? size - 1 - i : i)));
}

void ts_append_leb(GByteArray *bytes, int64_t value, bool is_signed)
{
    int64_t low = is_signed ? -64 : 0;
    for (; value < low || value >= low + 128; value >>= 7)
        append_byte(bytes, 0x80 | (value & 0x7f));
    append_byte(bytes, value & 0x7f);
}

static unsigned column_of(const struct ts_abi *abi, unsigned reg)
{
    unsigned column = 0;
    while (column < abi->dwarf.count && abi->dwarf.slots[column] != reg)
        column++;
    return column;
}

static void append_register(GByteArray *bytes, const struct ts_abi *abi, unsigned reg,
                            int32_t offset)
{
    append_byte(bytes, DW_OP_bregx);
    ts_append_leb(bytes, column_of(abi, reg), false);
    ts_append_leb(bytes, offset, true);
}

static void append_constant(GByteArray *bytes, int32_t value, unsigned operation)
{
    append_byte(bytes, DW_OP_consts);
    ts_append_leb(bytes, value, true);
    append_byte(bytes, operation);
}

/* A register's expression starts with the CFA on the stack. */
static void append_block(GByteArray *bytes, const struct ts_abi *abi, struct ts_expression where)
{
    g_autoptr(GByteArray) block = g_byte_array_new();
    if (where.base == TS_CFA)
        append_constant(block, where.offsets[0], DW_OP_plus);
    else
        append_register(block, abi, where.base, where.offsets[0]);
    if (where.scale) {
        int32_t slot;
        bool is_spilled = ts_index_is_spilled(&where, &slot);
        append_register(block, abi, is_spilled ? where.base : where.index, is_spilled ? slot : 0);
        if (is_spilled)
            append_byte(block, DW_OP_deref);
        append_constant(block, where.scale, DW_OP_mul);
        append_byte(block, DW_OP_plus);
    }
    for (unsigned i = 1; i <= where.loads; i++) {
        append_byte(block, DW_OP_deref);
        if (where.offsets[i])
            append_constant(block, where.offsets[i], DW_OP_plus);
    }
    ts_append_leb(bytes, block->len, false);
    g_byte_array_append(bytes, block->data, block->len);
}

static GByteArray *instruction_for(unsigned opcode, unsigned column)
{
    GByteArray *instruction = g_byte_array_new();
    append_byte(instruction, opcode);
    ts_append_leb(instruction, column, false);
    return instruction;
}

/* Takes `instruction`. */
static G_GNUC_PRINTF(3, 4) void put(struct ts_cfi_writer *writer, GByteArray *instruction,
                                    const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (writer->directives)
        g_ptr_array_add(writer->directives, g_strdup_vprintf(format, arguments));
    else
        g_byte_array_append(writer->bytes, instruction->data, instruction->len);
    va_end(arguments);
    g_byte_array_unref(instruction);
}

/* For what has no directive of its own. */
static void put_escape(struct ts_cfi_writer *writer, GByteArray *instruction, const char *name,
                       const struct ts_expression *where)
{
    g_autoptr(GString) numbers = g_string_new(NULL);
    for (unsigned i = 0; i < instruction->len; i++)
        g_string_append_printf(numbers, "%s0x%02x", i ? ", " : "", instruction->data[i]);
    g_autofree char *meaning = ts_expression_text(writer->abi, where);
    int32_t slot;
    put(writer, instruction, ".cfi_escape %s /* %s = %s */", numbers->str, name,
        ts_index_is_spilled(where, &slot) ? "sp, with the adjustment that is on the stack"
                                          : meaning);
}

struct register_name {
    char text[16];
};

static struct register_name name_of(const struct ts_abi *abi, unsigned column)
{
    const char *prefix = abi->assembler->register_prefix;
    struct register_name name;
    if (prefix && column < abi->dwarf.count && abi->dwarf.slots[column] < TS_MAX_REGISTERS)
        g_snprintf(name.text, sizeof name.text, "%s%s", prefix,
                   abi->register_names[abi->dwarf.slots[column]]);
    else
        g_snprintf(name.text, sizeof name.text, "%u", column);
    return name;
}

static void write_cfa(struct ts_cfi_writer *writer, struct ts_expression old,
                      struct ts_expression cfa)
{
    const struct ts_abi *abi = writer->abi;
    if (ts_expression_equal(&old, &cfa))
        return;
    if (!ts_is_register_sum(&cfa) || cfa.offsets[0] < 0) {
        GByteArray *instruction = g_byte_array_new();
        append_byte(instruction, DW_CFA_def_cfa_expression);
        append_block(instruction, abi, cfa);
        put_escape(writer, instruction, "cfa", &cfa);
        return;
    }
    unsigned column = column_of(abi, cfa.base);
    if (ts_is_register_sum(&old) && old.offsets[0] >= 0 && old.base == cfa.base) {
        put(writer, instruction_for(DW_CFA_def_cfa_offset, cfa.offsets[0]),
            writer->is_relative ? ".cfi_adjust_cfa_offset %d" : ".cfi_def_cfa_offset %d",
            cfa.offsets[0] - (writer->is_relative ? old.offsets[0] : 0));
        return;
    }
    GByteArray *instruction = instruction_for(DW_CFA_def_cfa, column);
    ts_append_leb(instruction, cfa.offsets[0], false);
    put(writer, instruction, ".cfi_def_cfa %s, %d", name_of(abi, column).text, cfa.offsets[0]);
}

static void write_slot(struct ts_cfi_writer *writer, unsigned column, int32_t offset)
{
    GByteArray *instruction = instruction_for(DW_CFA_offset_extended_sf, column);
    ts_append_leb(instruction, offset, true);
    const struct ts_expression *cfa = writer->is_relative ? &writer->row->rule.cfa : NULL;
    bool is_relative = cfa && ts_is_register_sum(cfa) && cfa->offsets[0] >= 0;
    put(writer, instruction, is_relative ? ".cfi_rel_offset %s, %d" : ".cfi_offset %s, %d",
        name_of(writer->abi, column).text, offset + (is_relative ? cfa->offsets[0] : 0));
}

static void write_restore(struct ts_cfi_writer *writer, unsigned column)
{
    put(writer, instruction_for(DW_CFA_restore_extended, column), ".cfi_restore %s",
        name_of(writer->abi, column).text);
}

/* `initial` is what the column holds when an FDE starts. */
static void write_column(struct ts_cfi_writer *writer, unsigned column,
                         struct ts_expression initial, struct ts_expression old,
                         struct ts_expression where)
{
    const struct ts_abi *abi = writer->abi;
    int32_t offset;
    if (ts_expression_equal(&old, &where))
        return;
    struct register_name name = name_of(abi, column);
    if (ts_expression_equal(&initial, &where) && !initial.loads) {
        write_restore(writer, column);
    } else if (where.base == TS_NO_REGISTER) {
        put(writer, instruction_for(DW_CFA_undefined, column), ".cfi_undefined %s", name.text);
    } else if (ts_is_frame_slot(&where, &offset) && offset % abi->word_size == 0) {
        write_slot(writer, column, offset);
    } else if (ts_is_register_sum(&where) && !where.offsets[0]) {
        GByteArray *instruction = instruction_for(DW_CFA_register, column);
        ts_append_leb(instruction, column_of(abi, where.base), false);
        put(writer, instruction, ".cfi_register %s, %s", name.text,
            name_of(abi, column_of(abi, where.base)).text);
    } else {
        /* An address lets a debugger change the value, too. */
        struct ts_expression part = where;
        bool is_address = where.loads && !where.offsets[where.loads];
        part.loads -= is_address;
        GByteArray *instruction =
            instruction_for(is_address ? DW_CFA_expression : DW_CFA_val_expression, column);
        append_block(instruction, abi, part);
        put_escape(writer, instruction, column == abi->dwarf_return_address ? "ra" : name.text,
                   &where);
    }
}

static struct ts_rule initial_rule(const struct ts_abi *abi)
{
    return (struct ts_rule){
        .cfa = ts_expression_sum(abi->sp, (int32_t)ts_abi_pushed_by_call(abi)),
        .return_address = ts_call_pushes_return(abi) ? ts_expression_load(TS_CFA, -abi->word_size)
                                                     : ts_expression_sum(abi->link, 0),
        .same = abi->preserved,
    };
}

/* gdb takes a scratch register to be lost in a call on some targets, unless the callee says not. */
static void write_held(struct ts_cfi_writer *writer)
{
    TS_EACH_BIT (reg, writer->unchanged) {
        unsigned column = column_of(writer->abi, reg);
        put(writer, instruction_for(DW_CFA_same_value, column), ".cfi_same_value %s",
            name_of(writer->abi, column).text);
    }
}

/* libunwind, and so perf, takes an undefined rbp for the end of the stack. A helper that loses rbp
 * has a caller whose own row says where it is. */
static struct ts_expression written_place(const struct ts_abi *abi, const struct ts_rule *rule,
                                          unsigned reg)
{
    struct ts_expression where = ts_rule_register(rule, reg);
    /* What is added to a register may be a distance that the linker has yet to settle. */
    if (ts_is_register_sum(&where) && where.offsets[0])
        return ts_expression_sum(TS_NO_REGISTER, 0);
    return where.base == TS_NO_REGISTER && reg == abi->frame_pointer ? ts_expression_sum(reg, 0)
                                                                     : where;
}

void ts_cfi_write_row(struct ts_cfi_writer *writer, const struct ts_plan_row *row)
{
    const struct ts_abi *abi = writer->abi;
    const struct ts_plan_row initial = {.rule = initial_rule(abi)};
    const struct ts_plan_row *old = writer->row ? writer->row : &initial;
    if (!writer->row)
        write_held(writer);
    writer->row = row;
    if (row->is_signed != old->is_signed) {
        GByteArray *instruction = g_byte_array_new();
        append_byte(instruction, DW_CFA_AARCH64_negate_ra_state);
        put(writer, instruction, ".cfi_negate_ra_state");
    }
    write_cfa(writer, old->rule.cfa, row->rule.cfa);
    write_column(writer, abi->dwarf_return_address, initial.rule.return_address,
                 old->rule.return_address, row->rule.return_address);
    TS_EACH_BIT (reg, abi->preserved & ~(old->rule.same & row->rule.same))
        write_column(writer, column_of(abi, reg), ts_expression_sum(reg, 0),
                     written_place(abi, &old->rule, reg), written_place(abi, &row->rule, reg));
    TS_EACH_BIT (vector, (row->vectors.saved | old->vectors.saved) &
                             ~ts_common_slots(&row->vectors, &old->vectors)) {
        unsigned column = abi->assembler->first_vector_column + vector;
        if (row->vectors.saved & TS_BIT(vector))
            write_slot(writer, column, row->vectors.offsets[vector]);
        else
            write_restore(writer, column);
    }
}

void ts_cfi_append_initial(GByteArray *bytes, const struct ts_abi *abi)
{
    struct ts_cfi_writer writer = {.abi = abi, .bytes = bytes};
    struct ts_rule initial = initial_rule(abi);
    write_cfa(&writer, ts_expression_sum(TS_NO_REGISTER, 0), initial.cfa);
    if (initial.return_address.loads)
        write_slot(&writer, abi->dwarf_return_address, initial.return_address.offsets[0]);
}
