/* What perf.data says of its events and its machine. */
#include "formats/perf_data_private.h"

#include "symbols/binary.h"

#include <sys/utsname.h>

enum { WORD = 8, SECTION_SIZE = 16, RECORD_HEADER_SIZE = 8 };

enum feature {
    FEATURE_BUILD_IDS = 2,
    FEATURE_HOSTNAME = 3,
    FEATURE_RELEASE = 4,
    FEATURE_MACHINE = 6,
    FEATURE_COMMAND = 11,
    FEATURE_EVENT_NAMES = 12,
    FEATURE_DIRECTORY = 24,
};

enum header_record {
    RECORD_ATTRIBUTES = 64,
    RECORD_BUILD_ID = 67,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
};

enum {
    FLAG_INHERIT = 1, /* The numbers of bit fields in struct perf_event_attr. */
    FLAG_FREQUENCY = 10,
    FLAG_SAMPLE_ID_ALL = 18,
    FLAG_NO_USER_CHAIN = 22,
    UPDATE_NAME = 2,
    BUILD_ID_ROOM = 24,
    BUILD_ID_SIZE = 20,
    BUILD_ID_HAS_SIZE = 1 << 15, /* In the byte after the id. */
    NANOSECONDS = 1000000000,
};

/* Older kernels had fewer fields, and those that they lack are 0. */
static uint64_t field_at(struct ts_reader attributes, size_t offset, unsigned size)
{
    ts_read_bytes(&attributes, offset);
    return ts_read(&attributes, size);
}
#define FIELD(attributes, name)                                                                    \
    field_at(attributes, offsetof(struct perf_event_attr, name),                                   \
             sizeof((struct perf_event_attr *)NULL)->name)

/* The bit fields follow read_format. A big-endian compiler starts them at the top. */
static bool has_flag(struct ts_reader attributes, unsigned number)
{
    uint64_t flags =
        field_at(attributes, offsetof(struct perf_event_attr, read_format) + WORD, WORD);
    return flags & TS_BIT(attributes.big_endian ? 63 - number : number);
}

static void add_event(struct ts_perf_reader *reader, struct ts_reader attributes,
                      struct ts_reader ids)
{
    if (reader->events->len >= TS_PERF_MAX_EVENTS) {
        reader->damage = "it has more than 65,536 events";
        return;
    }
    struct ts_perf_event *event = g_new0(struct ts_perf_event, 1);
    uint64_t rate = FIELD(attributes, sample_period), config = FIELD(attributes, config);
    event->layout =
        (struct ts_perf_layout){.sample_type = FIELD(attributes, sample_type),
                                .read_format = FIELD(attributes, read_format),
                                .branch_sample_type = FIELD(attributes, branch_sample_type),
                                .user_registers = FIELD(attributes, sample_regs_user),
                                .sample_id_all = has_flag(attributes, FLAG_SAMPLE_ID_ALL),
                                .no_user_chain = has_flag(attributes, FLAG_NO_USER_CHAIN),
                                .big_endian = reader->big_endian};
    event->stack_size = (uint32_t)FIELD(attributes, sample_stack_user);
    event->type = FIELD(attributes, type);
    event->config = config;
    event->inherits = has_flag(attributes, FLAG_INHERIT);
    event->is_clock = event->type == PERF_TYPE_SOFTWARE &&
                      (config == PERF_COUNT_SW_CPU_CLOCK || config == PERF_COUNT_SW_TASK_CLOCK);
    /* The kernel keeps changing a period to meet a frequency, unless it is a clock's. */
    if (!has_flag(attributes, FLAG_FREQUENCY))
        event->period = rate;
    else if (event->is_clock && rate)
        event->period = NANOSECONDS / rate;
    event->layout.period = event->period ?: 1;
    event->metric = TS_NONE;
    g_ptr_array_add(reader->events, event);
    while (ts_reader_left(&ids) >= WORD) {
        struct ts_perf_id id = {ts_read(&ids, WORD), event};
        ts_intern(&reader->ids, &id, id);
    }
}

struct ts_perf_event *ts_perf_event_with_id(const struct ts_perf_reader *reader, uint64_t id)
{
    struct ts_perf_id wanted = {.id = id};
    uint32_t index = ts_intern_find(&reader->ids, &wanted, id);
    return index == TS_NONE ? NULL : reader->ids.items[index].event;
}

