#include "audit/object_tables.h"

#include "audit/cfi_writer.h"
#include "base/sort.h"
#include "core/image/exidx.h"
#include "symbols/object.h"

enum { WORD = 4, ENTRY_SIZE = 2 * WORD, CANNOT_UNWIND = 1, FINISH = 0xb0 };

struct exidx_record {
    uint64_t address;
    size_t old_index;         /* In the file's own section, or SIZE_MAX. */
    const GArray *directives; /* For a new one. NULL for .cantunwind. */
};

/* The tables of one section of code. */
struct exidx_editor {
    const struct ts_object_edit *edit;
    uint32_t code, index, long_entries;
    uint64_t base; /* Where the code is laid out. */
    GArray *records;
    size_t written;
};

static uint32_t add_table(const struct exidx_editor *editor, const char *prefix, GElf_Shdr header)
{
    const char *code = ts_elf_part_name(editor->edit->writer, editor->code);
    g_autofree char *name = g_strconcat(prefix, strcmp(code, ".text") ? code : "", NULL);
    header.sh_flags |= SHF_ALLOC;
    header.sh_addralign = WORD;
    return ts_elf_writer_add_section(editor->edit->writer, name, header, editor->code);
}

static void read_old_entries(struct exidx_editor *editor)
{
    const struct ts_elf_writer *writer = editor->edit->writer;
    const struct ts_image *image = &editor->edit->binary->image;
    for (uint32_t i = 1; i < writer->sections->len && !editor->index; i++)
        if (ts_elf_part(writer, i)->header.sh_type == SHT_ARM_EXIDX &&
            ts_elf_part(writer, i)->header.sh_link == editor->code)
            editor->index = i;
    if (!editor->index)
        return;
    uint64_t first =
        (ts_binary_section_address(editor->edit->binary, editor->index) - image->exidx.address) /
        ENTRY_SIZE;
    size_t count = ts_elf_part(writer, editor->index)->bytes->len / ENTRY_SIZE;
    for (size_t i = 0; i < count && first + i < ts_exidx_count(image); i++)
        g_array_append_val(
            editor->records,
            ((struct exidx_record){ts_exidx_entry(image, first + i).range.start, i, NULL}));
}

/* The file's own record that covers `address`, or NULL. */
static struct exidx_record *old_record_at(const struct exidx_editor *editor, uint64_t address)
{
    struct exidx_record *found = NULL;
    for (unsigned i = 0; i < editor->records->len; i++) {
        struct exidx_record *record = &g_array_index(editor->records, struct exidx_record, i);
        if (record->old_index != SIZE_MAX && record->address <= address)
            found = record;
    }
    return found;
}

static void add_record(struct exidx_editor *editor, uint64_t address, const GArray *directives)
{
    g_array_append_val(editor->records, ((struct exidx_record){address, SIZE_MAX, directives}));
    editor->written++;
}

/* An entry has no length, so code that cannot be described needs one that says so. */
static void plan_function(struct exidx_editor *editor, size_t index, bool gives_up)
{
    enum { WIDEST_PADDING = 64 };
    const GPtrArray *repairs = editor->edit->repairs;
    const struct ts_image *image = &editor->edit->binary->image;
    const struct ts_repair *repair = repairs->pdata[index];
    uint64_t start = repair->function->body.start;
    size_t found;
    if (!ts_repairs_has_exidx(repairs, index, image)) {
        add_record(editor, start, repair->exidx);
        struct ts_code_range section = {0};
        ts_image_code_range(image, start, &section);
        uint64_t next =
            index + 1 < repairs->len
                ? ((const struct ts_repair *)repairs->pdata[index + 1])->function->body.start
                : UINT64_MAX;
        if (repair->exidx && MIN(next, section.end) > repair->end + WIDEST_PADDING)
            add_record(editor, repair->end, NULL);
    } else if (repair->has_wrong_exidx && ts_exidx_find(image, start, &found) &&
               !ts_exidx_entry(image, found).exception_table) {
        struct exidx_record *record = old_record_at(editor, start);
        if (record)
            *record =
                (struct exidx_record){record->address, SIZE_MAX, gives_up ? NULL : repair->exidx};
        editor->written += record != NULL;
    }
}

/* Appends a word that the linker makes the distance to `offset` in a section. */
static void append_pointer(const struct exidx_editor *editor, GArray *relocations, uint32_t section,
                           uint64_t offset)
{
    struct ts_elf_writer *writer = editor->edit->writer;
    GByteArray *bytes = ts_elf_part(writer, editor->index)->bytes;
    GElf_Rela relocation = {
        bytes->len, GELF_R_INFO(ts_elf_writer_section_symbol(writer, section), R_ARM_PREL31), 0};
    g_array_append_val(relocations, relocation);
    ts_append_integer(bytes, editor->edit->binary->image.abi, offset, WORD);
}

