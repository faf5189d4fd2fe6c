#include "core/image/orc.h"

#include "core/base/sort.h"
#include "core/isa/x86.h"

#include <elf.h>

enum { IP_SIZE = 4, ENTRY_SIZE = 6, WORD = 8 };

enum orc_base {
    BASE_NONE,
    BASE_CFA,
    BASE_DX,
    BASE_DI,
    BASE_BP,
    BASE_SP,
    BASE_R10,
    BASE_R13,
    BASE_BP_INDIRECT, /* [rbp + offset] */
    BASE_SP_INDIRECT, /* [rsp] + offset. Before 5.12, where the order differed, the offset was 0. */
    BASE_AX,
    BASE_COUNT = 16,
};

/* As 6.4 numbers them. */
enum orc_type { TYPE_UNDEFINED, TYPE_END, TYPE_CALL, TYPE_REGS, TYPE_REGS_PARTIAL };

/* Words of struct pt_regs. An iret frame is its last five. */
enum { REGS_IP = 16, REGS_SP = 19 };

struct ts_orc_position {
    uint64_t address, index;
};

struct orc_entry {
    int16_t sp_offset, bp_offset;
    uint8_t sp_base, bp_base, type;
};

/* Two offsets, two bases of 4 bits each, and a byte whose bits, from the lowest, are:
 *
 *     4.14    type (2), and from 4.19 end      call is type 0
 *     6.3     type (2), signal, end
 *     6.4     type (3), signal                 call is type 2
 */
static struct orc_entry read_entry(const struct ts_orc *orc, size_t index)
{
    const uint8_t *bytes = orc->image->orc.bytes + index * ENTRY_SIZE;
    struct orc_entry entry = {(int16_t)ts_load(bytes, 2, false),
                              (int16_t)ts_load(bytes + 2, 2, false), ts_field(bytes[4], 3, 0),
                              ts_field(bytes[4], 7, 4), ts_field(bytes[5], 2, 0)};
    if (orc->has_end_type)
        return entry;
    if (entry.sp_base != BASE_NONE)
        entry.type = TYPE_CALL + ts_field(bytes[5], 1, 0);
    else
        entry.type = ts_field(bytes[5], 3, 2) ? TYPE_END : TYPE_UNDEFINED;
    return entry;
}

static uint64_t entry_address(const struct ts_orc *orc, size_t index)
{
    const struct ts_table *ips = &orc->image->orc_ip;
    uint64_t distance = ts_load(ips->bytes + index * IP_SIZE, IP_SIZE, false);
    return ips->address + index * IP_SIZE + (uint64_t)ts_sign_extend(distance, 32);
}

/* The entry that is `rank`th by address. */
static struct ts_orc_position position_of(const struct ts_orc *orc, size_t rank)
{
    return orc->order ? orc->order[rank] : (struct ts_orc_position){entry_address(orc, rank), rank};
}

/* Vendors backport new layouts, so the version of a kernel does not tell. Every function starts
 * with a call's entry at rsp+8, and the type that those have does. */
static bool find_layout(struct ts_orc *orc)
{
    size_t old_calls = 0, new_calls = 0;
    orc->has_end_type = true;
    for (size_t i = 0; i < orc->count; i++) {
        struct orc_entry entry = read_entry(orc, i);
        if (entry.sp_base == BASE_SP && entry.sp_offset == WORD) {
            old_calls += entry.type == TYPE_UNDEFINED;
            new_calls += entry.type == TYPE_CALL;
        }
    }
    orc->has_end_type = !old_calls;
    return old_calls || new_calls;
}

static bool is_in_order(const struct ts_orc *orc)
{
    for (size_t i = 1; i < orc->count; i++)
        if (entry_address(orc, i) < entry_address(orc, i - 1))
            return false;
    return true;
}

bool ts_orc_open(const struct ts_image *image, struct ts_arena *cache, struct ts_arena *scratch,
                 struct ts_orc *out)
{
    *out = (struct ts_orc){.image = image, .count = (size_t)image->orc_ip.size / IP_SIZE};
    if (image->abi->elf_machine != EM_X86_64 ||
        out->count != (size_t)image->orc.size / ENTRY_SIZE || !find_layout(out))
        out->count = 0;
    if (is_in_order(out))
        return true;
    struct ts_orc_position *order = ts_arena_take(cache, out->count, sizeof *order);
    if (!order)
        return false;
    for (size_t i = 0; i < out->count; i++)
        order[i] = position_of(out, i);
    out->order = order;
    return ts_sort(order, out->count, sizeof *order, scratch);
}

