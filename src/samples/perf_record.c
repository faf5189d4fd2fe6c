#include "samples/perf_record.h"

/* Every field is a whole number of these. */
enum { WORD = 8, BRANCH_WORDS = 3, BUILD_ID_ROOM = 20, PROTECTION_EXECUTE = 4 };

/* Linux 6.8 added this to enum perf_branch_sample_type. */
static const uint64_t BRANCH_COUNTERS = TS_BIT(19);

struct ts_perf_layout ts_perf_layout_of(const struct perf_event_attr *attr)
{
    return (struct ts_perf_layout){.sample_type = attr->sample_type,
                                   .read_format = attr->read_format,
                                   .branch_sample_type = attr->branch_sample_type,
                                   .user_registers = attr->sample_regs_user,
                                   .period = attr->freq ? 1 : attr->sample_period,
                                   .sample_id_all = attr->sample_id_all,
                                   .no_user_chain = attr->exclude_callchain_user,
                                   .big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__};
}

static struct ts_reader read_words(struct ts_reader *reader, uint64_t count, uint64_t words_each)
{
    /* No record is this long, and the product cannot overflow below it. */
    return ts_read_part(reader, count > UINT16_MAX ? UINT64_MAX : count * words_each * WORD);
}

/* Steps over a word for each of `fields` that `format` has. */
static void skip_fields(struct ts_reader *reader, uint64_t format, uint64_t fields)
{
    ts_read_bytes(reader, (uint64_t)__builtin_popcountll(format & fields) * WORD);
}

static void read_thread(struct ts_reader *reader, struct ts_perf_record *out)
{
    out->pid = (int32_t)ts_read(reader, 4);
    out->tid = (int32_t)ts_read(reader, 4);
}

static const uint64_t COUNT_TIMES = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;

/* A group has its times once, before the counts. A lone event has them after its value. */
static struct ts_reader read_counts(struct ts_reader *reader, uint64_t format)
{
    uint64_t each = PERF_FORMAT_ID | PERF_FORMAT_LOST;
    if (!(format & PERF_FORMAT_GROUP))
        return read_words(reader, 1, 1 + __builtin_popcountll(format & (each | COUNT_TIMES)));
    uint64_t count = ts_read(reader, WORD);
    skip_fields(reader, format, COUNT_TIMES);
    return read_words(reader, count, 1 + __builtin_popcountll(format & each));
}

bool ts_perf_next_count(const struct ts_perf_layout *layout, struct ts_reader *counts,
                        struct ts_perf_count *out)
{
    uint64_t format = layout->read_format;
    if (!ts_reader_left(counts))
        return false;
    out->value = ts_read(counts, WORD);
    if (!(format & PERF_FORMAT_GROUP))
        skip_fields(counts, format, COUNT_TIMES);
    out->id = format & PERF_FORMAT_ID ? ts_read(counts, WORD) : 0;
    skip_fields(counts, format, PERF_FORMAT_LOST);
    return true;
}

bool ts_perf_sample_is_deferred(const struct ts_perf_sample *sample, uint64_t *cookie)
{
    struct ts_reader chain = sample->chain;
    if (ts_reader_left(&chain) < 2 * WORD)
        return false;
    chain.at = chain.end - 2 * WORD;
    bool is_deferred = ts_read(&chain, WORD) == TS_PERF_CONTEXT_USER_DEFERRED;
    *cookie = ts_read(&chain, WORD);
    return is_deferred;
}

/* The fields that samples and the trailers of other records both have after their times. */
static void read_origin(struct ts_reader *reader, uint64_t fields, struct ts_perf_record *out)
{
    if (fields & PERF_SAMPLE_ID)
        out->id = ts_read(reader, WORD);
    skip_fields(reader, fields, PERF_SAMPLE_STREAM_ID);
    if (fields & PERF_SAMPLE_CPU) {
        out->cpu = (uint32_t)ts_read(reader, 4);
        ts_read_bytes(reader, 4);
    }
}

static void skip_branches(struct ts_reader *reader, uint64_t format)
{
    uint64_t count = ts_read(reader, WORD);
    skip_fields(reader, format, PERF_SAMPLE_BRANCH_HW_INDEX);
    read_words(reader, count, BRANCH_WORDS + !!(format & BRANCH_COUNTERS));
}

static void read_registers(struct ts_reader *reader, uint64_t mask, struct ts_perf_sample *out)
{
    uint64_t abi = ts_read(reader, WORD);
    if (abi == PERF_SAMPLE_REGS_ABI_NONE)
        return;
    out->word_size = abi == PERF_SAMPLE_REGS_ABI_32 ? 4 : 8;
    out->registers = read_words(reader, (uint64_t)__builtin_popcountll(mask), 1);
}

static void read_stack(struct ts_reader *reader, struct ts_perf_sample *out)
{
    uint64_t size = ts_read(reader, WORD);
    if (!size)
        return;
    struct ts_reader copy = ts_read_part(reader, size);
    uint64_t filled = ts_read(reader, WORD);
    out->stack = ts_read_part(&copy, filled < size ? filled : size);
}

