#include "symbols/kallsyms.h"

#include "base/sort.h"
#include "core/base/sort.h"

#include <stdio.h>

/* The list gives no sizes, and with a module's last function nothing shows where it ends. */
enum { MAX_FUNCTION_SIZE = 1 << 18, MAX_LINE_LENGTH = 2048, BUFFER_SIZE = 1 << 16 };

struct kernel_symbol {
    struct ts_kernel_symbol symbol;
    char type; /* As nm prints it. */
};

struct ts_kallsyms {
    GArray *entries; /* By address. */
    GStringChunk *strings;
    ts_kernel_describer *describe; /* If there is one, there are no entries. */
    void *context;
};

static bool is_code(const struct kernel_symbol *entry)
{
    return strchr("tTwW", entry->type) != NULL;
}

static bool ends_code(const char *name)
{
    return !strcmp(name, "_etext") || !strcmp(name, "_einittext");
}

/* Lower is better. Markers such as _stext and __irqentry_text_start share a function's address. */
static size_t rank(const struct kernel_symbol *entry)
{
    const char *name = entry->symbol.name;
    bool marker = g_str_has_suffix(name, "_text_start") || g_str_has_suffix(name, "_text_end") ||
                  !strcmp(name, "_text") || !strcmp(name, "_stext");
    return (size_t)!is_code(entry) << 24 | (size_t)marker << 23 |
           (size_t)(entry->type != 'T') << 22 | strspn(name, "_") << 11 | strlen(name);
}

/* Ends the word at *rest, and moves *rest past it. Empty if there is none. */
static char *take_word(char **rest)
{
    char *word = *rest;
    while (*word && (unsigned char)*word <= ' ')
        word++;
    char *end = word;
    while ((unsigned char)*end > ' ')
        end++;
    *rest = end + (*end != '\0');
    *end = '\0';
    return word;
}

/* A line is "ADDRESS TYPE NAME", and then "[MODULE]" for a module's symbol. */
static void add_line(struct ts_kallsyms *table, char *line)
{
    char *digits = take_word(&line), *type = take_word(&line), *name = take_word(&line);
    char *module = take_word(&line);
    struct kernel_symbol entry = {.type = type[0]};
    if (!*name || type[1] || name[0] == '$')
        return;
    for (; g_ascii_isxdigit(*digits); digits++)
        entry.symbol.address = entry.symbol.address << 4 |
                               (*digits <= '9' ? *digits - '0' : (*digits | ' ') - 'a' + 10);
    if (*digits)
        return;
    entry.symbol.name = g_string_chunk_insert(table->strings, name);
    if (*module == '[')
        entry.symbol.module =
            g_string_chunk_insert_const(table->strings, g_strdelimit(module + 1, "]", '\0'));
    g_array_append_val(table->entries, entry);
}

static bool read_lines(struct ts_kallsyms *table, const char *path, GError **error)
{
    FILE *stream = fopen(path, "re");
    if (!stream)
        return ts_fail_errno(error, "%s", path);
    char line[MAX_LINE_LENGTH];
    g_autofree char *buffer = g_malloc(BUFFER_SIZE); /* /proc asks for one of 1 KB. */
    setvbuf(stream, buffer, _IOFBF, BUFFER_SIZE);
    while (fgets_unlocked(line, sizeof line, stream) && *line)
        add_line(table, g_str_has_prefix(line, "\xef\xbb\xbf") ? line + 3 : line);
    bool read = !ferror(stream) || ts_fail_errno(error, "%s", path);
    fclose(stream);
    if (!read)
        return false;
    if (!table->entries->len)
        return ts_fail(error, "%s: lists no symbols; name a copy of /proc/kallsyms", path);
    ts_sort_array(table->entries);
    return g_array_index(table->entries, struct kernel_symbol, table->entries->len - 1)
               .symbol.address ||
           ts_fail(error,
                   "%s: its addresses are hidden; read it as root, or set "
                   "kernel.kptr_restrict to 0",
                   path);
}

struct ts_kallsyms *ts_kallsyms_read(const char *path, GError **error)
{
    struct ts_kallsyms *table = g_new0(struct ts_kallsyms, 1);
    table->entries = g_array_new(FALSE, FALSE, sizeof(struct kernel_symbol));
    table->strings = g_string_chunk_new(1 << 16);
    if (!read_lines(table, path, error))
        g_clear_pointer(&table, ts_kallsyms_destroy);
    return table;
}

struct ts_kallsyms *ts_kallsyms_on_demand(ts_kernel_describer *describe, void *context)
{
    struct ts_kallsyms *table = g_new(struct ts_kallsyms, 1);
    *table = (struct ts_kallsyms){g_array_new(false, false, sizeof(struct kernel_symbol)),
                                  g_string_chunk_new(BUFFER_SIZE), describe, context};
    return table;
}

static bool ask_kernel(const struct ts_kallsyms *table, uint64_t address,
                       struct ts_kernel_symbol *out)
{
    g_autofree char *text = g_strdup(table->describe(table->context, address));
    char *offset = text ? strchr(text, '+') : NULL;
    if (!offset)
        return false;
    char *module = strchr(offset, '[');
    *offset++ = '\0';
    *out = (struct ts_kernel_symbol){
        address - strtoull(offset, NULL, 16), g_string_chunk_insert_const(table->strings, text),
        module ? g_string_chunk_insert_const(table->strings, g_strdelimit(module + 1, "]", '\0'))
               : NULL};
    return true;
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
    if (table->describe)
        return ask_kernel(table, address, out);
    const struct kernel_symbol *entries = (const void *)table->entries->data;
    size_t count = ts_count_up_to(entries, table->entries->len, sizeof *entries, address);
    if (!count)
        return false;
    const struct kernel_symbol *best = &entries[count - 1];
    for (size_t i = count - 1; i-- && entries[i].symbol.address == best->symbol.address;)
        if (rank(&entries[i]) < rank(best))
            best = &entries[i];
    *out = best->symbol;
    return is_code(best) && !ends_code(out->name) && address - out->address < MAX_FUNCTION_SIZE;
}

bool ts_kallsyms_address_of(const struct ts_kallsyms *table, const char *name, uint64_t *out)
{
    for (unsigned i = 0; i < table->entries->len; i++) {
        const struct kernel_symbol *entry = &g_array_index(table->entries, struct kernel_symbol, i);
        if (!strcmp(entry->symbol.name, name)) {
            *out = entry->symbol.address;
            return true;
        }
    }
    return false;
}
