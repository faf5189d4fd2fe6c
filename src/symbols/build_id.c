#include "symbols/build_id.h"

#include <glib.h>

enum { PERF_BUILD_ID_SIZE = 20 };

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
