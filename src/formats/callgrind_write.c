#include "base/progress.h"
#include "base/sort.h"
#include "formats/metadata.h"
#include "formats/writers.h"

#include <inttypes.h>

/* The format gives each name a number at its first use, and then says only that. */
struct names {
    TS_INTERNED(struct { const void *key; }) numbers;
};

struct callgrind_writer {
    const struct ts_profile *profile;
    const struct ts_write_options *options;
    FILE *out;
    bool has_lines;
    const struct ts_metric *metrics[TS_MAX_METRICS]; /* By column. */
    uint64_t costs[TS_MAX_METRICS];                  /* For the next line. */
    uint32_t column_count;
    struct names modules, files, functions;
    const char *file;
    uint64_t address;
};

/* `comment` and `detail` tell our reader more about a name, before it is first used. */
static void put_name(struct callgrind_writer *writer, const char *keyword, struct names *names,
                     const void *key, const char *text, const char *comment, const char *detail)
{
    uint32_t known = names->numbers.count, number = 0;
    if (writer->options->compress_strings || *text == '(')
        number = ts_intern(&names->numbers, (void *)&key, key) + 1;
    if (number && number <= known) {
        fprintf(writer->out, "%s=(%u)\n", keyword, number);
        return;
    }
    if (*detail) {
        g_autofree char *printable = ts_printable(detail);
        fprintf(writer->out, "# truestack %s: %u %s\n", comment, number, printable);
    }
    g_autofree char *printable = g_strstrip(ts_printable(text));
    fprintf(writer->out, number ? "%s=(%u) " : "%s=", keyword, number);
    fprintf(writer->out, "%s\n", *printable ? printable : "???");
}

static void put_file(struct callgrind_writer *writer, const char *keyword, const char *file)
{
    put_name(writer, keyword, &writer->files, file, file, NULL, "");
}

/* `keywords` are those for the module, the file and the function. */
static void put_function(struct callgrind_writer *writer, const char *const *keywords,
                         uint32_t location)
{
    const struct ts_profile *profile = writer->profile;
    const struct ts_profile_function *function =
        &profile->functions.items[ts_location_function(profile, location)];
    const struct ts_profile_module *module =
        function->module == TS_NONE ? NULL : &profile->modules.items[function->module];
    uint32_t kind = profile->locations.items[location].kind;
    bool is_special =
        kind == TS_LOCATION_KERNEL || kind == TS_LOCATION_JIT || kind == TS_LOCATION_MARKER;
    if (keywords[0])
        put_name(writer, keywords[0], &writer->modules, module, module ? module->path : "",
                 "build-id", module ? module->build_id : "");
    put_file(writer, keywords[1], function->file);
    put_name(writer, keywords[2], &writer->functions, function, function->name, "kind",
             is_special ? ts_location_kind_names[kind] : "");
}

static void switch_file(struct callgrind_writer *writer, const char *keyword, const char *file)
{
    if (file != writer->file)
        put_file(writer, keyword, file);
    writer->file = file;
}

/* There is a line for each instruction that ran, and printf would take most of the time. */
static void put_number(FILE *out, char before, uint64_t number)
{
    char text[24], *start = text + sizeof text;
    do
        *--start = (char)('0' + number % 10);
    while (number /= 10);
    if (before)
        *--start = before;
    while (start < text + sizeof text)
        putc_unlocked(*start++, out);
}

/* Lines are never relative: after an address, callgrind_annotate misreads those. */
static void put_position(const struct callgrind_writer *writer, uint64_t from, uint64_t address,
                         uint32_t line)
{
    bool has_address = writer->options->dump_instr;
    if (has_address && writer->options->compress_pos && from && address - from <= UINT16_MAX)
        put_number(writer->out, '+', address - from);
    else if (has_address)
        fprintf(writer->out, "0x%" PRIx64, address);
    if (writer->has_lines)
        put_number(writer->out, has_address ? ' ' : '\0', line);
}

static void put_site(struct callgrind_writer *writer, uint32_t location)
{
    uint64_t address = writer->profile->locations.items[location].address;
    put_position(writer, writer->address, address,
                 ts_location_frame(writer->profile, location)->line);
    writer->address = address;
}

/* Ends a line with the costs in hand, but for zeroes at their end, and clears them. */
static void put_costs(struct callgrind_writer *writer)
{
    uint32_t count = writer->column_count;
    while (count > 1 && !writer->costs[count - 1])
        count--;
    for (uint32_t i = 0; i < count; i++) {
        put_number(writer->out, ' ', writer->costs[i]);
        writer->costs[i] = 0;
    }
    putc_unlocked('\n', writer->out);
}

