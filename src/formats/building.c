#include "formats/building.h"

#include "profile/units.h"

enum { LEAST_REPEATED_FRAMES = 16 };

uint32_t ts_input_add_metric(struct ts_input *input, struct ts_profile *profile, const char *name,
                             const char *unit, uint64_t period)
{
    uint32_t fresh = profile->metrics.count;
    if (fresh == TS_MAX_METRICS) {
        ts_input_fail(input, "it has more than the limit of 1,024 events");
        return TS_NONE;
    }
    for (unsigned number = fresh + 1; profile->metrics.count == fresh; number++) {
        g_autofree char *numbered = g_strdup_printf("%s-%u", name, number);
        if (ts_profile_metric(profile, name, unit, period) != fresh)
            ts_profile_metric(profile, numbered, unit, period);
    }
    return fresh;
}

void ts_input_drop_metrics(struct ts_input *input, struct ts_profile *profile, const bool *is_bad)
{
    uint32_t wanted =
        input->options->event ? ts_find_metric(profile, input->options->event) : profile->shown;
    input->line = 0;
    if (wanted < profile->metrics.count && is_bad[wanted])
        ts_input_fail(input,
                      "%s has negative values, or a total over the limit of 2^62. If it is a "
                      "difference, give the two profiles to \"truestack diff\"",
                      profile->metrics.items[wanted].name);
    for (uint32_t i = profile->metrics.count; i--;) {
        if (!is_bad[i])
            continue;
        ts_profile_note(profile, "The event %s is left out, since it has negative or huge values.",
                        profile->metrics.items[i].name);
        ts_profile_remove_metric(profile, i);
    }
}

bool ts_input_check_amounts(struct ts_input *input, const struct ts_profile *profile)
{
    uint64_t rows = (uint64_t)profile->nodes.count + profile->costs.count + profile->arcs.count;
    return rows * profile->metrics.count <= TS_MAX_AMOUNTS ||
           ts_input_fail(input, "its frames or instructions, times its events, are more than the "
                                "limit of 134 million");
}

uint32_t ts_input_thread(struct ts_input *input, struct ts_thread_table *table,
                         struct ts_profile *profile, struct ts_thread_key key)
{
    uint32_t thread = ts_intern(&table->known, &key, tid);
    if (thread == profile->threads->len) {
        ts_profile_add_thread(profile, key.pid, key.tid, key.name, key.process_name);
        ts_profile_thread(profile, thread)->command = ts_profile_string(profile, key.command);
    }
    if (thread >= TS_MAX_THREADS)
        ts_input_fail(input, "it has more than the limit of 4 million threads");
    return thread;
}

/* Most of a file is texts that were seen before, so they are hashed a word at a time. */
uint32_t *ts_frame_of_text(struct ts_frame_texts *texts, struct ts_input *input, const char *text,
                           size_t length)
{
    struct ts_frame_text wanted = {.hash = length, .length = length, .location = TS_NONE};
    uint64_t word = 0;
    size_t at = 0;
    for (; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, text + at, sizeof word);
        wanted.hash = ts_hash(wanted.hash, word);
    }
    for (; at < length; at++)
        word = word << 8 | (uint8_t)text[at];
    for (wanted.hash = ts_hash(wanted.hash, word);; wanted.hash++) {
        uint32_t index = ts_intern(&texts->known, &wanted, hash);
        struct ts_frame_text *known = &texts->known.items[index];
        if (!known->text) {
            if (!texts->strings)
                texts->strings = g_string_chunk_new(1 << 16);
            known->text = g_string_chunk_insert_len(texts->strings, text, (gssize)length);
            texts->bytes += length;
            if (texts->bytes > TS_MAX_NAME_BYTES || index > TS_MAX_LOCATIONS / 2)
                ts_input_fail(input, "there are more names than the limit of 4 million or 512 MiB");
        }
        if (known->length == length && !memcmp(known->text, text, length))
            return &known->location;
    }
}

void ts_frame_texts_deinit(struct ts_frame_texts *texts)
{
    ts_intern_deinit(&texts->known.table);
    g_clear_pointer(&texts->strings, g_string_chunk_free);
}

