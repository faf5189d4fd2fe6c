#include "formats/metadata.h"

#include "formats/input.h"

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
    FIELD("unit", unit),
    FIELD("event", event),
    FIELD("capture", capture),
    FIELD("architecture", architecture),
};

static const struct metadata_field numbers[] = {
    FIELD("period-ns", period_ns),
    FIELD("start-ns", start_ns),
    FIELD("duration-ns", duration_ns),
    FIELD("lost-samples", lost_samples),
    FIELD("unsampled-ns", unsampled_ns),
    FIELD("calls-unknown", calls_unknown),
    FIELD("stacks-estimated", stacks_estimated),
    FIELD("foreign", foreign),
};

static const char version_key[] = "version: ", note_key[] = "note: ", remedy_key[] = "remedy: ";
static const char remedy_separator[] = " => ";

GPtrArray *ts_metadata_lines(const struct ts_profile *profile)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(lines, g_strconcat(version_key, "1", NULL));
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
        g_ptr_array_add(lines,
                        g_strconcat(remedy_key, profile->remedies.items[i].reason, remedy_separator,
                                    profile->remedies.items[i].advice, NULL));
    return lines;
}

static const char *after(const char *line, const char *key)
{
    return g_str_has_prefix(line, key) ? line + strlen(key) : NULL;
}

static void parse_remedy(struct ts_profile *profile, const char *value)
{
    enum { MAX_REMEDIES = 100 };
    g_auto(GStrv) parts = g_strsplit(value, remedy_separator, 2);
    if (parts[0] && parts[1] && profile->remedies.count < MAX_REMEDIES)
        ts_profile_set_remedy(profile, parts[0], parts[1]);
}

void ts_metadata_parse(struct ts_profile *profile, const char *line)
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
        profile->run.foreign = false;
    else if (after(line, note_key))
        ts_profile_note(profile, "%s", after(line, note_key));
    else if (after(line, remedy_key))
        parse_remedy(profile, after(line, remedy_key));
}
