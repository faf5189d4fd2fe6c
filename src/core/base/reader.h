/* The one bounds-checked reader for untrusted bytes.
 *
 * A read past the end gives 0 and sets `failed`, which stays set, so a parser can read a whole
 * record and check once. */
#pragma once

#include "core/base/bits.h"

struct ts_reader {
    const uint8_t *at, *end;
    bool big_endian;
    bool failed;
};

static inline struct ts_reader ts_reader_of(const void *bytes, size_t size, bool big_endian)
{
    const uint8_t *at = bytes;
    return (struct ts_reader){.at = at, .end = size ? at + size : at, .big_endian = big_endian};
}

static inline size_t ts_reader_left(const struct ts_reader *reader)
{
    return (size_t)(reader->end - reader->at);
}

/* Steps over `size` bytes and returns where they start, or NULL. */
static inline const uint8_t *ts_read_bytes(struct ts_reader *reader, uint64_t size)
{
    const uint8_t *bytes = reader->at;
    if (size > ts_reader_left(reader)) {
        reader->at = reader->end;
        reader->failed = true;
        return NULL;
    }
    if (size)
        reader->at += size;
    return bytes;
}

/* An unsigned integer of 1 to 8 bytes. */
static inline uint64_t ts_read(struct ts_reader *reader, unsigned size)
{
    const uint8_t *bytes = ts_read_bytes(reader, size);
    return bytes ? ts_load(bytes, size, reader->big_endian) : 0;
}

static inline int64_t ts_read_signed(struct ts_reader *reader, unsigned size)
{
    return ts_sign_extend(ts_read(reader, size), size * 8);
}

/* Steps over `size` bytes and returns a reader for just those. */
static inline struct ts_reader ts_read_part(struct ts_reader *reader, uint64_t size)
{
    const uint8_t *bytes = ts_read_bytes(reader, size);
    struct ts_reader part = ts_reader_of(bytes, bytes ? (size_t)size : 0, reader->big_endian);
    part.failed = reader->failed;
    return part;
}

uint64_t ts_read_uleb(struct ts_reader *reader);
int64_t ts_read_sleb(struct ts_reader *reader);

/* A string whose terminator lies inside the bytes, or NULL. */
const char *ts_read_string(struct ts_reader *reader);
