#include "samples/samples_private.h"

#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

static const char LIVE_KALLSYMS[] = "/proc/kallsyms";

static void clear_unnamed(void *code)
{
    ts_jit_names_release(((struct ts_unnamed_code *)code)->names);
}

struct ts_samples *ts_samples_create(const struct ts_samples_options *options,
                                     struct ts_profile *profile)
{
    struct ts_samples *samples = g_new0(struct ts_samples, 1);
    samples->live = options->live;
    samples->sysroot = g_strdup(options->sysroot);
    samples->kallsyms_path = g_strdup(options->kallsyms ?: options->live ? LIVE_KALLSYMS : NULL);
    samples->kallsyms = options->kernel_names;
    samples->kallsyms_read = options->kernel_names != NULL;
    if (options->live)
        ts_samples_set_machine(samples, ts_abi_native());
    samples->files = ts_mapped_files_create(options->sysroot);
    ts_mapped_files_stay_offline(samples->files);
    samples->analysis = ts_shared_analysis_create();
    ts_processes_init(samples);
    samples->build_ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_mutex_init(&samples->lock);
    samples->profile = profile;
    samples->generation = 1;
    samples->kernel_modules = ts_mappings_create();
    samples->file_modules = g_array_new(false, true, sizeof(struct ts_file_module));
    samples->unnamed = g_array_new(false, false, sizeof(struct ts_unnamed_code));
    g_array_set_clear_func(samples->unnamed, clear_unnamed);
    return samples;
}

void ts_samples_destroy(struct ts_samples *samples)
{
    ts_processes_deinit(samples);
    g_hash_table_unref(samples->build_ids);
    g_array_unref(samples->file_modules);
    g_array_unref(samples->unnamed);
    ts_intern_deinit(&samples->named.table);
    ts_mappings_release(samples->kernel_modules);
    ts_shared_analysis_destroy(samples->analysis);
    ts_mapped_files_destroy(samples->files);
    g_clear_pointer(&samples->kallsyms, ts_kallsyms_destroy);
    g_mutex_clear(&samples->lock);
    g_free(samples->kallsyms_problem);
    g_free(samples->kallsyms_path);
    g_free(samples->kernel_anchor);
    g_free(samples->sysroot);
    g_free(samples);
}

unsigned ts_samples_missed_files(const struct ts_samples *samples)
{
    return ts_mapped_files_missed(samples->files);
}

void ts_samples_switch_profile(struct ts_samples *samples, struct ts_profile *profile)
{
    ts_samples_lock_profile(samples);
    samples->profile = profile;
    samples->generation++;
    g_array_set_size(samples->file_modules, 0);
    samples->unread_files = 0;
    g_array_set_size(samples->unnamed, 0);
    ts_intern_deinit(&samples->named.table);
    memset(&samples->named, 0, sizeof samples->named);
    ts_samples_unlock_profile(samples);
}

void ts_samples_set_origin(struct ts_samples *samples, uint64_t time)
{
    g_mutex_lock(&samples->lock);
    samples->origin = time;
    g_mutex_unlock(&samples->lock);
}

void ts_samples_set_machine(struct ts_samples *samples, const struct ts_abi *abi)
{
    samples->abi = abi;
}

void ts_samples_expect_file(struct ts_samples *samples, const char *path,
                            const struct ts_build_id *build_id)
{
    g_hash_table_insert(samples->build_ids, g_strdup(path), g_memdup2(build_id, sizeof *build_id));
}

void ts_samples_recorded_here(struct ts_samples *samples, int64_t time_us)
{
    ts_mapped_files_recorded_by(samples->files, time_us);
    if (!samples->kallsyms_path)
        samples->kallsyms_path = g_strdup(LIVE_KALLSYMS);
    g_autoptr(GArray) maps = ts_maps_read(getpid(), NULL);
    const struct ts_process_mapping *own =
        maps ? ts_maps_find(maps, getauxval(AT_SYSINFO_EHDR)) : NULL;
    struct ts_mapped_file *file = own ? ts_mapped_files_live(samples->files, getpid(), own) : NULL;
    if (file && ts_mapped_file_open(file) && !g_hash_table_contains(samples->build_ids, TS_VDSO))
        ts_samples_expect_file(samples, TS_VDSO, &file->build_id);
}

void ts_samples_lock_profile(struct ts_samples *samples)
{
    g_mutex_lock(&samples->lock);
    ts_samples_settle_modules(samples);
    ts_samples_name_late_code(samples);
}

void ts_samples_unlock_profile(struct ts_samples *samples)
{
    g_mutex_unlock(&samples->lock);
}
