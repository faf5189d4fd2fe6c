#include "audit/object_tables.h"

#include "audit/cfi_writer.h"
#include "audit/frame_section.h"
#include "core/base/sort.h"
#include "core/image/cfi.h"
#include "core/isa/assembler.h"
#include "symbols/object.h"

enum { FIELD = 4, FIRST_ADDRESS_FIELD = 2 * FIELD };

/* A record of the file's own. */
struct old_record {
    uint64_t offset, end;
    uint64_t new_offset;
    size_t fde; /* Its index among the old FDEs, or SIZE_MAX for a CIE. */
    bool is_gone;
};

struct old_section {
    uint32_t index;
    GArray *records;
};

static void store(const struct ts_abi *abi, GByteArray *bytes, uint64_t offset, uint64_t value,
                  unsigned size)
{
    g_autoptr(GByteArray) field = g_byte_array_new();
    ts_append_integer(field, abi, value, size);
    memcpy(bytes->data + offset, field->data, size);
}

/* `table` has the section's bytes with their relocations applied. */
static struct old_section read_section(const struct ts_object_edit *edit, const char *name,
                                       struct ts_cfi_section table, GArray *fdes)
{
    struct old_section old = {ts_elf_writer_find(edit->writer, name),
                              g_array_new(FALSE, FALSE, sizeof(struct old_record))};
    if (!old.index || ts_elf_part(edit->writer, old.index)->bytes->len != table.table.size)
        return old;
    for (uint64_t offset = 0, end; (end = ts_cfi_next_record(&table, offset)); offset = end) {
        struct ts_fde fde;
        bool is_fde = ts_cfi_read_fde(&table, offset, &fde);
        g_array_append_val(
            old.records, ((struct old_record){offset, end, .fde = is_fde ? fdes->len : SIZE_MAX}));
        if (is_fde)
            g_array_append_val(fdes,
                               ((struct ts_old_fde){fde.range, .is_fixed = fde.has_personality ||
                                                                           fde.signal_frame}));
    }
    return old;
}

static struct old_record *record_at(const struct old_section *old, uint64_t offset)
{
    struct old_record *records = (void *)old->records->data;
    size_t count = ts_count_up_to(records, old->records->len, sizeof *records, offset);
    return count && offset < records[count - 1].end ? &records[count - 1] : NULL;
}

static bool mark_gone(const struct old_section *old, const GArray *fdes)
{
    bool any = false;
    for (unsigned i = 0; i < old->records->len; i++) {
        struct old_record *record = &g_array_index(old->records, struct old_record, i);
        record->new_offset = record->offset;
        any |= record->is_gone = record->fde != SIZE_MAX &&
                                 g_array_index(fdes, struct ts_old_fde, record->fde).is_replaced;
    }
    return any;
}

/* Of a record that is gone, those in its first `kept_bytes` stay. */
static void move_relocations(const struct ts_object_edit *edit, const struct old_section *old,
                             unsigned kept_bytes)
{
    GArray *relocations = ts_elf_writer_relocations(
        edit->writer, old->index, edit->binary->image.abi->assembler->has_addends);
    unsigned count = 0;
    for (unsigned i = 0; i < relocations->len; i++) {
        GElf_Rela relocation = g_array_index(relocations, GElf_Rela, i);
        const struct old_record *record = record_at(old, relocation.r_offset);
        if (!record || (record->is_gone && relocation.r_offset - record->offset >= kept_bytes))
            continue;
        relocation.r_offset += record->new_offset - record->offset;
        g_array_index(relocations, GElf_Rela, count++) = relocation;
    }
    g_array_set_size(relocations, count);
}

/* Closes up the records that stay. Each FDE says how far back its CIE is. This also drops the
 * empty record that may end the section, which would hide those added after it. */
static void remove_from_eh_frame(const struct ts_object_edit *edit, const struct old_section *old)
{
    const struct ts_abi *abi = edit->binary->image.abi;
    GByteArray *bytes = ts_elf_part(edit->writer, old->index)->bytes;
    uint64_t size = 0;
    for (unsigned i = 0; i < old->records->len; i++) {
        struct old_record *record = &g_array_index(old->records, struct old_record, i);
        if (record->is_gone)
            continue;
        uint64_t back = ts_load(bytes->data + record->offset + FIELD, FIELD, abi->big_endian);
        const struct old_record *cie = back ? record_at(old, record->offset + FIELD - back) : NULL;
        memmove(bytes->data + size, bytes->data + record->offset, record->end - record->offset);
        if (cie && record->fde != SIZE_MAX)
            store(abi, bytes, size + FIELD, size + FIELD - cie->new_offset, FIELD);
        record->new_offset = size;
        size += record->end - record->offset;
    }
    g_byte_array_set_size(bytes, size);
    move_relocations(edit, old, 0);
}

/* Here symbols may say where CIEs are, so nothing moves: an FDE is left with no code and no rows.
 */