/* Three instructions fit in the entry. More go to .ARM.extab, after a count of words. The unwinder
 * brings both personality routines with it, so nothing here has to make the linker look for them.
 */
static void append_new(struct exidx_editor *editor, GArray *relocations,
                       const struct exidx_record *record)
{
    enum { SHORT_FORM = 0x80, LONG_FORM = 0x81 };
    const struct ts_abi *abi = editor->edit->binary->image.abi;
    GByteArray *out = ts_elf_part(editor->edit->writer, editor->index)->bytes;
    append_pointer(editor, relocations, editor->code, record->address - editor->base);
    if (!record->directives) {
        ts_append_integer(out, abi, CANNOT_UNWIND, WORD);
        return;
    }
    g_autoptr(GByteArray) codes = ts_exidx_codes(record->directives);
    bool is_long = codes->len >= WORD;
    const uint8_t head[] = {is_long ? LONG_FORM : SHORT_FORM, (uint8_t)((codes->len + 1) / WORD)};
    g_byte_array_prepend(codes, head, 1 + is_long);
    while (codes->len % WORD)
        g_byte_array_append(codes, &(uint8_t){FINISH}, 1);
    if (is_long) {
        if (!editor->long_entries)
            editor->long_entries =
                add_table(editor, ".ARM.extab", (GElf_Shdr){.sh_type = SHT_PROGBITS});
        out = ts_elf_part(editor->edit->writer, editor->long_entries)->bytes;
        append_pointer(editor, relocations, editor->long_entries, out->len);
    }
    for (unsigned at = 0; at < codes->len; at += WORD)
        ts_append_integer(out, abi, ts_load(codes->data + at, WORD, true), WORD);
    if (is_long)
        ts_append_integer(out, abi, 0, WORD); /* It has no handlers. */
}

static void write_entries(struct exidx_editor *editor)
{
    struct ts_elf_writer *writer = editor->edit->writer;
    if (!editor->index)
        editor->index = add_table(editor, ".ARM.exidx",
                                  (GElf_Shdr){.sh_type = SHT_ARM_EXIDX,
                                              .sh_flags = SHF_LINK_ORDER,
                                              .sh_link = editor->code});
    struct ts_elf_part *part = ts_elf_part(writer, editor->index);
    GArray *relocations = ts_elf_writer_relocations(writer, editor->index, false);
    g_autoptr(GByteArray) old_bytes = part->bytes;
    g_autoptr(GArray) old_relocations = g_array_copy(relocations);
    part->bytes = g_byte_array_new();
    g_array_set_size(relocations, 0);
    ts_sort_array(editor->records);
    for (unsigned i = 0; i < editor->records->len; i++) {
        const struct exidx_record *record = &g_array_index(editor->records, struct exidx_record, i);
        if (record->old_index == SIZE_MAX) {
            append_new(editor, relocations, record);
            continue;
        }
        for (unsigned j = 0; j < old_relocations->len; j++) {
            GElf_Rela moved = g_array_index(old_relocations, GElf_Rela, j);
            if (moved.r_offset / ENTRY_SIZE != record->old_index)
                continue;
            moved.r_offset = part->bytes->len + moved.r_offset % ENTRY_SIZE;
            g_array_append_val(relocations, moved);
        }
        g_byte_array_append(part->bytes, old_bytes->data + record->old_index * ENTRY_SIZE,
                            ENTRY_SIZE);
    }
}

static uint32_t section_of(const struct ts_object_edit *edit, size_t index)
{
    const struct ts_repair *repair = edit->repairs->pdata[index];
    return ts_binary_section_at(edit->binary, repair->function->body.start);
}

size_t ts_object_add_exidx(const struct ts_object_edit *edit, bool gives_up)
{
    size_t written = 0;
    for (size_t i = 0; i < edit->repairs->len;) {
        g_autoptr(GArray) records = g_array_new(FALSE, FALSE, sizeof(struct exidx_record));
        struct exidx_editor editor = {edit, section_of(edit, i), .records = records};
        editor.base = ts_binary_section_address(edit->binary, editor.code);
        read_old_entries(&editor);
        for (; i < edit->repairs->len && section_of(edit, i) == editor.code; i++)
            plan_function(&editor, i, gives_up);
        if (editor.written)
            write_entries(&editor);
        written += editor.written;
    }
    return written;
}
