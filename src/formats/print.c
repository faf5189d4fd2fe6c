#include "formats/print.h"

#include "base/output.h"
#include "base/progress.h"
#include "profile/advice.h"
#include "profile/units.h"
#include "profile/wholeness.h"

#include <inttypes.h>
#include <math.h>

enum { SHARE_WIDTH = 8, LEAST_COUNT_WIDTH = 5 };
static const double hot_percent = 5, warm_percent = 0.5, nanoseconds = 1e9;

static const struct ts_palette no_colours = {"", "", "", "", "", "", ""};
static const struct ts_palette colours = {"\033[1m",  "\033[2m",  "\033[31m", "\033[33m",
                                          "\033[32m", "\033[34m", "\033[0m"};

struct ts_grouped ts_grouped(uint64_t number)
{
    struct ts_grouped result;
    char *end = result.text + sizeof result.text, *at = end;
    *--at = '\0';
    for (unsigned digits = 0; number || !digits; digits++, number /= 10) {
        if (digits && digits % 3 == 0)
            *--at = ',';
        *--at = (char)('0' + number % 10);
    }
    memmove(result.text, at, (size_t)(end - at));
    return result;
}

struct ts_printer ts_printer_of(const struct ts_profile *profile, bool full_names, FILE *out)
{
    ts_progress_clear();
    uint64_t total = ts_profile_total(profile);
    return (struct ts_printer){out,
                               profile,
                               ts_wants_colour(out) ? &colours : &no_colours,
                               total,
                               full_names ? NULL : ts_short_names_of(profile),
                               .count_width =
                                   MAX((int)strlen(ts_grouped(total).text), LEAST_COUNT_WIDTH)};
}

void ts_printer_deinit(struct ts_printer *printer)
{
    g_clear_pointer(&printer->short_names, g_hash_table_unref);
}

char *ts_drawable(const char *text)
{
    enum { LAST_NONCHARACTER = 0xffff, REPLACEMENT = 0xfffd };
    char *printable = ts_printable(text);
    for (char *at = printable; *at; at = g_utf8_next_char(at))
        if ((g_utf8_get_char(at) | 1) == LAST_NONCHARACTER)
            g_unichar_to_utf8(REPLACEMENT, at);
    return printable;
}

void ts_print_text(const struct ts_printer *printer, const char *text)
{
    g_autofree char *printable = ts_printable(text);
    fputs(printable, printer->out);
}

void ts_print_cost(const struct ts_printer *printer, uint64_t cost)
{
    const struct ts_palette *palette = printer->colours;
    double percent = ts_percent(cost, printer->total);
    const char *colour = percent >= hot_percent    ? palette->red
                         : percent >= warm_percent ? palette->yellow
                                                   : "";
    /* Most rows of a long report round to nothing, and printf is slow at fractions. */
    char share[32] = "0.00";
    if (percent >= 0.004)
        snprintf(share, sizeof share, "%.2f", percent);
    if (cost)
        fprintf(printer->out, "%s%*s%%%s %*s  ", colour, SHARE_WIDTH - 1, share, palette->plain,
                printer->count_width, ts_grouped(cost).text);
    else
        ts_print_cost_heading(printer, "");
}

void ts_print_cost_heading(const struct ts_printer *printer, const char *heading)
{
    fprintf(printer->out, "%*s  ", SHARE_WIDTH + 1 + printer->count_width, heading);
}

void ts_print_name(const struct ts_printer *printer, const char *name)
{
    ts_print_text(printer, ts_short_name(printer->short_names, name));
}

void ts_print_function(const struct ts_printer *printer, uint32_t function)
{
    const char *name = printer->profile->functions.items[function].name;
    const char *module = ts_function_module_name(printer->profile, function);
    ts_print_name(printer, name);
    if (!*module || (g_str_has_prefix(name, module) && name[strlen(module)] == '+'))
        return;
    fprintf(printer->out, "  %s%s", printer->colours->dim, *module == '[' ? "" : "(");
    ts_print_text(printer, module);
    fprintf(printer->out, "%s%s", *module == '[' ? "" : ")", printer->colours->plain);
}

