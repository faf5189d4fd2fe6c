#include "core/base/reader.h"

enum { LEB_MORE = 0x80, LEB_BITS = 7 };

static uint64_t read_leb(struct ts_reader *reader, unsigned *bits)
{
    uint64_t value = 0, byte;
    *bits = 0;
    do {
        byte = ts_read(reader, 1);
        if (*bits < 64) {
            value |= (byte % LEB_MORE) << *bits;
            *bits += LEB_BITS;
        }
    } while (byte & LEB_MORE);
    return value;
}

uint64_t ts_read_uleb(struct ts_reader *reader)
{
    unsigned bits;
    return read_leb(reader, &bits);
}

int64_t ts_read_sleb(struct ts_reader *reader)
{
    unsigned bits;
    uint64_t value = read_leb(reader, &bits);
    return ts_sign_extend(value, bits < 64 ? bits : 64);
}

const char *ts_read_string(struct ts_reader *reader)
{
    const char *string = (const char *)reader->at;
    while (ts_read(reader, 1)) {}
    return reader->failed ? NULL : string;
}