static bool find_entry(const struct ts_orc *orc, uint64_t address, struct orc_entry *entry,
                       struct ts_range *range)
{
    enum { MOST_AT_ONE_ADDRESS = 16 };
    size_t low = 0;
    for (size_t high = orc->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (position_of(orc, middle).address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low || low == orc->count)
        return false;
    *range = (struct ts_range){position_of(orc, low - 1).address, position_of(orc, low).address};
    /* An empty entry ends each input section, and the next may start at the same address. */
    for (size_t rank = low; rank-- && low - rank <= MOST_AT_ONE_ADDRESS &&
                            position_of(orc, rank).address == range->start;) {
        *entry = read_entry(orc, (size_t)position_of(orc, rank).index);
        if (entry->type != TYPE_UNDEFINED)
            return entry->type <= TYPE_REGS_PARTIAL;
    }
    return false;
}

bool ts_orc_range(const struct ts_orc *orc, uint64_t address, struct ts_range *out)
{
    struct orc_entry entry;
    return find_entry(orc, address, &entry, out);
}

/* The caller's sp, or where the saved registers are. */
static struct ts_expression frame_of(struct orc_entry entry)
{
    static const uint8_t registers[] = {
        [BASE_DX] = TS_X86_DX, [BASE_DI] = TS_X86_DI,   [BASE_BP] = TS_X86_BP,
        [BASE_SP] = TS_X86_SP, [BASE_R10] = TS_X86_R10, [BASE_R13] = TS_X86_R13,
        [BASE_AX] = TS_X86_AX,
    };
    if (entry.sp_base == BASE_BP_INDIRECT)
        return ts_expression_load(TS_X86_BP, entry.sp_offset);
    if (entry.sp_base == BASE_SP_INDIRECT)
        return (struct ts_expression){
            .base = TS_X86_SP, .loads = 1, .offsets = {0, entry.sp_offset}};
    if (entry.sp_base < BASE_DX || entry.sp_base > BASE_AX)
        return ts_expression_sum(TS_NO_REGISTER, 0);
    return ts_expression_sum(registers[entry.sp_base], entry.sp_offset);
}

static struct ts_expression word_at(struct ts_expression address, int32_t offset)
{
    address.offsets[address.loads++] += offset;
    return address;
}

static void describe_registers(const struct ts_abi *abi, struct ts_expression frame,
                               struct ts_rule_buffer *out)
{
    for (unsigned reg = 0; reg < abi->register_count; reg++)
        for (unsigned word = 0; word < REGS_IP; word++)
            if (abi->core.slots[word] == reg)
                ts_rule_save(out, reg, word_at(frame, (int32_t)word * WORD));
}

static void describe_bp(struct orc_entry entry, struct ts_expression frame,
                        struct ts_rule_buffer *out)
{
    if (entry.bp_base == BASE_NONE)
        out->rule.same |= TS_BIT(TS_X86_BP);
    else if (entry.bp_base == BASE_BP)
        ts_rule_save(out, TS_X86_BP, ts_expression_load(TS_X86_BP, entry.bp_offset));
    else if (entry.bp_base == BASE_CFA)
        ts_rule_save(out, TS_X86_BP, word_at(frame, entry.bp_offset));
}

bool ts_orc_rule(const struct ts_orc *orc, uint64_t address, struct ts_rule_buffer *out)
{
    const struct ts_abi *abi = orc->image->abi;
    struct orc_entry entry;
    if (!find_entry(orc, address, &entry, &out->row))
        return false;
    out->bytes_read = 0;
    if (entry.type == TYPE_END) {
        ts_rule_begin(out, TS_RULE_ROOT, TS_FROM_ORC);
        return true;
    }
    struct ts_expression frame = frame_of(entry);
    ts_rule_begin(out, entry.type == TYPE_CALL ? TS_RULE_CALLED : TS_RULE_INTERRUPTED, TS_FROM_ORC);
    if (entry.type == TYPE_CALL) {
        out->rule.cfa = frame;
        out->rule.return_address = ts_expression_load(TS_CFA, -WORD);
        describe_bp(entry, ts_expression_sum(TS_CFA, 0), out);
        return frame.base != TS_NO_REGISTER;
    }
    int32_t ip = entry.type == TYPE_REGS ? REGS_IP * WORD : 0;
    out->rule.cfa = word_at(frame, ip + (REGS_SP - REGS_IP) * WORD);
    out->rule.return_address = word_at(frame, ip);
    if (entry.type == TYPE_REGS) {
        describe_registers(abi, frame, out);
    } else {
        out->rule.same =
            (TS_BIT(abi->register_count) - 1) & ~(TS_BIT(TS_X86_SP) | TS_BIT(TS_X86_BP));
        describe_bp(entry, frame, out);
    }
    return frame.base != TS_NO_REGISTER;
}
