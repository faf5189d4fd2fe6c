#include "formats/exercise.h"

#include "formats/formats.h"
#include "formats/read.h"
#include "profile/filter.h"
#include "profile/graph.h"
#include "profile/merge.h"
#include "profile/naming.h"

#include <sys/mman.h>
#include <unistd.h>

static const char *const format_names[] = {"text", "tree",   "graph",    "annotate",
                                           "json", "folded", "html",     "svg",
                                           "dot",  "pprof",  "callgrind"};

static void check_sums(const struct ts_profile *profile)
{
    g_auto(ts_graph) graph = ts_graph_of(profile, TS_WITH_EDGES);
    uint64_t sum = 0;
    for (uint32_t i = 0; i < graph.count; i++) {
        const struct ts_graph_function *function = &graph.functions[graph.ranking[i]];
        g_assert(function->self <= function->inclusive && function->inclusive <= graph.total);
        sum += function->self;
    }
    g_assert(sum == graph.total);
}

static void use(struct ts_profile *profile, size_t choice)
{
    const struct ts_format *format =
        ts_choose_format(format_names[choice % G_N_ELEMENTS(format_names)], NULL, NULL, NULL);
    g_autoptr(ts_profile) copy = ts_profile_copy(profile);
    struct ts_filters filters = {.focus = choice & 1 ? (char *[]){"a", NULL} : NULL,
                                 .ignore = choice & 2 ? (char *[]){"b", NULL} : NULL};
    ts_prepare_metrics(profile);
    profile->shown = choice / 7 % MAX(profile->metrics.count, 1);
    if (choice & 64)
        filters.time = (struct ts_time_range){"0,1", 0, 1000000000};
    ts_profile_filter(profile, &filters, NULL);
    ts_profile_simplify(profile,
                        (struct ts_simplifications){(choice & 32) != 0, (choice & 4) != 0});
    check_sums(profile);
    struct ts_write_options options = {.min_percent = choice & 8 ? 10 : -1,
                                       .no_source = true,
                                       .by = choice / 11 % TS_GROUPINGS,
                                       .top = choice % 3,
                                       .dump_instr = choice & 1,
                                       .compress_strings = choice & 2};
    g_autoptr(ts_output) output = ts_output_create("/dev/null", NULL);
    g_auto(ts_comparison) comparison = {0};
    if (format->write_difference && choice & 16) {
        if (ts_compare((struct ts_profile *[]){copy, profile},
                       &(struct ts_compare_options){.with_stacks = true}, &comparison, NULL))
            format->write_difference(&comparison, 0, output->stream);
    } else if (!ts_write_profile(profile, format, &options, output, NULL)) {
        g_assert_not_reached();
    }
}

void exercise_reader(const struct ts_reader_format *format, const uint8_t *bytes, size_t size)
{
    int file = memfd_create("profile", 0);
    if (write(file, bytes, size) != (ssize_t)size)
        g_assert_not_reached();
    if (size)
        format->recognize((const char *)bytes, size);
    g_autoptr(GError) error = NULL;
    g_autoptr(ts_profile) profile =
        ts_read_descriptor(file, "profile", format, &(struct ts_read_options){0}, &error);
    g_assert(!profile != !error);
    if (profile) {
        ts_profile_name(profile, NULL);
        check_sums(profile);
        use(profile, size);
    }
}
