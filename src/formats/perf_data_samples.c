/* From perf.data's records, in time order, to samples with their metrics and amounts. */
#include "formats/perf_data_private.h"

#include "space/mappings.h"

enum {
    WORD = 8,
    MOST_MAPPINGS = 1 << 22,
    MOST_COUNTERS = 1 << 22,
    MOST_DEFERRED_BYTES = 64 << 20,
    EVENTS_ALWAYS_LISTED = 64, /* With more, only those that have samples become metrics. */
};

static const char OFF_CPU_EVENT[] = "offcpu-time";

/* perf adds the waits that it has summed up to the end of the file, with times from this one on. */
static const uint64_t OFF_CPU_TIME = UINT64_MAX << 32;

/* A sample that waits for its user chain. Its own chain follows its amounts. */
struct deferred_sample {
    struct ts_perf_record record;
    size_t size;
    unsigned amount_count;
    struct ts_amount amounts[];
};

/* One stay of a thread in the kernel. */
struct kernel_entry {
    uint64_t cookie;
    GPtrArray *samples; /* struct deferred_sample */
    GBytes *user_chain; /* NULL until it has come. */
};

static struct ts_perf_event *event_of(const struct ts_perf_record *record)
{
    return (struct ts_perf_event *)record->layout;
}

static bool is_off_cpu(const struct ts_perf_event *event)
{
    return event->name && !strcmp(event->name, OFF_CPU_EVENT);
}

/* Old files, and files that perf did not finish, do not name their events. */
static char *name_by_number(const struct ts_perf_event *event)
{
    static const char *const hardware[] = {"cycles",       "instructions", "cache-references",
                                           "cache-misses", "branches",     "branch-misses"};
    static const char *const software[] = {"cpu-clock",        "task-clock",     "page-faults",
                                           "context-switches", "cpu-migrations", "minor-faults",
                                           "major-faults"};
    if (event->type == PERF_TYPE_HARDWARE && event->config < G_N_ELEMENTS(hardware))
        return g_strdup(hardware[event->config]);
    if (event->type == PERF_TYPE_SOFTWARE && event->config < G_N_ELEMENTS(software))
        return g_strdup(software[event->config]);
    return g_strdup_printf("event-%" G_GUINT64_FORMAT "-0x%" G_GINT64_MODIFIER "x", event->type,
                           event->config);
}

static void add_metric(struct ts_perf_reader *reader, struct ts_perf_event *event)
{
    struct ts_profile *profile = reader->profile;
    g_autofree char *name =
        event->name && *event->name ? g_strdup(event->name) : name_by_number(event);
    const char *unit = event->is_clock || is_off_cpu(event) ? TS_NANOSECONDS : NULL;
    uint64_t period = is_off_cpu(event) ? 0 : event->period;
    ts_samples_lock_profile(reader->source.samples);
    uint32_t count = profile->metrics.count;
    event->metric = ts_profile_metric(profile, name, unit, period);
    /* Two events of one name are still two. */
    for (unsigned number = 2; profile->metrics.count == count; number++) {
        g_autofree char *numbered = g_strdup_printf("%s#%u", name, number);
        event->metric = ts_profile_metric(profile, numbered,
                                          profile->metrics.items[event->metric].unit, period);
    }
    ts_samples_unlock_profile(reader->source.samples);
}

static void begin_sampling(struct ts_perf_reader *reader)
{
    reader->sampling = true;
    for (guint i = 0; i < reader->events->len; i++) {
        struct ts_perf_event *event = reader->events->pdata[i];
        bool is_dummy = event->type == PERF_TYPE_SOFTWARE && event->config == PERF_COUNT_SW_DUMMY;
        if (!is_dummy && reader->events->len <= EVENTS_ALWAYS_LISTED)
            add_metric(reader, event);
    }
}

