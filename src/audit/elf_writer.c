#include "audit/elf_writer.h"

#include "base/mapped_file.h"
#include "core/base/bits.h"

#include <sys/mman.h>
#include <unistd.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Elf, elf_end)

/* Its entries are symbols' indexes. Linkers ignore it once it has no link. */
enum { SHT_LLVM_ADDRSIG = 0x6fff4c03, LARGEST_ALIGNMENT = 1 << 24 };

static void free_part(void *item)
{
    struct ts_elf_part *part = item;
    g_byte_array_unref(part->bytes);
    g_clear_pointer(&part->relocations, g_array_unref);
    g_free(part);
}

static struct ts_elf_part *append_part(struct ts_elf_writer *writer, GElf_Shdr header)
{
    struct ts_elf_part *part = g_new0(struct ts_elf_part, 1);
    part->header = header;
    part->bytes = g_byte_array_new();
    if (header.sh_type == SHT_REL || header.sh_type == SHT_RELA)
        part->relocations = g_array_new(FALSE, FALSE, sizeof(GElf_Rela));
    g_ptr_array_add(writer->sections, part);
    return part;
}

static bool read_entries(struct ts_elf_writer *writer, struct ts_elf_part *part, Elf_Data *data)
{
    GElf_Sym symbol;
    GElf_Rela rela;
    GElf_Rel rel;
    for (int i = 0; data && part->header.sh_type == SHT_SYMTAB && gelf_getsym(data, i, &symbol);
         i++)
        g_array_append_val(writer->symbols, symbol);
    for (int i = 0; data && part->header.sh_type == SHT_RELA && gelf_getrela(data, i, &rela); i++)
        g_array_append_val(part->relocations, rela);
    for (int i = 0; data && part->header.sh_type == SHT_REL && gelf_getrel(data, i, &rel); i++)
        g_array_append_val(part->relocations, ((GElf_Rela){rel.r_offset, rel.r_info, 0}));
    return data;
}

static bool read_section(struct ts_elf_writer *writer, Elf *elf, Elf_Scn *section)
{
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header) || header.sh_addralign > LARGEST_ALIGNMENT ||
        header.sh_type == SHT_SYMTAB_SHNDX ||
        (header.sh_type == SHT_SYMTAB && writer->symbol_table))
        return false;
    const char *name = elf_strptr(elf, writer->header.e_shstrndx, header.sh_name);
    bool inflates = header.sh_flags & SHF_COMPRESSED && name && !strcmp(name, ".debug_frame");
    if (inflates && (elf_compress(section, 0, 0) < 0 || !gelf_getshdr(section, &header)))
        return false;
    struct ts_elf_part *part = append_part(writer, header);
    if (header.sh_type == SHT_SYMTAB)
        writer->symbol_table = writer->sections->len - 1;
    if (header.sh_type == SHT_NOBITS || !header.sh_size)
        return true;
    if (part->relocations || header.sh_type == SHT_SYMTAB)
        return read_entries(writer, part, elf_getdata(section, NULL));
    Elf_Data *data = inflates ? elf_getdata(section, NULL) : elf_rawdata(section, NULL);
    if (!data || !data->d_buf || data->d_size > INT32_MAX)
        return false;
    g_byte_array_append(part->bytes, data->d_buf, data->d_size);
    return true;
}

static bool is_string_table(const struct ts_elf_writer *writer, uint32_t index)
{
    const struct ts_elf_part *part =
        index < writer->sections->len ? ts_elf_part(writer, index) : NULL;
    return part && part->header.sh_type == SHT_STRTAB && part->bytes->len &&
           !part->bytes->data[part->bytes->len - 1];
}

static bool read_sections(struct ts_elf_writer *writer, Elf *elf)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (!read_section(writer, elf, section))
            return false;
    return is_string_table(writer, writer->header.e_shstrndx) &&
           (!writer->symbol_table ||
            is_string_table(writer, ts_elf_part(writer, writer->symbol_table)->header.sh_link));
}