struct ts_perf_event *ts_perf_event_of(const struct ts_perf_reader *reader, uint32_t type,
                                       struct ts_reader body)
{
    if (reader->events->len <= 1)
        return reader->events->len ? reader->events->pdata[0] : NULL;
    /* perf sees to it that all events keep their id in one place. */
    struct ts_perf_event *first = reader->events->pdata[0];
    uint64_t fields = first->layout.sample_type;
    uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
    uint64_t after = PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
    if (fields & PERF_SAMPLE_IDENTIFIER)
        before = after = 0;
    else if (!(fields & PERF_SAMPLE_ID))
        return first;
    if (type == PERF_RECORD_SAMPLE)
        ts_read_bytes(&body, (size_t)__builtin_popcountll(fields & before) * WORD);
    else if (first->layout.sample_id_all)
        ts_read_bytes(&body, ts_reader_left(&body) -
                                 (size_t)(1 + __builtin_popcountll(fields & after)) * WORD);
    else
        return first;
    return ts_perf_event_with_id(reader, ts_read(&body, WORD)) ?: first;
}

/* A length, and then text that is padded to it. Never NULL. */
static const char *read_text(struct ts_reader *bytes)
{
    struct ts_reader padded = ts_read_part(bytes, ts_read(bytes, 4));
    return ts_read_string(&padded) ?: "";
}

static void read_build_ids(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    while (ts_reader_left(&bytes)) {
        ts_read_bytes(&bytes, 4); /* The type. */
        uint64_t misc = ts_read(&bytes, 2);
        struct ts_reader entry = ts_read_part(&bytes, ts_read(&bytes, 2) - RECORD_HEADER_SIZE);
        ts_read_bytes(&entry, 4); /* The machine. */
        const uint8_t *room = ts_read_bytes(&entry, BUILD_ID_ROOM);
        const char *path = ts_read_string(&entry);
        if (!room || !path)
            return;
        struct ts_build_id id = {.size = BUILD_ID_SIZE};
        if (misc & BUILD_ID_HAS_SIZE)
            id.size = MIN(room[BUILD_ID_SIZE], BUILD_ID_SIZE);
        memcpy(id.bytes, room, id.size);
        ts_samples_expect_file(reader->source.samples, path, &id);
    }
}

static void read_hostname(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    reader->same_host = !strcmp(read_text(&bytes), g_get_host_name());
}

static void read_release(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    struct utsname ours;
    if (reader->same_host && !uname(&ours) && !strcmp(read_text(&bytes), ours.release))
        ts_samples_recorded_here(reader->source.samples, reader->written_us);
}

/* How much of uname's word for a machine, such as armv7l or i686, one of the ABI's names covers. */
static size_t likeness(const struct ts_abi *abi, const char *machine)
{
    const char *names[] = {abi->name, abi->qemu, abi->triplet};
    size_t best = 0;
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        size_t length = strcspn(names[i], "-");
        if (!strncmp(machine, names[i], length))
            best = MAX(best, length);
    }
    return best;
}

static void read_machine(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    const char *machine = read_text(&bytes);
    const struct ts_abi *best = NULL;
    for (const struct ts_abi *const *abi = ts_abis; *abi; abi++)
        if ((*abi)->big_endian == reader->big_endian &&
            likeness(*abi, machine) > (best ? likeness(best, machine) : 0))
            best = *abi;
    ts_samples_set_machine(reader->source.samples, best);
    reader->profile->run.architecture =
        ts_profile_string(reader->profile, best ? best->name : machine);
}

static void read_command(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    g_autoptr(GString) command = g_string_new("");
    for (uint64_t count = ts_read(&bytes, 4); count && !bytes.failed; count--) {
        const char *word = read_text(&bytes);
        if (!strcmp(word, "--") && !g_str_has_suffix(command->str, " --"))
            g_string_truncate(command, 0); /* What came before was perf's own. */
        else
            g_string_append_printf(command, "%s%s", command->len ? " " : "", word);
    }
    reader->profile->run.command = ts_profile_string(reader->profile, command->str);
}

static void name_event(struct ts_perf_event *event, const char *name)
{
    if (event && name && !event->name)
        event->name = g_strdup(name);
}

static void read_event_names(struct ts_perf_reader *reader, struct ts_reader bytes)
{
    uint64_t count = ts_read(&bytes, 4), attributes_size = ts_read(&bytes, 4);
    for (guint i = 0; i < MIN(count, reader->events->len); i++) {
        ts_read_bytes(&bytes, attributes_size);
        uint64_t id_count = ts_read(&bytes, 4);
        name_event(reader->events->pdata[i], read_text(&bytes));
        ts_read_bytes(&bytes, id_count * WORD);
    }
}

static void read_directory(struct ts_perf_reader *reader, struct ts_reader bytes G_GNUC_UNUSED)
{
    reader->is_split = true;
}

