/* The tables of a pprof file may follow the samples that use them, and the samples are too many to
 * hold. So one pass gathers all that is not a sample, and a second takes a sample at a time. */
#include "core/base/reader.h"
#include "formats/metadata.h"
#include "formats/readers.h"
#include "pprof.pb-c.h"
#include "profile/naming.h"
#include "profile/time_log.h"
#include "symbols/binary.h"

#include <inttypes.h>

enum {
    MAX_FIELD_HEADER = 20,
    MAX_TABLE_BYTES = 1 << 28,
    MAX_UNPACKED_BYTES = 1 << 29,
    UNPACKED_PER_BYTE = 128, /* At worst, two bytes make a whole struct. */
    MAX_FIELDS = 1 << 24,
    MAX_SAMPLE_BYTES = 1 << 25,
    MAX_INLINED = 1024,

    SAMPLE_FIELD = 2,
};

struct field {
    uint64_t number, size;
    size_t header_size;
    unsigned wire_type;
};

struct by_id {
    uint64_t id;

    uint32_t index;
    uint64_t bias; /* Of a mapping. */
};
typedef TS_INTERNED(struct by_id) id_table;

struct reader {
    struct ts_input *input;
    struct ts_profile *profile;
    struct ts_arena arena;
    ProtobufCAllocator allocator;
    const Pprof__Profile *tables;
    struct ts_metadata metadata;
    uint32_t metrics[2 * TS_MAX_METRICS]; /* By column. TS_NONE for one that is skipped. */
    bool is_bad[TS_MAX_METRICS];          /* By metric. */
    /* In another tool's file, the metrics of samples and of the time that they stand for. */
    uint32_t samples, time;
    id_table mappings, functions, locations;
    struct ts_thread_table threads;
    GArray *stack;
    struct ts_stack_adder adder;
};

