#include "formats/metadata.h"

#include "formats/input.h"
#include "profile/units.h"

#include <inttypes.h>

struct metadata_field {
    const char *key;
    size_t offset;
};

#define FIELD(key, member)                                                                         \
    {                                                                                              \
        key ": ", offsetof(struct ts_run, member)                                                  \
    }

static const struct metadata_field texts[] = {
    FIELD("command", command),
    FIELD("partial", partial),
    FIELD("capture", capture),
    FIELD("architecture", architecture),
};

static const struct metadata_field numbers[] = {

    FIELD("start-ns", start_ns),
    FIELD("duration-ns", duration_ns),
    FIELD("lost-samples", lost_samples),
    FIELD("unsampled-ns", unsampled_ns),
    FIELD("calls-unknown", calls_unknown),
    FIELD("stacks-estimated", stacks_estimated),
    FIELD("foreign", foreign),
    FIELD("repeats-counted", repeats_counted),
    FIELD("bare-names", bare_names),
};

static const char version_key[] = "version: ", note_key[] = "note: ", remedy_key[] = "remedy: ";
static const char metric_key[] = "metric: ";
static const char separator[] = " => ";

GPtrArray *ts_metadata_lines(const struct ts_profile *profile)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(lines, g_strconcat(version_key, "2", NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++) {
        const char *value = G_STRUCT_MEMBER(const char *, &profile->run, texts[i].offset);
        if (*value)
            g_ptr_array_add(lines, g_strconcat(texts[i].key, value, NULL));
    }
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        uint64_t value = G_STRUCT_MEMBER(uint64_t, &profile->run, numbers[i].offset);
        if (value)
            g_ptr_array_add(lines, g_strdup_printf("%s%" PRIu64, numbers[i].key, value));
    }
    for (unsigned i = 0; i < profile->notes->len; i++)
        g_ptr_array_add(lines, g_strconcat(note_key, profile->notes->pdata[i], NULL));
    for (uint32_t i = 0; i < profile->remedies.count; i++)
        g_ptr_array_add(lines, g_strconcat(remedy_key, profile->remedies.items[i].reason, separator,
                                           profile->remedies.items[i].advice, NULL));
    return lines;
}

char *ts_metadata_column(uint32_t column, const struct ts_metric *metric, const char *unit)
{
    return g_strdup_printf("%s%u %" PRIu64 " %s%s%s", metric_key, column, metric->period, unit,
                           separator, metric->name);
}

static const char *after(const char *line, const char *key)
{
    return g_str_has_prefix(line, key) ? line + strlen(key) : NULL;
}

static void parse_remedy(struct ts_profile *profile, const char *value)
{
    enum { MAX_REMEDIES = 100 };
    g_auto(GStrv) parts = g_strsplit(value, separator, 2);
    if (parts[0] && parts[1] && profile->remedies.count < MAX_REMEDIES)
        ts_profile_set_remedy(profile, parts[0], parts[1]);
}

static void parse_metric(struct ts_metadata *metadata, struct ts_profile *profile,
                         const char *value)
{
    uint64_t column, period;
    if (!ts_parse_count(&value, &column) || column >= TS_MAX_METRICS || *value++ != ' ' ||
        !ts_parse_count(&value, &period) || *value++ != ' ')
        return;
    g_auto(GStrv) parts = g_strsplit(value, separator, 2);
    if (parts[0] && parts[1])
        metadata->columns[column] = (struct ts_described_column){
            ts_profile_string(profile, parts[1]), ts_profile_string(profile, parts[0]), period};
}

/* Version 1 has one metric. Its unit comes first, and its event and period only if it has them. */
static void parse_first_version(struct ts_described_column *column, struct ts_profile *profile,
                                const char *line)
{
    const char *value;
    if ((value = after(line, "unit: "))) {
        column->unit = ts_profile_string(profile, value);
        column->name = g_str_equal(value, "instructions") ? "Ir" : column->unit;
    } else if ((value = after(line, "event: ")) && column->unit) {
        column->name = ts_profile_string(profile, value);
    } else if ((value = after(line, "period-ns: ")) && !ts_parse_count(&value, &column->period)) {
        column->period = 0;
    }
}

static void parse_version(struct ts_metadata *metadata, struct ts_run *run, const char *value)
{
    ts_parse_count(&value, &metadata->version);
    run->foreign = false;
    run->bare_names = metadata->version == 1;
}

void ts_metadata_parse(struct ts_metadata *metadata, struct ts_profile *profile, const char *line)
{
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        if (after(line, texts[i].key))
            G_STRUCT_MEMBER(const char *, &profile->run, texts[i].offset) =
                ts_profile_string(profile, after(line, texts[i].key));
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++) {
        const char *text = after(line, numbers[i].key);
        uint64_t value;
        if (text && ts_parse_count(&text, &value))
            G_STRUCT_MEMBER(uint64_t, &profile->run, numbers[i].offset) = value;
    }
    if (after(line, version_key))
        parse_version(metadata, &profile->run, after(line, version_key));
    else if (after(line, metric_key))
        parse_metric(metadata, profile, after(line, metric_key));
    else if (after(line, note_key))
        ts_profile_note(profile, "%s", after(line, note_key));
    else if (after(line, remedy_key))
        parse_remedy(profile, after(line, remedy_key));
    else if (metadata->version == 1)
        parse_first_version(metadata->columns, profile, line);
}

void ts_metadata_upgrade(const struct ts_metadata *metadata, struct ts_profile *profile)
{
    struct ts_metric *metric = profile->metrics.items;
    if (metadata->version != 1 || !g_str_equal(metric->unit, TS_SAMPLES) || metric->period)
        return;
    unsigned found = 0, index = 0;
    uint64_t period = 0;
    for (unsigned i = 0; i < profile->notes->len; i++) {
        const char *value = after(profile->notes->pdata[i], "A sample stands for ");
        if (value && ts_parse_count(&value, &period)) {
            found++;
            index = i;
        }
    }
    if (found != 1 || !period || !ts_metric_multiply(metric, period))
        return;
    g_autofree char *unit = g_strndup(metric->name, ts_event_length(metric->name));
    metric->unit = ts_profile_string(profile, unit);
    metric->period = period;
    g_ptr_array_remove_index(profile->notes, index);
}
