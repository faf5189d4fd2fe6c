#include "base/error.h"

#include <errno.h>
#include <stdio.h>

GQuark ts_error_quark(void)
{
    return g_quark_from_static_string("truestack");
}

void ts_set_errno_error(GError **error, const char *format, ...)
{
    int cause = errno;
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_set_error(error, ts_error_quark(), cause, "%s: %s", message, g_strerror(cause));
}

char *ts_printable_format(const char *format, va_list arguments)
{
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    return ts_printable(text);
}

void ts_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *message = ts_printable_format(format, arguments);
    va_end(arguments);
    fprintf(stderr, "truestack: %s\n", message);
}

char *ts_printable(const char *text)
{
    size_t plain = 0;
    while (g_ascii_isprint(text[plain]))
        plain++;
    if (!text[plain])
        return g_strdup(text);
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    GString *out = g_string_new(NULL);
    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        if (g_unichar_iscntrl(character))
            g_string_append_printf(out, "\\x%02x", character);
        else
            g_string_append_unichar(out, character);
    }
    return g_string_free(out, FALSE);
}
