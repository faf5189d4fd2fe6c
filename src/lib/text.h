/* Lines of text for a file descriptor, made without stdio. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A line that fits is written with one call, so that threads do not mix theirs. */
struct ts_text {
    int descriptor;
    size_t size;
    char bytes[256];
};

/* Control characters, which a name may hold, become question marks. */
void ts_text_add(struct ts_text *text, const char *string);

/* `base` is 10 or 16. At least `width` digits. */
void ts_text_add_number(struct ts_text *text, uint64_t number, unsigned base, unsigned width);

void ts_text_end_line(struct ts_text *text);
