/* Instructions as text, from the target's objdump. It is shown only the code's bytes. */
#pragma once

#include "base/error.h"
#include "core/image/image.h"

struct ts_instruction_text {
    uint64_t address;
    char *text; /* One line, with single spaces. */
};

/* An array of struct ts_instruction_text, which frees their text. The error says what to install.
 */
GArray *ts_disassemble(const struct ts_image *image, struct ts_place start, uint64_t end,
                       GError **error);

/* Likewise for several ranges in one mode, with one run of objdump. They are in the order of their
 * addresses, as the result is, and do not overlap. */
GArray *ts_disassemble_ranges(const struct ts_image *image, uint16_t mode,
                              const struct ts_range *ranges, unsigned count, GError **error);
