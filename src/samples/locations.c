/* Frames to locations in the profile. Those in binaries stay raw, for ts_profile_name. */
#include "samples/samples_private.h"

#include "symbols/names.h"

#include <inttypes.h>

/* Each address of code with no name yet takes some 200 bytes. Those past this many get none. */
enum { MOST_UNNAMED_ADDRESSES = 1 << 18 };

static const char UNNAMED_JIT[] = "[jit]";

/* The entry's location is TS_NONE if it is new. */
static struct ts_named_address *named_address(struct ts_samples *samples, uint32_t module,
                                              uint64_t address)
{
    struct ts_named_address named = {address, module, TS_NONE};
    uint32_t index = ts_intern(&samples->named, &named, module);
    return &samples->named.items[index];
}

void ts_samples_want_kernel_names(struct ts_samples *samples)
{
    if (!g_once_init_enter(&samples->kallsyms_read))
        return;
    g_autoptr(GError) error = NULL;
    uint64_t anchor;
    if (samples->kallsyms_path)
        samples->kallsyms = ts_kallsyms_read(samples->kallsyms_path, &error);
    if (!samples->kallsyms)
        samples->kallsyms_problem =
            g_strdup(error ? error->message
                           : "copy /proc/kallsyms from the recorded machine, as root, and give it "
                             "with --kallsyms");
    else if (samples->kernel_anchor &&
             ts_kallsyms_address_of(samples->kallsyms, samples->kernel_anchor, &anchor))
        samples->kernel_shift = anchor - samples->kernel_anchor_address;
    g_once_init_leave(&samples->kallsyms_read, 1);
}

/* The module that a recording has at `address`, or NULL. */
static const struct ts_mapping *kernel_module_at(const struct ts_samples *samples, uint64_t address)
{
    uint32_t index;
    return ts_mappings_find(samples->kernel_modules, address, &index)
               ? ts_mapping_at(samples->kernel_modules, index)
               : NULL;
}

/* As the kernel has it: /lib/modules/6.1/snd-hda.ko.xz is [snd_hda]. */
static char *kernel_module_name(const struct ts_mapping *module)
{
    if (!module)
        return g_strdup("[kernel]");
    g_autofree char *name = g_path_get_basename(module->file->path);
    const char *bare = name + (name[0] == '[');
    return g_strdelimit(g_strdup_printf("[%.*s]", (int)strcspn(bare, ".]"), bare), "-", '_');
}

static uint32_t name_kernel_address(struct ts_samples *samples, uint64_t address)
{
    struct ts_profile *profile = samples->profile;
    struct ts_kernel_symbol symbol;
    if (!samples->kallsyms)
        ts_profile_note(profile, "Kernel frames have no names: %s.", samples->kallsyms_problem);
    /* The names of another boot fit the kernel once they are shifted, but not its modules. */
    const struct ts_mapping *recorded = kernel_module_at(samples, address);
    bool named = samples->kallsyms &&
                 ts_kallsyms_at(samples->kallsyms, address + samples->kernel_shift, &symbol) &&
                 (symbol.module ? !samples->kernel_shift : !recorded);
    g_autofree char *module = named && symbol.module ? g_strdup_printf("[%s]", symbol.module)
                                                     : kernel_module_name(recorded);
    g_autofree char *name = named ? ts_plain_name(symbol.name) : g_strdup(module);
    return ts_profile_named_location(profile, ts_profile_module(profile, module, NULL), 0,
                                     TS_LOCATION_KERNEL, name);
}

uint32_t ts_samples_kernel_location(struct ts_samples *samples, uint64_t address)
{
    const struct ts_mapping *module = samples->kallsyms ? NULL : kernel_module_at(samples, address);
    struct ts_named_address *named = named_address(samples, TS_NONE,
                                                   samples->kallsyms ? address
                                                   : module          ? module->start
                                                                     : 0);
    if (named->location == TS_NONE)
        named->location = name_kernel_address(samples, address);
    return named->location;
}

static uint32_t add_module(struct ts_samples *samples, const struct ts_mapped_file *file)
{
    enum { MOST_NOTED = 12 };
    struct ts_profile *profile = samples->profile;
    const char *path = file->member_path ?: file->path;
    g_autofree char *build_id = ts_build_id_text(&file->build_id);
    uint32_t module = ts_profile_module(profile, path, build_id);
    /* Two files of one path with no build-id: a program that was rebuilt while we recorded. */
    if (profile->modules.items[module].binary && file->binary && !file->build_id.size) {
        g_autofree char *numbered = g_strdup_printf("%s (%" PRIu32 ")", path, file->index);
        module = ts_profile_module(profile, numbered, NULL);
    }
    if (file->binary) {
        profile->modules.items[module].binary = file->binary;
        ts_source_prepare(file->binary);
    } else if (++samples->unread_files <= MOST_NOTED) {
        ts_profile_note(profile, "%s", file->problem);
    } else {
        ts_profile_note(profile, "Other files could not be read either. \"truestack report --by "
                                 "module\" lists every file with its share.");
    }
    return module;
}

static uint32_t module_of_file(struct ts_samples *samples, const struct ts_mapped_file *file)
{
    if (file->index >= samples->file_modules->len)
        g_array_set_size(samples->file_modules, file->index + 1);
    struct ts_file_module *known =
        &g_array_index(samples->file_modules, struct ts_file_module, file->index);
    if (!known->file)
        *known = (struct ts_file_module){file, add_module(samples, file)};
    return known->module;
}

