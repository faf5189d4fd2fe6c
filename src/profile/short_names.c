#include "profile/short_names.h"

enum { BRIEF_LENGTH = 40, LONGEST = 140, DIFFERENCE_LENGTH = 32 };

/* The length of "operator<<" or the like, or of "->", at `text`. Their brackets open nothing. */
static size_t operator_length(const char *text)
{
    static const char keyword[] = "operator";
    static const char *const symbols[] = {"<=>", "<<=", ">>=", "->*", "<<", ">>",
                                          "<=",  ">=",  "->",  "<",   ">"};
    if (text[0] == '-' && text[1] == '>')
        return 2;
    if (*text != 'o' || !g_str_has_prefix(text, keyword))
        return 0;
    const char *symbol = text + strlen(keyword);
    for (size_t i = 0; i < G_N_ELEMENTS(symbols); i++)
        if (g_str_has_prefix(symbol, symbols[i]))
            return strlen(keyword) + strlen(symbols[i]);
    return strlen(keyword) + strspn(symbol, "()[]+-*/%^&|~!=,");
}

/* A bracket that follows no name, as in Rust's <T as Trait>::f, opens no arguments. */
char *ts_brief_name(const char *name)
{
    if (strlen(name) <= BRIEF_LENGTH || !strchr(name, '<'))
        return g_strdup(name);
    g_autoptr(GString) brief = g_string_new(NULL);
    size_t depth = 0;
    bool follows_name = false;
    for (const char *at = name; *at;) {
        size_t length = operator_length(at);
        if (*at == '<' && (depth || follows_name)) {
            if (!depth++)
                g_string_append(brief, TS_LEFT_OUT_ARGUMENTS);
        } else if (depth) {
            depth -= *at == '>';
        } else if (length) {
            length += at[length] == ' ' && at[length + 1] == '<';
            g_string_append_len(brief, at, (gssize)length);
        } else {
            g_string_append_c(brief, *at);
        }
        follows_name = g_ascii_isalnum(*at) || *at == '_';
        at += length ? length : 1;
    }
    return depth ? g_strdup(name) : g_string_free(g_steal_pointer(&brief), FALSE);
}

/* The nearest start of a UTF-8 character at or before `at`. */
static int character_start(const char *text, size_t at)
{
    while (at && (text[at] & 0xc0) == 0x80)
        at--;
    return (int)at;
}

static char *short_name(const char *name)
{
    g_autofree char *brief = ts_brief_name(name);
    size_t length = strlen(brief);
    if (length <= LONGEST)
        return g_steal_pointer(&brief);
    return g_strdup_printf("%.*s...%s", character_start(brief, LONGEST * 2 / 3), brief,
                           brief + character_start(brief, length - LONGEST / 4));
}

struct shortened {
    const char *whole;
    char *brief;
};

static int compare_shortened(const void *left, const void *right)
{
    const struct shortened *a = left, *b = right;
    int order = strcmp(a->brief, b->brief);
    return order ? order : strcmp(a->whole, b->whole);
}

/* Where the word starts in which two names that read the same differ, plus one. Otherwise 0. */
static size_t difference(const struct shortened *a, const struct shortened *b)
{
    if (!g_str_equal(a->brief, b->brief))
        return 0;
    size_t at = 0;
    while (a->whole[at] == b->whole[at])
        at++;
    for (size_t back = 0; at && back < DIFFERENCE_LENGTH / 2 &&
                          (g_ascii_isalnum(a->whole[at - 1]) || a->whole[at - 1] == '_');
         back++)
        at--;
    return (size_t)character_start(a->whole, at) + 1;
}

GHashTable *ts_shorten_names(const GPtrArray *names)
{
    GHashTable *table = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
    g_autoptr(GArray) sorted = g_array_new(FALSE, FALSE, sizeof(struct shortened));
    for (unsigned i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        if (strlen(name) > BRIEF_LENGTH && g_hash_table_insert(table, (void *)name, NULL))
            g_array_append_vals(sorted, &(struct shortened){name, short_name(name)}, 1);
    }
    g_array_sort(sorted, compare_shortened);
    for (size_t i = 0, before = 0, after; i < sorted->len; i++, before = after) {
        struct shortened *name = &g_array_index(sorted, struct shortened, i);
        after = i + 1 < sorted->len ? difference(name, name + 1) : 0;
        if (before || after) {
            g_autofree char *brief = name->brief;
            const char *part = name->whole + MAX(before, after) - 1;
            name->brief =
                g_strdup_printf("%s {%.*s...}", brief,
                                character_start(part, strnlen(part, DIFFERENCE_LENGTH)), part);
        }
        g_hash_table_insert(table, (void *)name->whole, name->brief);
    }
    return table;
}

GHashTable *ts_short_names_of(const struct ts_profile *profile)
{
    g_autoptr(GPtrArray) names = g_ptr_array_sized_new(profile->functions.count);
    for (uint32_t i = 0; i < profile->functions.count; i++)
        g_ptr_array_add(names, (void *)profile->functions.items[i].name);
    return ts_shorten_names(names);
}