static uint32_t add_string(struct ts_elf_writer *writer, uint32_t table, const char *text)
{
    GByteArray *bytes = ts_elf_part(writer, table)->bytes;
    uint32_t offset = bytes->len;
    if (*text || !offset)
        g_byte_array_append(bytes, (const uint8_t *)text, strlen(text) + 1);
    return *text ? offset : 0;
}

static unsigned word_size_of(const struct ts_elf_writer *writer)
{
    return writer->header.e_ident[EI_CLASS] == ELFCLASS64 ? 8 : 4;
}

static void add_name_table(struct ts_elf_writer *writer)
{
    writer->header.e_shstrndx = writer->sections->len;
    struct ts_elf_part *part =
        append_part(writer, (GElf_Shdr){.sh_type = SHT_STRTAB, .sh_addralign = 1});
    add_string(writer, writer->header.e_shstrndx, "");
    part->header.sh_name = add_string(writer, writer->header.e_shstrndx, ".shstrtab");
}

static void add_symbol_table(struct ts_elf_writer *writer)
{
    uint32_t names = ts_elf_writer_add_section(
        writer, ".strtab", (GElf_Shdr){.sh_type = SHT_STRTAB, .sh_addralign = 1}, 0);
    writer->symbol_table = ts_elf_writer_add_section(
        writer, ".symtab",
        (GElf_Shdr){.sh_type = SHT_SYMTAB, .sh_link = names, .sh_addralign = word_size_of(writer)},
        0);
}

struct ts_elf_writer *ts_elf_writer_create(GBytes *file, const char *path, bool with_sections,
                                           GError **error)
{
    g_autoptr(ts_elf_writer) writer = g_new0(struct ts_elf_writer, 1);
    writer->sections = g_ptr_array_new_with_free_func(free_part);
    writer->symbols = g_array_new(FALSE, FALSE, sizeof(GElf_Sym));
    append_part(writer, (GElf_Shdr){0});
    /* libelf writes to the headers that it is given. */
    size_t size =
        with_sections ? g_bytes_get_size(file) : MIN(g_bytes_get_size(file), sizeof(Elf64_Ehdr));
    g_autofree char *copy = g_memdup2(g_bytes_get_data(file, NULL), size);
    elf_version(EV_CURRENT);
    g_autoptr(Elf) elf = elf_memory(copy, size);
    if (!elf || !gelf_getehdr(elf, &writer->header) ||
        (with_sections && !read_sections(writer, elf))) {
        (void)ts_fail(error, "%s: is damaged, or has over %d sections", path, SHN_LORESERVE - 1);
        return NULL;
    }
    if (!with_sections)
        add_name_table(writer);
    if (!writer->symbol_table)
        add_symbol_table(writer);
    if (!writer->symbols->len)
        ts_elf_writer_add_symbol(writer, "", (GElf_Sym){0});
    return g_steal_pointer(&writer);
}

void ts_elf_writer_destroy(struct ts_elf_writer *writer)
{
    if (!writer)
        return;
    g_ptr_array_unref(writer->sections);
    g_array_unref(writer->symbols);
    g_free(writer);
}

static const char *string_at(const struct ts_elf_writer *writer, uint32_t table, uint32_t offset)
{
    const GByteArray *bytes = ts_elf_part(writer, table)->bytes;
    return offset < bytes->len ? (const char *)bytes->data + offset : "";
}

const char *ts_elf_part_name(const struct ts_elf_writer *writer, uint32_t index)
{
    return string_at(writer, writer->header.e_shstrndx, ts_elf_part(writer, index)->header.sh_name);
}

const char *ts_elf_writer_symbol_name(const struct ts_elf_writer *writer, const GElf_Sym *symbol)
{
    return string_at(writer, ts_elf_part(writer, writer->symbol_table)->header.sh_link,
                     symbol->st_name);
}

uint32_t ts_elf_writer_find(const struct ts_elf_writer *writer, const char *name)
{
    for (uint32_t i = 1; i < writer->sections->len; i++)
        if (!strcmp(ts_elf_part_name(writer, i), name))
            return i;
    return 0;
}