static void add_amount(struct ts_perf_reader *reader, struct ts_perf_event *event, uint64_t amount)
{
    const char *excess = NULL;
    if (amount >= TS_MAX_TOTAL - reader->total)
        excess = "its periods add up to more than 2^62";
    else if (event->metric == TS_NONE && reader->profile->metrics.count == TS_MAX_METRICS)
        excess = "more than 1,024 of its events have samples";
    reader->damage = reader->damage ?: excess;
    if (excess || !amount)
        return;
    if (event->metric == TS_NONE)
        add_metric(reader, event);
    reader->total += amount;
    event->samples++;
    g_array_append_val(reader->amounts, ((struct ts_amount){event->metric, amount}));
}

/* With :S a sample holds the count of each event in its group, and stands for what each has gained.
 * An event that threads inherit counts for each of them apart. */
static void add_gains(struct ts_perf_reader *reader, const struct ts_perf_record *record)
{
    struct ts_reader counts = record->sample.counts;
    for (struct ts_perf_count count; ts_perf_next_count(record->layout, &counts, &count);) {
        struct ts_perf_event *event = ts_perf_event_with_id(reader, count.id);
        if (!event)
            continue;
        struct ts_perf_counter counter = {count.id, event->inherits ? (uint32_t)record->tid : 0, 0};
        uint32_t index = ts_intern(&reader->counters, &counter, tid);
        uint64_t *last = &reader->counters.items[index].value;
        add_amount(reader, event, count.value - (count.value < *last ? 0 : *last));
        *last = count.value;
    }
    if (reader->counters.count > MOST_COUNTERS)
        reader->damage = "it has more than 4,194,304 counters";
}

static void sample_done(const struct ts_sample *sample)
{
    struct ts_perf_reader *reader = sample->owner;
    reader->cut_by_size += sample->unwound.left_copy;
    reader->cut_elsewhere += sample->unwound.copy_failed && !sample->unwound.left_copy;
    if (sample->unwound.end == TS_CUT_NO_RULE) {
        reader->no_rule++;
        reader->no_rule_in_generated += sample->unwound.ends_in_generated;
    }
    ts_perf_block_release((struct ts_perf_block *)(uintptr_t)sample->tag);
}

static struct ts_reader keep(struct ts_reader bytes, uint8_t **room)
{
    size_t size = ts_reader_left(&bytes);
    struct ts_reader kept = ts_reader_of(*room, size, bytes.big_endian);
    if (size)
        memcpy(*room, bytes.at, size);
    *room += size;
    return kept;
}

/* It has the amounts, and then `extra` bytes at `*room`. */
static struct ts_sample *new_sample(struct ts_perf_reader *reader,
                                    const struct ts_perf_record *record,
                                    const struct ts_amount *amounts, unsigned count, size_t extra,
                                    uint8_t **room)
{
    size_t others = (count - 1) * sizeof *amounts;
    struct ts_sample *sample =
        ts_unwinders_new_sample(reader->source.unwinders, record->pid, record->tid, others + extra);
    ts_sample_from_record(sample, record);
    sample->metric = amounts[0].metric;
    sample->amount = amounts[0].amount;
    sample->others = memcpy(ts_sample_room(sample), amounts + 1, others);
    sample->other_count = count - 1;
    sample->done = sample_done;
    sample->owner = reader;
    *room = ts_sample_room(sample) + others;
    return sample;
}

static void submit_deferred(struct ts_perf_reader *reader, struct kernel_entry *entry)
{
    size_t size = 0;
    const void *words = entry->user_chain ? g_bytes_get_data(entry->user_chain, &size) : NULL;
    for (guint i = 0; i < entry->samples->len; i++) {
        const struct deferred_sample *waiting = entry->samples->pdata[i];
        uint8_t *room;
        struct ts_sample *sample =
            new_sample(reader, &waiting->record, waiting->amounts, waiting->amount_count,
                       size + ts_reader_left(&waiting->record.sample.chain), &room);
        sample->kernel_chain = keep(sample->kernel_chain, &room);
        if (size) {
            sample->user_chain = keep(ts_reader_of(words, size, reader->big_endian), &room);
            sample->payload = TS_PAYLOAD_CHAIN;
        }
        reader->deferred_bytes -= waiting->size;
        ts_unwinders_submit(reader->source.unwinders, sample);
    }
    g_ptr_array_set_size(entry->samples, 0);
}

