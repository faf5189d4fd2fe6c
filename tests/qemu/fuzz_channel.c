/* A traced program can write anything to the channel. The input is a few records, each one unit
 * long, and then events, each one byte: the kind of a value event, or a record's id. */
#include "trace/qemu/reader.h"

#include "trace/client_requests.h"

#include <sys/mman.h>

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
        uint32_t value = data[i] % 16, kind = TS_EVENT_SP + data[++i % size] % 12;
        words[count++] =
            kind > TS_EVENT_REQUEST + 1 ? TS_EVENT_ACCESS + (uint32_t)data[i % size] : kind;
        words[count++] = kind == TS_EVENT_HANDLER   ? CODE + value
                         : kind == TS_EVENT_REQUEST ? TS_CLIENT_DUMP + value
                         : kind == TS_EVENT_FAULT   ? value
                                                    : value * 400;
        words[count++] = kind == TS_EVENT_REQUEST ? value % 3 : 0;
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const size_t head = (size_t)RECORDS * RECORD_BYTES;
    if (size < head)
        return 0;
    g_autoptr(ts_resolver) resolver = ts_resolver_create(NULL, NULL);
    static const uint8_t kinds[] = {TS_COST_IR};
    struct ts_profile *blank = ts_profile_create();
    ts_profile_metric(blank, "Ir", NULL, 0);
    struct ts_output_choices choices = {.output = "/dev/null",
                                        .program = "program",
                                        .stacks = true,
                                        .write = TS_DEFAULT_WRITE_OPTIONS};
    g_autoptr(ts_trace_outputs) outputs = ts_outputs_create(&choices, blank, kinds, NULL);
    bool simulates = size / 4 % 2;
    struct ts_trace_request request = {.path = "program",
                                       .abi = ts_abi_named(size % 2 ? "arm" : "i386"),
                                       .layout = {.width = simulates ? TS_COST_KINDS : 1,
                                                  .table_cells = 2 << 20,
                                                  .max_entries = 1000,
                                                  .bucket_count = 16,
                                                  .max_contexts = size / 2 % 2 * 100,
                                                  .max_depth = 20},
                                       .caches = {{64, 2, 16}, {64, 2, 16}, {256, 2, 32}},
                                       .resolver = resolver,
                                       .outputs = outputs,
                                       .simulates_caches = simulates,
                                       .simulates_branches = simulates,
                                       .counts_jumps = simulates,
                                       .collecting = true};
    int descriptor;
    g_autoptr(ts_qemu_reader) reader = ts_qemu_reader_create(&request, &descriptor, NULL);
    struct ts_channel *channel =
        mmap(NULL, sizeof *channel, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);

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
    ts_qemu_reader_finish(reader);
    munmap(channel, sizeof *channel);
    return 0;
}
