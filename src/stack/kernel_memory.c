#include "stack/kernel_memory.h"

#include "process/core_file.h"

#include <elf.h>
#include <fcntl.h>
#include <libkdumpfile/kdumpfile.h>
#include <string.h>

enum { SMALLEST_PAGE = 4096, ENTRY_SIZE = 8, ENTRY_BITS = 3, MOST_KEPT_PAGES = 1024 };

static bool read_physical(struct ts_kernel_dump *dump, uint64_t address, void *out, size_t size)
{
    return kdump_read(dump->reader, KDUMP_MACHPHYSADDR, address, out, &size) == KDUMP_OK;
}

/* libkdumpfile can do this too, but only for the kernels and dumps that its version knows. */
static bool translate(struct ts_kernel_dump *dump, uint64_t address, uint64_t *out)
{
    const struct ts_page_tables *tables = &dump->tables;
    unsigned index_bits = tables->page_bits - ENTRY_BITS;
    unsigned levels = (tables->address_bits - tables->page_bits + index_bits - 1) / index_bits;
    uint64_t table = tables->root, within = ts_zero_extend(address, tables->address_bits);
    if ((int64_t)address >> tables->address_bits != -1)
        return false;
    while (levels--) {
        unsigned shift = tables->page_bits + levels * index_bits;
        uint8_t bytes[ENTRY_SIZE];
        if (!read_physical(dump, table + (within >> shift) * ENTRY_SIZE, bytes, sizeof bytes))
            return false;
        uint64_t entry = ts_load(bytes, sizeof bytes, false);
        if (!(entry & 1))
            return false;
        table = entry & tables->address_mask;
        within = ts_zero_extend(within, shift);
        if (!levels || (entry & tables->size_bit) == tables->size_bit_of_leaf) {
            *out = (table >> shift << shift) + within;
            return true;
        }
    }
    return false;
}

/* NULL if the dump does not have it. */
static const uint8_t *page_at(struct ts_kernel_dump *dump, uint64_t address)
{
    void *page, *key = (void *)(uintptr_t)(address / SMALLEST_PAGE);
    uint64_t physical;
    if (g_hash_table_lookup_extended(dump->pages, key, NULL, &page))
        return page;
    page = g_malloc(SMALLEST_PAGE);
    if (!translate(dump, address, &physical) || !read_physical(dump, physical, page, SMALLEST_PAGE))
        g_clear_pointer(&page, g_free);
    if (g_hash_table_size(dump->pages) == MOST_KEPT_PAGES)
        g_hash_table_remove_all(dump->pages);
    g_hash_table_insert(dump->pages, key, page);
    return page;
}

size_t ts_kernel_dump_read(struct ts_kernel_dump *dump, uint64_t address, void *out, size_t size)
{
    size_t done = 0;
    while (done < size) {
        size_t offset = (address + done) % SMALLEST_PAGE;
        size_t part = MIN(size - done, SMALLEST_PAGE - offset);
        const uint8_t *page = page_at(dump, address + done - offset);
        if (!page)
            break;
        memcpy((char *)out + done, page + offset, part);
        done += part;
    }
    return done;
}

char *ts_kernel_dump_info(const struct ts_kernel_dump *dump, const char *key)
{
    g_autofree char *wanted = g_strconcat("\n", key, "=", NULL);
    const char *line = strstr(dump->info, wanted), *value = line ? line + strlen(wanted) : NULL;
    return value ? g_strndup(value, strcspn(value, "\n")) : NULL;
}

/* 0 if there is none. With `base` 0, it may be negative or start with 0x. */
static uint64_t info_number(const struct ts_kernel_dump *dump, const char *key, unsigned base)
{
    g_autofree char *text = ts_kernel_dump_info(dump, key);
    return text ? g_ascii_strtoull(text, NULL, base) : 0;
}

uint64_t ts_kernel_dump_offset(const struct ts_kernel_dump *dump)
{
    return info_number(dump, "KERNELOFFSET", 16);
}