/* A group is a word of flags, and then its members. */
static void join_group(struct ts_elf_writer *writer, uint32_t index, uint32_t sibling)
{
    bool big_endian = writer->header.e_ident[EI_DATA] == ELFDATA2MSB;
    for (uint32_t i = 1; i < writer->sections->len; i++) {
        const struct ts_elf_part *group = ts_elf_part(writer, i);
        for (unsigned at = 4; group->header.sh_type == SHT_GROUP && at + 4 <= group->bytes->len;
             at += 4) {
            if (ts_load(group->bytes->data + at, 4, big_endian) != sibling)
                continue;
            uint32_t member = big_endian ? GUINT32_TO_BE(index) : GUINT32_TO_LE(index);
            g_byte_array_append(group->bytes, (const uint8_t *)&member, sizeof member);
            ts_elf_part(writer, index)->header.sh_flags |= SHF_GROUP;
            return;
        }
    }
}

uint32_t ts_elf_writer_add_section(struct ts_elf_writer *writer, const char *name, GElf_Shdr header,
                                   uint32_t sibling)
{
    header.sh_name = add_string(writer, writer->header.e_shstrndx, name);
    append_part(writer, header);
    if (sibling && ts_elf_part(writer, sibling)->header.sh_flags & SHF_GROUP)
        join_group(writer, writer->sections->len - 1, sibling);
    return writer->sections->len - 1;
}

uint32_t ts_elf_writer_add_symbol(struct ts_elf_writer *writer, const char *name, GElf_Sym symbol)
{
    symbol.st_name =
        add_string(writer, ts_elf_part(writer, writer->symbol_table)->header.sh_link, name);
    g_array_append_val(writer->symbols, symbol);
    return writer->symbols->len - 1;
}

GArray *ts_elf_writer_relocations(struct ts_elf_writer *writer, uint32_t section, bool has_addends)
{
    for (uint32_t i = 1; i < writer->sections->len; i++)
        if (ts_elf_part(writer, i)->relocations &&
            ts_elf_part(writer, i)->header.sh_info == section)
            return ts_elf_part(writer, i)->relocations;
    g_autofree char *name =
        g_strconcat(has_addends ? ".rela" : ".rel", ts_elf_part_name(writer, section), NULL);
    GElf_Shdr header = {.sh_type = has_addends ? SHT_RELA : SHT_REL,
                        .sh_flags = SHF_INFO_LINK,
                        .sh_link = writer->symbol_table,
                        .sh_info = section,
                        .sh_addralign = word_size_of(writer)};
    return ts_elf_part(writer, ts_elf_writer_add_section(writer, name, header, section))
        ->relocations;
}

uint32_t ts_elf_writer_section_symbol(struct ts_elf_writer *writer, uint32_t section)
{
    GElf_Sym wanted = {.st_info = GELF_ST_INFO(STB_LOCAL, STT_SECTION), .st_shndx = section};
    for (uint32_t i = 1; i < writer->symbols->len; i++) {
        const GElf_Sym *symbol = &g_array_index(writer->symbols, GElf_Sym, i);
        if (symbol->st_info == wanted.st_info && symbol->st_shndx == section && !symbol->st_value)
            return i;
    }
    return ts_elf_writer_add_symbol(writer, "", wanted);
}

/* Puts the local symbols first, and renumbers all that refers to symbols. */
static void order_symbols(struct ts_elf_writer *writer)
{
    GArray *old = writer->symbols;
    g_autofree uint32_t *moved = g_new(uint32_t, old->len);
    writer->symbols = g_array_sized_new(FALSE, FALSE, sizeof(GElf_Sym), old->len);
    for (int locals = true; locals >= false; locals--) {
        ts_elf_part(writer, writer->symbol_table)->header.sh_info = writer->symbols->len;
        for (uint32_t i = 0; i < old->len; i++) {
            GElf_Sym symbol = g_array_index(old, GElf_Sym, i);
            if ((GELF_ST_BIND(symbol.st_info) == STB_LOCAL) != locals)
                continue;
            moved[i] = writer->symbols->len;
            g_array_append_val(writer->symbols, symbol);
        }
    }
    for (uint32_t i = 1; i < writer->sections->len; i++) {
        struct ts_elf_part *part = ts_elf_part(writer, i);
        if (part->header.sh_type == SHT_GROUP && part->header.sh_info < old->len)
            part->header.sh_info = moved[part->header.sh_info];
        if (part->header.sh_type == SHT_LLVM_ADDRSIG)
            part->header.sh_link = 0;
        for (unsigned j = 0; part->relocations && j < part->relocations->len; j++) {
            GElf_Xword *info = &g_array_index(part->relocations, GElf_Rela, j).r_info;
            if (GELF_R_SYM(*info) < old->len)
                *info = GELF_R_INFO(moved[GELF_R_SYM(*info)], GELF_R_TYPE(*info));
        }
    }
    g_array_unref(old);
}

