#include "lib/text.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Not through write(), at which a thread can be cancelled. */
static void flush(struct ts_text *text)
{
    for (size_t done = 0; done < text->size;) {
        long written =
            syscall(SYS_write, (long)text->descriptor, text->bytes + done, text->size - done);
        if (written > 0)
            done += (size_t)written;
        else if (written == 0 || errno != EINTR)
            break;
    }
    text->size = 0;
}

static void add_byte(struct ts_text *text, char byte)
{
    if (text->size == sizeof text->bytes)
        flush(text);
    text->bytes[text->size++] = byte;
}

void ts_text_add(struct ts_text *text, const char *string)
{
    for (; *string; string++)
        add_byte(text, (unsigned char)*string < ' ' || *string == '\x7f' ? '?' : *string);
}

void ts_text_add_number(struct ts_text *text, uint64_t number, unsigned base, unsigned width)
{
    char digits[20];
    unsigned count = 0;
    for (; number || count < width; number /= base)
        digits[count++] = "0123456789abcdef"[number % base];
    if (base == 16)
        ts_text_add(text, "0x");
    while (count)
        add_byte(text, digits[--count]);
}

void ts_text_end_line(struct ts_text *text)
{
    add_byte(text, '\n');
    flush(text);
}
