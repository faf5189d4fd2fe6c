/* The format is in PKWARE's APPNOTE.TXT, section 4.3. */
#include "symbols/zip.h"

#include "core/base/reader.h"

enum {
    END_MAGIC = 0x06054b50,
    END_SIZE = 22,
    END_DIRECTORY_OFFSET = 16,
    ENTRY_MAGIC = 0x02014b50,
    LOCAL_LENGTHS_OFFSET = 26,
    STORED = 0,
};

static struct ts_reader from_offset(GBytes *archive, uint64_t offset)
{
    struct ts_reader reader =
        ts_reader_of(g_bytes_get_data(archive, NULL), g_bytes_get_size(archive), false);
    ts_read_bytes(&reader, offset);
    return reader;
}

/* The record that ends the file may have a comment after it. */
static struct ts_reader find_directory(GBytes *archive)
{
    size_t size = g_bytes_get_size(archive);
    for (size_t back = END_SIZE; back <= MIN(size, END_SIZE + UINT16_MAX); back++) {
        struct ts_reader end = from_offset(archive, size - back);
        if (ts_read(&end, 4) == END_MAGIC) {
            end = from_offset(archive, size - back + END_DIRECTORY_OFFSET);
            return from_offset(archive, ts_read(&end, 4));
        }
    }
    return from_offset(archive, size);
}

static bool next_stored(GBytes *archive, struct ts_reader *directory, struct ts_zip_member *out)
{
    while (ts_read(directory, 4) == ENTRY_MAGIC) {
        ts_read_bytes(directory, 2 + 2 + 2); /* Two versions, and the flags. */
        uint64_t method = ts_read(directory, 2);
        ts_read_bytes(directory, 4 + 4); /* The time and the checksum. */
        out->size = ts_read(directory, 4);
        ts_read_bytes(directory, 4); /* The size once inflated. */
        out->name_length = ts_read(directory, 2);
        uint64_t extras = ts_read(directory, 2);
        extras += ts_read(directory, 2);
        ts_read_bytes(directory, 2 + 2 + 4); /* The disk, and two sets of attributes. */
        uint64_t lengths = ts_read(directory, 4) + LOCAL_LENGTHS_OFFSET;
        out->name = (const char *)ts_read_bytes(directory, out->name_length);
        ts_read_bytes(directory, extras);

        /* The member's own header has its name again, and the padding that aligns it. */
        struct ts_reader local = from_offset(archive, lengths);
        out->offset = lengths + 2 + 2 + ts_read(&local, 2);
        out->offset += ts_read(&local, 2);
        if (method == STORED && !directory->failed && !local.failed &&
            out->offset + out->size <= g_bytes_get_size(archive))
            return true;
    }
    return false;
}

bool ts_zip_member_at(GBytes *archive, uint64_t offset, struct ts_zip_member *out)
{
    for (struct ts_reader directory = find_directory(archive);
         next_stored(archive, &directory, out);)
        if (offset - out->offset < out->size)
            return true;
    return false;
}

bool ts_zip_member_named(GBytes *archive, const char *name, struct ts_zip_member *out)
{
    for (struct ts_reader directory = find_directory(archive);
         next_stored(archive, &directory, out);)
        if (out->name_length == strlen(name) && !memcmp(out->name, name, out->name_length))
            return true;
    return false;
}
