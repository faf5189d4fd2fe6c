#include "profile/time_log.h"

#include "base/sort.h"

static void join_equal_entries(struct ts_metric *metric)
{
    struct ts_log_entry *entries = metric->log.items;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < metric->log.count; i++) {
        if (kept && entries[kept - 1].key == entries[i].key)
            entries[kept - 1].amount += entries[i].amount;
        else if (entries[i].amount)
            entries[kept++] = entries[i];
    }
    metric->log.count = kept;
}

void ts_log_sort(struct ts_profile *profile)
{
    profile->log_count = 0;
    TS_EACH_METRIC (metric, profile) {
        ts_sort_items(metric->log.items, metric->log.count, sizeof *metric->log.items);
        join_equal_entries(metric);
        profile->log_count += metric->log.count;
    }
}

void ts_log_widen(struct ts_profile *profile, uint64_t slot_ns)
{
    profile->slot_ns = MAX(profile->slot_ns, TS_NARROWEST_SLOT_NS);
    unsigned doublings = 0;
    for (; profile->slot_ns < MIN(slot_ns, TS_MAX_TOTAL); profile->slot_ns *= 2)
        doublings++;
    TS_EACH_METRIC (metric, profile)
        for (uint32_t i = 0; doublings && i < metric->log.count; i++)
            metric->log.items[i].slot = (uint64_t)metric->log.items[i].slot >> doublings;
}

uint64_t ts_log_end_ns(const struct ts_profile *profile)
{
    uint64_t slots = 0;
    TS_EACH_METRIC (metric, profile)
        for (uint32_t i = 0; i < metric->log.count; i++)
            slots = MAX(slots, (uint64_t)metric->log.items[i].slot + 1);
    return slots * profile->slot_ns;
}

/* Joins neighbouring entries of a node whose sum is at most `most`. The sum takes one of their
 * times, at random and in proportion to their amounts, so that no range gains or loses on average.
 */
static void thin_entries(struct ts_metric *metric, uint64_t most)
{
    struct ts_log_entry *entries = metric->log.items;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < metric->log.count; i++) {
        struct ts_log_entry entry = entries[i], *last = &entries[kept ? kept - 1 : 0];
        if (!kept || last->node != entry.node || last->amount + entry.amount > most) {
            entries[kept++] = entry;
            continue;
        }
        last->amount += entry.amount;
        uint64_t chance = ts_hash(ts_hash(last->amount, entry.key), i) >> 32;
        if ((double)chance / (double)UINT32_MAX * (double)last->amount < (double)entry.amount)
            last->slot = entry.slot;
    }
    metric->log.count = kept;
}

/* No entry is made so large that it shows in a track: at most an eighth of one thread's slot. */
static void thin_log(struct ts_profile *profile, uint64_t slots, uint32_t wanted)
{
    enum { PART_OF_ALL = 64, PART_OF_THREAD = 8, MOST_HALVINGS = 8 };
    uint32_t before = profile->log_count;
    for (int halvings = MOST_HALVINGS; halvings >= 0 && profile->log_count > wanted; halvings--) {
        profile->log_count = 0;
        TS_EACH_METRIC (metric, profile) {
            uint64_t most = ts_column_sum(&metric->weights) / slots / PART_OF_ALL;
            if (ts_metric_unit_ns(metric))
                most = MIN(most, profile->slot_ns / PART_OF_THREAD / ts_metric_unit_ns(metric));
            thin_entries(metric, most >> halvings);
            profile->log_count += metric->log.count;
        }
    }
    if (profile->log_count < before)
        ts_profile_note(
            profile,
            "There were too many samples to keep the time of each, so costs in a range of time are "
            "estimates. Those of the whole run are not.");
}

static uint32_t count_stacks(const struct ts_profile *profile)
{
    uint32_t count = 0;
    TS_EACH_METRIC (metric, profile)
        for (uint32_t i = 0; i < metric->log.count; i++)
            count += !i || metric->log.items[i].node != metric->log.items[i - 1].node;
    return count;
}

/* Each stack needs an entry, so the log is bounded as they are. */
static void make_room(struct ts_profile *profile)
{
    enum { SLOTS_WORTH_KEEPING = 1024 };
    ts_log_sort(profile);
    uint32_t wanted = MAX(TS_MAX_LOG_ENTRIES / 2, count_stacks(profile)) + TS_MAX_LOG_ENTRIES / 4;
    while (profile->log_count > wanted) {
        uint64_t slots = ts_log_end_ns(profile) / profile->slot_ns;
        if (slots <= SLOTS_WORTH_KEEPING)
            thin_log(profile, MAX(slots, 1), wanted);
        if (profile->log_count > wanted)
            ts_log_widen(profile, profile->slot_ns * 2);
        ts_log_sort(profile);
    }
    profile->log_limit = wanted + TS_MAX_LOG_ENTRIES / 4;
}

static void prepare_for(struct ts_profile *profile, uint64_t time_ns)
{
    if (profile->log_count >= MAX(profile->log_limit, TS_MAX_LOG_ENTRIES))
        make_room(profile);
    if (time_ns / TS_MAX_LOG_SLOTS >= profile->slot_ns)
        ts_log_widen(profile, time_ns / TS_MAX_LOG_SLOTS + 1);
}

void ts_log_add(struct ts_profile *profile, uint32_t node, uint32_t metric, uint64_t time_ns,
                uint64_t amount)
{
    prepare_for(profile, time_ns);
    __auto_type log = &profile->metrics.items[metric].log;
    struct ts_log_entry entry = {
        .slot = time_ns / profile->slot_ns, .node = node, .amount = amount};
    if (log->count && log->items[log->count - 1].key == entry.key) {
        log->items[log->count - 1].amount += amount;
    } else if (amount) {
        if (log->count == log->capacity)
            log->items = ts_double_array(log->items, &log->capacity, sizeof entry);
        log->items[log->count++] = entry;
        profile->log_count++;
    }
}

void ts_profile_add_sample(struct ts_profile *profile, uint32_t node, uint32_t metric,
                           uint64_t time_ns, uint64_t amount)
{
    struct ts_metric *counted = &profile->metrics.items[metric];
    ts_column_add(&counted->weights, node, amount);
    if (time_ns > TS_MAX_TOTAL || !amount)
        return;
    bool is_time = g_str_equal(counted->unit, TS_NANOSECONDS);
    if (is_time && counted->period > profile->slot_ns)
        ts_log_widen(profile, counted->period);
    prepare_for(profile, time_ns);
    if (is_time && amount > profile->slot_ns) {
        for (uint64_t at = time_ns - MIN(amount, time_ns), end;
             (end = at - at % profile->slot_ns + profile->slot_ns) < time_ns; at = end) {
            ts_log_add(profile, node, metric, at, end - at);
            amount -= end - at;
        }
        time_ns -= time_ns > 0;
    }
    ts_log_add(profile, node, metric, time_ns, amount);
}

void ts_profile_keep_times(struct ts_profile *profile, uint64_t from_ns, uint64_t to_ns)
{
    TS_EACH_METRIC (metric, profile) {
        ts_column_clear(&metric->weights);
        for (uint32_t i = 0; i < metric->log.count; i++) {
            struct ts_log_entry *entry = &metric->log.items[i];
            uint64_t time_ns = entry->slot * profile->slot_ns;
            if (time_ns < from_ns || time_ns >= to_ns)
                entry->amount = 0;
            ts_column_add(&metric->weights, entry->node, entry->amount);
        }
    }
    ts_log_sort(profile);
}
