/* libdw joins a split unit to its skeleton only from a plain file that it opens itself, by the name
 * in the skeleton. So a compressed or packaged unit is written to a file in memory, and libdw is
 * shown that file's name. The package's index is in DWARF 5, section 7.3.5. */
#include "symbols/split_dwarf.h"

#include "base/mapped_file.h"
#include "core/base/reader.h"
#include "symbols/made_elf.h"

#include <dwarf.h>
#include <sys/mman.h>
#include <unistd.h>

enum split_section { INFO, ABBREV, LINE, STR_OFFSETS, RNGLISTS, STR, SPLIT_SECTIONS };

static const struct {
    const char *name;
    unsigned column; /* Its DW_SECT number. */
} sections[SPLIT_SECTIONS] = {
    [INFO] = {".debug_info.dwo", 1},         [ABBREV] = {".debug_abbrev.dwo", 3},
    [LINE] = {".debug_line.dwo", 4},         [STR_OFFSETS] = {".debug_str_offsets.dwo", 6},
    [RNGLISTS] = {".debug_rnglists.dwo", 8}, [STR] = {".debug_str.dwo", 0},
};

enum { OFFSET_SIZE = 4, OFFSETS_HEADER_SIZE = 8, ID_SIZE = 8, MAX_UNIT_STRINGS = 256 << 20 };

struct ts_split_dwarf {
    char *folder, *sysroot;
    Elf_Data *strings;
    struct ts_elf_file *package; /* Or NULL. */
};

static struct ts_elf_file *open_file(const char *path)
{
    return ts_elf_file_create(ts_map_file(path, NULL), path, NULL);
}

static struct ts_elf_file *open_package(const char *path)
{
    g_autofree char *real = realpath(path, NULL);
    g_autofree char *package = g_strconcat(real ?: path, ".dwp", NULL);
    return open_file(package);
}

struct ts_split_dwarf *ts_split_dwarf_create(const char *binary_path, const char *debug_path,
                                             const char *sysroot, Elf_Data *strings)
{
    struct ts_split_dwarf *split = g_new(struct ts_split_dwarf, 1);
    *split = (struct ts_split_dwarf){g_path_get_dirname(debug_path), g_strdup(sysroot), strings,
                                     open_package(binary_path) ?: open_package(debug_path)};
    return split;
}

void ts_split_dwarf_destroy(struct ts_split_dwarf *split)
{
    ts_elf_file_destroy(split->package);
    g_free(split->folder);
    g_free(split->sysroot);
    g_free(split);
}

/* Has libdw take the unit from `path`, by putting that where the skeleton's name for it is. */
static bool join(const struct ts_split_dwarf *split, Dwarf_Die *skeleton, const char *name,
                 const char *path, Dwarf_Die *out)
{
    Elf_Data *strings = split->strings, real = *strings;
    size_t offset = (uintptr_t)name - (uintptr_t)real.d_buf;
    g_autofree char *absolute = g_canonicalize_filename(path, NULL);
    g_autofree char *made = NULL;
    if (offset < real.d_size) {
        strings->d_size += strlen(absolute) + 1;
        strings->d_buf = made = g_malloc0(strings->d_size);
        memcpy(made + offset, absolute, strlen(absolute) + 1);
    }
    bool joined =
        dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, out, NULL, NULL, NULL) == 0 && out->addr;
    *strings = real;
    return joined;
}

static bool join_sections(const struct ts_split_dwarf *split, Dwarf_Die *skeleton, const char *name,
                          const struct ts_elf *like, const struct ts_table *tables, Dwarf_Die *out)
{
    int descriptor = memfd_create("split DWARF", MFD_CLOEXEC);
    if (descriptor < 0)
        return false;
    Elf *elf = ts_made_elf_begin(descriptor, like);
    for (unsigned i = 0; elf && i < SPLIT_SECTIONS; i++)
        if (tables[i].size)
            ts_made_elf_add(elf, sections[i].name, tables[i]);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", descriptor);
    bool joined = elf && elf_update(elf, ELF_C_WRITE) > 0 && join(split, skeleton, name, path, out);
    elf_end(elf);
    close(descriptor);
    return joined;
}

static void read_sections(struct ts_elf_file *file, struct ts_table out[SPLIT_SECTIONS])
{
    for (unsigned i = 0; i < SPLIT_SECTIONS; i++)
        if (!ts_elf_file_section(file, sections[i].name, &out[i]))
            out[i] = (struct ts_table){0};
}

/* The unit's row in the index, from 1, or 0. */
static uint64_t find_row(struct ts_reader *index, uint64_t slots, uint64_t id)
{
    struct ts_reader ids = ts_read_part(index, slots * ID_SIZE);
    struct ts_reader rows = ts_read_part(index, slots * OFFSET_SIZE);
    while (ts_reader_left(&rows)) {
        uint64_t row = ts_read(&rows, OFFSET_SIZE);
        if (ts_read(&ids, ID_SIZE) == id && row)
            return row;
    }
    return 0;
}

