/* A debug file with a symbol for every function, and CFI for those whose own is missing or wrong.
 */
#include "audit/elf_writer.h"
#include "audit/fix.h"
#include "audit/frame_section.h"
#include "audit/repair.h"
#include "base/sort.h"
#include "core/base/sort.h"
#include "core/image/elf.h"

struct code_section {
    struct ts_range range;
    uint32_t index;
};

struct debug_file {
    struct ts_subject *subject;
    struct ts_elf_writer *writer;
    GArray *code_sections;
    size_t symbols, described, unproved;
};

/* Debuggers match these to the binary's by name. The notes keep their bytes, for the build-id. */
static void add_loaded_sections(struct debug_file *file, const struct ts_elf *original)
{
    static const uint8_t no_frames[4];
    for (uint32_t i = 1;
         i < original->section_count && file->writer->sections->len < SHN_LORESERVE / 2; i++) {
        struct ts_elf_section section = ts_elf_section(original, i);
        if (!(section.flags & SHF_ALLOC))
            continue;
        bool is_note = section.bytes && !strcmp(section.name, ".note.gnu.build-id");
        /* gdb warns if there is none, and readelf fails if it has a size but no bytes. */
        bool is_frames = !strcmp(section.name, ".eh_frame");
        GElf_Shdr header = {.sh_type = is_note     ? SHT_NOTE
                                       : is_frames ? SHT_PROGBITS
                                                   : SHT_NOBITS,
                            .sh_flags =
                                section.flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR | SHF_TLS),
                            .sh_addr = section.address,
                            .sh_size = section.size,
                            .sh_addralign = is_note || is_frames ? 4 : 1};
        uint32_t index = ts_elf_writer_add_section(file->writer, section.name, header, 0);
        if (is_note || is_frames)
            g_byte_array_append(ts_elf_part(file->writer, index)->bytes,
                                is_note ? section.bytes : no_frames,
                                is_note ? section.size : sizeof no_frames);
        struct code_section code = {{section.address, section.address + section.size}, index};
        if (section.flags & SHF_EXECINSTR)
            g_array_append_val(file->code_sections, code);
    }
    ts_sort_array(file->code_sections);
}

static uint32_t section_holding(const struct debug_file *file, uint64_t address)
{
    const struct code_section *sections = (const void *)file->code_sections->data;
    size_t count = ts_count_up_to(sections, file->code_sections->len, sizeof *sections, address);
    return count && ts_range_holds(sections[count - 1].range, address) ? sections[count - 1].index
                                                                       : SHN_ABS;
}

static void add_symbol(struct debug_file *file, const struct ts_repair *repair)
{
    struct ts_subject *subject = file->subject;
    struct ts_place entry = repair->function->entry;
    const struct ts_symbol *known = ts_symbol_at(subject->image, entry.address);
    struct ts_name name = known && !repair->function->stub
                              ? (struct ts_name){0}
                              : ts_name_of(subject->binary, &subject->code, repair->function);
    GElf_Sym symbol = {
        .st_value =
            entry.address | (subject->abi->has_modes ? entry.mode & TS_MODE_POINTER_BIT : 0),
        .st_size = repair->end - entry.address,
        .st_info = GELF_ST_INFO(known && known->global ? STB_GLOBAL : STB_LOCAL, STT_FUNC),
        .st_shndx = section_holding(file, entry.address),
    };
    /* Debuggers name stubs themselves, and step through them by those names. */
    if (!name.is_stub)
        ts_elf_writer_add_symbol(file->writer, known ? known->name : name.text, symbol);
    file->symbols += !name.is_stub;
    g_free(name.text);
}

/* A right table stays in force, since it may know more, such as where flags are. */
static void add_functions(struct debug_file *file, const GPtrArray *repairs)
{
    const struct ts_abi *abi = file->subject->abi;
    uint32_t index = ts_elf_writer_add_section(
        file->writer, ".debug_frame",
        (GElf_Shdr){.sh_type = SHT_PROGBITS, .sh_addralign = abi->word_size}, 0);
    struct ts_frame_section frames = {abi, true, ts_elf_part(file->writer, index)->bytes,
                                      .held = ts_repairs_held_registers(repairs)};
    for (unsigned i = 0; i < repairs->len; i++) {
        const struct ts_repair *repair = repairs->pdata[i];
        add_symbol(file, repair);
        if (repair->needs_cfi && repair->proved)
            ts_frame_section_add(&frames, &repair->plan);
        file->described += repair->needs_cfi && repair->proved;
        file->unproved += repair->needs_cfi && !repair->proved;
    }
}

static void report_where(GString *report, const struct ts_binary *binary, const char *destination)
{
    g_autofree char *id = ts_build_id_text(&binary->build_id);
    g_autofree char *file = g_shell_quote(destination), *program = g_shell_quote(binary->path);
    if (!binary->build_id.size) {
        ts_fix_report(report, "The binary has no build-id. For gdb to use the file, keep it in the "
                              "binary's folder and link them:");
        ts_fix_report(report,
                      "    objcopy --remove-section=.gnu_debuglink --add-gnu-debuglink=%s %s", file,
                      program);
        return;
    }
    g_autofree char *place = g_strdup_printf(".build-id/%.2s/%s.debug", id, id + 2);
    g_autofree char *installed = g_build_filename("/usr/lib/debug", place, NULL);
    ts_fix_report(report, "For gdb to use it:");
    ts_fix_report(report, "    install -D -m 644 %s %s", file, installed);
    if (g_file_test(installed, G_FILE_TEST_EXISTS))
        ts_fix_report(report, "That would replace a debug file that is there now.");
    ts_fix_report(report, "Or put it at DIR/%s and run gdb -iex 'set debug-file-directory DIR'.",
                  place);
}

bool ts_fix_binary(const char *path, GBytes *file, const char *destination,
                   struct ts_fix_result *out, GError **error)
{
    g_autoptr(ts_binary) binary =
        ts_binary_open(path, &(struct ts_binary_options){.no_debug_frames = true}, error);
    if (!binary)
        return false;
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    g_autoptr(GPtrArray) repairs = ts_repairs_find(subject, false);
    g_autoptr(ts_elf_writer) writer = ts_subject_check_whole(subject, error)
                                          ? ts_elf_writer_create(file, path, false, error)
                                          : NULL;
    if (!writer)
        return false;
    g_autoptr(GArray) code_sections = g_array_new(FALSE, FALSE, sizeof(struct code_section));
    struct debug_file debug = {subject, writer, .code_sections = code_sections};
    add_loaded_sections(&debug, ts_binary_elf(binary));
    add_functions(&debug, repairs);
    if (!debug.symbols)
        return ts_fail(error, "%s: holds no code; if it is a debug file, name the program itself",
                       path);
    *out =
        (struct ts_fix_result){ts_elf_writer_finish(writer, path, error), g_string_new(NULL), true};
    if (!out->output)
        return false;
    ts_fix_report(out->report,
                  "%s: function symbols: %zu; functions given CFI: %zu; left without, since their "
                  "code proves nothing: %zu.",
                  destination, debug.symbols, debug.described, debug.unproved);
    report_where(out->report, binary, destination);
    ts_fix_report(out->report, "Exceptions and backtrace(3) read only the binary's own tables; for "
                               "those, fix its sources or its object files.");
    return true;
}
