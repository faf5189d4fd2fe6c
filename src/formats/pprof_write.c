/* Protocol buffers that follow one another are read as one, so each sample is packed as a Profile
 * of its own, and the tables as the last. */
#include "base/progress.h"
#include "formats/metadata.h"
#include "formats/writers.h"
#include "pprof.pb-c.h"
#include "profile/preorder.h"

#include <errno.h>
#include <unistd.h>
#include <zlib.h>

enum { LABELS = 4, BUFFER_BYTES = 1 << 17 };

struct writer {
    const struct ts_profile *profile;
    gzFile file;
    GByteArray *packed;
    GHashTable *string_indices;
    GPtrArray *strings;
    size_t value_count;

    /* From our indices to the file's ids. Only what is used is written, and its ids count up from 1
     * with no gaps, which Parca demands. */
    uint32_t *location_ids, *function_ids, *mapping_ids;
    uint32_t location_count, function_count, mapping_count;
    Pprof__Mapping *mappings; /* By id, less one. */
};

static int64_t string_index(struct writer *writer, const char *text)
{
    void *index;
    if (!g_hash_table_lookup_extended(writer->string_indices, text, NULL, &index)) {
        index = GUINT_TO_POINTER(writer->strings->len);
        g_ptr_array_add(writer->strings, g_utf8_make_valid(text, -1));
        g_hash_table_insert(writer->string_indices, g_strdup(text), index);
    }
    return GPOINTER_TO_UINT(index);
}

static void put(struct writer *writer, const Pprof__Profile *part)
{
    g_byte_array_set_size(writer->packed, pprof__profile__get_packed_size(part));
    gzwrite(writer->file, writer->packed->data, pprof__profile__pack(part, writer->packed->data));
}

#define PUT_ONE(writer, field, message)                                                            \
    do {                                                                                           \
        Pprof__Profile part = PPROF__PROFILE__INIT;                                                \
        __typeof__(message) *item = &(message);                                                    \
        part.n_##field = 1;                                                                        \
        part.field = &item;                                                                        \
        put(writer, &part);                                                                        \
    } while (0)

static Pprof__ValueType value_type(struct writer *writer, const char *type, const char *unit)
{
    Pprof__ValueType message = PPROF__VALUE_TYPE__INIT;
    message.type = string_index(writer, type);
    message.unit = string_index(writer, unit);
    return message;
}

static void put_header(struct writer *writer)
{
    const struct ts_run *run = &writer->profile->run;
    bool measured = g_str_equal(run->unit, "nanoseconds") || g_str_equal(run->unit, "bytes");
    Pprof__ValueType types[] = {
        measured ? value_type(writer, run->event, run->unit)
                 : value_type(writer, run->unit, "count"),
        value_type(writer, g_str_equal(run->event, "wall") ? "wall" : "cpu", "nanoseconds"),
    };
    bool timed = run->period_ns && ts_profile_total(writer->profile) <= INT64_MAX / run->period_ns;
    g_autoptr(GPtrArray) lines = ts_metadata_lines(writer->profile);
    g_autofree int64_t *comments = g_new(int64_t, lines->len);
    for (unsigned i = 0; i < lines->len; i++) {
        g_autofree char *comment = g_strconcat("#truestack ", lines->pdata[i], NULL);
        comments[i] = string_index(writer, comment);
    }
    Pprof__Profile part = PPROF__PROFILE__INIT;
    part.n_sample_type = writer->value_count = timed ? 2 : 1;
    part.sample_type = (Pprof__ValueType *[]){&types[0], &types[1]};
    part.default_sample_type = types[0].type;
    part.period_type = &types[timed];
    part.period = timed ? (int64_t)run->period_ns : 1;
    part.time_nanos = (int64_t)run->start_ns;
    part.duration_nanos = (int64_t)run->duration_ns;
    part.n_comment = lines->len;
    part.comment = comments;
    put(writer, &part);
}

static uint64_t function_id(struct writer *writer, uint32_t index)
{
    if (!writer->function_ids[index]) {
        const struct ts_profile_function *function = &writer->profile->functions.items[index];
        Pprof__Function message = PPROF__FUNCTION__INIT;
        message.id = writer->function_ids[index] = ++writer->function_count;
        message.name = string_index(writer, function->name);
        message.filename = string_index(writer, function->file);
        message.start_line = function->line;
        PUT_ONE(writer, function, message);
    }
    return writer->function_ids[index];
}

static uint64_t mapping_id(struct writer *writer, const struct ts_location *location)
{
    if (location->module == TS_NONE)
        return 0;
    uint32_t *id = &writer->mapping_ids[location->module];
    if (!*id)
        *id = ++writer->mapping_count;
    Pprof__Mapping *mapping = &writer->mappings[*id - 1];
    if (!mapping->id) {
        const struct ts_profile_module *module = &writer->profile->modules.items[location->module];
        pprof__mapping__init(mapping);
        mapping->id = *id;
        mapping->filename = string_index(writer, module->path);
        mapping->build_id = string_index(writer, module->build_id);
        /* These tell other tools not to look for the binary and name the addresses again. */
        mapping->has_functions = mapping->has_filenames = true;
        mapping->has_line_numbers = mapping->has_inline_frames = true;
    }
    mapping->memory_limit = MAX(mapping->memory_limit, location->address + 1);
    return mapping->id;
}

