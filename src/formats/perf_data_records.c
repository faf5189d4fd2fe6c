/* The records of perf.data: out of the file, the pipe or the decompressor, and into time order. */
#include "formats/perf_data_private.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zstd.h>

enum {
    HEADER_SIZE = 8,
    WORD = 8,
    KEPT_PAGES_SIZE = 48 << 20, /* Of mapped files, behind the reader. */
    SLICES_SIZE = 8 << 20,      /* Of mapped files, read in one turn of them all. */
    SMALLEST_SLICE = 128 << 10,

    /* Past either of these, the earliest records go on before their round has ended. */
    MOST_WAITING_RECORDS = 1 << 18,
    MOST_HELD_BYTES = 112 << 20,
    /* Each real record has a time of its own, which no compressor gets into less than a byte. */
    FREE_INFLATED_RECORDS = 1 << 16,
};

/* perf's own types of record. */
enum {
    FIRST_OWN_RECORD = 64,
    RECORD_TRACING_DATA = 66,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXILIARY_TRACE = 71,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED_PADDED = 83,
};

static const uint64_t USEFUL_RECORDS = TS_BIT(PERF_RECORD_SAMPLE) | TS_BIT(PERF_RECORD_MMAP) |
                                       TS_BIT(PERF_RECORD_MMAP2) | TS_BIT(PERF_RECORD_COMM) |
                                       TS_BIT(PERF_RECORD_FORK) | TS_BIT(PERF_RECORD_EXIT) |
                                       TS_BIT(PERF_RECORD_LOST) | TS_BIT(PERF_RECORD_LOST_SAMPLES) |
                                       TS_BIT(TS_PERF_RECORD_CALLCHAIN_DEFERRED);

/* Bytes on their way to becoming records. */
struct record_stream {
    struct ts_perf_block *block; /* NULL in a mapped file. */
    size_t taken, filled;        /* Of the block. */
    uint64_t to_skip;            /* What is left of the data that follows some records. */
};

/* A pipe, a file, or one of the files that perf record --threads writes. */
struct record_input {
    struct ts_perf_reader *reader;
    GBytes *file;             /* NULL for a pipe. */
    int descriptor;           /* Of a pipe. */
    struct ts_reader records; /* Those that are left. */
    const uint8_t *kept_from; /* The pages before this have been given back. */
    bool ended;

    struct record_stream plain, inflated;
    ZSTD_DCtx *decompressor;
    uint64_t compressed_bytes, inflated_records;
    uint64_t latest, round_end; /* The latest time so far, and as of the last round's end. */
};

static bool use_earliest(struct ts_perf_reader *reader, uint64_t until)
{
    struct ts_perf_record record;
    void *block;
    if (!ts_record_queue_pop(reader->queue, until, &record, &block))
        return false;
    ts_perf_use_record(reader, &record, block);
    return true;
}

static void take_kernel_record(struct record_input *input, uint32_t type, struct ts_reader bytes,
                               struct ts_perf_block *block)
{
    struct ts_perf_reader *reader = input->reader;
    struct ts_reader body = bytes;
    struct ts_perf_record record;
    ts_read_bytes(&body, HEADER_SIZE);
    struct ts_perf_event *event = ts_perf_event_of(reader, type, body);
    if (!event ||
        !ts_perf_record_parse(&event->layout, bytes.at, ts_reader_left(&bytes), &record)) {
        reader->malformed++;
        return;
    }
    if (block)
        block->references++;
    if (!record.time || record.time == UINT64_MAX) {
        ts_perf_use_record(reader, &record, block);
        return;
    }
    ts_record_queue_push(reader->queue, &record, block);
    input->latest = MAX(input->latest, record.time);
    while ((ts_record_queue_length(reader->queue) > MOST_WAITING_RECORDS ||
            reader->held_bytes > MOST_HELD_BYTES + reader->inputs->len * sizeof *block) &&
           use_earliest(reader, UINT64_MAX)) {}
}

/* perf has now read every ring of this input once more, so nothing can come from before the last
 * round's end. */
