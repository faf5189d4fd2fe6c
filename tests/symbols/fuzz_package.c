/* Any bytes as a binary with split DWARF, and as its .dwp package too. */
#include "symbols/names.h"

#include <stdio.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *folder = g_dir_make_tmp("truestack-XXXXXX", NULL);
    g_autofree char *path = g_build_filename(folder, "input", NULL);
    g_autofree char *package = g_strconcat(path, ".dwp", NULL);
    g_file_set_contents_full(package, (const char *)bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE,
                             0600, NULL);
    struct ts_binary_options options = {.no_debug_files = true, .offline = true};
    g_autoptr(ts_binary) binary = ts_binary_open_memory(bytes, size, path, &options, NULL);
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    for (size_t i = 0; binary && i < binary->image.symbol_count; i++)
        ts_source_at(binary, binary->image.symbols[i].address + 4, frames);
    remove(package);
    remove(folder);
    return 0;
}
