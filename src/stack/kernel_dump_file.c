/* libkdumpfile reads these too. But Debian 12's misreads QEMU's compressed dumps of arm64, does not
 * know the flattened form, and crashes on a note of the wrong size. */
#include "stack/kernel_dump_file.h"

#include "base/sort.h"
#include "core/base/sort.h"
#include "core/image/elf.h"
#include "process/core_file.h"

#include <elf.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

#ifdef TS_WITH_LZO
#include <lzo/lzo1x.h>
#endif

static const char COMPRESSED_MAGIC[] = "KDUMP   ", FLATTENED_MAGIC[] = "makedumpfile";

enum {
    FLATTENED_HEADER_SIZE = 4096,
    LARGEST_BLOCK = 64 << 10,
    LARGEST_NOTES = 64 << 20,
    BITS_IN_A_GROUP = 1 << 12, /* Of the bitmap, for counting. */

    /* struct disk_dump_header of a 64-bit machine. The next block has struct kdump_sub_header. */
    HEADER_MACHINE = 272,
    HEADER_STATUS = 424,
    HEADER_SIZE = 440,
    SUB_HEADER_NOTES = 48,
    DESCRIPTOR_SIZE = 24,

    X86_STATUS_SIZE = 336,
    ARM64_STATUS_SIZE = 392,
};

enum compression { ZLIB = 1, LZO = 2, SNAPPY = 4, ZSTD = 0x20 };

struct file_run {
    uint64_t start, size, offset;
};

/* Two bitmaps follow the headers. The second has a bit for each block that was kept. Then come a
 * descriptor for each of those, and the blocks. */
struct ts_compressed_pages {
    uint64_t block_size, descriptors, bit_count;
    uint8_t *bitmap;
    uint64_t *kept_before; /* For each group of bits. */
    uint64_t latest;       /* The number of the block in `block`, or UINT64_MAX. */
    uint8_t block[LARGEST_BLOCK], packed[LARGEST_BLOCK];
};

static bool starts_with(GBytes *bytes, const char *magic)
{
    return g_bytes_get_size(bytes) >= strlen(magic) &&
           !memcmp(g_bytes_get_data(bytes, NULL), magic, strlen(magic));
}

bool ts_is_compressed_dump(GBytes *bytes)
{
    return starts_with(bytes, COMPRESSED_MAGIC) || starts_with(bytes, FLATTENED_MAGIC);
}

static void add_run(struct ts_dump_file *file, struct file_run run)
{
    size_t size = g_bytes_get_size(file->bytes);
    run.size = run.offset < size ? MIN(run.size, size - run.offset) : 0;
    if (run.size && run.start + run.size > run.start)
        g_array_append_val(file->runs, run);
}

/* /proc/vmcore lists the kernel's own pages twice, and a flattened header may be written again. */
static void order_runs(GArray *runs)
{
    ts_sort_array(runs);
    struct file_run *items = (void *)runs->data;
    guint count = 0;
    for (guint i = 0; i < runs->len; i++) {
        struct file_run *last = count ? &items[count - 1] : NULL;
        if (last && last->start == items[i].start && last->size <= items[i].size)
            *last = items[i];
        else if (!last || items[i].start + items[i].size > last->start + last->size)
            items[count++] = items[i];
    }
    g_array_set_size(runs, count);
}

static size_t runs_up_to(const struct ts_dump_file *file, uint64_t at)
{
    return ts_count_up_to(file->runs->data, file->runs->len, sizeof(struct file_run), at);
}

static bool read_runs(const struct ts_dump_file *file, uint64_t at, void *out, size_t size)
{
    const uint8_t *bytes = g_bytes_get_data(file->bytes, NULL);
    for (size_t done = 0, part; done < size; done += part, at += part) {
        size_t count = runs_up_to(file, at);
        const struct file_run *run =
            count ? &g_array_index(file->runs, struct file_run, count - 1) : NULL;
        if (!run || at - run->start >= run->size)
            return false;
        part = MIN(size - done, run->size - (at - run->start));
        memcpy((char *)out + done, bytes + run->offset + (at - run->start), part);
    }
    return true;
}