static void remove_from_debug_frame(const struct ts_object_edit *edit,
                                    const struct old_section *old)
{
    unsigned kept = FIRST_ADDRESS_FIELD + edit->binary->image.abi->word_size;
    GByteArray *bytes = ts_elf_part(edit->writer, old->index)->bytes;
    for (unsigned i = 0; i < old->records->len; i++) {
        const struct old_record *record = &g_array_index(old->records, struct old_record, i);
        if (record->is_gone && record->end - record->offset > kept)
            memset(bytes->data + record->offset + kept, 0, record->end - record->offset - kept);
    }
    move_relocations(edit, old, kept);
}

/* A linker that shortens code moves symbols, but not the addends of relocations. */
static void add_relocation(const struct ts_object_edit *edit, uint32_t own, GArray *relocations,
                           struct ts_frame_relocation wanted)
{
    const struct ts_abi *abi = edit->binary->image.abi;
    const struct ts_assembler *assembler = abi->assembler;
    bool is_end = wanted.type == assembler->adding_relocation;
    uint32_t section =
        wanted.is_to_self ? own : ts_binary_section_at(edit->binary, wanted.target - is_end);
    uint64_t offset =
        wanted.target - (wanted.is_to_self ? 0 : ts_binary_section_address(edit->binary, section));
    bool needs_label = assembler->adding_relocation;
    uint32_t symbol =
        needs_label ? ts_elf_writer_add_symbol(edit->writer, ".L0 ",
                                               (GElf_Sym){.st_shndx = section, .st_value = offset})
                    : ts_elf_writer_section_symbol(edit->writer, section);
    if (!assembler->has_addends)
        store(abi, ts_elf_part(edit->writer, own)->bytes, wanted.offset, offset, FIELD);
    GElf_Rela relocation = {wanted.offset, GELF_R_INFO(symbol, wanted.type),
                            assembler->has_addends && !needs_label ? (int64_t)offset : 0};
    g_array_append_val(relocations, relocation);
}

static void add_fdes(const struct ts_object_edit *edit, uint32_t index, bool is_debug_frame)
{
    const struct ts_abi *abi = edit->binary->image.abi;
    GElf_Shdr header = {.sh_type = SHT_PROGBITS,
                        .sh_flags = is_debug_frame ? 0 : SHF_ALLOC,
                        .sh_addralign = abi->word_size};
    if (!index)
        index = ts_elf_writer_add_section(edit->writer,
                                          is_debug_frame ? ".debug_frame" : ".eh_frame", header, 0);
    g_autoptr(GArray) wanted = g_array_new(FALSE, FALSE, sizeof(struct ts_frame_relocation));
    struct ts_frame_section frames = {abi, is_debug_frame, ts_elf_part(edit->writer, index)->bytes,
                                      wanted, .held = ts_repairs_held_registers(edit->repairs)};
    for (unsigned i = 0; i < edit->repairs->len; i++) {
        const struct ts_repair *repair = edit->repairs->pdata[i];
        if (repair->needs_cfi)
            ts_frame_section_add(&frames, &repair->plan);
    }
    GArray *relocations =
        ts_elf_writer_relocations(edit->writer, index, abi->assembler->has_addends);
    for (unsigned i = 0; i < wanted->len; i++)
        add_relocation(edit, index, relocations,
                       g_array_index(wanted, struct ts_frame_relocation, i));
}

GPtrArray *ts_object_add_cfi(const struct ts_object_edit *edit)
{
    const struct ts_image *image = &edit->binary->image;
    g_autoptr(GArray) fdes = g_array_new(FALSE, FALSE, sizeof(struct ts_old_fde));
    struct old_section eh = read_section(
        edit, ".eh_frame", (struct ts_cfi_section){image->abi, image->eh_frame, false}, fdes);
    struct old_section debug = read_section(
        edit, ".debug_frame", (struct ts_cfi_section){image->abi, image->debug_frame, true}, fdes);
    GPtrArray *blocked = ts_repairs_replace(edit->repairs, (void *)fdes->data, fdes->len);
    bool adds = false;
    for (unsigned i = 0; i < edit->repairs->len; i++) {
        struct ts_repair *repair = edit->repairs->pdata[i];
        adds |= repair->needs_cfi = repair->needs_cfi && repair->proved && repair->plan.rows->len;
    }
    /* As compilers do where exceptions have tables of their own. */
    bool uses_debug_frame = image->abi->assembler->uses_exidx && !eh.records->len;
    if (mark_gone(&debug, fdes))
        remove_from_debug_frame(edit, &debug);
    if (mark_gone(&eh, fdes) || (adds && eh.index && !uses_debug_frame))
        remove_from_eh_frame(edit, &eh);
    if (adds)
        add_fdes(edit, uses_debug_frame ? debug.index : eh.index, uses_debug_frame);
    g_array_unref(eh.records);
    g_array_unref(debug.records);
    return blocked;
}