/* The fields after the stack copy are of no use here. */
static void read_sample(struct ts_reader *reader, struct ts_perf_record *out)
{
    const struct ts_perf_layout *layout = out->layout;
    struct ts_perf_sample *sample = &out->sample;
    uint64_t type = layout->sample_type;

    if (type & PERF_SAMPLE_IDENTIFIER)
        out->id = ts_read(reader, WORD);
    if (type & PERF_SAMPLE_IP)
        sample->pc = ts_read(reader, WORD);
    if (type & PERF_SAMPLE_TID)
        read_thread(reader, out);
    if (type & PERF_SAMPLE_TIME)
        out->time = ts_read(reader, WORD);
    skip_fields(reader, type, PERF_SAMPLE_ADDR);
    read_origin(reader, type, out);
    sample->period = type & PERF_SAMPLE_PERIOD ? ts_read(reader, WORD) : layout->period;
    if (type & PERF_SAMPLE_READ)
        sample->counts = read_counts(reader, layout->read_format);
    if (type & PERF_SAMPLE_CALLCHAIN)
        sample->chain = read_words(reader, ts_read(reader, WORD), 1);
    if (type & PERF_SAMPLE_RAW)
        sample->raw = ts_read_part(reader, ts_read(reader, 4));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        skip_branches(reader, layout->branch_sample_type);
    if (type & PERF_SAMPLE_REGS_USER)
        read_registers(reader, layout->user_registers, sample);
    if (type & PERF_SAMPLE_STACK_USER)
        read_stack(reader, sample);
}

/* With sample_id_all, other records end with some of a sample's fields. */
static void read_trailer(struct ts_reader *reader, struct ts_perf_record *out)
{
    uint64_t fields = out->layout->sample_type &
                      (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID |
                       PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER);
    size_t size = (size_t)__builtin_popcountll(fields) * WORD;
    if (!out->layout->sample_id_all || size > ts_reader_left(reader))
        return;
    struct ts_reader trailer = ts_reader_of(reader->end - size, size, reader->big_endian);
    if (fields & PERF_SAMPLE_TID)
        read_thread(&trailer, out);
    if (fields & PERF_SAMPLE_TIME)
        out->time = ts_read(&trailer, WORD);
    read_origin(&trailer, fields, out);
    if (fields & PERF_SAMPLE_IDENTIFIER)
        out->id = ts_read(&trailer, WORD);
}

static void read_file_identity(struct ts_reader *reader, struct ts_perf_record *out)
{
    if (out->misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        uint64_t size = ts_read(reader, 1);
        ts_read_bytes(reader, 3);
        struct ts_reader room = ts_read_part(reader, BUILD_ID_ROOM);
        out->mapping.build_id = ts_read_part(&room, size);
    } else {
        out->mapping.major = (uint32_t)ts_read(reader, 4);
        out->mapping.minor = (uint32_t)ts_read(reader, 4);
        out->mapping.inode = ts_read(reader, WORD);
        ts_read_bytes(reader, WORD); /* The inode's generation. */
    }
}

static void read_mapping(struct ts_reader *reader, struct ts_perf_record *out)
{
    struct ts_perf_mapping *mapping = &out->mapping;
    read_thread(reader, out);
    mapping->start = ts_read(reader, WORD);
    mapping->size = ts_read(reader, WORD);
    mapping->offset = ts_read(reader, WORD);
    mapping->executable = !(out->misc & PERF_RECORD_MISC_MMAP_DATA);
    if (out->type == PERF_RECORD_MMAP2) {
        read_file_identity(reader, out);
        mapping->executable = ts_read(reader, 4) & PROTECTION_EXECUTE;
        ts_read_bytes(reader, 4); /* The flags. */
    }
    mapping->path = ts_read_string(reader);
    reader->failed |= !mapping->path;
}

static void read_task(struct ts_reader *reader, struct ts_perf_record *out)
{
    out->pid = (int32_t)ts_read(reader, 4);
    out->parent.pid = (int32_t)ts_read(reader, 4);
    out->tid = (int32_t)ts_read(reader, 4);
    out->parent.tid = (int32_t)ts_read(reader, 4);
}

bool ts_perf_record_parse(const struct ts_perf_layout *layout, const void *bytes, size_t size,
                          struct ts_perf_record *out)
{
    struct ts_reader reader = ts_reader_of(bytes, size, layout->big_endian);
    __builtin_memset(out, 0, sizeof *out);
    out->layout = layout;
    out->pid = out->tid = -1;
    out->type = (uint32_t)ts_read(&reader, 4);
    out->misc = (uint16_t)ts_read(&reader, 2);
    ts_read_bytes(&reader, 2);
    if (out->type != PERF_RECORD_SAMPLE)
        read_trailer(&reader, out);

    switch (out->type) {
    case PERF_RECORD_SAMPLE:
        read_sample(&reader, out);
        break;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        read_mapping(&reader, out);
        break;
    case PERF_RECORD_COMM:
        read_thread(&reader, out);
        out->name = ts_read_string(&reader);
        return out->name;
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        read_task(&reader, out);
        break;
    case TS_PERF_RECORD_CALLCHAIN_DEFERRED:
        out->deferred.cookie = ts_read(&reader, WORD);
        out->deferred.chain = read_words(&reader, ts_read(&reader, WORD), 1);
        break;
    case PERF_RECORD_LOST:
        ts_read_bytes(&reader, WORD); /* The event's id. */
        out->lost = ts_read(&reader, WORD);
        break;
    case PERF_RECORD_LOST_SAMPLES:
        out->lost = ts_read(&reader, WORD);
        break;
    default:
        break;
    }
    return !reader.failed;
}
