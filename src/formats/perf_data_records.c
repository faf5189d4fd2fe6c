/* The records of perf.data: out of the file, the pipe or the decompressor, and into time order. */
#include "formats/perf_data_private.h"

#include "base/progress.h"
#include "space/mappings.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    HEADER_SIZE = 8,
    WORD = 8,
    BLOCK_SIZE = 512 << 10,     /* Several times the longest record. */
    KEPT_PAGES_SIZE = 48 << 20, /* Of a mapped file, behind the reader. */
    SLICE_SIZE = 8 << 20,       /* Of a mapped file, between reports of progress. */

    /* Past either of these, the earliest records go on before their round has ended. */
    MOST_WAITING_RECORDS = 1 << 18,
    MOST_HELD_BYTES = 112 << 20,
    MOST_MAPPINGS = 1 << 22,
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
                                       TS_BIT(PERF_RECORD_LOST) | TS_BIT(PERF_RECORD_LOST_SAMPLES);

/* Held by its stream, and by each of its records that waits in the queue. */
struct ts_perf_block {
    size_t references;
    uint8_t bytes[BLOCK_SIZE];
};

static void release_block(void *context, void *owner)
{
    struct ts_perf_reader *reader = context;
    struct ts_perf_block *block = owner;
    if (block && !--block->references) {
        reader->held_bytes -= sizeof *block;
        g_free(block);
    }
}

static void sample_done(const struct ts_sample *sample)
{
    release_block(sample->owner, (void *)(uintptr_t)sample->tag);
}

static void use_sample(struct ts_perf_reader *reader, const struct ts_perf_record *record,
                       struct ts_perf_block *block)
{
    if (!reader->pool)
        reader->pool = ts_unwinders_create(reader->samples);
    struct ts_sample *sample = ts_unwinders_new_sample(reader->pool, record->pid, record->tid, 0);
    ts_sample_from_record(sample, record);
    sample->amount = 1;
    sample->done = sample_done;
    sample->owner = reader;
    sample->tag = (uintptr_t)block;
    ts_unwinders_submit(reader->pool, sample);
    reader->first_sample = reader->first_sample ?: record->time;
    reader->last_sample = MAX(reader->last_sample, record->time);
}

/* It takes over a reference to the block. */
static void use_record(struct ts_perf_reader *reader, const struct ts_perf_record *record,
                       struct ts_perf_block *block)
{
    if (record->type == PERF_RECORD_SAMPLE) {
        use_sample(reader, record, block);
        return;
    }
    /* As it ends, perf adds up what each ring lost, which the rings have reported already. */
    bool is_sum = record->layout->read_format & PERF_FORMAT_LOST && !record->time;
    if (record->type == PERF_RECORD_LOST)
        reader->lost_in_rings += record->lost;
    else if (record->type == PERF_RECORD_LOST_SAMPLES && is_sum)
        reader->lost_in_all += record->lost;
    else if (ts_mappings_total() < MOST_MAPPINGS)
        ts_samples_note(reader->samples, record);
    else
        reader->damage = "its processes have more than 4,194,304 executable mappings at once";
    release_block(reader, block);
}

static bool use_earliest(struct ts_perf_reader *reader, uint64_t until)
{
    struct ts_perf_record record;
    void *block;
    if (!ts_record_queue_pop(reader->queue, until, &record, &block))
        return false;
    use_record(reader, &record, block);
    return true;
}

static void take_kernel_record(struct ts_perf_reader *reader, uint32_t type, struct ts_reader bytes,
                               struct ts_perf_block *block)
{
    struct ts_reader body = bytes;
    struct ts_perf_record record;
    ts_read_bytes(&body, HEADER_SIZE);
    struct ts_perf_event *event = ts_perf_event_of(reader, type, body);
    if (!event ||
        !ts_perf_record_parse(&event->layout, bytes.at, ts_reader_left(&bytes), &record)) {
        reader->malformed++;
        return;
    }
    if (type == PERF_RECORD_SAMPLE && !ts_perf_event_is_wanted(reader, event))
        return;
    event->samples += type == PERF_RECORD_SAMPLE;
    if (block)
        block->references++;
    if (!record.time || record.time == UINT64_MAX) {
        use_record(reader, &record, block);
        return;
    }
    ts_record_queue_push(reader->queue, &record, block);
    reader->latest = MAX(reader->latest, record.time);
    while ((ts_record_queue_length(reader->queue) > MOST_WAITING_RECORDS ||
            reader->held_bytes > MOST_HELD_BYTES) &&
           use_earliest(reader, UINT64_MAX)) {}
}

/* perf has now read every ring once more, so nothing can come from before the last round's end. */
static void finish_round(struct ts_perf_reader *reader)
{
    while (use_earliest(reader, reader->round_end)) {}
    reader->round_end = reader->latest;
}

static void inflate(struct ts_perf_reader *reader, struct ts_reader compressed);

static void take_record(struct ts_perf_reader *reader, struct ts_perf_stream *stream, uint32_t type,
                        struct ts_reader bytes)
{
    struct ts_reader body = bytes;
    ts_read_bytes(&body, HEADER_SIZE);
    if (type < FIRST_OWN_RECORD) {
        if (USEFUL_RECORDS & TS_BIT(type))
            take_kernel_record(reader, type, bytes, stream->block);
    } else if (type == RECORD_FINISHED_ROUND) {
        finish_round(reader);
    } else if (type == RECORD_TRACING_DATA || type == RECORD_AUXILIARY_TRACE) {
        stream->to_skip = ts_read(&body, type == RECORD_TRACING_DATA ? 4 : WORD);
    } else if (type != RECORD_COMPRESSED && type != RECORD_COMPRESSED_PADDED) {
        ts_perf_read_header_record(reader, type, bytes);
    } else if (stream->is_inflated) {
        reader->damage = "it has compressed records inside compressed records";
    } else {
        inflate(reader,
                type == RECORD_COMPRESSED ? body : ts_read_part(&body, ts_read(&body, WORD)));
    }
}

