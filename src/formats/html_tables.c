#include "formats/html_tables.h"

#include "base/progress.h"
#include "base/sort.h"
#include "profile/preorder.h"

enum { MAX_VARINT_BYTES = 10 };

/* JSON would load too slowly. Numbers have 7 bits a byte, low bits first, and are in base64. */
struct numbers {
    FILE *out;
    uint8_t bytes[3 << 12];
    size_t count;
    int state, saved;
};

struct tables {
    const struct ts_profile *profile;
    struct ts_page_contents contents;
    struct ts_profile *merged; /* Its nodes become the page's contexts, of the page's locations. */
    uint32_t *contexts;        /* By the profile's node. */
    uint32_t *threads;         /* Likewise. */
    struct numbers numbers;
};

static void begin_table(struct numbers *numbers, const char *id)
{
    *numbers = (struct numbers){.out = numbers->out};
    fprintf(numbers->out, "<script type=\"text/plain\" id=\"%s\">", id);
}

static void flush_numbers(struct numbers *numbers)
{
    char text[sizeof numbers->bytes * 2];
    fwrite(text, 1,
           g_base64_encode_step(numbers->bytes, numbers->count, FALSE, text, &numbers->state,
                                &numbers->saved),
           numbers->out);
    numbers->count = 0;
}

static void put_number(struct numbers *numbers, uint64_t value)
{
    if (numbers->count + MAX_VARINT_BYTES > sizeof numbers->bytes)
        flush_numbers(numbers);
    for (; value >= 0x80; value >>= 7)
        numbers->bytes[numbers->count++] = value | 0x80;
    numbers->bytes[numbers->count++] = value;
}

static void end_table(struct numbers *numbers)
{
    char text[8];
    flush_numbers(numbers);
    fwrite(text, 1, g_base64_encode_close(FALSE, text, &numbers->state, &numbers->saved),
           numbers->out);
    fputs("</script>\n", numbers->out);
}

static struct ts_numbering numbering_of(uint32_t count)
{
    return (struct ts_numbering){g_array_new(FALSE, FALSE, sizeof(uint32_t)),
                                 g_new0(uint32_t, count)};
}

static uint32_t number_of(struct ts_numbering *numbering, uint32_t index)
{
    if (!numbering->numbers[index]) {
        g_array_append_val(numbering->listed, index);
        numbering->numbers[index] = numbering->listed->len;
    }
    return numbering->numbers[index] - 1;
}

/* The stacks of all threads become one tree, which is far smaller where they do the same work. */
static void merge_stacks(struct tables *tables)
{
    const struct ts_profile *profile = tables->profile;
    const struct ts_node *nodes = profile->nodes.items;
    g_autofree bool *used = ts_stack_ends(profile, NULL);
    for (uint32_t i = profile->nodes.count; i--;)
        if (used[i] && nodes[i].parent != TS_NONE)
            used[nodes[i].parent] = true;
    ts_profile_add_thread(tables->merged, 0, 0, NULL, NULL);
    for (uint32_t i = 0; i < profile->nodes.count; i++) {
        ts_progress("Merging stacks", i, profile->nodes.count);
        if (used[i] && nodes[i].parent == TS_NONE)
            tables->threads[i] = number_of(&tables->contents.threads, nodes[i].location);
        if (!used[i] || nodes[i].parent == TS_NONE)
            continue;
        tables->threads[i] = tables->threads[nodes[i].parent];
        tables->contexts[i] =
            ts_profile_child(tables->merged, tables->contexts[nodes[i].parent],
                             number_of(&tables->contents.locations, nodes[i].location));
    }
}

/* The place of each node in depth-first order. */
static uint32_t *depth_first_places(const struct ts_profile *profile)
{
    g_autofree bool *all = memset(g_new(bool, profile->nodes.count), true, profile->nodes.count);
    g_autofree uint32_t *order = ts_depth_first(profile, all);
    uint32_t *places = g_new0(uint32_t, profile->nodes.count);
    for (uint32_t i = 0; i < profile->nodes.count; i++)
        places[order[i]] = i;
    return places;
}

/* Depth first, so that the page's passes over them are quick. A context is twice its location, plus
 * one if a number follows: how many levels less deep it is than a child of the last would be. */
