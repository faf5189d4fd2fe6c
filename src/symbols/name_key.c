#include "symbols/name_key.h"

#include "core/base/map.h"
#include "core/base/text.h"
#include "symbols/demangle.h"

#include <glib.h>

struct name_start {
    uint64_t hash;
    bool is_local; /* Its mangling says that no other file can refer to it. */
};

static const char *hash_text(struct name_start *start, const char *text, size_t most)
{
    for (; most-- && *text; text++)
        start->hash = start->hash * 33 + (uint8_t)*text;
    return text;
}

/* _ZNK5outer3Box4openEv starts with outer, Box and open. */
static void read_mangled_start(const char *at, struct name_start *out)
{
    bool nested = *at == 'N';
    at += nested ? 1 + strspn(at + 1, "rVKRO") : 0;
    if (ts_text_after(at, "St")) {
        hash_text(out, "std", SIZE_MAX);
        at += strlen("St");
    }
    do {
        out->is_local |= *at == 'L';
        at += *at == 'L';
        size_t length = 0;
        for (; g_ascii_isdigit(*at); at++)
            length = length * 10 + (size_t)(*at - '0');
        if (!length)
            return;
        at = hash_text(out, at, length);
    } while (nested);
}

static struct name_start start_of(const char *name)
{
    struct name_start start = {0};
    if (ts_text_after(name, "_Z")) {
        read_mangled_start(name + strlen("_Z"), &start);
    } else if (ts_text_after(name, "_D") && g_ascii_isdigit(name[2])) {
        for (const char *at = name + 2; g_ascii_isdigit(*at);) {
            char *text;
            size_t length = g_ascii_strtoull(at, &text, 10);
            at = hash_text(&start, text, length);
        }
    } else {
        for (const char *at = name; g_ascii_isalnum(*at) || *at == '_' || *at == ':'; at++)
            hash_text(&start, at, *at != ':');
    }
    return start;
}

uint32_t ts_name_key(const char *name)
{
    return (uint32_t)(ts_hash(0, start_of(name).hash) >> 32);
}

bool ts_is_mangled_as_external(const char *symbol)
{
    return ts_is_mangled(symbol) && !start_of(symbol).is_local && !strstr(symbol, "_GLOBAL__N_");
}
