#include "audit/debug_file.h"

#include "audit/cfi_writer.h"

#include <elf.h>

enum { ALIGNMENT = 8 };

struct elf_writer {
    const struct ts_elf *original;
    const struct ts_abi *abi;
    GByteArray *file, *headers;
    GString *section_names;
    uint32_t section_count;
};

static void put(const struct elf_writer *writer, GByteArray *bytes, uint64_t value, unsigned size)
{
    ts_append_integer(bytes, writer->abi, value, size);
}

static uint32_t add_string(GString *table, const char *text)
{
    uint32_t offset = (uint32_t)table->len;
    g_string_append_len(table, text, (gssize)strlen(text) + 1);
    return offset;
}

static uint64_t align_file(struct elf_writer *writer)
{
    put(writer, writer->file, 0, -writer->file->len % ALIGNMENT);
    return writer->file->len;
}

static void add_section(struct elf_writer *writer, struct ts_elf_section section,
                        unsigned alignment, unsigned entry_size)
{
    unsigned word = writer->abi->word_size;
    GByteArray *out = writer->headers;
    put(writer, out, add_string(writer->section_names, section.name), 4);
    put(writer, out, section.type, 4);
    put(writer, out, section.flags, word);
    put(writer, out, section.address, word);
    put(writer, out, section.type == SHT_NULL ? 0 : align_file(writer), word);
    put(writer, out, section.size, word);
    put(writer, out, section.link, 4);
    put(writer, out, section.info, 4);
    put(writer, out, alignment, word);
    put(writer, out, entry_size, word);
    if (section.bytes)
        g_byte_array_append(writer->file, section.bytes, section.size);
    writer->section_count++;
}

/* Debuggers match these to the binary's by name. The notes keep their bytes, for the build-id. */
static GArray *add_loaded_sections(struct elf_writer *writer)
{
    static const uint8_t no_frames[4];
    GArray *ranges = g_array_new(FALSE, FALSE, sizeof(struct ts_range));
    for (uint32_t i = 1; i < writer->original->section_count && ranges->len < SHN_LORESERVE / 2;
         i++) {
        struct ts_elf_section section = ts_elf_section(writer->original, i);
        if (!(section.flags & SHF_ALLOC))
            continue;
        struct ts_elf_section copy = {
            section.name, SHT_NOBITS, .address = section.address, .size = section.size,
            .flags = section.flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR | SHF_TLS)};
        if (section.bytes && !strcmp(section.name, ".note.gnu.build-id")) {
            copy.type = SHT_NOTE;
            copy.bytes = section.bytes;
        } else if (!strcmp(section.name, ".eh_frame")) {
            /* gdb warns if there is none, and readelf fails if it has a size but no bytes. */
            copy.type = SHT_PROGBITS;
            copy.size = sizeof no_frames;
            copy.bytes = no_frames;
        }
        add_section(writer, copy, copy.bytes ? 4 : 1, 0);
        struct ts_range code = {section.address,
                                section.address + (copy.flags & SHF_EXECINSTR ? section.size : 0)};
        g_array_append_val(ranges, code);
    }
    return ranges;
}

static unsigned section_holding(const GArray *ranges, uint64_t address)
{
    for (unsigned i = 0; i < ranges->len; i++)
        if (ts_range_holds(g_array_index(ranges, struct ts_range, i), address))
            return i + 1;
    return SHN_ABS;
}

static void add_symbols(struct elf_writer *writer, const GArray *symbols, const GArray *ranges)
{
    bool wide = writer->abi->word_size == 8;
    unsigned entry_size = wide ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym), locals = 1;
    g_autoptr(GByteArray) table = g_byte_array_new();
    g_autoptr(GString) names = g_string_new_len("", 1);
    g_byte_array_append(table, (const uint8_t *)&(Elf64_Sym){0}, entry_size);
    for (unsigned i = 0; i < symbols->len; i++) {
        const struct ts_debug_symbol *symbol = &g_array_index(symbols, struct ts_debug_symbol, i);
        locals += !symbol->global;
        put(writer, table, add_string(names, symbol->name), 4);
        put(writer, table, symbol->value, wide ? 0 : 4);
        put(writer, table, symbol->size, wide ? 0 : 4);
        put(writer, table, ELF64_ST_INFO(symbol->global ? STB_GLOBAL : STB_LOCAL, STT_FUNC), 1);
        put(writer, table, STV_DEFAULT, 1);
        put(writer, table, section_holding(ranges, symbol->value), 2);
        put(writer, table, symbol->value, wide ? 8 : 0);
        put(writer, table, symbol->size, wide ? 8 : 0);
    }
    add_section(writer,
                (struct ts_elf_section){".symtab", SHT_SYMTAB, .link = writer->section_count + 1,
                                        .info = locals, .size = table->len, .bytes = table->data},
                writer->abi->word_size, entry_size);
    add_section(writer,
                (struct ts_elf_section){".strtab", SHT_STRTAB, .size = names->len,
                                        .bytes = (uint8_t *)names->str},
                1, 0);
}

/* The header is the original's, but for where the tables are. It has no program headers. */
static void finish_header(struct elf_writer *writer, uint64_t headers_offset)
{
    unsigned word = writer->abi->word_size;
    size_t tables = offsetof(Elf64_Ehdr, e_entry) + word, flags = tables + 2 * word;
    g_autoptr(GByteArray) rest = g_byte_array_new();
    put(writer, rest, 0, word);
    put(writer, rest, headers_offset, word);
    g_byte_array_append(rest, writer->original->bytes + flags, 4 + 2); /* And the header's size. */
    put(writer, rest, 0, 2 + 2);
    put(writer, rest, writer->headers->len / writer->section_count, 2);
    put(writer, rest, writer->section_count, 2);
    put(writer, rest, writer->section_count - 1, 2);
    memcpy(writer->file->data + tables, rest->data, rest->len);
}

GBytes *ts_debug_file_create(const struct ts_elf *original, const struct ts_abi *abi,
                             const GByteArray *debug_frame, const GArray *symbols)
{
    g_autoptr(GByteArray) headers = g_byte_array_new();
    g_autoptr(GString) names = g_string_new(NULL);
    struct elf_writer writer = {original, abi, g_byte_array_new(), headers, names, 0};
    g_byte_array_append(writer.file, original->bytes,
                        abi->word_size == 8 ? sizeof(Elf64_Ehdr) : sizeof(Elf32_Ehdr));
    add_section(&writer, (struct ts_elf_section){.name = ""}, 0, 0);
    g_autoptr(GArray) ranges = add_loaded_sections(&writer);
    add_section(&writer,
                (struct ts_elf_section){".debug_frame", SHT_PROGBITS, .size = debug_frame->len,
                                        .bytes = debug_frame->data},
                abi->word_size, 0);
    add_symbols(&writer, symbols, ranges);
    add_section(
        &writer,
        (struct ts_elf_section){".shstrtab", SHT_STRTAB, .size = names->len + sizeof ".shstrtab"},
        1, 0);
    g_byte_array_append(writer.file, (uint8_t *)names->str, names->len);
    finish_header(&writer, align_file(&writer));
    g_byte_array_append(writer.file, headers->data, headers->len);
    return g_byte_array_free_to_bytes(writer.file);
}
