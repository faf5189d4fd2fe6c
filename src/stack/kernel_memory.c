#include "stack/kernel_memory.h"

#include <elf.h>
#include <string.h>

enum { ENTRY_SIZE = 8, ENTRY_BITS = 3, MOST_KEPT_PAGES = 1024 };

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
        if (!ts_dump_file_read(dump->file, table + (within >> shift) * ENTRY_SIZE, bytes,
                               sizeof bytes))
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
    void *page, *key = (void *)(uintptr_t)(address / TS_SMALLEST_PAGE);
    uint64_t physical;
    if (g_hash_table_lookup_extended(dump->pages, key, NULL, &page))
        return page;
    page = g_malloc(TS_SMALLEST_PAGE);
    if (!translate(dump, address, &physical) ||
        !ts_dump_file_read(dump->file, physical, page, TS_SMALLEST_PAGE))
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
        size_t offset = (address + done) % TS_SMALLEST_PAGE;
        size_t part = MIN(size - done, TS_SMALLEST_PAGE - offset);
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
    enum { MOST_FAILURES = 1024 }; /* Pages that are listed but are not there. */
    static const char FIRST_KEY[] = "OSRELEASE=";
    char text[TS_SMALLEST_PAGE + 1] = "";
    unsigned failures = 0;
    for (uint64_t address = 0;
         failures < MOST_FAILURES && ts_dump_file_seek(dump->file, &address) &&
         address + TS_SMALLEST_PAGE > address;
         address += TS_SMALLEST_PAGE) {
        if (!ts_dump_file_read(dump->file, address, text, strlen(FIRST_KEY)))
            failures++;
        else if (g_str_has_prefix(text, FIRST_KEY) &&
                 ts_dump_file_read(dump->file, address, text, TS_SMALLEST_PAGE) &&
                 take_info(dump, text))
            return true;
    }
    return false;
}

struct ts_kernel_dump *ts_kernel_dump_open(GBytes *bytes, const char *path, GError **error)
{
    struct ts_dump_file *file = ts_dump_file_open(bytes, path, error);
    if (!file)
        return NULL;
    g_autoptr(ts_kernel_dump) dump = g_new0(struct ts_kernel_dump, 1);
    dump->file = file;
    dump->abi = file->abi;
    dump->pages = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    if ((file->info && take_info(dump, file->info)) || search_for_info(dump))
        return g_steal_pointer(&dump);
    (void)ts_fail(error,
                  "%s: has no VMCOREINFO that leads to a Linux kernel's page tables. If it is "
                  "truncated, copy it again. If not, build the kernel with CONFIG_CRASH_DUMP",
                  path);
    return NULL;
}

void ts_kernel_dump_destroy(struct ts_kernel_dump *dump)
{
    ts_dump_file_destroy(dump->file);
    g_hash_table_unref(dump->pages);
    g_free(dump->info);
    g_free(dump);
}
