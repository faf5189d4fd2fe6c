/* Any bytes as a symbol, as a name that a pattern is tried on, and as a zip file. */
#include "symbols/demangle.h"
#include "symbols/function_names.h"
#include "symbols/zip.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

enum { LONGEST_SYMBOL = 512 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *text = g_strndup(size ? (const char *)bytes : "", MIN(size, LONGEST_SYMBOL));
    g_free(ts_full_name(text));
    g_free(ts_ada_name(text));
    g_free(ts_generated_name(text));
    ts_name_matches("f(int)", text);

    g_autoptr(GBytes) archive = g_bytes_new_static(bytes, size);
    struct ts_zip_member member;
    if (ts_zip_member_at(archive, size / 2, &member) ||
        ts_zip_member_named(archive, "a", &member)) {
        g_assert(member.offset + member.size <= size);
        g_free(g_strndup(member.name, member.name_length));
    }
    return 0;
}
