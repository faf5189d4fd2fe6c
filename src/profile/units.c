#include "profile/units.h"

#include "profile/preorder.h"
#include "profile/time_log.h"

const char *const ts_fraction_units[TS_FRACTION_UNITS] = {TS_SAMPLES, "thousandths", "millionths",
                                                          "billionths"};

uint64_t ts_fraction_scale(const struct ts_metric *metric)
{
    uint64_t scale = 1;
    for (unsigned i = 0; i < TS_FRACTION_UNITS; i++, scale *= 1000)
        if (g_str_equal(metric->unit, ts_fraction_units[i]))
            return scale;
    return 1;
}

char *ts_plain_event(const char *name)
{
    size_t length = ts_event_length(name);
    /* perf adds :u by itself for want of privilege, but the kernel's part alone is another event.
     */
    if (strchr(name + length, 'k') && !strchr(name + length, 'u'))
        return g_strdup(name);
    g_autofree char *event = g_strndup(name, length);
    bool is_cpu = g_str_equal(event, "cpu-clock") || g_str_equal(event, "task-clock");
    return is_cpu ? g_strdup("cpu") : g_steal_pointer(&event);
}

static uint32_t metric_called(const struct ts_profile *profile, const char *name)
{
    for (uint32_t i = 0; i < profile->metrics.count; i++)
        if (g_str_equal(profile->metrics.items[i].name, name))
            return i;
    return TS_NONE;
}

uint32_t ts_find_metric(const struct ts_profile *profile, const char *name)
{
    uint32_t found = metric_called(profile, name);
    g_autofree char *wanted = ts_plain_event(name);
    for (uint32_t i = 0; i < profile->metrics.count && found == TS_NONE; i++) {
        g_autofree char *event = ts_plain_event(profile->metrics.items[i].name);
        if (g_str_equal(event, wanted))
            found = i;
    }
    return found;
}

static bool counts_samples(const struct ts_metric *metric)
{
    return g_str_equal(metric->name, TS_SAMPLES) || g_str_equal(metric->unit, TS_SAMPLES) ||
           (ts_metric_unit_ns(metric) && metric->period);
}

bool ts_profile_show(struct ts_profile *profile, const char *name, GError **error)
{
    enum { MOST_LISTED = 30 };
    if (!name)
        return true;
    uint32_t found = ts_find_metric(profile, name);
    /* A pprof file calls a column by its unit. */
    for (uint32_t i = 0; i < profile->metrics.count && found == TS_NONE; i++)
        if (g_str_equal(name, TS_SAMPLES) ? counts_samples(&profile->metrics.items[i])
                                          : g_str_equal(name, profile->metrics.items[i].unit))
            found = i;
    if (found != TS_NONE) {
        profile->shown = found;
        return true;
    }
    g_autoptr(GString) names = g_string_new(NULL);
    for (uint32_t i = 0; i < MIN(profile->metrics.count, MOST_LISTED); i++)
        g_string_append_printf(names, " %.60s", profile->metrics.items[i].name);
    return ts_fail(error, "there is no event \"%s\", only:%s", name, names->str);
}

static void add_multiple(struct ts_column *into, const struct ts_column *from, uint64_t factor)
{
    for (uint32_t row = from->count; row--;)
        ts_column_add(into, row, from->items[row] * factor);
}

static bool column_fits(const struct ts_column *column, uint64_t factor, bool is_summed)
{
    uint64_t most = is_summed ? ts_column_sum(column) : 0;
    for (uint32_t row = 0; row < column->count; row++)
        most = MAX(most, column->items[row]);
    return most <= TS_MAX_TOTAL / factor;
}

static bool metric_fits(const struct ts_metric *metric, uint64_t factor)
{
    return column_fits(&metric->weights, factor, true) &&
           column_fits(&metric->costs, factor, true) && column_fits(&metric->arcs, factor, false);
}