static void finish_round(struct record_input *input)
{
    const GPtrArray *inputs = input->reader->inputs;
    uint64_t until = input->round_end;
    for (guint i = 0; i < inputs->len; i++) {
        const struct record_input *other = inputs->pdata[i];
        until = other->ended ? until : MIN(until, other->round_end);
    }
    while (use_earliest(input->reader, until)) {}
    input->round_end = input->latest;
}

static void inflate(struct record_input *input, struct ts_reader compressed);

static void take_record(struct record_input *input, struct record_stream *stream, uint32_t type,
                        struct ts_reader bytes)
{
    struct ts_perf_reader *reader = input->reader;
    struct ts_reader body = bytes;
    ts_read_bytes(&body, HEADER_SIZE);
    if (type < FIRST_OWN_RECORD) {
        if (USEFUL_RECORDS & TS_BIT(type))
            take_kernel_record(input, type, bytes, stream->block);
    } else if (type == RECORD_FINISHED_ROUND) {
        finish_round(input);
    } else if (type == RECORD_TRACING_DATA || type == RECORD_AUXILIARY_TRACE) {
        stream->to_skip = ts_read(&body, type == RECORD_TRACING_DATA ? 4 : WORD);
    } else if (type != RECORD_COMPRESSED && type != RECORD_COMPRESSED_PADDED) {
        ts_perf_read_header_record(reader, type, bytes);
    } else if (stream == &input->inflated) {
        reader->damage = "it has compressed records inside compressed records";
    } else {
        inflate(input,
                type == RECORD_COMPRESSED ? body : ts_read_part(&body, ts_read(&body, WORD)));
    }
}

/* Takes the whole records among `bytes`, and returns how many bytes those were. */
static size_t take_records(struct record_input *input, struct record_stream *stream,
                           const uint8_t *bytes, size_t size)
{
    struct ts_perf_reader *reader = input->reader;
    size_t taken = 0;
    while (!reader->damage) {
        size_t skipped = MIN(stream->to_skip, size - taken);
        stream->to_skip -= skipped;
        taken += skipped;
        if (size - taken < HEADER_SIZE)
            break;
        const uint8_t *header = bytes + taken;
        size_t length =
            ts_load(header + offsetof(struct perf_event_header, size), 2, reader->big_endian);
        if (length > size - taken)
            break;
        if (length < HEADER_SIZE)
            reader->damage = "a record is shorter than its own header";
        else if (stream == &input->inflated &&
                 ++input->inflated_records > FREE_INFLATED_RECORDS + input->compressed_bytes)
            reader->damage = "its compressed data holds more records than a recording can";
        else
            take_record(input, stream, (uint32_t)ts_load(header, 4, reader->big_endian),
                        ts_reader_of(header, length, reader->big_endian));
        taken += length;
    }
    return taken;
}

/* Returns where more bytes go. The part of a record that a full block ends with moves on. */
static uint8_t *make_room(struct ts_perf_reader *reader, struct record_stream *stream)
{
    struct ts_perf_block *old = stream->block;
    if (!old || stream->filled == TS_PERF_BLOCK_SIZE) {
        stream->block = g_new(struct ts_perf_block, 1);
        stream->block->references = 1;
        stream->block->held_bytes = &reader->held_bytes;
        reader->held_bytes += sizeof *old;
        stream->filled -= stream->taken;
        if (old)
            memcpy(stream->block->bytes, old->bytes + stream->taken, stream->filled);
        stream->taken = 0;
        ts_perf_block_release(old);
    }
    return stream->block->bytes + stream->filled;
}

static void take_more(struct record_input *input, struct record_stream *stream, size_t size)
{
    stream->filled += size;
    stream->taken += take_records(input, stream, stream->block->bytes + stream->taken,
                                  stream->filled - stream->taken);
}

/* All the compressed records of a file are one Zstandard stream. */
static void inflate(struct record_input *input, struct ts_reader compressed)
{
    struct ts_perf_reader *reader = input->reader;
    struct record_stream *stream = &input->inflated;
    ZSTD_inBuffer packed = {compressed.at, ts_reader_left(&compressed), 0};
    if (!input->decompressor)
        input->decompressor = ZSTD_createDCtx();

    input->compressed_bytes += packed.size;
    for (bool full = true; (full || packed.pos < packed.size) && !reader->damage;) {
        ZSTD_outBuffer output = {.dst = make_room(reader, stream)};
        output.size = TS_PERF_BLOCK_SIZE - stream->filled;
        if (ZSTD_isError(ZSTD_decompressStream(input->decompressor, &output, &packed)))
            reader->damage = "its compressed data is damaged";
        full = output.pos == output.size;
        take_more(input, stream, output.pos);
    }
}

