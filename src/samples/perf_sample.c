/* From a SAMPLE record to a sample. */
#include "samples/samples_private.h"

enum { WORD = 8 };

static bool is_user_context(uint64_t marker)
{
    return marker == (uint64_t)PERF_CONTEXT_USER || marker == (uint64_t)PERF_CONTEXT_GUEST_USER;
}

/* A chain has the kernel's frames first. The user's may instead come in a record of their own. */
static void split_chain(struct ts_sample *sample, struct ts_reader chain)
{
    sample->kernel_chain = chain;
    sample->kernel_chain.end = chain.at;
    for (bool in_kernel = sample->in_kernel; ts_reader_left(&chain);) {
        struct ts_reader rest = chain;
        uint64_t word = ts_read(&chain, WORD);
        if (word == TS_PERF_CONTEXT_USER_DEFERRED)
            return;
        if (word >= (uint64_t)PERF_CONTEXT_MAX) {
            in_kernel = !is_user_context(word);
        } else if (in_kernel) {
            sample->kernel_chain.end = chain.at;
        } else {
            sample->user_chain = rest;
            return;
        }
    }
}

/* False unless they include the pc and sp. */
static bool load_registers(struct ts_sample *sample, const struct ts_perf_record *record)
{
    const struct ts_abi *abi = sample->abi;
    struct ts_reader words = record->sample.registers;
    ts_registers_init(&sample->registers, abi);
    TS_EACH_BIT (index, record->layout->user_registers)
        ts_registers_set_slot(&sample->registers, abi, &abi->perf, (unsigned)index,
                              ts_read(&words, WORD));
    return sample->registers.pc && sample->registers.known & TS_BIT(abi->sp);
}

/* A kernel thread, or one that has given up its memory, has no more than its kernel chain. Others
 * may have user frames that were not recorded. */
static bool has_only_kernel_frames(const struct ts_sample *sample,
                                   const struct ts_perf_record *record)
{
    const struct ts_perf_layout *layout = record->layout;
    uint64_t cookie;
    bool left_out = layout->no_user_chain && !(layout->sample_type & PERF_SAMPLE_STACK_USER) &&
                    sample->task->mappings->items->len;
    return sample->in_kernel && ts_reader_left(&record->sample.chain) && !left_out &&
           !ts_perf_sample_is_deferred(&record->sample, &cookie);
}

void ts_sample_from_record(struct ts_sample *sample, const struct ts_perf_record *record)
{
    const struct ts_perf_sample *fields = &record->sample;
    sample->time = record->time;
    sample->amount = fields->period;
    sample->pc = fields->pc;
    sample->in_kernel = ts_perf_record_in_kernel(record);
    sample->precise = record->misc & PERF_RECORD_MISC_EXACT_IP && !sample->in_kernel;
    sample->abi = ts_mappings_abi(sample->task->mappings, sample->task->machine);
    split_chain(sample, fields->chain);
    /* The mode may have changed between an event and its interrupt. Then neither is to be trusted.
     */
    if (sample->in_kernel && !ts_reader_left(&fields->chain) &&
        ts_task_mapping(sample->task, sample->pc)) {
        sample->in_kernel = false;
        sample->pc = 0;
    }

    if (sample->abi && record->layout->sample_type & PERF_SAMPLE_STACK_USER && fields->word_size &&
        load_registers(sample, record)) {
        sample->payload = TS_PAYLOAD_COPY;
        sample->stack = (struct ts_table){sample->registers.values[sample->abi->sp],
                                          ts_reader_left(&fields->stack), fields->stack.at};
    } else if (ts_reader_left(&sample->user_chain)) {
        sample->payload = TS_PAYLOAD_CHAIN;
    } else {
        sample->payload = has_only_kernel_frames(sample, record) ? TS_PAYLOAD_NONE : TS_PAYLOAD_PC;
    }
}
