#include "formats/perf_data.h"

#include <sys/mman.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    int file = memfd_create("perf.data", 0);
    if (pwrite(file, bytes, size, 0) == (ssize_t)size) {
        g_autoptr(GError) error = NULL;
        g_autoptr(ts_profile) profile =
            ts_perf_data_read(file, NULL, 0, "perf.data", &(struct ts_read_options){0}, &error);
        g_assert(!profile != !error);
    }
    close(file);
    return 0;
}