void ts_profile_derive_metrics(struct ts_profile *profile)
{
    static const struct {
        const char *event;
        uint64_t cycles;
    } terms[] = {{"Ir", 1},     {"I1mr", 10},  {"D1mr", 10},  {"D1mw", 10},  {"Bcm", 10},
                 {"Bim", 10},   {"Ge", 100},   {"ILmr", 100}, {"DLmr", 100}, {"DLmw", 100},
                 {"I2mr", 100}, {"D2mr", 100}, {"D2mw", 100}};
    enum { TERMS = G_N_ELEMENTS(terms) };
    uint32_t sources[TERMS], count = 0;
    for (unsigned i = 0; i < TERMS; i++) {
        if ((sources[i] = metric_called(profile, terms[i].event)) == TS_NONE)
            continue;
        if (!metric_fits(&profile->metrics.items[sources[i]], terms[i].cycles * TERMS))
            return;
        count++;
    }
    if (sources[0] == TS_NONE || count == 1 || metric_called(profile, "CEst") != TS_NONE)
        return;
    uint32_t index = ts_profile_metric(profile, "CEst", "estimated cycles", 0);
    struct ts_metric *estimate = &profile->metrics.items[index];
    estimate->is_derived = true;
    for (unsigned i = 0; i < TERMS; i++) {
        if (sources[i] == TS_NONE)
            continue;
        const struct ts_metric *source = &profile->metrics.items[sources[i]];
        add_multiple(&estimate->weights, &source->weights, terms[i].cycles);
        add_multiple(&estimate->costs, &source->costs, terms[i].cycles);
        add_multiple(&estimate->arcs, &source->arcs, terms[i].cycles);
    }
}

static uint64_t divide_carrying(uint64_t amount, uint64_t period, uint64_t *carry)
{
    amount += *carry;
    *carry = amount % period;
    return amount / period;
}

/* Gives each node's entries their parts of its new weight. */
static void scale_log(struct ts_metric *metric, const struct ts_column *scaled)
{
    uint64_t old_sum = 0, new_sum = 0;
    for (uint32_t i = 0; i < metric->log.count; i++) {
        struct ts_log_entry *entry = &metric->log.items[i];
        if (i && entry->node != entry[-1].node)
            old_sum = new_sum = 0;
        uint64_t old = ts_column_at(&metric->weights, entry->node);
        uint64_t new = ts_column_at(scaled, entry->node);
        old_sum += entry->amount;
        uint64_t due =
            old_sum >= old
                ? new
                : MIN(new, (uint64_t)((double)old_sum / (double)old * (double)new + 0.5));
        entry->amount = due - new_sum;
        new_sum = due;
    }
}

static void divide_weights(const struct ts_profile *profile, struct ts_metric *metric)
{
    struct ts_column scaled = {g_new0(uint64_t, profile->nodes.count), profile->nodes.count};
    g_autofree bool *is_end = ts_stack_ends(profile, metric);
    g_autofree uint32_t *order = ts_depth_first(profile, is_end);
    uint64_t carry = metric->period / 2;
    for (const uint32_t *node = order; *node != TS_NONE; node++)
        if (is_end[*node])
            scaled.items[*node] =
                divide_carrying(metric->weights.items[*node], metric->period, &carry);
    scale_log(metric, &scaled);
    ts_column_clear(&metric->weights);
    metric->weights = scaled;
}

void ts_profile_count_in_samples(struct ts_profile *profile)
{
    ts_log_sort(profile);
    TS_EACH_METRIC (metric, profile) {
        if (!g_str_equal(metric->unit, TS_NANOSECONDS) || metric->period <= 1)
            continue;
        divide_weights(profile, metric);
        uint64_t carry = metric->period / 2;
        for (uint32_t i = 0; i < metric->costs.count; i++)
            metric->costs.items[i] =
                divide_carrying(metric->costs.items[i], metric->period, &carry);
        for (uint32_t i = 0; i < metric->arcs.count; i++)
            metric->arcs.items[i] = (metric->arcs.items[i] + metric->period / 2) / metric->period;
        metric->unit = TS_SAMPLES;
    }
    ts_log_sort(profile);
}