static void put_location(struct writer *writer, uint32_t index)
{
    const struct ts_profile *profile = writer->profile;
    const struct ts_location *location = &profile->locations.items[index];
    const struct ts_profile_frame *frame = ts_location_frame(profile, index);
    Pprof__Location message = PPROF__LOCATION__INIT;
    g_autofree Pprof__Line *lines = g_new(Pprof__Line, frame->depth + 1);
    g_autofree Pprof__Line **pointers = message.line = g_new(Pprof__Line *, frame->depth + 1);
    for (; frame; frame = ts_outer_frame(profile, frame), message.n_line++) {
        Pprof__Line *line = pointers[message.n_line] = &lines[message.n_line];
        pprof__line__init(line);
        line->function_id = function_id(writer, frame->function);
        line->line = frame->line;
        if (frame->file != profile->functions.items[frame->function].file)
            line->truestack_filename = string_index(writer, frame->file);
    }
    message.id = writer->location_ids[index] = ++writer->location_count;
    message.mapping_id = mapping_id(writer, location);
    message.address = location->address;
    if (location->kind != TS_LOCATION_NATIVE)
        message.truestack_kind = string_index(writer, ts_location_kind_names[location->kind]);
    PUT_ONE(writer, location, message);
}

static size_t label_thread(struct writer *writer, const struct ts_profile_thread *thread,
                           Pprof__Label *labels)
{
    const struct {
        const char *key, *text;
        uint32_t number;
    } all[LABELS] = {{"pid", "", thread->pid},
                     {"tid", "", thread->tid},
                     {"process", thread->process_name, 0},
                     {"thread", thread->name, 0}};
    size_t count = 0;
    for (size_t i = 0; i < LABELS; i++) {
        if (!all[i].number && !*all[i].text)
            continue;
        pprof__label__init(&labels[count]);
        labels[count].key = string_index(writer, all[i].key);
        labels[count].str = string_index(writer, all[i].text);
        labels[count++].num = all[i].number;
    }
    return count;
}

static void put_samples(struct writer *writer)
{
    const struct ts_profile *profile = writer->profile;
    g_auto(ts_preorder) tree = ts_preorder_of(profile);
    g_autofree uint64_t *ids = g_new(uint64_t, tree.max_depth + 1); /* The root is last. */
    Pprof__Label labels[LABELS];
    Pprof__Sample sample = PPROF__SAMPLE__INIT;
    sample.label = (Pprof__Label *[]){&labels[0], &labels[1], &labels[2], &labels[3]};
    sample.value = (int64_t[2]){0};
    sample.n_value = writer->value_count;
    for (uint32_t i = 0; i < tree.count; i++) {
        const struct ts_context *context = &tree.contexts[i];
        sample.location_id = &ids[tree.max_depth - context->depth];
        sample.n_location_id = context->depth;
        if (context->depth) {
            if (!writer->location_ids[context->location])
                put_location(writer, context->location);
            sample.location_id[0] = writer->location_ids[context->location];
        } else {
            sample.n_label =
                label_thread(writer, ts_profile_thread(profile, context->location), labels);
        }
        if (!context->self)
            continue;
        sample.value[0] = (int64_t)context->self;
        sample.value[1] = (int64_t)(context->self * profile->run.period_ns);
        PUT_ONE(writer, sample, sample);
        ts_progress("Writing stacks", i, tree.count);
    }
}

static void put_mappings_and_strings(struct writer *writer)
{
    for (uint32_t i = 0; i < writer->mapping_count; i++)
        PUT_ONE(writer, mapping, writer->mappings[i]);
    Pprof__Profile part = PPROF__PROFILE__INIT;
    part.n_string_table = writer->strings->len;
    part.string_table = (char **)writer->strings->pdata;
    put(writer, &part);
}

bool ts_write_pprof(const struct ts_profile *profile,
                    const struct ts_write_options *options G_GNUC_UNUSED, FILE *out, GError **error)
{
    gzFile file = gzdopen(dup(fileno(out)), "wb1");
    if (!file)
        return ts_fail(error, "%s", g_strerror(errno));
    gzbuffer(file, BUFFER_BYTES);
    g_autoptr(GByteArray) packed = g_byte_array_new();
    g_autoptr(GHashTable) indices = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    g_autoptr(GPtrArray) strings = g_ptr_array_new_with_free_func(g_free);
    g_autofree uint32_t *location_ids = g_new0(uint32_t, profile->locations.count);
    g_autofree Pprof__Mapping *mappings = g_new0(Pprof__Mapping, profile->modules.count);
    g_autofree uint32_t *function_ids = g_new0(uint32_t, profile->functions.count);
    g_autofree uint32_t *mapping_ids = g_new0(uint32_t, profile->modules.count);
    struct writer writer = {profile,
                            file,
                            packed,
                            indices,
                            strings,
                            .location_ids = location_ids,
                            .function_ids = function_ids,
                            .mapping_ids = mapping_ids,
                            .mappings = mappings};
    string_index(&writer, "");
    put_header(&writer);
    put_samples(&writer);
    put_mappings_and_strings(&writer);
    int status;
    gzerror(file, &status);
    return (gzclose(file) == Z_OK && status == Z_OK) || ts_fail(error, "%s", g_strerror(errno));
}
