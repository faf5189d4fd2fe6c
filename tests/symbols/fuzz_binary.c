/* Any bytes as an executable, an object or an archive, through to names, lines and `check`; and as
 * a list of kernel symbols. */
#include "audit/check.h"
#include "symbols/kallsyms.h"

#include <sys/mman.h>
#include <unistd.h>

static void examine(const struct ts_binary *binary)
{
    g_autoptr(ts_subject) subject = ts_subject_create(binary);
    struct ts_check_counts counts = {0};
    g_array_unref(ts_check(subject, &counts));
    struct ts_source_frame frames[TS_MAX_SOURCE_FRAMES];
    struct ts_export export;
    ts_binary_export(binary, "main", &export);
    for (size_t i = 0; i < binary->image.symbol_count; i++) {
        uint64_t address = binary->image.symbols[i].address;
        g_free(ts_name_at(binary, &subject->code, address).text);
        ts_source_at(binary, address + 4, frames);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int descriptor = memfd_create("input", 0);
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", descriptor);
    if (write(descriptor, bytes, size) == (ssize_t)size) {
        g_autoptr(GPtrArray) binaries =
            ts_binary_open_all(path, &(struct ts_binary_options){.no_debug_files = true}, NULL);
        for (unsigned i = 0; binaries && i < binaries->len; i++)
            examine(binaries->pdata[i]);
        ts_kallsyms_destroy(ts_kallsyms_read(path, NULL));
    }
    close(descriptor);
    return 0;
}