/* Narrows each of the package's sections to the part that is one unit's. */
static bool narrow(struct ts_elf_file *package, uint64_t id, struct ts_table *tables)
{
    struct ts_table bytes;
    if (!ts_elf_file_section(package, ".debug_cu_index", &bytes))
        return false;
    struct ts_reader index = ts_reader_of(bytes.bytes, bytes.size, package->elf.big_endian);
    ts_read_bytes(&index, 4); /* The version. */
    uint64_t columns = ts_read(&index, 4), units = ts_read(&index, 4);
    uint64_t row = find_row(&index, ts_read(&index, 4), id);
    if (!row || row > units || columns > UINT8_MAX)
        return false;
    struct ts_reader kinds = ts_read_part(&index, columns * OFFSET_SIZE);
    ts_read_bytes(&index, (row - 1) * columns * OFFSET_SIZE);
    struct ts_reader offsets = index, sizes = index;
    ts_read_bytes(&sizes, units * columns * OFFSET_SIZE);
    while (ts_reader_left(&kinds)) {
        uint64_t kind = ts_read(&kinds, OFFSET_SIZE), offset = ts_read(&offsets, OFFSET_SIZE);
        uint64_t size = ts_read(&sizes, OFFSET_SIZE);
        for (unsigned i = 0; i < STR; i++) {
            if (sections[i].column != kind || !tables[i].size)
                continue;
            if (offset + size > tables[i].size)
                return false;
            tables[i] = (struct ts_table){0, size, tables[i].bytes + offset};
        }
    }
    return !sizes.failed;
}

/* A package's units share their strings. Copying them all for each would take too long. */
static void keep_own_strings(struct ts_table *tables, size_t header_size, bool big_endian,
                             GByteArray *offsets, GByteArray *strings)
{
    struct ts_reader old =
        ts_reader_of(tables[STR_OFFSETS].bytes, tables[STR_OFFSETS].size, big_endian);
    const uint8_t *header = ts_read_bytes(&old, header_size);
    if (header)
        g_byte_array_append(offsets, header, (guint)header_size);
    while (ts_reader_left(&old) && strings->len < MAX_UNIT_STRINGS) {
        struct ts_reader all = ts_reader_of(tables[STR].bytes, tables[STR].size, big_endian);
        ts_read_bytes(&all, ts_read(&old, OFFSET_SIZE));
        const char *text = ts_read_string(&all) ?: "";
        uint32_t offset = big_endian ? GUINT32_TO_BE(strings->len) : GUINT32_TO_LE(strings->len);
        g_byte_array_append(offsets, (const uint8_t *)&offset, sizeof offset);
        g_byte_array_append(strings, (const uint8_t *)text, (guint)strlen(text) + 1);
    }
    tables[STR_OFFSETS] = (struct ts_table){0, offsets->len, offsets->data};
    tables[STR] = (struct ts_table){0, strings->len, strings->data};
}

static struct ts_elf_file *find_dwo(const struct ts_split_dwarf *split, Dwarf_Die *skeleton,
                                    const char *name)
{
    Dwarf_Attribute attribute;
    const char *unit_folder = dwarf_formstring(dwarf_attr(skeleton, DW_AT_comp_dir, &attribute));
    g_autofree char *written =
        g_build_filename(name[0] == '/' || !unit_folder ? "" : unit_folder, name, NULL);
    g_autofree char *last_part = g_path_get_basename(name);
    const char *places[][2] = {{written[0] == '/' ? split->sysroot : NULL, written},
                               {written[0] == '/' ? "" : split->folder, written},
                               {split->folder, name},
                               {split->folder, last_part}};
    struct ts_elf_file *file = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(places) && !file; i++) {
        g_autofree char *path = g_build_filename(places[i][0], places[i][1], NULL);
        file = places[i][0] ? open_file(path) : NULL;
    }
    return file;
}

bool ts_split_unit(struct ts_split_dwarf *split, Dwarf_Die *skeleton, Dwarf_Die *out)
{
    Dwarf_Half version;
    Dwarf_Attribute attribute;
    uint8_t type;
    uint64_t id;
    const char *name =
        dwarf_formstring(dwarf_attr(skeleton, DW_AT_dwo_name, &attribute)
                             ?: dwarf_attr(skeleton, DW_AT_GNU_dwo_name, &attribute));
    if (!name || dwarf_cu_info(skeleton->cu, &version, &type, NULL, NULL, &id, NULL, NULL) != 0 ||
        type != DW_UT_skeleton)
        return false;

    struct ts_table tables[SPLIT_SECTIONS];
    struct ts_elf_file *package = split->package;
    if (package)
        read_sections(package, tables);
    if (package && narrow(package, id, tables)) {
        g_autoptr(GByteArray) offsets = g_byte_array_new();
        g_autoptr(GByteArray) strings = g_byte_array_new();
        keep_own_strings(tables, version >= 5 ? OFFSETS_HEADER_SIZE : 0, package->elf.big_endian,
                         offsets, strings);
        return join_sections(split, skeleton, name, &package->elf, tables, out);
    }
    g_autoptr(ts_elf_file) file = find_dwo(split, skeleton, name);
    if (!file || !ts_elf_file_is_compressed(file))
        return file && join(split, skeleton, name, file->path, out);
    read_sections(file, tables);
    return join_sections(split, skeleton, name, &file->elf, tables, out);
}
