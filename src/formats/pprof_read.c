/* The tables of a pprof file may follow the samples that use them, and the samples are too many to
 * hold. So one pass gathers all that is not a sample, and a second takes a sample at a time. */
#include "core/base/reader.h"
#include "formats/input.h"
#include "formats/metadata.h"
#include "pprof.pb-c.h"
#include "profile/naming.h"
#include "symbols/binary.h"

#include <inttypes.h>

enum {
    MAX_FIELD_HEADER = 20,
    MAX_TABLE_BYTES = 1 << 28,
    MAX_UNPACKED_BYTES = 1 << 30,
    UNPACKED_PER_BYTE = 128, /* At worst, two bytes make a whole struct. */
    MAX_FIELDS = 1 << 24,
    MAX_SAMPLE_BYTES = 1 << 25,
    MAX_INLINED = 1024,
    MAX_THREADS = 1 << 20,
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

struct known_thread {
    const char *name, *process_name; /* In the string table. */
    uint32_t pid, tid;

    uint32_t index;
};

struct reader {
    struct ts_input *input;
    struct ts_profile *profile;
    struct ts_arena arena;
    ProtobufCAllocator allocator;
    const Pprof__Profile *tables;
    size_t value_index;
    id_table mappings, functions, locations;
    TS_INTERNED(struct known_thread) threads;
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
    size_t size =
        MIN((bytes->len + largest_sample + 16) * UNPACKED_PER_BYTE, MAX_UNPACKED_BYTES / 2);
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

/* A count of samples if there is one, since a time can be had from that and the period. */
static bool choose_value(struct reader *reader)
{
    const Pprof__Profile *tables = reader->tables;
    const char *asked = reader->input->options->event;
    const char *wanted[] = {asked, "samples", string_at(reader, tables->default_sample_type)};
    for (size_t w = !asked; w < (asked ? 1 : G_N_ELEMENTS(wanted)); w++)
        for (reader->value_index = 0; reader->value_index < tables->n_sample_type;
             reader->value_index++)
            if (g_str_equal(string_at(reader, tables->sample_type[reader->value_index]->type),
                            wanted[w]))
                return true;
    reader->value_index = tables->n_sample_type - 1;
    g_autoptr(GString) names = g_string_new(NULL);
    for (size_t i = 0; asked && i < MIN(tables->n_sample_type, 20); i++)
        g_string_append_printf(names, " %.40s", string_at(reader, tables->sample_type[i]->type));
    return !asked ||
           ts_input_fail(reader->input, "it has no event \"%s\", only:%s", asked, names->str);
}

static void read_run(struct reader *reader)
{
    static const char prefix[] = "#truestack ";
    const Pprof__Profile *tables = reader->tables;
    struct ts_profile *profile = reader->profile;
    struct ts_run *run = &profile->run;
    run->foreign = true;
    run->start_ns = (uint64_t)MAX(tables->time_nanos, 0);
    run->duration_ns = (uint64_t)MAX(tables->duration_nanos, 0);
    if (tables->period_type &&
        g_str_equal(string_at(reader, tables->period_type->unit), "nanoseconds")) {
        run->event = ts_profile_string(profile, string_at(reader, tables->period_type->type));
        run->period_ns = (uint64_t)MAX(tables->period, 0);
    }
    for (size_t i = 0; i < MIN(tables->n_comment, 2000); i++) {
        const char *comment = string_at(reader, tables->comment[i]);
        if (g_str_has_prefix(comment, prefix))
            ts_metadata_parse(profile, comment + strlen(prefix));
    }
    const Pprof__ValueType *type = tables->sample_type[reader->value_index];
    const char *name = string_at(reader, type->type), *unit = string_at(reader, type->unit);
    bool counted = g_str_equal(unit, "count") || !*unit;
    run->unit = ts_profile_string(profile, counted ? name : unit);
    if (!counted)
        run->event = ts_profile_string(profile, name);
    if (!g_str_equal(run->unit, "samples"))
        run->period_ns = 0;
}

static const struct by_id *find_id(struct reader *reader, id_table *table, uint64_t id,
                                   const char *complaint)
{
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
    struct known_thread thread = {.index = TS_NONE};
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
    }
    uint32_t index = ts_intern(&reader->threads, &thread, tid);
    if (reader->threads.items[index].index == TS_NONE)
        reader->threads.items[index].index = ts_profile_add_thread(
            reader->profile, thread.pid, thread.tid, thread.name, thread.process_name);
    if (index >= MAX_THREADS)
        ts_input_fail(reader->input, "it has more than the limit of a million threads");
    return reader->threads.items[index].index;
}

static bool add_sample(struct reader *reader, const Pprof__Sample *sample)
{
    if (!sample || sample->n_value != reader->tables->n_sample_type)
        return fail_damaged(reader->input, "a sample is malformed");
    int64_t weight = sample->value[reader->value_index];
    if (weight < 0)
        return ts_input_fail(reader->input, "it has negative values, so it is a difference; give "
                                            "the two profiles to \"truestack diff\"");
    size_t count = sample->n_location_id;
    uint32_t *stack = (uint32_t *)g_array_set_size(reader->stack, count)->data;
    for (size_t i = 0; i < count; i++) {
        const struct by_id *location =
            find_id(reader, &reader->locations, sample->location_id[i], "a location is missing");
        if (!location)
            return false;
        stack[count - 1 - i] = location->index;
    }
    return ts_add_stack(&reader->adder, thread_of(reader, sample), stack, count, (uint64_t)weight);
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
    struct reader reader = {input, profile, .stack = stack};
    ts_stack_adder_init(&reader.adder, profile, input);
    if (read_tables(&reader) && choose_value(&reader)) {
        read_run(&reader);
        read_locations(&reader);
        read_samples(&reader);
    }
    ts_stack_adder_deinit(&reader.adder);
    ts_intern_deinit(&reader.mappings.table);
    ts_intern_deinit(&reader.functions.table);
    ts_intern_deinit(&reader.locations.table);
    ts_intern_deinit(&reader.threads.table);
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