void ts_samples_settle_modules(struct ts_samples *samples)
{
    for (guint i = 0; i < samples->file_modules->len; i++) {
        const struct ts_file_module *known =
            &g_array_index(samples->file_modules, struct ts_file_module, i);
        g_autofree char *damage = known->file ? ts_mapped_file_damage(known->file) : NULL;
        if (damage) {
            samples->profile->modules.items[known->module].binary = NULL;
            ts_profile_note(samples->profile, "%s", damage);
        }
    }
}

/* With no binary there is only the offset in the file to go by, and no function to group by. */
static uint32_t missing_location(struct ts_samples *samples, uint32_t module, uint64_t offset)
{
    struct ts_profile *profile = samples->profile;
    struct ts_named_address *named = named_address(samples, module, offset);
    if (named->location == TS_NONE) {
        if (profile->modules.items[module].binary)
            ts_profile_note(profile,
                            "%s is not the file that the program had mapped. Give the right one "
                            "under --sysroot.",
                            profile->modules.items[module].binary->path);
        g_autofree char *name =
            g_strdup_printf("%s+0x%" PRIx64, profile->modules.items[module].name, offset);
        named->location = ts_profile_named_location(profile, module, 0, TS_LOCATION_NATIVE, name);
    }
    return named->location;
}

static uint32_t jit_module(struct ts_samples *samples)
{
    return ts_profile_module(samples->profile, UNNAMED_JIT, NULL);
}

static uint32_t location_of_jit_name(struct ts_samples *samples, struct ts_jit_name *name)
{
    if (name->generation != samples->generation) {
        g_autofree char *text = ts_generated_name(name->text);
        name->generation = samples->generation;
        name->location = ts_profile_named_location(samples->profile, jit_module(samples), 0,
                                                   TS_LOCATION_JIT, text);
    }
    return name->location;
}

/* Until it has a name, code in a file that is no ELF is shown as that file. */
static uint32_t unnamed_location(struct ts_samples *samples, const struct ts_mapped_file *file,
                                 uint64_t address)
{
    struct ts_profile *profile = samples->profile;
    if (!file || ts_path_may_be_generated(file->path))
        return ts_profile_named_location(profile, jit_module(samples), address, TS_LOCATION_JIT,
                                         UNNAMED_JIT);
    uint32_t module = ts_profile_module(profile, file->path, NULL);
    g_autofree char *name = g_strdup_printf("[%s]", profile->modules.items[module].name);
    return ts_profile_named_location(profile, module, address, TS_LOCATION_JIT, name);
}

static uint32_t jit_location(struct ts_samples *samples, struct ts_jit_names *names,
                             const struct ts_mapped_file *file, uint64_t address)
{
    struct ts_jit_name *name = ts_jit_names_find(names, address);
    if (name)
        return location_of_jit_name(samples, name);

    /* Files' modules count up from 0, and these down from the other end. */
    struct ts_named_address wanted = {address, TS_NONE - 1 - ts_jit_names_number(names), TS_NONE};
    if (samples->unnamed->len >= MOST_UNNAMED_ADDRESSES &&
        ts_intern_find(&samples->named, &wanted, module) == TS_NONE)
        return unnamed_location(samples, file, 0);
    struct ts_named_address *named = named_address(samples, wanted.module, address);
    if (named->location == TS_NONE) {
        /* The address only keeps it apart from the others until it has a name. */
        named->location = unnamed_location(samples, file, samples->named.count);
        struct ts_unnamed_code code = {ts_jit_names_hold(names), address, named->location};
        g_array_append_val(samples->unnamed, code);
    }
    return named->location;
}

void ts_samples_name_late_code(struct ts_samples *samples)
{
    struct ts_profile *profile = samples->profile;
    g_autoptr(GHashTable) updated = g_hash_table_new(NULL, NULL);
    for (guint i = samples->unnamed->len; i-- > 0;) {
        struct ts_unnamed_code *code = &g_array_index(samples->unnamed, struct ts_unnamed_code, i);
        if (g_hash_table_add(updated, code->names))
            ts_jit_names_update(code->names);
        struct ts_jit_name *name = ts_jit_names_find(code->names, code->address);
        if (name) {
            uint32_t named = location_of_jit_name(samples, name);
            profile->locations.items[code->location].frame = profile->locations.items[named].frame;
            g_array_remove_index_fast(samples->unnamed, i);
        }
    }
}

uint32_t ts_samples_user_location(struct ts_samples *samples, struct ts_walker *walker,
                                  const struct ts_task *task, const struct ts_walked_frame *frame)
{
    if (frame->kind == TS_FRAME_TAIL_UNKNOWN)
        return ts_profile_marker(samples->profile, "[tail call]");
    if (frame->kind == TS_FRAME_EXCEPTION)
        return ts_profile_marker(samples->profile, "[exception]");
    if (frame->mapping == TS_NO_MAPPING)
        return ts_profile_marker(samples->profile, "[unknown]");

    const struct ts_module *module = ts_walker_module(walker, frame->mapping);
    uint64_t address = ts_walked_frame_inside(frame);
    if (module->jit)
        return task->jit_names ? jit_location(samples, task->jit_names, module->owner, address)
                               : unnamed_location(samples, module->owner, 0);
    uint32_t index = module_of_file(samples, module->owner);
    if (!module->code)
        return missing_location(samples, index, address - module->bias);
    return ts_profile_location(samples->profile, index, address - module->bias,
                               frame->kind == TS_FRAME_TAIL_CALLER ? TS_LOCATION_TAIL
                                                                   : TS_LOCATION_NATIVE);
}
