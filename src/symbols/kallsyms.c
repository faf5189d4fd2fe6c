#include "symbols/kallsyms.h"

#include "core/base/sort.h"
#include "symbols/names.h"

#include <stdio.h>

/* The list gives no sizes, and with a module's last function nothing shows where it ends. */
enum { MAX_FUNCTION_SIZE = 1 << 18, MAX_LINE_LENGTH = 2048 };

struct entry {
    struct ts_kernel_symbol symbol;
    char type; /* As nm prints it. */
};

struct ts_kallsyms {
    GArray *entries; /* By address, the best name last. */
    GStringChunk *strings;
};

static bool is_code(const struct entry *entry)
{
    return strchr("tTwW", entry->type) != NULL;
}

static bool ends_code(const char *name)
{
    return !strcmp(name, "_etext") || !strcmp(name, "_einittext");
}

/* Lower is better. Markers such as _stext and __irqentry_text_start share a function's address. */
static size_t rank(const struct entry *entry)
{
    const char *name = entry->symbol.name;
    bool marker = g_str_has_suffix(name, "_text_start") || g_str_has_suffix(name, "_text_end") ||
                  !strcmp(name, "_text") || !strcmp(name, "_stext");
    return (size_t)!is_code(entry) << 24 | (size_t)marker << 23 |
           (size_t)(entry->type != 'T') << 22 | strspn(name, "_") << 11 | strlen(name);
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    if (a->symbol.address != b->symbol.address)
        return a->symbol.address < b->symbol.address ? -1 : 1;
    return (rank(a) < rank(b)) - (rank(a) > rank(b));
}

/* A line is "ADDRESS TYPE NAME", and then "[MODULE]" for a module's symbol. */
static void add_line(struct ts_kallsyms *table, char *line)
{
    const char *const blanks = " \t\r\n";
    char *state = NULL, *end;
    const char *digits = strtok_r(line, blanks, &state);
    const char *type = strtok_r(NULL, blanks, &state), *name = strtok_r(NULL, blanks, &state);
    const char *module = strtok_r(NULL, " \t\r\n[]", &state);
    if (!name || type[1] || name[0] == '$')
        return;
    struct entry entry = {.symbol.address = g_ascii_strtoull(digits, &end, 16), .type = type[0]};
    if (*end)
        return;
    bool needs_work = ts_is_mangled(name) || strchr(name, '.');
    g_autofree char *plain = needs_work ? ts_plain_name(name) : NULL;
    entry.symbol.name = g_string_chunk_insert(table->strings, plain ? plain : name);
    entry.symbol.module = module ? g_string_chunk_insert_const(table->strings, module) : NULL;
    g_array_append_val(table->entries, entry);
}

static bool read_lines(struct ts_kallsyms *table, const char *path, GError **error)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return ts_fail_errno(error, "%s", path);
    char line[MAX_LINE_LENGTH];
    while (fgets(line, sizeof line, stream) && *line)
        add_line(table, g_str_has_prefix(line, "\xef\xbb\xbf") ? line + 3 : line);
    bool read = !ferror(stream) || ts_fail_errno(error, "%s", path);
    fclose(stream);
    if (!read)
        return false;
    if (!table->entries->len)
        return ts_fail(error, "%s: lists no symbols; name a copy of /proc/kallsyms", path);
    g_array_sort(table->entries, compare_entries);
    return g_array_index(table->entries, struct entry, table->entries->len - 1).symbol.address ||
           ts_fail(error,
                   "%s: its addresses are hidden; read it as root, or set "
                   "kernel.kptr_restrict to 0",
                   path);
}

struct ts_kallsyms *ts_kallsyms_read(const char *path, GError **error)
{
    struct ts_kallsyms *table = g_new(struct ts_kallsyms, 1);
    table->entries = g_array_new(FALSE, FALSE, sizeof(struct entry));
    table->strings = g_string_chunk_new(1 << 16);
    if (!read_lines(table, path, error))
        g_clear_pointer(&table, ts_kallsyms_destroy);
    return table;
}

void ts_kallsyms_destroy(struct ts_kallsyms *table)
{
    if (!table)
        return;
    g_array_unref(table->entries);
    g_string_chunk_free(table->strings);
    g_free(table);
}

bool ts_kallsyms_at(const struct ts_kallsyms *table, uint64_t address, struct ts_kernel_symbol *out)
{
    const struct entry *entries = (const void *)table->entries->data;
    size_t count = ts_count_up_to(entries, table->entries->len, sizeof *entries, address);
    if (!count)
        return false;
    *out = entries[count - 1].symbol;
    return is_code(&entries[count - 1]) && !ends_code(out->name) &&
           address - out->address < MAX_FUNCTION_SIZE;
}

bool ts_kallsyms_address_of(const struct ts_kallsyms *table, const char *name, uint64_t *out)
{
    for (unsigned i = 0; i < table->entries->len; i++) {
        const struct entry *entry = &g_array_index(table->entries, struct entry, i);
        if (!strcmp(entry->symbol.name, name)) {
            *out = entry->symbol.address;
            return true;
        }
    }
    return false;
}
