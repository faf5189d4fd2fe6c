#include "symbols/build_id.h"

#include "core/image/elf.h"

#include <glib.h>

enum { PERF_BUILD_ID_SIZE = 20 };

struct ts_build_id ts_build_id_of(const struct ts_elf *elf)
{
    struct ts_build_id id = {0};
    size_t size;
    const uint8_t *bytes = ts_elf_build_id(elf, &size);
    if (bytes && size <= TS_MAX_BUILD_ID) {
        id.size = (uint8_t)size;
        memcpy(id.bytes, bytes, size);
    }
    return id;
}

struct ts_build_id ts_build_id_parse(const char *text)
{
    struct ts_build_id id = {0};
    for (; id.size < TS_MAX_BUILD_ID && g_ascii_isxdigit(text[0]) && g_ascii_isxdigit(text[1]);
         text += 2)
        id.bytes[id.size++] = g_ascii_xdigit_value(text[0]) << 4 | g_ascii_xdigit_value(text[1]);
    return id;
}

char *ts_build_id_text(const struct ts_build_id *id)
{
    GString *text = g_string_new(NULL);
    for (unsigned i = 0; i < id->size; i++)
        g_string_append_printf(text, "%02x", id->bytes[i]);
    return g_string_free(text, FALSE);
}

bool ts_build_id_equal(const struct ts_build_id *a, const struct ts_build_id *b)
{
    if (a->size == b->size)
        return memcmp(a->bytes, b->bytes, a->size) == 0;
    if (!a->size || !b->size || (a->size != PERF_BUILD_ID_SIZE && b->size != PERF_BUILD_ID_SIZE))
        return false;
    for (unsigned i = 0; i < PERF_BUILD_ID_SIZE; i++)
        if ((i < a->size ? a->bytes[i] : 0) != (i < b->size ? b->bytes[i] : 0))
            return false;
    return true;
}
