#include "symbols/elf_file.h"

#include "core/base/reader.h"
#include "symbols/parts.h"

#include <elf.h>
#include <errno.h>
#include <lzma.h>
#include <sys/mman.h>
#include <zlib.h>
#include <zstd.h>

enum {
    MAX_SECTION_MIB = 2047,
    MAX_DEBUGDATA_MIB = 256,
    HIDDEN_VERSION = 0x8000,
    COMPRESSED_BY_ZSTD = 2, /* ELFCOMPRESS_ZSTD, which <elf.h> has only since glibc 2.37. */
};

struct ts_elf_file *ts_elf_file_create(GBytes *bytes, const char *path, GError **error)
{
    if (!bytes)
        return NULL;
    g_autoptr(ts_elf_file) file = g_new0(struct ts_elf_file, 1);
    file->path = g_strdup(path);
    file->bytes = bytes;
    file->prepared = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_bytes_unref);
    g_mutex_init(&file->lock);
    if (!ts_elf_open(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes), &file->elf)) {
        g_set_error(error, ts_error_quark(), ENOEXEC,
                    "%s: %s; name an executable, a library or an object file", path,
                    g_bytes_get_size(bytes) ? "is not an ELF file" : "is empty");
        return NULL;
    }
    file->build_id = ts_build_id_of(&file->elf);
    return g_steal_pointer(&file);
}

void ts_elf_file_destroy(struct ts_elf_file *file)
{
    if (!file)
        return;
    ts_object_destroy(file->object);
    g_hash_table_unref(file->prepared);
    g_mutex_clear(&file->lock);
    g_bytes_unref(file->bytes);
    g_free(file->path);
    g_free(file);
}

/* Finds .debug_NAME also under its old compressed name, .zdebug_NAME. 0 if there is none. */
static uint32_t find_section(const struct ts_elf_file *file, const char *name)
{
    for (uint32_t index = 1; index < file->elf.section_count; index++) {
        struct ts_elf_section section = ts_elf_section(&file->elf, index);
        bool old = g_str_has_prefix(section.name, ".zdebug") && !strcmp(section.name + 2, name + 1);
        if (section.bytes && section.size && (old || !strcmp(section.name, name)))
            return index;
    }
    return 0;
}

bool ts_elf_file_has(const struct ts_elf_file *file, const char *section)
{
    return find_section(file, section) != 0;
}

uint64_t ts_elf_file_stored_size(const struct ts_elf_file *file, const char *section)
{
    uint32_t index = find_section(file, section);
    return index ? ts_elf_section(&file->elf, index).size : 0;
}

static bool is_compressed(const struct ts_elf_section *section)
{
    return section->flags & SHF_COMPRESSED || g_str_has_prefix(section->name, ".zdebug");
}

bool ts_elf_file_is_compressed(const struct ts_elf_file *file)
{
    for (uint32_t index = 1; index < file->elf.section_count; index++) {
        struct ts_elf_section section = ts_elf_section(&file->elf, index);
        if (is_compressed(&section))
            return true;
    }
    return false;
}

bool ts_elf_file_lacks_tail(const struct ts_elf_file *file)
{
    const struct ts_elf *elf = &file->elf;
    bool wide = elf->word_size == 8;
    size_t offset = wide ? offsetof(Elf64_Ehdr, e_shoff) : offsetof(Elf32_Ehdr, e_shoff);
    size_t count = wide ? offsetof(Elf64_Ehdr, e_shnum) : offsetof(Elf32_Ehdr, e_shnum);
    return !elf->section_count && ts_load(elf->bytes + offset, elf->word_size, elf->big_endian) &&
           ts_load(elf->bytes + count, 2, elf->big_endian);
}

bool ts_is_old_version(struct ts_table versions, size_t index, bool big_endian)
{
    return index < versions.size / 2 &&
           ts_load(versions.bytes + 2 * index, 2, big_endian) & HIDDEN_VERSION;
}

static bool inflate_into(uint32_t method, struct ts_reader packed, uint8_t *out, size_t size)
{
    if (method == COMPRESSED_BY_ZSTD)
        return ZSTD_decompress(out, size, packed.at, ts_reader_left(&packed)) == size;
    uLongf inflated = size;
    return method == ELFCOMPRESS_ZLIB &&
           uncompress(out, &inflated, packed.at, ts_reader_left(&packed)) == Z_OK &&
           inflated == size;
}