static void destroy_entry(void *data)
{
    struct kernel_entry *entry = data;
    g_ptr_array_unref(entry->samples);
    g_clear_pointer(&entry->user_chain, g_bytes_unref);
    g_free(entry);
}

static void leave_kernel(struct ts_perf_reader *reader, int32_t tid)
{
    struct kernel_entry *entry = g_hash_table_lookup(reader->deferred, GINT_TO_POINTER(tid));
    if (!entry)
        return;
    submit_deferred(reader, entry);
    reader->deferred_bytes -=
        sizeof *entry + (entry->user_chain ? g_bytes_get_size(entry->user_chain) : 0);
    g_hash_table_remove(reader->deferred, GINT_TO_POINTER(tid));
}

static void leave_all(struct ts_perf_reader *reader)
{
    g_autoptr(GList) threads = g_hash_table_get_keys(reader->deferred);
    for (GList *link = threads; link; link = link->next)
        leave_kernel(reader, GPOINTER_TO_INT(link->data));
}

static struct kernel_entry *entry_of(struct ts_perf_reader *reader, int32_t tid, uint64_t cookie)
{
    if (reader->deferred_bytes > MOST_DEFERRED_BYTES)
        leave_all(reader);
    struct kernel_entry *entry = g_hash_table_lookup(reader->deferred, GINT_TO_POINTER(tid));
    if (entry && entry->cookie == cookie)
        return entry;
    leave_kernel(reader, tid);
    entry = g_new(struct kernel_entry, 1);
    *entry = (struct kernel_entry){cookie, g_ptr_array_new_with_free_func(g_free), NULL};
    reader->deferred_bytes += sizeof *entry;
    g_hash_table_insert(reader->deferred, GINT_TO_POINTER(tid), entry);
    return entry;
}

static void defer(struct ts_perf_reader *reader, const struct ts_perf_record *record,
                  uint64_t cookie)
{
    struct kernel_entry *entry = entry_of(reader, record->tid, cookie);
    size_t amounts = reader->amounts->len * sizeof(struct ts_amount);
    size_t size = sizeof(struct deferred_sample) + amounts + ts_reader_left(&record->sample.chain);
    struct deferred_sample *waiting = g_malloc(size);
    *waiting = (struct deferred_sample){*record, size, reader->amounts->len};
    uint8_t *room = (uint8_t *)memcpy(waiting->amounts, reader->amounts->data, amounts) + amounts;
    waiting->record.sample = (struct ts_perf_sample){.pc = record->sample.pc,
                                                     .chain = keep(record->sample.chain, &room)};
    reader->deferred_bytes += size;
    g_ptr_array_add(entry->samples, waiting);
    /* The thread may be sampled again between the chain's record and its return. */
    if (entry->user_chain)
        submit_deferred(reader, entry);
}

static void use_user_chain(struct ts_perf_reader *reader, const struct ts_perf_record *record)
{
    struct kernel_entry *entry = entry_of(reader, record->tid, record->deferred.cookie);
    struct ts_reader chain = record->deferred.chain;
    for (struct ts_reader next = chain; ts_read(&next, WORD) >= (uint64_t)PERF_CONTEXT_MAX;)
        chain = next;
    if (!entry->user_chain) {
        entry->user_chain = g_bytes_new(chain.at, ts_reader_left(&chain));
        reader->deferred_bytes += ts_reader_left(&chain);
    }
    submit_deferred(reader, entry);
}

/* Since 6.16, perf's BPF program puts the thread, the time and the chain in the raw data. */
static void unpack_wait(struct ts_perf_record *record)
{
    struct ts_reader raw = record->sample.raw;
    if (!ts_reader_left(&raw))
        return;
    record->misc = PERF_RECORD_MISC_USER;
    record->pid = (int32_t)ts_read(&raw, 4);
    record->tid = (int32_t)ts_read(&raw, 4);
    record->sample = (struct ts_perf_sample){.period = ts_read(&raw, WORD)};
    uint64_t count = ts_read(&raw, WORD);
    record->sample.chain = ts_read_part(&raw, MIN(count, UINT16_MAX) * WORD);
}