static struct ts_page_tables x86_tables(const struct ts_kernel_dump *dump)
{
    const uint64_t start_of_kernel_map = 0xffffffff80000000, page_size_bit = TS_BIT(7);
    uint64_t root = info_number(dump, "SYMBOL(init_top_pgt)", 16)
                        ?: info_number(dump, "SYMBOL(init_level4_pgt)", 16);
    return (struct ts_page_tables){
        .root = root ? root - start_of_kernel_map + info_number(dump, "NUMBER(phys_base)", 0) : 0,
        .address_mask = TS_BITS(12, 51) & ~info_number(dump, "NUMBER(sme_mask)", 0),
        .page_bits = 12,
        .address_bits = info_number(dump, "NUMBER(pgtable_l5_enabled)", 0) ? 57 : 48,
        .size_bit = page_size_bit,
        .size_bit_of_leaf = page_size_bit};
}

static struct ts_page_tables arm64_tables(const struct ts_kernel_dump *dump)
{
    uint64_t root = info_number(dump, "SYMBOL(swapper_pg_dir)", 16);
    uint64_t unused_bits = info_number(dump, "NUMBER(TCR_EL1_T1SZ)", 0);
    uint64_t built_for = info_number(dump, "NUMBER(VA_BITS)", 0);
    uint64_t bits = unused_bits ? 64 - unused_bits : built_for;
    uint64_t page_size = info_number(dump, "PAGESIZE", 10);
    if (!root || bits < 36 || bits > 52 ||
        (page_size != 4 << 10 && page_size != 16 << 10 && page_size != 64 << 10))
        return (struct ts_page_tables){0};
    /* With 64 KB pages, a kernel for 52 bits keeps its tables' layout on a machine that has 48. */
    if (page_size == 64 << 10 && built_for == 52)
        bits = built_for;
    return (struct ts_page_tables){.root = root - info_number(dump, "NUMBER(kimage_voffset)", 0),
                                   .address_mask = TS_BITS(12, 47),
                                   .page_bits = (unsigned)__builtin_ctzll(page_size),
                                   .address_bits = (unsigned)bits,
                                   .size_bit = TS_BIT(1)};
}

static bool take_info(struct ts_kernel_dump *dump, const char *text)
{
    g_free(dump->info);
    dump->info = g_strconcat("\n", text, NULL);
    dump->tables = dump->abi->elf_machine == EM_X86_64 ? x86_tables(dump) : arm64_tables(dump);
    uint64_t physical;
    return dump->tables.root && translate(dump, info_number(dump, "SYMBOL(_stext)", 16), &physical);
}

/* A hypervisor's dump has no note of it unless the guest had a driver for that. The kernel keeps it
 * at the start of a page all the same. */
static bool search_for_info(struct ts_kernel_dump *dump)
{
    static const char FIRST_KEY[] = "OSRELEASE=";
    kdump_attr_t pages;
    kdump_num_t page_size;
    if (kdump_get_number_attr(dump->reader, KDUMP_ATTR_PAGE_SIZE, &page_size) != KDUMP_OK &&
        kdump_set_number_attr(dump->reader, KDUMP_ATTR_PAGE_SIZE, page_size = SMALLEST_PAGE))
        return false;
    if (kdump_get_attr(dump->reader, KDUMP_ATTR_FILE_PAGEMAP, &pages) != KDUMP_OK)
        return false;
    char text[SMALLEST_PAGE + 1] = "";
    for (kdump_addr_t page = 0; kdump_bmp_find_set(pages.val.bitmap, &page) == KDUMP_OK; page++)
        for (uint64_t offset = 0; offset < page_size; offset += SMALLEST_PAGE) {
            uint64_t address = page * page_size + offset;
            if (!read_physical(dump, address, text, strlen(FIRST_KEY)))
                return false;
            if (g_str_has_prefix(text, FIRST_KEY) &&
                read_physical(dump, address, text, SMALLEST_PAGE) && take_info(dump, text))
                return true;
        }
    return false;
}

static bool find_info(struct ts_kernel_dump *dump)
{
    g_autofree char *text = NULL;
    return (kdump_vmcoreinfo_raw(dump->reader, &text) == KDUMP_OK && take_info(dump, text)) ||
           search_for_info(dump);
}