static void put_arc(struct callgrind_writer *writer, uint32_t row)
{
    const struct ts_profile *profile = writer->profile;
    const struct ts_arc *arc = &profile->arcs.items[row];
    put_function(writer, (const char *[]){"cob", "cfi", "cfn"}, arc->target);
    if (arc->is_tail)
        fputs("# truestack tail\n", writer->out);
    /* callgrind_annotate takes the cost of an arc with no calls for the caller's own. */
    if (!arc->calls && !profile->run.calls_unknown)
        fputs("# truestack uncounted\n", writer->out);
    fprintf(writer->out, "calls=%" PRIu64 " ", MAX(arc->calls, 1));
    put_position(writer, 0, profile->locations.items[arc->target].address,
                 profile->functions.items[ts_location_function(profile, arc->target)].line);
    putc_unlocked('\n', writer->out);
    put_site(writer, arc->site);
    for (uint32_t i = 0; i < writer->column_count; i++)
        writer->costs[i] = ts_column_at(&writer->metrics[i]->arcs, row);
    put_costs(writer);
}

static void put_jump(struct callgrind_writer *writer, const struct ts_jump *jump)
{
    const struct ts_profile *profile = writer->profile;
    const struct ts_profile_frame *target = ts_location_frame(profile, jump->target);
    if (ts_location_function(profile, jump->site) != ts_location_function(profile, jump->target))
        put_function(writer, (const char *[]){NULL, "jfi", "jfn"}, jump->target);
    else if (target->file != writer->file)
        put_file(writer, "jfi", target->file);
    if (jump->is_conditional)
        fprintf(writer->out, "jcnd=%" PRIu64 "/%" PRIu64 " ", jump->taken, jump->executed);
    else
        fprintf(writer->out, "jump=%" PRIu64 " ", jump->executed);
    put_position(writer, 0, profile->locations.items[jump->target].address, target->line);
    putc_unlocked('\n', writer->out);
    put_site(writer, jump->site);
    fputs(" \n", writer->out);
}

/* An entry's index counts through the costs, the arcs and the jumps. */
static struct ts_cost place_of(const struct ts_profile *profile, uint32_t index)
{
    if (index < profile->costs.count)
        return profile->costs.items[index];
    index -= profile->costs.count;
    if (index < profile->arcs.count)
        return (struct ts_cost){.thread = profile->arcs.items[index].thread,
                                .location = profile->arcs.items[index].site};
    const struct ts_jump *jump = &profile->jumps.items[index - profile->arcs.count];
    return (struct ts_cost){.thread = jump->thread, .location = jump->site};
}

static void put_task(const struct callgrind_writer *writer, uint32_t index)
{
    const struct ts_profile_thread *thread = ts_profile_thread(writer->profile, index);
    g_autofree char *name = ts_printable(thread->name),
                    *process = ts_printable(thread->process_name),
                    *command = ts_printable(thread->command);
    fprintf(writer->out, "\n# truestack task: %u\t%u\t%s\t%s\t%s\n", thread->pid, thread->tid, name,
            process, command);
}

/* With no addresses, the costs of one source line are one line of the file. */
static bool joins_next(const struct callgrind_writer *writer, uint32_t index, uint32_t next)
{
    const struct ts_profile *profile = writer->profile;
    return !writer->options->dump_instr && next < profile->costs.count &&
           profile->locations.items[profile->costs.items[index].location].frame ==
               profile->locations.items[profile->costs.items[next].location].frame;
}

/* Those of one function in one thread. */
static void put_entries(struct callgrind_writer *writer, const struct ts_keyed *entries,
                        uint32_t count)
{
    const struct ts_profile *profile = writer->profile;
    uint32_t first = place_of(profile, entries->index).location;
    const char *own_file = profile->functions.items[ts_location_function(profile, first)].file;
    fputc('\n', writer->out);
    put_function(writer, (const char *[]){"ob", "fl", "fn"}, first);
    writer->file = own_file;
    writer->address = 0;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t index = entries[i].index, location = place_of(profile, index).location;
        const char *file = ts_location_frame(profile, location)->file;
        switch_file(writer, file == own_file ? "fe" : "fi", file);
        if (index >= profile->costs.count + profile->arcs.count) {
            put_jump(writer,
                     &profile->jumps.items[index - profile->costs.count - profile->arcs.count]);
        } else if (index >= profile->costs.count) {
            put_arc(writer, index - profile->costs.count);
        } else {
            for (uint32_t column = 0; column < writer->column_count; column++)
                writer->costs[column] += ts_column_at(&writer->metrics[column]->costs, index);
            if (i + 1 < count && joins_next(writer, index, entries[i + 1].index))
                continue;
            put_site(writer, location);
            put_costs(writer);
        }
    }
    switch_file(writer, "fe", own_file);
}