/* Page faults would otherwise add a quarter to the time that inflating takes. */
static uint8_t *allocate_large(size_t size)
{
    enum { HUGE_PAGE = 2 << 20 };
    void *bytes = NULL;
    if (size < HUGE_PAGE / 2)
        return g_try_malloc(size + 1);
    size += -size % HUGE_PAGE;
    if (posix_memalign(&bytes, HUGE_PAGE, size) != 0)
        return NULL;
    madvise(bytes, size, MADV_HUGEPAGE);
    return bytes;
}

/* Empty, after a warning, if it cannot be done. */
static GBytes *inflate_section(const struct ts_elf_file *file, const struct ts_elf_section *section)
{
    unsigned word = file->elf.word_size;
    struct ts_reader packed = ts_reader_of(section->bytes, section->size, file->elf.big_endian);
    uint32_t method = ELFCOMPRESS_ZLIB;
    uint64_t size;
    if (section->flags & SHF_COMPRESSED) {
        method = (uint32_t)ts_read(&packed, 4);
        ts_read_bytes(&packed, word - 4);
        size = ts_read(&packed, word);
        ts_read_bytes(&packed, word);
    } else {
        packed.big_endian = true;
        ts_read_bytes(&packed, strlen("ZLIB"));
        size = ts_read(&packed, 8);
    }
    g_autofree uint8_t *bytes = size >> 20 < MAX_SECTION_MIB ? allocate_large(size) : NULL;
    if (!bytes)
        ts_warn("%s: leaving out %s, which inflates to %" G_GUINT64_FORMAT
                " MiB; the limit is %d MiB, or the memory that is free",
                file->path, section->name, size >> 20, MAX_SECTION_MIB);
    else if (!inflate_into(method, packed, bytes, size))
        ts_warn("%s: leaving out %s, which is damaged; rebuild or reinstall the file", file->path,
                section->name);
    else
        return g_bytes_new_take(g_steal_pointer(&bytes), size);
    return g_bytes_new(NULL, 0);
}

static GBytes *prepare_section(struct ts_elf_file *file, uint32_t index)
{
    struct ts_elf_section section = ts_elf_section(&file->elf, index);
    GBytes *bytes = is_compressed(&section) ? inflate_section(file, &section)
                                            : g_bytes_new(section.bytes, section.size);
    if (!file->object)
        return bytes;
    size_t size;
    uint8_t *copy = g_bytes_unref_to_data(bytes, &size);
    ts_object_relocate(file->object, index, copy, size);
    return g_bytes_new_take(copy, size);
}

bool ts_elf_file_section(struct ts_elf_file *file, const char *name, struct ts_table *out)
{
    uint32_t index = find_section(file, name);
    if (!index)
        return false;
    struct ts_elf_section section = ts_elf_section(&file->elf, index);
    *out = (struct ts_table){section.address, section.size, section.bytes};
    if (!is_compressed(&section) && (!file->object || section.flags & SHF_ALLOC))
        return true;

    G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&file->lock);
    GBytes *bytes = g_hash_table_lookup(file->prepared, section.bytes);
    if (!bytes) {
        bytes = prepare_section(file, index);
        g_hash_table_insert(file->prepared, (void *)section.bytes, bytes);
    }
    *out = (struct ts_table){0, g_bytes_get_size(bytes), g_bytes_get_data(bytes, NULL)};
    return out->size != 0;
}

struct ts_elf_file *ts_elf_file_open_debugdata(const struct ts_elf_file *file)
{
    struct ts_elf_section section;
    if (!ts_elf_section_named(&file->elf, ".gnu_debugdata", &section))
        return NULL;
    /* Only the pages that are written cost anything, and the rest is given back. */
    size_t capacity = (size_t)MAX_DEBUGDATA_MIB << 20, read = 0, size = 0;
    uint64_t memory_limit = capacity;
    g_autofree uint8_t *bytes = g_try_malloc(capacity);
    if (!bytes || lzma_stream_buffer_decode(&memory_limit, 0, NULL, section.bytes, &read,
                                            section.size, bytes, &size, capacity) != LZMA_OK) {
        ts_warn("%s: leaving out .gnu_debugdata, which is damaged or over the limit of %d MiB",
                file->path, MAX_DEBUGDATA_MIB);
        return NULL;
    }
    return ts_elf_file_create(g_bytes_new_take(g_realloc(g_steal_pointer(&bytes), size), size),
                              file->path, NULL);
}