static void put_contexts(struct tables *tables)
{
    uint32_t count = tables->merged->nodes.count;
    g_autofree uint32_t *places = depth_first_places(tables->merged);
    g_autofree struct ts_node *ordered = g_new0(struct ts_node, count);
    for (uint32_t i = 1; i < count; i++) {
        struct ts_node node = tables->merged->nodes.items[i];
        ordered[places[i]] = (struct ts_node){places[node.parent], node.location};
    }
    for (uint32_t i = 0; i < tables->profile->nodes.count; i++)
        tables->contexts[i] = places[tables->contexts[i]];
    struct numbers *numbers = &tables->numbers;
    begin_table(numbers, "contexts");
    put_number(numbers, count);
    for (uint32_t i = 1; i < count; i++) {
        uint32_t levels = 0;
        for (uint32_t at = i - 1; at != ordered[i].parent; at = ordered[at].parent)
            levels++;
        put_number(numbers, (uint64_t)ordered[i].location * 2 + (levels != 0));
        if (levels)
            put_number(numbers, levels);
    }
    end_table(numbers);
}

static uint32_t owner_number(struct tables *tables, uint32_t thread)
{
    return thread == TS_NONE ? 0 : number_of(&tables->contents.threads, thread) + 1;
}

static uint32_t location_number(struct tables *tables, uint32_t location)
{
    return number_of(&tables->contents.locations, location);
}

static void put_costs(struct tables *tables)
{
    const struct ts_profile *profile = tables->profile;
    put_number(&tables->numbers, profile->costs.count);
    for (uint32_t i = 0; i < profile->costs.count; i++) {
        put_number(&tables->numbers, owner_number(tables, profile->costs.items[i].thread));
        put_number(&tables->numbers, location_number(tables, profile->costs.items[i].location));
    }
}

static void put_arcs(struct tables *tables)
{
    put_number(&tables->numbers, tables->profile->arcs.count);
    for (uint32_t i = 0; i < tables->profile->arcs.count; i++) {
        const struct ts_arc *arc = &tables->profile->arcs.items[i];
        put_number(&tables->numbers, owner_number(tables, arc->thread));
        put_number(&tables->numbers, location_number(tables, arc->site));
        put_number(&tables->numbers, location_number(tables, arc->target));
        put_number(&tables->numbers, arc->is_tail != 0);
        put_number(&tables->numbers, arc->calls);
    }
}

static void put_jumps(struct tables *tables)
{
    put_number(&tables->numbers, tables->profile->jumps.count);
    for (uint32_t i = 0; i < tables->profile->jumps.count; i++) {
        const struct ts_jump *jump = &tables->profile->jumps.items[i];
        put_number(&tables->numbers, owner_number(tables, jump->thread));
        put_number(&tables->numbers, location_number(tables, jump->site));
        put_number(&tables->numbers, jump->executed);
        put_number(&tables->numbers, jump->taken);
    }
}

static void put_step(struct tables *tables, uint32_t function, const struct ts_profile_frame *frame)
{
    put_number(&tables->numbers, number_of(&tables->contents.functions, function));
    put_number(&tables->numbers, ts_intern_bytes(&tables->contents.files.table, &frame->file,
                                                 sizeof frame->file, sizeof frame->file));
    put_number(&tables->numbers, frame->line);
}

/* In a call graph, inlined code counts for the function that holds it. */
static void put_locations(struct tables *tables)
{
    const struct ts_profile *profile = tables->profile;
    const struct ts_numbering *locations = &tables->contents.locations;
    bool inlines = !ts_profile_has_graph(profile);
    begin_table(&tables->numbers, "locations");
    put_number(&tables->numbers, locations->listed->len);
    for (uint32_t i = 0; i < locations->listed->len; i++) {
        uint32_t index = ts_numbered(locations, i);
        put_number(&tables->numbers, profile->locations.items[index].kind);
        put_number(&tables->numbers, profile->locations.items[index].address);
        put_number(&tables->numbers, inlines ? ts_location_frame(profile, index)->depth + 1 : 1);
    }
    for (uint32_t i = 0; i < locations->listed->len; i++) {
        uint32_t index = ts_numbered(locations, i);
        const struct ts_profile_frame *frame = ts_location_frame(profile, index);
        if (!inlines)
            put_step(tables, ts_location_function(profile, index), frame);
        for (; inlines && frame; frame = ts_outer_frame(profile, frame))
            put_step(tables, frame->function, frame);
    }
    end_table(&tables->numbers);
}

struct page_sample {
    uint32_t thread, slot; /* The slot is the log's plus one, or 0 for weight of no known time. */
    uint32_t context;
    uint64_t amount;
};

