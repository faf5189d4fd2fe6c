/* What `diff` writes as text and as JSON. */
#include "formats/json.h"
#include "formats/print.h"
#include "formats/writers.h"

static char *signed_change(uint64_t old, uint64_t new)
{
    return g_strconcat(new > old   ? "+"
                       : new < old ? "-"
                                   : "",
                       ts_grouped(ts_distance(old, new)).text, NULL);
}

char *ts_describe_change(const struct ts_comparison *comparison)
{
    uint64_t old = comparison->totals[TS_OLD], new = comparison->totals[TS_NEW];
    g_autofree char *change = signed_change(old, new);
    return g_strdup_printf("%s -> %s %s (%s, %+.2f%%)", ts_grouped(old).text, ts_grouped(new).text,
                           ts_describe_unit(ts_shown_metric(comparison->both)), change,
                           ts_growth_percent(old, new));
}

/* The greater of its changes in self and inclusive cost, as a share of the greater total. */
static double size_of(const struct ts_comparison *comparison, const struct ts_change *change)
{
    const struct ts_measure *old = &change->sides[TS_OLD], *new = &change->sides[TS_NEW];
    return ts_percent(
        MAX(ts_distance(old->self, new->self), ts_distance(old->inclusive, new->inclusive)),
        MAX(comparison->totals[TS_OLD], comparison->totals[TS_NEW]));
}

static void print_change(const struct ts_printer *printer, uint64_t old, uint64_t new)
{
    g_autofree char *text = signed_change(old, new);
    const struct ts_palette *colours = printer->colours;
    fprintf(printer->out, "%s%*s%s  ",
            new > old   ? colours->red
            : new < old ? colours->blue
                        : "",
            printer->count_width, old == new ? "" : text, colours->plain);
}

static void print_row(const struct ts_printer *printer, const struct ts_comparison *comparison,
                      const struct ts_change *change)
{
    const struct ts_measure *old = &change->sides[TS_OLD], *new = &change->sides[TS_NEW];
    g_autofree char *growth =
        !old->inclusive && !old->calls   ? g_strdup("new")
        : !new->inclusive && !new->calls ? g_strdup("gone")
        : old->self == new->self || !old->self
            ? g_strdup("")
            : g_strdup_printf("%+.1f%%", ts_growth_percent(old->self, new->self));
    fprintf(printer->out, "%*s  %*s  ", printer->count_width, ts_grouped(old->self).text,
            printer->count_width, ts_grouped(new->self).text);
    print_change(printer, old->self, new->self);
    fprintf(printer->out, "%9s  ", growth);
    print_change(printer, old->inclusive, new->inclusive);
    if (comparison->has_calls)
        print_change(printer, old->calls, new->calls);
    ts_print_name(printer, change->name);
    fputc('\n', printer->out);
}

static GHashTable *short_names_in(const struct ts_comparison *comparison)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (unsigned i = 0; i < comparison->changes->len; i++)
        g_ptr_array_add(names,
                        (void *)g_array_index(comparison->changes, struct ts_change, i).name);
    return ts_shorten_names(names);
}

void ts_write_text_difference(const struct ts_comparison *comparison, double min_percent, FILE *out)
{
    static const char widest_heading[] = "Inclusive";
    g_auto(ts_printer) printer = ts_printer_of(comparison->both, true, out);
    printer.short_names = short_names_in(comparison);
    uint64_t greater = MAX(comparison->totals[TS_OLD], comparison->totals[TS_NEW]);
    int width = printer.count_width =
        (int)MAX(strlen(ts_grouped(greater).text) + 1, strlen(widest_heading));
    g_autofree char *total = ts_describe_change(comparison);
    ts_print_line(&printer, "Total: ", total);
    ts_print_caveats(&printer);
    unsigned shown = 0;
    for (unsigned i = 0; i < comparison->changes->len; i++) {
        const struct ts_change *change = &g_array_index(comparison->changes, struct ts_change, i);
        bool same = !memcmp(&change->sides[TS_OLD], &change->sides[TS_NEW], sizeof *change->sides);
        if (same || size_of(comparison, change) < min_percent)
            continue;
        if (!shown++) {
            fprintf(out, "%s%*s  %*s  %*s  %9s  %*s  ", printer.colours->bold, width, "Old self",
                    width, "New self", width, "Change", "", width, widest_heading);
            if (comparison->has_calls)
                fprintf(out, "%*s  ", width, "Calls");
            fprintf(out, "Function%s\n", printer.colours->plain);
        }
        print_row(&printer, comparison, change);
    }
    if (!shown)
        fprintf(out, "No function changed%s.\n",
                min_percent > 0 ? " by as much as --min-percent" : "");
}

static json_t *measure_json(const struct ts_measure *measure, bool has_calls)
{
    return json_pack("{sI sI so}", "self", (json_int_t)measure->self, "inclusive",
                     (json_int_t)measure->inclusive, "calls",
                     has_calls ? json_integer((json_int_t)measure->calls) : json_null());
}

static json_t *whole_json(struct ts_whole_share share)
{
    return share.known ? json_integer((json_int_t)share.whole) : json_null();
}

json_t *ts_json_comparison(const struct ts_comparison *comparison, double min_percent)
{
    json_t *functions = json_array();
    for (unsigned i = 0; i < comparison->changes->len; i++) {
        const struct ts_change *change = &g_array_index(comparison->changes, struct ts_change, i);
        if (size_of(comparison, change) >= min_percent)
            json_array_append_new(
                functions,
                json_pack("{so so so so}", "name", ts_json_text(change->name), "module",
                          ts_json_text(change->module), "old",
                          measure_json(&change->sides[TS_OLD], comparison->has_calls), "new",
                          measure_json(&change->sides[TS_NEW], comparison->has_calls)));
    }
    const struct ts_metric *metric = ts_shown_metric(comparison->both);
    g_autoptr(GPtrArray) caveats = ts_caveats(comparison->both);
    return json_pack(
        "{so so sI so so sI sI so so}", "unit", ts_json_text(metric->unit), "metric",
        ts_json_text(metric->name), "period_ns", (json_int_t)ts_metric_period_ns(metric),
        "old_whole", whole_json(comparison->wholeness[TS_OLD]), "new_whole",
        whole_json(comparison->wholeness[TS_NEW]), "old_total",
        (json_int_t)comparison->totals[TS_OLD], "new_total", (json_int_t)comparison->totals[TS_NEW],
        "notes", ts_json_texts(caveats), "functions", functions);
}

void ts_write_json_difference(const struct ts_comparison *comparison, double min_percent, FILE *out)
{
    g_autoptr(json_t) report = ts_json_comparison(comparison, min_percent);
    json_dumpf(report, out, JSON_INDENT(1) | JSON_ENSURE_ASCII);
    fputc('\n', out);
}