static void read_feature(struct ts_perf_reader *reader, uint64_t feature, struct ts_reader bytes)
{
    static void (*const readers[])(struct ts_perf_reader *, struct ts_reader) = {
        [FEATURE_BUILD_IDS] = read_build_ids, [FEATURE_MACHINE] = read_machine,
        [FEATURE_COMMAND] = read_command,     [FEATURE_EVENT_NAMES] = read_event_names,
        [FEATURE_DIRECTORY] = read_directory, [FEATURE_HOSTNAME] = read_hostname,
        [FEATURE_RELEASE] = read_release,
    };
    /* Once samples are being unwound, other threads rely on what the features have said. */
    if (feature < G_N_ELEMENTS(readers) && readers[feature] && !bytes.failed && !reader->sampling)
        readers[feature](reader, bytes);
}

void ts_perf_read_header_record(struct ts_perf_reader *reader, uint32_t type,
                                struct ts_reader record)
{
    struct ts_reader body = record;
    ts_read_bytes(&body, RECORD_HEADER_SIZE);
    if (type == RECORD_BUILD_ID) {
        read_build_ids(reader, record);
    } else if (type == RECORD_ATTRIBUTES) {
        struct ts_reader attributes = ts_read_part(&body, FIELD(body, size) ?: PERF_ATTR_SIZE_VER0);
        add_event(reader, attributes, body);
    } else if (type == RECORD_FEATURE) {
        uint64_t feature = ts_read(&body, WORD);
        read_feature(reader, feature, body);
    } else if (type == RECORD_EVENT_UPDATE && ts_read(&body, WORD) == UPDATE_NAME) {
        struct ts_perf_event *event = ts_perf_event_with_id(reader, ts_read(&body, WORD));
        name_event(event, ts_read_string(&body));
    }
}

/* The part of `file` that the next offset and size in `table` stand for. */
static struct ts_reader read_section(struct ts_reader file, struct ts_reader *table)
{
    ts_read_bytes(&file, ts_read(table, WORD));
    struct ts_reader section = ts_read_part(&file, ts_read(table, WORD));
    section.failed |= table->failed;
    return section;
}

/* The set is an array of the recording machine's longs. Every file has a host name, which tells how
 * long those are. */
static uint64_t read_feature_set(struct ts_reader header)
{
    uint64_t set = ts_read(&header, WORD);
    return header.big_endian && !(set & TS_BIT(FEATURE_HOSTNAME)) ? set << 32 | set >> 32 : set;
}

static bool read_events(struct ts_perf_reader *reader, struct ts_reader file,
                        struct ts_reader table, uint64_t entry_size)
{
    if (entry_size < PERF_ATTR_SIZE_VER0 + SECTION_SIZE)
        return false;
    /* Each event has ids of its own, so together they fit in the file. */
    size_t id_bytes = 0;
    while (ts_reader_left(&table) && !reader->damage) {
        struct ts_reader attributes = ts_read_part(&table, entry_size - SECTION_SIZE);
        struct ts_reader ids = read_section(file, &table);
        id_bytes += ts_reader_left(&ids);
        if (ids.failed || id_bytes > ts_reader_left(&file))
            return false;
        add_event(reader, attributes, ids);
    }
    return reader->events->len;
}

bool ts_perf_read_file_header(struct ts_perf_reader *reader, struct ts_reader file,
                              struct ts_reader *records, GError **error)
{
    struct ts_reader header = file;
    ts_read_bytes(&header, 2 * WORD); /* The magic number and the header's size. */
    uint64_t entry_size = ts_read(&header, WORD);
    struct ts_reader events = read_section(file, &header);
    struct ts_reader rest = file;
    ts_read_bytes(&rest, ts_read(&header, WORD));
    uint64_t size = ts_read(&header, WORD);
    ts_read_bytes(&header, SECTION_SIZE); /* The types of events, which perf no longer writes. */
    if (header.failed || rest.failed || !read_events(reader, file, events, entry_size))
        return ts_fail(error,
                       "%s: the header of this perf.data is damaged or cut short. Copy or record "
                       "it again",
                       reader->path);

    /* perf writes the size when it ends, and the features after the records. */
    if (!size || size > ts_reader_left(&rest)) {
        *records = rest;
        ts_profile_note(reader->profile,
                        "%s %s, so the last samples may be missing, and binaries cannot be checked "
                        "against their build-ids.",
                        reader->path,
                        size ? "is truncated" : "is truncated: perf did not finish writing it");
        return true;
    }
    *records = ts_read_part(&rest, size);
    TS_EACH_BIT (feature, read_feature_set(header)) {
        struct ts_reader section = read_section(file, &rest);
        read_feature(reader, feature, section);
        if (section.failed)
            ts_profile_note(reader->profile,
                            "%s is truncated after its last sample. Binaries may not have been "
                            "checked against their build-ids.",
                            reader->path);
    }
    return true;
}
