/* The options of the commands that read a file's code, which may be a raw image. */
#pragma once

#include "symbols/binary.h"

extern char *ts_option_arch, *ts_option_base;

/* clang-format off */
#define TS_CODE_OPTIONS                                                                            \
    {"arch", 0, 0, G_OPTION_ARG_STRING, &ts_option_arch,                                           \
     "FILE is a raw image for NAME, such as cortex-m or riscv32", "NAME"},                         \
    {"base", 0, 0, G_OPTION_ARG_STRING, &ts_option_base,                                           \
     "The address of a raw image's first byte (default: 0)", "ADDRESS"}
/* clang-format on */

/* Decimal, or hexadecimal after 0x. */
bool ts_parse_number(const char *text, guint64 *out);

/* As ts_binary_open_all, or the one raw image that those options describe. */
GPtrArray *ts_open_code(const char *path, const struct ts_binary_options *options, GError **error);
