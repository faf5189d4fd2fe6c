/* tool_symbols_lookup FILE [BUILD-ID [SYSROOT]]: finds the file as a recording's reader would. For
 * each hexadecimal address on standard input, prints its frames on one line, innermost first, as
 * tab-separated "NAME FILE:LINE". */
#include "base/reserve.h"
#include "symbols/names.h"

#include <inttypes.h>
#include <stdio.h>

static void print_frames(const struct ts_binary *binary, struct ts_code *code, uint64_t address)
{
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    g_autofree char *name = ts_name_at(binary, code, address).text;
    unsigned count = ts_source_at(binary, address, frames);
    for (unsigned i = 0; i < count; i++)
        printf("%s %s:%u%c", frames[i].function ? frames[i].function : name,
               frames[i].file ? frames[i].file : "??", frames[i].line, i + 1 < count ? '\t' : '\n');
}

int main(int count, char **arguments)
{
    struct ts_build_id id = {0};
    while (count > 2 && id.size < TS_MAX_BUILD_ID &&
           sscanf(arguments[2] + 2 * id.size, "%2hhx", &id.bytes[id.size]) == 1)
        id.size++;
    struct ts_binary_options options = {.sysroot = count > 3 ? arguments[3] : NULL};
    g_autoptr(GError) error = NULL;
    g_autoptr(ts_binary) binary = ts_binary_find(arguments[1], &id, NULL, &options, &error);
    if (!binary) {
        ts_warn("%s", error->message);
        return 2;
    }
    struct ts_arenas arenas;
    struct ts_code code;
    ts_arenas_init(&arenas);
    ts_code_init(&code, &binary->image, &arenas.cache, &arenas.scratch);
    for (uint64_t address; scanf("%" SCNx64, &address) == 1;)
        print_frames(binary, &code, address);
    ts_arenas_deinit(&arenas);
    return 0;
}