static bool parse_field(const char *bytes, size_t size, struct field *out)
{
    struct ts_reader reader = ts_reader_of(bytes, size, false);
    uint64_t tag = ts_read_uleb(&reader);
    *out = (struct field){.number = tag >> 3, .wire_type = tag & 7};
    if (out->wire_type == PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED)
        out->size = ts_read_uleb(&reader);
    else if (out->wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        ts_read_uleb(&reader);
    else
        return false;
    out->header_size = size - ts_reader_left(&reader);
    return !reader.failed && out->number;
}

static bool fail_damaged(struct ts_input *input, const char *what)
{
    return ts_input_fail(input, "it is a damaged pprof file: %s", what);
}

/* Leaves the whole field in hand. False at the end of the file. */
static bool next_field(struct ts_input *input, struct field *out)
{
    size_t held = ts_input_fill(input, MAX_FIELD_HEADER);
    if (!held)
        return false;
    if (!parse_field(input->at, MIN(held, MAX_FIELD_HEADER), out))
        return fail_damaged(input, "a field is malformed");
    if (out->size > MAX_SAMPLE_BYTES)
        return ts_input_fail(input, "a field claims %" PRIu64 " bytes, over the limit of 32 MiB",
                             out->size);
    size_t size = out->header_size + (size_t)out->size;
    return ts_input_fill(input, size) >= size || fail_damaged(input, "it is cut short");
}

static void *take_from_arena(void *arena, size_t size)
{
    return ts_arena_take(arena, size, 1);
}

static void keep_in_arena(void *arena G_GNUC_UNUSED, void *memory G_GNUC_UNUSED)
{
}

static bool read_tables(struct reader *reader)
{
    struct ts_input *input = reader->input;
    g_autoptr(GByteArray) bytes = g_byte_array_new();
    uint64_t largest_sample = 0, count = 0;
    for (struct field field; next_field(input, &field);
         input->at += field.header_size + field.size) {
        if (field.number == SAMPLE_FIELD)
            largest_sample = MAX(largest_sample, field.size);
        else
            g_byte_array_append(bytes, (uint8_t *)input->at, field.header_size + field.size);
        if (++count > MAX_FIELDS || bytes->len > MAX_TABLE_BYTES)
            return ts_input_fail(input, "it has more than the limit of 16 million samples and "
                                        "table entries, or 256 MiB of tables");
    }
    if (input->error)
        return false;
    size_t size = MIN((bytes->len + largest_sample + 16) * UNPACKED_PER_BYTE, MAX_UNPACKED_BYTES);
    ts_arena_init(&reader->arena, g_malloc(size), size);
    reader->allocator = (ProtobufCAllocator){take_from_arena, keep_in_arena, &reader->arena};
    reader->tables = pprof__profile__unpack(&reader->allocator, bytes->len, bytes->data);
    if (!reader->tables)
        return reader->arena.exhausted
                   ? ts_input_fail(input, "its tables unpack to more than the limit of 512 MiB")
                   : fail_damaged(input, "its tables are malformed");
    return (reader->tables->n_sample_type && reader->tables->n_string_table) ||
           fail_damaged(input, "it has no sample types or no strings");
}

static const char *string_at(struct reader *reader, int64_t index)
{
    if ((uint64_t)index < reader->tables->n_string_table)
        return ts_input_spell(reader->input, reader->tables->string_table[index]);
    fail_damaged(reader->input, "a string is missing");
    return "";
}

static void read_run(struct reader *reader)
{
    enum { MAX_COMMENTS = 4096 };
    static const char prefix[] = "#truestack ";
    const Pprof__Profile *tables = reader->tables;
    struct ts_run *run = &reader->profile->run;
    run->foreign = true;
    run->start_ns = (uint64_t)CLAMP(tables->time_nanos, 0, (int64_t)TS_MAX_TOTAL);
    run->duration_ns = (uint64_t)CLAMP(tables->duration_nanos, 0, (int64_t)TS_MAX_TOTAL);
    for (size_t i = 0; i < MIN(tables->n_comment, MAX_COMMENTS); i++) {
        const char *comment = string_at(reader, tables->comment[i]);
        if (g_str_has_prefix(comment, prefix))
            ts_metadata_parse(&reader->metadata, reader->profile, comment + strlen(prefix));
    }
}

static uint32_t add_metric(struct reader *reader, size_t column)
{
    const Pprof__ValueType *type = reader->tables->sample_type[column];
    const struct ts_described_column *own = reader->metadata.columns;
    if (reader->metadata.version)
        return column < TS_MAX_METRICS && own[column].name
                   ? ts_input_add_metric(reader->input, reader->profile, own[column].name,
                                         own[column].unit, own[column].period)
                   : TS_NONE;
    const char *name = string_at(reader, type->type), *unit = string_at(reader, type->unit);
    bool counted = g_str_equal(unit, "count") || !*unit;
    return ts_input_add_metric(reader->input, reader->profile, *name ? name : TS_SAMPLES,
                               counted ? NULL : unit, 0);
}

/* Another tool's count of samples is shown first, as ours is. */
static void find_samples(struct reader *reader)
{
    const Pprof__Profile *tables = reader->tables;
    struct ts_profile *profile = reader->profile;
    const char *event =
        tables->period_type && tables->period > 0 &&
                g_str_equal(string_at(reader, tables->period_type->unit), TS_NANOSECONDS)
            ? string_at(reader, tables->period_type->type)
            : NULL;
    for (uint32_t i = 0; i < profile->metrics.count; i++) {
        struct ts_metric *metric = &profile->metrics.items[i];
        if (g_str_equal(metric->name, TS_SAMPLES) && g_str_equal(metric->unit, TS_SAMPLES)) {
            profile->shown = reader->samples = i;
            metric->period = event ? MIN((uint64_t)tables->period, TS_MAX_TOTAL) : 0;
        } else if (event && g_str_equal(metric->name, event)) {
            reader->time = i;
        }
    }
    if (reader->samples != TS_NONE && reader->time == TS_NONE && event && *event)
        profile->metrics.items[reader->samples].name = ts_profile_string(profile, event);
}

static bool read_metrics(struct reader *reader)
{
    const Pprof__Profile *tables = reader->tables;
    struct ts_profile *profile = reader->profile;
    if (tables->n_sample_type > G_N_ELEMENTS(reader->metrics))
        return ts_input_fail(reader->input, "it has more than the limit of 1,024 events");
    const char *usual = string_at(reader, tables->default_sample_type);
    bool found = false;
    for (size_t i = 0; i < tables->n_sample_type; i++) {
        reader->metrics[i] = add_metric(reader, i);
        if (reader->metrics[i] == TS_NONE || found)
            continue;
        profile->shown = reader->metrics[i];
        found = g_str_equal(string_at(reader, tables->sample_type[i]->type), usual);
    }
    if (!reader->metadata.version)
        find_samples(reader);
    return !reader->input->error &&
           (profile->metrics.count || fail_damaged(reader->input, "it describes no sample type"));
}

/* Samples and their time are one metric, if the one is always the other times the period. */
static void join_samples_and_time(struct reader *reader)
{
    struct ts_profile *profile = reader->profile;
    if (reader->samples == TS_NONE || reader->time == TS_NONE)
        return;
    struct ts_metric *samples = &profile->metrics.items[reader->samples];
    const struct ts_metric *time = &profile->metrics.items[reader->time];
    if (reader->is_bad[reader->time] || !g_str_equal(time->unit, TS_NANOSECONDS))
        return;
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        if (ts_column_at(&samples->weights, i) * samples->period != ts_column_at(&time->weights, i))
            return;
    samples->name = time->name;
    ts_profile_remove_metric(profile, reader->time);
    memmove(&reader->is_bad[reader->time], &reader->is_bad[reader->time + 1],
            profile->metrics.count - reader->time);
}

static const struct by_id *find_id(struct reader *reader, id_table *table, uint64_t id,
                                   const char *complaint)
{
    /* Most writers count from 1. */
    if (id - 1 < table->count && table->items[id - 1].id == id)
        return &table->items[id - 1];
    uint32_t index = ts_intern_find(table, &(struct by_id){.id = id}, id);
    if (index == TS_NONE)
        fail_damaged(reader->input, complaint);
    return index == TS_NONE ? NULL : &table->items[index];
}

/* We write each file's own addresses, in mappings that start at 0. Others write running ones. */
static void read_mapping(struct reader *reader, const Pprof__Mapping *mapping)
{
    enum { MAX_OPENED = 4096 };
    const char *path = string_at(reader, mapping->filename);
    struct by_id entry = {mapping->id, TS_NONE, mapping->memory_start - mapping->file_offset};
    if (*path)
        entry.index =
            ts_profile_module(reader->profile, path, string_at(reader, mapping->build_id));
    if (*path && mapping->memory_start && reader->mappings.count < MAX_OPENED) {
        g_autoptr(ts_binary) binary = ts_profile_find_binary(reader->profile, entry.index,
                                                             reader->input->options->sysroot, NULL);
        uint64_t bias;
        if (binary && ts_binary_bias(binary, mapping->memory_start,
                                     mapping->memory_limit - mapping->memory_start,
                                     mapping->file_offset, &bias))
            entry.bias = bias;
    }
    ts_intern(&reader->mappings, &entry, id);
}

/* A function of the file's, as used in one module. */
struct function_use {
    uint32_t entry, module;

    uint32_t function;
};
typedef TS_INTERNED(struct function_use) function_uses;

static uint32_t function_in(struct reader *reader, function_uses *uses, uint32_t entry,
                            uint32_t module)
{
    struct function_use use = {entry, module, TS_NONE};
    uint32_t index = ts_intern(uses, &use, module);
    if (uses->items[index].function == TS_NONE) {
        const Pprof__Function *function = reader->tables->function[entry];
        const char *name =
            string_at(reader, function->name ? function->name : function->system_name);
        uses->items[index].function = ts_profile_function(
            reader->profile, module, *name ? name : "[unknown]",
            string_at(reader, function->filename), (uint32_t)function->start_line);
    }
    return uses->items[index].function;
}

static uint32_t read_frames(struct reader *reader, function_uses *uses,
                            const Pprof__Location *message, uint32_t module)
{
    struct ts_profile *profile = reader->profile;
    uint32_t frame = TS_NONE;
    if (message->n_line > MAX_INLINED)
        ts_input_fail(reader->input, "a location has more than the limit of 1,024 inlined frames");
    for (size_t i = message->n_line; i-- && !reader->input->error;) {
        const Pprof__Line *line = message->line[i];
        const struct by_id *entry =
            find_id(reader, &reader->functions, line->function_id, "a function is missing");
        if (!entry)
            break;
        uint32_t function = function_in(reader, uses, entry->index, module);
        const char *file =
            line->truestack_filename
                ? ts_profile_string(profile, string_at(reader, line->truestack_filename))
                : profile->functions.items[function].file;
        frame = ts_profile_frame(profile, frame, function, file, (uint32_t)line->line);
    }
    return frame;
}

static void read_location(struct reader *reader, function_uses *uses,
                          const Pprof__Location *message)
{
    struct ts_profile *profile = reader->profile;
    const struct by_id *mapping =
        message->mapping_id
            ? find_id(reader, &reader->mappings, message->mapping_id, "a mapping is missing")
            : NULL;
    struct ts_location location = {
        .address =
            mapping && message->address ? message->address - mapping->bias : message->address,
        .module = mapping ? mapping->index : TS_NONE,
        .kind = ts_kind_called(string_at(reader, message->truestack_kind)),
    };
    location.frame = read_frames(reader, uses, message, location.module);
    if (location.module != TS_NONE &&
        g_str_has_prefix(profile->modules.items[location.module].path, "[kernel"))
        location.kind = TS_LOCATION_KERNEL;
    if (location.frame != TS_NONE) {
        uint32_t function = profile->frames.items[location.frame].function;
        location.kind = ts_kind_of_name(profile->functions.items[function].name, location.kind);
    }
    struct by_id entry = {message->id, ts_intern(&profile->locations, &location, frame), 0};
    ts_intern(&reader->locations, &entry, id);
}

static void read_locations(struct reader *reader)
{
    const Pprof__Profile *tables = reader->tables;
    function_uses uses = {0};
    for (size_t i = 0; i < tables->n_mapping; i++)
        read_mapping(reader, tables->mapping[i]);
    for (size_t i = 0; i < tables->n_function; i++)
        ts_intern(&reader->functions, (&(struct by_id){tables->function[i]->id, i, 0}), id);
    for (size_t i = 0; i < tables->n_location && !reader->input->error; i++)
        read_location(reader, &uses, tables->location[i]);
    ts_intern_deinit(&uses.table);
}

static uint32_t thread_of(struct reader *reader, const Pprof__Sample *sample)
{
    struct ts_thread_key thread = {0};
    for (size_t i = 0; i < sample->n_label; i++) {
        const Pprof__Label *label = sample->label[i];
        const char *key = string_at(reader, label->key);
        if (g_str_equal(key, "pid"))
            thread.pid = (uint32_t)label->num;
        else if (g_str_equal(key, "tid"))
            thread.tid = (uint32_t)label->num;
        else if (g_str_equal(key, "thread"))
            thread.name = string_at(reader, label->str);
        else if (g_str_equal(key, "process"))
            thread.process_name = string_at(reader, label->str);
        else if (g_str_equal(key, "command"))
            thread.command = string_at(reader, label->str);
    }
    return ts_input_thread(reader->input, &reader->threads, reader->profile, thread);
}

static bool add_times(struct reader *reader, const Pprof__Sample *sample, uint32_t node)
{
    const uint64_t *times = sample->truestack_times, slot_ns = reader->tables->truestack_slot_nanos;
    size_t count = sample->n_truestack_times, at = 0;
    if (count && (!slot_ns || slot_ns > TS_MAX_TOTAL / TS_MAX_LOG_SLOTS))
        return false;
    for (uint64_t least_column = 0; at + 2 <= count;) {
        uint64_t column = times[at++], entries = times[at++], slot = 0;
        if (column < least_column || column >= sample->n_value || entries > (count - at) / 2 ||
            reader->metrics[column] == TS_NONE || reader->is_bad[reader->metrics[column]])
            return false;
        least_column = column + 1;
        ts_log_widen(reader->profile, slot_ns);
        for (uint64_t left = (uint64_t)sample->value[column]; entries--; at += 2) {
            if (times[at] >= TS_MAX_LOG_SLOTS - slot || times[at + 1] > left)
                return false;
            slot += times[at];
            left -= times[at + 1];
            ts_log_add(reader->profile, node, reader->metrics[column], slot * slot_ns,
                       times[at + 1]);
        }
    }
    return at == count;
}

static bool add_values(struct reader *reader, const Pprof__Sample *sample, uint32_t node)
{
    for (size_t i = 0; i < sample->n_value; i++) {
        uint32_t metric = reader->metrics[i];
        if (metric == TS_NONE)
            continue;
        reader->is_bad[metric] |= sample->value[i] < 0;
        if (reader->is_bad[metric])
            continue;
        if (!ts_count_amount(&reader->adder, metric, (uint64_t)sample->value[i]))
            return false;
        ts_column_add(&reader->profile->metrics.items[metric].weights, node,
                      (uint64_t)sample->value[i]);
    }
    return add_times(reader, sample, node) ||
           fail_damaged(reader->input, "a sample's times are malformed");
}

static bool add_sample(struct reader *reader, const Pprof__Sample *sample)
{
    if (!sample || sample->n_value != reader->tables->n_sample_type)
        return fail_damaged(reader->input, "a sample is malformed");
    size_t count = sample->n_location_id;
    uint32_t *stack = (uint32_t *)g_array_set_size(reader->stack, count)->data;
    for (size_t i = 0; i < count; i++) {
        const struct by_id *location =
            find_id(reader, &reader->locations, sample->location_id[i], "a location is missing");
        if (!location)
            return false;
        stack[count - 1 - i] = location->index;
    }
    uint32_t node = ts_add_stack(&reader->adder, thread_of(reader, sample), stack, count);
    return node != TS_NONE && add_values(reader, sample, node);
}

static void read_samples(struct reader *reader)
{
    struct ts_input *input = reader->input;
    size_t tables_end = reader->arena.used;
    ts_input_rewind(input);
    for (struct field field; next_field(input, &field);) {
        const uint8_t *bytes = (uint8_t *)input->at + field.header_size;
        input->at += field.header_size + field.size;
        if (field.number == SAMPLE_FIELD)
            add_sample(reader,
                       pprof__sample__unpack(&reader->allocator, (size_t)field.size, bytes));
        reader->arena.used = tables_end;
    }
}

static void read_pprof(struct ts_input *input, struct ts_profile *profile)
{
    g_autoptr(GArray) stack = g_array_new(FALSE, FALSE, sizeof(uint32_t));
    struct reader reader = {input, profile, .samples = TS_NONE, .time = TS_NONE, .stack = stack};
    ts_stack_adder_init(&reader.adder, profile, input);
    if (read_tables(&reader))
        read_run(&reader);
    if (!input->error && read_metrics(&reader)) {
        read_locations(&reader);
        read_samples(&reader);
        join_samples_and_time(&reader);
        ts_input_drop_metrics(input, profile, reader.is_bad);
        ts_metadata_upgrade(&reader.metadata, profile);
    }
    ts_stack_adder_deinit(&reader.adder);
    ts_intern_deinit(&reader.mappings.table);
    ts_intern_deinit(&reader.functions.table);
    ts_intern_deinit(&reader.locations.table);
    ts_intern_deinit(&reader.threads.known.table);
    g_free(reader.arena.base);
}

/* There is no magic number. It starts with a field of a Profile, and has bytes that text has not:
 * every table entry starts with 8, the tag of a number in field 1. */
static bool recognize(const char *head, size_t size)
{
    struct field field;
    if (!parse_field(head, size, &field) || field.number > 15)
        return false;
    const ProtobufCFieldDescriptor *known =
        protobuf_c_message_descriptor_get_field(&pprof__profile__descriptor, field.number);
    bool is_number = !known || known->type == PROTOBUF_C_TYPE_INT64;
    bool is_zero_text = memchr(head, '\0', size);
    if (field.wire_type == PROTOBUF_C_WIRE_TYPE_VARINT)
        return is_number && (is_zero_text || memmem(head, size, "\x04\x08", 2));
    return is_zero_text || (size > field.header_size && g_ascii_iscntrl(head[field.header_size]) &&
                            memchr(head, '\b', size));
}

const struct ts_reader_format ts_pprof_reader = {recognize, read_pprof};
