#include "symbols/names.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

enum { MOST_FUNCTIONS = 64, STEP = 5, MOST_BYTES = 200 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct ts_binary_options options = {.no_debug_files = true};
    g_autoptr(ts_binary) binary = ts_binary_open_memory(bytes, size, "go", &options, NULL);
    if (!binary || !binary->image.runtime_rule)
        return 0;
    const struct ts_image *image = &binary->image;
    for (size_t i = 0; i < MIN(image->symbol_count, MOST_FUNCTIONS); i++) {
        for (uint64_t offset = 0; offset <= MIN(image->symbols[i].size, MOST_BYTES);
             offset += STEP) {
            struct ts_rule_buffer rule;
            struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
            image->runtime_rule(image->runtime, image->symbols[i].address + offset, &rule);
            ts_source_at(binary, image->symbols[i].address + offset, frames);
        }
    }
    return 0;
}
