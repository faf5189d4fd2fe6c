/* The stacks in a core file. */
#include "stack/core_mappings.h"
#include "stack/kernel.h"
#include "stack/kernel_dump_file.h"
#include "stack/printer.h"

#include <string.h>

static bool bytes_at(const void *core, uint64_t address, struct ts_table *out)
{
    const struct ts_core_segment *segment = ts_core_segment_at(core, address);
    if (!segment || address - segment->start >= segment->held.size)
        return false;
    *out = segment->held;
    return true;
}

static void print_threads(const struct ts_core *core, const struct ts_mappings *mappings,
                          const struct ts_stack_options *options, FILE *out)
{
    struct ts_stack_printer printer;
    struct ts_walk_target target = {
        .abi = core->abi, .mappings = mappings, .bytes_at = bytes_at, .context = core};
    ts_stack_printer_init(&printer, core->abi, ts_jit_names_recorded(core->pid, options->sysroot),
                          options, out);
    for (guint i = 0; i < core->threads->len; i++) {
        const struct ts_core_thread *thread =
            &g_array_index(core->threads, struct ts_core_thread, i);
        /* The kernel gives every thread the signal that the first one took. */
        const char *signal = i ? NULL : sigabbrev_np(thread->signal);
        g_autofree char *state = signal ? g_strconcat("received SIG", signal, NULL) : NULL;
        ts_walker_unwind(printer.walker, &target, &thread->registers, &printer.stack);
        ts_print_thread_heading(&printer, thread->tid, core->name, state);
        ts_print_walked_stack(&printer);
    }
    ts_stack_printer_deinit(&printer);
}

bool ts_print_core_stacks(GBytes *bytes, const char *path, const struct ts_stack_options *options,
                          FILE *out, GError **error)
{
    if (ts_is_compressed_dump(bytes))
        return ts_print_kernel_stacks(bytes, path, options, out, error);
    g_autoptr(ts_core) core = ts_core_open(bytes, path, error);
    if (!core)
        return false;
    if (core->is_machine_dump)
        return ts_print_kernel_stacks(bytes, path, options, out, error);
    if (core->truncated)
        ts_warn("%s: is truncated, so its stacks may be cut. Copy it again, or raise ulimit -c",
                path);
    struct ts_mapped_files *files = ts_mapped_files_create(options->sysroot);
    struct ts_mappings *mappings = ts_mappings_of_core(core, path, files, options, error);
    bool found = mappings;
    if (found) {
        print_threads(core, mappings, options, out);
        ts_mappings_release(mappings);
    }
    ts_mapped_files_destroy(files);
    return found;
}
