/* Failures travel as GError. A message names the file, the cause and, if there is one, the remedy.
 */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Sets `error`. Always false, so that a function can end with `return ts_fail(...)`. */
#define ts_fail(error, ...) (g_set_error(error, ts_error_quark(), 0, __VA_ARGS__), false)

/* As ts_fail, followed by ": " and the text of errno. */
#define ts_fail_errno(error, ...) (ts_set_errno_error(error, __VA_ARGS__), false)

GQuark ts_error_quark(void);
void ts_set_errno_error(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Writes "truestack: ", the message made printable, and a newline to standard error. */
void ts_warn(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* A copy of `text` that is valid UTF-8 with no control characters, fit for one terminal line. */
char *ts_printable(const char *text);

/* The same, of formatted text. */
char *ts_printable_format(const char *format, va_list arguments) G_GNUC_PRINTF(1, 0);
