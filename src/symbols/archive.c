/* Static libraries. */
#include "base/mapped_file.h"
#include "symbols/parts.h"

#include <ar.h>
#include <elf.h>

#define THIN_MAGIC "!<thin>\n"

struct archive {
    const char *path, *bytes;
    size_t size;
    bool thin; /* Its members are files beside it, which libelf does not read. */
    const char *long_names;
    size_t long_names_size;
};

/* A name is "NAME/", or "/OFFSET" for one among the long names. */
static char *member_name(const struct archive *archive, const char *field)
{
    uint64_t offset = g_ascii_strtoull(field + 1, NULL, 10);
    if (field[0] != '/' || offset >= archive->long_names_size)
        return g_strndup(field, strcspn(field, "/"));
    const char *name = archive->long_names + offset;
    const char *end = memmem(name, archive->long_names_size - offset, "/\n", 2);
    return g_strndup(name, end ? end - name : 0);
}

static GBytes *map_thin_member(const struct archive *archive, const char *name, GError **error)
{
    g_autofree char *folder = g_path_get_dirname(archive->path);
    g_autofree char *path = g_build_filename(name[0] == '/' ? "" : folder, name, NULL);
    return ts_map_file(path, error);
}

static bool read_members(GBytes *whole, struct archive *archive,
                         const struct ts_binary_options *options, GPtrArray *out, GError **error)
{
    for (size_t at = SARMAG; at < archive->size; at += at % 2) {
        struct ar_hdr header = {0};
        memcpy(&header, archive->bytes + at, MIN(sizeof header, archive->size - at));
        at += sizeof header;
        g_autofree char *field = g_strndup(header.ar_name, sizeof header.ar_name);
        g_autofree char *digits = g_strndup(header.ar_size, sizeof header.ar_size);
        bool is_table = field[0] == '/' && !g_ascii_isdigit(field[1]);
        uint64_t size = archive->thin && !is_table ? 0 : g_ascii_strtoull(digits, NULL, 10);
        if (memcmp(header.ar_fmag, ARFMAG, 2) != 0 || size > archive->size - at)
            return ts_fail(error, "%s: is cut short or damaged; copy or build it again",
                           archive->path);
        size_t start = at;
        at += size;
        if (g_str_has_prefix(field, "//")) {
            archive->long_names = archive->bytes + start;
            archive->long_names_size = size;
        }
        bool is_elf = size >= SELFMAG && memcmp(archive->bytes + start, ELFMAG, SELFMAG) == 0;
        if (is_table || (!archive->thin && !is_elf))
            continue;
        g_autofree char *name = member_name(archive, field);
        g_autofree char *path = g_strdup_printf("%s(%s)", archive->path, name);
        GBytes *bytes = archive->thin ? map_thin_member(archive, name, error)
                                      : g_bytes_new_from_bytes(whole, start, size);
        struct ts_binary *binary =
            ts_binary_create(ts_elf_file_create(bytes, path, error), options, error);
        if (!binary)
            return false;
        g_ptr_array_add(out, binary);
    }
    return true;
}

GPtrArray *ts_binary_open_all(const char *path, const struct ts_binary_options *options,
                              GError **error)
{
    g_autoptr(GBytes) whole = ts_map_file(path, error);
    if (!whole)
        return NULL;
    g_autoptr(GPtrArray) all = g_ptr_array_new_with_free_func((GDestroyNotify)ts_binary_destroy);
    struct archive archive = {.path = path};
    archive.bytes = g_bytes_get_data(whole, &archive.size);
    archive.thin = archive.size >= SARMAG && memcmp(archive.bytes, THIN_MAGIC, SARMAG) == 0;
    if (archive.thin || (archive.size >= SARMAG && memcmp(archive.bytes, ARMAG, SARMAG) == 0))
        return read_members(whole, &archive, options, all, error) ? g_steal_pointer(&all) : NULL;

    struct ts_binary *binary =
        ts_binary_create(ts_elf_file_create(g_steal_pointer(&whole), path, error), options, error);
    if (!binary)
        return NULL;
    g_ptr_array_add(all, binary);
    return g_steal_pointer(&all);
}