void ts_stack_adder_init(struct ts_stack_adder *adder, struct ts_profile *profile,
                         struct ts_input *input)
{
    *adder =
        (struct ts_stack_adder){profile, input, .path = g_array_new(FALSE, FALSE, sizeof(uint32_t)),
                                .ended = g_array_new(FALSE, TRUE, sizeof(bool))};
}

void ts_stack_adder_deinit(struct ts_stack_adder *adder)
{
    g_array_unref(adder->path);
    g_array_unref(adder->ended);
    ts_column_clear(&adder->totals);
}

bool ts_count_amount(struct ts_stack_adder *adder, uint32_t metric, uint64_t amount)
{
    if (amount > TS_MAX_TOTAL - ts_column_at(&adder->totals, metric))
        return ts_input_fail(adder->input, "the counts add up to more than the limit of 2^62");
    ts_column_add(&adder->totals, metric, amount);
    return true;
}

static bool count_repeats(struct ts_stack_adder *adder, uint32_t node, size_t frames)
{
    if (node >= adder->ended->len)
        g_array_set_size(adder->ended, 2 * (node + 1));
    if (g_array_index(adder->ended, bool, node))
        adder->repeated_frames += MAX(frames, LEAST_REPEATED_FRAMES);
    g_array_index(adder->ended, bool, node) = true;
    return adder->repeated_frames <= TS_MAX_REPEATED_FRAMES ||
           ts_input_fail(adder->input,
                         "its repeated stacks have more than the limit of 200 million "
                         "frames; add up equal stacks first");
}

uint32_t ts_add_stack(struct ts_stack_adder *adder, uint32_t thread, const uint32_t *locations,
                      size_t count)
{
    struct ts_profile *profile = adder->profile;
    if (!count)
        return ts_add_stack(adder, thread, (uint32_t[]){ts_profile_unknown(profile)}, 1);
    size_t known = MIN(adder->path->len, count + 1), depth = 1;
    uint32_t *path = (uint32_t *)g_array_set_size(adder->path, count + 1)->data;
    if (known && path[0] == ts_profile_thread(profile, thread)->root)
        while (depth < known && profile->nodes.items[path[depth]].location == locations[depth - 1])
            depth++;
    path[0] = ts_profile_thread(profile, thread)->root;
    for (; depth <= count; depth++) {
        uint32_t before = profile->nodes.count, location = locations[depth - 1];
        path[depth] = ts_profile_child(profile, path[depth - 1], location);
        if (path[depth] != before)
            continue;
        bool raw = profile->locations.items[location].frame == TS_NONE;
        adder->frames += raw ? 1 : 1 + ts_location_frame(profile, location)->depth;
        if (adder->frames > TS_MAX_TREE_FRAMES) {
            ts_input_fail(adder->input,
                          "the merged stacks have more than the limit of 30 million frames");
            g_array_set_size(adder->path, 0);
            return TS_NONE;
        }
    }
    bool fits = ts_input_check_amounts(adder->input, profile) &&
                (adder->expects_repeats || count_repeats(adder, path[count], count));
    return fits ? path[count] : TS_NONE;
}

enum ts_location_kind ts_kind_of_name(const char *name, enum ts_location_kind otherwise)
{
    static const char *const markers[] = {TS_COROUTINE,   TS_TAIL_CALL, TS_WAITING, TS_RUNNABLE,
                                          TS_NOT_SAMPLED, TS_FOLDED,    TS_OTHER,   NULL};
    if (*name != '[')
        return otherwise;
    g_autofree char *reason = ts_cut_reason(name);
    if (reason)
        return TS_LOCATION_CUT;
    return g_strv_contains(markers, name) ? TS_LOCATION_MARKER : otherwise;
}

enum ts_location_kind ts_kind_called(const char *word)
{
    for (enum ts_location_kind kind = 0; kind < TS_LOCATION_KINDS; kind++)
        if (g_str_equal(word, ts_location_kind_names[kind]))
            return kind;
    return TS_LOCATION_NATIVE;
}