static void end_input(struct record_input *input, bool has_leftover)
{
    input->ended = true;
    if (!input->reader->damage && (has_leftover || input->inflated.taken < input->inflated.filled))
        input->reader->damage = "it is truncated in the middle of a record";
}

/* Pages of a mapped file that are wanted again after all are simply mapped again. */
static void drop_pages(struct record_input *input, size_t kept)
{
    const uint8_t *start = input->kept_from;
    if ((size_t)(input->records.at - start) <= 2 * kept)
        return;
    size_t before = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    input->kept_from = input->records.at - kept;
    madvise((void *)(start - before), before + (size_t)(input->kept_from - start), MADV_DONTNEED);
}

static void read_slice(struct record_input *input)
{
    struct ts_perf_reader *reader = input->reader;
    size_t slice = MAX(SLICES_SIZE / reader->inputs->len, SMALLEST_SLICE);
    size_t taken = take_records(input, &input->plain, input->records.at,
                                MIN(ts_reader_left(&input->records), slice));
    input->records.at += taken;
    reader->done += taken;
    drop_pages(input, KEPT_PAGES_SIZE / reader->inputs->len);
    if (!taken || !ts_reader_left(&input->records))
        end_input(input, ts_reader_left(&input->records));
    /* The files of perf record --threads have no rounds, but each is nearly in order. */
    if (reader->is_split)
        finish_round(input);
}

static void read_pipe(struct record_input *input)
{
    struct record_stream *stream = &input->plain;
    uint8_t *room = make_room(input->reader, stream);
    size_t most = TS_PERF_BLOCK_SIZE - stream->filled;
    ssize_t size = (ssize_t)MIN(most, ts_reader_left(&input->records));
    if (size)
        memcpy(room, ts_read_bytes(&input->records, (size_t)size), (size_t)size);
    else
        size = TEMP_FAILURE_RETRY(read(input->descriptor, room, most));
    if (size <= 0) {
        input->reader->read_error = size ? errno : 0;
        end_input(input, stream->taken < stream->filled);
        return;
    }
    input->reader->done += (uint64_t)size;
    take_more(input, stream, (size_t)size);
}

static struct record_input *add_input(struct ts_perf_reader *reader, struct ts_reader records)
{
    struct record_input *input = g_new0(struct record_input, 1);
    input->reader = reader;
    input->records = records;
    input->kept_from = records.at;
    g_ptr_array_add(reader->inputs, input);
    return input;
}

void ts_perf_add_file(struct ts_perf_reader *reader, GBytes *file, struct ts_reader records)
{
    add_input(reader, records)->file = g_bytes_ref(file);
    reader->size += ts_reader_left(&records);
}

void ts_perf_add_pipe(struct ts_perf_reader *reader, struct ts_reader head, int descriptor)
{
    add_input(reader, head)->descriptor = descriptor;
}

void ts_perf_input_destroy(void *data)
{
    struct record_input *input = data;
    ts_perf_block_release(input->plain.block);
    ts_perf_block_release(input->inflated.block);
    ZSTD_freeDCtx(input->decompressor);
    g_clear_pointer(&input->file, g_bytes_unref);
    g_free(input);
}

bool ts_perf_read_more(struct ts_perf_reader *reader)
{
    struct record_input *earliest = NULL;
    for (guint i = 0; i < reader->inputs->len && !reader->damage; i++) {
        struct record_input *input = reader->inputs->pdata[i];
        if (!input->ended && (!earliest || input->latest < earliest->latest))
            earliest = input;
    }
    if (!earliest) {
        while (use_earliest(reader, UINT64_MAX)) {}
        ts_perf_end_samples(reader);
    } else if (earliest->file) {
        read_slice(earliest);
    } else {
        read_pipe(earliest);
    }
    return earliest;
}
