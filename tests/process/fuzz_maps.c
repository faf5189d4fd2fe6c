/* Any text as /proc/PID/maps. */
#include "process/maps.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *text = size ? g_strndup((const char *)bytes, size) : g_strdup("");
    g_autoptr(GArray) maps = ts_maps_parse(text);
    const struct ts_process_mapping *found = ts_maps_find(maps, size);
    g_assert(!found || (found->start <= size && size < found->end));
    return 0;
}