/* Where the file names no machine, as QEMU's may not, the size of the registers tells. */
static void read_notes(struct ts_dump_file *file, const uint8_t *bytes, size_t size)
{
    struct ts_reader notes = ts_reader_of(bytes, size, false);
    for (struct ts_core_note note; ts_next_note(&notes, &note);) {
        size_t length = ts_reader_left(&note.content);
        if (!strcmp(note.owner, "VMCOREINFO") && !file->info)
            file->info = g_strndup((const char *)note.content.at, length);
        if (strcmp(note.owner, "CORE") != 0 || note.type != NT_PRSTATUS)
            continue;
        if (!file->abi && (length == X86_STATUS_SIZE || length == ARM64_STATUS_SIZE))
            file->abi = ts_abi_named(length == X86_STATUS_SIZE ? "x86-64" : "aarch64");
        if (file->abi && file->cpus->len <= TS_MOST_CPUS) {
            struct ts_core_thread cpu = ts_core_thread_of(file->abi, note.content.at, length);
            g_array_append_val(file->cpus, cpu.registers);
        }
    }
}

static bool fail_for_machine(const char *path, GError **error)
{
    return ts_fail(error, "%s: is the dump of a machine that is neither x86-64 nor arm64", path);
}

static bool open_elf(struct ts_dump_file *file, const char *path, GError **error)
{
    struct ts_elf elf;
    if (!ts_elf_open(g_bytes_get_data(file->bytes, NULL), g_bytes_get_size(file->bytes), &elf) ||
        elf.word_size != sizeof(uint64_t) || elf.big_endian ||
        (elf.machine != EM_X86_64 && elf.machine != EM_AARCH64))
        return fail_for_machine(path, error);
    file->abi = ts_abi_for_elf(elf.machine, elf.word_size, false);
    for (uint32_t i = 0; i < elf.program_header_count; i++) {
        struct ts_elf_program_header header = ts_elf_program_header(&elf, i);
        const uint8_t *physical =
            elf.program_headers + i * sizeof(Elf64_Phdr) + offsetof(Elf64_Phdr, p_paddr);
        if (header.type == PT_LOAD)
            add_run(file, (struct file_run){ts_load(physical, sizeof(Elf64_Addr), false),
                                            header.file_size, header.offset});
        else if (header.type == PT_NOTE && header.offset < elf.size && !file->cpus->len)
            read_notes(file, elf.bytes + header.offset,
                       MIN(header.file_size, elf.size - header.offset));
    }
    order_runs(file->runs);
    return true;
}

/* Each piece follows its offset and its size, which are big-endian. */
static void index_flattened(struct ts_dump_file *file)
{
    const uint8_t *bytes = g_bytes_get_data(file->bytes, NULL);
    struct ts_reader in = ts_reader_of(bytes, g_bytes_get_size(file->bytes), true);
    ts_read_bytes(&in, FLATTENED_HEADER_SIZE);
    while (ts_reader_left(&in)) {
        uint64_t start = ts_read(&in, 8), size = ts_read(&in, 8);
        add_run(file, (struct file_run){start, size, (uint64_t)(in.at - bytes)});
        ts_read_bytes(&in, size);
    }
    order_runs(file->runs);
}

static bool has_bit(const struct ts_compressed_pages *pages, uint64_t bit)
{
    return bit < pages->bit_count && pages->bitmap[bit / 8] >> bit % 8 & 1;
}

static uint64_t count_bits(const struct ts_compressed_pages *pages, uint64_t from, uint64_t to)
{
    uint64_t count = 0;
    for (; from + 64 <= to; from += 64)
        count += (uint64_t)__builtin_popcountll(ts_load(pages->bitmap + from / 8, 8, false));
    for (; from < to; from++)
        count += has_bit(pages, from);
    return count;
}