/* Sorted by thread, function and position. The key is then that of the first two. */
static struct ts_keyed *sorted_entries(const struct callgrind_writer *writer, uint32_t count)
{
    const struct ts_profile *profile = writer->profile;
    struct ts_keyed *entries = g_new(struct ts_keyed, count + 1);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t location = place_of(profile, i).location;
        entries[i] = (struct ts_keyed){writer->options->dump_instr
                                           ? (uint32_t)profile->locations.items[location].address
                                           : ts_location_frame(profile, location)->line,
                                       i};
    }
    ts_sort_items(entries, count, sizeof *entries);
    for (uint32_t i = 0; i < count; i++) {
        struct ts_cost place = place_of(profile, entries[i].index);
        entries[i].key =
            ts_address_key(place.thread + 1, ts_location_function(profile, place.location));
    }
    ts_sort_items(entries, count, sizeof *entries);
    return entries;
}

static void put_text_line(FILE *out, const char *keyword, const char *text)
{
    g_autofree char *printable = ts_printable(text);
    if (*printable)
        fprintf(out, "%s%s\n", keyword, printable);
}

static void put_number_line(FILE *out, const char *keyword, uint64_t number)
{
    if (number)
        fprintf(out, "%s%" PRIu64 "\n", keyword, number);
}

static void put_totals(struct callgrind_writer *writer, const char *keyword)
{
    fputs(keyword, writer->out);
    for (uint32_t i = 0; i < writer->column_count; i++)
        put_number(writer->out, ' ', ts_column_sum(&writer->metrics[i]->costs));
    fputc('\n', writer->out);
}

static void put_header(struct callgrind_writer *writer)
{
    const struct ts_run *run = &writer->profile->run;
    FILE *out = writer->out;
    fputs("# callgrind format\nversion: 1\ncreator: truestack-" TS_VERSION "\n", out);
    put_number_line(out, "pid: ", run->pid);
    put_text_line(out, "cmd: ", run->command);
    put_number_line(out, "part: ", run->part);
    put_number_line(out, "thread: ", run->thread);
    g_auto(GStrv) descriptions = g_strsplit(run->descriptions, "\n", 0);
    for (char **description = descriptions; *description; description++)
        put_text_line(out, "desc: ", *description);
    put_text_line(out, "desc: Trigger: ", run->trigger);
    g_autoptr(GPtrArray) lines = ts_metadata_lines(writer->profile);
    for (uint32_t i = 0; i < writer->column_count; i++)
        g_ptr_array_add(lines, ts_metadata_column(i, writer->metrics[i], writer->metrics[i]->unit));
    for (unsigned i = 0; i < lines->len; i++)
        put_text_line(out, "# truestack ", lines->pdata[i]);
    fprintf(out, "positions:%s%s\nevents:", writer->options->dump_instr ? " instr" : "",
            writer->has_lines ? " line" : "");
    for (uint32_t i = 0; i < writer->column_count; i++) {
        const struct ts_metric *metric = writer->metrics[i];
        bool as_samples =
            !*metric->name || (writer->column_count == 1 && ts_metric_period_ns(metric));
        g_autofree char *event = g_strdup(as_samples ? TS_SAMPLES : metric->name);
        fprintf(out, " %s", g_strcanon(event, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS, '_'));
    }
    put_totals(writer, "\nsummary:");
}

/* Other tools show the first event, so the shown one comes first. */
static void choose_columns(struct callgrind_writer *writer)
{
    const struct ts_metric *shown = ts_shown_metric(writer->profile);
    if (!shown->is_derived)
        writer->metrics[writer->column_count++] = shown;
    TS_EACH_METRIC (metric, writer->profile)
        if (metric != shown && !metric->is_derived && writer->column_count < TS_MAX_METRICS)
            writer->metrics[writer->column_count++] = metric;
}

bool ts_write_callgrind(const struct ts_profile *profile, const struct ts_write_options *options,
                        FILE *out, GError **error G_GNUC_UNUSED)
{
    struct callgrind_writer writer = {profile, options, out,
                                      .has_lines = options->dump_line || !options->dump_instr};
    uint32_t count = profile->costs.count + profile->arcs.count + profile->jumps.count;
    g_autofree struct ts_keyed *entries = sorted_entries(&writer, count);
    ts_progress_clear();
    choose_columns(&writer);
    put_header(&writer);
    for (uint32_t first = 0, end = 0, task = 0; first < count; first = end) {
        while (end < count && entries[end].key == entries[first].key)
            end++;
        if (ts_key_group(entries[first].key) != task) {
            task = ts_key_group(entries[first].key);
            put_task(&writer, task - 1);
        }
        put_entries(&writer, &entries[first], end - first);
    }
    put_totals(&writer, "\ntotals:");
    ts_intern_deinit(&writer.modules.numbers.table);
    ts_intern_deinit(&writer.files.numbers.table);
    ts_intern_deinit(&writer.functions.numbers.table);
    return true;
}
