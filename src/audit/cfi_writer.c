#include "audit/cfi_writer.h"

#include "audit/rule_text.h"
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

static void append_leb(GByteArray *bytes, int64_t value, bool is_signed)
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
    append_leb(bytes, column_of(abi, reg), false);
    append_leb(bytes, offset, true);
}

static void append_constant(GByteArray *bytes, int32_t value, unsigned operation)
{
    append_byte(bytes, DW_OP_consts);
    append_leb(bytes, value, true);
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
        append_register(block, abi, where.index, 0);
        append_constant(block, where.scale, DW_OP_mul);
        append_byte(block, DW_OP_plus);
    }
    for (unsigned i = 1; i <= where.loads; i++) {
        append_byte(block, DW_OP_deref);
        if (where.offsets[i])
            append_constant(block, where.offsets[i], DW_OP_plus);
    }
    append_leb(bytes, block->len, false);
    g_byte_array_append(bytes, block->data, block->len);
}

static GByteArray *instruction_for(unsigned opcode, unsigned column)
{
    GByteArray *instruction = g_byte_array_new();
    append_byte(instruction, opcode);
    append_leb(instruction, column, false);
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
    put(writer, instruction, ".cfi_escape %s /* %s = %s */", numbers->str, name, meaning);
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
            ".cfi_def_cfa_offset %d", cfa.offsets[0]);
        return;
    }
    GByteArray *instruction = instruction_for(DW_CFA_def_cfa, column);
    append_leb(instruction, cfa.offsets[0], false);
    put(writer, instruction, ".cfi_def_cfa %s, %d", name_of(abi, column).text, cfa.offsets[0]);
}

static void write_slot(struct ts_cfi_writer *writer, unsigned column, int32_t offset)
{
    GByteArray *instruction = instruction_for(DW_CFA_offset_extended_sf, column);
    append_leb(instruction, offset, true);
    put(writer, instruction, ".cfi_offset %s, %d", name_of(writer->abi, column).text, offset);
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
        append_leb(instruction, column_of(abi, where.base), false);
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
    const struct ts_plan *plan = writer->plan;
    TS_EACH_BIT (reg, writer->held & ~plan->changed_registers) {
        unsigned column = column_of(writer->abi, reg);
        put(writer, instruction_for(DW_CFA_same_value, column), ".cfi_same_value %s",
            name_of(writer->abi, column).text);
    }
}

void ts_cfi_write_row(struct ts_cfi_writer *writer, struct ts_plan_row row)
{
    const struct ts_abi *abi = writer->abi;
    const struct ts_rule initial = initial_rule(abi), *rule = row.rule;
    const struct ts_rule *old = writer->row.rule ? writer->row.rule : &initial;
    if (!writer->row.rule)
        write_held(writer);
    if (row.is_signed != writer->row.is_signed) {
        GByteArray *instruction = g_byte_array_new();
        append_byte(instruction, DW_CFA_AARCH64_negate_ra_state);
        put(writer, instruction, ".cfi_negate_ra_state");
    }
    write_cfa(writer, old->cfa, rule->cfa);
    write_column(writer, abi->dwarf_return_address, initial.return_address, old->return_address,
                 rule->return_address);
    TS_EACH_BIT (reg, old == rule ? 0 : abi->preserved)
        write_column(writer, column_of(abi, reg), ts_expression_sum(reg, 0),
                     ts_rule_register(old, reg), ts_rule_register(rule, reg));
    TS_EACH_BIT (vector, row.saved_vectors ^ writer->row.saved_vectors) {
        unsigned column = abi->assembler->first_vector_column + vector;
        if (row.saved_vectors & TS_BIT(vector))
            write_slot(writer, column, writer->plan->vector_slots[vector]);
        else
            write_restore(writer, column);
    }
    writer->row = row;
}

bool ts_rows_agree(const struct ts_abi *abi, struct ts_plan_row a, struct ts_plan_row b)
{
    if (!a.rule || !b.rule || a.is_signed != b.is_signed || a.saved_vectors != b.saved_vectors)
        return false;
    bool agree = ts_expression_equal(&a.rule->cfa, &b.rule->cfa) &&
                 ts_expression_equal(&a.rule->return_address, &b.rule->return_address);
    TS_EACH_BIT (reg, a.rule == b.rule ? 0 : abi->preserved) {
        struct ts_expression here = ts_rule_register(a.rule, reg),
                             there = ts_rule_register(b.rule, reg);
        agree &= ts_expression_equal(&here, &there);
    }
    return agree;
}

void ts_cfi_append_initial(GByteArray *bytes, const struct ts_abi *abi)
{
    struct ts_cfi_writer writer = {.abi = abi, .bytes = bytes};
    struct ts_rule initial = initial_rule(abi);
    write_cfa(&writer, ts_expression_sum(TS_NO_REGISTER, 0), initial.cfa);
    if (initial.return_address.loads)
        write_slot(&writer, abi->dwarf_return_address, initial.return_address.offsets[0]);
}

void ts_cfi_append_advance(GByteArray *bytes, const struct ts_abi *abi, uint32_t distance)
{
    enum { SHORT_ADVANCE = 1 << 6 };
    if (distance >= SHORT_ADVANCE) {
        append_byte(bytes, DW_CFA_advance_loc4);
        ts_append_integer(bytes, abi, distance, 4);
    } else if (distance) {
        append_byte(bytes, DW_CFA_advance_loc | distance);
    }
}