const char *ts_describe_unit(const struct ts_metric *metric)
{
    return g_str_has_prefix(metric->name, metric->unit) ? metric->name : metric->unit;
}

char *ts_describe_total(const struct ts_profile *profile)
{
    const struct ts_metric *metric = ts_shown_metric(profile);
    uint64_t total = ts_profile_total(profile), period_ns = ts_metric_period_ns(metric);
    const char *unit = ts_describe_unit(metric);
    g_autofree char *event = ts_plain_event(metric->name);
    GString *text = g_string_new(ts_grouped(total).text);
    g_string_append_printf(text, " %s",
                           total == 1 && g_str_equal(unit, TS_SAMPLES) ? "sample" : unit);
    if (period_ns) {
        const char *clock = g_str_equal(event, "wall") ? "wall-clock"
                            : g_str_equal(event, "cpu") || g_str_equal(event, TS_SAMPLES) ? "CPU"
                                                                                          : event;
        g_string_append_printf(text, ", %.2f s of %s time at %.0f Hz",
                               (double)total * (double)period_ns / nanoseconds, clock,
                               nanoseconds / (double)period_ns);
    } else if (unit != metric->name && !g_str_equal(metric->name, "Ir") &&
               !g_str_equal(metric->name, TS_SAMPLES)) {
        g_string_append_printf(text, metric->is_derived ? " (%s)" : " of %s", metric->name);
    }
    if (!period_ns && metric->period > 1)
        g_string_append_printf(text, ", sampled once in %s", ts_grouped(metric->period).text);
    return g_string_free(text, FALSE);
}

static void print_other_metrics(const struct ts_printer *printer)
{
    enum { MOST_LISTED = 20 };
    const struct ts_profile *profile = printer->profile;
    g_autoptr(GString) text = g_string_new(NULL);
    unsigned count = 0;
    TS_EACH_METRIC (metric, profile)
        if (metric != ts_shown_metric(profile) && ++count <= MOST_LISTED)
            g_string_append_printf(text, "%s%s %s%s", text->len ? "; " : "", metric->name,
                                   ts_grouped(ts_metric_total(profile, metric)).text,
                                   ts_metric_period_ns(metric) ? " samples" : "");
    if (count > MOST_LISTED)
        g_string_append_printf(text, "; and %u more", count - MOST_LISTED);
    if (count)
        ts_print_line(printer, "Other events (--event NAME): ", text->str);
}

GPtrArray *ts_caveats(const struct ts_profile *profile)
{
    const struct ts_run *run = &profile->run;
    GPtrArray *caveats = g_ptr_array_new_with_free_func(g_free);
    if (*run->partial)
        g_ptr_array_add(caveats, g_strconcat("This profile is partial. ", run->partial, NULL));
    if (run->stacks_estimated)
        g_ptr_array_add(caveats,
                        g_strdup("These stacks are estimated from the arcs of a call graph. "
                                 "\"truestack trace --stacks\" records the real ones."));
    if (run->lost_samples)
        g_ptr_array_add(
            caveats,
            g_strdup_printf("%s samples were lost. A lower rate, such as -F 250, loses fewer.",
                            ts_grouped(run->lost_samples).text));
    /* Each thread leaves part of a period over, which is not worth a word. */
    if (run->unsampled_ns >
        MAX(ts_profile_total(profile) / 50, 10) * ts_metric_period_ns(ts_shown_metric(profile)))
        g_ptr_array_add(caveats,
                        g_strdup_printf("No sample stands for %.2f s of the program's CPU time.",
                                        (double)run->unsampled_ns / nanoseconds));
    for (unsigned i = 0; i < profile->notes->len; i++)
        g_ptr_array_add(caveats, g_strdup(profile->notes->pdata[i]));
    ts_advise_on_runtimes(profile, caveats);
    return caveats;
}

void ts_print_line(const struct ts_printer *printer, const char *before, const char *text)
{
    fputs(before, printer->out);
    ts_print_text(printer, text);
    fputc('\n', printer->out);
}