static GArray *samples_of(const struct tables *tables, const struct ts_metric *metric)
{
    GArray *samples =
        g_array_sized_new(FALSE, FALSE, sizeof(struct page_sample), metric->log.count);
    g_autofree uint64_t *logged = g_new0(uint64_t, tables->profile->nodes.count);
    for (uint32_t i = 0; i < metric->log.count; i++) {
        struct ts_log_entry entry = metric->log.items[i];
        struct page_sample sample = {tables->threads[entry.node], entry.slot + 1,
                                     tables->contexts[entry.node], entry.amount};
        logged[entry.node] += entry.amount;
        if (entry.amount && ts_column_at(&metric->weights, entry.node))
            g_array_append_val(samples, sample);
    }
    for (uint32_t node = 0; node < tables->profile->nodes.count; node++) {
        uint64_t weight = ts_column_at(&metric->weights, node);
        struct page_sample rest = {tables->threads[node], 0, tables->contexts[node],
                                   weight - logged[node]};
        if (weight > logged[node])
            g_array_append_val(samples, rest);
    }
    return samples;
}

/* Each thread has a count, and then in the order of time each sample's step in time, context and
 * amount. */
static void put_samples(struct tables *tables, const struct ts_metric *metric)
{
    g_autoptr(GArray) array = samples_of(tables, metric);
    const struct page_sample *samples = (const struct page_sample *)array->data;
    g_autofree struct ts_keyed *order = g_new(struct ts_keyed, array->len);
    g_autofree uint32_t *counts = g_new0(uint32_t, tables->contents.threads.listed->len);
    for (uint32_t i = 0; i < array->len; i++) {
        order[i] = (struct ts_keyed){(uint64_t)samples[i].thread << 32 | samples[i].slot, i};
        counts[samples[i].thread]++;
    }
    ts_sort_items(order, array->len, sizeof *order);
    put_number(&tables->numbers, array->len);
    for (uint32_t thread = 0, next = 0; thread < tables->contents.threads.listed->len; thread++) {
        put_number(&tables->numbers, counts[thread]);
        for (uint32_t end = next + counts[thread], slot = 0; next < end; next++) {
            const struct page_sample *sample = &samples[order[next].index];
            put_number(&tables->numbers, sample->slot - slot);
            put_number(&tables->numbers, sample->context);
            put_number(&tables->numbers, sample->amount);
            slot = sample->slot;
        }
    }
}

static void put_metric(struct tables *tables, uint32_t index)
{
    const struct ts_profile *profile = tables->profile;
    const struct ts_metric *metric = &profile->metrics.items[index];
    g_autofree char *id = g_strdup_printf("metric-%u", index);
    begin_table(&tables->numbers, id);
    put_samples(tables, metric);
    for (uint32_t i = 0; i < profile->costs.count; i++)
        put_number(&tables->numbers, ts_column_at(&metric->costs, i));
    for (uint32_t i = 0; i < profile->arcs.count; i++)
        put_number(&tables->numbers, ts_column_at(&metric->arcs, i));
    end_table(&tables->numbers);
}

struct ts_page_contents ts_write_page_tables(const struct ts_profile *profile, bool all_threads,
                                             FILE *out)
{
    g_autoptr(ts_profile) merged = ts_profile_create();
    g_autofree uint32_t *contexts = g_new0(uint32_t, profile->nodes.count);
    g_autofree uint32_t *threads = g_new0(uint32_t, profile->nodes.count);
    struct tables tables = {
        profile,
        {.threads = numbering_of(profile->threads->len),
         .locations = numbering_of(profile->locations.count),
         .functions = numbering_of(profile->functions.count)},
        merged,
        contexts,
        threads,
        {.out = out},
    };
    for (uint32_t i = 0; all_threads && i < profile->threads->len; i++)
        number_of(&tables.contents.threads, i);
    merge_stacks(&tables);
    put_contexts(&tables);
    if (ts_profile_has_graph(profile)) {
        begin_table(&tables.numbers, "call-graph");
        put_costs(&tables);
        put_arcs(&tables);
        put_jumps(&tables);
        end_table(&tables.numbers);
    }
    put_locations(&tables);
    for (uint32_t i = 0; i < MAX(profile->metrics.count, 1); i++)
        put_metric(&tables, i);
    return tables.contents;
}

static void numbering_deinit(struct ts_numbering *numbering)
{
    g_array_unref(numbering->listed);
    g_free(numbering->numbers);
}

void ts_page_contents_deinit(struct ts_page_contents *contents)
{
    numbering_deinit(&contents->threads);
    numbering_deinit(&contents->locations);
    numbering_deinit(&contents->functions);
    ts_intern_deinit(&contents->files.table);
}
