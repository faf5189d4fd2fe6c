#include "audit/frame_section.h"

#include "audit/cfi_writer.h"
#include "core/isa/assembler.h"

#include <dwarf.h>

enum { FIELD = 4 };

static void append(struct ts_frame_section *section, uint64_t value, unsigned size)
{
    ts_append_integer(section->bytes, section->abi, value, size);
}

/* For the field that is appended next. */
static void relocate(struct ts_frame_section *section, uint32_t type, uint64_t target,
                     bool is_to_self)
{
    struct ts_frame_relocation relocation = {section->bytes->len, target, type, is_to_self};
    if (section->relocations)
        g_array_append_val(section->relocations, relocation);
}

static bool is_relaxed(const struct ts_frame_section *section)
{
    return section->relocations && section->abi->assembler->adding_relocation;
}

static void append_length(struct ts_frame_section *section, struct ts_range range, unsigned size)
{
    if (is_relaxed(section)) {
        relocate(section, section->abi->assembler->adding_relocation, range.end, false);
        relocate(section, section->abi->assembler->subtracting_relocation, range.start, false);
    }
    append(section, is_relaxed(section) ? 0 : range.end - range.start, size);
}

static uint32_t begin_record(struct ts_frame_section *section)
{
    append(section, 0, FIELD);
    return section->bytes->len - FIELD;
}

static void end_record(struct ts_frame_section *section, uint32_t start)
{
    GByteArray *bytes = section->bytes;
    append(section, DW_CFA_nop, -bytes->len % section->abi->word_size);
    g_autoptr(GByteArray) length = g_byte_array_new();
    ts_append_integer(length, section->abi, bytes->len - start - FIELD, FIELD);
    memcpy(bytes->data + start, length->data, FIELD);
}

static const char *augmentation_of(const struct ts_frame_section *section, bool second_key)
{
    if (section->is_debug_frame)
        return second_key ? "zB" : "";
    return second_key ? "zRB" : "zR";
}

static uint32_t find_cie(struct ts_frame_section *section, bool second_key)
{
    enum { VERSION = 1, CODE_ALIGNMENT = 1, DATA_ALIGNMENT = 1 };
    if (section->cies[second_key])
        return section->cies[second_key] - 1;
    const char *augmentation = augmentation_of(section, second_key);
    uint32_t start = begin_record(section);
    append(section, section->is_debug_frame ? DW_CIE_ID_32 : 0, FIELD);
    append(section, VERSION, 1);
    g_byte_array_append(section->bytes, (const uint8_t *)augmentation, strlen(augmentation) + 1);
    append(section, CODE_ALIGNMENT, 1);
    append(section, DATA_ALIGNMENT, 1);
    append(section, section->abi->dwarf_return_address, 1);
    if (*augmentation)
        append(section, !section->is_debug_frame, 1);
    if (!section->is_debug_frame)
        append(section, DW_EH_PE_pcrel | DW_EH_PE_sdata4, 1);
    ts_cfi_append_initial(section->bytes, section->abi);
    end_record(section, start);
    section->cies[second_key] = start + 1;
    return start;
}

static void append_advance(struct ts_frame_section *section, struct ts_range range)
{
    enum { SHORT_ADVANCE = 1 << 6 };
    uint64_t distance = range.end - range.start;
    unsigned size = is_relaxed(section) || distance > UINT16_MAX ? 4 : distance > UINT8_MAX ? 2 : 1;
    if (size == 1 && distance < SHORT_ADVANCE) {
        append(section, DW_CFA_advance_loc | distance, 1);
        return;
    }
    append(section, DW_CFA_advance_loc1 + size / 2, 1);
    append_length(section, range, size);
}

static void append_fde(struct ts_frame_section *section, const struct ts_frame_plan *plan,
                       size_t first, size_t end)
{
    const struct ts_abi *abi = section->abi;
    struct ts_range range = {ts_plan_row(plan, first)->range.start,
                             ts_plan_row(plan, end - 1)->range.end};
    uint32_t cie = find_cie(section, plan->uses_second_key), start = begin_record(section);
    unsigned size = section->is_debug_frame ? abi->word_size : FIELD;
    if (section->is_debug_frame)
        relocate(section, abi->assembler->address_relocation, cie, true);
    append(section, section->is_debug_frame ? cie : section->bytes->len - cie, FIELD);
    relocate(section,
             section->is_debug_frame ? abi->assembler->address_relocation
                                     : abi->assembler->distance_relocation,
             range.start, false);
    append(section, section->relocations ? 0 : range.start, size);
    append_length(section, range, size);
    if (*augmentation_of(section, plan->uses_second_key))
        append(section, 0, 1);
    struct ts_cfi_writer writer = {abi, .bytes = section->bytes,
                                   .unchanged = section->held & ~plan->changed_registers};
    for (size_t i = first; i < end; i++) {
        const struct ts_plan_row *row = ts_plan_row(plan, i);
        if (i > first)
            append_advance(section, (struct ts_range){row[-1].range.start, row->range.start});
        ts_cfi_write_row(&writer, row);
    }
    end_record(section, start);
}

void ts_frame_section_add(struct ts_frame_section *section, const struct ts_frame_plan *plan)
{
    for (size_t first = 0, end; first < plan->rows->len; first = end)
        append_fde(section, plan, first, end = ts_plan_fde_end(plan, first));
}