static bool read_bitmap(struct ts_dump_file *file, uint64_t offset, uint64_t size)
{
    struct ts_compressed_pages *pages = file->compressed;
    if (!size || size > g_bytes_get_size(file->bytes))
        return false;
    pages->bitmap = g_malloc(size);
    if (!read_runs(file, offset, pages->bitmap, size))
        return false;
    pages->bit_count = size * 8;
    pages->kept_before = g_new0(uint64_t, pages->bit_count / BITS_IN_A_GROUP + 1);
    for (uint64_t group = 0; group < pages->bit_count / BITS_IN_A_GROUP; group++)
        pages->kept_before[group + 1] =
            pages->kept_before[group] +
            count_bits(pages, group * BITS_IN_A_GROUP, (group + 1) * BITS_IN_A_GROUP);
    return true;
}

static bool read_compressed_notes(struct ts_dump_file *file)
{
    uint8_t place[2 * sizeof(uint64_t)];
    if (!read_runs(file, file->compressed->block_size + SUB_HEADER_NOTES, place, sizeof place))
        return false;
    uint64_t offset = ts_load(place, 8, false), size = ts_load(place + 8, 8, false);
    if (size > MIN(LARGEST_NOTES, g_bytes_get_size(file->bytes)))
        return false;
    g_autofree uint8_t *notes = g_malloc(size);
    if (!read_runs(file, offset, notes, size))
        return false;
    read_notes(file, notes, size);
    return true;
}

static bool open_compressed(struct ts_dump_file *file, const char *path, GError **error)
{
    char header[HEADER_SIZE + 1] = "";
    if (starts_with(file->bytes, FLATTENED_MAGIC))
        index_flattened(file);
    else
        add_run(file, (struct file_run){0, g_bytes_get_size(file->bytes), 0});
    bool has_header = read_runs(file, 0, header, HEADER_SIZE);
    if (g_str_has_prefix(header, ELFMAG))
        return ts_fail(error, "%s: is a flattened ELF dump. First run: makedumpfile -R vmcore < %s",
                       path, path);
    if (has_header && !g_strv_contains((const char *[]){"x86_64", "aarch64", "Unknown", NULL},
                                       header + HEADER_MACHINE))
        return fail_for_machine(path, error);

    struct ts_reader in = ts_reader_of(header + HEADER_STATUS, HEADER_SIZE - HEADER_STATUS, false);
    uint64_t status = ts_read(&in, 4), block = ts_read(&in, 4);
    uint64_t bitmaps = (1 + ts_read(&in, 4)) * block, bitmap_size = ts_read(&in, 4) * block / 2;
    if (status & SNAPPY)
        return ts_fail(error,
                       "%s: is compressed with snappy. First run: makedumpfile -l %s vmcore.lzo",
                       path, path);
    file->compressed = g_new0(struct ts_compressed_pages, 1);
    file->compressed->block_size = block;
    file->compressed->descriptors = bitmaps + 2 * bitmap_size;
    file->compressed->latest = UINT64_MAX;
    return (has_header && block && block % TS_SMALLEST_PAGE == 0 && block <= LARGEST_BLOCK &&
            read_compressed_notes(file) && read_bitmap(file, bitmaps + bitmap_size, bitmap_size)) ||
           ts_fail(error, "%s: this kernel dump is truncated or damaged. Copy it again", path);
}

