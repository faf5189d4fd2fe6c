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

enum { LABELS = 5, BUFFER_BYTES = 1 << 17 };

struct pprof_column {
    const struct ts_metric *metric;
    const char *type, *unit;
    uint64_t factor;
    bool is_copy; /* The time that the column before stands for, which we do not read back. */
};

struct writer {
    const struct ts_profile *profile;
    gzFile file;
    GByteArray *packed;
    GHashTable *string_indices;
    GPtrArray *strings;
    GArray *columns; /* struct pprof_column */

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

/* Other tools expect a profile of time to have a column of samples and one of nanoseconds. */
static void add_columns(struct writer *writer, const struct ts_metric *metric, bool *has_samples)
{
    uint64_t period = ts_metric_period_ns(metric);
    bool timed = period && !g_str_equal(metric->name, TS_SAMPLES) &&
                 ts_column_sum(&metric->weights) <= TS_MAX_TOTAL / period;
    bool counted =
        g_str_has_prefix(metric->name, metric->unit) || g_str_equal(metric->unit, TS_SAMPLES);
    struct pprof_column column = {metric, metric->name, counted ? "count" : metric->unit, 1, false};
    if (g_str_equal(metric->name, "Ir"))
        column = (struct pprof_column){metric, "instructions", "count", 1, false};
    bool as_samples = timed && !*has_samples;
    if (as_samples)
        column.type = TS_SAMPLES;
    if (as_samples || !timed)
        g_array_append_val(writer->columns, column);
    column = (struct pprof_column){metric, metric->name, TS_NANOSECONDS, period, as_samples};
    if (timed)
        g_array_append_val(writer->columns, column);
    *has_samples |= as_samples;
}

static void choose_columns(struct writer *writer)
{
    const struct ts_profile *profile = writer->profile;
    bool has_samples = false;
    TS_EACH_METRIC (metric, profile)
        has_samples |= g_str_equal(metric->name, TS_SAMPLES);
    TS_EACH_METRIC (metric, profile)
        if (!metric->is_derived)
            add_columns(writer, metric, &has_samples);
    if (!writer->columns->len)
        add_columns(writer, ts_shown_metric(profile), &has_samples);
}

static const struct pprof_column *column_at(const struct writer *writer, unsigned index)
{
    return &g_array_index(writer->columns, struct pprof_column, index);
}

static void put_comments(struct writer *writer)
{
    g_autoptr(GPtrArray) lines = ts_metadata_lines(writer->profile);
    for (unsigned i = 0; i < writer->columns->len; i++) {
        const struct pprof_column *column = column_at(writer, i);
        if (!column->is_copy)
            g_ptr_array_add(lines, ts_metadata_column(i, column->metric,
                                                      column->factor > 1 ? column->unit
                                                                         : column->metric->unit));
    }
    g_autofree int64_t *comments = g_new(int64_t, lines->len);
    for (unsigned i = 0; i < lines->len; i++) {
        g_autofree char *comment = g_strconcat("#truestack ", lines->pdata[i], NULL);
        comments[i] = string_index(writer, comment);
    }
    Pprof__Profile part = PPROF__PROFILE__INIT;
    part.n_comment = lines->len;
    part.comment = comments;
    put(writer, &part);
}

static void put_header(struct writer *writer)
{
    const struct ts_profile *profile = writer->profile;
    const struct pprof_column *first = NULL, *last = NULL; /* Of the shown metric. */
    for (unsigned i = 0; i < writer->columns->len; i++) {
        const struct pprof_column *column = column_at(writer, i);
        Pprof__ValueType type = value_type(writer, column->type, column->unit);
        PUT_ONE(writer, sample_type, type);
        if (column->metric == ts_shown_metric(profile) || !i) {
            last = column;
            first = column->is_copy ? first : column;
        }
    }
    g_assert(first && last);
    bool is_timed = ts_metric_period_ns(last->metric);
    Pprof__ValueType period_type =
        value_type(writer, last->type, is_timed ? TS_NANOSECONDS : last->unit);
    Pprof__Profile part = PPROF__PROFILE__INIT;
    part.default_sample_type = string_index(writer, first->type);
    part.period_type = &period_type;
    part.period = (int64_t)MAX(last->metric->period, 1);
    part.time_nanos = (int64_t)profile->run.start_ns;
    part.duration_nanos = (int64_t)profile->run.duration_ns;
    part.truestack_slot_nanos = profile->slot_ns;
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
                     {"thread", thread->name, 0},
                     {"command", thread->command, 0}};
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

/* The log is sorted by node. */
static const struct ts_log_entry *first_entry(const struct ts_metric *metric, uint32_t node)
{
    uint32_t low = 0;
    for (uint32_t high = metric->log.count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (metric->log.items[middle].node < node)
            low = middle + 1;
        else
            high = middle;
    }
    return &metric->log.items[low];
}

static void add_times(GArray *times, unsigned index, const struct pprof_column *column,
                      uint32_t node)
{
    const struct ts_log_entry *end = column->metric->log.items + column->metric->log.count;
    unsigned start = times->len;
    g_array_append_vals(times, (uint64_t[]){index, 0}, 2);
    uint32_t slot = 0;
    for (const struct ts_log_entry *entry = first_entry(column->metric, node);
         entry < end && entry->node == node; slot = entry++->slot) {
        g_array_append_vals(times, (uint64_t[]){entry->slot - slot, entry->amount * column->factor},
                            2);
        g_array_index(times, uint64_t, start + 1)++;
    }
    if (times->len == start + 2)
        g_array_set_size(times, start);
}

static void put_sample(struct writer *writer, Pprof__Sample sample, uint32_t node, GArray *times)
{
    g_array_set_size(times, 0);
    for (unsigned i = 0; i < writer->columns->len; i++) {
        const struct pprof_column *column = column_at(writer, i);
        sample.value[i] = (int64_t)(ts_column_at(&column->metric->weights, node) * column->factor);
        if (sample.value[i] && column->metric->log.count && !column->is_copy)
            add_times(times, i, column, node);
    }
    sample.n_truestack_times = times->len;
    sample.truestack_times = (uint64_t *)times->data;
    PUT_ONE(writer, sample, sample);
}

static void put_samples(struct writer *writer)
{
    const struct ts_profile *profile = writer->profile;
    g_autofree bool *is_end = ts_stack_ends(profile, NULL);
    g_autofree uint32_t *order = ts_depth_first(profile, is_end);
    uint32_t max_depth;
    g_autofree uint32_t *depths = ts_node_depths(profile, &max_depth);
    g_autofree int64_t *values = g_new(int64_t, writer->columns->len);
    g_autoptr(GArray) times = g_array_new(FALSE, FALSE, sizeof(uint64_t));
    g_autofree uint64_t *ids = g_new(uint64_t, max_depth + 1); /* The root is last. */
    Pprof__Label labels[LABELS];
    Pprof__Sample sample = PPROF__SAMPLE__INIT;
    sample.label = (Pprof__Label *[]){&labels[0], &labels[1], &labels[2], &labels[3], &labels[4]};
    sample.value = values;
    sample.n_value = writer->columns->len;
    for (uint32_t i = 0; order[i] != TS_NONE; i++) {
        uint32_t node = order[i], location = profile->nodes.items[node].location;
        sample.location_id = &ids[max_depth - depths[node]];
        sample.n_location_id = depths[node];
        if (depths[node]) {
            if (!writer->location_ids[location])
                put_location(writer, location);
            sample.location_id[0] = writer->location_ids[location];
        } else {
            sample.n_label = label_thread(writer, ts_profile_thread(profile, location), labels);
        }
        if (!is_end[node])
            continue;
        put_sample(writer, sample, node, times);
        ts_progress("Writing stacks", i, profile->nodes.count);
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
    g_autoptr(GArray) columns = g_array_new(FALSE, FALSE, sizeof(struct pprof_column));
    struct writer writer = {profile,
                            file,
                            packed,
                            indices,
                            strings,
                            columns,
                            .location_ids = location_ids,
                            .function_ids = function_ids,
                            .mapping_ids = mapping_ids,
                            .mappings = mappings};
    string_index(&writer, "");
    choose_columns(&writer);
    put_header(&writer);
    put_comments(&writer);
    put_samples(&writer);
    put_mappings_and_strings(&writer);
    int status;
    gzerror(file, &status);
    return (gzclose(file) == Z_OK && status == Z_OK) || ts_fail(error, "%s", g_strerror(errno));
}