static void read_cpus(struct ts_kernel_dump *dump)
{
    for (unsigned cpu = 0; cpu < TS_MOST_CPUS; cpu++) {
        g_autofree char *key = g_strdup_printf("cpu.%u.PRSTATUS", cpu);
        kdump_attr_t note = {.type = KDUMP_BLOB};
        if (kdump_get_typed_attr(dump->reader, key, &note) != KDUMP_OK)
            return;
        struct ts_core_thread thread = ts_core_thread_of(dump->abi, kdump_blob_pin(note.val.blob),
                                                         kdump_blob_size(note.val.blob));
        kdump_blob_unpin(note.val.blob);
        g_array_append_val(dump->cpus, thread.registers);
    }
}

/* `machine` is for a dump that does not say, and may be NULL. */
static bool start_reader(struct ts_kernel_dump *dump, const char *machine)
{
    enum { CACHED_PAGES = 32 }; /* It searches them one by one. */
    g_clear_pointer(&dump->reader, kdump_free);
    dump->reader = kdump_new();
    g_assert(dump->reader);
    /* A mapping of a truncated file faults. */
    kdump_set_number_attr(dump->reader, KDUMP_ATTR_FILE_MMAP_POLICY, KDUMP_MMAP_NEVER);
    kdump_set_number_attr(dump->reader, "cache.size", CACHED_PAGES);
    if (machine)
        kdump_set_string_attr(dump->reader, KDUMP_ATTR_ARCH_NAME, machine);
    return kdump_open_fd(dump->reader, dump->descriptor) == KDUMP_OK;
}

static bool read_dump(struct ts_kernel_dump *dump, const char *path, GError **error)
{
    const char *machine = "an unknown machine";
    /* QEMU's compressed dumps name no machine. x86-64's notes are too short to pass for arm64's. */
    if (!start_reader(dump, NULL) ||
        (kdump_get_string_attr(dump->reader, KDUMP_ATTR_ARCH_NAME, &machine) != KDUMP_OK &&
         !start_reader(dump, KDUMP_ARCH_AARCH64) && !start_reader(dump, KDUMP_ARCH_X86_64)))
        return ts_fail(error, "%s: cannot be read as a kernel's dump (%s). Copy it again", path,
                       kdump_get_err(dump->reader));
    kdump_get_string_attr(dump->reader, KDUMP_ATTR_ARCH_NAME, &machine);
    dump->abi = g_str_equal(machine, KDUMP_ARCH_X86_64)    ? ts_abi_named("x86-64")
                : g_str_equal(machine, KDUMP_ARCH_AARCH64) ? ts_abi_named("aarch64")
                                                           : NULL;
    if (!dump->abi)
        return ts_fail(error, "%s: is a dump of %s. Only x86-64 and arm64 kernels are read", path,
                       machine);
    read_cpus(dump);
    if (!dump->cpus->len)
        return ts_fail(error, "%s: has no CPU's registers. Copy it again", path);
    return find_info(dump) ||
           ts_fail(error,
                   "%s: has no VMCOREINFO that leads to the kernel's page tables. Copy it again if "
                   "it is truncated. If QEMU compressed it, dump the guest as ELF",
                   path);
}

struct ts_kernel_dump *ts_kernel_dump_open(const char *path, GError **error)
{
    g_autoptr(ts_kernel_dump) dump = g_new0(struct ts_kernel_dump, 1);
    dump->cpus = g_array_new(false, false, sizeof(struct ts_registers));
    dump->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    dump->pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if (dump->descriptor < 0) {
        ts_set_errno_error(error, "%s: cannot be opened", path);
        return NULL;
    }
    return read_dump(dump, path, error) ? g_steal_pointer(&dump) : NULL;
}

void ts_kernel_dump_destroy(struct ts_kernel_dump *dump)
{
    if (dump->reader)
        kdump_free(dump->reader);
    if (dump->descriptor >= 0)
        close(dump->descriptor);
    g_array_unref(dump->cpus);
    g_hash_table_unref(dump->pages);
    g_free(dump->info);
    g_free(dump);
}
