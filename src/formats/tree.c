/* The `tree` report: calling contexts, the costliest first. */
#include "formats/print.h"
#include "formats/writers.h"
#include "profile/outline.h"

/* Rows that would be indented further show their level as a number. */
enum { MAX_INDENT = 32 };

struct tree_item {
    uint32_t row;
    uint32_t level;
    bool is_last;  /* Of its siblings. */
    bool is_only;  /* It has none. */
    bool is_chain; /* Nor has its parent, so it goes under that with no further indent. */
};

struct tree_report {
    struct ts_printer printer;
    const struct ts_outline *outline;
    const uint32_t *ends; /* Of each row's subtree. */
    double min_percent;
    uint64_t least; /* Of a total that is shown. */
    uint32_t ties;  /* How many more rows of exactly that total are. */
    GArray *stack;  /* struct tree_item */
    bool is_open[MAX_INDENT];
};

static int compare_tree_items(const void *left, const void *right, void *context)
{
    const struct ts_row *rows = context;
    uint32_t a = ((const struct tree_item *)left)->row, b = ((const struct tree_item *)right)->row;
    return rows[a].total != rows[b].total ? TS_FALLING(rows[b].total, rows[a].total)
                                          : TS_FALLING(a, b);
}

static uint32_t *find_subtree_ends(const struct ts_outline *outline)
{
    uint32_t *ends = g_new(uint32_t, outline->count);
    for (uint32_t i = outline->count; i--;) {
        ends[i] = i + 1;
        while (ends[i] < outline->count && outline->rows[ends[i]].depth > outline->rows[i].depth)
            ends[i] = ends[ends[i]];
    }
    return ends;
}

/* Puts the siblings in a range of rows on the stack, the costliest on top. */
static void push_siblings(struct tree_report *report, uint32_t row, uint32_t end,
                          const struct tree_item *parent)
{
    const struct ts_outline *outline = report->outline;
    GArray *stack = report->stack;
    unsigned first = stack->len;
    for (; row < end; row = report->ends[row]) {
        uint64_t total = outline->rows[row].total;
        if (ts_percent(total, outline->total) < report->min_percent || total < report->least ||
            (total == report->least && !report->ties))
            continue;
        report->ties -= total == report->least;
        struct tree_item item = {row, .level = parent ? parent->level + 1 : 0};
        g_array_append_val(stack, item);
    }
    if (stack->len == first)
        return;
    struct tree_item *items = &g_array_index(stack, struct tree_item, first);
    g_qsort_with_data(items, (int)(stack->len - first), sizeof *items, compare_tree_items,
                      outline->rows);
    items->is_last = true;
    items->is_only = parent && stack->len == first + 1;
    items->is_chain = items->is_only && parent->is_only;
    items->level -= items->is_chain;
}

static void print_tree_row(struct tree_report *report, struct tree_item item)
{
    static const char *const kinds[TS_LABEL_THREAD + 1] = {[TS_LOCATION_KERNEL] = "kernel",
                                                           [TS_LOCATION_JIT] = "JIT",
                                                           [TS_LOCATION_TAIL] = "tail-calls",
                                                           [TS_LOCATION_INLINED] = "inlined",
                                                           [TS_LABEL_THREAD] = "thread"};
    const struct ts_printer *printer = &report->printer;
    const struct ts_row *row = &report->outline->rows[item.row];
    const struct ts_label *label = &report->outline->labels.items[row->label];
    const struct ts_palette *colours = printer->colours;
    ts_print_cost(printer, row->total);
    ts_print_cost(printer, row->self);
    fputs(colours->dim, printer->out);
    for (uint32_t level = 1; level < MIN(item.level, MAX_INDENT); level++)
        fputs(report->is_open[level] ? "│ " : "  ", printer->out);
    if (item.level > MAX_INDENT)
        fprintf(printer->out, "%u ", item.level);
    else if (item.level)
        fputs(item.is_chain ? "  " : item.is_last ? "└ " : "├ ", printer->out);
    if (item.level < MAX_INDENT)
        report->is_open[item.level] = !item.is_last;
    fputs(colours->plain, printer->out);
    ts_print_name(printer, label->name);
    if (kinds[label->kind])
        fprintf(printer->out, "  %s(%s)%s", colours->dim, kinds[label->kind], colours->plain);
    fputc('\n', printer->out);
}

/* No row costs more than its parent, so the costliest rows form a tree. */
static void keep_top(struct tree_report *report, uint32_t top)
{
    const struct ts_outline *outline = report->outline;
    g_autofree struct ts_keyed *order = g_new(struct ts_keyed, outline->count);
    for (uint32_t i = 0; i < outline->count; i++)
        order[i] = (struct ts_keyed){~outline->rows[i].total, i};
    ts_sort_items(order, outline->count, sizeof *order);
    report->least = ~order[top - 1].key;
    for (uint32_t i = 0; i < top; i++)
        report->ties += order[i].key == order[top - 1].key;
}

bool ts_write_tree(const struct ts_profile *profile, const struct ts_write_options *options,
                   FILE *out, GError **error G_GNUC_UNUSED)
{
    g_auto(ts_outline) outline =
        ts_outline_of(profile, (struct ts_outline_options){.threads = options->threads});
    g_autofree uint32_t *ends = find_subtree_ends(&outline);
    g_autoptr(GArray) stack = g_array_new(FALSE, FALSE, sizeof(struct tree_item));
    g_auto(ts_printer) printer = ts_printer_of(profile, options->full_names, out);
    struct tree_report report = {printer, &outline, ends, options->min_percent, .stack = stack};
    if (options->top && options->top < outline.count)
        keep_top(&report, options->top);
    ts_print_overview(&printer);
    fputs(printer.colours->bold, out);
    ts_print_cost_heading(&printer, "Inclusive");
    ts_print_cost_heading(&printer, "Self");
    fprintf(out, "Function%s\n", printer.colours->plain);
    uint32_t shown = 0;
    for (push_siblings(&report, 0, outline.count, NULL); stack->len; shown++) {
        struct tree_item item = g_array_index(stack, struct tree_item, stack->len - 1);
        g_array_set_size(stack, stack->len - 1);
        print_tree_row(&report, item);
        push_siblings(&report, item.row + 1, ends[item.row], &item);
    }
    ts_print_left_out(&printer, outline.count, shown, "frames", options);
    return true;
}