static void note_time(struct ts_perf_reader *reader, struct ts_perf_record *record)
{
    if (record->time >= OFF_CPU_TIME)
        record->time = 0;
    if (!reader->first_sample && record->time)
        ts_samples_set_origin(reader->source.samples, reader->first_sample = record->time);
    reader->last_sample = MAX(reader->last_sample, record->time);
}

static void use_sample(struct ts_perf_reader *reader, struct ts_perf_record record,
                       struct ts_perf_block *block)
{
    struct ts_perf_event *event = event_of(&record);
    if (!reader->sampling)
        begin_sampling(reader);
    bool is_wait = is_off_cpu(event);
    if (is_wait)
        unpack_wait(&record);
    note_time(reader, &record);
    g_array_set_size(reader->amounts, 0);
    if (ts_reader_left(&record.sample.counts) && record.layout->read_format & PERF_FORMAT_ID)
        add_gains(reader, &record);
    else
        add_amount(reader, event, record.sample.period);
    if (!reader->amounts->len)
        return;

    uint64_t cookie;
    if (ts_perf_sample_is_deferred(&record.sample, &cookie)) {
        defer(reader, &record, cookie);
        return;
    }
    uint8_t *room;
    struct ts_sample *sample = new_sample(reader, &record, (const void *)reader->amounts->data,
                                          reader->amounts->len, 0, &room);
    sample->marker = is_wait ? TS_WAITING : NULL;
    sample->tag = (uintptr_t)block;
    if (block)
        block->references++;
    ts_unwinders_submit(reader->source.unwinders, sample);
}

static bool has_off_cpu_event(const struct ts_perf_reader *reader)
{
    for (guint i = 0; i < MIN(reader->events->len, EVENTS_ALWAYS_LISTED); i++)
        if (is_off_cpu(reader->events->pdata[i]))
            return true;
    return false;
}

static void use_sideband_record(struct ts_perf_reader *reader, const struct ts_perf_record *record)
{
    /* As it ends, perf adds up what each ring lost, which the rings have reported already. */
    bool is_sum = record->layout->read_format & PERF_FORMAT_LOST && !record->time;
    if (record->type == PERF_RECORD_LOST)
        reader->lost_in_rings += record->lost;
    else if (record->type == PERF_RECORD_LOST_SAMPLES && is_sum)
        reader->lost_in_all += record->lost;
    else if (ts_mappings_total() >= MOST_MAPPINGS)
        reader->damage = "its processes have more than 4,194,304 executable mappings at once";
    /* The waits of threads that have ended are still to come. */
    else if (record->type != PERF_RECORD_EXIT || !has_off_cpu_event(reader))
        ts_samples_note(reader->source.samples, record);
}

void ts_perf_use_record(struct ts_perf_reader *reader, const struct ts_perf_record *record,
                        struct ts_perf_block *block)
{
    if (record->type == PERF_RECORD_EXIT)
        leave_kernel(reader, record->tid);
    if (record->type == PERF_RECORD_SAMPLE)
        use_sample(reader, *record, block);
    else if (record->type == TS_PERF_RECORD_CALLCHAIN_DEFERRED)
        use_user_chain(reader, record);
    else
        use_sideband_record(reader, record);
    ts_perf_block_release(block);
}

void ts_perf_end_samples(struct ts_perf_reader *reader)
{
    leave_all(reader);
    if (!reader->sampling)
        begin_sampling(reader);
}

void ts_perf_samples_init(struct ts_perf_reader *reader)
{
    reader->amounts = g_array_new(false, false, sizeof(struct ts_amount));
    reader->deferred = g_hash_table_new_full(NULL, NULL, NULL, destroy_entry);
}

void ts_perf_samples_deinit(struct ts_perf_reader *reader)
{
    g_hash_table_unref(reader->deferred);
    g_array_unref(reader->amounts);
    ts_intern_deinit(&reader->counters.table);
}
