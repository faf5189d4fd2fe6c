#include "trace/qemu/plugin/writer.h"

#include "core/base/map.h"

#include <glib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

enum { PAUSE_NS = 100000, PAUSES_FOR_A_STREAM = 20000, DISCARDED_WORDS = 1024 };

struct ts_channel *ts_shared;

static struct ts_stream unopened;
TS_THREAD_LOCAL struct ts_stream *ts_own_stream = &unopened;

static TS_THREAD_LOCAL uint32_t origin = TS_ORIGIN_THREAD;
static TS_THREAD_LOCAL uint32_t child_origin;
static void (*chunk_filled)(void);
static uint32_t command_id;

static bool has_reader(void)
{
    return !__atomic_load_n(&ts_shared->reader_gone, __ATOMIC_RELAXED) &&
           !__atomic_load_n(&ts_shared->overflow, __ATOMIC_RELAXED);
}

static void wait_for_reader(void)
{
    int saved = errno;
    if (ts_life_ended(&ts_shared->reader_alive))
        __atomic_store_n(&ts_shared->reader_gone, true, __ATOMIC_RELAXED);
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    errno = saved;
}

static bool try_to_open(uint32_t index)
{
    struct ts_stream *stream = &ts_shared->streams[index];
    uint32_t expected = TS_STREAM_FREE;
    if (__atomic_load_n(&stream->state, __ATOMIC_RELAXED) != expected ||
        !__atomic_compare_exchange_n(&stream->state, &expected, TS_STREAM_CLAIMED, false,
                                     __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
        return false;
    stream->at = ts_shared->drafts[index];
    stream->end = stream->at + TS_CHUNK_WORDS;
    stream->pid = (uint32_t)getpid();
    stream->origin = origin;
    stream->leaves = false;
    stream->command = command_id;
    ts_life_begin(&stream->alive);
    for (uint32_t used = 0;
         used <= index && !__atomic_compare_exchange_n(&ts_shared->streams_used, &used, index + 1,
                                                       false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);)
        ;
    __atomic_store_n(&stream->state, TS_STREAM_OPEN, __ATOMIC_RELEASE);
    ts_own_stream = stream;
    return true;
}

/* The reader frees the streams of threads that have ended, so a wait may help. */
static void open_stream(void)
{
    for (unsigned pauses = 0; has_reader(); pauses++) {
        for (uint32_t i = 0; i < TS_MAX_STREAMS; i++)
            if (try_to_open(i))
                return;
        if (pauses == PAUSES_FOR_A_STREAM)
            __atomic_store_n(&ts_shared->overflow, TS_TOO_MANY_THREADS, __ATOMIC_RELAXED);
        wait_for_reader();
    }
}

/* The lowest free chunk is the likeliest to be in a cache. Gives 1 + its number, or 0. */
static uint32_t take_chunk(void)
{
    if (__atomic_load_n(&ts_shared->backlog, __ATOMIC_RELAXED) >= TS_MAX_BACKLOG)
        return 0;
    for (uint32_t i = 0; i < TS_MAX_CHUNKS; i++) {
        bool *taken = &ts_shared->chunk_taken[i];
        if (!__atomic_load_n(taken, __ATOMIC_RELAXED) &&
            !__atomic_test_and_set(taken, __ATOMIC_ACQUIRE))
            return i + 1;
    }
    return 0;
}

/* Copying looks wasteful, but a store to a line that the reader's CPU has had stalls the emulator
 * for long. A copy waits for many such lines at once, or for none if it can go past the caches. */
static void copy_events(uint32_t *chunk, const uint32_t *draft, size_t words)
{
#ifdef __SSE2__
    for (size_t i = 0; i < words; i += sizeof(__m128i) / sizeof *draft)
        _mm_stream_si128((__m128i *)(chunk + i), _mm_load_si128((const __m128i *)(draft + i)));
    _mm_sfence();
#else
    memcpy(chunk, draft, words * sizeof *draft);
#endif
}

static void queue_events(struct ts_stream *stream, uint32_t chunk)
{
    struct ts_chunk_state *state = &ts_shared->chunk_states[chunk - 1];
    uint32_t index = (uint32_t)(stream - ts_shared->streams), *events = ts_shared->drafts[index];
    size_t words = (size_t)(stream->at - events);
    state->stream = index;
    state->words = (uint32_t)words;
    copy_events(ts_shared->chunks[chunk - 1], events, words);
    __atomic_store_n(&stream->at, events, __ATOMIC_RELAXED);
    __atomic_fetch_add(&ts_shared->backlog, 1, __ATOMIC_RELAXED);
    state->next = __atomic_load_n(&ts_shared->queue, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&ts_shared->queue, &state->next, chunk, true,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        ;
}

/* Threads share this stream, and may race on it: none ever moves `at` past the end. */
static uint32_t *discard(void)
{
    static uint32_t words[DISCARDED_WORDS];
    static struct ts_stream discarded = {.at = words, .end = words + DISCARDED_WORDS};
    ts_own_stream = &discarded;
    return words;
}

uint32_t *ts_writer_submit(void)
{
    if (ts_own_stream == &unopened) {
        open_stream();
        return has_reader() ? ts_own_stream->at : discard();
    }
    for (; has_reader(); wait_for_reader()) {
        uint32_t chunk = take_chunk();
        if (chunk) {
            queue_events(ts_own_stream, chunk);
            chunk_filled();
            return ts_own_stream->at;
        }
    }
    return discard();
}

void ts_write_event_in_new_chunk(uint32_t event)
{
    uint32_t *at = ts_writer_submit();
    *at = event;
    ts_own_stream->at = at + 1;
}

void ts_write_value(uint32_t event, uint64_t value)
{
    uint32_t *at = ts_own_stream->at;
    if (ts_own_stream->end - at < TS_VALUE_EVENT_WORDS)
        at = ts_writer_submit();
    *at++ = event;
    *at++ = (uint32_t)value;
    *at++ = (uint32_t)(value >> 32);
    __atomic_store_n(&ts_own_stream->at, at, __ATOMIC_RELEASE);
}

static uint32_t *bucket_of(const struct ts_record *record)
{
    uint64_t hash = 0;
    for (size_t i = sizeof *record; i < record->size; i++)
        hash = ts_hash(hash, ((const uint8_t *)record)[i]);
    return &ts_shared->buckets[(hash >> 32) % TS_RECORD_BUCKETS];
}

uint32_t ts_write_record(const struct ts_record *record, bool *is_new)
{
    uint32_t *bucket = bucket_of(record), id = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    struct ts_record *kept;
    *is_new = false;
    for (; id; id = kept->next) {
        kept = (struct ts_record *)ts_shared->records[id];
        if (kept->size == record->size &&
            !memcmp(kept + 1, record + 1, record->size - sizeof *record))
            return id;
    }
    if (!has_reader())
        return 0;
    uint32_t units = (record->size + TS_RECORD_UNIT - 1) / TS_RECORD_UNIT;
    id = 1 + __atomic_fetch_add(&ts_shared->records_used, units, __ATOMIC_RELAXED);
    if (id + units > TS_MAX_RECORDS) {
        __atomic_store_n(&ts_shared->overflow, TS_TOO_MUCH_CODE, __ATOMIC_RELAXED);
        return 0;
    }
    kept =
        memcpy((uint8_t *)ts_shared->records + (size_t)id * TS_RECORD_UNIT, record, record->size);
    kept->next = __atomic_load_n(bucket, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(bucket, &kept->next, id, true, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED))
        ;
    *is_new = true;
    return id;
}

uint32_t ts_write_text(const char *text)
{
    enum { LONGEST = 1024 };
    size_t length = strnlen(text, LONGEST);
    g_autofree struct ts_text_record *record = g_malloc0(sizeof *record + length);
    bool is_new;
    record->head.size = (uint32_t)(sizeof *record + length);
    memcpy(record->text, text, length);
    return ts_write_record(&record->head, &is_new);
}

/* The reader must have the parent's frames before it gets any of the child's events. */
static void before_fork(void)
{
    child_origin = TS_ORIGIN_PROGRAM + __atomic_add_fetch(&ts_shared->forks, 1, __ATOMIC_RELAXED);
    ts_write_value(TS_EVENT_FORK, child_origin);
    ts_writer_submit();
}

static void in_child(void)
{
    origin = child_origin;
    ts_own_stream = &unopened;
    open_stream();
}

bool ts_writer_attach(int descriptor, const char *command, void (*on_chunk)(void))
{
    ts_shared = mmap(NULL, sizeof *ts_shared, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (ts_shared == MAP_FAILED)
        return false;
    madvise(ts_shared, sizeof *ts_shared, MADV_DONTDUMP);
    chunk_filled = on_chunk;
    origin = TS_ORIGIN_PROGRAM;
    command_id = ts_write_text(command);
    open_stream();
    __atomic_fetch_add(&ts_shared->attached, 1, __ATOMIC_RELEASE);
    return pthread_atfork(before_fork, NULL, in_child) == 0;
}
