/* A traced program can write anything to the channel. The input is a few records, each one unit
 * long, and then events, each one byte: the kind of a value event, or a record's id. */
#include "trace/qemu/reader.h"

#include "trace/catalog.h"

#include <sys/mman.h>
#include <unistd.h>

enum { RECORDS = 8, RECORD_BYTES = 16, MAPPING = RECORDS + 1, CODE = 0x1000 };

/* Left to itself, a fuzzer would seldom make one block lead to another. */
static void write_block(const uint8_t *bytes, struct ts_block_record *record)
{
    unsigned count = bytes[0] % 4;
    *record = (struct ts_block_record){.head.size = offsetof(struct ts_block_record, lengths) +
                                                    count + (bytes[1] == UINT8_MAX),
                                       .address = CODE + bytes[2] % 16,
                                       .destination = CODE + bytes[3] % 16,
                                       .return_address = bytes[4] ? CODE + bytes[4] % 16 : 0,
                                       .mapping = bytes[5] == UINT8_MAX ? bytes[6] : MAPPING,
                                       .sp_step = (int8_t)bytes[6],
                                       .taken_sp_step = (int8_t)bytes[7] / 64,
                                       .count = (uint16_t)count,
                                       .pops = bytes[8],
                                       .sp_change = bytes[9] % 5,
                                       .transfer = bytes[10] % 9,
                                       .conditional = bytes[11] % 2,
                                       .abandons_stack = bytes[12] % 2};
    for (unsigned i = 0; i < count; i++)
        record->lengths[i] = bytes[13 + i] % 4;
}

static uint32_t write_events(const uint8_t *data, size_t size, uint32_t *words)
{
    enum { VALUE = 0x80, WATCHED = 0x40 };
    uint32_t count = 0;
    for (size_t i = 0; i < size && count + TS_VALUE_EVENT_WORDS <= TS_CHUNK_WORDS; i++) {
        if (!(data[i] & VALUE)) {
            words[count++] = (1 + data[i] % RECORDS) | (data[i] & WATCHED ? TS_EVENT_WATCHED : 0);
            continue;
        }
        uint32_t kind = TS_EVENT_SP + data[i] % 8, value = data[i] / 8 % 16;
        words[count++] = kind;
        words[count++] = kind == TS_EVENT_HANDLER ? CODE + value : value * 400;
        words[count++] = 0;
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t head = (size_t)RECORDS * RECORD_BYTES;
    if (size < head)
        return 0;
    g_autoptr(ts_catalog) catalog = ts_catalog_create(NULL, NULL);
    g_autoptr(ts_profile) profile = ts_profile_create("instructions");
    struct ts_trace_request request = {.path = "program",
                                       .abi = ts_abi_named(size % 2 ? "arm" : "i386"),
                                       .limits = {.size = 4 << 20,
                                                  .tally_size = 1 << 20,
                                                  .max_contexts = size / 2 % 2 * 100,
                                                  .max_depth = 20},
                                       .catalog = catalog,
                                       .collecting = true};
    int descriptor;
    g_autoptr(ts_qemu_reader) reader = ts_qemu_reader_create(&request, &descriptor, NULL);
    struct ts_channel *channel =
        mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);

    for (size_t i = 0; i < RECORDS; i++)
        write_block(data + i * RECORD_BYTES, (void *)channel->records[1 + i]);
    *(struct ts_mapping_record *)channel->records[MAPPING] =
        (struct ts_mapping_record){.head.size = sizeof(struct ts_mapping_record) + 1,
                                   .start = CODE,
                                   .end = 2 * (uint64_t)CODE};
    channel->chunk_states[0].words = write_events(data + head, size - head, channel->chunks[0]);
    channel->queue = channel->streams_used = 1;
    channel->streams[0] = (struct ts_stream){
        .at = channel->drafts[0], .end = channel->drafts[1], .state = TS_STREAM_OPEN};
    ts_qemu_reader_finish(reader, 1, profile, NULL);
    munmap(channel, sizeof *channel);
    return 0;
}