struct ts_dump_file *ts_dump_file_open(GBytes *bytes, const char *path, GError **error)
{
    g_autoptr(ts_dump_file) file = g_new0(struct ts_dump_file, 1);
    file->bytes = g_bytes_ref(bytes);
    file->cpus = g_array_new(false, false, sizeof(struct ts_registers));
    file->runs = g_array_new(false, false, sizeof(struct file_run));
    bool opened =
        (ts_is_compressed_dump(bytes) ? open_compressed : open_elf)(file, path, error) &&
        (file->cpus->len ||
         ts_fail(error, "%s: this kernel dump has no CPU's registers. Copy it again", path)) &&
        (file->cpus->len <= TS_MOST_CPUS ||
         ts_fail(error, "%s: has more than the limit of %d CPUs", path, TS_MOST_CPUS));
    return opened ? g_steal_pointer(&file) : NULL;
}

void ts_dump_file_destroy(struct ts_dump_file *file)
{
    if (file->compressed) {
        g_free(file->compressed->bitmap);
        g_free(file->compressed->kept_before);
    }
    g_free(file->compressed);
    g_free(file->info);
    g_array_unref(file->cpus);
    g_array_unref(file->runs);
    g_bytes_unref(file->bytes);
    g_free(file);
}

static bool unpack(struct ts_compressed_pages *pages, uint64_t flags, size_t size)
{
    uLongf inflated = pages->block_size;
    if (flags & ZLIB)
        return uncompress(pages->block, &inflated, pages->packed, size) == Z_OK &&
               inflated == pages->block_size;
#ifdef TS_WITH_LZO
    lzo_uint made = pages->block_size;
    if (flags & LZO)
        return lzo1x_decompress_safe(pages->packed, size, pages->block, &made, NULL) == LZO_E_OK &&
               made == pages->block_size;
#endif
    if (flags & ZSTD)
        return ZSTD_decompress(pages->block, pages->block_size, pages->packed, size) ==
               pages->block_size;
    memcpy(pages->block, pages->packed, size);
    return !flags && size == pages->block_size;
}

static bool load_block(struct ts_dump_file *file, uint64_t number)
{
    struct ts_compressed_pages *pages = file->compressed;
    uint8_t descriptor[DESCRIPTOR_SIZE];
    if (number == pages->latest)
        return true;
    if (!has_bit(pages, number))
        return false;
    uint64_t index = pages->kept_before[number / BITS_IN_A_GROUP] +
                     count_bits(pages, number - number % BITS_IN_A_GROUP, number);
    if (!read_runs(file, pages->descriptors + index * DESCRIPTOR_SIZE, descriptor, DESCRIPTOR_SIZE))
        return false;
    struct ts_reader in = ts_reader_of(descriptor, sizeof descriptor, false);
    uint64_t offset = ts_read(&in, 8), size = ts_read(&in, 4), flags = ts_read(&in, 4);
    bool loaded = size <= pages->block_size && read_runs(file, offset, pages->packed, size) &&
                  unpack(pages, flags, size);
    pages->latest = loaded ? number : UINT64_MAX;
    return loaded;
}

bool ts_dump_file_read(struct ts_dump_file *file, uint64_t address, void *out, size_t size)
{
    const struct ts_compressed_pages *pages = file->compressed;
    if (!pages)
        return read_runs(file, address, out, size);
    if (address % TS_SMALLEST_PAGE + size > TS_SMALLEST_PAGE ||
        !load_block(file, address / pages->block_size))
        return false;
    memcpy(out, pages->block + address % pages->block_size, size);
    return true;
}

bool ts_dump_file_seek(const struct ts_dump_file *file, uint64_t *address)
{
    const struct ts_compressed_pages *pages = file->compressed;
    if (pages) {
        uint64_t number = *address / pages->block_size;
        while (number < pages->bit_count && !has_bit(pages, number))
            number++;
        *address = MAX(*address, number * pages->block_size);
        return number < pages->bit_count;
    }
    const struct file_run *runs = (const void *)file->runs->data;
    size_t count = runs_up_to(file, *address);
    if (count && *address - runs[count - 1].start < runs[count - 1].size)
        return true;
    if (count == file->runs->len)
        return false;
    *address = runs[count].start + -runs[count].start % TS_SMALLEST_PAGE;
    return *address >= runs[count].start;
}
