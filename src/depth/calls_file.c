#include "depth/calls_file.h"

#include <string.h>

enum { MAX_FILE_MIB = 8 };

static void clear_statement(void *item)
{
    struct ts_call_statement *statement = item;
    g_free(statement->where);
    g_free(statement->function);
    g_strfreev(statement->targets);
}

/* A comma inside the parameters or template arguments of a C++ name separates nothing. */
static char **split_names(const char *text)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    int nesting = 0;
    for (const char *start = text, *at = text;; at++) {
        nesting += (*at == '(' || *at == '<') - (*at == ')' || *at == '>');
        if (*at && (*at != ',' || nesting > 0))
            continue;
        g_autofree char *name = g_strstrip(g_strndup(start, (size_t)(at - start)));
        if (*name)
            g_strv_builder_add(names, name);
        if (!*at)
            return g_strv_builder_end(names);
        start = at + 1;
    }
}

/* The first arrow that is not that of `operator->`. */
static char *find_arrow(char *line)
{
    char *arrow = strstr(line, "->");
    while (arrow && arrow - line >= (ptrdiff_t)strlen("operator") &&
           g_str_has_prefix(arrow - strlen("operator"), "operator"))
        arrow = strstr(arrow + 2, "->");
    return arrow;
}

static bool parse_line(char *line, struct ts_call_statement *out, GError **error)
{
    char *arrow = find_arrow(line), *split = arrow ? arrow : strrchr(line, '=');
    guint64 bytes = 0;
    if (!split || split == line ||
        (!arrow &&
         !g_ascii_string_to_unsigned(g_strstrip(split + 1), 10, 0, UINT32_MAX, &bytes, NULL)))
        return ts_fail(error, "%s: write \"CALLER -> TARGET, TARGET\" or \"FUNCTION = BYTES\"",
                       out->where);
    out->targets = arrow ? split_names(arrow + 2) : NULL;
    out->function = g_strchomp(g_strndup(line, (size_t)(split - line)));
    out->bytes = bytes;
    return true;
}

/* Cuts off the first line of `*rest`, which becomes NULL after the last. */
static char *take_line(char **rest)
{
    char *line = *rest, *end = line + strcspn(line, "\r\n");
    *rest = *end ? end + 1 + (end[0] == '\r' && end[1] == '\n') : NULL;
    *end = '\0';
    return line;
}

/* A lambda's name has a # too, but with no space before it. */
static char *without_comment(char *line)
{
    char *mark = strchr(line, '#');
    while (mark && mark != line && !g_ascii_isspace(mark[-1]))
        mark = strchr(mark + 1, '#');
    if (mark)
        *mark = '\0';
    return g_strstrip(line);
}

GArray *ts_calls_file_parse(const char *path, const char *text, size_t size, GError **error)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (size > MAX_FILE_MIB << 20) {
        (void)ts_fail(error, "%s: is over the limit of %d MiB; a pattern can stand for many names",
                      path, MAX_FILE_MIB);
        return NULL;
    }
    if (size && memchr(text, 0, size)) {
        (void)ts_fail(error, "%s: is not plain text; save it as UTF-8", path);
        return NULL;
    }
    g_autofree char *copy = g_strndup(size ? text : "", size);
    g_autoptr(GArray) statements = g_array_new(false, true, sizeof(struct ts_call_statement));
    g_array_set_clear_func(statements, clear_statement);
    char *rest = copy + (g_str_has_prefix(copy, byte_order_mark) ? strlen(byte_order_mark) : 0);
    for (unsigned number = 1; rest; number++) {
        char *line = without_comment(take_line(&rest));
        if (!*line)
            continue;
        struct ts_call_statement statement = {.where = g_strdup_printf("%s:%u", path, number)};
        bool parsed = parse_line(line, &statement, error);
        g_array_append_val(statements, statement);
        if (!parsed)
            return NULL;
    }
    return g_steal_pointer(&statements);
}
