#include "runtimes/jit_names.h"

#include <glib/gstdio.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

/* The same bytes are read as a perf map and as a jitdump. */
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    g_autofree char *root = g_dir_make_tmp("truestack-XXXXXX", NULL);
    g_autofree char *folder = g_build_filename(root, "tmp", NULL);
    g_autofree char *path = g_build_filename(folder, "perf-1.map", NULL);
    g_mkdir(folder, 0700);
    g_file_set_contents_full(path, (const char *)bytes, (gssize)size, 0, 0600, NULL);
    for (int as_dump = 0; as_dump < 2; as_dump++) {
        struct ts_jit_names *names = ts_jit_names_recorded(1 + as_dump, root);
        if (as_dump)
            ts_jit_names_add_dump(names, "/tmp/perf-1.map");
        ts_jit_names_update(names);
        for (uint64_t address = 1; address; address <<= 1) {
            const struct ts_jit_name *name = ts_jit_names_find(names, address);
            g_assert(!name || (name->start <= address && address < name->end));
        }
        ts_jit_names_release(names);
    }
    g_remove(path);
    g_rmdir(folder);
    g_rmdir(root);
    return 0;
}
