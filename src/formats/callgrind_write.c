#include "base/progress.h"
#include "base/radix.h"
#include "formats/metadata.h"
#include "formats/writers.h"

#include <inttypes.h>

/* The format gives each name a number at its first use, and then says only that. */
struct names {
    TS_INTERNED(struct { const void *key; }) numbers;
};

struct callgrind_writer {
    const struct ts_profile *profile;
    FILE *out;
    struct names modules, files, functions;
    const char *file;
    uint64_t address;
};

/* `comment` and `detail` tell our reader more about a name, before it is first used. */
static void put_name(struct callgrind_writer *writer, const char *keyword, struct names *names,
                     const void *key, const char *text, const char *comment, const char *detail)
{
    uint32_t known = names->numbers.count,
             number = ts_intern(&names->numbers, (void *)&key, key) + 1;
    if (number <= known) {
        fprintf(writer->out, "%s=(%u)\n", keyword, number);
        return;
    }
    if (*detail) {
        g_autofree char *printable = ts_printable(detail);
        fprintf(writer->out, "# truestack %s: %u %s\n", comment, number, printable);
    }
    g_autofree char *printable = g_strstrip(ts_printable(text));
    fprintf(writer->out, "%s=(%u) %s\n", keyword, number, *printable ? printable : "???");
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
    put_name(writer, keywords[0], &writer->modules, module, module ? module->path : "", "build-id",
             module ? module->build_id : "");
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

/* Puts a number and a character before `end`, and returns where they start. */
static char *prepend(char *end, uint64_t number, char after)
{
    *--end = after;
    do
        *--end = (char)('0' + number % 10);
    while (number /= 10);
    return end;
}

/* There is a line for each instruction that ran, and printf would take most of the time. */
static void put_cost(struct callgrind_writer *writer, uint32_t location, uint64_t cost)
{
    uint64_t address = writer->profile->locations.items[location].address;
    char text[64], *end = text + sizeof text;
    char *start =
        prepend(prepend(end, cost, '\n'), ts_location_frame(writer->profile, location)->line, ' ');
    if (writer->address && address - writer->address <= UINT16_MAX) {
        start = prepend(start, address - writer->address, ' ');
        *--start = '+';
    } else {
        fprintf(writer->out, "0x%" PRIx64 " ", address);
    }
    fwrite_unlocked(start, 1, (size_t)(end - start), writer->out);
    writer->address = address;
}

static void put_arc(struct callgrind_writer *writer, const struct ts_arc *arc)
{
    const struct ts_profile *profile = writer->profile;
    put_function(writer, (const char *[]){"cob", "cfi", "cfn"}, arc->target);
    if (arc->is_tail)
        fputs("# truestack tail\n", writer->out);
    /* callgrind_annotate takes the cost of an arc with no calls for the caller's own. */
    if (!arc->calls && !profile->run.calls_unknown)
        fputs("# truestack uncounted\n", writer->out);
    fprintf(writer->out, "calls=%" PRIu64 " 0x%" PRIx64 " %u\n", MAX(arc->calls, 1),
            profile->locations.items[arc->target].address,
            profile->functions.items[ts_location_function(profile, arc->target)].line);
    put_cost(writer, arc->site, arc->inclusive);
}

/* `order` counts through the costs and then the arcs. */
static uint32_t location_of(const struct ts_profile *profile, uint32_t order)
{
    return order < profile->costs.count ? profile->costs.items[order].location
                                        : profile->arcs.items[order - profile->costs.count].site;
}

static void put_entries(struct callgrind_writer *writer, const struct ts_keyed *entries,
                        uint32_t count)
{
    const struct ts_profile *profile = writer->profile;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t function = ts_key_group(entries[i].key);
        uint32_t order = entries[i].index, location = location_of(profile, order);
        const char *own_file = profile->functions.items[function].file;
        const char *file = ts_location_frame(profile, location)->file;
        if (!i || function != ts_key_group(entries[i - 1].key)) {
            fputc('\n', writer->out);
            put_function(writer, (const char *[]){"ob", "fl", "fn"}, location);
            writer->file = own_file;
            writer->address = 0;
        }
        switch_file(writer, file == own_file ? "fe" : "fi", file);
        if (order < profile->costs.count)
            put_cost(writer, location, profile->costs.items[order].self);
        else
            put_arc(writer, &profile->arcs.items[order - profile->costs.count]);
        if (i + 1 == count || function != ts_key_group(entries[i + 1].key))
            switch_file(writer, "fe", own_file);
    }
}

static void put_header(const struct ts_profile *profile, FILE *out)
{
    const struct ts_run *run = &profile->run;
    fputs("# callgrind format\nversion: 1\ncreator: truestack-" TS_VERSION "\n", out);
    g_autofree char *command = ts_printable(run->command);
    if (*command)
        fprintf(out, "cmd: %s\n", command);
    g_autoptr(GPtrArray) lines = ts_metadata_lines(profile);
    for (unsigned i = 0; i < lines->len; i++) {
        g_autofree char *line = ts_printable(lines->pdata[i]);
        fprintf(out, "# truestack %s\n", line);
    }
    g_autofree char *event =
        g_strdup(g_str_equal(run->unit, "instructions") || !*run->unit ? "Ir" : run->unit);
    g_strcanon(event, G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS, '_');
    fprintf(out, "positions: instr line\nevents: %s\nsummary: %" PRIu64 "\n", event,
            ts_profile_total(profile));
}

bool ts_write_callgrind(const struct ts_profile *profile,
                        const struct ts_write_options *options G_GNUC_UNUSED, FILE *out,
                        GError **error G_GNUC_UNUSED)
{
    uint32_t count = profile->costs.count + profile->arcs.count;
    g_autofree struct ts_keyed *entries = g_new(struct ts_keyed, count + 1);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t location = location_of(profile, i);
        entries[i] = (struct ts_keyed){ts_address_key(ts_location_function(profile, location),
                                                      profile->locations.items[location].address),
                                       i};
    }
    ts_radix_sort(entries, count);
    ts_progress_clear();
    struct callgrind_writer writer = {profile, .out = out};
    put_header(profile, out);
    put_entries(&writer, entries, count);
    fprintf(out, "\ntotals: %" PRIu64 "\n", ts_profile_total(profile));
    ts_intern_deinit(&writer.modules.numbers.table);
    ts_intern_deinit(&writer.files.numbers.table);
    ts_intern_deinit(&writer.functions.numbers.table);
    return true;
}