static void print_wholeness(const struct ts_printer *printer)
{
    g_auto(ts_wholeness) wholeness = ts_wholeness_of(printer->profile);
    const struct ts_palette *palette = printer->colours;
    if (!wholeness.known)
        return;
    /* Rounded down, so that 100% means all. */
    double whole = floor(ts_percent(wholeness.whole, wholeness.total) * 100) / 100;
    fprintf(printer->out, "Whole stacks: %s%.2f%%%s\n",
            whole >= 99 ? palette->green : palette->yellow, whole, palette->plain);
    for (unsigned i = 0; i < wholeness.cuts->len; i++) {
        const struct ts_cut_share *cut = &g_array_index(wholeness.cuts, struct ts_cut_share, i);
        fprintf(printer->out, "  %5.2f%% [cut: ", ts_percent(cut->weight, wholeness.total));
        ts_print_text(printer, cut->reason);
        ts_print_line(printer, *cut->remedy ? "]  " : "]", cut->remedy);
    }
}

void ts_print_overview(const struct ts_printer *printer)
{
    const struct ts_run *run = &printer->profile->run;
    if (*run->command)
        ts_print_line(printer, "Command: ", run->command);
    g_autofree char *total = ts_describe_total(printer->profile);
    ts_print_line(printer, "Total: ", total);
    print_other_metrics(printer);
    if (*run->capture)
        ts_print_line(printer, "Capture: ", run->capture);
    print_wholeness(printer);
    ts_print_caveats(printer);
}

void ts_print_caveats(const struct ts_printer *printer)
{
    g_autoptr(GPtrArray) caveats = ts_caveats(printer->profile);
    for (unsigned i = 0; i < caveats->len; i++)
        ts_print_line(printer, "Note: ", caveats->pdata[i]);
    fputc('\n', printer->out);
}

void ts_print_functions(const struct ts_printer *printer, const struct ts_graph *graph,
                        uint32_t count)
{
    FILE *out = printer->out;
    fputs(printer->colours->bold, out);
    ts_print_cost_heading(printer, "Self");
    ts_print_cost_heading(printer, "Inclusive");
    if (graph->has_calls)
        fprintf(out, "%*s  ", printer->count_width, "Calls");
    fprintf(out, "Function%s\n", printer->colours->plain);
    for (uint32_t i = 0; i < count; i++) {
        const struct ts_graph_function *function = &graph->functions[graph->ranking[i]];

        ts_print_cost(printer, function->self);
        ts_print_cost(printer, function->inclusive);
        if (graph->has_calls)
            fprintf(out, "%*s  ", printer->count_width, ts_grouped(function->calls).text);
        ts_print_function(printer, graph->ranking[i]);
        fputc('\n', out);
    }
}

void ts_print_left_out(const struct ts_printer *printer, uint32_t count, uint32_t shown,
                       const char *what, const struct ts_write_options *options)
{
    if (count == shown)
        return;
    fprintf(printer->out, "\n%s%s ", printer->colours->dim, ts_grouped(count - shown).text);
    if (options->top && shown == options->top)
        fprintf(printer->out, "more %s are left out by --top.", what);
    else
        fprintf(printer->out, "%s below %g%% are left out; --min-percent 0 shows them.", what,
                options->min_percent);
    fprintf(printer->out, "%s\n", printer->colours->plain);
}

char *ts_describe_edge(const struct ts_graph *graph, const struct ts_edge *edge)
{
    if (edge->is_tail && edge->is_plain && graph->has_calls)
        return g_strdup_printf("%s of them tail call%s", ts_grouped(edge->tail_calls).text,
                               edge->tail_calls == 1 ? "" : "s");
    if (edge->is_tail && edge->is_inlined)
        return g_strdup("partly tail calls, partly inlined");
    if (edge->is_tail)
        return g_strdup(edge->is_plain ? "partly tail calls" : "tail call");
    return edge->is_inlined ? g_strdup(edge->is_plain ? "partly inlined" : "inlined") : NULL;
}