/* The entries go in `part->bytes`, in this machine's form, which libelf converts. */
static bool write_entries(Elf *elf, struct ts_elf_part *part, const GArray *entries, Elf_Data *data)
{
    uint32_t type = part->header.sh_type;
    data->d_type = type == SHT_SYMTAB ? ELF_T_SYM : type == SHT_RELA ? ELF_T_RELA : ELF_T_REL;
    part->header.sh_entsize = gelf_fsize(elf, data->d_type, 1, EV_CURRENT);
    g_byte_array_set_size(part->bytes, entries->len * part->header.sh_entsize);
    data->d_buf = part->bytes->data;
    data->d_size = part->bytes->len;
    bool written = true;
    for (int i = 0; i < (int)entries->len; i++) {
        if (type == SHT_SYMTAB) {
            written &= gelf_update_sym(data, i, &g_array_index(entries, GElf_Sym, i));
            continue;
        }
        GElf_Rela rela = g_array_index(entries, GElf_Rela, i);
        written &= type == SHT_RELA
                       ? gelf_update_rela(data, i, &rela)
                       : gelf_update_rel(data, i, &(GElf_Rel){rela.r_offset, rela.r_info});
    }
    return written;
}

static bool write_section(const struct ts_elf_writer *writer, Elf *elf, uint32_t index)
{
    struct ts_elf_part *part = ts_elf_part(writer, index);
    Elf_Scn *section = elf_newscn(elf);
    Elf_Data *data = section ? elf_newdata(section) : NULL;
    if (!data)
        return false;
    data->d_buf = part->bytes->data;
    data->d_size = part->header.sh_type == SHT_NOBITS ? part->header.sh_size : part->bytes->len;
    data->d_align = MAX(part->header.sh_addralign, 1);
    const GArray *entries = index == writer->symbol_table ? writer->symbols : part->relocations;
    return (!entries || write_entries(elf, part, entries, data)) &&
           gelf_update_shdr(section, &part->header);
}

static bool write_file(struct ts_elf_writer *writer, int descriptor)
{
    g_autoptr(Elf) elf = elf_begin(descriptor, ELF_C_WRITE, NULL);
    GElf_Ehdr header = writer->header;
    header.e_phoff = header.e_phnum = header.e_phentsize = 0;
    bool written = elf && writer->sections->len < SHN_LORESERVE &&
                   gelf_newehdr(elf, header.e_ident[EI_CLASS]) && gelf_update_ehdr(elf, &header);
    for (uint32_t i = 1; written && i < writer->sections->len; i++)
        written = write_section(writer, elf, i);
    return written && elf_flagelf(elf, ELF_C_SET, ELF_F_PERMISSIVE) &&
           elf_update(elf, ELF_C_WRITE) >= 0;
}

GBytes *ts_elf_writer_finish(struct ts_elf_writer *writer, const char *path, GError **error)
{
    order_symbols(writer);
    int descriptor = memfd_create("elf", MFD_CLOEXEC);
    GBytes *bytes = NULL;
    if (descriptor < 0)
        ts_set_errno_error(error, "%s: cannot make room for the output", path);
    else if (!write_file(writer, descriptor))
        (void)ts_fail(error, "%s: cannot be written out again: %s", path, elf_errmsg(-1));
    else
        bytes = ts_map_descriptor(descriptor, path, error);
    if (descriptor >= 0)
        close(descriptor);
    return bytes;
}
