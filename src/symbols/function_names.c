#include "symbols/function_names.h"

#include <glib.h>

static bool ends_with(const char *text, size_t length, const char *end)
{
    return length >= strlen(end) && !memcmp(text + length - strlen(end), end, strlen(end));
}

/* Where the bracket is that the last character closes, or 0. */
static size_t opening(const char *text, size_t length, char open, char close)
{
    if (!length || text[length - 1] != close)
        return 0;
    for (size_t depth = 0; length--;) {
        depth += text[length] == close;
        if (text[length] == open && !--depth)
            return length;
    }
    return 0;
}

static size_t without_place(const char *shown, size_t length)
{
    size_t at = opening(shown, length, '[', ']');
    return at > 1 && shown[at - 1] == ' ' ? at - 1 : length;
}

static size_t without_parameters(const char *shown, size_t length)
{
    static const char *const qualifiers[] = {" &&", " &", " volatile", " const"};
    size_t end = length;
    for (size_t i = 0; i < G_N_ELEMENTS(qualifiers); i++)
        end -= ends_with(shown, end, qualifiers[i]) ? strlen(qualifiers[i]) : 0;
    size_t at = opening(shown, end, '(', ')');
    bool is_call_operator = ends_with(shown, at, "::operator") ||
                            (at == strlen("operator") && ends_with(shown, at, "operator"));
    return at && !is_call_operator && shown[at - 1] != ' ' ? at : length;
}

size_t ts_bare_name_length(const char *shown)
{
    return without_parameters(shown, without_place(shown, strlen(shown)));
}

static bool matches_part(const char *pattern, const char *shown, size_t length)
{
    g_autofree char *part = g_strndup(shown, length);
    return g_pattern_match_simple(pattern, part);
}

static bool matches_one(const char *pattern, const char *shown, size_t length)
{
    size_t unplaced = without_place(shown, length), bare = without_parameters(shown, unplaced);
    if (matches_part(pattern, shown, length) ||
        (unplaced < length && matches_part(pattern, shown, unplaced)) ||
        (bare < unplaced && matches_part(pattern, shown, bare)))
        return true;
    size_t wanted = without_parameters(pattern, strlen(pattern));
    if (bare < unplaced || !pattern[wanted])
        return false;
    g_autofree char *bare_pattern = g_strndup(pattern, wanted);
    return !strpbrk(bare_pattern, "*?") && matches_part(bare_pattern, shown, bare);
}

bool ts_name_matches(const char *pattern, const char *shown)
{
    if (strstr(shown, TS_FOLDED_SEPARATOR) && g_pattern_match_simple(pattern, shown))
        return true;
    for (const char *end; (end = strstr(shown, TS_FOLDED_SEPARATOR));
         shown = end + strlen(TS_FOLDED_SEPARATOR))
        if (matches_one(pattern, shown, (size_t)(end - shown)))
            return true;
    return matches_one(pattern, shown, strlen(shown));
}