/* Takes the whole records among `bytes`, and returns how many bytes those were. */
static size_t take_records(struct ts_perf_reader *reader, struct ts_perf_stream *stream,
                           const uint8_t *bytes, size_t size)
{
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
        else if (stream->is_inflated &&
                 ++reader->inflated_records > FREE_INFLATED_RECORDS + reader->compressed_bytes)
            reader->damage = "its compressed data holds more records than a recording can";
        else
            take_record(reader, stream, (uint32_t)ts_load(header, 4, reader->big_endian),
                        ts_reader_of(header, length, reader->big_endian));
        taken += length;
    }
    return taken;
}

/* Returns where more bytes go. The part of a record that a full block ends with moves on. */
static uint8_t *make_room(struct ts_perf_reader *reader, struct ts_perf_stream *stream)
{
    struct ts_perf_block *old = stream->block;
    if (!old || stream->filled == BLOCK_SIZE) {
        stream->block = g_new(struct ts_perf_block, 1);
        stream->block->references = 1;
        reader->held_bytes += sizeof *old;
        stream->filled -= stream->taken;
        if (old)
            memcpy(stream->block->bytes, old->bytes + stream->taken, stream->filled);
        stream->taken = 0;
        release_block(reader, old);
    }
    return stream->block->bytes + stream->filled;
}

static void take_more(struct ts_perf_reader *reader, struct ts_perf_stream *stream, size_t size)
{
    stream->filled += size;
    stream->taken += take_records(reader, stream, stream->block->bytes + stream->taken,
                                  stream->filled - stream->taken);
}

/* All the compressed records of a file are one Zstandard stream. */
static void inflate(struct ts_perf_reader *reader, struct ts_reader compressed)
{
    struct ts_perf_stream *stream = &reader->inflated;
    ZSTD_inBuffer input = {compressed.at, ts_reader_left(&compressed), 0};
    if (!reader->decompressor)
        reader->decompressor = ZSTD_createDCtx();
    stream->is_inflated = true;
    reader->compressed_bytes += input.size;
    for (bool full = true; (full || input.pos < input.size) && !reader->damage;) {
        ZSTD_outBuffer output = {.dst = make_room(reader, stream)};
        output.size = BLOCK_SIZE - stream->filled;
        if (ZSTD_isError(ZSTD_decompressStream(reader->decompressor, &output, &input)))
            reader->damage = "its compressed data is damaged";
        full = output.pos == output.size;
        take_more(reader, stream, output.pos);
    }
}

static void note_truncation(struct ts_perf_reader *reader, bool has_leftover)
{
    if (!reader->damage && (has_leftover || reader->inflated.taken < reader->inflated.filled))
        reader->damage = "it is truncated in the middle of a record";
}

/* Pages of a mapped file that are wanted again after all are simply mapped again. */
static void drop_pages(const uint8_t *start, size_t size)
{
    size_t before = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    madvise((void *)(start - before), before + size, MADV_DONTNEED);
}

void ts_perf_read_records(struct ts_perf_reader *reader, struct ts_reader records)
{
    struct ts_perf_stream stream = {0};
    size_t size = ts_reader_left(&records), done = 0, dropped = 0;
    for (size_t taken = 1; taken && done < size; done += taken) {
        ts_progress(reader->task, done, size);
        taken = take_records(reader, &stream, records.at + done, MIN(size - done, SLICE_SIZE));
        if (done - dropped > 2 * KEPT_PAGES_SIZE) {
            drop_pages(records.at, done - KEPT_PAGES_SIZE);
            dropped = done - KEPT_PAGES_SIZE;
        }
    }
    note_truncation(reader, done < size);
}

bool ts_perf_read_pipe(struct ts_perf_reader *reader, struct ts_reader head, int descriptor,
                       GError **error)
{
    struct ts_perf_stream stream = {0};
    ssize_t size = 1;
    for (uint64_t done = 0; size > 0 && !reader->damage; done += (uint64_t)size) {
        uint8_t *room = make_room(reader, &stream);
        size_t most = BLOCK_SIZE - stream.filled;
        if (ts_reader_left(&head)) {
            size = (ssize_t)MIN(most, ts_reader_left(&head));
            memcpy(room, head.at, (size_t)size);
            head.at += size;
        } else {
            size = TEMP_FAILURE_RETRY(read(descriptor, room, most));
        }
        if (size > 0)
            take_more(reader, &stream, (size_t)size);
        ts_progress(reader->task, done, 0);
    }
    bool done = size >= 0 || ts_fail_errno(error, "%s: cannot read", reader->path);
    note_truncation(reader, stream.taken < stream.filled);
    release_block(reader, stream.block);
    return done;
}

void ts_perf_finish_records(struct ts_perf_reader *reader)
{
    while (use_earliest(reader, UINT64_MAX)) {}
    g_clear_pointer(&reader->pool, ts_unwinders_destroy);
    release_block(reader, g_steal_pointer(&reader->inflated.block));
    ZSTD_freeDCtx(g_steal_pointer(&reader->decompressor));
    ts_progress_clear();
}