bool ts_metric_multiply(struct ts_metric *metric, uint64_t factor)
{
    if (!metric_fits(metric, factor))
        return false;
    struct ts_column *columns[] = {&metric->weights, &metric->costs, &metric->arcs};
    for (size_t i = 0; i < G_N_ELEMENTS(columns); i++)
        for (uint32_t row = 0; row < columns[i]->count; row++)
            columns[i]->items[row] *= factor;
    for (uint32_t i = 0; i < metric->log.count; i++)
        metric->log.items[i].amount *= factor;
    return true;
}

uint32_t ts_counterpart(const struct ts_profile *profile, const struct ts_metric *metric)
{
    uint32_t found = ts_find_metric(profile, metric->name);
    /* Folded stacks do not say what their samples are of. */
    const struct ts_metric *shown = ts_shown_metric(profile);
    bool one_is_unnamed =
        g_str_equal(metric->name, TS_SAMPLES) || g_str_equal(shown->name, TS_SAMPLES);
    return found == TS_NONE && one_is_unnamed && counts_samples(metric) && counts_samples(shown)
               ? profile->shown
               : found;
}

bool ts_fail_unlike(const struct ts_metric *a, const struct ts_metric *b, GError **error)
{
    if (g_str_equal(a->name, b->name))
        return ts_fail(error, "one counts %s in %s and the other in %s; record both anew", a->name,
                       a->unit, b->unit);
    return ts_fail(error, "one counts %s and the other %s",
                   g_str_equal(a->name, "Ir") ? "instructions (Ir)" : a->name,
                   g_str_equal(b->name, "Ir") ? "instructions (Ir)" : b->name);
}

static bool change_unit(struct ts_metric *metric, uint64_t factor, const char *unit, GError **error)
{
    if (!ts_metric_multiply(metric, factor))
        return ts_fail(error, "in %s their costs are more than the limit of 2^62", unit);
    metric->unit = g_intern_string(unit);
    return true;
}

static bool is_plain_count(const struct ts_metric *metric)
{
    return ts_fraction_scale(metric) > 1 ||
           (g_str_equal(metric->unit, TS_SAMPLES) && !metric->period);
}

static bool unify_times(struct ts_metric *a, struct ts_metric *b, struct ts_profile *noted,
                        GError **error)
{
    static const double same_rate = 1.01;
    uint64_t fine = MIN(a->period, b->period), coarse = MAX(a->period, b->period);
    if (fine && (double)coarse > (double)fine * same_rate)
        ts_profile_note(noted, "Samples taken at %.0f Hz were scaled to %.0f Hz.",
                        1e9 / (double)coarse, 1e9 / (double)fine);
    return change_unit(a, ts_metric_unit_ns(a), TS_NANOSECONDS, error) &&
           change_unit(b, ts_metric_unit_ns(b), TS_NANOSECONDS, error);
}

/* `a` is a count of samples of no known period, which are taken to be like those of `b`. */
static bool unify_with_count(struct ts_metric *a, struct ts_metric *b, GError **error)
{
    uint64_t own = ts_fraction_scale(a), other = ts_fraction_scale(b);
    if (is_plain_count(b))
        return own < other ? change_unit(a, other / own, b->unit, error)
                           : change_unit(b, own / other, a->unit, error);
    if (own > 1 || !counts_samples(b))
        return ts_fail_unlike(a, b, error);
    return change_unit(a, g_str_equal(b->unit, TS_SAMPLES) ? 1 : b->period, b->unit, error);
}

bool ts_unify_metrics(struct ts_metric *a, struct ts_metric *b, struct ts_profile *noted,
                      GError **error)
{
    bool done = g_str_equal(a->unit, b->unit);
    if (ts_metric_unit_ns(a) && ts_metric_unit_ns(b))
        done = (done && a->period == b->period) || unify_times(a, b, noted, error);
    else if (is_plain_count(a) || is_plain_count(b))
        done = is_plain_count(a) ? unify_with_count(a, b, error) : unify_with_count(b, a, error);
    else if (!done)
        return ts_fail_unlike(a, b, error);
    if (done)
        a->period = b->period =
            a->period && b->period ? MIN(a->period, b->period) : a->period + b->period;
    return done;
}
